"""Encoding numeric columns as floats: times count seconds, and an offset keeps large values distinct."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest._core.types import Array
from gpuforest.data.arrays import array_module
from gpuforest.data.columns import NUMBERS, decoded, to_numpy

# Every integer up to this absolute value is exact in the float type.
FLOAT32_MAX_EXACT = 2**24
FLOAT64_MAX_EXACT = 2**53

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class Scale:
    """The encoder of a numeric column: `value - offset`, where a date is its seconds since 1970."""

    kind: str = NUMBERS
    offset: int = 0  # exact as a float64

    def encode(self, values: Array) -> Array:
        """Return a NumPy or CuPy vector of numbers or times as numbers, for the caller to store as floats."""
        if values.dtype.kind in "mM":
            ticks = _TICKS_PER_SECOND[np.datetime_data(values.dtype)[0]]
            seconds, rest = np.divmod(values.view(np.int64), ticks)
            return _subtract(seconds, self.offset) + rest / ticks
        if not self.offset:
            return values
        if values.dtype.kind in "iu" and values.dtype.itemsize == 8:
            return _subtract(values, self.offset)
        return values.astype(np.float64) - float(self.offset)

    def write(self, chunk: pa.Array, out: np.ndarray) -> None:
        """Write the encoded values of an Arrow chunk into `out`, with NaN for nulls."""
        values, is_null = to_numpy(decoded(chunk))
        out[:] = self.encode(values)
        if is_null is not None:
            out[is_null] = np.nan


PLAIN = Scale()  # for numbers that are used as they are


def max_abs(integers: Array | pa.ChunkedArray) -> int:
    """Return the largest absolute value among integers."""
    if isinstance(integers, pa.ChunkedArray):
        return max(abs(bound or 0) for bound in pc.min_max(integers).as_py().values())
    return max(-int(integers.min()), int(integers.max()))


def distinct(values: Array) -> Array:
    """Return the sorted distinct values. `np.unique` hashes integers, which is far slower if most differ."""
    xp = array_module(values)
    ordered = xp.sort(values)
    return ordered[xp.concatenate([xp.ones(1, bool), ordered[1:] != ordered[:-1]])]


def times_may_collide(times: np.ndarray) -> bool:
    """True if two of these times might become the same float64 number of seconds.

    They cannot if they lie on a grid of seconds, milli-, micro- or nanoseconds that float64 resolves.
    """
    ticks, per_second = times.view(np.int64), _TICKS_PER_SECOND[np.datetime_data(times.dtype)[0]]
    largest, step = max_abs(ticks), 1
    while 2 * largest >= FLOAT64_MAX_EXACT * step:
        step *= 1000
    return step > per_second or (step > 1 and bool((ticks % step).any()))


def fit_scale(values: Array, kind: str = NUMBERS) -> Scale:
    """Return the scale for numbers or times, none missing. It has an offset only if more stay distinct."""
    if values.dtype.kind == "f":
        return PLAIN
    xp, values = array_module(values), distinct(values)

    def count_collisions(scale: Scale) -> int:
        floats = scale.encode(values).astype(np.float64)
        return int(xp.count_nonzero(floats[1:] == floats[:-1]))

    # The median, unlike the middle of the range, is not moved by a sentinel such as the lowest integer.
    median = Scale(kind).encode(values[len(values) // 2 :][:1])
    return min(Scale(kind), Scale(kind, int(float(median[0]))), key=count_collisions)


def _subtract(integers: Array, offset: int) -> Array:
    """Return `integers - offset` as float64, rounded once. Taking 32 bits at a time avoids overflow."""
    high = (integers >> 32).astype(np.float64) - float(offset >> 32)
    low = (integers & 0xFFFFFFFF).astype(np.float64) - float(offset & 0xFFFFFFFF)
    return high * 2.0**32 + low
