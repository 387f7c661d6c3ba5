"""The one module that binds Numba-CUDA: launching kernels on CuPy arrays, and warp instructions."""

import ctypes
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils

from .._numba.caching import cache_on_disk
from .._numba.compiling import device_function, share_methods_with
from .._numba.gpu_arguments import marshal
from ..shared.casts import int64, uint32
from ..shared.primitives import Pointer, pointers, shifted, viewed

# Numba-CUDA 0.30 registers this alias, which NumPy 2.5 removed.
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda  # noqa: E402
from numba.cuda import extending  # noqa: E402
from numba.cuda.extending import intrinsic  # noqa: E402
from numba.cuda.typing import templates  # noqa: E402

share_methods_with(extending, templates)

LANES = 32
BLOCK_WARPS = 4
BLOCK_THREADS = BLOCK_WARPS * LANES
# What every GPU gives a block without being asked for more.
SHARED_BYTES = 48 << 10
_ALL_LANES = 0xFFFFFFFF
_INT32 = ir.IntType(32)


@cache
def _address_type(dtype: np.dtype) -> type:
    return type("Address", (ctypes.c_uint64,), {"_numba_type_": types.CPointer(from_dtype(dtype))})


def address(dtype: Any, number: int) -> Pointer:
    """A kernel argument that arrives as a pointer."""
    return _address_type(np.dtype(dtype))(number)


def addresses(value: Any) -> Any:
    """Replaces each CuPy array, however deep in tuples, by its address. The caller keeps the arrays alive."""
    if isinstance(value, cupy.ndarray):
        return address(value.dtype, value.data.ptr)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(addresses, value))
    return value


def on_gpu(number: int) -> Any:
    """A context manager that makes Numba launch on this GPU."""
    return cuda.gpus[number]


class Kernel:
    """Call it as `kernel(n_blocks, *arguments)`. It runs on CuPy's current stream."""

    def __init__(self, function: Callable[..., None], max_registers: int | None = None) -> None:
        self.dispatcher = cache_on_disk(cuda.jit(function, max_registers=max_registers))
        self._loaded: dict[tuple, int] = {}  # the driver's handles, by GPU and kinds of argument

    def __call__(
        self, n_blocks: int, *arguments: Any, shared_bytes: int = 0, n_warps: int = BLOCK_WARPS
    ) -> None:
        marshalled = [marshal(argument) for argument in arguments]
        key = cupy.cuda.runtime.getDevice(), *[argument.kind for argument in marshalled]
        if key not in self._loaded:
            signature = tuple(map(self.dispatcher.typeof_pyval, addresses(arguments)))
            self._loaded[key] = int(self.dispatcher.compile(signature).library.get_cufunc().handle)
        parameters = array("Q", b"".join([argument.slot_addresses for argument in marshalled]))
        cupy.cuda.driver.launchKernel(
            *(self._loaded[key], max(n_blocks, 1), 1, 1, n_warps * LANES, 1, 1, shared_bytes),
            *(cupy.cuda.get_current_stream().ptr, parameters.buffer_info()[0], 0),
        )


def _assembly(builder: Any, text: str, constraints: str, *arguments: Any, result: Any = _INT32) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    call = builder.asm(signature, text, constraints, arguments, side_effect=True)
    call.attributes.add("convergent")
    return call


@intrinsic
def lane_number(_: Any) -> Any:
    """Read afresh each time. Otherwise the compiler may copy a loop for lane 0, and split the warp."""

    def generate(_: Any, builder: Any, *__: Any) -> Any:
        return builder.zext(_assembly(builder, "mov.u32 $0, %laneid;", "=r"), ir.IntType(64))

    return types.int64(), generate


@cache
def _has_warp_reductions() -> bool:
    return all(gpu.compute_capability >= (8, 0) for gpu in cuda.gpus)


def _reduction(name: str, comparison: str | None) -> Any:
    @intrinsic
    def reduce(_: Any, value: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            value = builder.trunc(arguments[0], _INT32)
            if _has_warp_reductions():
                value = _assembly(builder, f"redux.sync.{name}.u32 $0, $1, -1;", "=r,r", value)
            else:
                for distance in (16, 8, 4, 2, 1):
                    other = _assembly(
                        builder, f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;", "=r,r", value
                    )
                    if comparison:
                        value = builder.select(builder.icmp_unsigned(comparison, value, other), value, other)
                    else:
                        value = builder.add(value, other)
            return builder.zext(value, ir.IntType(64))

        return types.int64(types.int64), generate

    return reduce


# Over the warp, of numbers from 0 to 2**32 - 1.
warp_min, warp_max, warp_sum = _reduction("min", "<"), _reduction("max", ">"), _reduction("add", None)


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(_: Any, pointer: Any, index: Any, value: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            target = builder.gep(arguments[0], [arguments[1]])
            return builder.atomic_rmw(operation, target, arguments[2], "monotonic")

        return pointer.dtype(pointer, types.int64, pointer.dtype), generate

    return update


# (pointer to signed integers, index, value); each returns what was there.
atomic_add, atomic_min, atomic_max = _atomic("add"), _atomic("min"), _atomic("max")


@intrinsic
def is_wide(_: Any, pointer: Any) -> Any:
    return types.boolean(pointer), lambda *_: ir.IntType(1)(pointer.dtype.bitwidth == 64)


@intrinsic
def as_item(_: Any, pointer: Any, value: Any) -> Any:
    """`value` in the type that `pointer` points to."""
    return pointer.dtype(pointer, pointer.dtype), lambda _, __, ___, arguments: arguments[1]


@intrinsic
def narrow(_: Any, value: Any) -> Any:
    """A number under 2**32, worked out in 32 bits. After a plain cast the compiler widens the steps again."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        kept = builder.asm(ir.FunctionType(_INT32, [_INT32]), "", "=r,0", arguments, side_effect=False)
        return builder.zext(kept, ir.IntType(64))

    return types.int64(types.uint32), generate


@intrinsic
def like(_: Any, model: Any, value: Any) -> Any:
    """`value` in the type of `model`. Numba's arithmetic widens everything to 64 bits."""
    return model(model, model), lambda _, __, ___, arguments: arguments[1]


@intrinsic
def viewed_as(_: Any, pointer: Any, model: Any) -> Any:
    """The address of `pointer`, with the type of `model`."""
    return model(pointer, model), lambda _, builder, __, given: builder.bitcast(given[0], given[1].type)


@intrinsic
def placed(_: Any, offsets: Any, base: Any) -> Any:
    """Takes each pointer in a tuple as a number of bytes, and adds it to `base`."""

    def place(context: Any, builder: Any, kind: Any, value: Any, origin: Any) -> Any:
        if isinstance(kind, types.CPointer):
            return builder.bitcast(builder.gep(origin, [builder.ptrtoint(value, ir.IntType(64))]), value.type)
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [place(context, builder, *pair, origin) for pair in members])

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return place(
            context, builder, offsets, arguments[0], builder.bitcast(arguments[1], cgutils.voidptr_t)
        )

    return offsets(offsets, base), generate


@intrinsic
def store_zeros(_: Any, pointer: Any) -> Any:
    """Clears 16 aligned bytes in one instruction."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        zeros = ir.VectorType(_INT32, 4)(None)
        builder.store(zeros, builder.bitcast(arguments[0], zeros.type.as_pointer()), align=16)

    return types.void(pointer), generate


@device_function
def shared_memory() -> Pointer:
    """The block's dynamic shared memory, as bytes."""
    return viewed(pointers(cuda.shared.array(0, np.int64, alignment=16)), np.uint8)


@device_function
def add_to_cell(cells: Pointer, index: int, amount: int) -> None:
    """An atomic add. In shared memory a 64-bit one is a compare-and-swap loop, so add halves and carry."""
    if not is_wide(cells):
        atomic_add(cells, index, amount)
        return
    halves, low = viewed(shifted(cells, index), np.int32), amount & 0xFFFFFFFF
    before = int64(atomic_add(halves, 0, low)) & 0xFFFFFFFF
    high = (amount >> 32) + ((before + low) >> 32)
    if high:
        atomic_add(halves, 1, high)


@device_function
def thread_number() -> int:
    return int64(cuda.grid(1))


@device_function
def count_threads() -> int:
    return int64(cuda.gridsize(1))


@device_function
def warp_number() -> int:
    return thread_number() >> 5


@device_function
def count_warps() -> int:
    return count_threads() >> 5


@device_function
def warp_in_block() -> int:
    return int64(cuda.threadIdx.x >> 5)


@device_function
def count_block_warps() -> int:
    return int64(cuda.blockDim.x >> 5)


@device_function
def block_number() -> int:
    return int64(cuda.blockIdx.x)


@device_function
def count_blocks_in_grid() -> int:
    return int64(cuda.gridDim.x)


@device_function
def sync_warp() -> None:
    cuda.syncwarp(_ALL_LANES)


@device_function
def sync_block() -> None:
    cuda.syncthreads()


@device_function
def ballot(condition: bool) -> int:
    return int64(uint32(cuda.ballot_sync(_ALL_LANES, condition)))


@device_function
def count_votes(votes: int) -> int:
    return int64(uint32(cuda.popc(uint32(votes))))


@device_function
def votes_before(votes: int, lane: int) -> int:
    return count_votes(votes & ((1 << lane) - 1))


@intrinsic
def from_lane(_: Any, value: Any, lane: Any) -> Any:
    """That lane's value of an int32 or int64."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        if value.bitwidth == 32:
            return _assembly(builder, "shfl.sync.idx.b32 $0, $1, $2, 31, -1;", "=r,r,r", *arguments)
        halves = " ".join(f"shfl.sync.idx.b32 {half}, {half}, $2, 31, -1;" for half in "ab")
        text = f"{{ .reg .b32 a, b; mov.b64 {{a, b}}, $1; {halves} mov.b64 $0, {{a, b}}; }}"
        return _assembly(builder, text, "=l,l,r", *arguments, result=arguments[0].type)

    return value(value, types.int32), generate


@device_function
def warp_total(value: int) -> int:
    """The sum over the warp of any int64."""
    low, middle = warp_sum(value & 0xFFFFFF), warp_sum((value >> 24) & 0xFFFFFF)
    return low + (middle << 24) + (warp_sum((value >> 48) & 0xFFFF) << 48)


@intrinsic
def running_total(_: Any, value: Any) -> Any:
    """The sum of an int32 or int64 over this lane and those before it."""
    if value.bitwidth == 32:
        step = "shfl.sync.up.b32 a|p, $0, {}, 0, -1; @p add.s32 $0, $0, a;"
        text, constraints = "{ .reg .b32 a; .reg .pred p; mov.b32 $0, $1;", "=r,r"
    else:
        step = (
            "mov.b64 {{a, b}}, $0; shfl.sync.up.b32 a, a, {0}, 0, -1; shfl.sync.up.b32 b|p, b, {0}, 0, -1;"
            " mov.b64 c, {{a, b}}; @p add.s64 $0, $0, c;"
        )
        text, constraints = "{ .reg .b32 a, b; .reg .b64 c; .reg .pred p; mov.b64 $0, $1;", "=l,l"
    text += " ".join(step.format(distance) for distance in (1, 2, 4, 8, 16)) + "}"

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _assembly(builder, text, constraints, arguments[0], result=arguments[0].type)

    return value(value), generate
