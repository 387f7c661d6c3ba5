"""How a numeric column becomes floats: times count seconds, and an offset keeps large values apart."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpuforest._core.types import Array
from gpuforest.data.arrays import array_module
from gpuforest.data.columns import NUMBERS, decoded, to_numpy

# Every whole number up to this size is exact in the type.
FLOAT32_WHOLE = 2**24
FLOAT64_WHOLE = 2**53

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class Scale:
    """The engine sees `value - offset`, where a date is its seconds since 1970 whatever its unit."""

    kind: str = NUMBERS
    offset: int = 0  # exact as a float64

    def encode(self, values: Array) -> Array:
        """A NumPy or CuPy vector as numbers, which the caller stores as floats."""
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
        values, is_null = to_numpy(decoded(chunk))
        out[:] = self.encode(values)
        if is_null is not None:
            out[is_null] = np.nan


PLAIN = Scale()


def distinct(values: Array) -> Array:
    """Ascending. NumPy's own `unique` hashes integers first, which is far slower when most are distinct."""
    xp = array_module(values)
    ordered = xp.sort(values)
    return ordered[xp.concatenate([xp.ones(1, bool), ordered[1:] != ordered[:-1]])]


def times_may_merge(times: np.ndarray) -> bool:
    """False if they lie on a grid of seconds, milli-, micro- or nanoseconds that float64 resolves."""
    ticks, per_second = times.view(np.int64), _TICKS_PER_SECOND[np.datetime_data(times.dtype)[0]]
    largest = max(-int(ticks.min()), int(ticks.max()))
    step = 1
    while 2 * largest >= FLOAT64_WHOLE * step:
        step *= 1000
    return step > per_second or (step > 1 and bool((ticks % step).any()))


def learn_scale(values: Array, kind: str = NUMBERS) -> Scale:
    """The scale for numbers or times, none of them missing: an offset only if it keeps more apart."""
    if values.dtype.kind == "f":
        return PLAIN
    xp, values = array_module(values), distinct(values)

    def count_merged(scale: Scale) -> int:
        floats = scale.encode(values).astype(np.float64)
        return int(xp.count_nonzero(floats[1:] == floats[:-1]))

    # The median, unlike the middle of the range, is not dragged away by a marker such as the lowest integer.
    median = Scale(kind).encode(values[len(values) // 2 :][:1])
    return min(Scale(kind), Scale(kind, int(float(median[0]))), key=count_merged)


def _subtract(integers: Array, offset: int) -> Array:
    """`integers - offset` as float64, rounded once. Taking 32 bits at a time avoids overflow."""
    high = (integers >> 32).astype(np.float64) - float(offset >> 32)
    low = (integers & 0xFFFFFFFF).astype(np.float64) - float(offset & 0xFFFFFFFF)
    return high * 2.0**32 + low
