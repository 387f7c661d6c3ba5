"""What one CPU thread needs to grow trees, or subtrees of streamed ones."""

import numpy as np

from gpuforest._core.types import FastStats
from gpuforest.backends.interface import GrowContext, SubtreeBatch, too_many_draws
from gpuforest.tree.forest import Forest, join
from gpuforest_kernels.cpu.gathering import RUN
from gpuforest_kernels.cpu.growing import TOO_MANY_DRAWS, Grown, grow_trees, new_thread
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.growing import OUT_OF_RECORDS, EntryBuffers, NodeTask
from gpuforest_kernels.shared.workspace import FEATURE_BATCH

NO_COLUMNS = np.empty((0, 0), np.uint16)
_WHOLE_TREES = NodeTask(0, 0, 0, 0, 0)


def _max_leaves(context: GrowContext) -> int:
    return 1 << min(context.params.max_depth, 31)


def count_tree_bytes(context: GrowContext, n_entries: int) -> int:
    """What a thread touches of all that it allocates, as far as that can be foreseen."""
    params, dims = context.params, context.dims
    fixed = sum(np.dtype(dtype).itemsize * length for dtype, length in (*dims.smem(), *dims.gmem(n_entries)))
    # Entries twice over, amounts, slots, and the ranks of a wave.
    entry_bytes = (
        16
        + 8 * (dims.width - dims.n_classes + 1 + dims.n_ranges)
        + 2
        + 2 * min(params.max_features + 3, FEATURE_BATCH)
    )
    # Classes rarely need a leaf for each row.
    n_leaves = min(
        n_entries // max(params.min_samples_leaf, 3 if context.n_classes else 1), _max_leaves(context)
    )
    # Two nodes, as grown and as returned; and records, as grown, ordered and returned.
    leaf_bytes = 2 * 2 * 4 * NODE_WORDS + 3 * 8 * (dims.record_words or 2)
    return fixed + 8 * dims.width * dims.max_buckets() + n_entries * entry_bytes + n_leaves * leaf_bytes


def _new_buffers(n_entries: int) -> EntryBuffers:
    return EntryBuffers(np.zeros(2 * n_entries + RUN, np.int64), n_entries, np.zeros(1, np.int64))


class TreeGrower:
    """One thread's memory, used for tree after tree."""

    def __init__(
        self, context: GrowContext, n_entries: int, max_trees: int, buffers: EntryBuffers | None = None
    ) -> None:
        self._context, self._n_entries, self._max_trees = context, n_entries, max_trees
        self._params, self._buffers = context.params, buffers or _new_buffers(n_entries)
        self.class_weights = np.empty(context.params.n_classes, np.int64)
        if context.params.weighs_classes:
            self._params = context.params._replace(weights=(self.class_weights,))
        self._n_leaves, dims = min(n_entries, _max_leaves(context)), context.dims
        # A leaf's record and a split's, which may have a bit for each level and be wrapped in a summary.
        max_words = (
            context.params.n_classes + dims.max_buckets() // 32 + 2 * sum(context.params.summaries) + 24
        )
        self._make_capacity(min(max(4, dims.record_words) * n_entries, max_words * self._n_leaves))

    def _make_capacity(self, n_records: int) -> None:
        context, n_trees = self._context, self._max_trees
        columns = NO_COLUMNS if context.columns is None else context.columns
        shape = context.params.mapper.n_features, context.sampler.n_rows
        self._thread = new_thread(context.dims, *shape, columns, self._n_entries, n_records, context.stop)
        self._grown = Grown(
            np.empty((2 * self._n_leaves * n_trees, NODE_WORDS), np.uint32),
            np.empty(n_records * n_trees, np.int64),
            *np.zeros((2, n_trees + 1), np.int64),
        )

    def grow(self, trees: range, task: NodeTask = _WHOLE_TREES) -> tuple[Forest, FastStats] | None:
        """None if records ran out. There is more room then, but a task's entries are out of place."""
        thread, grown, n_trees, sampler = self._thread, self._grown, len(trees), self._context.sampler
        thread.gmem.counters[:] = 0
        outcome = grow_trees(thread, self._params, sampler, self._buffers, trees.start, n_trees, task, grown)
        if outcome == TOO_MANY_DRAWS:
            raise too_many_draws(self._params)
        if outcome == OUT_OF_RECORDS:
            self._make_capacity(4 * len(thread.records))
            return None
        lengths = grown.node_starts[n_trees], grown.record_starts[n_trees], n_trees + 1, n_trees + 1
        nodes, records, *starts = (
            array[:length].copy() for array, length in zip(grown, lengths, strict=True)
        )
        forest = Forest(nodes, records, starts[0], starts[1], self._context.n_classes)
        return forest, FastStats(*thread.gmem.counters.tolist())


def grow_subtree_batches(context: GrowContext, subtree_batch: SubtreeBatch) -> tuple[Forest, FastStats]:
    buffers = _new_buffers(len(subtree_batch.entries))
    grower = TreeGrower(
        context.with_rows(subtree_batch.rows), int(subtree_batch.tasks[:, 1].max()), 1, buffers
    )
    parts, total = [], FastStats()
    for index, task in enumerate(map(NodeTask._make, subtree_batch.tasks.tolist())):
        buffers.tree_weights[0] = subtree_batch.tree_weights[index]
        if context.params.weighs_classes:
            grower.class_weights[:] = subtree_batch.rows.weights[0].reshape(len(subtree_batch.tasks), -1)[
                index
            ]
        grown, first = None, task.depth % 2 * buffers.half + task.start
        while grown is None:
            buffers.entries[first : first + task.n] = subtree_batch.entries[task.start : task.start + task.n]
            grown = grower.grow(range(1), task)
        parts.append(grown[0])
        total = total.plus(grown[1])
    return join(parts) if len(parts) > 1 else parts[0], total
