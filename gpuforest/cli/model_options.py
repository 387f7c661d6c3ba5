"""Command-line options for the forests' parameters, generated from their signatures and docstrings."""

import argparse
import ast
from collections.abc import Collection
from typing import Any

import gpuforest
from gpuforest._core.docstrings import section_entries
from gpuforest.cli.parsing import column_names

ESTIMATORS = {"classification": "RandomForestClassifier", "regression": "RandomForestRegressor"}
# Each leaf model, with the task that decides how its target is read.
MODEL_TASKS = {"linear": "regression", "logistic": "classification", "survival": "regression"}
MODEL_PARAMETERS = ("model", "regressors", "split_features", "leaf_penalty")
_KINDS = ESTIMATORS | {"--model": "ModelForest"}

_COLUMNS = {"type": column_names, "action": "extend", "metavar": "COLS"}
# The options whose values are not read as Python literals.
_SPECIAL: dict[str, dict[str, Any]] = {
    "model": {"choices": list(MODEL_TASKS)},
    "regressors": _COLUMNS,
    "split_features": _COLUMNS,
    "scratch_dir": {"metavar": "DIR"},
}
# The command sets these itself, or has no use for them.
_WITHOUT_OPTION = ("categorical_features", "verbose", "warm_start")


def add_parameter_arguments(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    """Add an option for each of the forests' parameters, with its help taken from their docstrings."""
    syntax = (
        "Values are written as in Python, where words need no quotes: 3 is a count, 0.3 a fraction, and "
        "none is None. A dict goes in shell quotes, as in --class-weight '{\"fraud\": 10}'. COLS are column "
        "names separated by commas. Without --model, leaves are constants."
    )
    group = parser.add_argument_group("forest parameters", syntax, argument_default=argparse.SUPPRESS)
    docs = {kind: section_entries(getattr(gpuforest, name).__doc__) for kind, name in _KINDS.items()}
    for name, defaults in _defaults().items():
        if name in without:
            continue
        settings: dict[str, Any] = {"type": _literal, "metavar": "VALUE"}
        if is_flag := all(isinstance(value, bool) for value in defaults.values()):
            settings = {"action": argparse.BooleanOptionalAction}
        entries = {kind: docs[kind].get(name, ("", "")) for kind in defaults}
        help_text = _help(entries, has_value=not is_flag).replace("`", "").replace("%", "%%")
        group.add_argument(_option(name), **_SPECIAL.get(name, settings), help=help_text)


def _help(entries: dict[str, tuple[str, str]], has_value: bool) -> str:
    """Return a parameter's help, from the type line and description that each kind of forest has for it."""
    meanings, defaults = {}, {}
    for kind, (type_line, text) in entries.items():
        types, _, defaults[kind] = type_line.partition(", default=")
        meanings[kind] = f"{text} Takes {types}." if has_value else text
    return f"{_by_kind(meanings, '[{1}] {0}', ' ')} (default: {_by_kind(defaults, '{0} for {1}', ', ')})"


def _by_kind(texts: dict[str, str], template: str, separator: str) -> str:
    """Join the distinct texts, each formatted with the kinds of forest that have it, unless all do."""
    kinds_of = {text: [kind for kind in texts if texts[kind] == text] for text in texts.values()}
    return separator.join(
        text if len(kinds) == len(_KINDS) else template.format(text, " and ".join(kinds))
        for text, kinds in kinds_of.items()
    )


def given_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in _defaults() if name in arguments}


def make_estimator(task: str, parameters: dict[str, Any]) -> Any:
    """Return the forest for this task, or a ValueError if a parameter does not apply to it."""
    kind = "--model" if "model" in parameters else task
    model = getattr(gpuforest, _KINDS[kind])()
    if foreign := sorted(parameters.keys() - model.get_params().keys()):
        if foreign[0] in MODEL_PARAMETERS:
            raise ValueError(f"{_option(foreign[0])} needs --model.")
        advice = "" if "model" in parameters else " To change the task, pass --task."
        raise ValueError(f"{_option(foreign[0])} does not apply to {kind}.{advice}")
    return model.set_params(**parameters)


def check_device(device: Any) -> None:
    """Raise a ValueError for a device that is unknown or absent, before any data is read."""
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
    """Return each parameter's default in each kind of forest that has it."""
    defaults: dict[str, dict[str, Any]] = {}
    for kind, class_name in _KINDS.items():
        for name, value in getattr(gpuforest, class_name)().get_params().items():
            if name not in _WITHOUT_OPTION:
                defaults.setdefault(name, {})[kind] = value
    return defaults


def _option(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def _literal(text: str) -> Any:
    """Return a number, a dict or None, or else the word itself. The estimator checks the value."""
    try:
        return None if text.lower() == "none" else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
