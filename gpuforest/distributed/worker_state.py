"""A fit's binned table on one worker. These functions run there, as tasks.

It is kept outside Dask's store, which would try to pickle it when memory is short. It lasts as long as the
result of the task `settle`, so it also goes when the client is killed.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Lock, Thread
from typing import NamedTuple

import numpy as np
from distributed import get_worker
from distributed.core import Status

from gpuforest._core.cancellation import Cancelled, cancel_when, check_cancelled
from gpuforest._core.types import Targets, TreeParams
from gpuforest.backends import select_backend
from gpuforest.distributed.tree_scheduler import Part, WorkerLost
from gpuforest.engine.binned_rows import TableLayout
from gpuforest.engine.trainer import DeviceTrainer
from gpuforest.tree.forest import on_host

_WATCH_SECONDS = 0.2
# Of a worker's memory limit. Dask needs the rest for partitions, and pauses the worker at 80%.
_MEMORY_SHARE = 0.4


class Settings(NamedTuple):
    device: str
    n_jobs: int | None
    memory_limit: int | None
    scratch_dir: str | None


class Report(NamedTuple):
    device: str
    digest: str
    min_trees: int
    plan: str


def key_of(name: str) -> str:
    """Of the task `settle`. Tasks are given the name, since Dask would put a key's value in its place."""
    return f"settle-{name}"


class _Resident:
    def __init__(self, name: str, trainer: DeviceTrainer) -> None:
        self.trainer, self.lock = trainer, Lock()
        self.starts: set[int] = set()  # of the blocks that have come
        self._name, self._worker = name, get_worker()
        residents[name] = self
        Thread(target=self._close_when_unwanted, name="gpuforest resident", daemon=True).start()

    @property
    def is_wanted(self) -> bool:
        return key_of(self._name) in self._worker.state.tasks and self._worker.status != Status.closed

    def _close_when_unwanted(self) -> None:
        while self.is_wanted:
            time.sleep(_WATCH_SECONDS)
        with self.lock:
            residents.pop(self._name, None)
            self.trainer.close()


residents: dict[str, _Resident] = {}


@contextmanager
def _using(name: str, n_blocks: int = 0) -> Iterator[_Resident]:
    """A worker that was started again at the same address has lost its table, or part of it."""
    if (resident := residents.get(name)) is None:
        raise WorkerLost
    with resident.lock:
        if name not in residents or len(resident.starts) < n_blocks:
            raise WorkerLost
        try:
            yield resident
        except Cancelled:
            raise WorkerLost from None


def worker_memory(memory_limit: int | None) -> int | None:
    allowed = get_worker().memory_manager.memory_limit
    return memory_limit or (int(allowed * _MEMORY_SHARE) if allowed else None)


def settle(
    name: str, table: TableLayout, targets: Targets, tree_params: TreeParams, settings: Settings
) -> None:
    worker, backend = get_worker(), select_backend(settings.device, settings.n_jobs)
    limit, folder = worker_memory(settings.memory_limit), settings.scratch_dir or worker.local_directory
    _Resident(name, DeviceTrainer(table, targets, tree_params, backend, limit, folder))


def receive(name: str, starts: list[int], blocks: list[np.ndarray]) -> None:
    with _using(name) as resident:
        for start, bins in zip(starts, blocks, strict=True):
            resident.trainer.put(start, bins)
            resident.starts.add(start)


def describe(name: str, n_blocks: int) -> Report:
    with _using(name, n_blocks) as resident:
        trainer = resident.trainer
        kind = trainer.device.partition(":")[0]
        return Report(kind, trainer.digest(), trainer.min_trees, str(trainer.plan))


def grow(name: str, n_blocks: int, trees: range) -> list[Part]:
    grown = []
    with (
        _using(name, n_blocks) as resident,
        cancel_when(lambda: not resident.is_wanted),  # Dask cannot stop a running task
        closing(resident.trainer.parts(trees)) as parts,
    ):
        for part, stats in parts:
            check_cancelled()
            part = on_host(part)
            grown.append((part, stats))
    return grown
