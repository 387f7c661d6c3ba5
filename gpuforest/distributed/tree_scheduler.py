"""Deals batches of trees to devices as they come free, and gives the trees back in order."""

from bisect import insort
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from threading import Condition, Thread
from time import perf_counter
from typing import Protocol

from gpuforest._core.cancellation import cancel_when, check_cancelled
from gpuforest._core.types import FastStats
from gpuforest.tree.forest import Forest

Part = tuple[Forest, FastStats]

WATCH_SECONDS = 0.02


@contextmanager
def timing(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """For `Trainer.seconds`: the time on the clock, and not the sum over devices."""
    start = perf_counter()
    try:
        yield
    finally:
        seconds[stage] = seconds.get(stage, 0.0) + perf_counter() - start


def divide(trees: range, n_shares: int) -> list[range]:
    """Into runs that are as even as can be, and never empty."""
    size, n_longer = divmod(len(trees), n_shares)
    ends = [share * size + min(share, n_longer) for share in range(min(n_shares, len(trees)) + 1)]
    return [trees[start:stop] for start, stop in pairwise(ends)]


class WorkerLost(Exception):
    """A grower is gone, and others must grow the rest of its batch."""


class TreeWorker(Protocol):
    """A device, or a worker. The dealer drives each from a thread of its own."""

    def batch_size(self, n_waiting: int) -> int:
        """How many trees it wants next, of so many that nobody has taken."""

    def grow(self, trees: range) -> Generator[Part]:
        """The trees in order, on the host."""

    def interrupt(self) -> None:
        """Called from another thread, when its trees are no longer wanted. See also `check_cancelled`."""


class TreeScheduler:
    def __init__(self, trees: range) -> None:
        self._trees = trees
        self._changed = Condition()  # guards the rest
        self._waiting = [trees]  # in order, so that trees given back are taken first
        self._grown: dict[int, Part] = {}  # by their first tree
        self._error: BaseException | None = None
        self._is_over = False
        self._threads: dict[TreeWorker, Thread] = {}

    def parts(self, workers: Callable[[], Iterable[TreeWorker]]) -> Generator[Part]:
        """`workers` is asked often, and any new one is set to work."""
        first = self._trees.start
        try:
            while first < self._trees.stop:
                self._employ(workers())
                with self._changed:
                    if first not in self._grown and self._error is None:
                        self._changed.wait(WATCH_SECONDS)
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

    def _employ(self, workers: Iterable[TreeWorker]) -> None:
        for worker in workers:
            if worker not in self._threads:
                thread = Thread(target=self._drive, args=[worker], name="gpuforest grower", daemon=True)
                thread.start()
                self._threads[worker] = thread

    def _end(self, error: BaseException | None = None) -> None:
        with self._changed:
            if not self._is_over:
                self._is_over, self._error = True, error
            self._changed.notify_all()

    def _take(self, worker: TreeWorker) -> range | None:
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
