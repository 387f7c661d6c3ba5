"""What a pass over a streamed table reads and adds up, for some top nodes of a batch of trees.

A pass sees the table a stretch of rows at a time. The job's arrays then hold only those rows, and its entries
count rows from the first of them. Each level of the trees takes two passes: `Tallies` finds the nodes' totals
and ranges, and then `Pools` their moments and histograms, which need those ranges.
"""

from typing import NamedTuple

from .._numba.compiling import rule
from .arithmetic import INFINITY
from .casts import int64
from .cuts import bucket_of
from .fixed_point import range_of
from .growing import Route
from .node_stats import Tally
from .params import Job, is_framed
from .primitives import Pointer, shifted
from .rng import BAG_BLOCK_BITS, Bagging, count_blocks
from .workspace import FEATURE, LOW, WAVE_FIELDS

# A link is a node's place in the pass, or else a fork's plus the number of nodes, or NOWHERE.
NOWHERE = -1
# A fork has the fields of a route, and then a link for each side.
LEFT_LINK = len(Route._fields)
FORK_FIELDS = LEFT_LINK + 2

# A node's counts. The weight of each class follows them.
N_ROWS, N_DRAWS, BY_CLASS = range(3)
# Lines of a node's spans. All are maxima from 0: of ranks, of their negatives in 16 bits, and of a flag.
HIGHEST, NEGATED_LOWEST, ANY_MISSING = range(3)
SPAN_LINES = 3

# A node's pool: its weight, where its features start and stop, and where its cells start.
POOL_WEIGHT, FIRST_FEATURE, STOP_FEATURE, FIRST_CELL = range(4)
POOL_FIELDS = 4
# A feature has the fields of a wave, then its buckets' shift and where they start among its node's cells.
SHIFT, HISTOGRAM = WAVE_FIELDS, WAVE_FIELDS + 1
FEATURE_FIELDS = WAVE_FIELDS + 2
# A node's cells: the sum of squares, of each moment, and then the histograms.
SQUARES, MOMENTS = range(2)


class Stretch(NamedTuple):
    first_row: int
    n_rows: int
    bagging: Bagging  # whose arrays begin with the block of `first_row`
    block_draws: Pointer  # (trees, the blocks that the stretch touches)


class Paths(NamedTuple):
    """The splits that lead to the nodes of a pass."""

    n_trees: int
    n_nodes: int
    trees: Pointer  # int64: their numbers
    roots: Pointer  # int64 links
    forks: Pointer  # int64
    records: Pointer


class Tallies(NamedTuple):
    counts: Pointer  # int64 (nodes, BY_CLASS + classes)
    ranges: Pointer  # int64 (nodes, 2 * inputs): see `terms`
    spans: Pointer  # int32 (nodes, SPAN_LINES, span_stride)
    span_stride: int
    too_many: Pointer  # int64: set if a row's draws do not fit an entry


class Pools(NamedTuple):
    nodes: Pointer  # int64 (nodes, POOL_FIELDS)
    ranges: Pointer
    features: Pointer  # int64 (features, FEATURE_FIELDS)
    cells: Pointer  # int64; all that the pass writes


@rule
def blocks_touched(stretch: Stretch) -> tuple[int, int]:
    """The first, and how many."""
    first = stretch.first_row >> BAG_BLOCK_BITS
    return first, count_blocks(stretch.first_row + stretch.n_rows) - first


@rule
def bagging_of(stretch: Stretch) -> Bagging:
    """With arrays that take the whole table's row numbers."""
    seed, n_rows, n_draws, weighted, odds_before, groups, n_groups, group_odds = stretch.bagging
    back = -(blocks_touched(stretch)[0] << BAG_BLOCK_BITS)
    return Bagging(
        seed,
        n_rows,
        n_draws,
        weighted,
        shifted(odds_before, back),
        shifted(groups, back),
        n_groups,
        group_odds,
    )


@rule
def fork_at(paths: Paths, link: int) -> tuple[Route, Pointer]:
    """Its route, and its two links."""
    fields = shifted(paths.forks, (link - paths.n_nodes) * FORK_FIELDS)
    return Route(fields[0], fields[1], fields[2], fields[3]), shifted(fields, LEFT_LINK)


@rule
def counts_of(job: Job, tallies: Tallies, node: int) -> Pointer:
    return shifted(tallies.counts, node * (BY_CLASS + job.n_classes))


@rule
def ranges_of(job: Job, ranges: Pointer, node: int) -> Pointer:
    return shifted(ranges, node * 2 * job.criterion.n_inputs())


@rule
def tally_with(job: Job, n_labels: int, weight: int, draws: int, ranges: Pointer) -> Tally:
    low, high = range_of(ranges, 0) if is_framed(job) else (INFINITY, -INFINITY)
    return Tally(n_labels, weight, draws, low, high)


@rule
def bucket_width(job: Job) -> int:
    """Every class has a slot here, present in the node or not. The moments and the draws follow."""
    return job.n_classes + job.criterion.n_moments() + len(job.counts_draws)


@rule
def cell_of(job: Job, fields: Pointer, ranks: Pointer) -> int:
    """Where a row's bucket of a feature starts, among its node's cells."""
    bucket = bucket_of(int64(ranks[fields[FEATURE]]), fields[LOW], fields[SHIFT])
    return fields[HISTOGRAM] + bucket * bucket_width(job)
