"""The CPU backend: NumPy arrays, and compiled loops on threads."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from gpuforest.backends.interface import Backend, Work, too_many_draws
from gpuforest.forest import Forest, read_only
from gpuforest.problem import Array, FastStats
from gpuforest_kernels.cpu.binning import checksum, copy_to_columns, drop_repeats, rank_block
from gpuforest_kernels.cpu.bootstrap import count_block_draws, mark_in_bag
from gpuforest_kernels.cpu.gathering import RUN
from gpuforest_kernels.cpu.growing import TOO_MANY_DRAWS, Grown, grow_trees, new_thread
from gpuforest_kernels.cpu.predicting import walk_trees
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.growing import OUT_OF_RECORDS, Bags
from gpuforest_kernels.shared.job import Bins
from gpuforest_kernels.shared.rng import Bagging, count_blocks
from gpuforest_kernels.shared.routing import Trees, Voting

# Less work than this, in walks of a row down a tree, is done sooner than a thread wakes.
_THREAD_WALKS = 1 << 12
_CELLS_PER_WALK = 16
_THREAD_ITEMS = 1 << 18
# A larger table is not worth holding twice.
_MOST_COLUMN_CELLS = 1 << 29
# A block of fewer rows is sorted as it is, repeats and all.
_FEWEST_THINNED = 1 << 12
# Rows, over all its trees, that make the cost of a call negligible.
_CALL_ROWS = 1 << 17
# A smaller prediction does not repay sorting its rows.
_FEWEST_SORTED_ROWS, _FEWEST_SORTED_TREES = 2048, 24
# For the arguments of `walk_trees` that are not wanted.
_NOTHING = np.zeros((0, 0), np.int64)
_NO_VOTING = Voting(0, True, False, 1.0)
_NO_BAG = np.zeros((0, 0), np.uint8)


@cache
def _pool(n_threads: int, purpose: str) -> ThreadPoolExecutor:
    """Starting threads would take as long as a small prediction, so they are kept.

    Growing has a pool to itself, so that a prediction never waits behind a queue of trees.
    """
    return ThreadPoolExecutor(n_threads, f"gpuforest {purpose}")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _even_parts(n_items: int, n_parts: int) -> list[slice]:
    n_parts = max(min(n_parts, n_items), 1)
    return [slice(n_items * part // n_parts, n_items * (part + 1) // n_parts) for part in range(n_parts)]


class _Grower:
    """One thread's memory, used for tree after tree."""

    def __init__(self, work: Work, columns: np.ndarray, most_trees: int) -> None:
        self._work, self._most_trees, n_entries = work, most_trees, work.most_entries
        self._job, self._columns = work.job, columns
        if work.job.weighs_classes:
            self._job = work.job._replace(weights=(np.empty(work.job.n_classes, np.int64),))
        self._bags = Bags(np.zeros(2 * n_entries + RUN, np.int64), n_entries, np.zeros(1, np.int64))
        self._make_room(4 * n_entries)

    def _make_room(self, n_records: int) -> None:
        work, n_trees = self._work, self._most_trees
        shape = work.job.bins.n_features, work.bagging.n_rows
        self._thread = new_thread(work.extent, *shape, self._columns, work.most_entries, n_records)
        self._grown = Grown(
            np.empty((2 * work.most_entries * n_trees, NODE_WORDS), np.uint32),
            np.empty(n_records * n_trees, np.int64),
            *np.zeros((2, n_trees + 1), np.int64),
        )

    def grow(self, trees: range) -> tuple[Forest, FastStats]:
        thread, grown, n_trees = self._thread, self._grown, len(trees)
        thread.far.counters[:] = 0
        outcome = grow_trees(thread, self._job, self._work.bagging, self._bags, trees.start, n_trees, grown)
        if outcome == TOO_MANY_DRAWS:
            raise too_many_draws(self._job)
        if outcome == OUT_OF_RECORDS:
            self._make_room(4 * len(thread.records))
            return self.grow(trees)
        lengths = grown.node_starts[n_trees], grown.record_starts[n_trees], n_trees + 1, n_trees + 1
        nodes, records, *starts = (
            array[:length].copy() for array, length in zip(grown, lengths, strict=True)
        )
        forest = Forest(nodes, records, starts[0], starts[1], self._work.n_classes)
        return forest, FastStats(*thread.far.counters.tolist())


class CpuBackend(Backend):
    name, gpu, xp = "cpu", None, np
    block_cells = 1 << 22
    most_block_cells = 1 << 28
    most_fixed_labels = 2
    sort_cells = 1 << 18

    def __init__(self, n_threads: int) -> None:
        self.n_threads = self.least_trees = n_threads

    def _in_order(self, function: Callable, items: Sequence, purpose: str = "rows") -> Iterator:
        """Closing the iterator cancels what has not begun."""
        if self.n_threads == 1 or len(items) <= 1:
            return map(function, items)
        return _pool(self.n_threads, purpose).map(function, items)

    def _over_rows(self, function: Callable[[slice], None], n_rows: int, walks_per_row: float) -> None:
        n_parts = min(self.n_threads, int(n_rows * walks_per_row) // _THREAD_WALKS)
        self.each(function, _even_parts(n_rows, n_parts))

    def each(self, function: Callable, items: list) -> list:
        return list(self._in_order(function, items))

    def stage(self, name: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def bring(self, array: Array | None) -> Array:
        return None if array is None else np.require(self.to_host(array), requirements=["C", "W", "A"])

    def near(self, block: Array) -> Array:
        return read_only(np.require(self.to_host(block), requirements="A"))

    def lines(self, block: Array, columns: np.ndarray) -> Array:
        if len(block) < _FEWEST_THINNED:
            return super().lines(block, columns)
        lines = np.full((len(columns), len(block)), np.nan, block.dtype)
        return lines[:, : drop_repeats(block, columns, lines)]

    def checksum(self, array: Array, first_byte: int = 0) -> int:
        items = array.reshape(-1).view(np.uint16)
        parts = _even_parts(len(items), min(self.n_threads, len(items) // _THREAD_ITEMS))
        return sum(self.each(lambda part: checksum(items[part], first_byte // 2 + part.start), parts))

    def rank(self, bins: Bins, block: Array, ranks: Array) -> None:
        block = self.near(block)
        self._over_rows(
            lambda rows: rank_block(bins, block[rows], ranks[rows]),
            len(block),
            block.shape[1] / _CELLS_PER_WALK,
        )

    def _columns_of(self, work: Work) -> np.ndarray:
        ranks, shape = work.job.ranks, (work.job.bins.n_features, work.bagging.n_rows)
        if ranks.size > _MOST_COLUMN_CELLS:
            return np.empty((0, 0), np.uint16)
        columns = np.empty(shape, np.uint16)
        self._over_rows(
            lambda rows: copy_to_columns(ranks, columns, rows.start, rows.stop),
            shape[1],
            shape[0] / _CELLS_PER_WALK,
        )
        return columns

    def grow(self, work: Work, trees: range) -> Generator[tuple[Forest, FastStats]]:
        # Small trees are grown several to a call, as long as each thread still gets a few calls.
        calls_each = max(len(trees) * work.most_entries // _CALL_ROWS // self.n_threads, 3)
        runs = [trees[part] for part in _even_parts(len(trees), calls_each * self.n_threads)]
        size = max(map(len, runs))
        idle: list[_Grower] = []
        columns = self._columns_of(work)

        def grow_run(run: range) -> tuple[Forest, FastStats]:
            try:
                grower = idle.pop()
            except IndexError:
                grower = _Grower(work, columns, size)
            result = grower.grow(run)
            idle.append(grower)
            return result

        yield from self._in_order(grow_run, runs, "trees")

    def block_draws(self, bagging: Bagging, trees: range) -> Array:
        draws = np.empty((len(trees), count_blocks(bagging.n_rows)), np.int64)
        self.each(lambda tree: count_block_draws(bagging, tree, draws[tree - trees.start]), list(trees))
        return draws

    def in_bag(
        self, bagging: Bagging, trees: range, block_draws: Array, first_block: int, n_rows: int
    ) -> Array:
        marks = np.zeros((len(block_draws), n_rows), np.uint8)
        self._over_rows(
            lambda part: mark_in_bag(bagging, trees[part].start, block_draws[part], first_block, marks[part]),
            len(trees),
            n_rows / _CELLS_PER_WALK,
        )
        return marks

    def _walk(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None, out: Array) -> Array:
        """Fills `out` with totals, or with leaves if `voting` has none."""
        block, trees = self.to_host(block), Trees._make([*forest.arrays, forest.n_trees])

        def walk(rows: slice) -> None:
            values, part = np.require(block[rows], requirements=["C", "A"]), out[rows]
            left_out = _NO_BAG if in_bag is None else np.ascontiguousarray(in_bag[:, rows])
            order = None
            if len(values) >= _FEWEST_SORTED_ROWS and forest.n_trees >= _FEWEST_SORTED_TREES:
                # Rows that end near each other in one tree take like paths in all, and so share cached nodes.
                leaves = np.empty((len(values), 1), np.int64)
                walk_trees(
                    trees._replace(n_trees=1), _NO_VOTING, read_only(values), _NO_BAG, _NOTHING, leaves
                )
                order = leaves[:, 0].argsort()
                values, left_out = (
                    values.take(order, 0),
                    left_out if in_bag is None else left_out.take(order, 1),
                )
            outputs = (part, _NOTHING) if voting.n_totals else (_NOTHING, part)
            walk_trees(trees, voting, read_only(values), left_out, *outputs)
            if order is not None:
                part[order] = part.copy()

        self._over_rows(walk, len(block), forest.n_trees)
        return out

    def vote(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None) -> Array:
        return self._walk(forest, voting, block, in_bag, np.zeros((len(block), voting.n_totals), np.int64))

    def leaves(self, forest: Forest, block: Array) -> Array:
        return self._walk(forest, _NO_VOTING, block, None, np.empty((len(block), forest.n_trees), np.int64))
