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
from gpuforest.estimators.access import prediction_inputs, votes_hard
from gpuforest.estimators.base import TreeEstimator
from gpuforest.fit.dispatch import rowwise
from gpuforest.fit.parameters import RULES, WEIGHT_BY_CLASS, Allowed, words
from gpuforest.io.inputs import Vectors, open_inputs
from gpuforest.tree.model_state import state_of


class Classifier(ClassifierMixin, TreeEstimator):
    """A classifier.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss", "chi2"}
        The measure of a split's quality. "log_loss" is the same as "entropy". "chi2" is Pearson's test, as in
        CHAID, and stops splitting where it is not significant.
    significance : float
        The significance level of `criterion="chi2"`, above 0 and at most 1.
    class_weight : dict, "balanced" or None
        A weight for each class, such as {"fraud": 10}, which multiplies `sample_weight`. "balanced" makes it
        inversely proportional to the class's frequency.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_classes_ : int
        The number of classes.
    """

    _rules: ClassVar[Mapping[str, list[Allowed]]] = RULES | {
        "criterion": words("gini", "entropy", "log_loss", "chi2"),
        "class_weight": [*words("balanced"), *WEIGHT_BY_CLASS],
    }
    class_weight: Any
    classes_: np.ndarray
    score = TreeEstimator.score

    @rowwise
    def predict(self, X: Any) -> Array:
        """Predict each row's most probable class. A tie goes to the first in `classes_`.

        Parameters
        ----------
        X : table
            Rows to classify, in any form that `fit` takes. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels of the type that `fit` was given. Numeric labels for CuPy input are a CuPy array.
        """
        labels = self.predict_proba(X).argmax(axis=1)
        return decode_classes(self.classes_, labels)

    @rowwise
    def predict_proba(self, X: Any) -> Array:
        """Predict class probabilities.

        Parameters
        ----------
        X : table
            Rows to classify, in any form that `fit` takes. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `classes_`. CuPy input gives a CuPy array.
        """
        return prediction.predict(*prediction_inputs(self, X), hard=votes_hard(self))

    @rowwise
    def predict_log_proba(self, X: Any) -> Array:
        """Predict the natural logarithms of class probabilities.

        Parameters
        ----------
        X : table
            Rows to classify, in any form that `fit` takes. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The logarithm of `predict_proba`, which is minus infinity where that is 0.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _encode_targets(self, vectors: Vectors, schema: Schema, table: Table) -> tuple[np.ndarray, Targets]:
        classes, labels = encode_classes(vectors["y"], table.n_rows)
        weights = encode_weights(vectors["sample_weight"], table.n_rows)
        factors = self._class_factors(classes, labels, weights)
        if factors is not None:
            combined = factors[to_host(labels)] * (1.0 if weights is None else to_host(weights))
            if not 0 < combined.max() < np.inf:
                raise ValueError(
                    "class_weight must leave every row a finite weight, and some row a positive one."
                )
            weights = combined
        return classes, Targets(labels, len(classes), weights)

    def _class_factors(self, classes: np.ndarray, labels: Array, weights: Array | None) -> np.ndarray | None:
        """Return the factor by which `class_weight` multiplies the weights of each class, or None."""
        if self.class_weight is None:
            return None
        if isinstance(self.class_weight, str):
            return self._balancing_factors(labels, weights)
        # scikit-learn's compute_class_weight, before 1.10, fails on dates and misreads strings of digits.
        matches = [self.class_weight.get(label) for label in classes]
        unweighted = [str(label) for label, weight in zip(classes, matches, strict=True) if weight is None]
        if unweighted and len(classes) - len(unweighted) < len(self.class_weight):
            raise ValueError(
                f"class_weight has keys that are no class, and none for {', '.join(unweighted[:5])}."
            )
        return np.array([1.0 if weight is None else weight for weight in matches], np.float64)

    def _balancing_factors(self, labels: Array, weights: Array | None) -> np.ndarray | None:
        """Return the factors that give each class the same total weight."""
        # On the host, since a GPU would add the weights in no fixed order.
        totals = np.bincount(to_host(labels), None if weights is None else to_host(weights))
        return np.divide(totals.sum(), len(totals) * totals, out=np.zeros(len(totals)), where=totals > 0)


class Regressor(RegressorMixin, TreeEstimator):
    """A regressor, of one target or several.

    Parameters
    ----------
    criterion : {"squared_error", "absolute_error", "poisson"} or Criterion
        The loss that splits minimize. "absolute_error" predicts medians and runs only on the CPU. "poisson"
        is for counts, and takes an `exposure`. A `gpuforest.Criterion` is a loss of your own.
    """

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
        """Grow the trees, for one target or several. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : array, DataFrame, Arrow table, sparse matrix, path, `Files` or Dask collection
            The features, of shape (n_rows, n_features). Strings, categories, dates and missing values need no
            preprocessing. A path may be a file, folder, glob or URL.
        y : array-like, str or list of str
            The targets, or the names of their columns in `X`, or the path of a .npy file.
        sample_weight : array-like or str, optional
            A weight of at least 0 for each row, or the name of their column. With a bootstrap, rows are
            sampled with probability proportional to their weight.
        groups : array-like or str, optional
            A label for each row, or the name of their column. A forest's bootstrap draws whole groups.
        exposure : float, array-like or str, optional
            For `criterion="poisson"`: the time or size over which each row is counted, or its column.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, {"y": y, "sample_weight": sample_weight, "groups": groups, "exposure": exposure})

    @rowwise
    def predict(self, X: Any, exposure: Any = None) -> Array:
        """Predict each row's target. For "poisson", that is its rate times its `exposure`.

        Parameters
        ----------
        X : table
            Rows to predict, in any form that `fit` takes. Named columns are matched by name.
        exposure : float, array-like or str, optional
            For `criterion="poisson"`: the time or size over which each row is counted, or its column.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The predictions. CuPy input gives a CuPy array.
        """
        if exposure is None:
            return self._predict_values(X)
        _check_takes_exposure(state_of(self).tree_params.criterion)
        X, vectors = open_inputs(X, {"exposure": exposure})
        rates = self._predict_values(X)
        exposure = encode_exposure(vectors["exposure"], len(rates), allows_zero=True)
        with on_device_of(rates):
            return rates * array_module(rates).asarray(exposure)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> float:
        """Score the predictions for `X`.

        Parameters
        ----------
        X : table
            Rows to score, in any form that `fit` takes. Named columns are matched by name.
        y : array-like, str or list of str
            The true targets, or the names of their columns in `X`.
        sample_weight : array-like or str, optional
            A weight for each row, or the name of their column.
        exposure : float, array-like or str, optional
            For `criterion="poisson"`: the time or size over which each row is counted, or its column.

        Returns
        -------
        float
            R², averaged over the outputs.
        """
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
            _check_takes_exposure(self.criterion)
            targets = targets._replace(exposure=encode_exposure(vectors["exposure"], table.n_rows))
        if not isinstance(self.criterion, Criterion):
            return None, regression_targets(self.criterion, targets)
        # With a bootstrap of rows, weights are only sampling probabilities, and each draw weighs 1.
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


def _check_takes_exposure(criterion: Any) -> None:
    if criterion != "poisson":
        raise ValueError("exposure needs criterion='poisson'.")
