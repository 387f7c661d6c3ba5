"""Fits and predictions on several GPUs, or on a Dask cluster. Dask is imported only for the latter."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

__all__ = ["on_cluster"]

_client: ContextVar[Any] = ContextVar("gpuforest_client", default=None)


@contextmanager
def on_cluster(address: str | None = None) -> Iterator[Any]:
    """Within it, Dask workers read the files that are given to `fit` or `predict`, and do the work.

    It connects to the scheduler at `address`, or else takes the current client, and yields the client.
    """
    try:
        from distributed import Client

        from gpuforest.distributed.client import current_client
    except ImportError as error:
        raise ValueError(f"A cluster needs gpuforest's extra dask ({error}).") from error
    with ExitStack() as stack:
        client = current_client() if address is None else stack.enter_context(Client(address))
        stack.callback(_client.reset, _client.set(client))
        yield client


def client_for_files() -> Any:
    """None, unless this is within `on_cluster`."""
    return _client.get()
