"""Sets aside the rows of the nodes that are small enough to hold, and has the device grow their subtrees.

One pass deals out the rows of all such nodes of a few trees, so each row is then read once for each tree,
however many subtrees there are.
"""

import threading
from functools import partial

import numpy as np

from gpuforest._core.types import FastStats
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import RowData, SubtreeBatch
from gpuforest.engine.binned_rows import aligned_rows
from gpuforest.engine.memory_estimates import count_row_words
from gpuforest.engine.streaming.budget import StreamingBudget
from gpuforest.engine.streaming.passes import Passes, paths_to, runs_within
from gpuforest.engine.streaming.store import MemoryStore, ScratchStore, Store
from gpuforest.engine.streaming.upper_tree import Node, Subtree, Tree
from gpuforest_kernels.cpu.streaming import group_rows, list_chunk, new_scratch
from gpuforest_kernels.shared.streaming import Paths

_ROW_BITS = (1 << 32) - 1
# Shorter runs of one node's rows are not worth a write.
_RUN_ROWS = 4096
# Each thread gets about this many packs of subtrees, so that all end together.
_PACKS_EACH = 4


class Subtrees:
    """Holds up to `n_rows` rows at a time: their ranks, and the words of `count_row_words`."""

    def __init__(
        self, passes: Passes, host: CpuBackend, shares: StreamingBudget, n_rows: int, scratch_dir: str | None
    ) -> None:
        self._passes, self._host, self._shares, self._lock = passes, host, shares, threading.Lock()
        params, self._n_rows = passes.context.params, n_rows
        self._weighs_rows = bool(params.weights) and not params.weighs_classes
        self._stores: list[Store] = [
            MemoryStore(np, n_rows, width) if shares.spills_to_memory else ScratchStore(scratch_dir, width)
            for width in (params.row_stride, 4 * count_row_words(params))
        ]

    def close(self) -> None:
        for store in self._stores:
            store.close()

    def _words_of(self, data: RowData, entries: np.ndarray) -> np.ndarray:
        if count_row_words(self._passes.context.params) == 1:
            return entries[:, None]
        rows, inputs = entries & _ROW_BITS, data.moments.view(np.int64).reshape(len(data.bins), -1)
        weights = [data.weights[0].take(rows)] if self._weighs_rows else []
        return np.column_stack([entries, *weights, inputs.take(rows, axis=0)])

    def _deal(self, paths: Paths, trees: list[Tree], cursors: np.ndarray, rows: range) -> None:
        data, chunk = self._passes.load(trees, rows)
        params, scratch = self._passes.context.params._replace(**data._asdict()), new_scratch(paths, 0)
        listed, nodes, entries = (np.empty(len(rows), kind) for kind in (np.int64, np.int32, np.int64))
        bins = aligned_rows(np.empty, *data.bins.shape)
        for tree in range(len(trees)):
            n = list_chunk(params, chunk, paths, scratch, tree, listed, nodes)
            ends = np.zeros(paths.n_nodes, np.int64)
            group_rows(data.bins, listed[:n], nodes[:n], ends, (entries, bins))
            words, counts = self._words_of(data, entries[:n]).view(np.uint16), np.diff(ends, prepend=0)
            with self._lock:
                places = cursors.copy()
                cursors += counts
            for node in np.flatnonzero(counts):
                for store, part in zip(self._stores, (bins, words), strict=True):
                    store.write(int(places[node]), part[ends[node] - counts[node] : ends[node]])

    def _load(self, nodes: list[Node], start: int) -> SubtreeBatch:
        params, tasks = self._passes.context.params, np.array([upper.task for _, upper in nodes], np.int64)
        starts = np.cumsum([0, *tasks[:, 1]])
        tasks[:, 0], tasks[:, -1] = starts[:-1], 0
        bins, words = (store.read(start, start + int(starts[-1])) for store in self._stores)
        words, weights = words.view(np.int64), params.weights
        if params.weighs_classes:
            weights = (np.concatenate([tree.class_weights for tree, _ in nodes]),)
        elif self._weighs_rows:
            weights = (np.ascontiguousarray(words[:, 1]),)
        moments = np.ascontiguousarray(words[:, 1 + self._weighs_rows :]).reshape(-1).view(np.float64)
        entries = words[:, 0] & ~_ROW_BITS
        entries |= np.arange(len(entries), dtype=np.uint32)
        tree_weights = np.array([tree.weight for tree, _ in nodes], np.int64)
        return SubtreeBatch(RowData(bins, params.labels[:0], moments, weights), entries, tasks, tree_weights)

    def grow(self, nodes: list[Node]) -> FastStats:
        """Gives each top its piece."""
        nodes, total = sorted(nodes, key=lambda node: -node[1].task.n), FastStats()
        for run in runs_within(nodes, (upper.task.n for _, upper in nodes), self._n_rows):
            total = total.plus(self._grow_together(run))
        return total

    def _grow_together(self, nodes: list[Node]) -> FastStats:
        passes, shares = self._passes, self._shares
        sizes = [upper.task.n for _, upper in nodes]
        starts = np.cumsum([0, *sizes])
        paths, trees = paths_to(nodes)
        step = min(max(shares.chunk_rows, _RUN_ROWS * len(nodes) // len(trees)), shares.dealt_rows)
        self._host.map_parallel(partial(self._deal, paths, trees, starts[:-1].copy()), passes.chunks(step))

        even_share = sum(sizes) // (_PACKS_EACH * shares.n_growers) if shares.n_growers > 1 else sum(sizes)
        packs = list(runs_within(range(len(nodes)), sizes, min(shares.subtree_rows, even_share)))
        loads = [partial(self._load, nodes[pack[0] : pack[-1] + 1], int(starts[pack[0]])) for pack in packs]
        total = FastStats()
        for pack, (forest, stats) in zip(
            packs, passes.backend.grow_subtree_batches(passes.adopted, loads), strict=True
        ):
            total = total.plus(stats)
            for index, place in enumerate(pack):
                subtree = forest.tree(index)
                nodes[place][1].subtree = Subtree(subtree.nodes, subtree.records)
        return total
