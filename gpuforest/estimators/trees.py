"""Single decision trees."""

from functools import cached_property
from typing import Any

import numpy as np

from gpuforest._core.types import DEFAULT_LEVEL_PENALTY, DEFAULT_MAX_EXACT_LEVELS, DEFAULT_SIGNIFICANCE, Array
from gpuforest.backends.cpu.node_stats import tree_view
from gpuforest.estimators.base import TreeEstimator
from gpuforest.estimators.docstrings import public_estimator
from gpuforest.estimators.tasks import Classifier, Regressor
from gpuforest.fit.dispatch import rowwise
from gpuforest.tree.model_state import state_of
from gpuforest.tree.view import TreeView


class DecisionTree(TreeEstimator):
    """A single tree, grown on every row once.

    Parameters
    ----------
    ccp_alpha : float or "cv"
        The strength of cost-complexity pruning. 0 prunes nothing, and "cv" chooses it by cross-validation.

    Attributes
    ----------
    tree_ : TreeView
        The nodes, as arrays with scikit-learn's names.
    """

    @cached_property
    def tree_(self) -> TreeView:
        """The nodes, as arrays with scikit-learn's names."""
        state = state_of(self)
        return tree_view(state.forest, state.schema, state.tree_params.criterion, state.root_weight)

    def get_depth(self) -> int:
        """Return the most splits between the root and a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return self.tree_.n_leaves

    @rowwise
    def apply(self, X: Any) -> Array:
        """Find the leaf that each row reaches.

        Parameters
        ----------
        X : table
            Rows to route, in any form that `fit` takes. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows,)
            Node numbers, as in `tree_`.
        """
        return super().apply(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """Find the nodes that each row passes through.

        Parameters
        ----------
        X : table
            Rows to route, in any form that `fit` takes. Named columns are matched by name.

        Returns
        -------
        CSR matrix of shape (n_rows, n_nodes)
            1 where a row passes through a node.
        """
        return self._decision_path(X)


@public_estimator
class DecisionTreeClassifier(Classifier, DecisionTree):
    """A classification tree that takes categories and missing values as they are.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import DecisionTreeClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X, y)
    >>> model.get_n_leaves()
    4
    """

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


@public_estimator
class DecisionTreeRegressor(Regressor, DecisionTree):
    """A regression tree that takes categories and missing values as they are.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gpuforest import DecisionTreeRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = DecisionTreeRegressor(max_depth=2, random_state=0).fit(X, y)
    >>> model.get_n_leaves()
    4
    """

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
