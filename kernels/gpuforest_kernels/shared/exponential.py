"""An exponential that rounds alike on every device."""

import math

from .._numba.compiling import device_function
from .arithmetic import LN2, Real, exp2_of_bits, fmax, fmin, product

# ln 2 in two parts, of which the first has so few bits that its multiples are exact.
_LN2_HIGH = math.ldexp(round(math.ldexp(LN2, 32)), -32)
_LN2_LOW = (LN2 - _LN2_HIGH) + 2.3190468138462996e-17
_LOG2_E = 1 / LN2
_MAX_EXPONENT = 700.0
# Adding this rounds a number to an integer e, and leaves e + 1023 in the lowest bits of the sum.
_ROUNDER = 1.5 * 2.0**52 + 1023
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@device_function
def bounded_exp(value: Real) -> Real:
    """Return the exponential of `value` clipped to [-700, 700], for a number or a vector."""
    value = fmin(fmax(value, -_MAX_EXPONENT), _MAX_EXPONENT)
    rounded = product(value, _LOG2_E) + _ROUNDER
    exponent = rounded - _ROUNDER
    remainder = value - product(exponent, _LN2_HIGH) - product(exponent, _LN2_LOW)
    series = remainder - remainder
    for coefficient in _SERIES:
        series = product(series, remainder) + coefficient
    return product(series, exp2_of_bits(rounded))


@device_function
def exp(value: float) -> float:
    """Return the exponential of any float64. It may overflow to infinity, and NaN stays NaN."""
    if abs(value) <= _MAX_EXPONENT:
        return bounded_exp(value)
    root = bounded_exp(product(value, 0.5))
    return product(root, root) if value == value else value
