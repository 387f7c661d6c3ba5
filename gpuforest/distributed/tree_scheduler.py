"""Hands batches of trees to GPUs or cluster workers as they come free, and returns the trees in order."""

from bisect import insort
from collections.abc import Callable, Iterable
from contextlib import closing
from threading import Condition, Thread
from typing import Protocol

from gpuforest._core.cancellation import cancel_when, check_cancelled
from gpuforest.backends.interface import GrownTrees
from gpuforest.engine.trainer import Parts

POLL_SECONDS = 0.02


class WorkerLost(Exception):
    """A worker is gone, and others must grow the rest of its batch."""


class TreeWorker(Protocol):
    """A GPU or a cluster worker. The scheduler drives each from a thread of its own."""

    def batch_size(self, n_waiting: int) -> int:
        """Return how many of the `n_waiting` unassigned trees it wants next."""

    def grow(self, trees: range) -> Parts:
        """Grow these trees, and yield them in order, on the host."""

    def interrupt(self) -> None:
        """Stop growing. Another thread calls this when the trees are no longer wanted."""


class TreeScheduler:
    """Grows one range of trees on any number of workers, which may join or be lost meanwhile."""

    def __init__(self, trees: range) -> None:
        self._trees = trees
        self._changed = Condition()  # guards the rest
        self._waiting = [trees]  # in order, so that trees given back are taken first
        self._grown: dict[int, GrownTrees] = {}  # by their first tree
        self._error: BaseException | None = None
        self._is_over = False
        self._threads: dict[TreeWorker, Thread] = {}

    def parts(self, workers: Callable[[], Iterable[TreeWorker]]) -> Parts:
        """Yield the trees in order. `workers` is polled, and each new worker is set to work."""
        first = self._trees.start
        try:
            while first < self._trees.stop:
                self._start_threads(workers())
                with self._changed:
                    if first not in self._grown and self._error is None:
                        self._changed.wait(POLL_SECONDS)
                    part = self._grown.pop(first, None)
                    # Trees that were finished before a failure are still worth a checkpoint.
                    if part is None and self._error is not None:
                        raise self._error
                if part is not None:
                    first += part[0].n_trees
                    yield part
        finally:
            self._end()
            for worker in self._threads:
                worker.interrupt()
            for thread in self._threads.values():
                thread.join()

    def _start_threads(self, workers: Iterable[TreeWorker]) -> None:
        for worker in workers:
            if worker not in self._threads:
                thread = Thread(target=self._drive, args=[worker], name="gpuforest tree worker", daemon=True)
                thread.start()
                self._threads[worker] = thread

    def _end(self, error: BaseException | None = None) -> None:
        with self._changed:
            if not self._is_over:
                self._is_over, self._error = True, error
            self._changed.notify_all()

    def _take(self, worker: TreeWorker) -> range | None:
        """Wait for unassigned trees and return the worker's next batch, or None once the run is over."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_over)
            if self._is_over:
                return None
            size = max(worker.batch_size(sum(map(len, self._waiting))), 1)
            batch, rest = self._waiting[0][:size], self._waiting[0][size:]
            self._waiting[:1] = [rest] if rest else []
            return batch

    def _drive(self, worker: TreeWorker) -> None:
        batch = None
        try:
            while batch := self._take(worker):
                with cancel_when(lambda: self._is_over), closing(worker.grow(batch)) as parts:
                    for part in parts:
                        with self._changed:
                            self._grown[batch.start] = part
                            self._changed.notify_all()
                        batch = batch[part[0].n_trees :]
                        check_cancelled()
        except WorkerLost:
            with self._changed:
                if batch:
                    insort(self._waiting, batch, key=lambda trees: trees.start)
                self._changed.notify_all()
        except BaseException as error:  # raised again in the thread that reads the parts
            self._end(error)
