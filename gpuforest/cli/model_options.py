"""Options made from the forests' own parameters, so that the two cannot drift apart."""

import argparse
import ast
from collections.abc import Collection
from typing import Any

import gpuforest
from gpuforest.cli.parsing import column_names

ESTIMATORS = {"classification": "RandomForestClassifier", "regression": "RandomForestRegressor"}
# Each model in the leaves, with the task that says how its target is read.
MODEL_TASKS = {"linear": "regression", "logistic": "classification", "survival": "regression"}
MODEL_PARAMETERS = ("model", "regressors", "split_features", "leaf_penalty")
_KINDS = ESTIMATORS | {"--model": "ModelForest"}

_COLUMNS = {"type": column_names, "action": "extend", "metavar": "COLS"}
# The options that are not any Python value.
_SPECIAL: dict[str, dict[str, Any]] = {
    "model": {"choices": list(MODEL_TASKS), "help": "fit this model in each leaf (default: a constant)"},
    "regressors": {**_COLUMNS, "help": "the columns of the leaves' model, separated by commas"},
    "split_features": {**_COLUMNS, "help": "with --model: the columns to split on (default: all)"},
    "scratch_dir": {"metavar": "DIR", "help": "for a binned table that does not fit in memory"},
}
# The command sets these itself, or has no use for them.
_WITHOUT_OPTION = ("categorical_features", "verbose", "warm_start")


def add_parameter_arguments(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    group = parser.add_argument_group(
        "forest parameters",
        "As in Python: 3 is a count, 0.3 a share, and none is None.",
        argument_default=argparse.SUPPRESS,
    )
    for name, by_kind in _defaults().items():
        if name in without:
            continue
        settings: dict[str, Any] = {"type": _literal, "metavar": "VALUE"}
        if all(isinstance(value, bool) for value in by_kind.values()):
            settings = {"action": argparse.BooleanOptionalAction}
        settings["help"] = f"(default: {_describe(by_kind)})"
        group.add_argument(_option(name), **_SPECIAL.get(name, settings))


def _describe(by_kind: dict[str, Any]) -> str:
    kinds_by_default: dict[str, list[str]] = {}
    for kind, value in by_kind.items():
        kinds_by_default.setdefault(f"{value:.3g}" if isinstance(value, float) else str(value), []).append(
            kind
        )
    return ", ".join(
        default if len(kinds) == len(_KINDS) else f"{default} for {' and '.join(kinds)}"
        for default, kinds in kinds_by_default.items()
    )


def given_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in _defaults() if name in arguments}


def make_estimator(task: str, parameters: dict[str, Any]) -> Any:
    kind = "--model" if "model" in parameters else task
    model = getattr(gpuforest, _KINDS[kind])()
    if foreign := sorted(parameters.keys() - model.get_params().keys()):
        if foreign[0] in MODEL_PARAMETERS:
            raise ValueError(f"{_option(foreign[0])} needs --model.")
        advice = "" if "model" in parameters else " To change the task, pass --task."
        raise ValueError(f"{_option(foreign[0])} does not apply to {kind}.{advice}")
    return model.set_params(**parameters)


def check_device(device: Any) -> None:
    """Refuse a device that is unknown or absent before any data is read."""
    from gpuforest.backends import select_backend
    from gpuforest.distributed import client_for_files

    if client_for_files():  # the GPUs are the workers'
        from gpuforest.distributed.client import worker_device

        worker_device(device)
        return
    try:
        select_backend(device, None)
    except RuntimeError as error:
        raise ValueError(str(error)) from error


def _defaults() -> dict[str, dict[str, Any]]:
    """For each parameter, its default in the kinds of forest that have it."""
    defaults: dict[str, dict[str, Any]] = {}
    for kind, class_name in _KINDS.items():
        for name, value in getattr(gpuforest, class_name)().get_params().items():
            if name not in _WITHOUT_OPTION:
                defaults.setdefault(name, {})[kind] = value
    return defaults


def _option(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def _literal(text: str) -> Any:
    """A number, a dict, None, or else the word itself. The estimator checks it."""
    try:
        return None if text.lower() == "none" else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
