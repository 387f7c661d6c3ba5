"""Opens the pickles of version 0.2.0, which name internal classes in modules that have since moved."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# Each former module, with the names that pickles take from it, and where those are now.
_MOVED = {
    "fitted": {"Fitted": "_old_pickles:Fields"},
    "forest": {"Forest": "tree.forest:Forest", "PerTree": "tree.forest:PerTree"},
    "problem": {
        "FastStats": "_core.types:FastStats",
        "Growth": "_core.types:TreeParams",
        "Leaves": "_core.types:LeafSpec",
    },
    "data.files": {"Files": "io.options:Files"},
    "estimators.models": {name: f"estimators:{name}" for name in ("ModelForest", "ModelTree")},
    "looking": {},
    "looking.description": {"Description": "reporting.description:Description"},
    "looking.sections": {"Section": "reporting.sections:Section"},
    "structure": {},
    "structure.tree_view": {"TreeView": "_old_pickles:TreeViewFields"},
}


class Fields:
    """Receives the attributes of a pickled object whose class has changed."""


class TreeViewFields:
    """Turns itself into the view of the tree that a pickled `tree_` held."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        make_view = _find("backends.cpu.node_stats:tree_view")
        view = make_view(old["_tree"], old["_schema"], old["_criterion"], old["_root_weight"])
        self.__class__, self.__dict__ = type(view), vars(view)


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if place := _MOVED[self.__name__.removeprefix("gpuforest.")].get(name):
            return _find(place)
        raise AttributeError(name)


def _find(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(f"gpuforest.{module}"), name)


def register_former_modules() -> None:
    """Let `pickle` import the former modules. It imports the package first, which calls this."""
    sys.modules.update({f"gpuforest.{name}": _FormerModule(f"gpuforest.{name}") for name in _MOVED})


def migrate_state(old: Fields) -> Any:
    """Return the `ModelState` for a pickled estimator's `_fitted` attribute."""
    fields = {"tree_params" if name == "growth" else name: value for name, value in vars(old).items()}
    if "output_names" not in fields:
        raise ValueError(
            "This pickle is from gpuforest 0.1. Open it with version 0.1 or 0.2, and call save()."
        )
    return _find("tree.model_state:ModelState")(**fields)
