"""The base class of all estimators, with the parameters, attributes and methods that they share."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Bunch

from gpuforest import model_file
from gpuforest._core.types import Array, Table, Targets
from gpuforest.backends.cpu.node_stats import decision_path, feature_importances
from gpuforest.data.arrays import to_host
from gpuforest.data.schema import Schema
from gpuforest.engine import prediction
from gpuforest.estimators import scoring
from gpuforest.estimators.access import fit_spec, prediction_inputs, saved_model, set_fitted
from gpuforest.estimators.pickling import from_pickle, to_pickle
from gpuforest.fit.dispatch import rowwise
from gpuforest.fit.driver import run_fit, warm_start
from gpuforest.fit.parameters import RULES, Allowed
from gpuforest.io.inputs import Vectors
from gpuforest.postprocess import pruning
from gpuforest.tree.model_state import ModelState, state_of

if TYPE_CHECKING:
    from gpuforest.reporting import Description

# Overrides for a fit of which only the unpruned trees are wanted.
_UNPRUNED = {"ccp_alpha": 0.0, "oob_score": False, "quantiles": False}


class TreeEstimator(BaseEstimator):
    """An estimator made of one tree or of many. `public_estimator` passes these entries on to subclasses.

    Parameters
    ----------
    max_depth : int or None
        The most splits from the root to a leaf. None sets no limit.
    min_samples_split : int or float
        The fewest samples in a node that may be split. A float is a fraction of the rows, rounded up. A row
        counts once for each time that the bootstrap drew it.
    min_samples_leaf : int or float
        The fewest samples in a leaf. A float is a fraction of the rows, rounded up. A row counts once for
        each time that the bootstrap drew it.
    min_weight_fraction_leaf : float
        The smallest fraction of a tree's total weight in a leaf, from 0 to 0.5. With a bootstrap, a tree's
        weight is that of its draws.
    min_impurity_decrease : float
        A node is split only if the decrease in impurity, times the node's fraction of the tree's weight, is
        at least this.
    max_leaf_nodes : int or None
        The most leaves in a tree. The splits with the highest gain are kept first.
    max_features : int, float, {"sqrt", "log2"} or None
        The number of features to try at each node. An int is a count, so 1 tries one. A float is a
        fraction, rounded down to at least one, so 1.0 tries all. None tries all.
    random_state : int, RandomState, Generator or None
        An int from 0 to 2⁶⁴ − 1 is the seed, and one seed gives the same trees on any hardware. Otherwise a
        seed is drawn, for None from NumPy's global generator, and kept in `seed_`.
    categorical_features : {"auto", "from_dtype"}, list or None
        The columns to treat as categories. "auto" and "from_dtype" take string and category columns. A list
        holds names, positions or a boolean mask. None takes no column.
    max_exact_levels : int
        From 2 to 64. Where sorting a categorical feature's levels cannot find its best split, as with three
        or more classes, the search is exact for up to this many levels in a node, and heuristic for more.
    level_penalty : float
        Lowers the gain of a categorical split for each level beyond two, so that high-cardinality features do
        not win by chance. It affects which feature is chosen, and never stops a split. 0 turns it off.
    fast : bool
        Whether to skip the categorical split searches that an upper bound proves cannot win (the FAST
        algorithm). It never changes a tree.
    device : {"auto", "cpu", "cuda", "cuda:N", "cuda:all"} or list of str
        Where to fit and predict. "auto" takes a GPU if one can be used, and the others are an error without
        one. Several GPUs are named as in "cuda:0,cuda:1", or in a list. It can be changed after the fit.
    n_jobs : int or None
        The number of CPU threads. None and -1 use all cores, -2 all but one, and so on.
    memory_limit : int, str or None
        The memory to use, in bytes or as a size such as "4GB" or "512MiB". A table that needs more is trained
        out of core. None allows what is free.
    scratch_dir : str, path or None
        The folder for a binned table that does not fit in the host's memory. None is the system's temporary
        folder.

    Attributes
    ----------
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        The features' names, if `X` had them.
    is_categorical_ : ndarray of bool or None
        Which features are categorical, or None if none is.
    schema_ : Schema
        The columns' encodings. `schema_.levels(column)` lists a categorical column's levels, and
        `schema_.pooled` counts the rare levels that were merged in columns with over 65,535.
    n_outputs_ : int
        The number of values predicted for each row; 1 for a classifier.
    target_name_ : str or None
        The name of `y`, if it had one.
    target_names_ : list of str or None
        The names of the columns of `y`, if it had several.
    max_features_ : int
        `max_features` as a count.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the decrease in impurity, averaged over the trees. Computed on first use.
    ccp_alpha_ : float
        The alpha that the trees were pruned with, whether it was given or chosen.
    pruning_curve_ : Bunch
        With `ccp_alpha="cv"` or `"oob"`: the held-out loss at each alpha that was tried.
    seed_ : int
        The seed that was used. Pass it as `random_state` to get the same trees again.
    device_ : str
        Where the last fit ran, such as "cpu" or "cuda:0".
    fast_stats_ : dict of str to int
        Counts of categorical split searches: `due`, which is `skipped + exact + heuristic`, and
        `subsets_scored`.
    stage_seconds_ : dict of str to float
        The time that each stage of the last fit took.
    forest_ : Forest
        The trees as flat arrays, laid out as in the model file.
    """

    _rules: ClassVar[Mapping[str, list[Allowed]]] = RULES
    _state: ModelState | None = None
    device: Any
    n_jobs: int | None
    memory_limit: int | str | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Grow the trees. If that fails or is interrupted, the estimator stays as it was.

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

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, {"y": y, "sample_weight": sample_weight, "groups": groups})

    @rowwise
    def apply(self, X: Any) -> Array:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : table
            Rows to route, in any form that `fit` takes. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows, n_trees)
            Node numbers, counted within each tree.
        """
        return prediction.apply(*prediction_inputs(self, X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the predictions for `X`.

        Parameters
        ----------
        X : table
            Rows to score, in any form that `fit` takes. Named columns are matched by name.
        y : array-like, str or list of str
            The true targets, or the names of their columns in `X`.
        sample_weight : array-like or str, optional
            A weight for each row, or the name of their column.

        Returns
        -------
        float
            Accuracy for classes, R² for values, or Harrell's concordance index for survival.
        """
        return scoring.score(self, X, y, sample_weight)

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the decrease in impurity, averaged over the trees."""
        state = state_of(self)
        return feature_importances(state.forest, state.schema.n_columns, state.tree_params.criterion)

    @property
    def ccp_alpha_(self) -> float:
        """The alpha that the trees were pruned with, whether it was given or chosen."""
        return float(state_of(self).tree_params.ccp_alpha)

    @property
    def pruning_curve_(self) -> Bunch:
        """The held-out loss at each alpha that `ccp_alpha="cv"` or `"oob"` tried."""
        state = state_of(self)
        if (curve := pruning.stored_curve(state.extras)) is None:
            raise AttributeError("pruning_curve_ needs a fit with ccp_alpha='cv' or ccp_alpha='oob'.")
        return Bunch(**curve._asdict(), loss=pruning.loss_name(state.forest, state.tree_params.criterion))

    def cost_complexity_pruning_path(self, X: Any, y: Any, *more: Any, **named: Any) -> Bunch:
        """Grow unpruned trees on a clone, and list the values of `ccp_alpha` that shrink them.

        Parameters
        ----------
        X, y, *more, **named
            The arguments of `fit`.

        Returns
        -------
        Bunch
            The arrays `ccp_alphas`, `impurities` and `n_leaves`.
        """
        model = clone(self)
        model.set_params(**{name: _UNPRUNED[name] for name in _UNPRUNED.keys() & model.get_params().keys()})
        state = state_of(model.fit(X, y, *more, **named))
        return pruning.pruning_path(state.forest, state.tree_params.criterion)

    def describe(
        self, *, importance: Any = None, curve: Any = None, max_columns: int | None = 30
    ) -> "Description":
        """Summarize the model: its columns, importances, tree sizes, out-of-bag results and FAST's savings.

        Parameters
        ----------
        importance : PermutationImportance, optional
            A result of `oob_permutation_importance` to include.
        curve : OobCurve, optional
            A result of `oob_curve` to include.
        max_columns : int or None, default=30
            How many of the most important columns to list. None lists all.

        Returns
        -------
        Description
            It prints as text, shows as tables in a notebook, and saves as HTML.
        """
        from gpuforest.reporting import describe

        return describe(self, importance=importance, curve=curve, max_columns=max_columns)

    def fingerprint(self) -> str:
        """Hash the fitted trees, to check that two fits gave the same ones.

        Returns
        -------
        str
            A SHA-256 digest in hexadecimal, which is the same on every device.
        """
        return state_of(self).forest.fingerprint()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `gpuforest.load`. A failure leaves any existing file whole.

        Parameters
        ----------
        path : str or path
            A file name, or an object-store URL.
        """
        model_file.write(path, saved_model(self, state_of(self)))

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store each argument of `__init__` under its own name, as scikit-learn requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _fit(self, X: Any, vectors: Vectors) -> Self:
        if self._state and getattr(self, "warm_start", False):
            set_fitted(self, warm_start(fit_spec(self), X, vectors, self._state))
        else:
            set_fitted(self, run_fit(fit_spec(self), X, vectors))
        return self

    def _encode_targets(
        self, vectors: Vectors, schema: Schema, table: Table
    ) -> tuple[np.ndarray | None, Targets]:
        """Return the classes (None for regression) and the targets."""
        raise NotImplementedError

    def _decision_path(self, X: Any) -> Any:
        forest, table, backend = prediction_inputs(self, X)
        return decision_path(forest, to_host(prediction.apply(forest, table, backend)))

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    def __copy__(self) -> Self:
        # The default would go through `__getstate__`, and so copy the trees.
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return to_pickle(self, super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_pickle(type(self), state))
