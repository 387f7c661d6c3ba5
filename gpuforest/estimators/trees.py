"""Single decision trees."""

from functools import cached_property
from typing import Any

import numpy as np

from gpuforest._core.types import DEFAULT_LEVEL_PENALTY, DEFAULT_MAX_EXACT_LEVELS, DEFAULT_SIGNIFICANCE, Array
from gpuforest.backends.cpu.node_stats import tree_view
from gpuforest.estimators.access import state_of
from gpuforest.estimators.base import TreeEstimator
from gpuforest.estimators.tasks import Classifier, Regressor
from gpuforest.fit.dispatch import rowwise
from gpuforest.tree.view import TreeView


class DecisionTree(TreeEstimator):
    @cached_property
    def tree_(self) -> TreeView:
        """The nodes, as arrays with scikit-learn's names."""
        state = state_of(self)
        return tree_view(state.forest, state.schema, state.tree_params.criterion, state.root_weight)

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        return self.tree_.n_leaves

    @rowwise
    def apply(self, X: Any) -> Array:
        """The number of the leaf that each row reaches."""
        return super().apply(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """A CSR matrix, shaped (rows, nodes), with 1 where a row passes through a node."""
        return self._decision_path(X)


class DecisionTreeClassifier(Classifier, DecisionTree):
    """A classification tree. docs/estimators.md describes its parameters and attributes."""

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_leaf_nodes: int | None = None,
        ccp_alpha: float | str = 0.0,
        max_features: float | str | None = None,
        class_weight: Any = None,
        significance: float = DEFAULT_SIGNIFICANCE,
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

    def _balancing_factors(self, numbers: Array, weights: Array | None) -> np.ndarray | None:
        # scikit-learn's trees balance the classes' row counts, though its forests balance their weights.
        return super()._balancing_factors(numbers, None)


class DecisionTreeRegressor(Regressor, DecisionTree):
    """A regression tree. docs/estimators.md describes its parameters and attributes."""

    def __init__(
        self,
        *,
        criterion: Any = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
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
