"""What a large node remembers between kernels, and the team that works on it."""

from typing import NamedTuple

from .._numba.compiling import borrowing, rule, with_methods
from ..shared.arithmetic import from_sortable_bits
from ..shared.casts import int64
from ..shared.criteria import weight_of
from ..shared.cuts import Best, bucket_shift, count_buckets, no_split
from ..shared.growing import Bags, Draw, Route, entries_at, first_draw, read_task
from ..shared.node_stats import Column, Node, Tally, describe
from ..shared.params import Job, Rows
from ..shared.primitives import Pointer, float64_bits, float64_from_bits, lowest_bit, shifted
from ..shared.workspace import TURN, Far, Near, Table, Team, in_wave, span_of
from . import scoring
from .gathering import widen
from .intrinsics import LANES, lane_number, placed, sync_warp, warp_sum
from .looping import strided
from .subtrees import Warp
from .upper_tree import TREE, Tops, top_at

# Fields of a node's state. The sums of its moments follow them.
SECOND_WEIGHT, WEIGHT, DRAWS, LOW_BITS, HIGH_BITS, SQUARES, N_LABELS, TREE_WEIGHT = range(8)
DRAWING, DRAW_PLACE, N_TURNS, N_IN_WAVE, LEVELS_USED, SEARCHED, BEST_SCORE, BEST_CUT = range(8, 16)
CLAIMED, LEFT_WEIGHT, HIGHEST_LEFT, LOWEST_RIGHT, N_MISSING, ROUTE = range(16, 22)
STATE_FIELDS = ROUTE + len(Route._fields)


class NodeMemory(NamedTuple):
    state: Pointer  # int64
    near: Near
    far: Far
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
    wave: int  # the most features in one
    chunk_rows: int
    chunks: Pointer  # int64: | node | its first row |
    ranks: Pointer  # `wave` for each entry of the batch
    amounts: Pointer  # the moments of each entry
    shared_cells: int  # of each warp
    shared_bytes: int


@with_methods
@borrowing(Warp.lanes, Warp.leads, Warp.sync, Warp.reserve, scoring.best_cut, widen)
class NodeWarp(NamedTuple):
    """A team whose node's histograms were filled by other warps."""

    lane: int
    top: Pointer
    state: Pointer
    near: Near
    far: Far
    by_class: Pointer
    occupied: Pointer
    cells: Pointer
    histogram_cells: int
    ranks: Pointer
    amounts: Pointer
    records: Pointer
    record_room: Pointer

    def best_numeric(self, job: Job, node: Node, rows: Rows, n_in_wave: int) -> Best:
        numeric, best = scoring.numeric_in_wave(self, job, n_in_wave), no_split()
        while numeric:
            index, numeric = lowest_bit(numeric), numeric & (numeric - 1)
            span, turn = span_of(in_wave(self, index)), int64(in_wave(self, index)[TURN])
            best = scoring.best_in_buckets(self, job, node, histogram(self, index), span, turn, 0, best)
        return scoring.best_of_lanes(best)

    def count_ranks(self, job: Job, node: Node, rows: Rows, index: int) -> int:
        span, n_occupied = span_of(in_wave(self, index)), 0
        for before in strided(self.lane, count_buckets(span, bucket_shift(span)) - 1, LANES):
            bucket = Column(shifted(histogram(self, index), (before + 1) * node.width), 1)
            n_occupied += weight_of(bucket, node.n_labels) > 0.0
        return warp_sum(n_occupied)

    def pool(self, job: Job, node: Node, rows: Rows, index: int, levels: Table) -> int:
        return scoring.append_levels(
            self, node, histogram(self, index), span_of(in_wave(self, index)), levels, 0
        )


@rule
def histogram(warp: Team, index: int) -> Pointer:
    return shifted(warp.cells, index * warp.histogram_cells)


@rule
def warp_of_node(job: Job, tops: Tops, step: Step, index: int, first_row: int) -> Team:
    top = top_at(tops, tops.large[step.first + index])
    memory, start = placed(step.layout, shifted(step.memory, index * step.node_bytes)), read_task(top).start
    return NodeWarp(
        lane_number(),
        top,
        memory.state,
        memory.near,
        memory.far,
        memory.by_class,
        memory.occupied,
        memory.cells,
        step.histogram_cells,
        shifted(step.ranks, start * step.wave + first_row),
        shifted(step.amounts, (start + first_row) * job.criterion.n_moments()),
        tops.records,
        tops.counts,
    )


@rule
def warp_of_chunk(job: Job, bags: Bags, tops: Tops, step: Step, chunk: int) -> tuple[Team, Rows]:
    first_row = step.chunks[chunk] & 0xFFFFFFFF
    warp = warp_of_node(job, tops, step, step.chunks[chunk] >> 32, first_row)
    task = read_task(warp.top)
    entries = entries_at(bags, task.start + first_row, task.depth)
    return warp, Rows(entries, min(task.n - first_row, step.chunk_rows), warp.top[TREE])


@rule
def read_tally(warp: Team, n_labels: int) -> Tally:
    state = warp.state
    low, high = from_sortable_bits(state[LOW_BITS]), from_sortable_bits(state[HIGH_BITS])
    return Tally(n_labels, state[WEIGHT], state[DRAWS], low, high)


@rule
def read_node(warp: Team, job: Job) -> Node:
    tally = read_tally(warp, warp.state[N_LABELS])
    return describe(
        job, warp.near, tally, read_task(warp.top).n, warp.state[SQUARES], warp.state[TREE_WEIGHT]
    )


@rule
def read_draw(warp: Team, job: Job) -> Draw:
    return Draw(warp.state[DRAW_PLACE], warp.state[N_TURNS], first_draw(job, read_task(warp.top).n).n_wanted)


@rule
def read_best(warp: Team) -> Best:
    return Best(float64_from_bits(warp.state[BEST_SCORE]), warp.state[BEST_CUT])


@rule
def write_best(warp: Team, best: Best) -> None:
    sync_warp()
    if warp.leads():
        warp.state[BEST_SCORE], warp.state[BEST_CUT] = float64_bits(best.score), best.cut


@rule
def read_route(warp: Team) -> Route:
    fields = shifted(warp.state, ROUTE)
    return Route(fields[0], fields[1], fields[2], fields[3])


@rule
def write_route(warp: Team, route: Route) -> None:
    fields = shifted(warp.state, ROUTE)
    fields[0], fields[1], fields[2], fields[3] = route
