"""What a pass of out-of-core training reads and sums, for some upper nodes of a batch of trees.

A pass sees the table one row chunk at a time. The arrays of `KernelParams` then hold only that chunk, and
entries count rows from its start. Each row is sent down the splits made so far, to find its node. Each depth
of the trees takes two passes, since the second needs ranges that the first finds.

The first pass fills `PassStats`, for each node:

    counts     | N_ROWS | N_DRAWS | weight of class 0 | of class 1 | ...
    ranges     | lowest of input 0 | highest of input 0 | ...      (see `shared.fixed_point`)
    bin_ranges | HIGHEST of each feature | NEGATED_LOWEST of each | ANY_MISSING of each |

The second fills `Histograms.cells`, for each node:

    cells      | SQUARES | each moment | histogram of candidate 0 | of candidate 1 | ...
    bucket     | weight of each class | each moment | draws, if they are needed |
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from .arithmetic import INFINITY
from .casts import int64
from .cuts import bucket_of
from .fixed_point import range_of
from .growing import Split
from .node_stats import NodeStats
from .params import KernelParams, has_y_range
from .primitives import Pointer, ptr_add
from .rng import SAMPLE_BLOCK_BITS, BootstrapSampler, count_blocks
from .workspace import BATCH_FIELDS, FEATURE, LOW

# A link leads to a node of the pass (by its index), to a split (by its index plus `n_nodes`), or NOWHERE.
NOWHERE = -1
# A split is stored as the fields of a `Split`, and then a link for each side.
LEFT_LINK = len(Split._fields)
SPLIT_FIELDS = LEFT_LINK + 2

# Fields of a node's counts.
N_ROWS, N_DRAWS, BY_CLASS = range(3)
# A node's ranges of bins. All are maxima that start at 0: of bins, of their 16-bit negatives, and of a flag.
HIGHEST, NEGATED_LOWEST, ANY_MISSING = range(3)
RANGE_FIELDS = 3

# Fields in `Histograms.nodes`: the node's weight, its slice of the features, and where its cells start.
NODE_WEIGHT, FIRST_FEATURE, STOP_FEATURE, FIRST_CELL = range(4)
NODE_FIELDS = 4
# Fields in `Histograms.features`: those of a feature batch, then the `bucket_shift`, and where the histogram
# starts among its node's cells.
SHIFT, HISTOGRAM = BATCH_FIELDS, BATCH_FIELDS + 1
FEATURE_FIELDS = BATCH_FIELDS + 2
# The first of a node's cells.
SQUARES, MOMENTS = range(2)


class RowChunk(NamedTuple):
    """Consecutive rows of the table, with what is needed to draw each tree's bootstrap sample of them."""

    first_row: int
    n_rows: int
    sampler: BootstrapSampler  # whose arrays begin with the block of `first_row`
    block_draws: Pointer  # (trees, the bootstrap blocks that the chunk touches)


class UpperSplits(NamedTuple):
    """The splits that lead from the roots to the nodes of a pass."""

    n_trees: int
    n_nodes: int
    trees: Pointer  # int64: the trees' numbers in the forest
    roots: Pointer  # int64: a link for each tree
    splits: Pointer  # int64 (splits, `SPLIT_FIELDS`)
    records: Pointer  # of the categorical splits


class PassStats(NamedTuple):
    """The output of the first pass at a depth: each node's totals and ranges."""

    counts: Pointer  # int64 (nodes, BY_CLASS + classes)
    ranges: Pointer  # int64 (nodes, 2 * inputs)
    bin_ranges: Pointer  # int32 (nodes, `RANGE_FIELDS`, `range_stride`)
    range_stride: int
    overflow: Pointer  # int64: set if a row's draws do not fit an entry


class Histograms(NamedTuple):
    """The output of the second pass at a depth, with the tables that say where each sum goes."""

    nodes: Pointer  # int64 (nodes, `NODE_FIELDS`)
    ranges: Pointer  # as in `PassStats`
    features: Pointer  # int64 (features, FEATURE_FIELDS)
    cells: Pointer  # int64; all that the pass writes


@device_function
def blocks_touched(chunk: RowChunk) -> tuple[int, int]:
    """Return the first bootstrap block that the chunk overlaps, and the number of such blocks."""
    first = chunk.first_row >> SAMPLE_BLOCK_BITS
    return first, count_blocks(chunk.first_row + chunk.n_rows) - first


@device_function
def sampler_of(chunk: RowChunk) -> BootstrapSampler:
    """Return the chunk's sampler, with its arrays offset so that the whole table's row numbers index them."""
    seed, n_rows, n_draws, weighted, cumulative_weights, groups, n_groups, group_cdf = chunk.sampler
    back = -(blocks_touched(chunk)[0] << SAMPLE_BLOCK_BITS)
    cumulative_weights, groups = ptr_add(cumulative_weights, back), ptr_add(groups, back)
    return BootstrapSampler(seed, n_rows, n_draws, weighted, cumulative_weights, groups, n_groups, group_cdf)


@device_function
def split_at(paths: UpperSplits, link: int) -> tuple[Split, Pointer]:
    """Return the split that `link` leads to, and its two onward links."""
    fields = ptr_add(paths.splits, (link - paths.n_nodes) * SPLIT_FIELDS)
    return Split(fields[0], fields[1], fields[2], fields[3]), ptr_add(fields, LEFT_LINK)


@device_function
def counts_of(params: KernelParams, pass_stats: PassStats, node: int) -> Pointer:
    return ptr_add(pass_stats.counts, node * (BY_CLASS + params.n_classes))


@device_function
def ranges_of(params: KernelParams, ranges: Pointer, node: int) -> Pointer:
    return ptr_add(ranges, node * 2 * params.criterion.n_inputs())


@device_function
def stats_with(params: KernelParams, n_labels: int, weight: int, draws: int, ranges: Pointer) -> NodeStats:
    """Return a `NodeStats` with these counts, and with the target's range taken from `ranges`."""
    low, high = range_of(ranges, 0) if has_y_range(params) else (INFINITY, -INFINITY)
    return NodeStats(n_labels, weight, draws, low, high)


@device_function
def bucket_width(params: KernelParams) -> int:
    """Return the number of slots in a bucket. Every class has one, present in the node or not."""
    return params.n_classes + params.criterion.n_moments() + len(params.counts_draws)


@device_function
def cell_of(params: KernelParams, fields: Pointer, bins: Pointer) -> int:
    """Return where a row's bucket of a feature starts, among its node's cells."""
    bucket = bucket_of(int64(bins[fields[FEATURE]]), fields[LOW], fields[SHIFT])
    return fields[HISTOGRAM] + bucket * bucket_width(params)
