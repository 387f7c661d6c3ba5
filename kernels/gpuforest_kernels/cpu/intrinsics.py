"""The `cpu_kernel` decorator, and SIMD instructions, chiefly on vectors of VECTOR float64.

LLVM lowers the vectors to whatever the processor has. `simd` has the wider vectors of 32-bit items.
"""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from .._numba.caching import cache_on_disk
from .._numba.codegen import cgutils, make_tuple
from .._numba.compiling import KERNEL_OPTIONS, Function
from .._numba.vectors import broadcast
from ..shared.arithmetic import REALS, VECTOR
from ..shared.primitives import call_llvm

BIN_VECTOR = 32  # bins that `wrapped_range` reads at a time
_REALS = ir.VectorType(ir.DoubleType(), VECTOR)
_INT32, _BYTE = ir.IntType(32), ir.IntType(8)


def cpu_kernel(function: Function) -> Function:
    """Compile a function that Python calls with arrays. It runs without the GIL, and is cached on disk."""
    return cache_on_disk(njit(nogil=True, **KERNEL_OPTIONS)(function))


def load_vector(builder: Any, pointer: Any, item: Any, length: int) -> Any:
    """Emit code that loads `length` values of the LLVM type `item`, from an address of any alignment."""
    return builder.load(builder.bitcast(pointer, ir.VectorType(item, length).as_pointer()), align=1)


def _store_vector(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    """Load VECTOR float64, or VECTOR unsigned integers converted to float64."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = load_vector(builder, arguments[0], context.get_value_type(pointer.dtype), VECTOR)
        return values if pointer.dtype == types.float64 else builder.uitofp(values, _REALS)

    return REALS(pointer), generate


@intrinsic
def store(_: Any, pointer: Any, values: Any) -> Any:
    """Store a vector of any length at `pointer`, whose items must be as wide as the vector's."""
    return types.void(pointer, values), lambda _, builder, __, given: _store_vector(builder, *given)


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return REALS(types.float64), lambda _, builder, __, given: broadcast(builder, given[0], VECTOR)


@intrinsic
def lane_indexes(_: Any) -> Any:
    """Return the vector 0.0, 1.0, 2.0, ..."""
    return REALS(), lambda *_: _REALS([float(lane) for lane in range(VECTOR)])


@intrinsic
def highest(_: Any, values: Any) -> Any:
    """Return the maximum of a vector that holds no NaN."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector, distance = arguments[0], VECTOR
        while distance := distance // 2:
            partners = ir.VectorType(_INT32, VECTOR)([lane ^ distance for lane in range(VECTOR)])
            other = builder.shuffle_vector(vector, vector, partners)
            vector = builder.select(builder.fcmp_ordered(">", vector, other), vector, other)
        return builder.extract_element(vector, _INT32(0))

    return types.float64(REALS), generate


@intrinsic
def take_flags(_: Any, pointer: Any) -> Any:
    """Return a bit mask of which of the 64 bytes at `pointer` are nonzero, and clear those bytes."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        flags = load_vector(builder, arguments[0], _BYTE, 64)
        _store_vector(builder, arguments[0], zeros := flags.type(None))
        return builder.bitcast(builder.icmp_unsigned("!=", flags, zeros), ir.IntType(64))

    return types.int64(pointer), generate


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Ask for the cache line at `pointer` to be loaded for reading."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        address = builder.bitcast(arguments[0], cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.void(pointer), generate


@intrinsic
def wrapped_range(_: Any, bins: Any, n: Any, origin: Any) -> Any:
    """Return the minimum and maximum of `uint16(bin - origin)` over `n > 0` bins.

    It reads whole vectors, so BIN_VECTOR items past the last must be readable.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bins, n, origin = arguments
        short, suffix = ir.IntType(16), f"v{BIN_VECTOR}i16"
        origins = broadcast(builder, builder.trunc(origin, short), BIN_VECTOR)
        first = builder.sub(broadcast(builder, builder.load(bins), BIN_VECTOR), origins)
        extremes = {name: cgutils.alloca_once_value(builder, first) for name in ("umin", "umax")}
        with cgutils.for_range_slice(builder, n.type(0), n, n.type(BIN_VECTOR)) as (start, _):
            values = load_vector(builder, builder.gep(bins, [start]), short, BIN_VECTOR)
            n_left = call_llvm(builder, "llvm.smin.i64", n.type, builder.sub(n, start), n.type(BIN_VECTOR))
            limits = broadcast(builder, builder.trunc(n_left, short), BIN_VECTOR)
            inside = builder.icmp_signed("<", first.type(list(range(BIN_VECTOR))), limits)
            values = builder.select(inside, builder.sub(values, origins), first)
            for name, extreme in extremes.items():
                new = call_llvm(builder, f"llvm.{name}.{suffix}", first.type, builder.load(extreme), values)
                builder.store(new, extreme)
        results = []
        for name, extreme in extremes.items():
            reduced = call_llvm(builder, f"llvm.vector.reduce.{name}.{suffix}", short, builder.load(extreme))
            results.append(builder.zext(reduced, n.type))
        return make_tuple(context, builder, signature.return_type, results)

    return types.UniTuple(types.int64, 2)(bins, types.int64, types.int64), generate


@intrinsic
def copy_items(_: Any, source: Any, target: Any, n: Any) -> Any:
    """Copy `n` items from `source` to `target`. They may overlap."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        cgutils.raw_memmove(builder, arguments[1], arguments[0], arguments[2], source.dtype.bitwidth // 8)

    return types.void(source, target, types.int64), generate


@intrinsic
def keep_alive(_: Any, arrays: Any) -> Any:
    """Keep arrays allocated up to this call. Numba frees each after its last use, whatever points into it."""
    return types.void(arrays), lambda *_: None
