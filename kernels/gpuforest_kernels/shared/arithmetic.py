"""Float64 arithmetic that rounds alike on every device, on one number or on a CPU vector of them.

A score is written once with these and the usual operators. A GPU lane evaluates it for one candidate, and
the CPU for `VECTOR` candidates at a time.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._numba.compiling import device_function
from .._numba.vectors import Vector, converted, spread
from .primitives import call_llvm, float64_bits, float64_from_bits, on_gpu

Real = Any  # a float64, or a vector of them
INFINITY = float("inf")
VECTOR = 8
REALS = Vector(types.float64, VECTOR)


def _widest(*kinds: Any) -> Any:
    return REALS if any(isinstance(kind, Vector) for kind in kinds) else types.float64


def _widened(context: Any, builder: Any, signature: Any, arguments: Any, first: int = 0) -> list[Any]:
    pairs = zip(signature.args[first:], arguments[first:], strict=True)
    return [converted(context, builder, *pair, _widest(*signature.args)) for pair in pairs]


@intrinsic
def product(_: Any, a: Any, b: Any) -> Any:
    """`a * b`, rounded before anything is added to it. A GPU would fuse the two, and round once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = _widened(context, builder, signature, arguments)
        return (
            call_llvm(builder, "llvm.nvvm.mul.rn.d", a.type, a, b) if on_gpu(builder) else builder.fmul(a, b)
        )

    return _widest(a, b)(a, b), generate


@intrinsic
def choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(arguments[0], *_widened(context, builder, signature, arguments, first=1))

    return _widest(condition, if_true, if_false)(condition, if_true, if_false), generate


@device_function
def lesser(a: Real, b: Real) -> Real:
    """`min` in one instruction, for numbers that are not NaN."""
    return choose(a < b, a, b)


@device_function
def greater(a: Real, b: Real) -> Real:
    return choose(b < a, a, b)


@intrinsic
def _exponent_and_rest(_: Any, value: Any) -> Any:
    """(e, m) with `value == m * 2**e` and m between the square roots of 1/2 and 2."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def constant(number: int) -> Any:
            return (
                spread(builder, ir.IntType(64)(number), VECTOR) if value == REALS else ir.IntType(64)(number)
            )

        real = arguments[0].type
        bits = builder.bitcast(arguments[0], constant(0).type)
        exponent = builder.ashr(builder.sub(bits, constant(0x3FE6A09E667F3BCD)), constant(52))
        rest = builder.bitcast(builder.sub(bits, builder.shl(exponent, constant(52))), real)
        return context.make_tuple(builder, signature.return_type, [builder.sitofp(exponent, real), rest])

    return types.UniTuple(value, 2)(value), generate


@intrinsic
def power_in(_: Any, value: Any) -> Any:
    """2**e, for a value whose lowest bits are those of the whole number e + 1023."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        shift = spread(builder, ir.IntType(64)(52), VECTOR) if value == REALS else ir.IntType(64)(52)
        return builder.bitcast(
            builder.shl(builder.bitcast(arguments[0], shift.type), shift), arguments[0].type
        )

    return value(value), generate


@intrinsic
def count_lanes(_: Any, value: Any) -> Any:
    return types.int64(value), lambda *_: ir.IntType(64)(VECTOR if value == REALS else 1)


@intrinsic
def lane_of(_: Any, value: Any, lane: Any) -> Any:
    """One number of a vector; or the number itself."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments) if value == REALS else arguments[0]

    return types.float64(value, types.int64), generate


@intrinsic
def with_lane(_: Any, value: Any, number: Any, lane: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.insert_element(*arguments) if value == REALS else arguments[1]

    return value(value, types.float64, types.int64), generate


# log2(m) = 2 atanh(s) / ln 2, with s = (m - 1) / (m + 1). |s| < 0.172, so ten terms reach the last bit.
LN2 = math.log(2)
_SERIES = tuple(2 / math.log(2) / power for power in range(19, 0, -2))


@device_function
def log2(value: Real) -> Real:
    """The logarithm of a positive normal number. Math libraries differ in the last bit; this does not."""
    exponent, rest = _exponent_and_rest(value)
    s = (rest - 1.0) / (rest + 1.0)
    square = product(s, s)
    series = square - square
    for coefficient in _SERIES:
        series = product(series, square) + coefficient
    return exponent + product(s, series)


@device_function
def log(value: Real) -> Real:
    return product(log2(value), LN2)


@device_function
def sortable_bits(value: float) -> int:
    """An int64 that orders as the float does."""
    bits = float64_bits(value)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@device_function
def from_sortable_bits(bits: int) -> float:
    return float64_from_bits(bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF))


@device_function
def exponent_above(value: float) -> int:
    """An e with `abs(value) < 2**e`: the least one, unless the value is subnormal."""
    return ((float64_bits(value) >> 52) & 0x7FF) - 1022


@device_function
def power_of_two(exponent: int) -> float:
    return float64_from_bits((min(max(exponent, -1022), 1023) + 1023) << 52)
