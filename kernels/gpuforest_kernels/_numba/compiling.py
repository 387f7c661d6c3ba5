"""How plain functions and named tuples become code for both devices."""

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
    """Code that is only ever inlined. Numba would optimise it and emit it again at each level of calls, which
    takes two thirds of the time to compile."""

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
    def __init__(self, typing: Any, target: Any, _: Any, *more: Any) -> None:
        super().__init__(typing, target, _InlinedLibrary(target.codegen(), "rule"), *more)


# Reference counts and division checks would cost more than the work on a small node.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "forceinline": True,
    "pipeline_class": _InliningCompiler,
}
_methods: dict[str, Any] = {}
_compilers = [(extending, templates)]


def device_function(function: Function) -> Function:
    """Lets compiled code on either device call `function`. The call is inlined."""
    return extending.register_jitable(**_OPTIONS)(function)


def device_subroutine(function: Function) -> Function:
    """The same, for a long function with many callers, whose copies would take long to compile."""
    return extending.register_jitable(**_OPTIONS | {"forceinline": False})(function)


def _declare_method(model: Any, compiler: tuple[ModuleType, ModuleType]) -> None:
    """Numba's `overload_method`, except that it does not hide a field of that name in other named tuples."""
    extension, typing = compiler
    name, options = model.__name__, {"jit_options": _OPTIONS, "strict": False}

    def choose(self: Any, *arguments: Any) -> Any:
        return getattr(self.instance_class, name)

    choose.__signature__ = signature(model)  # type: ignore[attr-defined]
    template = typing.make_overload_method_template(types.BaseNamedTuple, name, choose, "never", **options)
    resolve = template._resolve
    template._resolve = lambda self, kind, attribute: (
        resolve(self, kind, attribute) if isfunction(getattr(kind.instance_class, name, None)) else None
    )
    typing.infer_getattr(template)
    extension.overload(choose, **options)(choose)


def with_methods(named_tuple: Class) -> Class:
    """Lets compiled code call a named tuple's methods. They are resolved by its class when compiling.

    The tuple needs at least one field. Methods of one name take equally many arguments in every class.
    """
    for name, member in vars(named_tuple).items():
        if isfunction(member) and not name.startswith("_") and name not in _methods:
            _methods[name] = member
            for compiler in _compilers:
                _declare_method(member, compiler)
    return named_tuple


def with_functions(*functions: Callable[..., Any]) -> Callable[[Class], Class]:
    """Gives a class methods that are written elsewhere. A named tuple cannot inherit them."""

    def attach(named_tuple: Class) -> Class:
        for function in functions:
            setattr(named_tuple, function.__name__, function)
        return named_tuple

    return attach


def share_methods_with(extension: ModuleType, typing: ModuleType) -> None:
    """Declares all methods, now and from now on, through another compiler's `extending` and `templates`."""
    _compilers.append((extension, typing))
    for method in _methods.values():
        _declare_method(method, (extension, typing))
