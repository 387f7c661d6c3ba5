"""What differs between classification and regression: targets, weights and predictions."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gpuforest import prediction
from gpuforest.data.arrays import to_host
from gpuforest.data.labels import decode_classes, encode_classes, encode_values, encode_weights
from gpuforest.data.schema import Schema
from gpuforest.estimators.base import TreeEstimator
from gpuforest.estimators.fitting import Vectors
from gpuforest.estimators.parameters import RULES, WEIGHT_BY_CLASS, Allowed, words
from gpuforest.placement import by_partition
from gpuforest.problem import Array, Table, Targets


class Classifier(ClassifierMixin, TreeEstimator):
    _rules: ClassVar[Mapping[str, list[Allowed]]] = RULES | {
        "criterion": words("gini", "entropy", "log_loss"),
        "class_weight": [*words("balanced"), *WEIGHT_BY_CLASS],
    }
    class_weight: Any
    classes_: np.ndarray

    @by_partition
    def predict(self, X: Any) -> Array:
        """The most probable class of each row; of equally probable ones, the first in `classes_`."""
        numbers = self.predict_proba(X).argmax(axis=1)
        return decode_classes(self.classes_, numbers)

    @by_partition
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_` for each row."""
        return prediction.predict(*self._prepare(X), hard=self._votes_hard())

    @by_partition
    def predict_log_proba(self, X: Any) -> Array:
        """The natural logarithm of `predict_proba`: minus infinity where that is 0."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _encode_targets(self, vectors: Vectors, schema: Schema, table: Table) -> tuple[np.ndarray, Targets]:
        classes, numbers = encode_classes(vectors["y"], table.n_rows)
        weights = encode_weights(vectors["sample_weight"], table.n_rows)
        factors = self._class_factors(classes, numbers, weights)
        if factors is not None:
            combined = factors[to_host(numbers)] * (1.0 if weights is None else to_host(weights))
            if not 0 < combined.max() < np.inf:
                raise ValueError(
                    "class_weight must leave every row a finite weight, and some row a positive one."
                )
            weights = combined
        return classes, Targets(numbers, len(classes), weights)

    def _class_factors(self, classes: np.ndarray, numbers: Array, weights: Array | None) -> np.ndarray | None:
        """What `class_weight` multiplies the weights of each class by."""
        if self.class_weight is None:
            return None
        if isinstance(self.class_weight, str):
            return self._balancing_factors(numbers, weights)
        # scikit-learn's compute_class_weight, before 1.10, fails on dates and misreads strings of digits.
        matches = [self.class_weight.get(label) for label in classes]
        unweighted = [str(label) for label, weight in zip(classes, matches, strict=True) if weight is None]
        if unweighted and len(classes) - len(unweighted) < len(self.class_weight):
            raise ValueError(
                f"class_weight has keys that are no class, and none for {', '.join(unweighted[:5])}."
            )
        return np.array([1.0 if weight is None else weight for weight in matches], np.float64)

    def _balancing_factors(self, numbers: Array, weights: Array | None) -> np.ndarray | None:
        # On the host, since a GPU would add the weights in no fixed order.
        totals = np.bincount(to_host(numbers), None if weights is None else to_host(weights))
        return np.divide(totals.sum(), len(totals) * totals, out=np.zeros(len(totals)), where=totals > 0)


class Regressor(RegressorMixin, TreeEstimator):
    _rules: ClassVar[Mapping[str, list[Allowed]]] = RULES | {"criterion": words("squared_error")}

    @by_partition
    def predict(self, X: Any) -> Array:
        """The predicted value of each row."""
        return prediction.predict(*self._prepare(X))[:, 0]

    def _encode_targets(self, vectors: Vectors, schema: Schema, table: Table) -> tuple[None, Targets]:
        weights = encode_weights(vectors["sample_weight"], table.n_rows)
        return None, Targets(encode_values(vectors["y"], table.n_rows), 0, weights)
