"""SHAP values: how much each column moves each row's prediction."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, roots_legendre

from gpuforest._core.types import Array
from gpuforest.backends import select_backend
from gpuforest.backends.cpu.node_stats import measure, node_values, parents_and_depths
from gpuforest.backends.interface import Backend, map_arrays
from gpuforest.engine.prediction import by_block
from gpuforest.estimators.access import prediction_inputs, state_of, votes_hard
from gpuforest.estimators.base import TreeEstimator
from gpuforest.fit.dispatch import rowwise
from gpuforest.tree.forest import Forest, read_only
from gpuforest.tree.voting import voting_of
from gpuforest_kernels.cpu import shap as shap_cpu
from gpuforest_kernels.cpu.shap_planning import Entries, Programs, class_entries, plan_tree
from gpuforest_kernels.layout import LEAF, LINK
from gpuforest_kernels.shared.shap import LANES, PASS_POINTS, ShapPlan

# Trees are planned in batches, again for each block, which bounds the memory. A node takes about this many
# values' worth of a block.
_CELLS_PER_NODE = 8
# Steps, over all its tiles, in one call on the CPU. Ctrl-C waits for the call.
_CALL_STEPS = 1 << 21


@rowwise
def shap_values(model: TreeEstimator, X: object) -> Array:
    """Exact, path-dependent TreeSHAP values, in the order of the model's columns, then the base value.

    They are shaped (rows, columns + 1), or (rows, classes or outputs, columns + 1), and add up along the last
    axis to what `predict`, or for a classifier `predict_proba`, gives.
    """
    forest = state_of(model).forest
    if forest.leaves.regressors:
        raise ValueError(
            f"shap_values cannot explain this {type(model).__name__}: TreeSHAP is exact only for constant "
            "leaves, and these have regressors. oob_permutation_importance works for it."
        )
    _, table, backend = prediction_inputs(model, X)
    explainer = _Explainer(forest, votes_hard(model), select_backend("cpu", model.n_jobs).map_parallel)
    n_entries = len(table.n_levels) + 1
    values = by_block(table, backend, explainer.width * n_entries, np.float64, explainer.explain)
    return (
        values.reshape(-1, explainer.width, n_entries) if forest.n_classes or explainer.width > 1 else values
    )


class _PlannedTree(NamedTuple):
    programs: Programs
    depth: int
    means: np.ndarray  # by output


class _Explainer:
    def __init__(self, forest: Forest, hard: bool, each: Callable[[Callable, list], list]) -> None:
        self._forest, self._hard, self._each = forest, hard, each
        n_classes = 2 if forest.leaves.link == "logistic" else forest.n_classes
        self.width = n_classes or forest.width
        # Probabilities add up to 1, so the last class follows from the others.
        self._n_outputs = self.width - (n_classes > 1)

    def explain(self, backend: Backend, block: Array) -> Array:
        xp, forest, (n_rows, n_columns) = backend.xp, self._forest, block.shape
        n_tiles = -(-n_rows // LANES)
        padded = xp.zeros((n_tiles * LANES, n_columns))
        padded[:n_rows] = backend.view_on_device(block)
        tiles = xp.ascontiguousarray(padded.reshape(n_tiles, LANES, n_columns).transpose(0, 2, 1))
        totals, base = xp.zeros((n_tiles, self._n_outputs, n_columns, LANES)), np.zeros(self._n_outputs)
        for batch in _batches(forest, max(backend.block_cells // _CELLS_PER_NODE, 1)):
            planned = self._each(self._plan_tree, [batch.tree(index) for index in range(batch.n_trees)])
            for tree in planned:
                base += tree.means
            (_add_on_cpu if backend.gpu is None else _add_on_gpu)(
                backend, _joined(batch, planned), tiles, totals
            )

        values = xp.empty((n_rows, self.width, n_columns + 1))
        found = values[:, : self._n_outputs]
        found[:, :, :-1] = totals.transpose(0, 3, 1, 2).reshape(-1, self._n_outputs, n_columns)[:n_rows]
        found[:, :, -1] = xp.asarray(base)
        found[...] = xp.ldexp(found / forest.n_trees, forest.top_exponent)
        if self._n_outputs < self.width:
            values[:, -1] = xp.arange(n_columns + 1) == n_columns
            for output in range(self._n_outputs):
                values[:, -1] -= found[:, output]
        return values.reshape(n_rows, -1)

    def _plan_tree(self, tree: Forest) -> _PlannedTree:
        nodes, entries = tree.arrays[0], self._entries(tree)
        kept = np.flatnonzero((entries.values != 0) & (entries.outputs < self._n_outputs))
        kept = kept[entries.outputs[kept].argsort(kind="stable")]
        entries = Entries._make(array[kept] for array in entries)
        starts = entries.outputs.searchsorted(np.arange(self._n_outputs + 1))
        # Weights do not depend on the criterion, and this one takes no logarithms.
        weights, (parents, depths) = measure(tree, "gini").weight, parents_and_depths(nodes)
        means = np.bincount(
            entries.outputs, weights[entries.leaves] / weights[0] * entries.values, self._n_outputs
        )
        return _PlannedTree(plan_tree(nodes, parents, weights, entries, starts), int(depths.max()), means)

    def _entries(self, tree: Forest) -> Entries:
        if tree.n_classes:
            return class_entries(voting_of(tree, self._hard), *tree.arrays[:2])
        leaves = np.flatnonzero(tree.nodes[:, LINK] >= LEAF)
        values = node_values(tree)[leaves]
        if tree.leaves.link == "exp":
            values = np.exp(values)
        elif tree.leaves.link == "logistic":
            values = expit(-values)  # of the first class
        outputs = np.tile(np.arange(tree.width, dtype=np.uint16), len(leaves))
        # Scaled to under 1, so that no difference or sum overflows.
        return Entries(leaves.repeat(tree.width), outputs, np.ldexp(values, -tree.top_exponent).ravel())


def _batches(forest: Forest, n_nodes: int) -> Iterator[Forest]:
    first = 0
    while first < forest.n_trees:
        stop = int(forest.node_starts.searchsorted(forest.node_starts[first] + n_nodes))
        yield forest.trees(first, stop := min(stop, forest.n_trees))
        first = stop


@cache
def _quadrature(n_points: int) -> np.ndarray:
    """Pairs of a Gauss-Legendre point between 0 and 1 and its weight."""
    points, weights = roots_legendre(n_points) if n_points else np.empty((2, 0))
    return np.stack([(points + 1) / 2, weights / 2], axis=1)


def _joined(batch: Forest, planned: list[_PlannedTree]) -> ShapPlan:
    programs = Programs._make(map(np.concatenate, zip(*(tree.programs for tree in planned), strict=True)))
    n_points = (programs.max_columns + 1) // 2
    sizes, places = np.unique(n_points, return_inverse=True)
    n_slots = 2 * max(tree.depth for tree in planned) + 2
    return ShapPlan(
        words=programs.words,
        numbers=programs.numbers,
        step_starts=np.concatenate([[0], programs.n_steps.cumsum()]),
        points=np.concatenate([_quadrature(int(size)) for size in sizes]),
        point_starts=(sizes.cumsum() - sizes)[places],
        n_points=n_points,
        records=read_only(batch.records),
        record_starts=read_only(batch.record_starts),
        n_outputs=len(planned[0].means),
        stack_cells=n_slots * (min(int(sizes[-1]), PASS_POINTS) + 1),
    )


def _add_on_cpu(backend: Any, plan: ShapPlan, tiles: np.ndarray, totals: np.ndarray) -> None:
    # Several calls for each thread, so that they end together.
    n_each = max(min(_CALL_STEPS // (len(plan.words) + 1), len(tiles) // (4 * backend.n_threads)), 1)
    parts = [slice(start, start + n_each) for start in range(0, len(tiles), n_each)]
    backend.map_parallel(lambda part: shap_cpu.explain_tiles(plan, tiles[part], totals[part]), parts)


def _add_on_gpu(backend: Any, plan: ShapPlan, tiles: Array, totals: Array) -> None:
    """Trees run side by side, each with gains of its own. These are then added in order, as on the CPU."""
    from gpuforest_kernels.cuda import shap as shap_cuda

    xp, n_trees = backend.xp, len(plan.record_starts) - 1
    plan, n_together = (
        map_arrays(plan, backend.to_device),
        min(max(backend.block_cells // totals.size, 1), n_trees),
    )
    n_items = n_together * plan.n_outputs * len(tiles)
    n_warps = min(
        n_items,
        backend.hardware.n_threads // LANES,
        max(2 * backend.block_cells // (plan.stack_cells * LANES), 1),
    )
    stacks, rows = xp.empty((n_warps, plan.stack_cells, LANES)), shap_cuda.Tiles(tiles, *tiles.shape[:2])
    for first in range(0, n_trees, n_together):
        gains = xp.zeros((min(n_together, n_trees - first), *totals.shape))
        n_blocks = backend.hardware.blocks_for_warps(n_warps)
        shap_cuda.explain_tiles(n_blocks, plan, first, len(gains), rows, stacks, n_warps, gains)
        for part in gains:
            totals += part
