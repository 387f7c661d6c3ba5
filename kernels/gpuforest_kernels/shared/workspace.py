"""The scratch memory of a team: one CPU thread, or one warp.

Shared code runs on every lane of a team with the same values, and has these from it:

    near, far                         its scratch memory
    lanes(n)                          this lane's share of range(n)
    leads()                           true on one lane, which does the single writes
    sync()                            makes writes visible to the other lanes
    reserve(n)                        the offset of n free words of records, or -1
    best_cut(job, node, table, limits)

and the loops over rows that `shared.growing` names.
"""

from typing import Any, NamedTuple

import numpy as np

from .._numba.compiling import device_function
from .arithmetic import VECTOR
from .casts import int64
from .cuts import MAX_BUCKETS, BinRange
from .node_stats import StatsGroup
from .primitives import Pointer, shifted

ThreadGroup = Any

# Features are gathered and scored in waves of at most this many.
FEATURE_BATCH = 16
# Fields of a feature in `SharedScratch.feature_batch`. A TURN of -1 marks a feature that is not used.
FEATURE, CANDIDATE, LOW, HIGH, HAS_MISSING = range(5)
BATCH_FIELDS = 5
# Fields of a feature in `GlobalScratch.candidates`.
(
    CANDIDATE_FEATURE,
    CANDIDATE_BOUND,
    CANDIDATE_PENALTY,
    CANDIDATE_OFFSET,
    CANDIDATE_STRIDE,
    CANDIDATE_LEVELS,
) = range(6)
CANDIDATE_FIELDS = 6
# Lines that follow the slots in a table. Cuts have the first only.
ID_SLOT, SCORE_SLOT, SIDE_SLOT = range(3)
LEVEL_SLOTS = 3
DUE, SKIPPED, EXACT, HEURISTIC, SUBSETS = range(5)
N_COUNTERS = 5
# Up to this many levels, scoring all subsets at once is cheaper than ordering them.
FEW_LEVELS = 8


class SharedScratch(NamedTuple):
    """Small and often used: in a GPU's shared memory, unless there are very many classes."""

    totals: Pointer  # float64: the node's group
    classes: Pointer  # int32: the class of each label present
    slots: Pointer  # int32: the reverse
    feature_batch: Pointer  # int32
    ranges: Pointer  # int64: see `terms`
    factors: Pointer  # float64: the criterion's own


class GlobalScratch(NamedTuple):
    candidates: Pointer  # float64: each feature that the node has used
    levels: Pointer  # float64: a table of pooled statistics for each categorical one
    cuts: Pointer  # float64: a table of candidate left sides
    order: Pointer  # int32: levels, sorted by
    sort_keys: Pointer  # float64
    group: Pointer  # float64: one vector
    counters: Pointer  # int64


class StatsTable(NamedTuple):
    """`n` groups side by side: a line of `stride` numbers for each slot, then further lines."""

    cells: Pointer
    stride: int
    n: int


@device_function
def group_at(table: StatsTable, index: int) -> StatsGroup:
    return StatsGroup(shifted(table.cells, index), table.stride)


@device_function
def slot_array(table: StatsTable, number: int) -> Pointer:
    return shifted(table.cells, number * table.stride)


@device_function
def in_batch(threads: ThreadGroup, index: int) -> Pointer:
    return shifted(threads.smem.feature_batch, index * BATCH_FIELDS)


@device_function
def span_of(fields: Pointer) -> BinRange:
    return BinRange(int64(fields[LOW]), int64(fields[HIGH]), int64(fields[HAS_MISSING]))


@device_function
def candidate_at(threads: ThreadGroup, candidate: int) -> Pointer:
    return shifted(threads.gmem.candidates, candidate * CANDIDATE_FIELDS)


@device_function
def add_count(threads: ThreadGroup, counter: int, amount: int) -> None:
    if threads.leads():
        threads.gmem.counters[counter] += amount


class ScratchDims(NamedTuple):
    """What decides the size of scratch memory."""

    n_classes: int
    width: int  # of the widest group
    max_features: int
    level_counts: np.ndarray  # codes of the largest `max_features` categorical columns
    n_ranges: int = 0
    n_factors: int = 0
    record_words: int = 0  # that each entry needs at most, if every node has a summary
    thread_class: Any = None  # the class of a CPU thread, if the criterion has its own

    def max_buckets(self) -> int:
        return max(int(self.level_counts.max(initial=0)) + 1, MAX_BUCKETS)

    def smem(self) -> SharedScratch:
        """The (dtype, length) of each field."""
        by_class = (np.int32, self.n_classes)
        totals, feature_batch = (np.float64, self.width), (np.int32, FEATURE_BATCH * BATCH_FIELDS)
        return SharedScratch(
            totals,
            by_class,
            by_class,
            feature_batch,
            (np.int64, 2 * self.n_ranges),
            (np.float64, self.n_factors),
        )

    def gmem(self, n_rows: int, n_cuts: int = 0) -> GlobalScratch:
        """The same, for nodes of up to `n_rows` rows and a team that lists up to `n_cuts` numeric cuts."""
        level_counts = np.minimum(self.level_counts, n_rows)
        most = int(level_counts.max(initial=0))
        n_cuts = max(n_cuts, most, 1 << (FEW_LEVELS - 1) if most else 0)
        return GlobalScratch(
            candidates=(np.float64, self.max_features * CANDIDATE_FIELDS),
            levels=(np.float64, int(level_counts.sum()) * (self.width + LEVEL_SLOTS)),
            cuts=(np.float64, n_cuts * (self.width + 1) + VECTOR),  # the CPU reads whole vectors
            order=(np.int32, most),
            sort_keys=(np.float64, most),
            group=(np.float64, self.width),
            counters=(np.int64, N_COUNTERS),
        )
