"""Stops work on a thread that Ctrl-C cannot reach: one that drives a GPU, or a task on a Dask worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_unwanted: ContextVar[Callable[[], bool]] = ContextVar("gpuforest_is_unwanted", default=lambda: False)


class Stopped(Exception):
    pass


@contextmanager
def stopping_when(is_unwanted: Callable[[], bool]) -> Iterator[None]:
    token = _is_unwanted.set(is_unwanted)
    try:
        yield
    finally:
        _is_unwanted.reset(token)


def stop_if_unwanted() -> None:
    """Long work calls this between its steps."""
    if _is_unwanted.get()():
        raise Stopped
