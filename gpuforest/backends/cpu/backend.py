"""The CPU backend: NumPy arrays, and compiled loops on threads."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from gpuforest._core.ranges import even_slices
from gpuforest._core.types import Array, FastStats
from gpuforest.backends.cpu.growing import NO_COLUMNS, Grower, count_tree_bytes, grow_grafts
from gpuforest.backends.host_memory import available_bytes
from gpuforest.backends.interface import Backend, Grafts, RowData, Work, aligned, moved
from gpuforest.tree.forest import Forest, read_only
from gpuforest_kernels.cpu import streaming
from gpuforest_kernels.cpu.binning import (
    checksum,
    copy_to_columns,
    drop_repeats,
    most_keys,
    plant_keys,
    rank_block,
)
from gpuforest_kernels.cpu.bootstrap import count_block_draws, mark_in_bag
from gpuforest_kernels.cpu.predicting import walk_trees
from gpuforest_kernels.shared.params import Bins
from gpuforest_kernels.shared.rng import Bagging, count_blocks
from gpuforest_kernels.shared.routing import Trees, Voting
from gpuforest_kernels.shared.streaming import Paths, Stretch, Tallies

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
# A tree of fewer entries times features to try takes well under a second.
_BRIEF_CELLS = 1 << 20
# A smaller prediction does not repay sorting its rows.
_FEWEST_SORTED_ROWS, _FEWEST_SORTED_TREES = 2048, 24
# For the arguments of `walk_trees` that are not wanted.
_NOTHING = np.zeros((0, 0), np.int64)
_NO_VOTING = Voting(0, True, False, 1.0)
_NO_BAG = np.zeros((0, 0), np.uint8)
_NO_SEARCH: tuple[Any, np.ndarray, np.ndarray] = None, _NOTHING, _NOTHING


@cache
def _pool(n_threads: int, purpose: str) -> ThreadPoolExecutor:
    """Starting threads would take as long as a small prediction, so they are kept.

    Growing has a pool to itself, so that a prediction never waits behind a queue of trees.
    """
    return ThreadPoolExecutor(n_threads, f"gpuforest {purpose}")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


class CpuBackend(Backend):
    name, gpu, xp = "cpu", None, np
    block_cells = 1 << 22
    most_block_cells = 1 << 28
    most_fixed_labels = 2
    sort_cells = 1 << 18
    fewest_cells = 1 << 20
    stretch_bytes = 1 << 22
    streamed_levels = 3

    def __init__(self, n_threads: int) -> None:
        self.n_threads = self.n_growers = self.least_trees = n_threads
        # The edges that were last searched, and their trees.
        self._searched = _NO_SEARCH

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_searched": _NO_SEARCH}

    def _over_rows(self, function: Callable[[slice], None], n_rows: int, walks_per_row: float) -> None:
        n_parts = min(self.n_threads, int(n_rows * walks_per_row) // _THREAD_WALKS)
        self.each(function, even_slices(n_rows, n_parts))

    def each(self, function: Callable, items: list) -> list:
        if self.n_threads == 1 or len(items) <= 1:
            return list(map(function, items))
        return list(_pool(self.n_threads, "rows").map(function, items))

    def each_tree(self, function: Callable[[Work, Any], Any], work: Work, items: Sequence) -> Generator:
        """`function(work, item)` in order, for one that grows trees, on as many threads as have room.

        Closing the generator, as Ctrl-C does, cancels what has not begun and cuts short what has.
        """
        if work.stop is not None:  # this is one of those threads
            yield from (function(work, item) for item in items)
            return
        work, n_threads = work._replace(stop=np.zeros(1, np.int64)), self._count_growers(work)
        # Compiled code hears no signal, so the calling thread only runs what is soon done.
        is_brief = work.most_entries * work.job.max_features < _BRIEF_CELLS and work.extent.team is None
        spread = map if is_brief and min(n_threads, len(items)) <= 1 else _pool(n_threads, "trees").map
        try:
            yield from spread(partial(function, work), items)
        finally:
            work.stop[0] = 1

    def _count_growers(self, work: Work) -> int:
        if work.room is None:
            return self.n_threads
        return min(max(work.room // self.tree_bytes(work), 1), self.n_threads)

    def free_bytes(self) -> int:
        return available_bytes()

    def tree_bytes(self, work: Work, n_entries: int | None = None) -> int:
        return count_tree_bytes(work, n_entries or work.likely_entries)

    def growing_bytes(self, work: Work) -> int:
        n_cells = work.bagging.n_rows * work.job.row_stride
        return self.n_threads * self.tree_bytes(work) + 2 * n_cells * (n_cells <= _MOST_COLUMN_CELLS)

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
        parts = even_slices(len(items), min(self.n_threads, len(items) // _THREAD_ITEMS))
        return sum(self.each(lambda part: checksum(items[part], first_byte // 2 + part.start), parts))

    def rank(self, bins: Bins, block: Array, ranks: Array) -> None:
        block, (uppers, keys, key_starts) = self.near(block), self._searched
        if uppers is not bins.uppers or keys.dtype != block.dtype:
            keys, key_starts = (
                aligned(np.empty, most_keys(bins), block.dtype),
                np.empty(bins.n_features, np.int64),
            )
            plant_keys(bins, keys, key_starts)
            self._searched = bins.uppers, keys, key_starts
        self._over_rows(
            lambda rows: rank_block(bins, keys, key_starts, block[rows], ranks[rows]),
            len(block),
            block.shape[1] / _CELLS_PER_WALK,
        )

    def ready(self, work: Work) -> Work:
        ranks, shape = work.job.ranks, (work.job.bins.n_features, work.bagging.n_rows)
        self._searched = _NO_SEARCH
        if work.columns is not None:
            return work
        if ranks.size > _MOST_COLUMN_CELLS or (
            work.room is not None and work.room < self.growing_bytes(work)
        ):
            return work._replace(columns=NO_COLUMNS)
        columns = np.empty(shape, np.uint16)
        self._over_rows(
            lambda rows: copy_to_columns(ranks, columns, rows.start, rows.stop),
            shape[1],
            shape[0] / _CELLS_PER_WALK,
        )
        return work._replace(columns=columns)

    def grow(self, work: Work, trees: range) -> Generator[tuple[Forest, FastStats]]:
        # Small trees are grown several to a call, as long as each thread still gets a few calls.
        calls_each = max(len(trees) * work.most_entries // _CALL_ROWS // self.n_threads, 3)
        runs = [trees[part] for part in even_slices(len(trees), calls_each * self.n_threads)]
        size = max(map(len, runs))
        idle: list[Grower] = []

        def grow_run(work: Work, run: range) -> tuple[Forest, FastStats]:
            try:
                grower = idle.pop()
            except IndexError:
                grower = Grower(work, work.most_entries, size)
            while (result := grower.grow(run)) is None:
                pass
            idle.append(grower)
            return result

        yield from self.each_tree(grow_run, self.ready(work), runs)

    def sweep(
        self, work: Work, loads: Sequence[Callable[[], tuple[RowData, Stretch]]], paths: Paths, sums: Any
    ) -> list:
        kernel = streaming.tally_stretch if isinstance(sums, Tallies) else streaming.pool_stretch
        copies = [sums, *(moved(sums, np.copy) for _ in range(min(self.n_threads, len(loads)) - 1))]
        idle = [(streaming.new_scratch(paths, work.job.criterion.n_moments()), copy) for copy in copies]

        def add(load: Callable[[], tuple[RowData, Stretch]]) -> None:
            (rows, stretch), own = load(), idle.pop()
            kernel(work.with_rows(rows).job, stretch, paths, *own)
            idle.append(own)

        self.each(add, list(loads))
        return copies

    def grow_grafts(
        self, work: Work, loads: Sequence[Callable[[], Grafts]]
    ) -> list[tuple[Forest, FastStats]]:
        return list(
            self.each_tree(lambda own, load: grow_grafts(own, load()), work._replace(room=None), loads)
        )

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
