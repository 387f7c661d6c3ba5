"""One GPU's side of binning, growing and predicting."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import cupy
import cupyx
import numpy as np

from gpuforest._core.cancellation import check_cancelled
from gpuforest._core.types import Array, FastStats
from gpuforest.backends import select_backend
from gpuforest.backends.cuda.batch import OutOfRecords, count_block_draws, grow_batch
from gpuforest.backends.cuda.device import Gpu, nvtx_range
from gpuforest.backends.cuda.memory import min_bytes, plan_memory
from gpuforest.backends.cuda.transfer import upload
from gpuforest.backends.interface import (
    BYTES_PER_BLOCK_CELL,
    Backend,
    GrowContext,
    RowData,
    SubtreeBatch,
    map_arrays,
)
from gpuforest.tree.forest import Forest, on_host
from gpuforest_kernels.cuda import binning, bootstrap, predicting, streaming
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, SHARED_BYTES, address, on_gpu
from gpuforest_kernels.shared.params import BinMapper
from gpuforest_kernels.shared.rng import BootstrapSampler, count_blocks
from gpuforest_kernels.shared.routing import Trees, Voting
from gpuforest_kernels.shared.streaming import PassStats, Paths, RowChunk, blocks_touched

# A batch of trees is seldom larger.
_USUAL_TREES = 100


class CudaBackend(Backend):
    xp = cupy
    max_fixed_labels = 8
    min_trees = 8
    min_cells = 1 << 14
    n_growers = 1
    chunk_bytes = 1 << 28
    streamed_levels = 8

    def __init__(self, number: int) -> None:
        self.name, self.gpu = f"cuda:{number}", number
        self.hardware = Gpu(number)
        self.block_cells = self.max_block_cells = self.sort_cells = min(
            self.hardware.total_bytes // BYTES_PER_BLOCK_CELL, 1 << 26
        )
        self._forests: WeakKeyDictionary[Forest, Trees] = WeakKeyDictionary()
        # Missing compilers and old drivers show only when a kernel runs.
        with self.stage("start"):
            self.checksum(cupy.zeros(1, np.uint16))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        # Numba's comes first. Else leaving the Device would select GPU 0, and so create a context there.
        with on_gpu(self.hardware.number), cupy.cuda.Device(self.gpu), nvtx_range(name):
            yield
            cupy.cuda.get_current_stream().synchronize()

    def to_device(self, array: Array | None) -> Array:
        if isinstance(array, np.ndarray):
            return upload(array)
        return None if array is None else cupy.ascontiguousarray(cupy.asarray(array))

    def map_parallel(self, function: Callable, items: list) -> list:
        return list(map(function, items))

    def checksum(self, array: Array, first_byte: int = 0) -> int:
        result, n_items = cupy.zeros(1, np.int64), array.nbytes // 2
        if n_items:
            items = array.reshape(-1).view(np.uint16)
            binning.checksum(self.hardware.blocks_for(n_items), items, n_items, first_byte // 2, result)
        return int(result.get()[0])

    def bin_block(self, mapper: BinMapper, block: Array, bins: Array) -> None:
        binning.bin_block(
            self.hardware.blocks_for(block.size),
            mapper,
            self.to_device(block),
            len(block),
            bins,
            bins.shape[1],
        )

    def grow(self, context: GrowContext, trees: range) -> Generator[tuple[Forest, FastStats]]:
        plan = plan_memory(self.hardware, context, len(trees))
        while trees:
            batch = trees[: plan.batch_trees]
            try:
                forest, stats = grow_batch(self.hardware, context, plan, batch)
            except OutOfRecords:
                plan = plan.with_more_records()
                continue
            except cupy.cuda.memory.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                plan = plan.halved(len(batch))
                continue
            trees = trees[len(batch) :]
            yield forest, stats
            del forest

    def free_bytes(self) -> int:
        return self.hardware.free_bytes()

    def tree_bytes(self, context: GrowContext, n_entries: int | None = None) -> int:
        return min_bytes(context, n_entries or context.max_entries)

    def growing_bytes(self, context: GrowContext) -> int:
        return _USUAL_TREES * self.tree_bytes(context)

    def adopt(self, context: GrowContext) -> GrowContext:
        mapper, pinned, nothing = context.params.mapper, None, np.zeros(0)
        # A split reads two edges, so they can stay on the host if they would crowd out rows.
        if context.memory_budget is not None and mapper.bin_edges.nbytes > context.memory_budget // 16:
            pinned = cupyx.empty_like_pinned(mapper.bin_edges)
            pinned[:] = mapper.bin_edges
            mapper = mapper._replace(bin_edges=address(pinned.dtype, pinned.ctypes.data))
        params = context.with_rows(
            RowData(nothing, nothing, nothing, context.params.weights and (nothing,))
        ).params
        return context._replace(params=map_arrays(params._replace(mapper=mapper), upload), pinned=pinned)

    def run_pass(
        self,
        context: GrowContext,
        loads: Sequence[Callable[[], tuple[RowData, RowChunk]]],
        paths: Paths,
        sums: Any,
    ) -> list:
        kernel = streaming.add_chunk_stats if isinstance(sums, PassStats) else streaming.add_chunk_histograms
        paths, sums = map_arrays((paths, sums), upload)
        for load in loads:
            check_cancelled()
            # The last stretch's kernel runs while this one is read.
            rows, chunk = map_arrays(load(), upload)
            n_blocks = self.hardware.blocks_for(paths.n_trees * blocks_touched(chunk)[1] * BLOCK_THREADS)
            kernel(
                n_blocks,
                context.with_rows(rows).params,
                chunk,
                paths,
                sums,
                shared_bytes=bootstrap.COUNTS_BYTES,
            )
            del rows, chunk
        return [map_arrays(sums, self.to_host)]

    def grow_subtree_batches(
        self, context: GrowContext, loads: Sequence[Callable[[], SubtreeBatch]]
    ) -> list[tuple[Forest, FastStats]]:
        return [self._grow_pack(context, load()) for load in loads]

    def _grow_pack(self, context: GrowContext, subtree_batch: SubtreeBatch) -> tuple[Forest, FastStats]:
        # Memory is planned as for one tree that has all the rows.
        row_bytes = sum(
            array.nbytes
            for array in (subtree_batch.rows.bins, subtree_batch.rows.moments, *subtree_batch.rows.weights)
        )
        sampler = context.sampler._replace(n_rows=len(subtree_batch.entries), n_draws=0)
        context = context._replace(
            sampler=sampler, memory_budget=max((context.memory_budget or 0) - row_bytes, 1)
        )
        plan = plan_memory(self.hardware, context, 1)
        while True:
            try:
                forest, stats = grow_batch(self.hardware, context, plan, subtree_batch)
            except OutOfRecords:
                plan = plan.with_more_records()
            else:
                # A split's own record is left behind when a summary wraps it.
                return on_host(replace(forest, records=forest.records[: forest.record_starts[-1]])), stats

    def block_draws(self, sampler: BootstrapSampler, trees: range) -> Array:
        return count_block_draws(self.hardware, sampler, trees)

    def in_bag(
        self, sampler: BootstrapSampler, trees: range, block_draws: Array, first_block: int, n_rows: int
    ) -> Array:
        n_trees = len(block_draws)
        marks = cupy.zeros((n_trees, n_rows), np.uint8)
        n_blocks = self.hardware.blocks_for(n_trees * count_blocks(n_rows) * BLOCK_THREADS)
        bootstrap.mark_in_bag(
            n_blocks, sampler, trees.start, block_draws, n_trees, first_block, n_rows, marks
        )
        return marks

    def _upload_trees(self, forest: Forest, n_trees: int) -> Trees:
        trees = Trees._make([*map(upload, forest.trees(0, n_trees).arrays), n_trees])
        cupy.cuda.get_current_stream().synchronize()  # other threads may use it on other streams
        self._forests[forest] = trees
        return trees

    def _held_trees(self, forest: Forest) -> Trees:
        """The first trees, as many as fit beside a block of rows. They stay as long as the forest does."""
        if (trees := self._forests.get(forest)) is not None:
            return trees
        ends = forest.node_starts * forest.nodes[:1].nbytes + forest.record_starts * forest.records.itemsize
        return self._upload_trees(
            forest, int(np.searchsorted(ends, self.memory_budget() * 3 // 4, "right")) - 1
        )

    def holds(self, forest: Forest) -> bool:
        return self._held_trees(forest).n_trees == forest.n_trees

    def trees_of(self, forest: Forest) -> Trees:
        """All of them, whether they should fit or not."""
        return self._held_trees(forest) if self.holds(forest) else self._upload_trees(forest, forest.n_trees)

    def _block(self, trees: Trees, values: Array) -> tuple[int, predicting.Block]:
        n_shares = max(min(self.hardware.n_threads // len(values), trees.n_trees), 1)
        block = predicting.Block(self.to_device(values), len(values), values.shape[1], n_shares)
        return self.hardware.blocks_for(len(values) * n_shares), block

    def vote(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None) -> Array:
        trees = self._held_trees(forest)
        n_blocks, rows = self._block(trees, block)
        totals = cupy.zeros((len(block), voting.n_totals), np.int64)
        arguments = trees, voting, rows, () if in_bag is None else (in_bag,), totals
        staged_bytes = BLOCK_THREADS * (totals[0].nbytes + rows.values[0].nbytes)
        if staged_bytes <= SHARED_BYTES:
            predicting.add_votes_staged(n_blocks, *arguments, shared_bytes=staged_bytes)
        else:
            predicting.add_votes(n_blocks, *arguments)
        if trees.n_trees < forest.n_trees:
            # The CPU takes the trees that do not fit, which spares sending them over for every block.
            left_out = None if in_bag is None else in_bag[trees.n_trees :].get()
            rest = forest.trees(trees.n_trees, forest.n_trees)
            totals += upload(select_backend("cpu", None).vote(rest, voting, block, left_out))
        return totals

    def leaves(self, forest: Forest, block: Array) -> Array:
        trees = self._held_trees(forest)
        n_blocks, rows = self._block(trees, block)
        leaves = cupy.empty((len(block), trees.n_trees), np.int64)
        predicting.find_leaves(n_blocks, trees, rows, leaves)
        if trees.n_trees == forest.n_trees:
            return leaves
        rest = select_backend("cpu", None).leaves(forest.trees(trees.n_trees, forest.n_trees), block)
        return cupy.concatenate([leaves, upload(rest)], axis=1)


_backend = cache(CudaBackend)


def backend_for(number: int | None) -> CudaBackend:
    return _backend(cupy.cuda.runtime.getDevice() if number is None else number)
