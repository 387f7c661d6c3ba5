"""Trains on several GPUs of one machine: the first bins the table, and each grows whole trees on a copy."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import repeat

import numpy as np

from gpuforest._core.ranges import even_slices
from gpuforest._core.types import Blocks, Table, Targets, TreeParams
from gpuforest.backends.interface import Backend
from gpuforest.distributed.out_of_bag import OutOfBagVoter, count_block_draws, sampler_on_host
from gpuforest.distributed.tree_scheduler import TreeScheduler
from gpuforest.engine.bootstrap import collect_votes
from gpuforest.engine.prediction import devices_for, share_blocks
from gpuforest.engine.trainer import DeviceTrainer, Parts, timing
from gpuforest.tree.forest import Forest, on_host
from gpuforest.tree.voting import Votes
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK

# So that a quicker GPU can take more than its share.
_MIN_BATCHES = 2


def plan_batches(n_trees: int, trees_at_once: int, n_gpus: int) -> list[int]:
    """Return the size of each batch of trees, so that GPUs of equal speed finish together.

    Batches are as large as fit: each costs the host the same launches, and all GPUs' threads share one GIL.
    """
    n_each = max(-(-n_trees // (trees_at_once * n_gpus)), _MIN_BATCHES)
    # The longer ones come first, so that they fall to different GPUs.
    return sorted((batch.stop - batch.start for batch in even_slices(n_trees, n_each * n_gpus)), reverse=True)


def _select_gpu(backend: Backend) -> None:
    """Make the backend's GPU current. A new thread starts on GPU 0, which may be somebody else's."""
    backend.xp.cuda.Device(backend.gpu).use()


class _GpuWorker:
    """One GPU as a `TreeWorker`. All GPUs take the sizes of their batches from one shared list."""

    def __init__(self, trainer: DeviceTrainer, sizes: list[int]) -> None:
        self._trainer, self._sizes = trainer, sizes

    def batch_size(self, n_waiting: int) -> int:
        return self._sizes.pop(0)

    def grow(self, trees: range) -> Parts:
        _select_gpu(self._trainer.backend)
        with closing(self._trainer.parts(trees)) as parts:
            for part, stats in parts:
                # Each GPU downloads over its own bus, and its memory is free for the next batch.
                part = on_host(part)
                yield part, stats

    def interrupt(self) -> None:
        pass


class MultiGpuTrainer:
    """A `Trainer` on several GPUs."""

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
        _select_gpu(backend)
        self._trainers[backend] = self._first.on(backend)

    def parts(self, trees: range) -> Parts:
        devices = self._devices[: len(trees)]
        with timing(self.seconds, "bin"), ThreadPoolExecutor(len(self._devices), "gpuforest GPU") as threads:
            list(threads.map(self._copy_to, [gpu for gpu in devices if gpu not in self._trainers]))
        trees_at_once = min(trainer.trees_at_once for trainer in self._trainers.values())
        sizes = plan_batches(len(trees), trees_at_once, len(self._devices))
        gpus = [_GpuWorker(self._trainers[backend], sizes) for backend in devices]
        with timing(self.seconds, "grow"):
            yield from TreeScheduler(trees).parts(lambda: gpus)

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        table, trees = self._table, range(first_tree, first_tree + forest.n_trees)
        devices, votes = devices_for(table, self._first.backend), list[tuple[int, Votes]]()
        shares = [trees[share] for share in even_slices(len(trees), len(devices))]

        def count(backend: Backend, blocks: Blocks) -> None:
            votes.extend(voter.votes(backend, blocks))

        with timing(self.seconds, "out_of_bag"), ThreadPoolExecutor(len(devices), "gpuforest GPU") as threads:
            sampler = sampler_on_host(self._targets, self._tree_params)
            block_draws = np.concatenate([*threads.map(count_block_draws, devices, repeat(sampler), shares)])
            voter = OutOfBagVoter(forest, hard, trees, table.n_levels, sampler, block_draws)
            share_blocks(table, devices, devices[0].block_cells, SAMPLE_BLOCK, count)
        # Popping frees each block as it is copied.
        return collect_votes(table.n_rows, forest, (votes.pop() for _ in range(len(votes))))

    def close(self) -> None:
        with ExitStack() as stack:
            for trainer in self._trainers.values():
                stack.callback(trainer.close)
