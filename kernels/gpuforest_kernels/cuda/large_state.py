"""What a large node remembers between kernels, and the team that works on it."""

from typing import NamedTuple

from .._numba.compiling import device_function, with_functions, with_methods
from ..shared.arithmetic import from_sortable_bits
from ..shared.casts import int64
from ..shared.criteria import weight_of
from ..shared.cuts import BestSplit, bucket_shift, count_buckets, no_split
from ..shared.growing import EntryBuffers, FeatureDraw, Split, entries_at, first_draw, read_task
from ..shared.node_stats import Node, NodeStats, StatsGroup, make_node
from ..shared.params import KernelParams, NodeRows
from ..shared.primitives import Pointer, float64_bits, float64_from_bits, lowest_bit, shifted
from ..shared.workspace import (
    CANDIDATE,
    GlobalScratch,
    SharedScratch,
    StatsTable,
    ThreadGroup,
    in_batch,
    span_of,
)
from . import scoring
from .gathering import widen
from .intrinsics import LANES, lane_number, placed, sync_warp, warp_sum
from .looping import strided
from .subtrees import Warp
from .upper_tree import TREE, UpperNodes, upper_node_at

# Fields of a node's state. The sums of its moments follow them.
SECOND_WEIGHT, WEIGHT, DRAWS, LOW_BITS, HIGH_BITS, SQUARES, N_LABELS, TREE_WEIGHT = range(8)
DRAWING, DRAW_PLACE, N_CANDIDATES, BATCH_SIZE, LEVELS_USED, SEARCHED, BEST_SCORE, BEST_CUT = range(8, 16)
CLAIMED, LEFT_WEIGHT, HIGHEST_LEFT, LOWEST_RIGHT, N_MISSING, SPLIT = range(16, 22)
STATE_FIELDS = SPLIT + len(Split._fields)


class NodeMemory(NamedTuple):
    state: Pointer  # int64
    smem: SharedScratch
    gmem: GlobalScratch
    by_class: Pointer
    occupied: Pointer
    cells: Pointer  # a histogram for each feature of the wave


class Step(NamedTuple):
    """Large nodes that are split together: a stretch of the queue."""

    first: int
    n_nodes: int
    layout: NodeMemory  # offsets into a node's share of `memory`
    node_bytes: int
    memory: Pointer
    histogram_cells: int
    feature_batch: int  # the most features in one
    chunk_rows: int
    chunks: Pointer  # int64: | node | its first row |
    bins: Pointer  # `feature_batch` for each entry of the batch
    amounts: Pointer  # the moments of each entry
    shared_cells: int  # of each warp
    shared_bytes: int


@with_methods
@with_functions(Warp.lanes, Warp.leads, Warp.sync, Warp.reserve, scoring.best_cut, widen)
class NodeWarp(NamedTuple):
    """A team whose node's histograms were filled by other warps."""

    lane: int
    upper: Pointer
    state: Pointer
    smem: SharedScratch
    gmem: GlobalScratch
    by_class: Pointer
    occupied: Pointer
    cells: Pointer
    histogram_cells: int
    bins: Pointer
    amounts: Pointer
    records: Pointer
    record_capacity: Pointer

    def best_numeric(self, params: KernelParams, node: Node, rows: NodeRows, batch_size: int) -> BestSplit:
        numeric, best = scoring.numeric_in_batch(self, params, batch_size), no_split()
        while numeric:
            index, numeric = lowest_bit(numeric), numeric & (numeric - 1)
            span, candidate = span_of(in_batch(self, index)), int64(in_batch(self, index)[CANDIDATE])
            best = scoring.best_in_buckets(
                self, params, node, histogram(self, index), span, candidate, 0, best
            )
        return scoring.best_of_lanes(best)

    def count_bins(self, params: KernelParams, node: Node, rows: NodeRows, index: int) -> int:
        span, n_occupied = span_of(in_batch(self, index)), 0
        for before in strided(self.lane, count_buckets(span, bucket_shift(span)) - 1, LANES):
            bucket = StatsGroup(shifted(histogram(self, index), (before + 1) * node.width), 1)
            n_occupied += weight_of(bucket, node.n_labels) > 0.0
        return warp_sum(n_occupied)

    def level_histogram(
        self, params: KernelParams, node: Node, rows: NodeRows, index: int, levels: StatsTable
    ) -> int:
        return scoring.append_levels(
            self, node, histogram(self, index), span_of(in_batch(self, index)), levels, 0
        )


@device_function
def histogram(warp: ThreadGroup, index: int) -> Pointer:
    return shifted(warp.cells, index * warp.histogram_cells)


@device_function
def warp_of_node(
    params: KernelParams, upper_nodes: UpperNodes, step: Step, index: int, first_row: int
) -> ThreadGroup:
    upper = upper_node_at(upper_nodes, upper_nodes.large[step.first + index])
    memory, start = placed(step.layout, shifted(step.memory, index * step.node_bytes)), read_task(upper).start
    return NodeWarp(
        lane_number(),
        upper,
        memory.state,
        memory.smem,
        memory.gmem,
        memory.by_class,
        memory.occupied,
        memory.cells,
        step.histogram_cells,
        shifted(step.bins, start * step.feature_batch + first_row),
        shifted(step.amounts, (start + first_row) * params.criterion.n_moments()),
        upper_nodes.records,
        upper_nodes.counts,
    )


@device_function
def warp_of_chunk(
    params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes, step: Step, chunk: int
) -> tuple[ThreadGroup, NodeRows]:
    first_row = step.chunks[chunk] & 0xFFFFFFFF
    warp = warp_of_node(params, upper_nodes, step, step.chunks[chunk] >> 32, first_row)
    task = read_task(warp.upper)
    entries = entries_at(buffers, task.start + first_row, task.depth)
    return warp, NodeRows(entries, min(task.n - first_row, step.chunk_rows), warp.upper[TREE])


@device_function
def read_stats(warp: ThreadGroup, n_labels: int) -> NodeStats:
    state = warp.state
    low, high = from_sortable_bits(state[LOW_BITS]), from_sortable_bits(state[HIGH_BITS])
    return NodeStats(n_labels, state[WEIGHT], state[DRAWS], low, high)


@device_function
def read_node(warp: ThreadGroup, params: KernelParams) -> Node:
    stats = read_stats(warp, warp.state[N_LABELS])
    return make_node(
        params, warp.smem, stats, read_task(warp.upper).n, warp.state[SQUARES], warp.state[TREE_WEIGHT]
    )


@device_function
def read_draw(warp: ThreadGroup, params: KernelParams) -> FeatureDraw:
    return FeatureDraw(
        warp.state[DRAW_PLACE], warp.state[N_CANDIDATES], first_draw(params, read_task(warp.upper).n).n_wanted
    )


@device_function
def read_best(warp: ThreadGroup) -> BestSplit:
    return BestSplit(float64_from_bits(warp.state[BEST_SCORE]), warp.state[BEST_CUT])


@device_function
def write_best(warp: ThreadGroup, best: BestSplit) -> None:
    sync_warp()
    if warp.leads():
        warp.state[BEST_SCORE], warp.state[BEST_CUT] = float64_bits(best.score), best.cut


@device_function
def read_split(warp: ThreadGroup) -> Split:
    fields = shifted(warp.state, SPLIT)
    return Split(fields[0], fields[1], fields[2], fields[3])


@device_function
def write_split(warp: ThreadGroup, split: Split) -> None:
    fields = shifted(warp.state, SPLIT)
    fields[0], fields[1], fields[2], fields[3] = split
