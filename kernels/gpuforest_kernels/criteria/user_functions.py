"""Turns a user's Python functions into device functions."""

from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from .._numba.compiling import device_function
from . import user_arithmetic

_ARITHMETIC_MODULE = "gpuforest.criteria.functions"


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, then the code of every function that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def globals_of(function: Any) -> dict[str, Any]:
    """Return the globals that `function` names, sorted by name."""
    names = {name for code in code_objects(function.__code__) for name in code.co_names}
    return {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}


def is_our_arithmetic(value: Any) -> bool:
    """True for `log`, `exp` and `product` of `gpuforest.criteria`."""
    return isinstance(value, FunctionType) and value.__globals__.get("__name__") == _ARITHMETIC_MODULE


def needs_compiling(value: Any) -> bool:
    """True for a plain Python function, unless it is NumPy's: Numba has its own versions of those."""
    return isinstance(value, FunctionType) and not str(value.__module__).startswith("numpy")


def _for_kernels(value: Any) -> Any:
    """Return what compiled code should see in place of a value that a user's function refers to."""
    if isinstance(value, ModuleType) and value.__name__ in ("gpuforest", "gpuforest.criteria"):
        return user_arithmetic
    if is_our_arithmetic(value):
        return getattr(user_arithmetic, value.__name__)
    return compiled(value) if needs_compiling(value) else value


def compiled(function: Any) -> Callable:
    """Return a copy of `function` that kernels can call, bound to what it refers to at this moment."""
    names = {name: _for_kernels(value) for name, value in globals_of(function).items()}
    names["__name__"] = __name__
    closure = tuple(CellType(_for_kernels(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, closure)
    return device_function(copy)
