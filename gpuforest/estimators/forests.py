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
from gpuforest.estimators.access import set_fitted
from gpuforest.estimators.base import TreeEstimator
from gpuforest.estimators.docstrings import public_estimator
from gpuforest.estimators.tasks import Classifier, Regressor
from gpuforest.estimators.trees import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.fit.dispatch import rowwise
from gpuforest.fit.driver import FitResult
from gpuforest.fit.parameters import WEIGHT_BY_CLASS, Allowed, select_cpu, words
from gpuforest.fit.scoring import Scorer
from gpuforest.fit.tables import open_table
from gpuforest.postprocess.quantiles import calibrate_quantiles, has_quantiles, predict_quantiles
from gpuforest.tree.model_state import state_of


class RandomForest(TreeEstimator):
    """A forest of trees, each grown on its own random sample of rows and features.

    Parameters
    ----------
    n_estimators : int
        The number of trees, at most 1,048,576.
    bootstrap : bool
        If True, each tree draws rows with replacement, with probability proportional to their weight. If
        False, each tree takes every row once, and weights scale the rows' statistics.
    max_samples : int, float or None
        The number of rows that each tree draws. A float is a fraction of the total weight, and may exceed 1.
        None draws as many as there are rows.
    oob_score : bool or callable
        Whether to score the out-of-bag predictions, without weights, by the metric of `score`. A function is
        called as `f(y_true, y_pred)`, with positions in `classes_` for labels.
    ccp_alpha : float or "oob"
        The strength of cost-complexity pruning. 0 prunes nothing, and "oob" chooses it by out-of-bag loss.
    warm_start : bool
        If True, `fit` keeps the existing trees, even of a loaded model, and adds more up to `n_estimators`.
        The result equals one longer fit. Changed data, or a changed parameter that shapes trees, is an error.
    verbose : int
        1 or more shows a progress bar.

    Attributes
    ----------
    estimators_ : list of estimators
        The trees, as fitted tree estimators that share the forest's memory.
    oob_score_ : float
        With `oob_score`: the score over the rows that some tree left out, or NaN if there are none.
    oob_metric_ : str
        With `oob_score`: "accuracy", "R2", "concordance", or the name of your function.
    """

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
        """Find the nodes that each row passes through, in all trees.

        Parameters
        ----------
        X : table
            Rows to route, in any form that `fit` takes. Named columns are matched by name.

        Returns
        -------
        indicator : CSR matrix of shape (n_rows, n_nodes)
            1 where a row passes through a node.
        starts : ndarray of shape (n_trees + 1,)
            The column of `indicator` at which each tree starts, then the number of columns.
        """
        return self._decision_path(X), state_of(self).forest.node_starts.copy()


@public_estimator
class RandomForestClassifier(Classifier, RandomForest):
    """A random forest classifier for CPUs and GPUs, which takes categories and missing values as they are.

    Parameters
    ----------
    class_weight : dict, {"balanced", "balanced_subsample"} or None
        A weight for each class, such as {"fraud": 10}, which multiplies `sample_weight`. "balanced" makes it
        inversely proportional to the class's frequency. "balanced_subsample" does so in each tree's sample.
    voting : {"soft", "hard"}
        "soft" averages the trees' probabilities. With "hard" each tree has one vote, and `predict_proba`
        returns shares of the votes. It can be changed after the fit.

    Attributes
    ----------
    oob_decision_function_ : ndarray of shape (n_rows, n_classes)
        With `oob_score`: each training row's class probabilities, and NaN where no tree left it out. Pickles
        keep this, and model files do not.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = RandomForestClassifier(oob_score=True, random_state=0).fit(X, y)
    >>> model.oob_score_ > 0.95
    True
    >>> model.predict(X[:2]).tolist()
    [0, 0]
    """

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


@public_estimator
class RandomForestRegressor(Regressor, RandomForest):
    """A random forest regressor for CPUs and GPUs, which takes categories and missing values as they are.

    Parameters
    ----------
    quantiles : bool
        Whether to keep the training targets of each leaf, which `predict_quantiles` needs.

    Attributes
    ----------
    oob_prediction_ : ndarray of shape (n_rows,) or (n_rows, n_outputs)
        With `oob_score`: each training row's prediction, and NaN where no tree left it out. Pickles
        keep this, and model files do not.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gpuforest import RandomForestRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = RandomForestRegressor(oob_score=True, random_state=0).fit(X, y)
    >>> round(model.oob_score_, 1)
    0.4
    """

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

    @rowwise
    def predict_quantiles(
        self, X: Any, quantiles: Any = (0.05, 0.5, 0.95), *, calibrate: bool = True
    ) -> Array:
        """Predict quantiles of each row's target. The forest must have been fitted with `quantiles=True`.

        Parameters
        ----------
        X : table
            Rows to predict, in any form that `fit` takes. Named columns are matched by name.
        quantiles : float or list of float, default=(0.05, 0.5, 0.95)
            The quantiles to predict, from 0 to 1.
        calibrate : bool, default=True
            Whether to adjust the quantiles so that their out-of-bag coverage is the one asked for.

        Returns
        -------
        ndarray of shape (n_rows, n_quantiles)
            The predicted quantiles, or of shape (n_rows,) if `quantiles` is one number.
        """
        state, wanted = state_of(self), np.asarray(quantiles)
        if not has_quantiles(state.forest):
            raise ValueError("predict_quantiles needs a forest that was fitted with quantiles=True.")
        is_numbers = wanted.dtype.kind in "iuf" and wanted.ndim <= 1 and wanted.size > 0
        if not (is_numbers and ((wanted >= 0) & (wanted <= 1)).all()):
            raise ValueError(f"quantiles must be a number from 0 to 1, or a list of them. Got {quantiles!r}.")
        table = open_table(X, schema=state.schema, estimator_name=type(self).__name__).table
        cpu = select_cpu(self.n_jobs, self.memory_limit)
        asked = wanted.astype(np.float64).reshape(-1)
        asked = calibrate_quantiles(state.forest, asked, cpu) if calibrate else asked
        result = predict_quantiles(state.forest, table, asked, cpu)
        return cpu.to_input_device(result if wanted.ndim else result[:, 0], table.gpu)
