"""Checks the model that a tool is given, and that the rows given with it are the ones it was fitted on."""

from collections.abc import Mapping
from contextlib import closing
from inspect import signature
from typing import Any, NamedTuple

from gpuforest._core.types import Table, Targets
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend
from gpuforest.criteria.custom import SAVED_PREFIX
from gpuforest.data.arrays import to_host
from gpuforest.data.schema import Schema
from gpuforest.engine.bootstrap import BootstrapSamples, sampler_of
from gpuforest.engine.grow_context import why_cpu_only
from gpuforest.estimators.access import state_of
from gpuforest.fit.dispatch import start_trainer
from gpuforest.fit.groups import encode_groups
from gpuforest.fit.parameters import parse_bytes
from gpuforest.io.inputs import open_inputs
from gpuforest.tree.model_state import ModelState


class TrainingRows(NamedTuple):
    state: ModelState
    table: Table
    targets: Targets  # on the host
    backend: Backend
    hard: bool

    def draws(self) -> BootstrapSamples:
        """Call it inside a stage of the backend."""
        sampler = sampler_of(self.targets, self.state.tree_params, self.backend)
        return BootstrapSamples(self.backend, sampler, range(self.state.forest.n_trees))


def column_names(schema: Schema) -> tuple[str, ...]:
    return schema.names or tuple(f"x{column}" for column in range(schema.n_columns))


def bootstrapped_state_of(model: Any, tool: str) -> ModelState:
    state = state_of(model)
    if state.tree_params.n_draws is None or not hasattr(model, "n_estimators"):
        raise ValueError(
            f"{tool} needs a forest fitted with bootstrap=True: this {type(model).__name__} has no "
            "out-of-bag rows. Score it on rows that you held out."
        )
    if isinstance(criterion := getattr(model, "criterion", None), str) and criterion.startswith(SAVED_PREFIX):
        raise ValueError(
            f"{tool} needs your Criterion to check the training data, and a model file holds no code. "
            "In Python, give it back with model.set_params(criterion=...)."
        )
    return state


def training_rows(model: Any, X: Any, y: Any, more: Mapping[str, Any]) -> TrainingRows:
    """For a model that passed `bootstrapped_state_of`. `more` is what else its `fit` was given, by name.

    Bags are drawn by row number, so with other rows, or another order, drawn ones would pass for unseen.
    """
    if hasattr(X, "__dask_graph__"):
        raise TypeError("Out-of-bag tools take no Dask collection. Pass the files that it was read from.")
    state, parameters = model._require_fit(), model._checked_parameters() | {"bootstrap": True}
    given = signature(model.fit).bind(X, y, **more)
    given.apply_defaults()
    X, vectors = open_inputs(X, dict(list(given.arguments.items())[1:]))
    table = state.schema.encode(X, type(model).__name__)
    if table.n_rows != state.n_rows:
        raise _not_the_training_data(
            f"X has {table.n_rows:,} rows, and the model was fitted on {state.n_rows:,}"
        )
    _, targets = model._encode_targets(vectors, state.schema, table)
    if vectors.get("groups") is not None:
        targets = encode_groups(vectors["groups"], targets, parameters)
    limit = parse_bytes(parameters["memory_limit"])
    backend = select_backend(model.device, model.n_jobs, table.gpu).with_memory_limit(limit)
    device = "cpu" if why_cpu_only(targets) else backend.name
    settings = device, model.n_jobs, limit, parameters["scratch_dir"]
    with closing(start_trainer(table, targets, state.tree_params, *settings)) as trainer:
        if trainer.digest() != state.digest:
            raise _not_the_training_data(
                "a value or the order differs, or something that fit had is left out"
            )
    return TrainingRows(state, table, targets.with_arrays(to_host), backend, model._votes_hard())


def _not_the_training_data(reason: str) -> ValueError:
    return ValueError(
        "Out-of-bag results need the training rows in their order, with the same targets and any weights, "
        f"groups or exposures. These are not the same: {reason}."
    )
