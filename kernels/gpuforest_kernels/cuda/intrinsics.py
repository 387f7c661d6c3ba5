"""Primitives of a CUDA thread, warp and block: indexes, barriers, votes, shuffles, atomics and casts.

Every lane of a warp must reach each `warp_*` function, `ballot` and `claim` together.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from .._numba.codegen import cgutils, make_tuple
from .._numba.compiling import device_function
from .._numba.gpu_launch import BLOCK_WARPS, LANES, cuda, extending
from ..shared.casts import int64, uint32
from ..shared.primitives import Pointer, pointers, ptr_add, ptr_cast

BLOCK_THREADS = BLOCK_WARPS * LANES
# The shared memory that every GPU gives a block without being asked for more.
SHARED_BYTES = 48 << 10
_ALL_LANES = 0xFFFFFFFF
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)

intrinsic = extending.intrinsic


def _ptx(builder: Any, text: str, constraints: str, *arguments: Any, result: Any = _INT32) -> Any:
    """Emit inline PTX that the compiler may neither drop nor move into a divergent branch."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    call = builder.asm(signature, text, constraints, arguments, side_effect=True)
    call.attributes.add("convergent")
    return call


# Indexes


@intrinsic
def lane_number(_: Any) -> Any:
    """Return this thread's index in its warp.

    It is read afresh each time. Otherwise the compiler may copy a loop for lane 0, and so split the warp.
    """
    return types.int64(), lambda _, builder, *__: builder.zext(
        _ptx(builder, "mov.u32 $0, %laneid;", "=r"), _INT64
    )


@device_function
def thread_number() -> int:
    """Return this thread's index in the grid."""
    return int64(cuda.grid(1))


@device_function
def warp_number() -> int:
    """Return this warp's index in the grid."""
    return thread_number() >> 5


@device_function
def thread_in_block() -> int:
    """Return this thread's index in a block of BLOCK_THREADS."""
    return thread_number() % BLOCK_THREADS


@device_function
def warp_in_block() -> int:
    return int64(cuda.threadIdx.x >> 5)


@device_function
def count_block_warps() -> int:
    return int64(cuda.blockDim.x >> 5)


# Casts. Numba's arithmetic widens every integer to 64 bits, which doubles its cost on a GPU.


@intrinsic
def narrow(_: Any, value: Any) -> Any:
    """Return a number under 2**32, computed in 32 bits. After a plain cast the compiler widens the steps."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        kept = builder.asm(ir.FunctionType(_INT32, [_INT32]), "", "=r,0", arguments, side_effect=False)
        return builder.zext(kept, _INT64)

    return types.int64(types.uint32), generate


@intrinsic
def cast_like(_: Any, model: Any, value: Any) -> Any:
    """Return `value` in the type of `model`."""
    return model(model, model), lambda _, __, ___, arguments: arguments[1]


@intrinsic
def cast_to_item(_: Any, pointer: Any, value: Any) -> Any:
    """Return `value` in the type that `pointer` points to."""
    return pointer.dtype(pointer, pointer.dtype), lambda _, __, ___, arguments: arguments[1]


@intrinsic
def has_64_bit_items(_: Any, pointer: Any) -> Any:
    """True if `pointer` points to 64-bit numbers. The answer is a constant to the compiler."""
    return types.boolean(pointer), lambda *_: ir.IntType(1)(pointer.dtype.bitwidth == 64)


@intrinsic
def ptr_cast_like(_: Any, pointer: Any, model: Any) -> Any:
    """Return the address in `pointer`, with the type of the pointer `model`."""
    return model(pointer, model), lambda _, builder, __, given: builder.bitcast(given[0], given[1].type)


# Memory


@intrinsic
def resolve_offsets(_: Any, offsets: Any, base: Any) -> Any:
    """Return a copy of nested tuples of pointers, with each taken as an offset in bytes from `base`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        origin = builder.bitcast(arguments[1], cgutils.voidptr_t)

        def resolve(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.CPointer):
                return builder.bitcast(builder.gep(origin, [builder.ptrtoint(value, _INT64)]), value.type)
            members = map(resolve, kind, cgutils.unpack_tuple(builder, value))
            return make_tuple(context, builder, kind, list(members))

        return resolve(offsets, arguments[0])

    return offsets(offsets, base), generate


@intrinsic
def store_zeros(_: Any, pointer: Any) -> Any:
    """Clear 16 aligned bytes in one instruction."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        zeros = ir.VectorType(_INT32, 4)(None)
        builder.store(zeros, builder.bitcast(arguments[0], zeros.type.as_pointer()), align=16)

    return types.void(pointer), generate


@device_function
def shared_memory() -> Pointer:
    """Return the block's dynamic shared memory, as bytes."""
    return ptr_cast(pointers(cuda.shared.array(0, np.int64, alignment=16)), np.uint8)


@device_function
def sync_warp() -> None:
    cuda.syncwarp(_ALL_LANES)


@device_function
def sync_block() -> None:
    cuda.syncthreads()


# Atomics


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(_: Any, pointer: Any, index: Any, value: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            target = builder.gep(arguments[0], [arguments[1]])
            return builder.atomic_rmw(operation, target, arguments[2], "monotonic")

        return pointer.dtype(pointer, types.int64, pointer.dtype), generate

    return update


# Each takes (pointer to signed integers, index, value), and returns the item as it was before.
atomic_add, atomic_min, atomic_max = _atomic("add"), _atomic("min"), _atomic("max")


@intrinsic
def relaxed_load(_: Any, pointer: Any) -> Any:
    """Read a 32- or 64-bit integer that other threads update atomically. The value may be out of date."""
    bits = pointer.dtype.bitwidth
    text, constraints = f"ld.relaxed.gpu.b{bits} $0, [$1];", "=l,l" if bits == 64 else "=r,l"
    return pointer.dtype(pointer), lambda _, builder, __, given: _ptx(
        builder, text, constraints, builder.ptrtoint(given[0], _INT64), result=ir.IntType(bits)
    )


@intrinsic
def atomic_add_float(_: Any, pointer: Any, amount: Any) -> Any:
    """Add `amount` to the float64 at `pointer`, atomically."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        given = builder.ptrtoint(arguments[0], _INT64), arguments[1]
        signature = ir.FunctionType(ir.DoubleType(), [argument.type for argument in given])
        return builder.asm(signature, "atom.add.f64 $0, [$1], $2;", "=d,l,d", given, side_effect=True)

    return types.float64(pointer, types.float64), generate


@device_function
def add_to_cell(cells: Pointer, index: int, amount: int) -> None:
    """Add to a histogram's int32 or int64 cell, atomically.

    In shared memory a 64-bit atomic add is a compare-and-swap loop, so this adds 32-bit halves and carries.
    """
    if not has_64_bit_items(cells):
        atomic_add(cells, index, amount)
        return
    halves, low = ptr_cast(ptr_add(cells, index), np.int32), amount & 0xFFFFFFFF
    before = int64(atomic_add(halves, 0, low)) & 0xFFFFFFFF
    high = (amount >> 32) + ((before + low) >> 32)
    if high:
        atomic_add(halves, 1, high)


@device_function
def claim(counters: Pointer, index: int, amount: int) -> int:
    """Add `amount` to a counter once for the whole warp, and return its old value on every lane."""
    return warp_shuffle(atomic_add(counters, index, amount) if lane_number() == 0 else 0, 0)


# Votes, shuffles and reductions over a warp


@device_function
def ballot(condition: bool) -> int:
    """Return a mask with a bit set for each lane whose `condition` is true."""
    return int64(uint32(cuda.ballot_sync(_ALL_LANES, condition)))


@device_function
def count_votes(votes: int) -> int:
    """Return the number of bits set in a 32-bit mask."""
    return int64(uint32(cuda.popc(uint32(votes))))


@device_function
def votes_before(votes: int, lane: int) -> int:
    """Return the number of bits set in `votes` by the lanes below `lane`."""
    return count_votes(votes & ((1 << lane) - 1))


@intrinsic
def warp_shuffle(_: Any, value: Any, lane: Any) -> Any:
    """Return the int32 or int64 `value` that `lane` holds."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        if value.bitwidth == 32:
            return _ptx(builder, "shfl.sync.idx.b32 $0, $1, $2, 31, -1;", "=r,r,r", *arguments)
        halves = " ".join(f"shfl.sync.idx.b32 {half}, {half}, $2, 31, -1;" for half in "ab")
        text = f"{{ .reg .b32 a, b; mov.b64 {{a, b}}, $1; {halves} mov.b64 $0, {{a, b}}; }}"
        return _ptx(builder, text, "=l,l,r", *arguments, result=_INT64)

    return value(value, types.int32), generate


@cache
def _has_warp_reductions() -> bool:
    """True if every visible GPU has the `redux` instruction."""
    return all(gpu.compute_capability >= (8, 0) for gpu in cuda.gpus)


def _reduction(name: str, comparison: str | None) -> Any:
    @intrinsic
    def reduce(_: Any, value: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            value = builder.trunc(arguments[0], _INT32)
            if _has_warp_reductions():
                return builder.zext(
                    _ptx(builder, f"redux.sync.{name}.u32 $0, $1, -1;", "=r,r", value), _INT64
                )
            for distance in (16, 8, 4, 2, 1):
                other = _ptx(builder, f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;", "=r,r", value)
                if comparison:
                    value = builder.select(builder.icmp_unsigned(comparison, value, other), value, other)
                else:
                    value = builder.add(value, other)
            return builder.zext(value, _INT64)

        return types.int64(types.int64), generate

    return reduce


# Each reduces one number from every lane, and gives the result to all. All are from 0 to 2**32 - 1.
warp_min, warp_max, warp_sum = _reduction("min", "<"), _reduction("max", ">"), _reduction("add", None)


@device_function
def warp_sum64(value: int) -> int:
    """Return the sum over the warp of any int64."""
    low, middle = warp_sum(value & 0xFFFFFF), warp_sum((value >> 24) & 0xFFFFFF)
    return low + (middle << 24) + (warp_sum((value >> 48) & 0xFFFF) << 48)


@intrinsic
def warp_prefix_sum(_: Any, value: Any) -> Any:
    """Return the sum of an int32 or int64 over this lane and those below it."""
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
        return _ptx(builder, text, constraints, arguments[0], result=arguments[0].type)

    return value(value), generate
