"""An exponential that rounds alike on every device."""

import math

from .._numba.compiling import device_function
from .arithmetic import Real, greater, lesser, power_in, product

# ln 2 in two parts, of which the first has so few bits that its multiples are exact.
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)
_LN2_LOW = (math.log(2) - _LN2_HIGH) + 2.3190468138462996e-17
_LOG2_E = 1 / math.log(2)
_LARGEST = 700.0
# A sum with this has no fraction, and ends in the bits of a float64's exponent.
_ROUNDER = 1.5 * 2.0**52 + 1023
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@device_function
def bounded_exp(value: Real) -> Real:
    """Of a value that is first brought to between -700 and 700."""
    value = lesser(greater(value, -_LARGEST), _LARGEST)
    rounded = product(value, _LOG2_E) + _ROUNDER
    exponent = rounded - _ROUNDER
    rest = value - product(exponent, _LN2_HIGH) - product(exponent, _LN2_LOW)
    series = rest - rest
    for coefficient in _SERIES:
        series = product(series, rest) + coefficient
    return product(series, power_in(rounded))


@device_function
def exp(value: float) -> float:
    if abs(value) <= _LARGEST:
        return bounded_exp(value)
    root = bounded_exp(product(value, 0.5))
    return product(root, root) if value == value else value
