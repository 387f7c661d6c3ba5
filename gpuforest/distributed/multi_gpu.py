"""Trains on several GPUs of one machine: the first bins the table, and each grows whole trees on a copy."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import repeat

import numpy as np

from gpuforest._core.types import Blocks, Table, Targets, TreeParams
from gpuforest.backends.interface import Backend
from gpuforest.data.rows import EncodedTable
from gpuforest.distributed.out_of_bag import count_block_draws, draws_for, sampler_on_host
from gpuforest.distributed.tree_scheduler import Part, TreeScheduler, divide, timing
from gpuforest.engine.prediction import devices_for, share_blocks
from gpuforest.engine.trainer import DeviceTrainer
from gpuforest.tree.forest import Forest, on_host
from gpuforest.tree.voting import Votes, voting_of
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK

# So that a quicker GPU can take more than its share.
_MIN_BATCHES = 2


def plan_batches(n_trees: int, trees_at_once: int, n_gpus: int) -> list[int]:
    """The trees in each batch. GPUs of equal speed take equally many batches, and so finish together.

    Batches are as large as fit: each costs the host the same launches, and all GPUs' threads share one GIL.
    """
    n_each = max(-(-n_trees // (trees_at_once * n_gpus)), _MIN_BATCHES)
    return [len(batch) for batch in divide(range(n_trees), n_each * n_gpus)]


def _adopt_thread(backend: Backend) -> None:
    """A new thread starts on GPU 0, which may be somebody else's."""
    backend.xp.cuda.Device(backend.gpu).use()


class _Gpu:
    """A `TreeWorker`. The GPUs share the sizes of the batches to come."""

    def __init__(self, trainer: DeviceTrainer, sizes: list[int]) -> None:
        self._trainer, self._sizes = trainer, sizes

    def batch_size(self, n_waiting: int) -> int:
        return self._sizes.pop(0)

    def grow(self, trees: range) -> Generator[Part]:
        _adopt_thread(self._trainer.backend)
        with closing(self._trainer.parts(trees)) as parts:
            for part, stats in parts:
                # Each GPU downloads over its own bus, and its memory is free for the next batch.
                part = on_host(part)
                yield part, stats

    def interrupt(self) -> None:
        pass


class MultiGpuTrainer:
    """A `Trainer`."""

    def __init__(
        self,
        table: Table,
        targets: Targets,
        tree_params: TreeParams,
        devices: Sequence[Backend],
        memory_limit: int | None,
        scratch_dir: str | None,
    ) -> None:
        self.device = ",".join(backend.name for backend in devices)
        self._table, self._targets, self._tree_params = table, targets, tree_params
        self._first = DeviceTrainer(table, targets, tree_params, devices[0], memory_limit, scratch_dir)
        self._devices, self._trainers = devices, {devices[0]: self._first}
        self.seconds = dict(self._first.seconds)
        self.min_trees = self._first.min_trees * _MIN_BATCHES * len(devices)

    def digest(self) -> str:
        with timing(self.seconds, "digest"):
            return self._first.digest()

    def _copy_to(self, backend: Backend) -> None:
        _adopt_thread(backend)
        self._trainers[backend] = self._first.on(backend)

    def parts(self, trees: range) -> Generator[Part]:
        devices = self._devices[: len(trees)]
        with timing(self.seconds, "bin"), ThreadPoolExecutor(len(self._devices), "gpuforest GPU") as threads:
            list(threads.map(self._copy_to, [gpu for gpu in devices if gpu not in self._trainers]))
        trees_at_once = min(trainer.trees_at_once for trainer in self._trainers.values())
        sizes = plan_batches(len(trees), trees_at_once, len(self._devices))
        gpus = [_Gpu(self._trainers[backend], sizes) for backend in devices]
        with timing(self.seconds, "grow"):
            yield from TreeScheduler(trees).parts(lambda: gpus)

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        table, trees = self._table, range(first_tree, first_tree + forest.n_trees)
        n_totals = voting_of(forest, hard).n_totals
        votes = Votes(np.empty((table.n_rows, n_totals), np.int64), np.empty(table.n_rows, np.int32))
        devices = devices_for(table, self._first.backend)

        def vote(backend: Backend, blocks: Blocks) -> None:
            with backend.stage("out_of_bag"):
                draws = draws_for(backend, sampler, trees, block_draws)
                for start, block in blocks:
                    piece = EncodedTable(block, len(block), table.n_levels)
                    part = draws.votes(backend, piece, forest, hard, start)
                    rows = slice(start, start + len(block))
                    votes.totals[rows], votes.n_voters[rows] = part

        with timing(self.seconds, "out_of_bag"), ThreadPoolExecutor(len(devices), "gpuforest GPU") as threads:
            sampler = sampler_on_host(self._targets, self._tree_params)
            counts = threads.map(count_block_draws, devices, repeat(sampler), divide(trees, len(devices)))
            block_draws = np.concatenate(list(counts))
            share_blocks(table, devices, devices[0].block_cells, SAMPLE_BLOCK, vote)
        return votes

    def close(self) -> None:
        with ExitStack() as stack:
            for trainer in self._trainers.values():
                stack.callback(trainer.close)
