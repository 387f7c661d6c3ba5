"""What compiled user code gets in place of `gpuforest.criteria`. It rounds alike on every device."""

import math
import sys

from .._numba.compiling import device_function
from ..shared import arithmetic, exponential
from ..shared.casts import float64

_SMALLEST_NORMAL = 2.0**-1022

product = arithmetic.product
# This module also stands in for `gpuforest`, so that `gpuforest.criteria.log` compiles.
criteria = sys.modules[__name__]


@device_function
def log(value: float) -> float:
    """Return the natural logarithm of any number, with NumPy's results for 0, negatives, inf and NaN."""
    value = float64(value)
    if _SMALLEST_NORMAL <= value < math.inf:
        return arithmetic.log(value)
    if 0.0 < value < _SMALLEST_NORMAL:
        return arithmetic.log(value * 2.0**64) - 64 * arithmetic.LN2
    return -math.inf if value == 0.0 else value if value > 0.0 else math.nan


@device_function
def exp(value: float) -> float:
    return exponential.exp(float64(value))
