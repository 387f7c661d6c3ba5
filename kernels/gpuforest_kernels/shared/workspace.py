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

from .._numba.compiling import rule
from .arithmetic import VECTOR
from .casts import int64
from .cuts import MAX_BUCKETS, Span
from .node_stats import Column
from .primitives import Pointer, shifted

Team = Any

# Features are gathered and scored in waves of at most this many.
WAVE = 16
# Fields of a feature in `Near.wave`. A TURN of -1 marks a feature that is not used.
FEATURE, TURN, LOW, HIGH, HAS_MISSING = range(5)
WAVE_FIELDS = 5
# Fields of a feature in `Far.turns`.
TURN_FEATURE, TURN_BOUND, TURN_PENALTY, TURN_OFFSET, TURN_STRIDE, TURN_LEVELS = range(6)
TURN_FIELDS = 6
# Lines that follow the slots in a table. Cuts have the first only.
NAME_LINE, SCORE_LINE, SIDE_LINE = range(3)
LEVEL_LINES = 3
DUE, SKIPPED, EXACT, HEURISTIC, SUBSETS = range(5)
N_COUNTERS = 5
# Up to this many levels, scoring all subsets at once is cheaper than ordering them.
FEW_LEVELS = 8


class Near(NamedTuple):
    """Small and often used: in a GPU's shared memory, unless there are very many classes."""

    totals: Pointer  # float64: the node's group
    classes: Pointer  # int32: the class of each label present
    slots: Pointer  # int32: the reverse
    wave: Pointer  # int32
    ranges: Pointer  # int64: see `terms`
    factors: Pointer  # float64: the criterion's own


class Far(NamedTuple):
    turns: Pointer  # float64: each feature that the node has used
    levels: Pointer  # float64: a table of pooled statistics for each categorical one
    cuts: Pointer  # float64: a table of candidate left sides
    order: Pointer  # int32: levels, sorted by
    sort_keys: Pointer  # float64
    group: Pointer  # float64: one vector
    counters: Pointer  # int64


class Table(NamedTuple):
    """`n` groups side by side: a line of `stride` numbers for each slot, then further lines."""

    cells: Pointer
    stride: int
    n: int


@rule
def column(table: Table, index: int) -> Column:
    return Column(shifted(table.cells, index), table.stride)


@rule
def line(table: Table, number: int) -> Pointer:
    return shifted(table.cells, number * table.stride)


@rule
def in_wave(team: Team, index: int) -> Pointer:
    return shifted(team.near.wave, index * WAVE_FIELDS)


@rule
def span_of(fields: Pointer) -> Span:
    return Span(int64(fields[LOW]), int64(fields[HIGH]), int64(fields[HAS_MISSING]))


@rule
def in_turn(team: Team, turn: int) -> Pointer:
    return shifted(team.far.turns, turn * TURN_FIELDS)


@rule
def add_count(team: Team, counter: int, amount: int) -> None:
    if team.leads():
        team.far.counters[counter] += amount


class Extent(NamedTuple):
    """What decides the size of scratch memory."""

    n_classes: int
    width: int  # of the widest group
    max_features: int
    level_counts: np.ndarray  # codes of the largest `max_features` categorical columns
    n_ranges: int = 0
    n_factors: int = 0
    record_words: int = 0  # that each entry needs at most, if every node has a summary
    team: Any = None  # the class of a CPU thread, if the criterion has its own

    def most_buckets(self) -> int:
        return max(int(self.level_counts.max(initial=0)) + 1, MAX_BUCKETS)

    def near(self) -> Near:
        """The (dtype, length) of each field."""
        by_class = (np.int32, self.n_classes)
        totals, wave = (np.float64, self.width), (np.int32, WAVE * WAVE_FIELDS)
        return Near(
            totals, by_class, by_class, wave, (np.int64, 2 * self.n_ranges), (np.float64, self.n_factors)
        )

    def far(self, n_rows: int, n_cuts: int = 0) -> Far:
        """The same, for nodes of up to `n_rows` rows and a team that lists up to `n_cuts` numeric cuts."""
        level_counts = np.minimum(self.level_counts, n_rows)
        most = int(level_counts.max(initial=0))
        n_cuts = max(n_cuts, most, 1 << (FEW_LEVELS - 1) if most else 0)
        return Far(
            turns=(np.float64, self.max_features * TURN_FIELDS),
            levels=(np.float64, int(level_counts.sum()) * (self.width + LEVEL_LINES)),
            cuts=(np.float64, n_cuts * (self.width + 1) + VECTOR),  # the CPU reads whole vectors
            order=(np.int32, most),
            sort_keys=(np.float64, most),
            group=(np.float64, self.width),
            counters=(np.int64, N_COUNTERS),
        )
