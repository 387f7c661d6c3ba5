"""Decides where a fit or a prediction runs."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from gpuforest.backends import select_backend
from gpuforest.data.inputs import open_inputs
from gpuforest.data.schema import Schema, learn_schema
from gpuforest.problem import Growth, Table, Targets
from gpuforest.training import Trainer, Training

Method = TypeVar("Method", bound=Callable[..., Any])


def learn_table(
    X: Any, vectors: Mapping[str, Any], categorical_features: Any
) -> tuple[Schema, Table, dict[str, Any]]:
    """`vectors` holds y and what else `fit` takes for each row. They come back in this process's memory."""
    X, vectors = open_inputs(X, vectors)
    return (*learn_schema(X, categorical_features), vectors)


def start_training(
    table: Table,
    targets: Targets,
    growth: Growth,
    device: Any,
    n_jobs: int | None,
    memory_limit: int | None,
    scratch_dir: str | None,
) -> Trainer:
    backend = select_backend(device, n_jobs, table.gpu)
    return Training(table, targets, growth, backend, memory_limit, scratch_dir)


def by_partition(method: Method) -> Method:
    """Marks an estimator's method whose result has a line for each row of X."""
    return method
