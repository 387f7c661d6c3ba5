"""Which cuts (candidate thresholds) of a numeric feature a node tries, and how ties are broken.

A node of up to EXACT_ROWS distinct rows tries a cut after every bin that it holds. A larger node builds a
histogram over its own range of bins, with at most 256 buckets, as narrow as a power of two allows. It tries a
cut after each occupied bucket. If values are missing, each cut is tried with them on the right and on the
left.

    bucket    0          1                           2                     ...
    bins      missing    low .. low + 2**shift - 1   the next 2**shift     ... high

A cut is one integer, and among equal scores the lowest cut wins:

                                 17                       16 15                        0
    | candidate: the feature's index | missing values go left | highest bin on the left |
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from .casts import uint32
from .node_stats import WORST
from .primitives import bit_length, narrow_shift

EXACT_ROWS = 32
VALUE_BUCKETS = 256
MAX_BUCKETS = VALUE_BUCKETS + 1
ABOVE_ALL_BINS = 1 << 16

CUT_MISSING_LEFT = 1 << 16
CANDIDATE_SHIFT = 17
NO_CUT = 1 << 52


class BinRange(NamedTuple):
    """The range of a feature's bins in a node, missing values aside. If all are missing, `low > high`."""

    low: int
    high: int
    has_missing: int


class BestSplit(NamedTuple):
    """The best split found so far. For a categorical feature, `cut` holds only its candidate index."""

    score: float
    cut: int


@device_function
def no_split() -> BestSplit:
    return BestSplit(WORST, NO_CUT)


@device_function
def best_of(a: BestSplit, b: BestSplit) -> BestSplit:
    """Return the split with the higher score, or with the lower cut if they tie."""
    return b if b.score > a.score or (b.score == a.score and b.cut < a.cut) else a


@device_function
def is_varying(bin_range: BinRange) -> bool:
    """True if the feature is not constant in the node. A missing value counts as a value."""
    return bin_range.low < bin_range.high + bin_range.has_missing


@device_function
def bucket_shift(bin_range: BinRange) -> int:
    """Return log2 of the number of bins in each bucket of a numeric feature's histogram."""
    return max(bit_length(bin_range.high - bin_range.low) - 8, 0)


@device_function
def count_buckets(bin_range: BinRange, shift: int) -> int:
    """Return the number of buckets in a histogram, that of missing values included."""
    return ((bin_range.high - bin_range.low) >> shift) + 2


@device_function
def bucket_of(bin: int, low: int, shift: int) -> int:
    """Return the bucket of a bin, or of a vector of bins. `low` is the node's lowest bin."""
    return narrow_shift(bin + ((1 << shift) - low), shift)


@device_function
def last_bin_in(bin_range: BinRange, shift: int, bucket: int) -> int:
    """Return the highest bin that a bucket covers."""
    return min(bin_range.low + (bucket << shift) - 1, bin_range.high) if bucket else 0


@device_function
def make_cut(candidate: int, missing_left: int, bin: int) -> int:
    return candidate << CANDIDATE_SHIFT | missing_left << 16 | bin


@device_function
def adjacent_bins(cut: int, first: int, last: int) -> tuple[int, int]:
    """Return the highest bin on the left (or 0) and the lowest on the right (or ABOVE_ALL_BINS).

    `first` and `last` are the extremes of the rows' bins, counted from just above the cut and wrapped to 16
    bits. That puts the right side's bins first, then missing values, then the left side's bins.
    """
    above = (cut & 0xFFFF) + 1
    return max(last + above - ABOVE_ALL_BINS, 0), min(first + above, ABOVE_ALL_BINS)


@device_function
def bin_goes_left(cut: int, bin: int) -> bool:
    """True for bins from 1 up to the cut's, and for bin 0 if the cut sends missing values left."""
    lowest = 0 if cut & CUT_MISSING_LEFT else 1
    return uint32(bin - lowest) <= uint32((cut & 0xFFFF) - lowest)
