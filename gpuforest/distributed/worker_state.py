"""A fit's binned table on one Dask worker. These functions run there, as tasks.

The table is kept outside Dask's store, which would try to pickle it when memory is short. It lasts as long as
the result of the task `start`, so it is also freed if the client is killed.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Lock, Thread
from typing import NamedTuple

import numpy as np
from distributed import get_worker

from gpuforest._core.cancellation import Cancelled, cancel_when, check_cancelled
from gpuforest._core.dask_internals import holds_task, worker_memory_limit
from gpuforest._core.types import Targets, TreeParams
from gpuforest.backends import select_backend
from gpuforest.backends.interface import GrownTrees
from gpuforest.distributed.tree_scheduler import WorkerLost
from gpuforest.engine.binned_rows import TableLayout
from gpuforest.engine.trainer import DeviceTrainer, Resources
from gpuforest.tree.forest import on_host

_POLL_SECONDS = 0.2
# A fit's share of a worker's memory limit. Dask needs the rest for partitions, and pauses the worker at 80%.
_MEMORY_SHARE = 0.4


class WorkerReport(NamedTuple):
    device: str
    digest: str
    min_trees: int
    plan: str


def key_of(name: str) -> str:
    """Return the key of the task `start`. Tasks are given the name, since Dask replaces keys by values."""
    return f"start-{name}"


class _WorkerState:
    """A worker's trainer for one fit, closed by a thread once the scheduler forgets the fit."""

    def __init__(self, name: str, trainer: DeviceTrainer) -> None:
        self.trainer, self.lock = trainer, Lock()
        self.starts: set[int] = set()  # of the blocks that have come
        self._name, self._worker = name, get_worker()
        states[name] = self
        Thread(target=self._close_when_unwanted, name="gpuforest worker state", daemon=True).start()

    @property
    def is_wanted(self) -> bool:
        return holds_task(self._worker, key_of(self._name))

    def _close_when_unwanted(self) -> None:
        while self.is_wanted:
            time.sleep(_POLL_SECONDS)
        with self.lock:
            states.pop(self._name, None)
            self.trainer.close()


states: dict[str, _WorkerState] = {}


@contextmanager
def _using(name: str, n_blocks: int = 0) -> Iterator[_WorkerState]:
    """Lock the fit's state. Raises `WorkerLost` if the worker has restarted, and so lacks rows."""
    if (state := states.get(name)) is None:
        raise WorkerLost
    with state.lock:
        if name not in states or len(state.starts) < n_blocks:
            raise WorkerLost
        try:
            yield state
        except Cancelled:
            raise WorkerLost from None


def worker_memory(memory_limit: int | None) -> int | None:
    """Return the bytes that a fit may use on this worker, or None for no limit."""
    allowed = worker_memory_limit(get_worker())
    return memory_limit or (int(allowed * _MEMORY_SHARE) if allowed else None)


def start(
    name: str, table: TableLayout, targets: Targets, tree_params: TreeParams, resources: Resources
) -> None:
    """Create the worker's trainer, which then waits for its rows."""
    worker, backend = get_worker(), select_backend(resources.device, resources.n_jobs)
    limit, folder = worker_memory(resources.memory_limit), resources.scratch_dir or worker.local_directory
    _WorkerState(name, DeviceTrainer(table, targets, tree_params, backend, limit, folder))


def receive(name: str, starts: list[int], blocks: list[np.ndarray]) -> None:
    """Store blocks of binned rows."""
    with _using(name) as state:
        for first_row, bins in zip(starts, blocks, strict=True):
            state.trainer.put(first_row, bins)
            state.starts.add(first_row)


def describe(name: str, n_blocks: int) -> WorkerReport:
    with _using(name, n_blocks) as state:
        trainer = state.trainer
        kind = trainer.device.partition(":")[0]
        return WorkerReport(kind, trainer.digest(), trainer.min_trees, str(trainer.plan))


def grow(name: str, n_blocks: int, trees: range) -> list[GrownTrees]:
    grown = []
    with (
        _using(name, n_blocks) as state,
        cancel_when(lambda: not state.is_wanted),  # Dask cannot stop a running task
        closing(state.trainer.parts(trees)) as parts,
    ):
        for part, stats in parts:
            check_cancelled()
            part = on_host(part)
            grown.append((part, stats))
    return grown
