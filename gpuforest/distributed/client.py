"""The connection to a Dask cluster."""

import pickle
import warnings
from typing import Any

import cloudpickle
from distributed import Client, Future, get_client

from gpuforest.backends import named_gpus


def current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "There is no distributed.Client, which Dask collections and on_cluster() need. Start one with "
            "Client() or Client('tcp://scheduler:8786'), or pass X.compute() to work in this process."
        ) from None


def unpack(pickled: bytes) -> Any:
    return pickle.loads(pickled)


def send(client: Client, value: Any) -> Future:
    """Send a large value to the cluster once, for many tasks.

    It goes as a task and is not scattered, since Dask cannot restore scattered data when workers die. It goes
    as bytes, so that the scheduler neither searches nor opens it.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(unpack, cloudpickle.dumps(value), pure=False)


def worker_device(device: Any) -> str:
    """Return `device` as each worker takes it. dask-cuda shows a worker its own GPU as number 0."""
    if any(named_gpus(device)) or device == "cuda:all":
        raise ValueError(
            f'On a cluster each worker uses its own GPU, so device must be "auto", "cpu" or "cuda", '
            f"not {device!r}."
        )
    return device if device in ("auto", "cpu") else "cuda"
