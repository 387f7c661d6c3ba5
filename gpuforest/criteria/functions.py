"""Arithmetic for users' criteria.

These are the plain Python versions. Compiled code gets those of `gpuforest_kernels.criteria.user_arithmetic`.
"""

import numpy as np


def log(value: float) -> float:
    """Return the natural logarithm, rounded alike on every device when used in a `Criterion`.

    Parameters
    ----------
    value : float
        Any number.

    Returns
    -------
    float
        The logarithm: -inf for 0, and NaN for a negative number.

    Examples
    --------
    >>> from gpuforest.criteria import log
    >>> print(f"{log(10.0):.4f}")
    2.3026
    """
    return np.log(value)


def exp(value: float) -> float:
    """Return the exponential, rounded alike on every device when used in a `Criterion`.

    Parameters
    ----------
    value : float
        Any number.

    Returns
    -------
    float
        e to the power of `value`.

    Examples
    --------
    >>> from gpuforest.criteria import exp
    >>> print(f"{exp(1.0):.4f}")
    2.7183
    """
    return np.exp(value)


def product(a: float, b: float) -> float:
    """Return `a * b`, rounded before anything is added to it.

    A GPU fuses `a * b + c` and rounds it once, where the CPU rounds twice. In a `Criterion`,
    `product(a, b) + c` gives the same result on both.

    Parameters
    ----------
    a, b : float
        The factors.

    Returns
    -------
    float
        Their product.

    Examples
    --------
    >>> from gpuforest.criteria import product
    >>> product(1.5, 4.0) + 1.0
    7.0
    """
    return a * b
