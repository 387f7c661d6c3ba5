"""The client's view of the workers during a fit: it loads each with the binned table, and sees it go."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from threading import Lock, Thread
from typing import Any, NamedTuple
from uuid import uuid4

from distributed import Client, Future

from gpuforest._core.types import TreeParams
from gpuforest.distributed import worker_state
from gpuforest.distributed.tree_scheduler import Part, WorkerLost

logger = logging.getLogger("gpuforest")

_ROLL_CALL_SECONDS = 0.5
# A lost worker's batch is grown again, and each batch takes a round trip. So a worker has this many.
_BATCHES = 8
# Near the end, batches shrink by up to this factor, so that the workers finish together.
_SHRINKING = 4
# With no tree grown meanwhile, this many deaths for each worker mean that the fit itself is killing them.
_MAX_DEATHS = 3


class Load(NamedTuple):
    """What each worker is given."""

    table: Future  # a BinnedTable
    targets: Future
    tree_params: TreeParams
    settings: worker_state.Settings
    deliveries: list[dict[int, Future]]  # blocks of ranks by their first rows, a few to a task

    @property
    def n_blocks(self) -> int:
        return sum(map(len, self.deliveries))


class RemoteWorker:
    """A `TreeWorker`, once it is ready. A thread loads it, so that it can join a fit that is under way."""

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
        """A task whose worker has died would wait for ever, so `dismiss` cancels it."""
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
        load = self._pool.load
        try:
            given = load.table, load.targets, load.tree_params, load.settings
            self._result(self._submit(worker_state.settle, self._name, *given, key=self._key))
            # One delivery travels while the one before is stored. More would fill the worker's memory.
            under_way: deque[Future] = deque()
            for blocks in load.deliveries:
                under_way.append(
                    self._submit(worker_state.receive, self._name, [*blocks], [*blocks.values()])
                )
                if len(under_way) > 1:
                    self._result(under_way.popleft())
            self._result(under_way.popleft())
            report = self._result(self._submit(worker_state.describe, self._name, load.n_blocks))
            logger.info("Worker %s is ready. %s", self._address, report.plan)
            self._pool.reports.append(report)
            self.min_trees = report.min_trees
        except WorkerLost:
            pass
        except BaseException as error:  # raised again by the crew
            self.error = error

    def batch_size(self, n_waiting: int) -> int:
        n_workers, least = self._pool.n_workers, self.min_trees
        usual = self._pool.n_trees // (_BATCHES * n_workers)
        size = max(min(usual, n_waiting // (2 * n_workers)), usual // _SHRINKING)
        return max(size // least, 1) * least

    def grow(self, trees: range) -> Generator[Part]:
        parts = self._result(self._submit(worker_state.grow, self._name, self._pool.load.n_blocks, trees))
        self._pool.n_deaths = 0
        yield from parts

    def interrupt(self) -> None:
        self.is_interrupted = True
        self._cancel(spared=self._key)

    def dismiss(self) -> None:
        """The worker, if it is alive, lets go of the table."""
        self.is_lost = True
        self._cancel()

    def _cancel(self, spared: str | None = None) -> None:
        with self._lock:
            tasks = [task for task in self._tasks if task.key != spared]
            self._tasks.difference_update(tasks)
        if tasks and self._pool.client.status == "running":
            self._pool.client.cancel(tasks)


class WorkerPool:
    def __init__(self, client: Client, load: Load) -> None:
        self.client, self.load = client, load
        self.workers: dict[str, RemoteWorker] = {}
        self.reports: list[worker_state.Report] = []  # of all that were ever ready
        self.n_trees = 0  # that are being dealt
        self.n_deaths = 0  # since trees last came
        self._max_workers = 1
        self._next_roll_call = 0.0

    @property
    def n_workers(self) -> int:
        """Those that are loading count too."""
        return max(len(self.workers), 1)

    def begin(self, n_trees: int) -> None:
        self.n_trees = n_trees
        for worker in self.workers.values():
            worker.is_interrupted = False

    def ready(self) -> list[RemoteWorker]:
        """Call it often: it takes on new workers, and raises the errors of those that are loading."""
        if time.monotonic() >= self._next_roll_call:
            self._call_the_roll()
            self._next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
        for worker in self.workers.values():
            if worker.error is not None:
                raise worker.error
        return [worker for worker in self.workers.values() if worker.min_trees and not worker.is_lost]

    def _call_the_roll(self) -> None:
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
        for task in (self.load.table, self.load.targets):
            task.release()
        self.load.deliveries.clear()
