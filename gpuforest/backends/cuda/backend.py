"""The backend for one GPU: binning, growing, prediction and inspection."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import cupy
import cupyx
import numpy as np

from gpuforest._core.cancellation import check_cancelled
from gpuforest._core.types import Array
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda.batch import OutOfRecords, count_block_draws, grow_batch
from gpuforest.backends.cuda.device import Gpu, nvtx_range
from gpuforest.backends.cuda.memory import min_bytes, plan_memory
from gpuforest.backends.cuda.transfer import upload
from gpuforest.backends.interface import (
    BYTES_PER_BLOCK_CELL,
    Backend,
    BatchLoader,
    ChunkLoader,
    GrowContext,
    GrownTrees,
    RowArrays,
    SubtreeBatch,
    map_arrays,
)
from gpuforest.tree.forest import Forest, on_host
from gpuforest_kernels._numba.gpu_arguments import address
from gpuforest_kernels._numba.gpu_launch import on_gpu
from gpuforest_kernels.cuda import binning, bootstrap, permutation_importance, predicting, shap, streaming
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, LANES, SHARED_BYTES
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
from gpuforest_kernels.shared.streaming import PassStats, UpperSplits, blocks_touched

# For memory estimates: a batch seldom has more trees than this.
_USUAL_BATCH_TREES = 100


class CudaBackend(Backend):
    """The GPU with this number. Get one from `backend_for`, so that its uploaded forests are shared."""

    xp = cupy
    min_cells = 1 << 14
    max_fixed_labels = 8
    n_parallel_trees = 1  # the GPU grows one batch of trees at a time
    min_trees = 8
    chunk_bytes = 1 << 28
    shallow_depth = 8

    def __init__(self, number: int) -> None:
        self.name, self.gpu, self.hardware = f"cuda:{number}", number, Gpu(number)
        n_cells = min(self.hardware.total_bytes // BYTES_PER_BLOCK_CELL, 1 << 26)
        self.block_cells = self.max_block_cells = self.sort_cells = n_cells
        self._uploaded: WeakKeyDictionary[Forest, Trees] = WeakKeyDictionary()
        # A missing compiler or an old driver shows only when a kernel runs.
        with self.stage("start"):
            self.checksum(cupy.zeros(1, np.uint16))

    def free_bytes(self) -> int:
        return self.hardware.free_bytes()

    def tree_bytes(self, context: GrowContext, n_entries: int | None = None) -> int:
        return min_bytes(context, n_entries or context.max_entries)

    def growing_bytes(self, context: GrowContext) -> int:
        return _USUAL_BATCH_TREES * self.tree_bytes(context)

    def holds(self, forest: Forest) -> bool:
        return self._held_trees(forest).n_trees == forest.n_trees

    def _held_trees(self, forest: Forest) -> Trees:
        """Return the forest's first trees on the GPU: as many as leave memory for a block of rows.

        They are uploaded once, and stay for as long as the forest lives.
        """
        if (trees := self._uploaded.get(forest)) is None:
            ends = forest.node_starts * forest.nodes[:1].nbytes + 8 * forest.record_starts
            n_trees = int(ends.searchsorted(self.memory_budget() * 3 // 4, "right")) - 1
            trees = Trees._make([*map(upload, forest.trees(0, n_trees).arrays), n_trees])
            cupy.cuda.get_current_stream().synchronize()  # other threads may use the trees on other streams
            self._uploaded[forest] = trees
        return trees

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        # Numba's context is entered first. Otherwise leaving CuPy's would select GPU 0, and create a CUDA
        # context there.
        with on_gpu(self.hardware.number), cupy.cuda.Device(self.gpu), nvtx_range(name):
            yield
            cupy.cuda.get_current_stream().synchronize()

    def to_device(self, array: Array | None) -> Array:
        if isinstance(array, np.ndarray):
            return upload(array)
        return None if array is None else cupy.ascontiguousarray(cupy.asarray(array))

    def bin_block(self, mapper: BinMapper, block: Array, bins: Array) -> None:
        n_blocks = self.hardware.blocks_for(block.size)
        binning.bin_block(n_blocks, mapper, self.to_device(block), len(block), bins, bins.shape[1])

    def checksum(self, array: Array, first_byte: int = 0) -> int:
        result, n_words = cupy.zeros(1, np.int64), array.nbytes // 2
        if n_words:
            words = array.reshape(-1).view(np.uint16)
            binning.checksum(self.hardware.blocks_for(n_words), words, n_words, first_byte // 2, result)
        return int(result.get()[0])

    def grow(self, context: GrowContext, trees: range) -> Generator[GrownTrees]:
        plan = plan_memory(self.hardware, context, len(trees))
        while trees:
            batch = trees[: plan.batch_trees]
            try:
                grown = grow_batch(self.hardware, context, plan, batch)
            except OutOfRecords:
                plan = plan.with_more_records()
            except cupy.cuda.memory.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                plan = plan.halved(len(batch))
            else:
                trees = trees[len(batch) :]
                yield grown
                del grown  # frees its GPU memory for the next batch

    def prepare_out_of_core(self, context: GrowContext) -> GrowContext:
        mapper, pinned, empty = context.params.mapper, None, np.zeros(0)
        # A split reads only two bin edges, so they stay on the host if they would crowd out rows.
        if context.memory_budget is not None and mapper.bin_edges.nbytes > context.memory_budget // 16:
            pinned = cupyx.empty_like_pinned(mapper.bin_edges)
            pinned[:] = mapper.bin_edges
            mapper = mapper._replace(bin_edges=address(pinned.dtype, pinned.ctypes.data))
        params = context.with_rows(RowArrays(empty, empty, empty, context.params.weights and (empty,))).params
        return context._replace(params=map_arrays(params._replace(mapper=mapper), upload), pinned=pinned)

    def run_pass(
        self, context: GrowContext, chunks: Sequence[ChunkLoader], paths: UpperSplits, sums: Any
    ) -> list:
        kernel = streaming.add_chunk_stats if isinstance(sums, PassStats) else streaming.add_chunk_histograms
        paths, sums = map_arrays((paths, sums), upload)
        for load in chunks:
            check_cancelled()
            # The previous chunk's kernel runs while this chunk is read.
            rows, chunk = map_arrays(load(), upload)
            params = context.with_rows(rows).params
            n_blocks = self.hardware.blocks_for(paths.n_trees * blocks_touched(chunk)[1] * BLOCK_THREADS)
            kernel(n_blocks, params, chunk, paths, sums, shared_bytes=bootstrap.COUNTS_BYTES)
            del rows, chunk, params  # frees their GPU memory for the next chunk
        return [map_arrays(sums, self.to_host)]

    def grow_subtree_batches(self, context: GrowContext, batches: Sequence[BatchLoader]) -> list[GrownTrees]:
        return [self._grow_subtree_batch(context, load()) for load in batches]

    def _grow_subtree_batch(self, context: GrowContext, batch: SubtreeBatch) -> GrownTrees:
        # Memory is planned as for one tree that has all the batch's rows.
        row_bytes = sum(array.nbytes for array in (batch.rows.bins, batch.rows.inputs, *batch.rows.weights))
        sampler = context.sampler._replace(n_rows=len(batch.entries), n_draws=0)
        budget = max((context.memory_budget or 0) - row_bytes, 1)
        context = context._replace(sampler=sampler, memory_budget=budget)
        plan = plan_memory(self.hardware, context, 1)
        while True:
            try:
                forest, stats = grow_batch(self.hardware, context, plan, batch)
            except OutOfRecords:
                plan = plan.with_more_records()
            else:
                # The array can be longer than the trees need: a split whose record is rewritten with its
                # node's statistics leaves the first copy unused.
                return on_host(replace(forest, records=forest.records[: forest.record_starts[-1]])), stats

    def block_draws(self, sampler: BootstrapSampler, trees: range) -> Array:
        return count_block_draws(self.hardware, sampler, trees)

    def in_bag(
        self, sampler: BootstrapSampler, trees: range, block_draws: Array, first_block: int, n_rows: int
    ) -> Array:
        n_trees = len(block_draws)
        out = cupy.zeros((n_trees, n_rows), np.uint8)
        n_blocks = self.hardware.blocks_for(n_trees * count_blocks(n_rows) * BLOCK_THREADS)
        bootstrap.mark_in_bag(n_blocks, sampler, trees.start, block_draws, n_trees, first_block, n_rows, out)
        return out

    def _upload_rows(self, trees: Trees, block: Array) -> tuple[int, predicting.Block]:
        """Return the number of thread blocks to predict with, and the rows as the kernels take them.

        If there are too few rows to fill the GPU, each row's trees are divided among several threads.
        """
        threads_per_row = max(min(self.hardware.n_threads // len(block), trees.n_trees), 1)
        rows = predicting.Block(self.to_device(block), len(block), block.shape[1], threads_per_row)
        return self.hardware.blocks_for(len(block) * threads_per_row), rows

    def vote(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None) -> Array:
        trees = self._held_trees(forest)
        n_blocks, rows = self._upload_rows(trees, block)
        totals = cupy.zeros((len(block), voting.n_totals), np.int64)
        arguments = trees, voting, rows, () if in_bag is None else (in_bag,), totals
        staged_bytes = BLOCK_THREADS * (totals[0].nbytes + rows.values[0].nbytes)
        if staged_bytes <= SHARED_BYTES:
            predicting.add_votes_staged(n_blocks, *arguments, shared_bytes=staged_bytes)
        else:
            predicting.add_votes(n_blocks, *arguments)
        if trees.n_trees < forest.n_trees:
            # The CPU takes the trees that do not fit, which saves uploading them for every block.
            rest = forest.trees(trees.n_trees, forest.n_trees)
            rest_in_bag = None if in_bag is None else in_bag[trees.n_trees :].get()
            totals += upload(CpuBackend().vote(rest, voting, block, rest_in_bag))
        return totals

    def leaves(self, forest: Forest, block: Array) -> Array:
        trees = self._held_trees(forest)
        n_blocks, rows = self._upload_rows(trees, block)
        leaves = cupy.empty((len(block), trees.n_trees), np.int64)
        predicting.find_leaves(n_blocks, trees, rows, leaves)
        if trees.n_trees == forest.n_trees:
            return leaves
        rest = CpuBackend().leaves(forest.trees(trees.n_trees, forest.n_trees), block)
        return cupy.concatenate([leaves, upload(rest)], axis=1)

    def _size_grid(self, n_tasks: int, max_warps: int) -> tuple[int, int]:
        """Return the numbers of warps and of thread blocks for a kernel that gives each task a warp.

        `max_warps` is the number whose scratch memory is affordable. They loop over any further tasks.
        """
        n_warps = max(min(n_tasks, self.hardware.n_threads // LANES, max_warps), 1)
        return n_warps, self.hardware.blocks_for_warps(n_warps)

    def add_shap_values(self, plan: ShapPlan, tiles: Array, totals: Array) -> None:
        plan, n_trees = map_arrays(plan, upload), len(plan.record_starts) - 1
        step = min(max(self.block_cells // totals.size, 1), n_trees)
        max_warps = 2 * self.block_cells // (plan.stack_cells * LANES)
        n_warps, n_blocks = self._size_grid(step * plan.n_outputs * len(tiles), max_warps)
        stacks, rows = cupy.empty((n_warps, plan.stack_cells, LANES)), shap.Tiles(tiles, *tiles.shape[:2])
        for first in range(0, n_trees, step):
            # Trees run in parallel into separate arrays, then are summed in order to round as on the CPU.
            by_tree = cupy.zeros((min(step, n_trees - first), *totals.shape))
            shap.explain_tiles(n_blocks, plan, first, len(by_tree), rows, stacks, n_warps, by_tree)
            for values in by_tree:
                totals += values

    def add_permutation_losses(
        self, forest: Forest, rows: RowBlock, donors: Donors, scoring: Scoring, totals: LossTotals
    ) -> None:
        trees, per_thread = self._held_trees(forest), scratch_length(scoring)
        n_tasks = -(-rows.n_rows // permutation_importance.RUN_ROWS) * trees.n_trees
        n_warps, n_blocks = self._size_grid(n_tasks, self.block_cells // (per_thread * LANES))
        scratch = cupy.empty(n_warps * LANES * per_thread)
        permutation_importance.shuffle_columns(
            n_blocks, trees, rows, donors, scoring, scratch, per_thread, n_warps, *totals
        )


_cached_backend = cache(CudaBackend)


def backend_for(number: int | None) -> CudaBackend:
    """Return the one backend of the GPU with this number, or of CuPy's current GPU for None."""
    return _cached_backend(cupy.cuda.runtime.getDevice() if number is None else number)
