"""The connection to a Dask cluster, and what a task knows of its worker."""

import pickle
import warnings
from typing import Any

import cloudpickle
from distributed import Client, Future, get_client, get_worker

from gpuforest.backends import count_threads, named_gpus, select_backend
from gpuforest.backends.interface import Backend


def current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "X is a Dask collection, but there is no distributed.Client to run it on. Start one with "
            "Client() or Client('tcp://scheduler:8786'), or pass X.compute() to work in this process."
        ) from None


def unpack(pickled: bytes) -> Any:
    return pickle.loads(pickled)


def send(client: Client, value: Any) -> Future:
    """Sends a large value once, for many tasks.

    It goes as a task and is not scattered, since Dask cannot restore scattered data when workers die. It goes
    as bytes, so that the scheduler neither searches nor opens it.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(unpack, cloudpickle.dumps(value), pure=False)


def worker_device(device: Any) -> str:
    """`device` as each worker takes it. dask-cuda shows a worker its own GPU as number 0."""
    if any(named_gpus(device)):
        raise ValueError(
            f'On a cluster each worker uses its own GPU, so device must be "auto", "cpu" or "cuda", '
            f"not {device!r}."
        )
    return device if device in ("auto", "cpu") else "cuda"


def worker_threads(n_jobs: int | None) -> int:
    """Tasks that run side by side draw on one pool of this many threads."""
    return count_threads(n_jobs, get_worker().state.nthreads)


def worker_backend(device: str, n_jobs: int | None = None) -> Backend:
    return select_backend(device, worker_threads(n_jobs))
