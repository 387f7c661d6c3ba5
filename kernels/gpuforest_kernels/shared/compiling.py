"""How plain functions and named tuples become code for both devices."""

import hashlib
from collections.abc import Callable
from functools import cache
from inspect import isfunction, signature
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from numba import extending, types
from numba.core.typing import templates

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# Reference counts and division checks would cost more than the work on a small node.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}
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


def cache_on_disk(dispatcher: Any) -> Any:
    """Keeps a dispatcher's machine code between runs, until any kernel source changes.

    Numba by itself looks only at the file that defines the function, not at the rules that it calls.
    """
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # no folder can be written, so each process compiles
        return dispatcher
    dispatcher._cache._cache_file._source_stamp = sources_digest()
    return dispatcher
