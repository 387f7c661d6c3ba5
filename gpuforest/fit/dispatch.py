"""Decides where a fit or a prediction runs. Dask is imported only for its own collections, or on request."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

from gpuforest._core.types import Table, Targets, TreeParams
from gpuforest.backends import named_gpus, select_backend, selected_devices
from gpuforest.data.schema import Schema, learn_schema
from gpuforest.distributed import client_for_files
from gpuforest.distributed.multi_gpu import MultiGpuTrainer
from gpuforest.engine.grow_context import why_cpu_only
from gpuforest.engine.trainer import DeviceTrainer, Trainer
from gpuforest.io.inputs import open_inputs
from gpuforest.io.options import is_on_file

Method = TypeVar("Method", bound=Callable[..., Any])


def _is_dask(data: Any) -> bool:
    return "dask" in sys.modules and hasattr(type(data), "__dask_graph__")


def _readers_of(X: Any) -> Any:
    """The client whose workers read X, if it is in files and this is within `on_cluster`."""
    client = client_for_files()
    return client if client is not None and is_on_file(X) else None


def learn_table(
    X: Any, vectors: Mapping[str, Any], categorical_features: Any
) -> tuple[Schema, Table, dict[str, Any]]:
    """`vectors` holds y and what else `fit` takes for each row. They come back in this process's memory."""
    if _is_dask(X):
        from gpuforest.distributed.inputs import learn_collection

        return learn_collection(X, vectors, categorical_features)
    vectors = {name: vector.compute() if _is_dask(vector) else vector for name, vector in vectors.items()}
    X, vectors = open_inputs(X, vectors)
    if client := _readers_of(X):
        from gpuforest.distributed.files import learn_on_workers

        return (*learn_on_workers(client, X, categorical_features), vectors)
    return (*learn_schema(X, categorical_features), vectors)


def _device_for(targets: Targets, device: Any) -> Any:
    named_gpus(device)
    if (reason := why_cpu_only(targets)) is None:
        return device
    if device not in ("auto", "cpu"):
        raise ValueError(f'This fit cannot run on CUDA, because {reason}. Use device="auto" or "cpu".')
    return "cpu"


def start_trainer(
    table: Table,
    targets: Targets,
    tree_params: TreeParams,
    device: Any,
    n_jobs: int | None,
    memory_limit: int | None,
    scratch_dir: str | None,
) -> Trainer:
    device = _device_for(targets, device)
    if hasattr(table, "client"):
        from gpuforest.distributed.cluster import ClusterTrainer
        from gpuforest.distributed.worker_state import Settings

        settings = Settings(device, n_jobs, memory_limit, scratch_dir)
        return ClusterTrainer(cast(Any, table), targets, tree_params, settings)
    devices = selected_devices(select_backend(device, n_jobs, table.gpu))
    if len(devices) > 1:
        return MultiGpuTrainer(table, targets, tree_params, devices, memory_limit, scratch_dir)
    return DeviceTrainer(table, targets, tree_params, devices[0], memory_limit, scratch_dir)


def rowwise(method: Method) -> Method:
    """Marks a function of an estimator and X, whose result has a line for each row of X.

    Given a Dask collection, it returns one. An argument named `exposure` is divided as X is.
    """

    @wraps(method)
    def placed(model: Any, X: Any, *more: Any, **named: Any) -> Any:
        if not (client := _readers_of(X)) and not _is_dask(X):
            return method(model, X, *more, **named)
        from gpuforest.distributed.files import call_on_files
        from gpuforest.distributed.lazy import call_lazily

        given = inspect.signature(method).bind(model, X, *more, **named).arguments
        arguments = dict(list(given.items())[2:])
        if client:
            return call_on_files(client, placed, model, X, arguments)
        return call_lazily(placed, model, X, arguments)

    return cast(Method, placed)
