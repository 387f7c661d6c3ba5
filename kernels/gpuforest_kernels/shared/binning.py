"""Maps values to bins, the 16-bit numbers that trees are grown on.

A numeric value's bin is 1 plus the number of its column's edges below it, and NaN has bin 0. A categorical
value is already a level's code, which is its bin.
"""

from .._numba.compiling import device_function
from .casts import float64, int64, uint64
from .params import BinMapper, is_categorical
from .primitives import Pointer, ptr_add
from .rng import fold_in


@device_function
def edges_of(mapper: BinMapper, feature: int) -> tuple[Pointer, int]:
    """Return a column's bin edges and their number. A categorical column has none."""
    start = mapper.edge_starts[feature]
    return ptr_add(mapper.bin_edges, start), mapper.edge_starts[feature + 1] - start


@device_function
def about_half(length: int) -> int:
    """Return a binary search's step. Exact halves of 65,535 would put the first probes in one cache set."""
    return (length >> 1) - (length >> 6)


@device_function
def bisect_step(n_below: int, half: int, probed: float, value: float) -> int:
    """Advance a binary search for the number of edges below `value`, given edge `n_below + half - 1`."""
    return n_below + half * (probed < float64(value))


@device_function
def bin_from(mapper: BinMapper, feature: int, value: float, n_below: int) -> int:
    """Return the bin of `value`, given the number of its column's edges below it."""
    return int64(value) if is_categorical(mapper, feature) else (n_below + 1) * (value == value)


@device_function
def checksum_term(position: int, value: int) -> int:
    """Return one item's term of an array's checksum. Terms add with wrapping, so their order is free."""
    return uint64(fold_in(value, position << 16))
