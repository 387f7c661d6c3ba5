"""The internals of Numba-CUDA and CuPy that `gpuforest_kernels._numba` relies on, a test for each.

After an upgrade, the name of the test that fails says what has moved. The tests bring their own kernels.
"""

import ctypes
import importlib
import importlib.util
import pkgutil
import subprocess
import sys
from array import array
from typing import NamedTuple

import numpy as np
import pytest
from numba import types

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:.*Grid size")]


class Pair(NamedTuple):
    first: int
    second: int


@pytest.fixture(scope="module")
def cupy():
    return importlib.import_module("cupy")


@pytest.fixture(scope="module")
def cuda():
    vars(np).setdefault("row_stack", np.vstack)
    return importlib.import_module("numba.cuda")


@pytest.fixture(scope="module")
def store(cuda):
    @cuda.jit
    def store(out, value):
        out[0] = value

    return store


@pytest.fixture(scope="module")
def compiled(store):
    return store.compile((types.CPointer(types.int64), types.int64))


class Int64Pointer(ctypes.c_uint64):
    _numba_type_ = types.CPointer(types.int64)


def test_numba_cuda_imports_once_numpy_has_row_stack():
    code = "import numpy as np; vars(np).setdefault('row_stack', np.vstack); import numba.cuda.np.arrayobj"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_no_module_of_ours_has_a_name_that_numba_cudas_import_hook_captures():
    folder = importlib.util.find_spec("gpuforest_kernels._numba").submodule_search_locations
    names = [module.name for module in pkgutil.iter_modules(folder, "gpuforest_kernels._numba.")]
    assert "gpuforest_kernels._numba.gpu_launch" in names
    assert not [name for name in names if "numba.cuda" in name]


@pytest.mark.parametrize(
    "name",
    [
        "numba.cuda.typing.templates.make_overload_method_template",
        "numba.cuda.typing.templates.infer_getattr",
        "numba.cuda.extending.overload",
        "numba.cuda.extending.intrinsic",
        "numba.cuda.extending.lower_builtin",
        "numba.cuda.extending.register_model",
        "numba.cuda.extending.models.StructModel",
        "numba.cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS",
        "numba.core.cgutils.alloca_once_value",
        "numba.core.cgutils.pack_struct",
        "numba.core.cgutils.unpack_tuple",
        "numba.core.cgutils.voidptr_t",
        "numba.types.EphemeralPointer",
        "numba.types.SimpleIterableType",
        "numba.types.SimpleIteratorType",
    ],
)
def test_name_exists(name, cuda):
    assert pkgutil.resolve_name(name) is not None


def test_typeof_pyval_takes_a_values_type_from_its_numba_type_attribute(store):
    assert store.typeof_pyval(Int64Pointer(16)) == types.CPointer(types.int64)


def test_typeof_pyval_gives_python_numbers_the_widths_that_we_pack(store):
    found = [store.typeof_pyval(value) for value in (1, -(2**63), 2**63 - 1, 0.5, True)]
    assert found == [types.int64, types.int64, types.int64, types.float64, types.boolean]


def test_dispatcher_compile_returns_a_kernel_whose_library_has_get_cufunc_with_a_handle(compiled):
    assert int(compiled.library.get_cufunc().handle) != 0


def test_cupy_launchkernel_takes_that_handle_and_an_array_of_parameter_addresses(compiled, cupy):
    out = cupy.zeros(1, np.int64)
    values = ctypes.c_uint64(out.data.ptr), ctypes.c_int64(-7)
    parameters = array("Q", map(ctypes.addressof, values))
    handle, stream = int(compiled.library.get_cufunc().handle), cupy.cuda.get_current_stream().ptr
    cupy.cuda.driver.launchKernel(handle, 1, 1, 1, 1, 1, 1, 0, stream, parameters.buffer_info()[0], 0)
    assert out.item() == -7


def test_numbas_launcher_takes_a_ctypes_integer_as_a_pointer_and_cupys_stream(store, cuda, cupy):
    with cupy.cuda.Stream() as stream:
        out = cupy.zeros(1, np.int64)
        store[1, 1, cuda.external_stream(stream.ptr), 0](Int64Pointer(out.data.ptr), 9)
        assert out.item() == 9


def test_a_tuple_becomes_a_kernel_parameter_for_each_field_and_an_empty_one_none(cuda):
    @cuda.jit
    def add(out, nothing, nested):
        out[0] = nested[0] + nested[1].first + nested[1].second + len(nothing)

    signature = tuple(map(add.typeof_pyval, (Int64Pointer(0), (), (np.int8(1), Pair(2, 3)))))
    add.compile(signature)
    parameters = add.inspect_asm(signature).split(".entry")[1].split(")")[0]
    assert parameters.count(".param") == 4


def test_templates_let_kernels_call_a_named_tuples_methods(cupy):
    from gpuforest_kernels._numba.compiling import with_methods
    from gpuforest_kernels._numba.gpu_launch import cuda

    @with_methods
    class Doubler(NamedTuple):
        value: int

        def contract_doubled(self):
            return 2 * self.value

    @cuda.jit
    def call(out, doubler):
        out[0] = doubler.contract_doubled()

    out = cupy.zeros(1, np.int64)
    call[1, 1](out, Doubler(21))
    assert out.item() == 42


def test_lower_builtin_takes_a_plain_struct_as_the_result_of_iternext(cuda, cupy):
    from gpuforest_kernels.cuda.looping import long_strided, strided

    @cuda.jit
    def add_up(out):
        for item in strided(-3, 10, 4):
            out[0] += item
        for item in long_strided(2**40, 2**40 + 3, 2):
            out[1] += item

    out = cupy.zeros(2, np.int64)
    add_up[1, 1](out)
    assert out.tolist() == [sum(range(-3, 10, 4)), 2**41 + 2]


def test_context_make_tuple_rebuilds_a_named_tuple(cuda, cupy):
    from gpuforest_kernels.cuda.intrinsics import resolve_offsets

    @cuda.jit
    def write(offsets, base):
        pair = resolve_offsets(offsets, base)
        pair.first[0], pair.second[0] = 1, 2

    out = cupy.zeros(3, np.int64)
    write[1, 1](Pair(Int64Pointer(16), Int64Pointer(0)), Int64Pointer(out.data.ptr))
    assert out.tolist() == [2, 0, 1]
