"""One warp grows a small node's whole subtree, with no word from the host."""

from collections.abc import Iterable
from typing import NamedTuple

from .._numba.compiling import borrowing, rule, with_methods
from ..layout import NODE_WORDS
from ..shared.casts import int64
from ..shared.cuts import (
    ABOVE_ALL_RANKS,
    EXACT_ROWS,
    VALUE_BUCKETS,
    Best,
    Span,
    bucket_of,
    bucket_shift,
    count_buckets,
    no_split,
)
from ..shared.fixed_point import Frame
from ..shared.growing import Bags, Draw, Route, grow_subtree, read_task
from ..shared.node_stats import Node, Tally
from ..shared.params import Job, Rows, has_many_classes
from ..shared.primitives import Pointer, lowest_bit, optional, shifted, viewed
from ..shared.significance import is_new_rank
from ..shared.storing import Sides
from ..shared.workspace import N_COUNTERS, TURN, WAVE, Far, Near, Table, Team, in_wave, span_of
from . import gathering, scoring
from .intrinsics import (
    LANES,
    Kernel,
    atomic_add,
    ballot,
    count_votes,
    from_lane,
    lane_number,
    placed,
    shared_memory,
    sync_warp,
    warp_in_block,
    warp_min,
    warp_number,
)
from .looping import strided
from .upper_tree import COUNTERS, N_SMALL, NEXT_SMALL, SIZE, TREE, Tops, top_at

_SPARE_FEATURES = 4


class Close(NamedTuple):
    """What a warp keeps in shared memory, if it fits."""

    near: Near
    cells: Pointer  # a histogram: int32 if it holds only draws, else int64
    occupied: Pointer  # uint16: its occupied buckets
    before_seen: Pointer  # takes the mark of bucket 0
    seen: Pointer  # uint8: a mark for each of buckets 1, 2, ...; zero between uses


class Distant(NamedTuple):
    far: Far
    ranks: Pointer  # a line for each feature of the wave
    amounts: Pointer  # each row's moments, as integers
    stack: Pointer


class Scratch(NamedTuple):
    """Each warp's memory. The pointers of `close` and `distant` are offsets into a warp's share."""

    close: Close
    close_bytes: int
    close_memory: tuple[Pointer, ...]  # empty for shared memory
    distant: Distant
    distant_bytes: int
    distant_memory: Pointer
    n_warps: int


@with_methods
@borrowing(scoring.best_cut, gathering.widen)
class Warp(NamedTuple):
    """A team of 32 lanes (see `shared.workspace`)."""

    lane: int
    near: Near
    far: Far
    cells: Pointer
    occupied: Pointer
    seen: Pointer
    ranks: Pointer
    amounts: Pointer
    stack: Pointer
    records: Pointer
    record_room: Pointer  # words used, and words there are

    def lanes(self, n: int) -> Iterable[int]:
        return strided(self.lane, n, LANES)

    def leads(self) -> bool:
        return lane_number() == 0

    def sync(self) -> None:
        sync_warp()

    def reserve(self, n: int) -> int:
        offset = from_lane(atomic_add(self.record_room, 0, n) if self.leads() else 0, 0)
        return offset if offset + n <= self.record_room[1] else -1

    def tally(self, job: Job, rows: Rows) -> Tally:
        if has_many_classes(job):
            scoring.clear(self, self.cells, job.n_classes)
        sums = gathering.sum_rows(self, job, rows, self.cells)
        sync_warp()
        return gathering.number_labels(self, job, sums, self.cells)

    def add_moments(self, job: Job, rows: Rows, frame: Frame) -> int:
        all_squares = 0
        for moment in range(job.criterion.n_moments()):
            total, squares = gathering.fix_moment(self, job, rows, frame, moment)
            all_squares += squares
            if self.leads():
                self.near.totals[1 + moment] = total
        sync_warp()
        return all_squares

    def focus(self, job: Job, rows: Rows, turn: int) -> None:
        pass

    def prepare(self, job: Job, node: Node, rows: Rows, depth: int) -> None:
        pass

    def next_wave(self, job: Job, rows: Rows, key: int, draw: Draw) -> tuple[Draw, int]:
        draw, n_in_wave = gathering.draw_features(self, job, key, draw, WAVE, _SPARE_FEATURES)
        gathering.gather(self, job, rows, n_in_wave, rows.n)
        return gathering.give_turns(self, draw, n_in_wave), n_in_wave

    def best_numeric(self, job: Job, node: Node, rows: Rows, n_in_wave: int) -> Best:
        numeric, best = scoring.numeric_in_wave(self, job, n_in_wave), no_split()
        if numeric == 0:
            return best
        if rows.n <= EXACT_ROWS:
            best, numeric = scoring.best_exact(self, job, node, rows, numeric, best), 0
        while numeric:
            index, numeric = lowest_bit(numeric), numeric & (numeric - 1)
            span, ranks = span_of(in_wave(self, index)), shifted(self.ranks, index * rows.n)
            shift, turn = bucket_shift(span), int64(in_wave(self, index)[TURN])
            scoring.clear(self, self.cells, node.width * count_buckets(span, shift))
            filling = scoring.filling_of(self, rows, ranks, self.cells, span.low, shift)
            scoring.fill_buckets(self, job, node, filling, rows.n, shifted(self.seen, -1))
            best = scoring.best_in_buckets(
                self, job, node, self.cells, span, turn, scoring.list_seen(self), best
            )
        return scoring.best_of_lanes(best)

    def count_ranks(self, job: Job, node: Node, rows: Rows, index: int) -> int:
        span, ranks = span_of(in_wave(self, index)), shifted(self.ranks, index * rows.n)
        if rows.n <= EXACT_ROWS:
            return count_votes(ballot(self.lane < rows.n and is_new_rank(ranks, self.lane)))
        for row in self.lanes(rows.n):
            shifted(self.seen, -1)[bucket_of(ranks[row], span.low, bucket_shift(span))] = 1
        sync_warp()
        return int64(scoring.list_seen(self))

    def pool(self, job: Job, node: Node, rows: Rows, index: int, levels: Table) -> int:
        """Takes the codes a window at a time, so any number of levels fits the histogram."""
        span, ranks = span_of(in_wave(self, index)), shifted(self.ranks, index * rows.n)
        low, first_code, n_levels = span.low, 0, 0
        while low < ABOVE_ALL_RANKS:
            window, next_low = Span(low, min(low + VALUE_BUCKETS - 1, span.high), 0), ABOVE_ALL_RANKS
            filling = scoring.filling_of(self, rows, ranks, self.cells, low, 0)
            scoring.clear(self, self.cells, node.width * count_buckets(window, 0))
            for row in self.lanes(rows.n):
                code = int64(ranks[row])
                if code > window.high:
                    next_low = min(next_low, code)
                elif code >= first_code:
                    scoring.add_row(self, job, node, filling, row, None)
            sync_warp()
            n_levels = scoring.append_levels(self, node, self.cells, window, levels, n_levels)
            low = first_code = warp_min(next_low)
        return n_levels

    def partition(self, job: Job, rows: Rows, n_in_wave: int, route: Route, out: Pointer) -> Sides:
        ranks = gathering.ranks_for(self, job, rows, n_in_wave, route.feature, rows.n)
        return gathering.scatter(self, job, rows, ranks, route, out, shifted(out, rows.n - 1))


@rule
def _close_base(memory: Pointer, size: int) -> Pointer:
    if memory is None:
        return shifted(shared_memory(), warp_in_block() * size)
    return shifted(memory, warp_number() * size)


@rule
def own_warp(scratch: Scratch, tops: Tops) -> Warp:
    close = placed(scratch.close, _close_base(optional(scratch.close_memory), scratch.close_bytes))
    distant = placed(scratch.distant, shifted(scratch.distant_memory, warp_number() * scratch.distant_bytes))
    return Warp(
        lane_number(),
        close.near,
        distant.far,
        close.cells,
        close.occupied,
        close.seen,
        distant.ranks,
        distant.amounts,
        distant.stack,
        tops.records,
        tops.counts,
    )


@rule
def reset_counters(warp: Team) -> None:
    scoring.clear(warp, warp.far.counters, N_COUNTERS)


@rule
def report_counters(warp: Team, tops: Tops) -> None:
    sync_warp()
    if warp.lane < N_COUNTERS and warp.far.counters[warp.lane]:
        atomic_add(tops.counts, COUNTERS + warp.lane, warp.far.counters[warp.lane])


@Kernel
def grow_subtrees(job: Job, bags: Bags, tops: Tops, scratch: Scratch, nodes: Pointer) -> None:
    """A warp owns one small top at a time. It writes the top's SIZE, records, and `nodes` from twice the
    top's first entry on, with numbers that count from the top."""
    if warp_number() >= scratch.n_warps:
        return
    warp = own_warp(scratch, tops)
    reset_counters(warp)
    scoring.clear(warp, viewed(warp.seen, int64), VALUE_BUCKETS // 8)
    # Warps take tops as they come free, up to twice a fair share.
    for _ in range(2 * tops.counts[N_SMALL] // scratch.n_warps + 1):
        ticket = from_lane(atomic_add(tops.counts, NEXT_SMALL, 1) if warp.leads() else 0, 0)
        if ticket >= tops.counts[N_SMALL]:
            break
        top = top_at(tops, tops.small[ticket])
        task = read_task(top)
        size = grow_subtree(warp, job, bags, top[TREE], task, shifted(nodes, 2 * task.start * NODE_WORDS))
        if warp.leads():
            top[SIZE] = size
    report_counters(warp, tops)
