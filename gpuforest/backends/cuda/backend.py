"""One GPU's side of binning, growing and predicting."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cache
from weakref import WeakKeyDictionary

import cupy
import numpy as np

from gpuforest.backends.cuda.batch import OutOfRecords, count_block_draws, grow_batch
from gpuforest.backends.cuda.device import Gpu, marked
from gpuforest.backends.cuda.memory import plan_memory
from gpuforest.backends.cuda.transfer import upload
from gpuforest.backends.interface import BYTES_PER_BLOCK_CELL, Backend, Work
from gpuforest.forest import Forest
from gpuforest.problem import Array, FastStats
from gpuforest_kernels.cuda import binning, bootstrap, predicting
from gpuforest_kernels.cuda.toolchain import BLOCK_THREADS, SHARED_BYTES, on_gpu
from gpuforest_kernels.shared.job import Bins
from gpuforest_kernels.shared.rng import Bagging, count_blocks
from gpuforest_kernels.shared.routing import Trees, Voting


class CudaBackend(Backend):
    xp = cupy
    most_fixed_labels = 8
    least_trees = 8

    def __init__(self, number: int) -> None:
        self.name, self.gpu = f"cuda:{number}", number
        self.hardware = Gpu(number)
        self.block_cells = self.most_block_cells = self.sort_cells = min(
            self.hardware.total_bytes // BYTES_PER_BLOCK_CELL, 1 << 26
        )
        self._forests: WeakKeyDictionary[Forest, Trees] = WeakKeyDictionary()
        # Missing compilers and old drivers show only when a kernel runs.
        with self.stage("start"):
            self.checksum(cupy.zeros(1, np.uint16))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        # Numba's comes first. Else leaving the Device would select GPU 0, and so create a context there.
        with on_gpu(self.hardware.number), cupy.cuda.Device(self.gpu), marked(name):
            yield
            cupy.cuda.get_current_stream().synchronize()

    def bring(self, array: Array | None) -> Array:
        if isinstance(array, np.ndarray):
            return upload(array)
        return None if array is None else cupy.ascontiguousarray(cupy.asarray(array))

    def each(self, function: Callable, items: list) -> list:
        return list(map(function, items))

    def checksum(self, array: Array, first_byte: int = 0) -> int:
        result, n_items = cupy.zeros(1, np.int64), array.nbytes // 2
        if n_items:
            items = array.reshape(-1).view(np.uint16)
            binning.checksum(self.hardware.blocks_for(n_items), items, n_items, first_byte // 2, result)
        return int(result.get()[0])

    def rank(self, bins: Bins, block: Array, ranks: Array) -> None:
        binning.rank_block(
            self.hardware.blocks_for(block.size), bins, self.bring(block), len(block), ranks, ranks.shape[1]
        )

    def grow(self, work: Work, trees: range) -> Generator[tuple[Forest, FastStats]]:
        plan = plan_memory(self.hardware, work, len(trees))
        while trees:
            batch = trees[: plan.batch_trees]
            try:
                forest, stats = grow_batch(self.hardware, work, plan, batch)
            except OutOfRecords:
                plan = plan.with_more_records()
                continue
            except cupy.cuda.memory.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                plan = plan._replace(batch_trees=len(batch) // 2)
                continue
            trees = trees[len(batch) :]
            yield forest, stats
            del forest

    def block_draws(self, bagging: Bagging, trees: range) -> Array:
        return count_block_draws(self.hardware, bagging, trees)

    def in_bag(
        self, bagging: Bagging, trees: range, block_draws: Array, first_block: int, n_rows: int
    ) -> Array:
        n_trees = len(block_draws)
        marks = cupy.zeros((n_trees, n_rows), np.uint8)
        n_blocks = self.hardware.blocks_for(n_trees * count_blocks(n_rows) * BLOCK_THREADS)
        bootstrap.mark_in_bag(
            n_blocks, bagging, trees.start, block_draws, n_trees, first_block, n_rows, marks
        )
        return marks

    def trees_of(self, forest: Forest) -> Trees:
        if forest not in self._forests:
            trees = Trees._make([*map(upload, forest.arrays), forest.n_trees])
            cupy.cuda.get_current_stream().synchronize()  # other threads may use it on other streams
            self._forests[forest] = trees
        return self._forests[forest]

    def _block(self, forest: Forest, values: Array) -> tuple[int, predicting.Block]:
        n_shares = min(max(self.hardware.n_threads // len(values), 1), forest.n_trees)
        block = predicting.Block(self.bring(values), len(values), values.shape[1], n_shares)
        return self.hardware.blocks_for(len(values) * n_shares), block

    def vote(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None) -> Array:
        n_blocks, rows = self._block(forest, block)
        totals = cupy.zeros((len(block), voting.n_totals), np.int64)
        arguments = self.trees_of(forest), voting, rows, () if in_bag is None else (in_bag,), totals
        staged_bytes = BLOCK_THREADS * (totals[0].nbytes + rows.values[0].nbytes)
        if staged_bytes <= SHARED_BYTES:
            predicting.add_votes_staged(n_blocks, *arguments, shared_bytes=staged_bytes)
        else:
            predicting.add_votes(n_blocks, *arguments)
        return totals

    def leaves(self, forest: Forest, block: Array) -> Array:
        n_blocks, rows = self._block(forest, block)
        leaves = cupy.empty((len(block), forest.n_trees), np.int64)
        predicting.find_leaves(n_blocks, self.trees_of(forest), rows, leaves)
        return leaves


_backend = cache(CudaBackend)


def backend_for(number: int | None) -> CudaBackend:
    return _backend(cupy.cuda.runtime.getDevice() if number is None else number)
