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
from gpuforest.backends.cpu.growing import NO_COLUMNS, TreeGrower, count_tree_bytes, grow_subtree_batches
from gpuforest.backends.host_memory import available_bytes
from gpuforest.backends.interface import Backend, GrowContext, RowData, SubtreeBatch, aligned, map_arrays
from gpuforest.tree.forest import Forest, read_only
from gpuforest_kernels.cpu import streaming
from gpuforest_kernels.cpu.binning import (
    bin_block,
    checksum,
    copy_to_columns,
    drop_repeats,
    max_keys,
    plant_keys,
)
from gpuforest_kernels.cpu.bootstrap import count_block_draws, mark_in_bag
from gpuforest_kernels.cpu.predicting import walk_trees
from gpuforest_kernels.shared.params import BinMapper
from gpuforest_kernels.shared.rng import BootstrapSampler, count_blocks
from gpuforest_kernels.shared.routing import Trees, Voting
from gpuforest_kernels.shared.streaming import PassStats, Paths, RowChunk

# Less work than this, in walks of a row down a tree, is done sooner than a thread wakes.
_THREAD_WALKS = 1 << 12
_CELLS_PER_WALK = 16
_THREAD_ITEMS = 1 << 18
# A larger table is not worth holding twice.
_MAX_COLUMN_CELLS = 1 << 29
# A block of fewer rows is sorted as it is, repeats and all.
_MIN_THINNED = 1 << 12
# Rows, over all its trees, that make the cost of a call negligible.
_CALL_ROWS = 1 << 17
# A tree of fewer entries times features to try takes well under a second.
_BRIEF_CELLS = 1 << 20
# A smaller prediction does not repay sorting its rows.
_MIN_SORTED_ROWS, _MIN_SORTED_TREES = 2048, 24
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
    max_block_cells = 1 << 28
    max_fixed_labels = 2
    sort_cells = 1 << 18
    min_cells = 1 << 20
    chunk_bytes = 1 << 22
    streamed_levels = 3

    def __init__(self, n_threads: int) -> None:
        self.n_threads = self.n_growers = self.min_trees = n_threads
        # The edges that were last searched, and their trees.
        self._searched = _NO_SEARCH

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_searched": _NO_SEARCH}

    def _over_rows(self, function: Callable[[slice], None], n_rows: int, walks_per_row: float) -> None:
        n_parts = min(self.n_threads, int(n_rows * walks_per_row) // _THREAD_WALKS)
        self.map_parallel(function, even_slices(n_rows, n_parts))

    def map_parallel(self, function: Callable, items: list) -> list:
        if self.n_threads == 1 or len(items) <= 1:
            return list(map(function, items))
        return list(_pool(self.n_threads, "rows").map(function, items))

    def map_trees(
        self, function: Callable[[GrowContext, Any], Any], context: GrowContext, items: Sequence
    ) -> Generator:
        """`function(context, item)` in order, for one that grows trees, on as many threads as have room.

        Closing the generator, as Ctrl-C does, cancels what has not begun and cuts short what has.
        """
        if context.stop is not None:  # this is one of those threads
            yield from (function(context, item) for item in items)
            return
        context, n_threads = context._replace(stop=np.zeros(1, np.int64)), self._count_growers(context)
        # Compiled code hears no signal, so the calling thread only runs what is soon done.
        is_brief = (
            context.max_entries * context.params.max_features < _BRIEF_CELLS
            and context.dims.thread_class is None
        )
        spread = map if is_brief and min(n_threads, len(items)) <= 1 else _pool(n_threads, "trees").map
        try:
            yield from spread(partial(function, context), items)
        finally:
            context.stop[0] = 1

    def _count_growers(self, context: GrowContext) -> int:
        if context.memory_budget is None:
            return self.n_threads
        return min(max(context.memory_budget // self.tree_bytes(context), 1), self.n_threads)

    def free_bytes(self) -> int:
        return available_bytes()

    def tree_bytes(self, context: GrowContext, n_entries: int | None = None) -> int:
        return count_tree_bytes(context, n_entries or context.likely_entries)

    def growing_bytes(self, context: GrowContext) -> int:
        n_cells = context.sampler.n_rows * context.params.row_stride
        return self.n_threads * self.tree_bytes(context) + 2 * n_cells * (n_cells <= _MAX_COLUMN_CELLS)

    def stage(self, name: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def to_device(self, array: Array | None) -> Array:
        return None if array is None else np.require(self.to_host(array), requirements=["C", "W", "A"])

    def view_on_device(self, block: Array) -> Array:
        return read_only(np.require(self.to_host(block), requirements="A"))

    def lines(self, block: Array, columns: np.ndarray) -> Array:
        if len(block) < _MIN_THINNED:
            return super().lines(block, columns)
        lines = np.full((len(columns), len(block)), np.nan, block.dtype)
        return lines[:, : drop_repeats(block, columns, lines)]

    def checksum(self, array: Array, first_byte: int = 0) -> int:
        items = array.reshape(-1).view(np.uint16)
        parts = even_slices(len(items), min(self.n_threads, len(items) // _THREAD_ITEMS))
        return sum(self.map_parallel(lambda part: checksum(items[part], first_byte // 2 + part.start), parts))

    def bin_block(self, mapper: BinMapper, block: Array, bins: Array) -> None:
        block, (bin_edges, keys, key_starts) = self.view_on_device(block), self._searched
        if bin_edges is not mapper.bin_edges or keys.dtype != block.dtype:
            keys, key_starts = (
                aligned(np.empty, max_keys(mapper), block.dtype),
                np.empty(mapper.n_features, np.int64),
            )
            plant_keys(mapper, keys, key_starts)
            self._searched = mapper.bin_edges, keys, key_starts
        self._over_rows(
            lambda rows: bin_block(mapper, keys, key_starts, block[rows], bins[rows]),
            len(block),
            block.shape[1] / _CELLS_PER_WALK,
        )

    def ready(self, context: GrowContext) -> GrowContext:
        bins, shape = context.params.bins, (context.params.mapper.n_features, context.sampler.n_rows)
        self._searched = _NO_SEARCH
        if context.columns is not None:
            return context
        if bins.size > _MAX_COLUMN_CELLS or (
            context.memory_budget is not None and context.memory_budget < self.growing_bytes(context)
        ):
            return context._replace(columns=NO_COLUMNS)
        columns = np.empty(shape, np.uint16)
        self._over_rows(
            lambda rows: copy_to_columns(bins, columns, rows.start, rows.stop),
            shape[1],
            shape[0] / _CELLS_PER_WALK,
        )
        return context._replace(columns=columns)

    def grow(self, context: GrowContext, trees: range) -> Generator[tuple[Forest, FastStats]]:
        # Small trees are grown several to a call, as long as each thread still gets a few calls.
        calls_each = max(len(trees) * context.max_entries // _CALL_ROWS // self.n_threads, 3)
        runs = [trees[part] for part in even_slices(len(trees), calls_each * self.n_threads)]
        size = max(map(len, runs))
        idle: list[TreeGrower] = []

        def grow_run(context: GrowContext, run: range) -> tuple[Forest, FastStats]:
            try:
                grower = idle.pop()
            except IndexError:
                grower = TreeGrower(context, context.max_entries, size)
            while (result := grower.grow(run)) is None:
                pass
            idle.append(grower)
            return result

        yield from self.map_trees(grow_run, self.ready(context), runs)

    def run_pass(
        self,
        context: GrowContext,
        loads: Sequence[Callable[[], tuple[RowData, RowChunk]]],
        paths: Paths,
        sums: Any,
    ) -> list:
        kernel = streaming.add_chunk_stats if isinstance(sums, PassStats) else streaming.add_chunk_histograms
        copies = [sums, *(map_arrays(sums, np.copy) for _ in range(min(self.n_threads, len(loads)) - 1))]
        idle = [(streaming.new_scratch(paths, context.params.criterion.n_moments()), copy) for copy in copies]

        def add(load: Callable[[], tuple[RowData, RowChunk]]) -> None:
            (rows, chunk), own = load(), idle.pop()
            kernel(context.with_rows(rows).params, chunk, paths, *own)
            idle.append(own)

        self.map_parallel(add, list(loads))
        return copies

    def grow_subtree_batches(
        self, context: GrowContext, loads: Sequence[Callable[[], SubtreeBatch]]
    ) -> list[tuple[Forest, FastStats]]:
        return list(
            self.map_trees(
                lambda own, load: grow_subtree_batches(own, load()),
                context._replace(memory_budget=None),
                loads,
            )
        )

    def block_draws(self, sampler: BootstrapSampler, trees: range) -> Array:
        draws = np.empty((len(trees), count_blocks(sampler.n_rows)), np.int64)
        self.map_parallel(
            lambda tree: count_block_draws(sampler, tree, draws[tree - trees.start]), list(trees)
        )
        return draws

    def in_bag(
        self, sampler: BootstrapSampler, trees: range, block_draws: Array, first_block: int, n_rows: int
    ) -> Array:
        marks = np.zeros((len(block_draws), n_rows), np.uint8)
        self._over_rows(
            lambda part: mark_in_bag(sampler, trees[part].start, block_draws[part], first_block, marks[part]),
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
            if len(values) >= _MIN_SORTED_ROWS and forest.n_trees >= _MIN_SORTED_TREES:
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
