"""Random forests."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gpuforest._core.types import (
    DEFAULT_LEVEL_PENALTY,
    DEFAULT_MAX_EXACT_LEVELS,
    DEFAULT_SIGNIFICANCE,
    Array,
    FastStats,
)
from gpuforest.estimators.access import set_fitted, state_of
from gpuforest.estimators.base import TreeEstimator
from gpuforest.estimators.extensions import PredictsQuantiles
from gpuforest.estimators.tasks import Classifier, Regressor
from gpuforest.estimators.trees import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.fit.driver import FitResult
from gpuforest.fit.parameters import WEIGHT_BY_CLASS, Allowed, words
from gpuforest.fit.scoring import Scorer


class RandomForest(TreeEstimator):
    _tree_class: ClassVar[type[DecisionTree]]
    oob_score: bool | Scorer

    @cached_property
    def estimators_(self) -> list[DecisionTree]:
        """The trees, as fitted estimators that share the forest's memory."""
        state = state_of(self)
        settings = self.get_params(deep=False) | asdict(state.tree_params)
        names = self._tree_class().get_params().keys() - {"class_weight", "random_state", "ccp_alpha"}
        # These describe the whole forest, and cannot be divided among its trees.
        common = replace(state, fast_stats=FastStats(), stage_seconds={}, oob_score=None, oob_metric=None)
        trees = []
        for index in range(state.forest.n_trees):
            tree = self._tree_class(**{name: settings[name] for name in names if name in settings})
            set_fitted(tree, FitResult(replace(common, forest=state.forest.tree(index))))
            trees.append(tree)
        return trees

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """A CSR matrix with 1 where a row passes through a node, and the column at which each tree starts."""
        return self._decision_path(X), state_of(self).forest.node_starts.copy()


class RandomForestClassifier(Classifier, RandomForest):
    """A forest of classification trees. docs/estimators.md describes its parameters and attributes."""

    _tree_class = DecisionTreeClassifier
    bootstrap: bool
    voting: str
    _rules: ClassVar[Mapping[str, list[Allowed]]] = {
        **Classifier._rules,
        "class_weight": [*words("balanced", "balanced_subsample"), *WEIGHT_BY_CLASS],
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_leaf_nodes: int | None = None,
        ccp_alpha: float | str = 0.0,
        max_features: float | str | None = "sqrt",
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool | Scorer = False,
        warm_start: bool = False,
        verbose: int = 0,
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
        voting: str = "soft",
    ) -> None:
        self._keep_parameters(locals())

    def _balancing_factors(self, numbers: Array, weights: Array | None) -> np.ndarray | None:
        if self.class_weight == "balanced_subsample" and self.bootstrap:
            return None  # the engine balances each tree's sample
        return super()._balancing_factors(numbers, weights)


class RandomForestRegressor(PredictsQuantiles, Regressor, RandomForest):
    """A forest of regression trees. docs/estimators.md describes its parameters and attributes."""

    _tree_class = DecisionTreeRegressor

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Any = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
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
        quantiles: bool = False,
    ) -> None:
        self._keep_parameters(locals())
