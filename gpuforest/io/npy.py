"""Local .npy files, which are opened as memory-mapped arrays."""

import os
from typing import Any

import numpy as np

from gpuforest.io.options import is_location
from gpuforest.io.urls import Location, is_url


def is_array_file(value: Any) -> bool:
    """True if `value` is the path of an existing local .npy file."""
    is_local = is_location(value) and not is_url(value)
    return is_local and os.fspath(value).lower().endswith(".npy") and os.path.isfile(value)


def load_array(path: Location) -> np.ndarray:
    """Return the array in a .npy file, mapped read-only."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
