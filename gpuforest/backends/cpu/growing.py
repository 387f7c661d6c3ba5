"""Grows trees, or subtrees of out-of-core trees, on one CPU thread."""

import numpy as np

from gpuforest._core.types import FastStats
from gpuforest.backends.interface import BatchLoader, GrowContext, GrownTrees, too_many_draws
from gpuforest.tree.forest import Forest, join
from gpuforest_kernels.cpu.gathering import RUN
from gpuforest_kernels.cpu.growing import TOO_MANY_DRAWS, TreeBuffers, grow_trees, new_thread
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.growing import OUT_OF_RECORDS, EntryBuffers, NodeTask
from gpuforest_kernels.shared.workspace import FEATURE_BATCH

# The value of `GrowContext.columns` when no column-major copy is made.
NO_COLUMNS = np.empty((0, 0), np.uint16)
# A task with no entries tells the kernel to draw each tree's bootstrap sample and start at its root.
_WHOLE_TREES = NodeTask(0, 0, 0, 0, 0)


def _max_leaves(context: GrowContext) -> int:
    return 1 << min(context.params.max_depth, 31)


def count_tree_bytes(context: GrowContext, n_entries: int) -> int:
    """Estimate the bytes that a thread touches to grow a tree of `n_entries` rows. It allocates more."""
    params, dims = context.params, context.dims
    fixed = sum(np.dtype(dtype).itemsize * length for dtype, length in (*dims.smem(), *dims.gmem(n_entries)))
    # For each row: its entry in both buffers, its statistics, its class slot and the bins of a feature batch.
    n_statistics = dims.width - dims.n_classes + 1 + dims.n_ranges
    entry_bytes = 16 + 8 * n_statistics + 2 + 2 * min(params.max_features + 3, FEATURE_BATCH)
    # A classification tree rarely needs a leaf for each row.
    rows_per_leaf = max(params.min_samples_leaf, 3 if context.n_classes else 1)
    n_leaves = min(n_entries // rows_per_leaf, _max_leaves(context))
    # For each leaf: two nodes, held twice (grown, returned), and records, held thrice (also reordered).
    leaf_bytes = 2 * 2 * 4 * NODE_WORDS + 3 * 8 * (dims.record_words or 2)
    return fixed + 8 * dims.width * dims.max_buckets() + n_entries * entry_bytes + n_leaves * leaf_bytes


def _new_buffers(n_entries: int) -> EntryBuffers:
    return EntryBuffers(np.zeros(2 * n_entries + RUN, np.int64), n_entries, np.zeros(1, np.int64))


class TreeGrower:
    """One thread's working memory, reused from call to call, for up to `max_trees` of `n_entries` rows."""

    def __init__(
        self, context: GrowContext, n_entries: int, max_trees: int, buffers: EntryBuffers | None = None
    ) -> None:
        params, dims = context.params, context.dims
        self._context, self._n_entries, self._max_trees = context, n_entries, max_trees
        self._buffers = buffers or _new_buffers(n_entries)
        self._n_leaves = min(n_entries, _max_leaves(context))
        self.class_weights = np.empty(params.n_classes, np.int64)
        self._params = params._replace(weights=(self.class_weights,)) if params.weighs_classes else params
        # Bounds the records of a leaf and a split, which may have a bit per level and its node's statistics.
        max_words = params.n_classes + dims.max_buckets() // 32 + 2 * sum(params.summary_words) + 24
        self._allocate(min(max(4, dims.record_words) * n_entries, max_words * self._n_leaves))

    def _allocate(self, n_records: int) -> None:
        """Allocate the working memory, with a capacity of `n_records` words of records for each tree."""
        context, n_trees = self._context, self._max_trees
        columns = NO_COLUMNS if context.columns is None else context.columns
        shape = context.params.mapper.n_features, context.sampler.n_rows
        self._thread = new_thread(context.dims, *shape, columns, self._n_entries, n_records, context.stop)
        self._grown = TreeBuffers(
            np.empty((2 * self._n_leaves * n_trees, NODE_WORDS), np.uint32),
            np.empty(n_records * n_trees, np.int64),
            *np.zeros((2, n_trees + 1), np.int64),
        )

    def grow(self, trees: range, task: NodeTask = _WHOLE_TREES) -> GrownTrees | None:
        """Grow these trees, or the subtree at `task`.

        Returns None if the records did not fit. Their capacity has then been raised, so call again, after
        restoring a subtree's entries, which the failed attempt has reordered.
        """
        thread, grown, n_trees, sampler = self._thread, self._grown, len(trees), self._context.sampler
        thread.gmem.counters[:] = 0
        outcome = grow_trees(thread, self._params, sampler, self._buffers, trees.start, n_trees, task, grown)
        if outcome == TOO_MANY_DRAWS:
            raise too_many_draws(self._params)
        if outcome == OUT_OF_RECORDS:
            self._allocate(4 * len(thread.records))
            return None
        node_starts, record_starts = (starts[: n_trees + 1].copy() for starts in grown[2:])
        nodes, records = grown.nodes[: node_starts[-1]].copy(), grown.records[: record_starts[-1]].copy()
        forest = Forest(nodes, records, node_starts, record_starts, self._context.n_classes)
        return forest, FastStats(*thread.gmem.counters.tolist())


def grow_subtree_batch(context: GrowContext, load: BatchLoader) -> GrownTrees:
    """Load a batch, grow its subtrees one after another, and return them as the trees of one forest."""
    batch = load()
    tasks, buffers = list(map(NodeTask._make, batch.tasks.tolist())), _new_buffers(len(batch.entries))
    grower = TreeGrower(context.with_rows(batch.rows), max(task.n for task in tasks), 1, buffers)
    subtrees, stats = [], FastStats()
    for index, task in enumerate(tasks):
        buffers.tree_weights[0] = batch.tree_weights[index]
        if context.params.weighs_classes:
            grower.class_weights[:] = batch.rows.weights[0].reshape(len(tasks), -1)[index]
        grown, first = None, task.depth % 2 * buffers.half + task.start
        while grown is None:
            buffers.entries[first : first + task.n] = batch.entries[task.start : task.start + task.n]
            grown = grower.grow(range(1), task)
        subtrees.append(grown[0])
        stats = stats.plus(grown[1])
    return join(subtrees) if len(subtrees) > 1 else subtrees[0], stats
