"""How plain functions and named tuples become code for both devices."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from inspect import isfunction, signature
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from numba import extending, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing import templates

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

logger = logging.getLogger("gpuforest")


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


def rule(function: Function) -> Function:
    """Lets compiled code on either device call `function`. The call is inlined."""
    return extending.register_jitable(**_OPTIONS)(function)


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


def borrowing(*functions: Callable[..., Any]) -> Callable[[Class], Class]:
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


@cache
def sources_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def _say_compiling() -> None:
    logger.warning("gpuforest is compiling for this kind of job. Later runs use the cached code.")


def cache_on_disk(dispatcher: Any) -> Any:
    """Keeps a dispatcher's machine code between runs, until any kernel source changes.

    Numba by itself looks only at the file that defines the function, not at the rules that it calls.
    """
    # This fails if no folder can be written, and then each process compiles.
    with suppress(RuntimeError):
        dispatcher.enable_caching()
        index = dispatcher._cache._cache_file
        index._source_stamp = (index._source_stamp, sources_digest())
    load = dispatcher._cache.load_overload
    dispatcher._cache.load_overload = lambda *arguments: load(*arguments) or _say_compiling()
    return dispatcher
