"""Fits and predictions on several GPUs, or on a Dask cluster. Dask is imported only for the latter."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

__all__ = ["on_cluster"]

_client: ContextVar[Any] = ContextVar("gpuforest_client", default=None)


@contextmanager
def on_cluster(address: str | None = None) -> Iterator[Any]:
    """Within this context, have Dask workers read the files given to `fit` or `predict`, and do the work.

    Parameters
    ----------
    address : str, optional
        Address of a Dask scheduler. By default the current `distributed.Client` is used.

    Yields
    ------
    distributed.Client
        The client that is in use.

    Examples
    --------
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.distributed import on_cluster
    >>> with on_cluster("tcp://scheduler:8786"):  # doctest: +SKIP
    ...     model = RandomForestClassifier().fit("orders/", "returned")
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
    """Return the client of the enclosing `on_cluster`, or None."""
    return _client.get()
