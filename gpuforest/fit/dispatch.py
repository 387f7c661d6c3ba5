"""Sends a fit or a prediction to one device, several GPUs, or a Dask cluster."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from gpuforest._core.types import Table, Targets, TreeParams
from gpuforest.backends import named_gpus, select_backend, selected_devices
from gpuforest.distributed import client_for_files
from gpuforest.distributed.multi_gpu import MultiGpuTrainer
from gpuforest.engine.grow_context import why_cpu_only
from gpuforest.engine.trainer import DeviceTrainer, Resources, Trainer
from gpuforest.io.inputs import source_kind

Method = TypeVar("Method", bound=Callable[..., Any])


def start_trainer(table: Table, targets: Targets, tree_params: TreeParams, resources: Resources) -> Trainer:
    """Bin the table on the devices that `resources` names, and return their trainer."""
    named_gpus(resources.device)
    if reason := why_cpu_only(targets):
        if resources.device not in ("auto", "cpu"):
            raise ValueError(f'This fit cannot run on CUDA, because {reason}. Use device="auto" or "cpu".')
        resources = resources._replace(device="cpu")
    if hasattr(table, "client"):
        from gpuforest.distributed.cluster import ClusterTrainer

        return ClusterTrainer(cast(Any, table), targets, tree_params, resources)
    device, n_jobs, memory_limit, scratch_dir = resources
    devices = selected_devices(select_backend(device, n_jobs, table.gpu))
    if len(devices) > 1:
        return MultiGpuTrainer(table, targets, tree_params, devices, memory_limit, scratch_dir)
    return DeviceTrainer(table, targets, tree_params, devices[0], memory_limit, scratch_dir)


def rowwise(method: Method) -> Method:
    """Let a function of an estimator and `X`, with one result for each row, run on a Dask cluster.

    A Dask collection gives a lazy one, and inside `on_cluster` the workers read files. An argument named
    `exposure` is partitioned like `X`.
    """

    @wraps(method)
    def dispatch(model: Any, X: Any, *more: Any, **named: Any) -> Any:
        kind = source_kind(X)
        if kind == "memory" or (kind == "files" and client_for_files() is None):
            return method(model, X, *more, **named)
        from gpuforest.distributed.files import call_on_files
        from gpuforest.distributed.lazy import call_lazily

        given = inspect.signature(method).bind(model, X, *more, **named).arguments
        call = call_lazily if kind == "dask" else call_on_files
        return call(dispatch, model, X, dict(list(given.items())[2:]))

    return cast(Method, dispatch)
