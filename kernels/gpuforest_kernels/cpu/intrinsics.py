"""Entry points, and vector instructions. LLVM lowers the vectors to whatever the processor has."""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from .._numba.caching import cache_on_disk
from .._numba.codegen import cgutils
from .._numba.compiling import Function
from .._numba.vectors import spread
from ..shared.arithmetic import REALS, VECTOR
from ..shared.primitives import call_llvm

BIN_VECTOR = 32
_REALS = ir.VectorType(ir.DoubleType(), VECTOR)
_INT32, _BYTE = ir.IntType(32), ir.IntType(8)


def cpu_kernel(function: Function) -> Function:
    """Compiles a function that Python calls with arrays. It runs without the GIL."""
    return cache_on_disk(njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function))


def _vector_at(builder: Any, pointer: Any, item: Any, length: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(item, length).as_pointer())


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    """The next VECTOR float64, or unsigned integers as float64."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _vector_at(builder, arguments[0], context.get_value_type(pointer.dtype), VECTOR)
        values = builder.load(address, align=1)
        return values if pointer.dtype == types.float64 else builder.uitofp(values, _REALS)

    return REALS(pointer), generate


@intrinsic
def store(_: Any, pointer: Any, values: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        builder.store(arguments[1], _vector_at(builder, arguments[0], ir.DoubleType(), VECTOR), align=1)

    return types.void(pointer, REALS), generate


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    return REALS(types.float64), lambda _, builder, __, given: spread(builder, given[0], VECTOR)


@intrinsic
def counting(_: Any) -> Any:
    """0, 1, 2, ..."""
    return REALS(), lambda *_: _REALS([float(place) for place in range(VECTOR)])


@intrinsic
def highest(_: Any, values: Any) -> Any:
    """Of values that are not NaN."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector, distance = arguments[0], VECTOR
        while distance := distance // 2:
            partners = ir.VectorType(_INT32, VECTOR)([place ^ distance for place in range(VECTOR)])
            other = builder.shuffle_vector(vector, vector, partners)
            vector = builder.select(builder.fcmp_ordered(">", vector, other), vector, other)
        return builder.extract_element(vector, _INT32(0))

    return types.float64(REALS), generate


@intrinsic
def take_flags(_: Any, pointer: Any) -> Any:
    """A bit for each of the next 64 bytes that is set. Clears them."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        address, zeros = _vector_at(builder, arguments[0], _BYTE, 64), ir.VectorType(_BYTE, 64)(None)
        flags = builder.icmp_unsigned("!=", builder.load(address, align=1), zeros)
        builder.store(zeros, address, align=1)
        return builder.bitcast(flags, ir.IntType(64))

    return types.int64(pointer), generate


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        address = builder.bitcast(arguments[0], cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.void(pointer), generate


@intrinsic
def wrapped_range(_: Any, bins: Any, n: Any, origin: Any) -> Any:
    """The least and greatest of `uint16(bin - origin)` over n > 0 ranks. It reads whole RANK_VECTORs."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bins, n, origin = arguments
        short, suffix = ir.IntType(16), f"v{BIN_VECTOR}i16"
        origins = spread(builder, builder.trunc(origin, short), BIN_VECTOR)
        first = builder.sub(spread(builder, builder.load(bins), BIN_VECTOR), origins)
        extremes = {name: cgutils.alloca_once_value(builder, first) for name in ("umin", "umax")}
        with cgutils.for_range_slice(builder, n.type(0), n, n.type(BIN_VECTOR)) as (start, _):
            values = builder.load(_vector_at(builder, builder.gep(bins, [start]), short, BIN_VECTOR), align=1)
            n_left = call_llvm(builder, "llvm.smin.i64", n.type, builder.sub(n, start), n.type(BIN_VECTOR))
            limits = spread(builder, builder.trunc(n_left, short), BIN_VECTOR)
            inside = builder.icmp_signed("<", first.type(list(range(BIN_VECTOR))), limits)
            values = builder.select(inside, builder.sub(values, origins), first)
            for name, extreme in extremes.items():
                builder.store(
                    call_llvm(builder, f"llvm.{name}.{suffix}", first.type, builder.load(extreme), values),
                    extreme,
                )
        results = [
            builder.zext(
                call_llvm(builder, f"llvm.vector.reduce.{name}.{suffix}", short, builder.load(extreme)),
                n.type,
            )
            for name, extreme in extremes.items()
        ]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.int64, 2)(bins, types.int64, types.int64), generate


@intrinsic
def copy_items(_: Any, source: Any, target: Any, n: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        cgutils.raw_memmove(builder, arguments[1], arguments[0], arguments[2], source.dtype.bitwidth // 8)

    return types.void(source, target, types.int64), generate


@intrinsic
def keep_alive(_: Any, arrays: Any) -> Any:
    """Numba frees an array after its last use, and a pointer into it is no use."""
    return types.void(arrays), lambda *_: None
