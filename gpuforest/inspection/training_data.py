"""Checks the model that an out-of-bag tool is given, and that the rows are those it was fitted on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuforest._core.types import Table, Targets
from gpuforest.backends.interface import Backend
from gpuforest.criteria.custom import SAVED_PREFIX
from gpuforest.data.arrays import to_host
from gpuforest.data.schema import Schema
from gpuforest.engine.bootstrap import BootstrapSamples, sampler_of
from gpuforest.estimators.access import backend_for, fit_spec, fit_vectors, votes_hard
from gpuforest.fit.comparison import ChangedFit
from gpuforest.fit.driver import Fit
from gpuforest.io.inputs import source_kind
from gpuforest.tree.model_state import ModelState, state_of


class TrainingRows(NamedTuple):
    """A fitted forest with its training data."""

    state: ModelState
    table: Table
    targets: Targets  # on the host
    backend: Backend
    hard: bool

    def draws(self) -> BootstrapSamples:
        """Return the bootstrap samples of all the trees. Call it inside a stage of the backend."""
        sampler = sampler_of(self.targets, self.state.tree_params, self.backend)
        return BootstrapSamples(self.backend, sampler, range(self.state.forest.n_trees))


def column_names(schema: Schema) -> tuple[str, ...]:
    return schema.names or tuple(f"x{column}" for column in range(schema.n_columns))


def bootstrapped_state_of(model: Any, tool: str) -> ModelState:
    """Return the model's state, or raise a ValueError that names `tool` if it has no out-of-bag rows."""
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
    """Open the training data of a model that passed `bootstrapped_state_of`, and check that it is the same.

    `more` has the other arguments of its `fit`. Rows are drawn by number, so with other rows, or in another
    order, in-bag rows would pass for out-of-bag ones.
    """
    if source_kind(X) == "dask":
        raise TypeError("Out-of-bag tools take no Dask collection. Pass the files that it was read from.")
    state, spec = state_of(model), fit_spec(model)
    spec = spec._replace(parameters={**spec.parameters, "bootstrap": True})  # it may have been set since
    try:
        fit = Fit(spec, X, fit_vectors(model, y, **more), state, replay=True)
    except ChangedFit as error:
        raise ValueError(
            "Out-of-bag results need the training rows in their order, with the same targets and any "
            f"weights, groups or exposures. These are not the same: there is a change in {error.args[0][0]}."
        ) from None
    fit.close()
    targets = fit.targets.with_arrays(to_host)
    return TrainingRows(state, fit.table, targets, backend_for(model, fit.table), votes_hard(model))
