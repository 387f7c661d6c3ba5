"""SIMD vectors of WIDTH int32, floats or flags, with Python's operators. `intrinsics.store` writes them.

LLVM lowers them to AVX-512, AVX2 or NEON, and emulates the instructions that a processor lacks.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._numba.vectors import Vector
from ..shared.primitives import call_llvm
from .intrinsics import load_vector

WIDTH = 16
_INTEGERS, _FLAGS = Vector(types.int32, WIDTH), Vector(types.boolean, WIDTH)
_INT32 = ir.IntType(32)
_LLVM_INTEGERS, _LLVM_FLOATS = ir.VectorType(_INT32, WIDTH), ir.VectorType(ir.FloatType(), WIDTH)


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    """Load WIDTH items. uint16 are widened to int32."""
    widens = pointer.dtype == types.uint16

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = load_vector(builder, arguments[0], context.get_value_type(pointer.dtype), WIDTH)
        return builder.zext(values, _LLVM_INTEGERS) if widens else values

    return (_INTEGERS if widens else Vector(pointer.dtype, WIDTH))(pointer), generate


@intrinsic
def lane_indexes(_: Any) -> Any:
    """Return the vector 0, 1, 2, ..."""
    return _INTEGERS(), lambda *_: _LLVM_INTEGERS(list(range(WIDTH)))


@intrinsic
def gather(_: Any, pointer: Any, indexes: Any, wanted: Any) -> Any:
    """Return the 32-bit words `pointer[indexes]` where `wanted`, and 0 elsewhere."""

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
    """Return the `wanted` values moved to the first lanes. The other lanes are undefined."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        name = f"llvm.experimental.vector.compress.v{WIDTH}i32"
        return call_llvm(builder, name, _LLVM_INTEGERS, *arguments, _LLVM_INTEGERS(ir.Undefined))

    return _INTEGERS(_INTEGERS, _FLAGS), generate


@intrinsic
def count(_: Any, flags: Any) -> Any:
    """Return the number of flags that are set."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.zext(builder.ctpop(builder.bitcast(arguments[0], ir.IntType(WIDTH))), ir.IntType(64))

    return types.int64(_FLAGS), generate


@intrinsic
def ones(_: Any, flags: Any) -> Any:
    """Return 1 where a flag is set, and 0 elsewhere."""
    return _INTEGERS(_FLAGS), lambda _, builder, __, given: builder.zext(given[0], _LLVM_INTEGERS)


@intrinsic
def as_thresholds(_: Any, bits: Any, values: Any) -> Any:
    """Return the float32 that have these bits, converted to the type of `values`."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], _LLVM_FLOATS), arguments[1].type)

    return values(_INTEGERS, values), generate


@intrinsic
def as_codes(_: Any, values: Any) -> Any:
    """Convert floats that hold levels' codes to int32. Any other float gives some number under 2**17."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        # Adding 2**23 leaves the whole part in the low bits, and is defined even for NaN.
        total = builder.fadd(builder.fptrunc(arguments[0], _LLVM_FLOATS), _LLVM_FLOATS(2.0**23))
        return builder.and_(builder.bitcast(total, _LLVM_INTEGERS), _LLVM_INTEGERS((1 << 17) - 1))

    return _INTEGERS(values), generate
