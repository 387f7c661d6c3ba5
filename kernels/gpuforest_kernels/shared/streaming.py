"""What a pass over a streamed table reads and adds up, for some top nodes of a batch of trees.

A pass sees the table a stretch of rows at a time. The job's arrays then hold only those rows, and its entries
count rows from the first of them. Each level of the trees takes two passes: `PassStats` finds the nodes' totals
and ranges, and then `Histograms` their moments and histograms, which need those ranges.
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from .arithmetic import INFINITY
from .casts import int64
from .cuts import bucket_of
from .fixed_point import range_of
from .growing import Split
from .node_stats import NodeStats
from .params import KernelParams, is_framed
from .primitives import Pointer, shifted
from .rng import SAMPLE_BLOCK_BITS, BootstrapSampler, count_blocks
from .workspace import BATCH_FIELDS, FEATURE, LOW

# A link is a node's place in the pass, or else a fork's plus the number of nodes, or NOWHERE.
NOWHERE = -1
# A fork has the fields of a route, and then a link for each side.
LEFT_LINK = len(Split._fields)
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
SHIFT, HISTOGRAM = BATCH_FIELDS, BATCH_FIELDS + 1
FEATURE_FIELDS = BATCH_FIELDS + 2
# A node's cells: the sum of squares, of each moment, and then the histograms.
SQUARES, MOMENTS = range(2)


class RowChunk(NamedTuple):
    first_row: int
    n_rows: int
    sampler: BootstrapSampler  # whose arrays begin with the block of `first_row`
    block_draws: Pointer  # (trees, the blocks that the stretch touches)


class Paths(NamedTuple):
    """The splits that lead to the nodes of a pass."""

    n_trees: int
    n_nodes: int
    trees: Pointer  # int64: their numbers
    roots: Pointer  # int64 links
    forks: Pointer  # int64
    records: Pointer


class PassStats(NamedTuple):
    counts: Pointer  # int64 (nodes, BY_CLASS + classes)
    ranges: Pointer  # int64 (nodes, 2 * inputs): see `terms`
    spans: Pointer  # int32 (nodes, SPAN_LINES, span_stride)
    span_stride: int
    too_many: Pointer  # int64: set if a row's draws do not fit an entry


class Histograms(NamedTuple):
    nodes: Pointer  # int64 (nodes, POOL_FIELDS)
    ranges: Pointer
    features: Pointer  # int64 (features, FEATURE_FIELDS)
    cells: Pointer  # int64; all that the pass writes


@device_function
def blocks_touched(chunk: RowChunk) -> tuple[int, int]:
    """The first, and how many."""
    first = chunk.first_row >> SAMPLE_BLOCK_BITS
    return first, count_blocks(chunk.first_row + chunk.n_rows) - first


@device_function
def sampler_of(chunk: RowChunk) -> BootstrapSampler:
    """With arrays that take the whole table's row numbers."""
    seed, n_rows, n_draws, weighted, cumulative_weights, groups, n_groups, group_cdf = chunk.sampler
    back = -(blocks_touched(chunk)[0] << SAMPLE_BLOCK_BITS)
    return BootstrapSampler(
        seed,
        n_rows,
        n_draws,
        weighted,
        shifted(cumulative_weights, back),
        shifted(groups, back),
        n_groups,
        group_cdf,
    )


@device_function
def fork_at(paths: Paths, link: int) -> tuple[Split, Pointer]:
    """Its route, and its two links."""
    fields = shifted(paths.forks, (link - paths.n_nodes) * FORK_FIELDS)
    return Split(fields[0], fields[1], fields[2], fields[3]), shifted(fields, LEFT_LINK)


@device_function
def counts_of(params: KernelParams, pass_stats: PassStats, node: int) -> Pointer:
    return shifted(pass_stats.counts, node * (BY_CLASS + params.n_classes))


@device_function
def ranges_of(params: KernelParams, ranges: Pointer, node: int) -> Pointer:
    return shifted(ranges, node * 2 * params.criterion.n_inputs())


@device_function
def stats_with(params: KernelParams, n_labels: int, weight: int, draws: int, ranges: Pointer) -> NodeStats:
    low, high = range_of(ranges, 0) if is_framed(params) else (INFINITY, -INFINITY)
    return NodeStats(n_labels, weight, draws, low, high)


@device_function
def bucket_width(params: KernelParams) -> int:
    """Every class has a slot here, present in the node or not. The moments and the draws follow."""
    return params.n_classes + params.criterion.n_moments() + len(params.counts_draws)


@device_function
def cell_of(params: KernelParams, fields: Pointer, bins: Pointer) -> int:
    """Where a row's bucket of a feature starts, among its node's cells."""
    bucket = bucket_of(int64(bins[fields[FEATURE]]), fields[LOW], fields[SHIFT])
    return fields[HISTOGRAM] + bucket * bucket_width(params)
