"""Each private name and behaviour of Numba that the kernels rely on. After an upgrade, a failure names it."""

import ast
import pkgutil
import re
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from numba import njit, types

import gpuforest_kernels

# The package's own modules are imported inside the tests, so that a missing name cannot stop collection.
KERNELS = Path(gpuforest_kernels.__file__).parent
SOURCES = {path.relative_to(KERNELS): path.read_text() for path in sorted(KERNELS.rglob("*.py"))}


def names_used(pattern):
    return sorted({name for source in SOURCES.values() for name in re.findall(pattern, source)})


PRIVATE_NAMES = [
    "numba.core.codegen:JITCodeLibrary._optimize_final_module",
    "numba.core.compiler:Compiler",
    "numba.core.typing.templates:AbstractTemplate",
    "numba.core.typing.templates:infer_getattr",
    "numba.core.typing.templates:infer_global",
    "numba.core.typing.templates:make_overload_method_template",
    "numba.extending:register_jitable",
    "numba.types:BaseNamedTuple",
    "numba.types:BaseTuple.from_types",
    *(f"numba.core.cgutils:{name}" for name in names_used(r"\bcgutils\.(\w+)")),
    *(f"numba.core.base:BaseContext.{name}" for name in names_used(r"\bcontext\.(\w+)\(")),
]


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_private_name_exists(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize("option", ["_nrt", "forceinline", "no_cfunc_wrapper"])
def test_compiler_option_exists(option):
    assert hasattr(pkgutil.resolve_name("numba.core.cpu:CPUTargetOptions"), option)


@pytest.mark.parametrize("attribute", ["_final_module", "_shared_module"])
def test_code_library_has(attribute):
    library = njit(lambda: 0).targetctx.codegen().create_library("contract")
    assert hasattr(library, attribute)


def test_device_functions_go_through_optimize_final_module_and_are_inlined(monkeypatch):
    from gpuforest_kernels._numba.compiling import _InlinedLibrary, device_function

    libraries, hook = [], _InlinedLibrary._optimize_final_module
    monkeypatch.setattr(
        _InlinedLibrary, "_optimize_final_module", lambda it: libraries.append(it) or hook(it)
    )

    @device_function
    def triple(value):
        return 3 * value

    kernel = njit(lambda value: triple(value) + 1)
    assert kernel(4) == 13
    assert len(libraries) == 1
    assert libraries[0]._get_module_for_linking() is libraries[0]._shared_module
    bodies = [body for body in libraries[0]._final_module.functions if "triple" in body.name]
    assert "available_externally" in {body.linkage.name for body in bodies}
    assert not re.search(r"call .*triple", kernel.inspect_llvm(kernel.signatures[0]))


def test_overload_template_resolve_lets_a_method_and_a_field_share_a_name():
    from gpuforest_kernels._numba.compiling import with_methods

    @with_methods
    class WithMethod(NamedTuple):
        value: int

        def contract_name(self):
            return 2 * self.value

    class WithField(NamedTuple):
        contract_name: int

    assert njit(lambda a, b: a.contract_name() + b.contract_name)(WithMethod(10), WithField(1)) == 21


def test_overload_template_has_resolve():
    make = pkgutil.resolve_name("numba.core.typing.templates:make_overload_method_template")
    assert callable(make(types.BaseNamedTuple, "contract_name", lambda self: None, "never")._resolve)


def test_a_none_argument_prunes_the_branch_that_would_not_compile():
    from gpuforest_kernels._numba.compiling import device_function
    from gpuforest_kernels.shared.primitives import optional, pointers

    @device_function
    def first(items):
        if items is None:
            return -1
        return items[0]

    kernel = njit(lambda holder: first(optional(pointers(holder))))
    assert (kernel(()), kernel((np.array([7]),))) == (-1, 7)


# The disk cache.

CACHE_HOOKS = [
    "_cache",
    "_cache.load_overload",
    "_cache._impl.filename_base",
    "_cache._cache_file",
    "_cache._cache_file._load_data",
    "_cache._cache_file._save_data",
    "_cache._cache_file._source_stamp",
    "_cache._cache_file._cache_path",
]


def add_one(value):
    return value + 1


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return tmp_path


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("hook", CACHE_HOOKS)
def test_cached_dispatcher_has(hook, device, cache_folder):
    if device == "cuda":
        from gpuforest_kernels._numba.gpu_launch import cuda
    dispatcher = cuda.jit(add_one) if device == "cuda" else njit(add_one)
    dispatcher.enable_caching()
    assert attrgetter(hook)(dispatcher) is not None


def test_numba_saves_and_loads_through_cache_file_and_load_overload(cache_folder, monkeypatch):
    from gpuforest_kernels._numba import caching

    misses = []
    monkeypatch.setattr(caching, "_warn_once", lambda: misses.append("miss"))
    first, second = (caching.cache_on_disk(njit(add_one)) for _ in range(2))
    assert first(1) == second(1) == 2
    assert (len(first.stats.cache_hits), len(second.stats.cache_hits), len(misses)) == (0, 1, 1)
    # Numba's own cache would have written an index too.
    assert [path.suffix for path in files_in(cache_folder)] == [".nbc"]


class Without:
    """Forwards to an object, but lacks one dotted attribute. The object's own methods still see it."""

    def __init__(self, target, missing):
        vars(self).update(target=target, missing=missing)

    def __getattr__(self, name):
        if name == self.missing:
            raise AttributeError(name)
        value, (first, _, rest) = getattr(self.target, name), self.missing.partition(".")
        return Without(value, rest) if name == first else value

    def __setattr__(self, name, value):
        setattr(self.target, name, value.target if isinstance(value, Without) else value)


@pytest.mark.parametrize("hook", CACHE_HOOKS)
def test_a_kernel_runs_uncached_without(hook, cache_folder):
    from gpuforest_kernels._numba.caching import cache_on_disk

    dispatcher = njit(add_one)
    cache_on_disk(Without(dispatcher, hook))
    assert dispatcher(1) == 2
    assert dispatcher.stats.cache_path is None
    assert files_in(cache_folder) == []


# Where private interfaces and kernels may be.


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_only_the_numba_package_imports_numba_core():
    paths = [*KERNELS.rglob("*.py"), *Path(pkgutil.resolve_name("gpuforest").__file__).parent.rglob("*.py")]
    importers = {
        path
        for path in paths
        if any(f"{name}.".startswith("numba.core.") for name in imported_names(path.read_text()))
    }
    assert {path.parent for path in importers} == {KERNELS / "_numba"}, importers


def test_kernels_are_defined_only_in_cpu_and_cuda():
    defines_kernel = re.compile(r"@(cpu_kernel|Kernel)\b|(?<!def )\b(cpu_kernel|Kernel)\(")
    paths = {path for path, source in SOURCES.items() if defines_kernel.search(source)}
    assert {path.parts[0] for path in paths} == {"cpu", "cuda"}, paths
