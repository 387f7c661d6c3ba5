"""Turns values into ranks."""

from .._numba.compiling import device_function
from .casts import float64, int64, uint64
from .params import BinMapper, is_categorical
from .primitives import Pointer, shifted
from .rng import derive


@device_function
def edges_of(mapper: BinMapper, feature: int) -> tuple[Pointer, int]:
    """The column's upper edges, and their number. A categorical column has none."""
    start = mapper.edge_starts[feature]
    return shifted(mapper.bin_edges, start), mapper.edge_starts[feature + 1] - start


@device_function
def about_half(length: int) -> int:
    """Exact halves of 65,535 would put all the first probes in one cache set."""
    return (length >> 1) - (length >> 6)


@device_function
def closer(n_below: int, half: int, probed: float, value: float) -> int:
    """One step of a binary search for the number of edges below `value`, given edge `n_below + half - 1`."""
    return n_below + half * (probed < float64(value))


@device_function
def bin_from(mapper: BinMapper, feature: int, value: float, n_below: int) -> int:
    return int64(value) if is_categorical(mapper, feature) else (n_below + 1) * (value == value)


@device_function
def checksum_term(place: int, value: int) -> int:
    """Terms add up, with wrapping, to a checksum of an array; so any device can add them in any order."""
    return uint64(derive(value, place << 16))
