"""The scratch memory of a thread group: the one CPU thread, or the one warp, that grows a node.

Every lane of a thread group runs the shared code with the same values. The group, called `threads`, provides:

    smem, gmem            its `SharedScratch` and `GlobalScratch`
    records, stack        where it writes nodes' records, and its stack of nodes to grow
    lanes(n)              this lane's share of range(n)
    is_leader()           True on one lane, which makes the writes that happen once
    sync()                makes writes visible to the other lanes
    reserve(n)            the offset of n free words in `records`, or -1 if it is full
    best_cut(params, node, table, limits)
                          the `BestSplit` among a table's groups, each taken as the left side

and the loops over rows that `shared.growing` lists.

A `StatsTable` stores its groups slot by slot, so that neighbouring lanes read neighbouring numbers:

                          group 0   group 1   ...   group n - 1   (up to `stride`)
    slot 0 .. width - 1   the statistics (see `shared.criteria`)
    width + ID_SLOT       a cut, a subset's number, or a level's code
    width + SCORE_SLOT    the level's own score                (histograms of levels only)
    width + SIDE_SLOT     1 or 0: the level's side of a split  (histograms of levels only)
"""

from typing import Any, NamedTuple

import numpy as np

from .._numba.compiling import device_function
from .arithmetic import VECTOR
from .casts import int64
from .cuts import MAX_BUCKETS, BinRange
from .node_stats import StatsGroup
from .primitives import Pointer, ptr_add

ThreadGroup = Any

# Features are gathered and scored in batches of at most this many.
FEATURE_BATCH = 16
# Fields of a feature in `SharedScratch.feature_batch`. A CANDIDATE of -1 marks a feature that is not used.
FEATURE, CANDIDATE, LOW, HIGH, HAS_MISSING = range(5)
BATCH_FIELDS = 5
# Fields of a feature in `GlobalScratch.candidates`. The bound is ψ while the feature awaits a search, else
# WORST. The last three locate a categorical feature's histogram in `GlobalScratch.levels`.
CANDIDATE_FEATURE, CANDIDATE_BOUND, CANDIDATE_PENALTY = range(3)
CANDIDATE_OFFSET, CANDIDATE_STRIDE, CANDIDATE_LEVELS = range(3, 6)
CANDIDATE_FIELDS = 6
# Slots that follow the statistics in a `StatsTable`, as drawn above.
ID_SLOT, SCORE_SLOT, SIDE_SLOT = range(3)
LEVEL_SLOTS = 3
# The counters behind `fast_stats_`: subset searches due, skipped, exact and heuristic; and subsets scored.
DUE, SKIPPED, EXACT, HEURISTIC, SUBSETS = range(5)
N_COUNTERS = 5
# Up to this many levels, scoring all subsets at once is cheaper than ordering them.
FEW_LEVELS = 8


class SharedScratch(NamedTuple):
    """Small, much used scratch. On a GPU it is in shared memory, unless there are very many classes."""

    totals: Pointer  # float64: the node's statistics
    classes: Pointer  # int32: the class in each label slot
    slots: Pointer  # int32: the label slot of each class
    feature_batch: Pointer  # int32 (FEATURE_BATCH, BATCH_FIELDS)
    ranges: Pointer  # int64: the range of each input (see `shared.fixed_point`)
    factors: Pointer  # float64: written by the criterion's `write_factors`


class GlobalScratch(NamedTuple):
    """Larger scratch. On a GPU it is in global memory."""

    candidates: Pointer  # float64 (max_features, CANDIDATE_FIELDS): the features that the node has tried
    levels: Pointer  # float64: a histogram, as a `StatsTable`, for each categorical candidate
    cuts: Pointer  # float64: a `StatsTable` of the left sides to score
    order: Pointer  # int32: a histogram's levels, sorted by `sort_keys`
    sort_keys: Pointer  # float64
    group: Pointer  # float64: the statistics of one group
    counters: Pointer  # int64 (N_COUNTERS)


class StatsTable(NamedTuple):
    """The statistics of `n` groups, as an array of `stride` numbers for each slot."""

    cells: Pointer
    stride: int
    n: int


@device_function
def group_at(table: StatsTable, index: int) -> StatsGroup:
    return StatsGroup(ptr_add(table.cells, index), table.stride)


@device_function
def slot_array(table: StatsTable, slot: int) -> Pointer:
    """Return one slot of all the table's groups."""
    return ptr_add(table.cells, slot * table.stride)


@device_function
def batch_fields(threads: ThreadGroup, index: int) -> Pointer:
    """Return the fields of the feature at `index` in the current feature batch."""
    return ptr_add(threads.smem.feature_batch, index * BATCH_FIELDS)


@device_function
def bin_range_of(fields: Pointer) -> BinRange:
    """Return the range of bins in the fields of a batch's feature."""
    return BinRange(int64(fields[LOW]), int64(fields[HIGH]), int64(fields[HAS_MISSING]))


@device_function
def candidate_at(threads: ThreadGroup, candidate: int) -> Pointer:
    """Return the fields of a feature that the node has tried."""
    return ptr_add(threads.gmem.candidates, candidate * CANDIDATE_FIELDS)


@device_function
def add_count(threads: ThreadGroup, counter: int, amount: int) -> None:
    if threads.is_leader():
        threads.gmem.counters[counter] += amount


class ScratchDims(NamedTuple):
    """The dimensions of a job that decide the size of a thread group's scratch memory."""

    n_classes: int
    width: int  # the most slots that a group can have
    max_features: int
    level_counts: np.ndarray  # the number of codes in each of the `max_features` largest categorical columns
    n_ranges: int = 0
    n_factors: int = 0
    record_words: int = 0  # the most that an entry needs, if every node has a summary
    thread_class: Any = None  # the class of a CPU thread, if the criterion has its own

    def max_buckets(self) -> int:
        """Return the most buckets that any feature's histogram can have."""
        return max(int(self.level_counts.max(initial=0)) + 1, MAX_BUCKETS)

    def smem(self) -> SharedScratch:
        """Return the (dtype, length) of each field of `SharedScratch`."""
        by_class = (np.int32, self.n_classes)
        totals, feature_batch = (np.float64, self.width), (np.int32, FEATURE_BATCH * BATCH_FIELDS)
        ranges, factors = (np.int64, 2 * self.n_ranges), (np.float64, self.n_factors)
        return SharedScratch(totals, by_class, by_class, feature_batch, ranges, factors)

    def gmem(self, n_rows: int, n_cuts: int = 0) -> GlobalScratch:
        """Return the (dtype, length) of each field of `GlobalScratch`.

        It serves nodes of up to `n_rows` entries, and a thread group that lists up to `n_cuts` numeric cuts.
        """
        level_counts = np.minimum(self.level_counts, n_rows)
        max_levels = int(level_counts.max(initial=0))
        n_cuts = max(n_cuts, max_levels, 1 << (FEW_LEVELS - 1) if max_levels else 0)
        return GlobalScratch(
            candidates=(np.float64, self.max_features * CANDIDATE_FIELDS),
            levels=(np.float64, int(level_counts.sum()) * (self.width + LEVEL_SLOTS)),
            cuts=(np.float64, n_cuts * (self.width + 1) + VECTOR),  # the CPU reads whole vectors
            order=(np.int32, max_levels),
            sort_keys=(np.float64, max_levels),
            group=(np.float64, self.width),
            counters=(np.int64, N_COUNTERS),
        )
