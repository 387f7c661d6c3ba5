"""Turns values into ranks."""

from numpy import float64, int64, uint64

from .compiling import rule
from .job import Bins, is_categorical
from .primitives import shifted
from .rng import derive


@rule
def rank_of(bins: Bins, feature: int, value: float) -> int:
    if is_categorical(bins, feature):
        return int64(value)
    if value != value:
        return 0
    uppers = shifted(bins.uppers, bins.upper_starts[feature])
    n_below, length = 0, bins.upper_starts[feature + 1] - bins.upper_starts[feature]
    while length > 1:
        half = length >> 1
        n_below += half * (uppers[n_below + half - 1] < float64(value))
        length -= half
    return n_below + 1


@rule
def checksum_term(place: int, value: int) -> int:
    """Terms add up, with wrapping, to a checksum of an array; so any device can add them in any order."""
    return uint64(derive(value, place << 16))
