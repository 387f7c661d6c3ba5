"""Decorators that let compiled code, on either device, call plain functions and named tuples' methods."""

from collections.abc import Callable
from inspect import isfunction, signature
from types import ModuleType
from typing import Any, TypeVar

from numba import extending, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing import templates

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


class _InlinedLibrary(JITCodeLibrary):
    """A code library that skips optimisation and emits no machine code, as its callers link it in.

    Numba would optimise and emit a function again at each depth of calls, which takes two thirds of the time
    to compile.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration and function.linkage.name != "internal":
                    function.linkage = linkage


class _InliningCompiler(Compiler):
    """Numba's compiler, writing into an `_InlinedLibrary`."""

    def __init__(self, typing: Any, target: Any, _: Any, *more: Any) -> None:
        super().__init__(typing, target, _InlinedLibrary(target.codegen(), "device_function"), *more)


# Division checks and reference counts (`_nrt`) would cost more than the work on a small node.
KERNEL_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_OPTIONS = KERNEL_OPTIONS | {"_nrt": False, "forceinline": True, "pipeline_class": _InliningCompiler}
_methods: dict[str, Any] = {}  # for each method name, the first function that had it
_compilers = [(extending, templates)]


def device_function(function: Function) -> Function:
    """Let compiled code on either device call `function`, inlined. It cannot allocate arrays."""
    return extending.register_jitable(**_OPTIONS)(function)


def device_subroutine(function: Function) -> Function:
    """Like `device_function` without forced inlining: for a long function with many callers.

    A copy for each caller would take long to compile.
    """
    return extending.register_jitable(**_OPTIONS | {"forceinline": False})(function)


def _declare_method(model: Any, compiler: tuple[ModuleType, ModuleType]) -> None:
    """Declare a method with the name and signature of `model`, for all named tuples that define one.

    This is Numba's `overload_method`, except that it does not hide a field of that name in other named
    tuples.
    """
    extension, typing = compiler
    name, options = model.__name__, {"jit_options": _OPTIONS, "strict": False}

    def implementation(self: Any, *arguments: Any) -> Any:
        return getattr(self.instance_class, name)

    implementation.__signature__ = signature(model)  # type: ignore[attr-defined]
    template = typing.make_overload_method_template(
        types.BaseNamedTuple, name, implementation, "never", **options
    )
    resolve = template._resolve
    template._resolve = lambda self, owner, attribute: (
        resolve(self, owner, attribute) if isfunction(getattr(owner.instance_class, name, None)) else None
    )
    typing.infer_getattr(template)
    extension.overload(implementation, **options)(implementation)


def with_methods(named_tuple: Class) -> Class:
    """Let compiled code call a named tuple's public methods. Its class picks them at compile time.

    The tuple needs at least one field. Methods of one name take equally many arguments in every class.
    """
    for name, member in vars(named_tuple).items():
        if isfunction(member) and not name.startswith("_") and name not in _methods:
            _methods[name] = member
            for compiler in _compilers:
                _declare_method(member, compiler)
    return named_tuple


def with_functions(*functions: Callable[..., Any]) -> Callable[[Class], Class]:
    """Return a class decorator that adds `functions` as methods. A named tuple cannot inherit them."""

    def attach(named_tuple: Class) -> Class:
        for function in functions:
            setattr(named_tuple, function.__name__, function)
        return named_tuple

    return attach


def share_methods_with(extension: ModuleType, typing: ModuleType) -> None:
    """Declare all methods, present and future, to another compiler, given its `extending` and `templates`."""
    _compilers.append((extension, typing))
    for method in _methods.values():
        _declare_method(method, (extension, typing))
