"""Which cuts of a numeric feature a node considers, and which of two equal ones wins.

A node of up to EXACT_ROWS distinct rows tries a cut after every rank that it holds. A larger one divides its
own range of ranks into at most 256 buckets, as narrow as a power of two allows, and tries a cut after each
that is occupied. If values are missing, each cut is tried with them on the right and on the left.
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from .casts import uint32
from .node_stats import WORST
from .primitives import bit_length, narrow_shift

EXACT_ROWS = 32
VALUE_BUCKETS = 256
# Bucket 0 holds the missing values.
MAX_BUCKETS = VALUE_BUCKETS + 1
ABOVE_ALL_BINS = 1 << 16

# A cut is | the feature's turn in the node's draw | missing values go left | highest rank on the left |.
# Among equal scores the lowest cut wins.
CUT_MISSING_LEFT = 1 << 16
CANDIDATE_SHIFT = 17
NO_CUT = 1 << 52


class BinRange(NamedTuple):
    """The ranks that a feature takes in a node. If all are missing, `low` is above `high`."""

    low: int
    high: int
    has_missing: int


class BestSplit(NamedTuple):
    score: float
    cut: int


@device_function
def no_split() -> BestSplit:
    return BestSplit(WORST, NO_CUT)


@device_function
def better(a: BestSplit, b: BestSplit) -> BestSplit:
    return b if b.score > a.score or (b.score == a.score and b.cut < a.cut) else a


@device_function
def varies(span: BinRange) -> bool:
    return span.low < span.high + span.has_missing


@device_function
def bucket_shift(span: BinRange) -> int:
    return max(bit_length(span.high - span.low) - 8, 0)


@device_function
def count_buckets(span: BinRange, shift: int) -> int:
    return ((span.high - span.low) >> shift) + 2


@device_function
def bucket_of(bin: int, low: int, shift: int) -> int:
    return narrow_shift(bin + ((1 << shift) - low), shift)


@device_function
def last_bin_in(span: BinRange, shift: int, bucket: int) -> int:
    return min(span.low + (bucket << shift) - 1, span.high) if bucket else 0


@device_function
def make_cut(candidate: int, missing_left: int, bin: int) -> int:
    return candidate << CANDIDATE_SHIFT | missing_left << 16 | bin


@device_function
def bins_beside(cut: int, first: int, last: int) -> tuple[int, int]:
    """The highest rank on the left (or 0) and the lowest on the right (or ABOVE_ALL_RANKS).

    `first` and `last` are the extremes of the rows' ranks, counted from just above the cut and wrapped to 16
    bits. That puts the right side's ranks first, then missing values, then the left side's ranks.
    """
    above = (cut & 0xFFFF) + 1
    return max(last + above - ABOVE_ALL_BINS, 0), min(first + above, ABOVE_ALL_BINS)


@device_function
def bin_goes_left(cut: int, bin: int) -> bool:
    """Ranks from 1 to the cut's go left; so does 0, if missing values do."""
    lowest = 0 if cut & CUT_MISSING_LEFT else 1
    return uint32(bin - lowest) <= uint32((cut & 0xFFFF) - lowest)
