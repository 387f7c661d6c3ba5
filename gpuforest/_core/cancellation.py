"""Cooperative cancellation for threads that Ctrl-C cannot reach: GPU drivers and Dask tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("gpuforest_is_cancelled", default=lambda: False)


class Cancelled(Exception):
    """Raised inside work whose result is no longer wanted."""


@contextmanager
def cancel_when(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Within this block, make `check_cancelled` raise once `is_cancelled()` is true."""
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def check_cancelled() -> None:
    """Raise `Cancelled` if this thread's work has been cancelled. Long work calls it between steps."""
    if _is_cancelled.get()():
        raise Cancelled
