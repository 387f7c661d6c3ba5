"""Spills the rows of nodes that are small enough to hold, and has the device grow their subtrees.

One pass spills the rows of all such nodes of a few trees, so each row is read back once for each tree that
drew it, however many subtrees there are. Each node's rows lie together, in two stores:

    bins    uint16 (rows, row_stride)
    words   int64  (rows, count_row_words): the entry | the weight, if rows have one | the criterion's inputs
"""

import threading
from functools import partial, reduce

import numpy as np

from gpuforest._core.types import FastStats
from gpuforest.backends.cpu.streaming import rows_by_node
from gpuforest.backends.cpu.upper_tree import TreeAndNode, UpperTree
from gpuforest.backends.interface import Backend, RowArrays, SubtreeBatch
from gpuforest.engine.memory_estimates import count_row_words
from gpuforest.engine.streaming.budget import StreamingBudget
from gpuforest.engine.streaming.passes import Passes, batches_within, paths_to
from gpuforest.engine.streaming.store import MemoryStore, ScratchStore, Store
from gpuforest_kernels.shared.streaming import UpperSplits

# The part of an entry that holds the row's index.
_ROW_MASK = (1 << 32) - 1
# Chunks are enlarged, if memory allows, until each write to a store has about this many rows.
_ROWS_PER_WRITE = 4096
# Each thread gets about this many batches of subtrees, so that all finish together.
_BATCHES_PER_THREAD = 4


class SubtreeGrower:
    """Grows subtrees from spilled rows, of which it holds up to `capacity` at a time. Close it after use."""

    def __init__(
        self, passes: Passes, host: Backend, budget: StreamingBudget, capacity: int, scratch_dir: str | None
    ) -> None:
        self._passes, self._host, self._budget, self._capacity = passes, host, budget, capacity
        self._params, self._lock = passes.context.params, threading.Lock()
        self._weighs_rows = bool(self._params.weights) and not self._params.weighs_classes
        self._stores: list[Store] = [
            MemoryStore(np, capacity, width) if budget.spills_to_memory else ScratchStore(scratch_dir, width)
            for width in (self._params.row_stride, 4 * count_row_words(self._params))
        ]

    def close(self) -> None:
        for store in self._stores:
            store.close()

    def _row_words(self, arrays: RowArrays, entries: np.ndarray) -> np.ndarray:
        """Return the int64 words to spill for these entries of a chunk."""
        if count_row_words(self._params) == 1:
            return entries[:, None]
        rows, inputs = entries & _ROW_MASK, arrays.inputs.view(np.int64).reshape(len(arrays.bins), -1)
        weights = [arrays.weights[0].take(rows)] if self._weighs_rows else []
        return np.column_stack([entries, *weights, inputs.take(rows, axis=0)])

    def _spill_chunk(
        self, paths: UpperSplits, trees: list[UpperTree], cursors: np.ndarray, rows: range
    ) -> None:
        """Write a chunk's rows to the stores at their nodes' `cursors`, which all threads advance."""
        arrays, chunk = self._passes.load(trees, rows)
        for entries, bins, ends in rows_by_node(self._passes.context.with_rows(arrays).params, chunk, paths):
            words, counts = self._row_words(arrays, entries).view(np.uint16), np.diff(ends, prepend=0)
            with self._lock:
                starts = cursors.copy()
                cursors += counts
            for node in np.flatnonzero(counts):
                for store, values in zip(self._stores, (bins, words), strict=True):
                    store.write(int(starts[node]), values[ends[node] - counts[node] : ends[node]])

    def _load_batch(self, nodes: list[TreeAndNode], first_row: int) -> SubtreeBatch:
        """Read back the rows of consecutive nodes, which begin at `first_row` of the stores."""
        params, tasks = self._params, np.array([node.task for _, node in nodes], np.int64)
        # Each task gets its `start` within the batch, and becomes `node` 0 of its own subtree.
        starts = np.cumsum([0, *tasks[:, 1]])
        tasks[:, 0], tasks[:, -1] = starts[:-1], 0
        bins, words = (store.read(first_row, first_row + int(starts[-1])) for store in self._stores)
        words, weights = words.view(np.int64), params.weights
        if params.weighs_classes:
            weights = (np.concatenate([tree.class_weights for tree, _ in nodes]),)
        elif self._weighs_rows:
            weights = (np.ascontiguousarray(words[:, 1]),)
        moments = np.ascontiguousarray(words[:, 1 + self._weighs_rows :]).reshape(-1).view(np.float64)
        # An entry keeps its label and draws, and its row is renumbered within the batch.
        entries = words[:, 0] & ~_ROW_MASK
        entries |= np.arange(len(entries), dtype=np.uint32)
        arrays = RowArrays(bins, params.labels[:0], moments, weights)
        return SubtreeBatch(arrays, entries, tasks, np.array([tree.weight for tree, _ in nodes], np.int64))

    def grow(self, nodes: list[TreeAndNode]) -> FastStats:
        """Grow each node's subtree into `node.encoded`, and return the counts of categorical searches."""
        nodes = sorted(nodes, key=lambda pair: -pair[1].task.n)
        groups = batches_within(nodes, (node.task.n for _, node in nodes), self._capacity)
        return reduce(FastStats.plus, map(self._spill_and_grow, groups), FastStats())

    def _spill_and_grow(self, nodes: list[TreeAndNode]) -> FastStats:
        """Do the work of `grow` for nodes whose rows fit in the stores together."""
        passes, budget, sizes = self._passes, self._budget, [node.task.n for _, node in nodes]
        (paths, trees), starts = paths_to(nodes), np.cumsum([0, *sizes[:-1]])
        chunk_rows = max(budget.chunk_rows, _ROWS_PER_WRITE * len(nodes) // len(trees))
        chunks = passes.start_pass(min(chunk_rows, budget.spill_chunk_rows))
        self._host.map_parallel(partial(self._spill_chunk, paths, trees, starts.copy()), chunks)

        n_batches = _BATCHES_PER_THREAD * budget.n_growers if budget.n_growers > 1 else 1
        loaders, first = [], 0
        for batch in batches_within(nodes, sizes, min(budget.subtree_rows, sum(sizes) // n_batches)):
            loaders.append(partial(self._load_batch, batch, int(starts[first])))
            first += len(batch)
        grown = passes.backend.grow_subtree_batches(passes.device_context, loaders)
        subtrees = (forest.tree(index) for forest, _ in grown for index in range(forest.n_trees))
        for (_, node), subtree in zip(nodes, subtrees, strict=True):
            node.encoded = subtree.nodes, subtree.records
        return reduce(FastStats.plus, (stats for _, stats in grown))
