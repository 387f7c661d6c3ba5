"""The client's view of a cluster's workers: it sends each the binned table, and notices when one is lost."""

import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from threading import Lock, Thread
from typing import Any, NamedTuple
from uuid import uuid4

from distributed import Client, Future

from gpuforest._core.types import TreeParams
from gpuforest.distributed import worker_state
from gpuforest.distributed.tree_scheduler import WorkerLost
from gpuforest.engine.trainer import Parts, Resources

logger = logging.getLogger("gpuforest")

_UPDATE_SECONDS = 0.5
# Batches for each worker. Small ones cost more round trips; large ones lose more when a worker dies.
_BATCHES = 8
# Near the end, batches shrink by up to this factor, so that the workers finish together.
_SHRINKING = 4
# With no tree grown meanwhile, this many deaths for each worker mean that the fit itself is killing them.
_MAX_DEATHS = 3


class WorkerInputs(NamedTuple):
    """What each worker is sent at the start of a fit."""

    table: Future  # of a TableLayout
    targets: Future
    tree_params: TreeParams
    resources: Resources
    deliveries: list[dict[int, Future]]  # blocks of bins by their first rows, a few to a task

    @property
    def n_blocks(self) -> int:
        return sum(map(len, self.deliveries))


class RemoteWorker:
    """A Dask worker as a `TreeWorker`. A thread sends it the table, so it can join a running fit."""

    def __init__(self, pool: "WorkerPool", address: str) -> None:
        self._pool, self._address, self._name = pool, address, uuid4().hex
        self._key = worker_state.key_of(self._name)
        self.min_trees = 0  # until it is ready
        self.error: BaseException | None = None
        self.is_lost = self.is_interrupted = False
        self._lock = Lock()  # so that no task is submitted after the others were cancelled
        self._tasks: set[Future] = set()
        Thread(target=self._load, name="gpuforest loader", daemon=True).start()

    def _submit(self, function: Callable, *arguments: Any, key: str | None = None) -> Future:
        with self._lock:
            if self.is_lost or self.is_interrupted:
                raise WorkerLost
            task = self._pool.client.submit(
                function, *arguments, key=key, workers=[self._address], pure=False, priority=1
            )
            self._tasks.add(task)
            return task

    def _result(self, task: Future) -> Any:
        """Wait for a task. If its worker dies, `dismiss` cancels it, or it would wait for ever."""
        try:
            return task.result()
        except WorkerLost:
            self.is_lost = True
            raise
        except CancelledError:
            if self.is_lost or self.is_interrupted:
                raise WorkerLost from None
            raise
        finally:
            if task.key != self._key:
                with self._lock:
                    self._tasks.discard(task)

    def _load(self) -> None:
        inputs = self._pool.inputs
        try:
            given = inputs.table, inputs.targets, inputs.tree_params, inputs.resources
            self._result(self._submit(worker_state.start, self._name, *given, key=self._key))
            # One delivery travels while the one before is stored. More would fill the worker's memory.
            under_way: deque[Future] = deque()
            for blocks in inputs.deliveries:
                under_way.append(
                    self._submit(worker_state.receive, self._name, [*blocks], [*blocks.values()])
                )
                if len(under_way) > 1:
                    self._result(under_way.popleft())
            self._result(under_way.popleft())
            report = self._result(self._submit(worker_state.describe, self._name, inputs.n_blocks))
            logger.info("Worker %s is ready. %s", self._address, report.plan)
            self._pool.reports.append(report)
            self.min_trees = report.min_trees
        except WorkerLost:
            pass
        except BaseException as error:  # raised again by the pool
            self.error = error

    def batch_size(self, n_waiting: int) -> int:
        n_workers, multiple = self._pool.n_workers, self.min_trees
        usual = self._pool.n_trees // (_BATCHES * n_workers)
        size = max(min(usual, n_waiting // (2 * n_workers)), usual // _SHRINKING)
        return max(size // multiple, 1) * multiple

    def grow(self, trees: range) -> Parts:
        parts = self._result(self._submit(worker_state.grow, self._name, self._pool.inputs.n_blocks, trees))
        self._pool.n_deaths = 0
        yield from parts

    def interrupt(self) -> None:
        self.is_interrupted = True
        self._cancel(spared=self._key)

    def dismiss(self) -> None:
        """Cancel all its tasks, so that the worker, if it is alive, frees the table."""
        self.is_lost = True
        self._cancel()

    def _cancel(self, spared: str | None = None) -> None:
        with self._lock:
            tasks = [task for task in self._tasks if task.key != spared]
            self._tasks.difference_update(tasks)
        if tasks and self._pool.client.status == "running":
            self._pool.client.cancel(tasks)


class WorkerPool:
    """The workers that are present, for one fit."""

    def __init__(self, client: Client, inputs: WorkerInputs) -> None:
        self.client, self.inputs = client, inputs
        self.workers: dict[str, RemoteWorker] = {}
        self.reports: list[worker_state.WorkerReport] = []  # from every worker that was ever ready
        self.n_trees = 0  # in the range that is being grown
        self.n_deaths = 0  # since a worker last returned trees
        self._max_workers = 1
        self._next_update = 0.0

    @property
    def n_workers(self) -> int:
        """The number of workers, including those that are still receiving the table."""
        return max(len(self.workers), 1)

    def begin(self, n_trees: int) -> None:
        self.n_trees = n_trees
        for worker in self.workers.values():
            worker.is_interrupted = False

    def ready(self) -> list[RemoteWorker]:
        """Return the workers that can grow trees. Poll it: it adds new workers, and raises their errors."""
        if time.monotonic() >= self._next_update:
            self._update_workers()
            self._next_update = time.monotonic() + _UPDATE_SECONDS
        for worker in self.workers.values():
            if worker.error is not None:
                raise worker.error
        return [worker for worker in self.workers.values() if worker.min_trees and not worker.is_lost]

    def _update_workers(self) -> None:
        present = self.client.nthreads()
        for address, worker in list(self.workers.items()):
            if worker.is_lost or address not in present:
                logger.warning("Lost the worker at %s. Its trees go to the others, or to a new one.", address)
                self.workers.pop(address).dismiss()
                self.n_deaths += 1
        if self.n_deaths >= _MAX_DEATHS * self._max_workers:
            raise RuntimeError(
                f"{self.n_deaths} workers died in a row without growing a tree. They may be running out of "
                "memory: see their logs, and lower memory_limit."
            )
        for address in present.keys() - self.workers.keys():
            self.workers[address] = RemoteWorker(self, address)
        self._max_workers = max(self._max_workers, len(self.workers))

    def close(self) -> None:
        while self.workers:
            self.workers.popitem()[1].dismiss()
        for task in (self.inputs.table, self.inputs.targets):
            task.release()
        self.inputs.deliveries.clear()
