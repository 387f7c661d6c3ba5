"""Options made from the forests' own parameters, so that the two cannot drift apart."""

import argparse
import ast
from collections.abc import Collection
from typing import Any

import gpuforest

ESTIMATORS = {"classification": "RandomForestClassifier", "regression": "RandomForestRegressor"}

# The command sets these itself, or has no use for them.
_WITHOUT_OPTION = ("categorical_features", "verbose", "warm_start")


def add_parameter_arguments(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    group = parser.add_argument_group(
        "forest parameters",
        "As in Python: 3 is a count, 0.3 a share, and none is None.",
        argument_default=argparse.SUPPRESS,
    )
    for name, by_task in _defaults().items():
        if name in without:
            continue
        shown = {
            task: f"{value:.3g}" if isinstance(value, float) else str(value)
            for task, value in by_task.items()
        }
        if len(shown) == len(ESTIMATORS) and len(set(shown.values())) == 1:
            default = shown["regression"]
        else:
            default = ", ".join(f"{value} for {task}" for task, value in shown.items())
        settings: dict[str, Any] = {"type": _literal, "metavar": "VALUE"}
        if name == "scratch_dir":
            settings = {"metavar": "DIR"}
        if all(isinstance(value, bool) for value in by_task.values()):
            settings = {"action": argparse.BooleanOptionalAction}
        group.add_argument(_option(name), help=f"(default: {default})", **settings)


def given_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in _defaults() if name in arguments}


def make_estimator(task: str, parameters: dict[str, Any]) -> Any:
    model = getattr(gpuforest, ESTIMATORS[task])()
    if foreign := sorted(parameters.keys() - model.get_params().keys()):
        raise ValueError(f"{_option(foreign[0])} does not apply to {task}. To change the task, pass --task.")
    return model.set_params(**parameters)


def check_device(device: Any) -> None:
    """Refuse a device that is unknown or absent before any data is read."""
    from gpuforest.backends import select_backend

    try:
        select_backend(device, None)
    except RuntimeError as error:
        raise ValueError(str(error)) from error


def _defaults() -> dict[str, dict[str, Any]]:
    """For each parameter, its default in the tasks that have it."""
    defaults: dict[str, dict[str, Any]] = {}
    for task, class_name in ESTIMATORS.items():
        for name, value in getattr(gpuforest, class_name)().get_params().items():
            if name not in _WITHOUT_OPTION:
                defaults.setdefault(name, {})[task] = value
    return defaults


def _option(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def _literal(text: str) -> Any:
    """A number, a dict, None, or else the word itself. The estimator checks it."""
    try:
        return None if text.lower() == "none" else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
