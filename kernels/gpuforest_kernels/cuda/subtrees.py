"""One warp grows a small node's whole subtree, with no word from the host."""

from collections.abc import Iterable
from typing import NamedTuple

from .._numba.compiling import device_function, with_functions, with_methods
from ..layout import NODE_WORDS
from ..shared.casts import int64
from ..shared.cuts import (
    ABOVE_ALL_BINS,
    EXACT_ROWS,
    VALUE_BUCKETS,
    BestSplit,
    BinRange,
    bucket_of,
    bucket_shift,
    count_buckets,
    no_split,
)
from ..shared.fixed_point import Frame
from ..shared.growing import EntryBuffers, FeatureDraw, Split, grow_subtree, read_task
from ..shared.node_stats import Node, NodeStats
from ..shared.params import KernelParams, NodeRows, has_many_classes
from ..shared.primitives import Pointer, lowest_bit, optional, shifted, viewed
from ..shared.significance import is_new_bin
from ..shared.storing import Partition
from ..shared.workspace import (
    CANDIDATE,
    FEATURE_BATCH,
    N_COUNTERS,
    GlobalScratch,
    SharedScratch,
    StatsTable,
    ThreadGroup,
    in_batch,
    span_of,
)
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
from .upper_tree import COUNTERS, N_SMALL, NEXT_SMALL, SIZE, TREE, UpperNodes, upper_node_at

_SPARE_FEATURES = 4


class WarpSharedMemory(NamedTuple):
    """What a warp keeps in shared memory, if it fits."""

    smem: SharedScratch
    cells: Pointer  # a histogram: int32 if it holds only draws, else int64
    occupied: Pointer  # uint16: its occupied buckets
    before_seen: Pointer  # takes the mark of bucket 0
    seen: Pointer  # uint8: a mark for each of buckets 1, 2, ...; zero between uses


class WarpGlobalMemory(NamedTuple):
    gmem: GlobalScratch
    bins: Pointer  # a line for each feature of the wave
    amounts: Pointer  # each row's moments, as integers
    stack: Pointer


class Scratch(NamedTuple):
    """Each warp's memory. The pointers of `warp_smem` and `warp_gmem` are offsets into a warp's share."""

    warp_smem: WarpSharedMemory
    smem_bytes: int
    smem_fallback: tuple[Pointer, ...]  # empty for shared memory
    warp_gmem: WarpGlobalMemory
    gmem_bytes: int
    gmem_buffer: Pointer
    n_warps: int


@with_methods
@with_functions(scoring.best_cut, gathering.widen)
class Warp(NamedTuple):
    """A team of 32 lanes (see `shared.workspace`)."""

    lane: int
    smem: SharedScratch
    gmem: GlobalScratch
    cells: Pointer
    occupied: Pointer
    seen: Pointer
    bins: Pointer
    amounts: Pointer
    stack: Pointer
    records: Pointer
    record_capacity: Pointer  # words used, and words there are

    def lanes(self, n: int) -> Iterable[int]:
        return strided(self.lane, n, LANES)

    def leads(self) -> bool:
        return lane_number() == 0

    def sync(self) -> None:
        sync_warp()

    def reserve(self, n: int) -> int:
        offset = from_lane(atomic_add(self.record_capacity, 0, n) if self.leads() else 0, 0)
        return offset if offset + n <= self.record_capacity[1] else -1

    def compute_stats(self, params: KernelParams, rows: NodeRows) -> NodeStats:
        if has_many_classes(params):
            scoring.clear(self, self.cells, params.n_classes)
        sums = gathering.sum_rows(self, params, rows, self.cells)
        sync_warp()
        return gathering.number_labels(self, params, sums, self.cells)

    def add_moments(self, params: KernelParams, rows: NodeRows, frame: Frame) -> int:
        all_squares = 0
        for moment in range(params.criterion.n_moments()):
            total, squares = gathering.fix_moment(self, params, rows, frame, moment)
            all_squares += squares
            if self.leads():
                self.smem.totals[1 + moment] = total
        sync_warp()
        return all_squares

    def focus(self, params: KernelParams, rows: NodeRows, candidate: int) -> None:
        pass

    def prepare(self, params: KernelParams, node: Node, rows: NodeRows, depth: int) -> None:
        pass

    def next_batch(
        self, params: KernelParams, rows: NodeRows, key: int, draw: FeatureDraw
    ) -> tuple[FeatureDraw, int]:
        draw, batch_size = gathering.draw_features(self, params, key, draw, FEATURE_BATCH, _SPARE_FEATURES)
        gathering.gather(self, params, rows, batch_size, rows.n)
        return gathering.number_candidates(self, draw, batch_size), batch_size

    def best_numeric(self, params: KernelParams, node: Node, rows: NodeRows, batch_size: int) -> BestSplit:
        numeric, best = scoring.numeric_in_batch(self, params, batch_size), no_split()
        if numeric == 0:
            return best
        if rows.n <= EXACT_ROWS:
            best, numeric = scoring.best_exact(self, params, node, rows, numeric, best), 0
        while numeric:
            index, numeric = lowest_bit(numeric), numeric & (numeric - 1)
            span, bins = span_of(in_batch(self, index)), shifted(self.bins, index * rows.n)
            shift, candidate = bucket_shift(span), int64(in_batch(self, index)[CANDIDATE])
            scoring.clear(self, self.cells, node.width * count_buckets(span, shift))
            filling = scoring.filling_of(self, rows, bins, self.cells, span.low, shift)
            scoring.fill_buckets(self, params, node, filling, rows.n, shifted(self.seen, -1))
            best = scoring.best_in_buckets(
                self, params, node, self.cells, span, candidate, scoring.list_seen(self), best
            )
        return scoring.best_of_lanes(best)

    def count_bins(self, params: KernelParams, node: Node, rows: NodeRows, index: int) -> int:
        span, bins = span_of(in_batch(self, index)), shifted(self.bins, index * rows.n)
        if rows.n <= EXACT_ROWS:
            return count_votes(ballot(self.lane < rows.n and is_new_bin(bins, self.lane)))
        for row in self.lanes(rows.n):
            shifted(self.seen, -1)[bucket_of(bins[row], span.low, bucket_shift(span))] = 1
        sync_warp()
        return int64(scoring.list_seen(self))

    def level_histogram(
        self, params: KernelParams, node: Node, rows: NodeRows, index: int, levels: StatsTable
    ) -> int:
        """Takes the codes a window at a time, so any number of levels fits the histogram."""
        span, bins = span_of(in_batch(self, index)), shifted(self.bins, index * rows.n)
        low, first_code, n_levels = span.low, 0, 0
        while low < ABOVE_ALL_BINS:
            window, next_low = BinRange(low, min(low + VALUE_BUCKETS - 1, span.high), 0), ABOVE_ALL_BINS
            filling = scoring.filling_of(self, rows, bins, self.cells, low, 0)
            scoring.clear(self, self.cells, node.width * count_buckets(window, 0))
            for row in self.lanes(rows.n):
                code = int64(bins[row])
                if code > window.high:
                    next_low = min(next_low, code)
                elif code >= first_code:
                    scoring.add_row(self, params, node, filling, row, None)
            sync_warp()
            n_levels = scoring.append_levels(self, node, self.cells, window, levels, n_levels)
            low = first_code = warp_min(next_low)
        return n_levels

    def partition(
        self, params: KernelParams, rows: NodeRows, batch_size: int, split: Split, out: Pointer
    ) -> Partition:
        bins = gathering.bins_for(self, params, rows, batch_size, split.feature, rows.n)
        return gathering.scatter(self, params, rows, bins, split, out, shifted(out, rows.n - 1))


@device_function
def _close_base(memory: Pointer, size: int) -> Pointer:
    if memory is None:
        return shifted(shared_memory(), warp_in_block() * size)
    return shifted(memory, warp_number() * size)


@device_function
def own_warp(scratch: Scratch, upper_nodes: UpperNodes) -> Warp:
    warp_smem = placed(scratch.warp_smem, _close_base(optional(scratch.smem_fallback), scratch.smem_bytes))
    warp_gmem = placed(scratch.warp_gmem, shifted(scratch.gmem_buffer, warp_number() * scratch.gmem_bytes))
    return Warp(
        lane_number(),
        warp_smem.smem,
        warp_gmem.gmem,
        warp_smem.cells,
        warp_smem.occupied,
        warp_smem.seen,
        warp_gmem.bins,
        warp_gmem.amounts,
        warp_gmem.stack,
        upper_nodes.records,
        upper_nodes.counts,
    )


@device_function
def reset_counters(warp: ThreadGroup) -> None:
    scoring.clear(warp, warp.gmem.counters, N_COUNTERS)


@device_function
def report_counters(warp: ThreadGroup, upper_nodes: UpperNodes) -> None:
    sync_warp()
    if warp.lane < N_COUNTERS and warp.gmem.counters[warp.lane]:
        atomic_add(upper_nodes.counts, COUNTERS + warp.lane, warp.gmem.counters[warp.lane])


@Kernel
def grow_subtrees(
    params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes, scratch: Scratch, nodes: Pointer
) -> None:
    """A warp owns one small top at a time. It writes the top's SIZE, records, and `nodes` from twice the
    top's first entry on, with numbers that count from the top."""
    if warp_number() >= scratch.n_warps:
        return
    warp = own_warp(scratch, upper_nodes)
    reset_counters(warp)
    scoring.clear(warp, viewed(warp.seen, int64), VALUE_BUCKETS // 8)
    # Warps take tops as they come free, up to twice a fair share.
    for _ in range(2 * upper_nodes.counts[N_SMALL] // scratch.n_warps + 1):
        ticket = from_lane(atomic_add(upper_nodes.counts, NEXT_SMALL, 1) if warp.leads() else 0, 0)
        if ticket >= upper_nodes.counts[N_SMALL]:
            break
        upper = upper_node_at(upper_nodes, upper_nodes.small[ticket])
        task = read_task(upper)
        size = grow_subtree(
            warp, params, buffers, upper[TREE], task, shifted(nodes, 2 * task.start * NODE_WORDS)
        )
        if warp.leads():
            upper[SIZE] = size
    report_counters(warp, upper_nodes)
