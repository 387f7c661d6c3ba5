"""What NumPy and CuPy arrays need to share code. CuPy is imported only once one of its arrays arrives."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpuforest._core.types import Array


def is_on_gpu(data: object) -> bool:
    return hasattr(data, "__cuda_array_interface__")


def array_module(array: Array) -> Any:
    if not is_on_gpu(array):
        return np
    import cupy

    return cupy


def on_device_of(array: Array) -> AbstractContextManager:
    """CuPy works on the current GPU, which need not be the one that holds `array`."""
    if not is_on_gpu(array):
        return nullcontext()
    # `array.device` may be shared with other threads, and entering a Device keeps state in it.
    return array_module(array).cuda.Device(array.device.id)


def to_host(array: Array) -> np.ndarray:
    return array.get() if is_on_gpu(array) else array


def as_array(data: Any) -> Array:
    """Any array-like as a NumPy or CuPy array, without a copy if it is one."""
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
