"""What batch jobs, inspection, export and reports need of an estimator, beyond its public methods."""

import inspect
from typing import Any

import numpy as np

from gpuforest._core.types import Table
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend
from gpuforest.fit.driver import FitResult, FitSpec
from gpuforest.fit.parameters import check, parse_bytes
from gpuforest.fit.scoring import default_metric, score_out_of_bag
from gpuforest.fit.tables import open_table
from gpuforest.io.inputs import Vectors
from gpuforest.model_file import SavedModel
from gpuforest.tree.forest import Forest
from gpuforest.tree.model_state import ModelState, state_of

# Attributes that are computed on first use.
CACHED = ("estimators_", "event_times_", "feature_importances_", "tree_")
# Attributes with an entry for each training row, which model files leave out.
OOB_PREDICTIONS = ("oob_decision_function_", "oob_prediction_")
# Attributes that only some fits set.
_OPTIONAL = ("classes_", "n_classes_", "feature_names_in_", "oob_score_", "oob_metric_", *OOB_PREDICTIONS)


def fit_spec(model: Any) -> FitSpec:
    """Check the estimator's parameters, and return what the driver needs in order to fit it."""
    name, parameters = type(model).__name__, model.get_params(deep=False)
    check(name, parameters, model._rules)
    return FitSpec(name, parameters, model._encode_targets)


def fit_vectors(model: Any, y: Any, **more: Any) -> Vectors:
    """Return the arguments of `model.fit` after `X`, by name, with the same defaults and errors."""
    given = inspect.signature(model.fit).bind(None, y, **more)
    given.apply_defaults()
    return dict(list(given.arguments.items())[1:])


def prediction_inputs(model: Any, X: Any) -> tuple[Forest, Table, Backend]:
    """Return the forest, the encoded rows and the backend, as `engine.prediction` takes them."""
    state = state_of(model)
    table = open_table(X, schema=state.schema, estimator_name=type(model).__name__).table
    return state.forest, table, backend_for(model, table)


def backend_for(model: Any, table: Table) -> Backend:
    """Return the backend on which the estimator predicts for this table."""
    backend = select_backend(model.device, model.n_jobs, table.gpu)
    return backend.with_memory_limit(parse_bytes(model.memory_limit))


def votes_hard(model: Any) -> bool:
    """True if each tree votes for one class. `voting` may have been set since the fit, so it is checked."""
    if (voting := getattr(model, "voting", "soft")) != "soft":
        check(type(model).__name__, {"voting": voting}, model._rules)
    return voting == "hard"


def public_class(model: Any) -> Any:
    """Return the estimator's class, or for a user's subclass the gpuforest class that it extends."""
    return next(cls for cls in type(model).__mro__ if cls.__module__ == "gpuforest")


def saved_model(model: Any, state: ModelState) -> SavedModel:
    """Return what a model file holds for this state."""
    kind, parameters = public_class(model), fit_spec(model).parameters
    kept = {name: parameters[name] for name in kind().get_params() if name in parameters}
    return SavedModel(kind.__name__, kept, state)


def set_fitted(model: Any, result: FitResult) -> None:
    """Replace all the estimator's fitted attributes in one step, scoring any out-of-bag votes first."""
    state, votes, targets = result
    learned: dict[str, Any] = {}
    if votes and targets:
        scorer = model.oob_score if callable(model.oob_score) else None
        state, predictions = score_out_of_bag(state, votes, targets, scorer)
        learned["oob_prediction_" if state.classes is None else "oob_decision_function_"] = predictions
    kept = {name: value for name, value in vars(model).items() if name not in CACHED + _OPTIONAL}
    model.__dict__ = kept | learned | fitted_attributes(state)


def fitted_attributes(state: ModelState) -> dict[str, Any]:
    """Return the attributes of an estimator that follow from its state."""
    schema = state.schema
    learned: dict[str, Any] = {
        "_state": state,
        "forest_": state.forest,
        "schema_": schema,
        "seed_": state.tree_params.seed,
        "device_": state.device,
        "fast_stats_": state.fast_stats._asdict(),
        "stage_seconds_": state.stage_seconds,
        "target_name_": state.target_name,
        "target_names_": state.output_names and list(map(str, state.output_names)),
        "n_features_in_": schema.n_columns,
        "n_outputs_": 1 if state.forest.n_classes else state.forest.width,
        "max_features_": state.tree_params.max_features,
        "is_categorical_": schema.is_categorical if schema.is_categorical.any() else None,
    }
    if schema.names is not None:
        learned["feature_names_in_"] = np.array(schema.names, dtype=object)
    if state.classes is not None:
        learned |= {"classes_": state.classes, "n_classes_": len(state.classes)}
    if state.oob_score is not None:
        learned |= {"oob_score_": state.oob_score, "oob_metric_": state.oob_metric or default_metric(state)}
    return learned
