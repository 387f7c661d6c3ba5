"""The CPU backend: NumPy arrays, and compiled kernels that run on thread pools."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
from joblib import cpu_count

from gpuforest._core.dask_internals import worker_threads
from gpuforest._core.ranges import even_slices
from gpuforest._core.types import Array
from gpuforest.backends.cpu.growing import NO_COLUMNS, TreeGrower, count_tree_bytes, grow_subtree_batch
from gpuforest.backends.host_memory import available_bytes
from gpuforest.backends.interface import (
    Backend,
    BatchLoader,
    ChunkLoader,
    GrowContext,
    GrownTrees,
    aligned,
    map_arrays,
)
from gpuforest.tree.forest import Forest, read_only
from gpuforest_kernels.cpu import binning, bootstrap, permutation_importance, shap, streaming
from gpuforest_kernels.cpu.predicting import walk_trees
from gpuforest_kernels.shared.params import BinMapper
from gpuforest_kernels.shared.permutation_importance import (
    Donors,
    LossTotals,
    RowBlock,
    Scoring,
    scratch_length,
)
from gpuforest_kernels.shared.rng import BootstrapSampler, count_blocks
from gpuforest_kernels.shared.routing import Trees, Voting
from gpuforest_kernels.shared.shap import ShapPlan
from gpuforest_kernels.shared.streaming import PassStats, UpperSplits

# Work is measured in walks of one row down one tree. Less than this is done before a thread has woken.
_MIN_THREAD_WALKS = 1 << 12
# Binning or copying this many cells takes about as long as a walk.
_CELLS_PER_WALK = 16
# The fewest 16-bit words that are worth a thread to checksum.
_MIN_THREAD_WORDS = 1 << 18
# A table with more cells gets no column-major copy.
_MAX_COLUMN_CELLS = 1 << 29
# A block with fewer rows is sorted as it is, without first dropping repeated values.
_MIN_ROWS_TO_DROP_REPEATS = 1 << 12
# With this many rows, summed over its trees, the overhead of a call to the growing kernel is negligible.
_ROWS_PER_CALL = 1 << 17
# A tree with fewer rows times `max_features` grows in well under a second.
_QUICK_TREE_CELLS = 1 << 20
# A smaller prediction gains too little from sorting its rows.
_MIN_SORTED_ROWS, _MIN_SORTED_TREES = 2048, 24
# The most splits times tiles in one call to the SHAP kernel, since Ctrl-C waits for the call.
_SHAP_STEPS_PER_CALL = 1 << 21
# Placeholders for unused arguments of `walk_trees`.
_EMPTY = np.zeros((0, 0), np.int64)
_NO_VOTING = Voting(0, True, False, 1.0)
_NO_BAG = np.zeros((0, 0), np.uint8)

_NO_SEARCH_TREES: tuple[Array, Array, Array] = None, None, None
_count_machine_cores = cache(cpu_count)


@cache
def _thread_pool(n_threads: int, purpose: str) -> ThreadPoolExecutor:
    """Return a lasting thread pool, since starting threads takes as long as a small prediction.

    Growing has a pool of its own, so that a prediction never waits behind a queue of trees.
    """
    return ThreadPoolExecutor(n_threads, f"gpuforest {purpose}")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_thread_pool.cache_clear)


class CpuBackend(Backend):
    """The host's cores. `n_jobs` counts threads as in joblib, except that None means all cores."""

    name, gpu, xp = "cpu", None, np
    block_cells = 1 << 22
    max_block_cells = 1 << 28
    sort_cells = 1 << 18
    min_cells = 1 << 20
    max_fixed_labels = 2
    chunk_bytes = 1 << 22
    shallow_depth = 3
    # The bin edges that `bin_block` last used, then the keys of their search trees and where each starts.
    _search_trees = _NO_SEARCH_TREES

    def __init__(self, n_jobs: int | None = None) -> None:
        n_jobs = -1 if n_jobs is None else n_jobs
        if n_jobs <= 0:
            # A Dask worker shares its machine, so all its tasks use one pool of its own number of threads.
            n_jobs = max((worker_threads() or _count_machine_cores()) + 1 + n_jobs, 1)
        self.n_threads = self.n_parallel_trees = self.min_trees = n_jobs

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_search_trees": _NO_SEARCH_TREES}

    def free_bytes(self) -> int:
        return available_bytes()

    def tree_bytes(self, context: GrowContext, n_entries: int | None = None) -> int:
        return count_tree_bytes(context, n_entries or context.likely_entries)

    def growing_bytes(self, context: GrowContext) -> int:
        n_cells = context.sampler.n_rows * context.params.row_stride
        return self.n_threads * self.tree_bytes(context) + 2 * n_cells * (n_cells <= _MAX_COLUMN_CELLS)

    def stage(self, name: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def map_parallel(self, function: Callable, items: Sequence) -> list:
        if self.n_threads == 1 or len(items) <= 1:
            return list(map(function, items))
        return list(_thread_pool(self.n_threads, "rows").map(function, items))

    def _map_slices(self, function: Callable[[slice], None], n_items: int, walks_per_item: float) -> None:
        """Call `function` on even slices of `n_items`, with only as many threads as the work repays."""
        n_parts = min(self.n_threads, int(n_items * walks_per_item) // _MIN_THREAD_WALKS)
        self.map_parallel(function, even_slices(n_items, n_parts))

    def map_trees(self, function: Callable, context: GrowContext, items: Sequence) -> Generator:
        """Yield `function(context, item)` in order, for a function that grows trees.

        It runs on as many threads as the context's memory budget allows. Closing the generator, as Ctrl-C
        does, cancels the calls that have not begun and stops those that have.
        """
        if context.stop is not None:  # a nested call, already on one of those threads
            yield from (function(context, item) for item in items)
            return
        context, n_threads = context._replace(stop=np.zeros(1, np.int64)), self.n_threads
        if context.memory_budget is not None:
            n_threads = min(max(context.memory_budget // self.tree_bytes(context), 1), n_threads)
        # Compiled code does not see signals, so the calling thread only runs what is soon done.
        is_small = context.max_entries * context.params.max_features < _QUICK_TREE_CELLS
        runs_here = is_small and context.dims.thread_class is None and min(n_threads, len(items)) <= 1
        map_items = map if runs_here else _thread_pool(n_threads, "trees").map
        try:
            yield from map_items(partial(function, context), items)
        finally:
            context.stop[0] = 1

    def to_device(self, array: Array | None) -> Array:
        return None if array is None else np.require(self.to_host(array), requirements=["C", "W", "A"])

    def view_on_device(self, block: Array) -> Array:
        return read_only(np.require(self.to_host(block), requirements="A"))

    def column_values(self, block: Array, columns: np.ndarray) -> Array:
        if len(block) < _MIN_ROWS_TO_DROP_REPEATS:
            return super().column_values(block, columns)
        values = np.full((len(columns), len(block)), np.nan, block.dtype)
        return values[:, : binning.drop_repeats(block, columns, values)]

    def bin_block(self, mapper: BinMapper, block: Array, bins: Array) -> None:
        block, (bin_edges, keys, key_starts) = self.view_on_device(block), self._search_trees
        if bin_edges is not mapper.bin_edges or keys.dtype != block.dtype:
            keys = aligned(np.empty, binning.max_keys(mapper), block.dtype)
            key_starts = np.empty(mapper.n_features, np.int64)
            binning.build_search_trees(mapper, keys, key_starts)
            self._search_trees = mapper.bin_edges, keys, key_starts
        kernel, (n_rows, n_columns) = partial(binning.bin_block, mapper, keys, key_starts), block.shape
        self._map_slices(lambda rows: kernel(block[rows], bins[rows]), n_rows, n_columns / _CELLS_PER_WALK)

    def checksum(self, array: Array, first_byte: int = 0) -> int:
        words, first = array.reshape(-1).view(np.uint16), first_byte // 2
        parts = even_slices(len(words), min(self.n_threads, len(words) // _MIN_THREAD_WORDS))
        return sum(self.map_parallel(lambda part: binning.checksum(words[part], first + part.start), parts))

    def prepare_in_memory(self, context: GrowContext) -> GrowContext:
        """Return the context with a column-major copy of the bins, if the table is small enough."""
        self._search_trees = _NO_SEARCH_TREES  # binning is over
        if context.columns is not None:
            return context
        bins, budget, n_rows = context.params.bins, context.memory_budget, context.sampler.n_rows
        if bins.size > _MAX_COLUMN_CELLS or (budget is not None and budget < self.growing_bytes(context)):
            return context._replace(columns=NO_COLUMNS)
        columns = np.empty((context.params.mapper.n_features, n_rows), np.uint16)
        kernel = partial(binning.copy_to_columns, bins, columns)
        self._map_slices(lambda rows: kernel(rows.start, rows.stop), n_rows, len(columns) / _CELLS_PER_WALK)
        return context._replace(columns=columns)

    def grow(self, context: GrowContext, trees: range) -> Generator[GrownTrees]:
        # Small trees are grown several to a call, as long as each thread still gets a few calls.
        calls_per_thread = max(len(trees) * context.max_entries // _ROWS_PER_CALL // self.n_threads, 3)
        batches = [trees[part] for part in even_slices(len(trees), calls_per_thread * self.n_threads)]
        max_trees = max(map(len, batches))
        idle: list[TreeGrower] = []

        def grow_batch(context: GrowContext, batch: range) -> GrownTrees:
            try:
                grower = idle.pop()
            except IndexError:
                grower = TreeGrower(context, context.max_entries, max_trees)
            while (grown := grower.grow(batch)) is None:
                pass
            idle.append(grower)
            return grown

        yield from self.map_trees(grow_batch, self.prepare_in_memory(context), batches)

    def run_pass(
        self, context: GrowContext, chunks: Sequence[ChunkLoader], paths: UpperSplits, sums: Any
    ) -> list:
        kernel = streaming.add_chunk_stats if isinstance(sums, PassStats) else streaming.add_chunk_histograms
        # A thread takes a scratch space and a copy of the sums from `idle` for each chunk.
        copies = [sums, *(map_arrays(sums, np.copy) for _ in range(min(self.n_threads, len(chunks)) - 1))]
        idle = [(streaming.new_scratch(paths, context.params.criterion.n_moments()), copy) for copy in copies]

        def add_chunk(load: ChunkLoader) -> None:
            (rows, chunk), scratch_and_sums = load(), idle.pop()
            kernel(context.with_rows(rows).params, chunk, paths, *scratch_and_sums)
            idle.append(scratch_and_sums)

        self.map_parallel(add_chunk, chunks)
        return copies

    def grow_subtree_batches(self, context: GrowContext, batches: Sequence[BatchLoader]) -> list[GrownTrees]:
        context = context._replace(memory_budget=None)  # the budget is per thread, and each batch fits it
        return list(self.map_trees(grow_subtree_batch, context, batches))

    def block_draws(self, sampler: BootstrapSampler, trees: range) -> Array:
        draws = np.empty((len(trees), count_blocks(sampler.n_rows)), np.int64)
        kernel = partial(bootstrap.count_block_draws, sampler)
        self.map_parallel(lambda tree: kernel(tree, draws[tree - trees.start]), trees)
        return draws

    def in_bag(
        self, sampler: BootstrapSampler, trees: range, block_draws: Array, first_block: int, n_rows: int
    ) -> Array:
        in_bag = np.zeros((len(block_draws), n_rows), np.uint8)

        def mark(part: slice) -> None:
            bootstrap.mark_in_bag(sampler, trees[part].start, block_draws[part], first_block, in_bag[part])

        self._map_slices(mark, len(trees), n_rows / _CELLS_PER_WALK)
        return in_bag

    def _walk(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None, out: Array) -> Array:
        """Fill `out` with the rows' vote totals, or with their leaves if `voting` is `_NO_VOTING`."""
        block, trees = self.to_host(block), Trees._make([*forest.arrays, forest.n_trees])

        def walk(rows: slice) -> None:
            values, result, order = np.require(block[rows], requirements=["C", "A"]), out[rows], None
            drawn = _NO_BAG if in_bag is None else np.ascontiguousarray(in_bag[:, rows])
            if len(values) >= _MIN_SORTED_ROWS and forest.n_trees >= _MIN_SORTED_TREES:
                # Rows with nearby leaves in the first tree take similar paths in all, and share cached nodes.
                leaves = np.empty((len(values), 1), np.int64)
                walk_trees(trees._replace(n_trees=1), _NO_VOTING, read_only(values), _NO_BAG, _EMPTY, leaves)
                order = leaves[:, 0].argsort()
                values, drawn = values.take(order, 0), drawn if in_bag is None else drawn.take(order, 1)
            totals_and_leaves = (result, _EMPTY) if voting.n_totals else (_EMPTY, result)
            walk_trees(trees, voting, read_only(values), drawn, *totals_and_leaves)
            if order is not None:
                result[order] = result.copy()

        self._map_slices(walk, len(block), forest.n_trees)
        return out

    def vote(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None) -> Array:
        return self._walk(forest, voting, block, in_bag, np.zeros((len(block), voting.n_totals), np.int64))

    def leaves(self, forest: Forest, block: Array) -> Array:
        return self._walk(forest, _NO_VOTING, block, None, np.empty((len(block), forest.n_trees), np.int64))

    def add_shap_values(self, plan: ShapPlan, tiles: Array, totals: Array) -> None:
        # Each thread gets several calls, so that all finish together.
        n_calls = max(len(tiles) * len(plan.words) // _SHAP_STEPS_PER_CALL + 1, 4 * self.n_threads)
        parts = even_slices(len(tiles), n_calls)
        self.map_parallel(lambda part: shap.explain_tiles(plan, tiles[part], totals[part]), parts)

    def add_permutation_losses(
        self, forest: Forest, rows: RowBlock, donors: Donors, scoring: Scoring, totals: LossTotals
    ) -> None:
        trees = Trees._make([*forest.arrays, forest.n_trees])

        def score_trees(part: slice) -> np.ndarray:
            # Threads own different trees, but any tree adds to any batch of rows.
            scratch, by_batch = np.empty(scratch_length(scoring)), np.zeros_like(totals.by_batch)
            permutation_importance.shuffle_columns(
                trees, part.start, part.stop, rows, donors, scoring, scratch, totals.by_tree, by_batch
            )
            return by_batch

        for by_batch in self.map_parallel(score_trees, even_slices(forest.n_trees, self.n_threads)):
            totals.by_batch[:] += by_batch
