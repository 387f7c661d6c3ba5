"""What differs between classification and regression: targets, weights and predictions."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gpuforest._core.types import Array, Table, Targets
from gpuforest.criteria.custom import SAVED_PREFIX, Criterion, custom_targets
from gpuforest.criteria.targets import encode_exposure, encode_outputs, regression_targets
from gpuforest.data.arrays import array_module, on_device_of, to_host
from gpuforest.data.labels import decode_classes, encode_classes, encode_weights
from gpuforest.data.schema import Schema
from gpuforest.engine import prediction
from gpuforest.engine.grow_context import weight_unit
from gpuforest.estimators import scoring
from gpuforest.estimators.access import prediction_inputs, state_of, votes_hard
from gpuforest.estimators.base import TreeEstimator
from gpuforest.fit.dispatch import rowwise
from gpuforest.fit.parameters import RULES, WEIGHT_BY_CLASS, Allowed, words
from gpuforest.io.inputs import Vectors, open_inputs


class Classifier(ClassifierMixin, TreeEstimator):
    _rules: ClassVar[Mapping[str, list[Allowed]]] = RULES | {
        "criterion": words("gini", "entropy", "log_loss", "chi2"),
        "class_weight": [*words("balanced"), *WEIGHT_BY_CLASS],
    }
    class_weight: Any
    classes_: np.ndarray
    score = TreeEstimator.score

    @rowwise
    def predict(self, X: Any) -> Array:
        """The most probable class of each row; of equally probable ones, the first in `classes_`."""
        numbers = self.predict_proba(X).argmax(axis=1)
        return decode_classes(self.classes_, numbers)

    @rowwise
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_` for each row."""
        return prediction.predict(*prediction_inputs(self, X), hard=votes_hard(self))

    @rowwise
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
    _rules: ClassVar[Mapping[str, list[Allowed]]] = RULES | {
        "criterion": [
            *words("squared_error", "absolute_error", "poisson"),
            Allowed("a gpuforest.Criterion", lambda v: isinstance(v, Criterion) or _is_saved_criterion(v)),
        ]
    }
    criterion: Any

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, exposure: Any = None
    ) -> Self:
        """Grow trees on the table `X` and one or more columns of targets `y`.

        With criterion="poisson", y holds counts, and `exposure` the time or size over which each was counted.
        """
        return self._fit(X, {"y": y, "sample_weight": sample_weight, "groups": groups, "exposure": exposure})

    @rowwise
    def predict(self, X: Any, exposure: Any = None) -> Array:
        """The predicted value or values of each row. For "poisson", that is its rate times its `exposure`."""
        if exposure is None:
            return self._predict_values(X)
        _refuse_exposure(state_of(self).tree_params.criterion)
        X, vectors = open_inputs(X, {"exposure": exposure})
        rates = self._predict_values(X)
        exposure = encode_exposure(vectors["exposure"], len(rates), allows_zero=True)
        with on_device_of(rates):
            return rates * array_module(rates).asarray(exposure)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> float:
        """R², averaged over the outputs."""
        return scoring.score(self, X, y, sample_weight, exposure=exposure)

    def _predict_values(self, X: Any) -> Array:
        values = prediction.predict(*prediction_inputs(self, X))
        return values[:, 0] if values.shape[1] == 1 else values

    def _encode_targets(self, vectors: Vectors, schema: Schema, table: Table) -> tuple[None, Targets]:
        if _is_saved_criterion(self.criterion):
            raise ValueError("A model file holds no code. To fit again, set criterion to your Criterion.")
        weights = encode_weights(vectors["sample_weight"], table.n_rows)
        targets = Targets(encode_outputs(vectors["y"], table.n_rows), 0, weights)
        if vectors.get("exposure") is not None:
            _refuse_exposure(self.criterion)
            targets = targets._replace(exposure=encode_exposure(vectors["exposure"], table.n_rows))
        if not isinstance(self.criterion, Criterion):
            return None, regression_targets(self.criterion, targets)
        # Where rows are drawn, their weights only set the odds.
        if weights is None or (getattr(self, "bootstrap", False) and vectors.get("groups") is None):
            targets = custom_targets(self.criterion, targets, 1.0, 1.0)
        else:
            targets = custom_targets(self.criterion, targets, weight_unit(weights), float(weights.mean()))
        if getattr(self, "oob_score", False) is True and targets.leaves.n_values != targets.values[0].size:
            raise ValueError(
                "This criterion's leaf values are not shaped like y, so oob_score must be a function."
            )
        return None, targets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.criterion == "squared_error"
        tags.target_tags.positive_only = self.criterion == "poisson"
        return tags


def _is_saved_criterion(criterion: Any) -> bool:
    return isinstance(criterion, str) and criterion.startswith(SAVED_PREFIX)


def _refuse_exposure(criterion: Any) -> None:
    if criterion != "poisson":
        raise ValueError("exposure needs criterion='poisson'.")
