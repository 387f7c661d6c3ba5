"""Helpers for code that takes NumPy or CuPy arrays. CuPy is imported only when a GPU array arrives."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpuforest._core.types import Array


def is_on_gpu(data: object) -> bool:
    """True if `data` is an array in GPU memory, from any library."""
    return hasattr(data, "__cuda_array_interface__")


def array_module(array: Array) -> Any:
    """Return `cupy` for a GPU array, and otherwise `numpy`."""
    if not is_on_gpu(array):
        return np
    import cupy

    return cupy


def on_device_of(array: Array) -> AbstractContextManager:
    """Return a context that makes the array's GPU the current one, on which CuPy works."""
    if not is_on_gpu(array):
        return nullcontext()
    # `array.device` may be shared with other threads, and entering a Device keeps state in it.
    return array_module(array).cuda.Device(array.device.id)


def to_host(array: Array) -> np.ndarray:
    """Return the array as a NumPy array, copying it only if it is on a GPU."""
    return array.get() if is_on_gpu(array) else array


def as_array(data: Any) -> Array:
    """Return any array-like as a NumPy or CuPy array, without a copy if it is one already."""
    if is_on_gpu(data):
        cupy = array_module(data)
        return data if isinstance(data, cupy.ndarray) else cupy.asarray(data)
    if isinstance(data, np.ma.MaskedArray):
        return data
    array = np.asarray(data)
    if array.dtype.kind in "US" and isinstance(data, list | tuple):
        # One string in a list would make NumPy turn its numbers, and NaN, into strings too.
        return np.array(data, dtype=object)
    return array
