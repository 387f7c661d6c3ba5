"""SHAP values: how much each column moves each row's prediction."""

from collections.abc import Iterator

import numpy as np

from gpuforest._core.types import Array
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.shap_planning import plan_shap
from gpuforest.backends.interface import Backend
from gpuforest.engine.prediction import by_block
from gpuforest.estimators.access import prediction_inputs, votes_hard
from gpuforest.estimators.base import TreeEstimator
from gpuforest.fit.dispatch import rowwise
from gpuforest.tree.forest import Forest
from gpuforest.tree.model_state import state_of
from gpuforest_kernels.shared.shap import LANES

# To bound memory, trees are planned in batches, again for each block of rows. The plan of one node takes
# about as much memory as this many cells of a block.
_CELLS_PER_NODE = 8


@rowwise
def shap_values(model: TreeEstimator, X: object) -> Array:
    """Compute exact, path-dependent TreeSHAP values on the model's `device`.

    Where a column is unknown, both sides of its splits count by their training weight, as with
    `feature_perturbation="tree_path_dependent"` in the `shap` package. A categorical column gets one value.
    The time is proportional to rows × nodes × distinct columns on a path.

    Parameters
    ----------
    model : estimator
        A fitted gpuforest tree or forest.
    X : table of shape (n_rows, n_columns)
        The rows to explain, in any form that `model.predict` takes.

    Returns
    -------
    values : array of shape (n_rows, n_columns + 1) or (n_rows, n_outputs, n_columns + 1)
        The SHAP value of each of the model's columns, then the base value. Along the last axis they sum to
        the result of `predict`, or of `predict_proba` for a classifier. The middle axis is present for
        classifiers, with an entry per class, and for several outputs. CuPy input gives a CuPy array, and a
        Dask collection gives a Dask collection.

    Raises
    ------
    ValueError
        If the model's leaves have regressors: TreeSHAP is exact only for constant leaves.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.inspection import shap_values
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> values = shap_values(model, X[:5])
    >>> values.shape
    (5, 3, 14)
    >>> np.allclose(values.sum(axis=-1), model.predict_proba(X[:5]))
    True
    """
    if state_of(model).forest.leaves.regressors:
        raise ValueError(
            f"shap_values cannot explain this {type(model).__name__}: TreeSHAP is exact only for constant "
            "leaves, and these have regressors. oob_permutation_importance works for it."
        )
    forest, table, backend = prediction_inputs(model, X)
    hard, host, n_values = votes_hard(model), CpuBackend(model.n_jobs), len(table.n_levels) + 1
    n_classes = forest.n_classes or forest.leaves.model.n_classes
    n_outputs = n_classes or forest.width
    # Probabilities sum to 1, so the last class follows from the others.
    n_computed = n_outputs - (n_classes > 1)

    def explain(backend: Backend, block: Array) -> Array:
        xp, (n_rows, n_columns) = backend.xp, block.shape
        # The kernels take tiles of LANES rows, each stored column by column.
        n_tiles = -(-n_rows // LANES)
        padded = xp.zeros((n_tiles * LANES, n_columns))
        padded[:n_rows] = backend.view_on_device(block)
        tiles = xp.ascontiguousarray(padded.reshape(n_tiles, LANES, n_columns).transpose(0, 2, 1))
        totals, base = xp.zeros((n_tiles, n_computed, n_columns, LANES)), np.zeros(n_computed)
        for batch in _tree_batches(forest, max(backend.block_cells // _CELLS_PER_NODE, 1)):
            plan, tree_means = plan_shap(batch, hard, n_computed, host.map_parallel)
            backend.add_shap_values(plan, tiles, totals)
            base = sum(tree_means, base)
            del plan  # frees its memory for the next batch

        values = xp.empty((n_rows, n_outputs, n_values))
        computed = values[:, :n_computed]
        computed[:, :, :-1] = totals.transpose(0, 3, 1, 2).reshape(-1, n_computed, n_columns)[:n_rows]
        computed[:, :, -1] = xp.asarray(base)
        computed[...] = xp.ldexp(computed / forest.n_trees, forest.top_exponent)
        if n_computed < n_outputs:
            # Over all classes, a column's values sum to 0 and the base values to 1.
            values[:, -1] = xp.arange(n_values) == n_columns
            for output in range(n_computed):
                values[:, -1] -= computed[:, output]
        return values.reshape(n_rows, -1)

    values = by_block(table, backend, n_outputs * n_values, np.float64, explain)
    return values.reshape(-1, n_outputs, n_values) if n_classes or n_outputs > 1 else values


def _tree_batches(forest: Forest, n_nodes: int) -> Iterator[Forest]:
    """Yield the trees in order, in the smallest batches that reach `n_nodes` nodes, and then the rest."""
    first = 0
    while first < forest.n_trees:
        stop = min(int(forest.node_starts.searchsorted(forest.node_starts[first] + n_nodes)), forest.n_trees)
        yield forest.trees(first, stop)
        first = stop
