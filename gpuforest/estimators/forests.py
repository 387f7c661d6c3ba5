"""Random forests."""

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from gpuforest._core.types import (
    DEFAULT_LEVEL_PENALTY,
    DEFAULT_MAX_EXACT_LEVELS,
    DEFAULT_SIGNIFICANCE,
    Array,
    FastStats,
    Targets,
)
from gpuforest.data.arrays import to_host
from gpuforest.estimators.base import TreeEstimator
from gpuforest.estimators.extensions import PredictsQuantiles
from gpuforest.estimators.scoring import measure, usual_metric
from gpuforest.estimators.tasks import Classifier, Regressor
from gpuforest.estimators.trees import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.fit.driver import Fit
from gpuforest.fit.parameters import WEIGHT_BY_CLASS, Allowed, check, words
from gpuforest.tree.model_state import ModelState
from gpuforest.tree.voting import Votes

Scorer = Callable[[np.ndarray, np.ndarray], float]


class RandomForest(TreeEstimator):
    _tree_class: ClassVar[type[DecisionTree]]
    oob_score: bool | Scorer

    @cached_property
    def estimators_(self) -> list[DecisionTree]:
        """The trees, as fitted estimators that share the forest's memory."""
        state = self._require_fit()
        settings = self.get_params(deep=False) | asdict(state.tree_params)
        names = self._tree_class().get_params().keys() - {"class_weight", "random_state", "ccp_alpha"}
        # These describe the whole forest, and cannot be divided among its trees.
        common = replace(state, fast_stats=FastStats(), stage_seconds={}, oob_score=None, oob_metric=None)
        trees = []
        for index in range(state.forest.n_trees):
            tree = self._tree_class(**{name: settings[name] for name in names if name in settings})
            tree._adopt(replace(common, forest=state.forest.tree(index)))
            trees.append(tree)
        return trees

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """A CSR matrix with 1 where a row passes through a node, and the column at which each tree starts."""
        return self._decision_path(X), self._require_fit().forest.node_starts.copy()

    def _finish_fit(self, fit: Fit, state: ModelState) -> None:
        if not self.oob_score:
            self._adopt(state)
            return
        started = time.perf_counter()
        votes = fit.trainer.out_of_bag(state.forest, self._votes_hard())
        seconds = state.stage_seconds | {"out_of_bag": time.perf_counter() - started}
        self._adopt_scored(replace(state, stage_seconds=seconds), votes, fit.targets)

    def _adopt_scored(self, state: ModelState, votes: Votes, targets: Targets) -> None:
        """Adopt a fit, with its out-of-bag results. Of `targets`, only the values and exposure are read."""
        is_scored, targets = votes.n_voters > 0, targets.with_arrays(to_host)
        attributes, predicted = self._read_votes(votes.average(state.forest), targets)
        if not is_scored.all():
            warnings.warn(
                f"No tree left out {(~is_scored).sum():,} of the {len(is_scored):,} rows, so oob_score_ "
                "omits them and their out-of-bag predictions are NaN. More trees would cover them.",
                stacklevel=4,
            )
        scorer = self.oob_score if callable(self.oob_score) else partial(measure, usual_metric(state))
        metric = getattr(scorer, "__name__", "score") if callable(self.oob_score) else None
        truth = targets.values[is_scored]
        score = float(scorer(truth, predicted[is_scored])) if len(truth) else np.nan
        self._adopt(replace(state, oob_score=score, oob_metric=metric), **attributes)

    def _read_votes(self, averages: np.ndarray, targets: Targets) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The attributes to set, and each row's prediction as a scorer takes it."""
        raise NotImplementedError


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

    def _votes_hard(self) -> bool:
        # `voting` may have been set since the fit.
        check(type(self).__name__, {"voting": self.voting}, self._rules)
        return self.voting == "hard"

    def _balancing_factors(self, numbers: Array, weights: Array | None) -> np.ndarray | None:
        if self.class_weight == "balanced_subsample" and self.bootstrap:
            return None  # the engine balances each tree's sample
        return super()._balancing_factors(numbers, weights)

    def _read_votes(self, averages: np.ndarray, targets: Targets) -> tuple[dict[str, np.ndarray], np.ndarray]:
        return {"oob_decision_function_": averages}, averages.argmax(axis=1)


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

    def _read_votes(self, averages: np.ndarray, targets: Targets) -> tuple[dict[str, np.ndarray], np.ndarray]:
        values = averages[:, 0] if averages.shape[1] == 1 else averages
        values = values if targets.exposure is None else values * targets.exposure
        return {"oob_prediction_": values}, values
