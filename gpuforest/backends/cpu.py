"""The CPU backend: NumPy arrays, and compiled loops on threads."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpuforest.backends.interface import Backend, Work, balancing_weights, too_many_draws
from gpuforest.forest import Forest, join
from gpuforest.problem import Array, FastStats
from gpuforest_kernels.cpu.binning import checksum, rank_block
from gpuforest_kernels.cpu.bootstrap import count_block_draws, fill_bag, mark_in_bag
from gpuforest_kernels.cpu.growing import grow_tree, new_thread, order_records
from gpuforest_kernels.cpu.predicting import add_votes, find_leaves
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.growing import OUT_OF_RECORDS, Bags
from gpuforest_kernels.shared.job import Bins
from gpuforest_kernels.shared.rng import Bagging
from gpuforest_kernels.shared.routing import Trees, Voting

# Less work than this, in cells or in (row, tree) pairs, is done sooner than a thread starts.
_THREAD_WORK = 1 << 14
_NO_BAG = np.zeros((0, 0), np.uint8)


def _read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles once for writable arrays and again for others, so all are passed as the latter."""
    view = array.view()
    view.flags.writeable = False
    return view


def _trees_of(forest: Forest) -> Trees:
    return Trees._make([*map(_read_only, forest.arrays), forest.n_trees])


class _Grower:
    """One thread's memory, used for tree after tree."""

    def __init__(self, work: Work) -> None:
        self._work = work
        n_entries = work.most_entries
        self._bags = Bags(np.empty(2 * n_entries + 1, np.int64), n_entries, np.zeros(1, np.int64))
        self._nodes = np.empty((2 * n_entries, NODE_WORDS), np.uint32)
        self._make_room(4 * n_entries)

    def _make_room(self, n_records: int) -> None:
        work = self._work
        self._thread = new_thread(work.extent, work.job.bins.n_features, work.most_entries, n_records)

    def grow(self, tree: int) -> tuple[Forest, FastStats]:
        job, bagging, entries = self._work.job, self._work.bagging, self._bags.entries
        n_entries = fill_bag(job, bagging, tree, count_block_draws(bagging, tree), entries)
        if n_entries < 0:
            raise too_many_draws(job)
        if job.weighs_classes:
            draws, labels = np.divmod(entries[:n_entries] >> 32, 1 << job.label_bits)
            class_draws = np.bincount(labels, draws, job.n_classes).astype(np.int64)
            job = job._replace(weights=(balancing_weights(np, class_draws),))
        thread = self._thread
        thread.far.counters[:] = 0
        n_nodes = grow_tree(thread, job, self._bags, n_entries, bagging.seed, tree, self._nodes)
        if n_nodes == OUT_OF_RECORDS:
            self._make_room(4 * len(thread.records))
            return self.grow(tree)
        nodes, records = self._nodes[:n_nodes].copy(), np.empty(thread.record_room[0], np.int64)
        if len(records):
            order_records(nodes, thread.records, records)
        forest = Forest(
            nodes, records, np.array([0, n_nodes]), np.array([0, len(records)]), self._work.n_classes
        )
        return forest, FastStats(*thread.far.counters.tolist())


class CpuBackend(Backend):
    name, gpu, xp = "cpu", None, np
    block_cells = 1 << 22
    sort_cells = 1 << 18

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def _in_order(self, function: Callable, items: Iterable, n_threads: int) -> Iterator:
        if n_threads <= 1:
            yield from map(function, items)
            return
        pool = ThreadPoolExecutor(n_threads, "gpuforest")
        try:
            yield from pool.map(function, items)
        finally:
            pool.shutdown(cancel_futures=True)

    def _over_rows(self, function: Callable[[slice], None], n_rows: int, work_per_row: int) -> None:
        n_parts = min(self.n_threads, n_rows * work_per_row // _THREAD_WORK, n_rows)
        if n_parts <= 1:
            function(slice(None))
        else:
            self.each(
                function, [slice(n_rows * i // n_parts, n_rows * (i + 1) // n_parts) for i in range(n_parts)]
            )

    def each(self, function: Callable, items: list) -> list:
        return list(self._in_order(function, items, min(self.n_threads, len(items))))

    def stage(self, name: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def bring(self, array: Array | None) -> Array:
        return None if array is None else np.require(self.to_host(array), requirements="CWAE")

    def _values(self, block: Array) -> np.ndarray:
        return _read_only(np.require(self.to_host(block), requirements="CAE"))

    def checksum(self, array: Array) -> bytes:
        return np.int64(checksum(array.reshape(-1).view(np.uint16))).tobytes()

    def rank(self, bins: Bins, block: Array, ranks: Array) -> None:
        block = self.to_host(block)
        self._over_rows(lambda rows: rank_block(bins, self._values(block[rows]), ranks[rows]), *block.shape)

    def grow(self, work: Work, trees: range, on_progress: Callable[[int], None]) -> tuple[Forest, FastStats]:
        local = threading.local()

        def grow_one(tree: int) -> tuple[Forest, FastStats]:
            if not hasattr(local, "grower"):
                local.grower = _Grower(work)
            return local.grower.grow(tree)

        parts, total = [], FastStats()
        for forest, stats in self._in_order(grow_one, trees, min(self.n_threads, len(trees))):
            parts.append(forest)
            total = total.plus(stats)
            on_progress(1)
        return join(parts), total

    def block_draws(self, bagging: Bagging, trees: range) -> Array:
        return np.stack(self.each(lambda tree: count_block_draws(bagging, tree), list(trees)))

    def in_bag(self, bagging: Bagging, block_draws: Array, first_block: int, n_rows: int) -> Array:
        marks = np.zeros((len(block_draws), n_rows), np.uint8)
        mark_in_bag(bagging, block_draws, first_block, marks)
        return marks

    def vote(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None) -> Array:
        block, trees = self.to_host(block), _trees_of(forest)
        totals = np.zeros((len(block), voting.n_totals), np.int64)

        def vote_on(rows: slice) -> None:
            left_out = _NO_BAG if in_bag is None else np.ascontiguousarray(in_bag[:, rows])
            add_votes(trees, voting, self._values(block[rows]), left_out, totals[rows])

        self._over_rows(vote_on, len(block), forest.n_trees)
        return totals

    def leaves(self, forest: Forest, block: Array) -> Array:
        block, trees = self.to_host(block), _trees_of(forest)
        leaves = np.empty((len(block), forest.n_trees), np.int64)
        self._over_rows(
            lambda rows: find_leaves(trees, self._values(block[rows]), leaves[rows]), *leaves.shape
        )
        return leaves
