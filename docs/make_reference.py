"""Writes estimators.md, the reference page, from the docstrings: `python docs/make_reference.py`."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import gpuforest
from gpuforest._core.docstrings import section_entries
from gpuforest.data.generated import higgs_shaped
from gpuforest.data.schema import Schema
from gpuforest.reporting import Description
from gpuforest.tree.view import TreeView

PAGE = Path(__file__).with_name("estimators.md")
_PACKAGES = ["", ".batch", ".criteria", ".distributed", ".export", ".inspection", ".plot"]
_TREES = [gpuforest.DecisionTreeClassifier, gpuforest.DecisionTreeRegressor, gpuforest.ModelTree]
_FORESTS = [gpuforest.RandomForestClassifier, gpuforest.RandomForestRegressor, gpuforest.ModelForest]
ESTIMATORS: list[Any] = [*_FORESTS, *_TREES]
# Short names for the sets of estimators that share an entry.
_FAMILIES = {
    "all": ESTIMATORS,
    "forests": _FORESTS,
    "single trees": _TREES,
    "classifiers": [_FORESTS[0], _TREES[0]],
    "regressors": [_FORESTS[1], _TREES[1]],
    "model trees and forests": [_FORESTS[2], _TREES[2]],
}
_INTRODUCTION = """\
# Reference

<!-- Generated from the docstrings by docs/make_reference.py. Edit those, and run it. -->

This page lists the estimators' [parameters](#parameters), [attributes](#attributes) and [methods](#methods),
and the other [functions and classes](#functions-and-classes). `help()` shows the same text, with examples.

The estimators follow scikit-learn's protocol, so they work in `Pipeline`, `cross_val_score` and
`GridSearchCV`. Any number of threads may predict with one at the same time.
"""


def public_objects() -> dict[str, Any]:
    """Return every public function and class but the estimators, by the name that users reach it by."""
    found: dict[Any, str] = {}
    for package in (import_module(f"gpuforest{suffix}") for suffix in _PACKAGES):
        for name in package.__all__:
            found.setdefault(getattr(package, name), f"{package.__name__}.{name}")
    found |= {higgs_shaped: "gpuforest.data.generated.higgs_shaped", Description: "model.describe()"}
    found |= {TreeView: "model.tree_", Schema: "model.schema_"}
    return {name: item for item, name in found.items() if item not in ESTIMATORS}


def public_methods(cls: type) -> dict[str, Callable]:
    """Return the public methods that gpuforest defines for a class."""
    members = {name: it for base in reversed(cls.__mro__) for name, it in vars(base).items()}
    # A method that only some models have is wrapped in a descriptor.
    functions = {name: getattr(it, "fn", it) for name, it in members.items() if not name.startswith("_")}
    return {
        name: function
        for name, function in functions.items()
        if inspect.isfunction(function) and function.__module__.startswith("gpuforest")
    }


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("``", "`").replace("|", "\\|")


def _code(text: str) -> str:
    return f"`{_cell(text).replace('`', '')}`" if text else ""


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def _family(classes: list[type]) -> str:
    names, rest = [], set(classes)
    for name, members in _FAMILIES.items():
        if rest >= set(members):
            names.append(name)
            rest -= set(members)
    return ", ".join(names + [f"`{cls.__name__}`" for cls in ESTIMATORS if cls in rest])


def _shared_table(title: str, header: list[str]) -> str:
    """Return a table with a row for each distinct entry of this section among the estimators."""
    owners = defaultdict(list)
    for cls in ESTIMATORS:
        for name, entry in section_entries(cls.__doc__, title).items():
            owners[name, *entry].append(cls)
    names, rows = list(dict.fromkeys(name for name, *_ in owners)), []
    previous = None
    for (name, kinds, text), classes in sorted(owners.items(), key=lambda item: names.index(item[0][0])):
        meaning = "The same." if previous == (name, text) else _cell(text)
        rows.append([f"`{name}`", _code(kinds), _family(classes), meaning])
        previous = name, text
    return _table(header, rows)


def _summary(item: Any) -> str:
    return re.split(r"\n\w[\w ]*\n---", inspect.getdoc(item) or "")[0].strip().replace("``", "`")


def _signature(name: str, function: Callable) -> str:
    signature = inspect.signature(function)
    bare = [it.replace(annotation=it.empty) for it in signature.parameters.values() if it.name != "self"]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}".replace("'", '"')


def _details(item: Any) -> Iterator[str]:
    yield _summary(item) + "\n"
    for title in ("Parameters", "Attributes", "Returns", "Yields", "Raises"):
        if entries := section_entries(item.__doc__, title).items():
            rows = [[_code(name), _code(kinds), _cell(text)] for name, (kinds, text) in entries]
            yield _table([title, "Type", "Meaning"], rows)


def _methods() -> Iterator[str]:
    owners = defaultdict(list)
    for cls in ESTIMATORS:
        for name, function in public_methods(cls).items():
            owners[name, function].append(cls)
    rows, arguments = [], dict[str, tuple[str, str]]()
    for (name, function), classes in sorted(owners.items(), key=lambda item: item[0][0]):
        returns = " ".join(
            f"{_code(kinds or name)}: {text}"
            for name, (kinds, text) in section_entries(function.__doc__, "Returns").items()
        )
        meaning = _cell(f"{_summary(function)} Returns {returns}" if returns else _summary(function))
        rows.append([f"`{_signature(name, function)}`", _family(classes), meaning])
        for argument, entry in section_entries(function.__doc__).items():
            arguments[argument] = entry if name == "fit" else arguments.get(argument, entry)
    yield _table(["Method", "Estimators", "Meaning"], rows)
    rows = [[f"`{name}`", _code(kinds), _cell(text)] for name, (kinds, text) in arguments.items()]
    yield _table(["Argument", "Type", "Meaning"], [row for row in rows if "*" not in row[0]])


def render() -> str:
    """Return the page."""
    parts = [
        _INTRODUCTION,
        _table(["Estimator", "Is"], [[f"`{cls.__name__}`", _cell(_summary(cls))] for cls in ESTIMATORS]),
        "## Parameters\n",
        _shared_table("Parameters", ["Parameter", "Type and default", "Estimators", "Meaning"]),
        "## Attributes\n",
        _shared_table("Attributes", ["Attribute", "Type", "Estimators", "Meaning"]),
        "## Methods\n",
        *_methods(),
        "## Functions and classes\n",
    ]
    for name, item in public_objects().items():
        parts += [f"### `{name}`\n", *_details(item)]
        methods = public_methods(item) if inspect.isclass(item) and item is not Schema else {}
        parts += [f"- `{_signature(*pair)}`: {_cell(_summary(pair[1]))}\n" for pair in methods.items()]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render())
