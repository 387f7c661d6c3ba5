"""Takes a user's Python functions as they are at this moment: their identity, and copies for the kernels."""

import sys
from collections.abc import Callable, Iterator
from numbers import Number
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from gpuforest.criteria import functions
from gpuforest_kernels._numba.compiling import device_function


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _globals_of(function: Any) -> dict[str, Any]:
    names = {name for code in _codes(function.__code__) for name in code.co_names}
    return {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}


def _is_users(value: Any) -> bool:
    """Numba has its own versions of NumPy's functions."""
    return isinstance(value, FunctionType) and not str(value.__module__).startswith("numpy")


def identity_of(value: Any) -> Any:
    """Changes when a function's code does, or a number or a function that it uses."""
    if isinstance(value, FunctionType) and value in functions.COMPILED:
        return value.__name__
    if _is_users(value):
        codes = [
            (
                code.co_code,
                code.co_names,
                [item for item in code.co_consts if isinstance(item, Number | tuple)],
            )
            for code in _codes(value.__code__)
        ]
        used = [*_globals_of(value).values(), *(cell.cell_contents for cell in value.__closure__ or ())]
        return codes, [identity_of(item) for item in (*used, *(value.__defaults__ or ()))]
    if isinstance(value, np.ndarray):
        return value.tolist()
    return repr(value) if isinstance(value, Number | tuple) else getattr(value, "__name__", None)


def _for_kernels(value: Any) -> Any:
    if isinstance(value, ModuleType) and value.__name__ in ("gpuforest", __package__):
        # So that `criteria.log` and `gpuforest.criteria.log` work as `log` does.
        module = sys.modules.setdefault(f"{__name__}.arithmetic", ModuleType(f"{__name__}.arithmetic"))
        vars(module).update(
            {plain.__name__: own for plain, own in functions.COMPILED.items()}, criteria=module
        )
        return module
    if not _is_users(value):
        return value
    return functions.COMPILED.get(value) or compiled(value)


def compiled(function: Any) -> Callable:
    """A copy that kernels can call. So are the plain functions that it calls."""
    names = {name: _for_kernels(value) for name, value in _globals_of(function).items()}
    closure = tuple(CellType(_for_kernels(cell.cell_contents)) for cell in function.__closure__ or ())
    names["__name__"] = __name__
    return device_function(
        FunctionType(function.__code__, names, function.__name__, function.__defaults__, closure)
    )
