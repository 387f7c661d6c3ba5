"""Trees and forests whose leaves hold a linear, logistic or proportional hazards model."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from gpuforest._core.leaf_models import LEAF_MODELS
from gpuforest._core.types import (
    DEFAULT_LEVEL_PENALTY,
    DEFAULT_MAX_EXACT_LEVELS,
    Array,
    Table,
    Targets,
    blocks_of,
)
from gpuforest.backends.cpu.node_stats import node_values
from gpuforest.criteria.model_trees import find_columns, model_targets
from gpuforest.criteria.survival import baseline_of, hazards_at, thinned
from gpuforest.data.arrays import array_module, on_device_of, to_host
from gpuforest.data.labels import decode_classes, encode_weights
from gpuforest.data.rows import EncodedTable
from gpuforest.data.scales import Scale
from gpuforest.data.schema import Schema
from gpuforest.engine import prediction
from gpuforest.estimators.access import prediction_inputs
from gpuforest.estimators.base import TreeEstimator
from gpuforest.estimators.docstrings import public_estimator
from gpuforest.estimators.forests import RandomForest
from gpuforest.estimators.trees import DecisionTree
from gpuforest.fit.dispatch import rowwise
from gpuforest.fit.parameters import RULES, SIZE, Allowed, words
from gpuforest.fit.scoring import Scorer
from gpuforest.io.inputs import Vectors
from gpuforest.tree.model_state import state_of

# A lower penalty lets a few outliers set a leaf's slope, and a higher one lowers scores on public tables.
DEFAULT_PENALTY = 1.0
_COLUMNS = Allowed(
    "a list of columns, or None", lambda v: v is None or (np.ndim(v) == 1 and not isinstance(v, str))
)
_BLOCK_CELLS = 1 << 22


def _only_for(model: str) -> Callable[[Any], Any]:
    return available_if(lambda estimator: estimator._kind == model)


class ModelEstimator(TreeEstimator):
    """Trees with a regression model in each leaf.

    Parameters
    ----------
    model : {"linear", "logistic", "survival"}
        The model in each leaf. "logistic" needs two classes. "survival" fits proportional hazards, and its
        `y` has two columns: the time, then 1 for an event or 0 for a censored row.
    regressors : list of str or int, or None
        Up to 32 numeric columns for the leaf models, by name or position. Every leaf also has an intercept.
    split_features : list of str or int, or None
        The columns that may be split on, from which `max_features` are drawn. None is all of them.
    leaf_penalty : float
        A ridge penalty on each leaf's coefficients, with the regressors scaled to variance 1. It weighs as
        much as that many rows, and does not affect the splits. 0 gives the maximum-likelihood fit.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        For "logistic": the sorted labels.
    event_times_ : ndarray
        For "survival": the times at which a survival curve can fall.
    """

    _rules: ClassVar[Mapping[str, list[Allowed]]] = RULES | {
        "model": words(*LEAF_MODELS),
        "regressors": [_COLUMNS],
        "split_features": [_COLUMNS],
        "leaf_penalty": [SIZE],
    }
    model: str
    regressors: Any
    split_features: Any
    leaf_penalty: float
    classes_: np.ndarray

    @property
    def _kind(self) -> str:
        """The name of the leaf model that was fitted. The `model` parameter may have changed since."""
        return self.model if self._state is None else self._state.tree_params.criterion

    @rowwise
    def predict(self, X: Any) -> Array:
        """Predict each row's value, class or risk.

        Parameters
        ----------
        X : table
            Rows to predict, in any form that `fit` takes. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows,)
            The value for "linear", the more probable class for "logistic", and for "survival" the risk: the
            hazard as a multiple of the baseline's.
        """
        values = prediction.predict(*prediction_inputs(self, X))[:, 0]
        if self._kind != "logistic":
            return values
        with on_device_of(values):
            return decode_classes(self.classes_, (values > 0.5).astype(np.int32))

    @_only_for("logistic")
    @rowwise
    def predict_proba(self, X: Any) -> Array:
        """Predict class probabilities, for "logistic".

        Parameters
        ----------
        X : table
            Rows to classify, in any form that `fit` takes. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            A column for each of `classes_`.
        """
        second = prediction.predict(*prediction_inputs(self, X))
        with on_device_of(second):
            return array_module(second).concatenate([1 - second, second], axis=1)

    @_only_for("survival")
    @rowwise
    def predict_survival(self, X: Any, times: Any = None) -> np.ndarray:
        """Predict survival curves, for "survival".

        Parameters
        ----------
        X : table
            Rows to predict, in any form that `fit` takes. Named columns are matched by name.
        times : array-like, optional
            The times at which to evaluate the curves. The default is `event_times_`.

        Returns
        -------
        ndarray of shape (n_rows, n_times)
            The probability of surviving beyond each time, averaged over the trees.
        """
        forest, table, backend = prediction_inputs(self, X)
        times = self.event_times_ if times is None else np.atleast_1d(np.asarray(times, np.float64))
        if times.ndim != 1 or np.isnan(times).any():
            raise ValueError("times must be a list of numbers.")
        curves, step = np.zeros((table.n_rows, len(times))), max(_BLOCK_CELLS // max(len(times), 1), 1)
        trees = [(tree, -hazards_at(tree, times)) for tree in map(forest.tree, range(forest.n_trees))]
        for start, block in blocks_of(table, min(step * len(table.n_levels), _BLOCK_CELLS)):
            rows = EncodedTable(to_host(block), len(block), table.n_levels)
            for tree, logarithms in trees:
                part = prediction.predict(tree, rows, backend) * logarithms
                curves[start : start + len(block)] += np.exp(part, out=part)
        curves /= forest.n_trees
        return curves

    @cached_property
    def event_times_(self) -> np.ndarray:
        """For survival: the times at which a curve can fall."""
        forest = state_of(self).forest
        if self._kind != "survival":
            raise AttributeError("Only a survival model has event_times_.")
        return thinned(
            np.unique(np.concatenate([baseline_of(forest.tree(at))[0] for at in range(forest.n_trees)]))
        )

    def _encode_targets(
        self, vectors: Vectors, schema: Schema, table: Table
    ) -> tuple[np.ndarray | None, Targets]:
        weights = encode_weights(vectors["sample_weight"], table.n_rows)
        regressors = find_columns("regressors", () if self.regressors is None else self.regressors, schema)
        splittable = np.full(schema.n_columns, self.split_features is None)
        if self.split_features is not None:
            splittable[list(find_columns("split_features", self.split_features, schema))] = True
        classes, targets = model_targets(
            self.model, vectors["y"], weights, regressors, float(self.leaf_penalty), schema, table
        )
        return classes, targets._replace(splittable=splittable)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if self.model == "logistic":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        elif self.model == "linear":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


@public_estimator
class ModelTree(ModelEstimator, DecisionTree):
    """A tree with a linear, logistic or survival model in each leaf, split where that model changes.

    Attributes
    ----------
    coef_ : ndarray of shape (n_nodes, n_regressors)
        Each node's coefficients. `apply` gives a row's node.
    intercept_ : ndarray of shape (n_nodes,)
        Each node's intercept.
    baseline_hazard_ : tuple of ndarray
        For "survival": event times, and the cumulative hazard at each.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gpuforest import ModelTree
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = ModelTree("linear", ["bmi", "bp"], max_depth=1, random_state=0).fit(X, y)
    >>> model.coef_.shape
    (3, 2)
    """

    def __init__(
        self,
        model: str = "linear",
        regressors: Any = None,
        *,
        split_features: Any = None,
        leaf_penalty: float = DEFAULT_PENALTY,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 30,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_leaf_nodes: int | None = None,
        ccp_alpha: float | str = 0.0,
        max_features: float | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: Any = "auto",
        memory_limit: int | str | None = None,
        scratch_dir: str | None = None,
        fast: bool = True,
        max_exact_levels: int = DEFAULT_MAX_EXACT_LEVELS,
        level_penalty: float = DEFAULT_LEVEL_PENALTY,
    ) -> None:
        self._keep_parameters(locals())

    @property
    def coef_(self) -> np.ndarray:
        """Each node's coefficient of each regressor. `apply` gives a row's node."""
        return node_values(state_of(self).forest)[:, 1:]

    @property
    def intercept_(self) -> np.ndarray:
        """Each node's intercept, for regressors in their original units."""
        state = state_of(self)
        encoders = [state.schema.encoders.get(column) for column in state.forest.leaves.regressors]
        offsets = [float(encoder.offset) if isinstance(encoder, Scale) else 0.0 for encoder in encoders]
        return node_values(state.forest) @ [1.0, *np.negative(offsets)]

    @property
    def baseline_hazard_(self) -> tuple[np.ndarray, np.ndarray]:
        """For survival: event times, and the cumulative hazard at each."""
        if self._kind != "survival":
            raise AttributeError("Only a survival model has baseline_hazard_.")
        return baseline_of(state_of(self).forest)


@public_estimator
class ModelForest(ModelEstimator, RandomForest):
    """A random forest of trees with a linear, logistic or survival model in each leaf.

    Attributes
    ----------
    oob_prediction_ : ndarray of shape (n_rows,)
        With `oob_score`: each training row's value or risk, and NaN where no tree left it out.
    oob_decision_function_ : ndarray of shape (n_rows, 2)
        With `oob_score`, for "logistic": each training row's class probabilities.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gpuforest import ModelForest
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = ModelForest("linear", ["bmi", "bp"], n_estimators=10, random_state=0).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    _tree_class = ModelTree

    def __init__(
        self,
        model: str = "linear",
        regressors: Any = None,
        *,
        n_estimators: int = 100,
        split_features: Any = None,
        leaf_penalty: float = DEFAULT_PENALTY,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 30,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_leaf_nodes: int | None = None,
        ccp_alpha: float | str = 0.0,
        max_features: float | str | None = 1 / 3,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool | Scorer = False,
        warm_start: bool = False,
        verbose: int = 0,
        n_jobs: int | None = None,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: Any = "auto",
        memory_limit: int | str | None = None,
        scratch_dir: str | None = None,
        fast: bool = True,
        max_exact_levels: int = DEFAULT_MAX_EXACT_LEVELS,
        level_penalty: float = DEFAULT_LEVEL_PENALTY,
    ) -> None:
        self._keep_parameters(locals())
