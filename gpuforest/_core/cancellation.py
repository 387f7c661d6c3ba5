"""Stops work on a thread that Ctrl-C cannot reach: one that drives a GPU, or a task on a Dask worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("gpuforest_is_unwanted", default=lambda: False)


class Cancelled(Exception):
    pass


@contextmanager
def cancel_when(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def check_cancelled() -> None:
    """Long work calls this between its steps."""
    if _is_cancelled.get()():
        raise Cancelled
