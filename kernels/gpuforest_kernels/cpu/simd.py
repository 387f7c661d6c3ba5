"""Vectors of WIDTH int32, floats or flags, with Python's operators.

LLVM lowers them to AVX-512, AVX2 or NEON, and spells out the gathers that a processor lacks.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._numba.vectors import Vector, spread
from ..shared.primitives import call_llvm

WIDTH = 16
_INTEGERS, _FLAGS = Vector(types.int32, WIDTH), Vector(types.boolean, WIDTH)
_INT32 = ir.IntType(32)
_LLVM_INTEGERS = ir.VectorType(_INT32, WIDTH)


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    """The next WIDTH items. uint16 become int32."""
    stored = Vector(pointer.dtype, WIDTH)
    result = _INTEGERS if pointer.dtype == types.uint16 else stored

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = builder.load(
            builder.bitcast(arguments[0], context.get_value_type(stored).as_pointer()), align=2
        )
        return values if result == stored else builder.zext(values, _LLVM_INTEGERS)

    return result(pointer), generate


@intrinsic
def store(_: Any, pointer: Any, values: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.bitcast(arguments[0], _LLVM_INTEGERS.as_pointer()), align=4)

    return types.void(pointer, _INTEGERS), generate


@intrinsic
def places(_: Any) -> Any:
    """0, 1, 2, ..."""
    return _INTEGERS(), lambda *_: _LLVM_INTEGERS(list(range(WIDTH)))


@intrinsic
def gather(_: Any, pointer: Any, indexes: Any, wanted: Any) -> Any:
    """The 32-bit words `pointer[indexes]` where wanted, and 0 elsewhere."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        base, indexes, wanted = arguments
        targets = builder.gep(base, [indexes], source_etype=_INT32)
        # llvmlite does not know that a vector of indexes gives a vector of addresses.
        targets.type = ir.VectorType(base.type, WIDTH)
        name = f"llvm.masked.gather.v{WIDTH}i32.v{WIDTH}p0"
        return call_llvm(builder, name, _LLVM_INTEGERS, targets, _INT32(4), wanted, _LLVM_INTEGERS(None))

    return _INTEGERS(pointer, _INTEGERS, _FLAGS), generate


@intrinsic
def packed(_: Any, values: Any, wanted: Any) -> Any:
    """The wanted values side by side, then anything."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        name = f"llvm.experimental.vector.compress.v{WIDTH}i32"
        return call_llvm(builder, name, _LLVM_INTEGERS, *arguments, _LLVM_INTEGERS(ir.Undefined))

    return _INTEGERS(_INTEGERS, _FLAGS), generate


@intrinsic
def count(_: Any, flags: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.zext(builder.ctpop(builder.bitcast(arguments[0], ir.IntType(WIDTH))), ir.IntType(64))

    return types.int64(_FLAGS), generate


@intrinsic
def ones(_: Any, flags: Any) -> Any:
    """1 where set, else 0."""
    return _INTEGERS(_FLAGS), lambda _, builder, __, given: builder.zext(given[0], _LLVM_INTEGERS)


@intrinsic
def as_thresholds(_: Any, bits: Any, values: Any) -> Any:
    """The float32 that have these bits, in the type of `values`."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        narrow = builder.bitcast(arguments[0], ir.VectorType(ir.FloatType(), WIDTH))
        return builder.fpext(narrow, arguments[1].type)

    return values(_INTEGERS, values), generate


@intrinsic
def as_codes(_: Any, values: Any) -> Any:
    """Levels' codes; for any other float, some number from 0 to 2**17 - 1."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        narrow = builder.fptrunc(arguments[0], ir.VectorType(ir.FloatType(), WIDTH))
        # Adding 2**23 leaves the whole part in the low bits, and is defined even for NaN.
        total = builder.fadd(narrow, spread(builder, ir.FloatType()(2.0**23), WIDTH))
        return builder.and_(
            builder.bitcast(total, _LLVM_INTEGERS), spread(builder, _INT32((1 << 17) - 1), WIDTH)
        )

    return _INTEGERS(values), generate
