"""Our own launcher hands a kernel what Numba's does, and GPUFOREST_LAUNCHER chooses between the two."""

import ctypes
import importlib
from array import array
from typing import Any, NamedTuple

import numpy as np
import pytest

import gpuforest
from tests.oracles import tables

pytestmark = pytest.mark.gpu


class Named(NamedTuple):
    number: Any
    nothing: tuple
    inner: Any


INTEGER_TYPES = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
NUMBERS = {
    "ints": (0, 7, -1, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63)),
    "floats": (0.1, -0.0, 5e-324, np.inf),
    "bools": (True, False, np.True_, np.False_, True),
    "numpy ints": tuple(
        kind(end) for kind in INTEGER_TYPES for end in (np.iinfo(kind).min, np.iinfo(kind).max)
    ),
    "numpy floats": (np.float32(-0.1), np.float64(0.1), np.float32(1e30)),
    "empty tuple": (),
    "nested tuples": ((), (1, (2.5, (), (np.int8(-3),))), True, ((),), 4),
    "named tuples": Named(np.uint16(65535), (), Named(-2.5, (), (False, -(2**40)))),
}
KINDS = [*NUMBERS, "arrays", "addresses"]


def leaves(value, path="value"):
    """Yield the source text that reaches each number or pointer in nested tuples, and its value."""
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value


@pytest.fixture(scope="module", params=KINDS)
def case(request):
    """A kernel that echoes its argument `value`, that value, and the bits that it should write."""
    import cupy

    from gpuforest_kernels._numba import gpu_launch
    from gpuforest_kernels._numba.gpu_arguments import addresses
    from gpuforest_kernels.shared.primitives import float64_bits

    # Each pointer is echoed as the item that it points to. The last is a view into its array.
    items = np.int8(-5), np.uint16(65535), np.float32(0.1), np.int64(-(2**40))
    arrays = tuple(cupy.asarray(np.array([item])) for item in items[:3])
    arrays += (cupy.asarray(np.array([0, items[3]]))[1:],)
    value = (NUMBERS | {"arrays": arrays, "addresses": addresses(arrays)})[request.param]
    lines, expected = ["def echo(before, value, out, after):"], []
    fields = leaves(value) if request.param in NUMBERS else [(f"{p}[0]", item) for p, item in leaves(items)]
    # The numbers on either side show a parameter too many or too few.
    for path, item in [("before", 11), *fields, ("after", -13)]:
        is_float = isinstance(item, float | np.floating)
        lines.append(f"    out[{len(expected)}] = {'bits' if is_float else 'int64'}({path})")
        expected.append(int(np.float64(item).view(np.uint64)) if is_float else int(item) % 2**64)
    namespace = {"bits": float64_bits, "int64": np.int64, "__name__": __name__}
    exec("\n".join(lines), namespace)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu_launch, "cache_on_disk", lambda dispatcher: dispatcher)
        kernel = gpu_launch.Kernel(namespace["echo"])
    yield kernel, value, expected  # noqa: PT022  # the arrays must outlive their addresses


@pytest.mark.parametrize("launcher", ["driver", "numba"])
def test_a_kernel_receives_its_arguments(case, launcher, monkeypatch):
    import cupy

    kernel, value, expected = case
    monkeypatch.setenv("GPUFOREST_LAUNCHER", launcher)
    for _ in range(2):  # the second launch reuses the packed tuple
        out = cupy.zeros(len(expected), np.int64)
        kernel(1, 11, value, out, -13, n_warps=1)
        assert out.get().view(np.uint64).tolist() == expected


def test_the_driver_gets_the_bytes_that_numba_prepares(case, monkeypatch):
    import cupy

    kernel, value, expected = case
    out, numbas, ours = cupy.zeros(len(expected), np.int64), [], []

    def numbas_launch(stream, config, function, *parameters):
        numbas.extend(bytes(ctypes.c_bool(p) if isinstance(p, bool | np.bool_) else p) for p in parameters)

    def our_launch(*arguments):
        pointers = array("Q", ctypes.string_at(arguments[-2], 8 * len(numbas)))
        ours.extend(map(ctypes.string_at, pointers, map(len, numbas)))

    monkeypatch.setattr(importlib.import_module("numba.cuda.dispatcher"), "launch", numbas_launch)
    monkeypatch.setattr(cupy.cuda.driver, "launchKernel", our_launch)
    for launcher in ("numba", "driver"):
        monkeypatch.setenv("GPUFOREST_LAUNCHER", launcher)
        kernel(1, 11, value, out, -13)
    assert len(numbas) == len(expected) + 1
    assert ours == numbas


@pytest.mark.parametrize("launcher", ["driver", "numba"])
def test_a_launch_has_its_grid_and_cupys_current_stream(launcher, monkeypatch):
    import cupy

    from gpuforest_kernels.cuda.binning import checksum

    found = []

    def numbas_launch(stream, config, *_):
        found.append((config.grid[0], config.block[0], config.shmem_size, int(stream.handle)))

    def our_launch(function, grid, _y, _z, block, _by, _bz, shared_bytes, stream, *_):
        found.append((grid, block, shared_bytes, stream))

    items, total = cupy.ones(3, np.uint16), cupy.zeros(1, np.int64)
    monkeypatch.setattr(importlib.import_module("numba.cuda.dispatcher"), "launch", numbas_launch)
    monkeypatch.setattr(cupy.cuda.driver, "launchKernel", our_launch)
    monkeypatch.setenv("GPUFOREST_LAUNCHER", launcher)
    with cupy.cuda.Stream() as stream:
        checksum(5, items, 3, 0, total, n_warps=3, shared_bytes=64)
    assert found == [(5, 96, 64, stream.ptr)]


@pytest.mark.filterwarnings("error")
def test_numbas_launcher_gives_the_cpus_forest_and_predictions(monkeypatch):
    import cupy

    kind = tables.CLASSES_WITH_LEVELS
    sample = kind.sample(0, 2000)  # enough for large nodes as well as subtrees
    expected = kind.fit(gpuforest, sample, max_depth=6)
    monkeypatch.setenv("GPUFOREST_LAUNCHER", "numba")
    monkeypatch.delattr(cupy.cuda.driver, "launchKernel")
    model = kind.fit(gpuforest, sample, max_depth=6, device="cuda")
    assert (model.device_, model.fingerprint()) == ("cuda:0", expected.fingerprint())
    np.testing.assert_array_equal(model.predict_proba(sample.X), expected.predict_proba(sample.X))


@pytest.mark.parametrize("launcher", ["", "Numba", "cupy"])
def test_an_unknown_launcher_is_an_error(launcher, monkeypatch):
    kind = tables.CLASSES_WITH_LEVELS
    monkeypatch.setenv("GPUFOREST_LAUNCHER", launcher)
    with pytest.raises(ValueError, match=f'GPUFOREST_LAUNCHER must be "driver" or "numba", not {launcher!r}'):
        kind.fit(gpuforest, kind.sample(0, 50), device="cuda")


@pytest.mark.parametrize(
    "value", [None, "text", np.zeros(1), (1, [2])], ids=lambda value: type(value).__name__
)
def test_an_argument_that_cannot_be_packed_is_an_error(value):
    from gpuforest_kernels._numba.gpu_arguments import marshal

    with pytest.raises(TypeError, match="A kernel cannot take a"):
        marshal(value)
