"""Random forests for very large tables, on CUDA GPUs and CPUs, with one forest from one seed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

__all__ = [
    "Criterion",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ModelFileError",
    "ModelForest",
    "ModelTree",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
]


def __getattr__(name: str) -> Any:
    # scikit-learn and Numba are slow to import, and `gpuforest --help` needs neither.
    if name in __all__:
        return getattr(import_module("gpuforest.estimators"), name)
    raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
