"""Float64 arithmetic that rounds alike on every device, on one number or on a CPU vector of them.

A score is written once, with these functions and the usual operators. A GPU lane evaluates it for one cut,
and the CPU for `VECTOR` cuts at a time.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._numba.codegen import make_tuple
from .._numba.compiling import device_function
from .._numba.vectors import Vector, all_converted, vector_among
from .primitives import call_llvm, float64_bits, float64_from_bits, on_gpu

Real = Any  # a float64, or a vector of them
INFINITY = float("inf")
LN2 = math.log(2)
VECTOR = 8  # float64 lanes in a CPU vector
REALS = Vector(types.float64, VECTOR)


def _real_type(*kinds: Any) -> Any:
    return REALS if vector_among(kinds) else types.float64


def _integers_like(kind: Any) -> Any:
    """Return the LLVM type of as many int64 as `kind` has lanes. Calling it broadcasts a constant."""
    return ir.VectorType(ir.IntType(64), VECTOR) if kind == REALS else ir.IntType(64)


@intrinsic
def product(_: Any, a: Any, b: Any) -> Any:
    """Return `a * b`, rounded before anything is added to it. A GPU would fuse the two, and round once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = all_converted(context, builder, signature.args, arguments, signature.return_type)
        if on_gpu(builder):
            return call_llvm(builder, "llvm.nvvm.mul.rn.d", a.type, a, b)
        return builder.fmul(a, b)

    return _real_type(a, b)(a, b), generate


@intrinsic
def choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true if condition else if_false` as float64, lane by lane and without a branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = all_converted(context, builder, signature.args[1:], arguments[1:], signature.return_type)
        return builder.select(arguments[0], *values)

    return _real_type(condition, if_true, if_false)(condition, if_true, if_false), generate


@device_function
def fmin(a: Real, b: Real) -> Real:
    """Return `min(a, b)` in one instruction. Neither may be NaN."""
    return choose(a < b, a, b)


@device_function
def fmax(a: Real, b: Real) -> Real:
    """Return `max(a, b)` in one instruction. Neither may be NaN."""
    return choose(b < a, a, b)


@intrinsic
def _frexp(_: Any, value: Any) -> Any:
    """Return (e, m) with `value == m * 2**e`, and m between the square roots of 1/2 and 2."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real, integer = arguments[0].type, _integers_like(value)
        bits = builder.bitcast(arguments[0], integer)
        exponent = builder.ashr(builder.sub(bits, integer(0x3FE6A09E667F3BCD)), integer(52))  # sqrt(1/2)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, integer(52))), real)
        return make_tuple(context, builder, signature.return_type, [builder.sitofp(exponent, real), mantissa])

    return types.UniTuple(value, 2)(value), generate


@intrinsic
def exp2_of_bits(_: Any, value: Any) -> Any:
    """Return 2**e, given a float whose lowest bits hold the integer e + 1023."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _integers_like(value))
        return builder.bitcast(builder.shl(bits, bits.type(52)), arguments[0].type)

    return value(value), generate


@intrinsic
def count_lanes(_: Any, value: Any) -> Any:
    """Return VECTOR for a vector, and 1 for a number."""
    return types.int64(value), lambda *_: ir.IntType(64)(VECTOR if value == REALS else 1)


@intrinsic
def lane_of(_: Any, value: Any, lane: Any) -> Any:
    """Return one lane of a vector, or the number itself."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments) if value == REALS else arguments[0]

    return types.float64(value, types.int64), generate


@intrinsic
def with_lane(_: Any, value: Any, number: Any, lane: Any) -> Any:
    """Return the vector with one lane set to `number`; or just `number`, if `value` is not a vector."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.insert_element(*arguments) if value == REALS else arguments[1]

    return value(value, types.float64, types.int64), generate


# log2(m) = 2 atanh(s) / ln 2, with s = (m - 1) / (m + 1). |s| < 0.172, so ten terms reach the last bit.
_SERIES = tuple(2 / LN2 / power for power in range(19, 0, -2))


@device_function
def log2(value: Real) -> Real:
    """Return the base-2 logarithm of a positive normal number. Math libraries differ in the last bit."""
    exponent, mantissa = _frexp(value)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = product(s, s)
    series = square - square
    for coefficient in _SERIES:
        series = product(series, square) + coefficient
    return exponent + product(s, series)


@device_function
def log(value: Real) -> Real:
    """Return the natural logarithm of a positive normal number."""
    return product(log2(value), LN2)


@device_function
def sortable_bits(value: float) -> int:
    """Return an int64 that sorts as the float does, for use with integer min and max."""
    bits = float64_bits(value)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@device_function
def from_sortable_bits(bits: int) -> float:
    """Return the float that `sortable_bits` maps to `bits`."""
    return float64_from_bits(bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF))


@device_function
def exponent_above(value: float) -> int:
    """Return an e with `abs(value) < 2**e`: the smallest, unless the value is subnormal."""
    return ((float64_bits(value) >> 52) & 0x7FF) - 1022


@device_function
def power_of_two(exponent: int) -> float:
    """Return `2.0**exponent`, with the exponent clipped to the range of normal numbers."""
    return float64_from_bits((min(max(exponent, -1022), 1023) + 1023) << 52)
