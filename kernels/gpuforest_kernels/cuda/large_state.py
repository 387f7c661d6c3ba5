"""What a large node keeps between kernel launches, and the thread group that works on it.

Each node of the frontier has a `NodeMemory` in global memory, laid out by `backends.cuda.memory.pack`:

    | state | smem: SharedScratch | gmem: GlobalScratch | by_class | occupied | cells |

Its `state` is int64, in the order of the constants below:

    | statistics, 8 | feature search, 8 | partition, 5 | its Split, 4 | the sum of each moment |
"""

from typing import NamedTuple

from .._numba.compiling import device_function, with_functions, with_methods
from ..shared.arithmetic import from_sortable_bits
from ..shared.casts import int64
from ..shared.criteria import weight_of
from ..shared.cuts import BestSplit, bucket_shift, count_buckets, no_split
from ..shared.growing import EntryBuffers, FeatureDraw, Split, entries_at, first_draw, read_task
from ..shared.node_stats import Node, NodeStats, StatsGroup, make_node
from ..shared.params import KernelParams, NodeRows
from ..shared.primitives import Pointer, float64_bits, float64_from_bits, lowest_bit, ptr_add
from ..shared.workspace import CANDIDATE, GlobalScratch, SharedScratch, StatsTable, batch_fields, bin_range_of
from . import scoring
from .gathering import Warp, extend_range
from .intrinsics import LANES, lane_number, resolve_offsets, sync_warp, warp_sum
from .looping import strided
from .subtrees import SubtreeWarp
from .upper_tree import TREE, UpperNodes, fields_of

# SECOND_WEIGHT is that of the second of two classes. LOW_BITS and HIGH_BITS are the target's range.
SECOND_WEIGHT, WEIGHT, DRAWS, LOW_BITS, HIGH_BITS, SQUARES, N_LABELS, TREE_WEIGHT = range(8)
# HAS_BATCH is set while a feature batch awaits its histograms, and SEARCHED once FAST has finished.
# LEVELS_USED is the filled length of `gmem.levels`.
HAS_BATCH, DRAW_POSITION, N_CANDIDATES, BATCH_SIZE, LEVELS_USED, SEARCHED, BEST_SCORE, BEST_CUT = range(8, 16)
# CLAIMED counts the entries partitioned so far: | right, 32 bits | left, 32 bits |.
CLAIMED, LEFT_WEIGHT, HIGHEST_LEFT, LOWEST_RIGHT, N_MISSING, SPLIT = range(16, 22)
STATE_FIELDS = SPLIT + len(Split._fields)


class NodeMemory(NamedTuple):
    """The scratch memory of one large node."""

    state: Pointer  # int64
    smem: SharedScratch
    gmem: GlobalScratch
    by_class: Pointer  # the weight of each class
    occupied: Pointer  # never used, but `scoring.best_in_buckets` names it
    cells: Pointer  # a histogram for each feature of the batch


class Frontier(NamedTuple):
    """The large nodes that are split together, `upper.large[first : first + n_nodes]`, and their memory."""

    buffers: EntryBuffers
    upper: UpperNodes
    first: int
    n_nodes: int
    layout: NodeMemory  # offsets into a node's share of `memory`
    node_bytes: int
    memory: Pointer
    histogram_cells: int  # the capacity of one histogram
    max_batch_size: int  # in features
    chunk_rows: int
    chunks: Pointer  # int64: | node's index in the frontier, 32 bits | first row within the node, 32 bits |
    bins: Pointer  # uint16: `max_batch_size` for each entry; a node's part is (features, its rows)
    row_stats: Pointer  # int64 (entries, moments), in fixed point
    shared_cells: int  # the capacity of one warp's shared memory
    shared_bytes: int  # the same in bytes


@with_methods
@with_functions(SubtreeWarp.lanes, SubtreeWarp.is_leader, SubtreeWarp.sync, SubtreeWarp.reserve)
@with_functions(scoring.best_cut, extend_range)
class NodeWarp(NamedTuple):
    """A warp as the thread group of a large node. Its methods read histograms that other warps filled."""

    lane: int
    fields: Pointer  # the node's row of the upper-node table
    state: Pointer
    smem: SharedScratch
    gmem: GlobalScratch
    by_class: Pointer
    occupied: Pointer
    cells: Pointer
    histogram_cells: int
    bins: Pointer
    row_stats: Pointer
    records: Pointer
    record_capacity: Pointer

    def best_numeric(self, params: KernelParams, node: Node, rows: NodeRows, batch_size: int) -> BestSplit:
        numeric, best = scoring.numeric_in_batch(self, params, batch_size), no_split()
        while numeric:
            index, numeric = lowest_bit(numeric), numeric & (numeric - 1)
            span, candidate = (
                bin_range_of(batch_fields(self, index)),
                int64(batch_fields(self, index)[CANDIDATE]),
            )
            cells = histogram(self, index)
            best = scoring.best_in_buckets(self, params, node, cells, span, candidate, 0, best)
        return scoring.best_of_lanes(best)

    def count_bins(self, params: KernelParams, node: Node, rows: NodeRows, index: int) -> int:
        span, n_occupied = bin_range_of(batch_fields(self, index)), 0
        for before in strided(self.lane, count_buckets(span, bucket_shift(span)) - 1, LANES):
            bucket = StatsGroup(ptr_add(histogram(self, index), (before + 1) * node.width), 1)
            n_occupied += weight_of(bucket, node.n_labels) > 0.0
        return warp_sum(n_occupied)

    def level_histogram(
        self, params: KernelParams, node: Node, rows: NodeRows, index: int, levels: StatsTable
    ) -> int:
        cells = histogram(self, index)
        return scoring.append_levels(self, node, cells, bin_range_of(batch_fields(self, index)), levels, 0)


@device_function
def histogram(warp: Warp, index: int) -> Pointer:
    """Return the node's histogram for feature `index` of its batch."""
    return ptr_add(warp.cells, index * warp.histogram_cells)


@device_function
def warp_of_node(params: KernelParams, frontier: Frontier, index: int, first_row: int) -> Warp:
    """Return this warp's view of the frontier's node `index`, with its rows starting at `first_row`."""
    upper = frontier.upper
    fields = fields_of(upper, upper.large[frontier.first + index])
    memory = resolve_offsets(frontier.layout, ptr_add(frontier.memory, index * frontier.node_bytes))
    start = read_task(fields).start
    bins = ptr_add(frontier.bins, start * frontier.max_batch_size + first_row)
    row_stats = ptr_add(frontier.row_stats, (start + first_row) * params.criterion.n_moments())
    state, smem, gmem, by_class, occupied, cells = memory
    lane, n_cells, records, counts = lane_number(), frontier.histogram_cells, upper.records, upper.counts
    return NodeWarp(
        lane, fields, state, smem, gmem, by_class, occupied, cells, n_cells, bins, row_stats, records, counts
    )


@device_function
def warp_of_chunk(params: KernelParams, frontier: Frontier, chunk: int) -> tuple[Warp, NodeRows]:
    """Return this warp's view of a chunk's node, and the chunk's rows."""
    first_row = frontier.chunks[chunk] & 0xFFFFFFFF
    warp = warp_of_node(params, frontier, frontier.chunks[chunk] >> 32, first_row)
    task = read_task(warp.fields)
    entries = entries_at(frontier.buffers, task.start + first_row, task.depth)
    return warp, NodeRows(entries, min(task.n - first_row, frontier.chunk_rows), warp.fields[TREE])


@device_function
def read_stats(warp: Warp, n_labels: int) -> NodeStats:
    low, high = from_sortable_bits(warp.state[LOW_BITS]), from_sortable_bits(warp.state[HIGH_BITS])
    return NodeStats(n_labels, warp.state[WEIGHT], warp.state[DRAWS], low, high)


@device_function
def read_node(warp: Warp, params: KernelParams) -> Node:
    stats, n_rows = read_stats(warp, warp.state[N_LABELS]), read_task(warp.fields).n
    return make_node(params, warp.smem, stats, n_rows, warp.state[SQUARES], warp.state[TREE_WEIGHT])


@device_function
def read_draw(warp: Warp, params: KernelParams) -> FeatureDraw:
    position, n_candidates = warp.state[DRAW_POSITION], warp.state[N_CANDIDATES]
    return FeatureDraw(position, n_candidates, first_draw(params, read_task(warp.fields).n).n_wanted)


@device_function
def read_best(warp: Warp) -> BestSplit:
    return BestSplit(float64_from_bits(warp.state[BEST_SCORE]), warp.state[BEST_CUT])


@device_function
def write_best(warp: Warp, best: BestSplit) -> None:
    sync_warp()
    if warp.is_leader():
        warp.state[BEST_SCORE], warp.state[BEST_CUT] = float64_bits(best.score), best.cut


@device_function
def read_split(warp: Warp) -> Split:
    fields = ptr_add(warp.state, SPLIT)
    return Split(fields[0], fields[1], fields[2], fields[3])


@device_function
def write_split(warp: Warp, split: Split) -> None:
    fields = ptr_add(warp.state, SPLIT)
    fields[0], fields[1], fields[2], fields[3] = split
