"""Random forests for very large tables, on CUDA GPUs and CPUs, with one forest from one seed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuforest._old_pickles import register_former_modules

if TYPE_CHECKING:
    from gpuforest.backends.interface import DoesNotFit
    from gpuforest.estimators import (
        Criterion,
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        ModelFileError,
        ModelForest,
        ModelTree,
        RandomForestClassifier,
        RandomForestRegressor,
        load,
    )
    from gpuforest.io.options import Files
    from gpuforest.reporting import export_text

__version__ = "0.2.0"
__all__ = [
    "Criterion",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "DoesNotFit",
    "Files",
    "ModelFileError",
    "ModelForest",
    "ModelTree",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "export_text",
    "load",
]

# Where each name lives, if not among the estimators.
_HOMES = {"DoesNotFit": "backends.interface", "Files": "io.options", "export_text": "reporting"}
_MODULES = ("batch", "criteria", "export", "inspection", "plot")

register_former_modules()


def __getattr__(name: str) -> Any:
    # scikit-learn and Numba are slow to import, and `gpuforest --help` needs neither.
    if name in __all__:
        return getattr(import_module(f"gpuforest.{_HOMES.get(name, 'estimators')}"), name)
    if name in _MODULES:
        return import_module(f"gpuforest.{name}")
    raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
