"""NumPy's scalar types as casts for compiled code, annotated so that mypy sees plain ints and floats."""

from collections.abc import Callable
from typing import Any

import numpy as np

Integer = Callable[[Any], int]

int32: Integer = np.int32  # type: ignore[assignment]
int64: Integer = np.int64  # type: ignore[assignment]
uint8: Integer = np.uint8  # type: ignore[assignment]
uint16: Integer = np.uint16  # type: ignore[assignment]
uint32: Integer = np.uint32  # type: ignore[assignment]
uint64: Integer = np.uint64  # type: ignore[assignment]
float32: Callable[[Any], float] = np.float32  # type: ignore[assignment]
float64: Callable[[Any], float] = np.float64
