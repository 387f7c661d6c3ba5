"""Arithmetic for users' criteria. Compiled, it rounds alike on every device. Uncompiled, it is NumPy's."""

import math

import numpy as np

from gpuforest_kernels._numba.compiling import device_function
from gpuforest_kernels.shared import arithmetic, exponential
from gpuforest_kernels.shared.casts import float64

_SMALLEST_NORMAL = 2.0**-1022
_LOG_LIFT = 64 * math.log(2)


def log(value: float) -> float:
    """The natural logarithm."""
    return np.log(value)


def exp(value: float) -> float:
    return np.exp(value)


def product(a: float, b: float) -> float:
    """`a * b`, rounded before anything is added to it. A GPU would fuse `a * b + c`, and round once."""
    return a * b


@device_function
def _log(value: float) -> float:
    value = float64(value)
    if _SMALLEST_NORMAL <= value < math.inf:
        return arithmetic.log(value)
    if 0.0 < value < _SMALLEST_NORMAL:
        return arithmetic.log(value * 2.0**64) - _LOG_LIFT
    return -math.inf if value == 0.0 else value if value > 0.0 else math.nan


@device_function
def _exp(value: float) -> float:
    return exponential.exp(float64(value))


COMPILED = {log: _log, exp: _exp, product: arithmetic.product}
