"""The kernel in which one warp grows a small node's whole subtree, depth first, without the host.

Each warp has two pieces of scratch memory. `backends.cuda.memory.pack` lays out their arrays end to end, each
on a multiple of 16 bytes:

    WarpSharedMemory   | smem: SharedScratch | cells | occupied | before_seen | seen |
    WarpGlobalMemory   | gmem: GlobalScratch | bins | amounts | stack |

The first is in the block's shared memory, or in `Scratch.smem_fallback` if there are too many classes.
"""

from collections.abc import Iterable
from typing import NamedTuple

from .._numba.compiling import device_function, with_functions, with_methods
from .._numba.gpu_launch import Kernel
from ..layout import NODE_WORDS
from ..shared import cuts, workspace
from ..shared.casts import int64
from ..shared.cuts import ABOVE_ALL_BINS, EXACT_ROWS, VALUE_BUCKETS, BestSplit, bucket_shift, count_buckets
from ..shared.fixed_point import Scaling
from ..shared.growing import EntryBuffers, FeatureDraw, Split, grow_subtree, read_task
from ..shared.node_stats import Node, NodeStats
from ..shared.params import KernelParams, NodeRows, has_many_classes
from ..shared.primitives import Pointer, lowest_bit, optional, ptr_add, ptr_cast
from ..shared.significance import is_new_bin
from ..shared.storing import Partition
from ..shared.workspace import (
    N_COUNTERS,
    GlobalScratch,
    SharedScratch,
    StatsTable,
    batch_fields,
    bin_range_of,
)
from . import gathering, scoring
from . import intrinsics as gpu
from .intrinsics import LANES, lane_number, resolve_offsets, sync_warp, warp_number
from .looping import strided
from .upper_tree import COUNTERS, N_SMALL, NEXT_SMALL, SIZE, TREE, UpperNodes, fields_of

_SPARE_FEATURES = 4


class WarpSharedMemory(NamedTuple):
    """The small, busy part of a warp's scratch memory."""

    smem: SharedScratch
    cells: Pointer  # one histogram: int32 if it holds only draws, else int64
    occupied: Pointer  # uint16: a list of its occupied buckets
    before_seen: Pointer  # padding that takes `seen[-1]`, the mark of bucket 0
    seen: Pointer  # uint8: a mark for each of buckets 1, 2, ...; zero between uses


class WarpGlobalMemory(NamedTuple):
    """The part of a warp's scratch memory that grows with the rows of a node."""

    gmem: GlobalScratch
    bins: Pointer  # uint16 (features of the batch, rows)
    row_stats: Pointer  # int64 (rows, moments), in fixed point
    stack: Pointer  # int64: the tasks of nodes that wait to be grown


class Scratch(NamedTuple):
    """The scratch memory of all warps. The pointers in the two layouts are offsets into one warp's share."""

    smem_layout: WarpSharedMemory
    smem_bytes: int  # of one warp
    smem_fallback: tuple[Pointer, ...]  # empty, or global memory to use in place of shared memory
    gmem_layout: WarpGlobalMemory
    gmem_bytes: int  # of one warp
    gmem_buffer: Pointer
    n_warps: int


@with_methods
@with_functions(scoring.best_cut, gathering.extend_range)
class SubtreeWarp(NamedTuple):
    """A warp as a thread group. `shared.workspace` and `shared.growing` specify the methods."""

    lane: int
    smem: SharedScratch
    gmem: GlobalScratch
    cells: Pointer
    occupied: Pointer
    seen: Pointer
    bins: Pointer
    row_stats: Pointer
    stack: Pointer
    records: Pointer
    record_capacity: Pointer  # | words used | words allocated |

    def lanes(self, n: int) -> Iterable[int]:
        return strided(self.lane, n, LANES)

    def is_leader(self) -> bool:
        return lane_number() == 0

    def sync(self) -> None:
        sync_warp()

    def reserve(self, n: int) -> int:
        offset = gpu.claim(self.record_capacity, 0, n)
        return offset if offset + n <= self.record_capacity[1] else -1

    def compute_stats(self, params: KernelParams, rows: NodeRows) -> NodeStats:
        if has_many_classes(params):
            scoring.clear(self, self.cells, params.n_classes)
        sums = gathering.sum_rows(self, params, rows, self.cells)
        sync_warp()
        return gathering.assign_slots(self, params, sums, self.cells)

    def add_moments(self, params: KernelParams, rows: NodeRows, scaling: Scaling) -> int:
        all_squares = 0
        for moment in range(params.criterion.n_moments()):
            total, squares = gathering.quantize_moment(self, params, rows, scaling, moment)
            all_squares += squares
            if self.is_leader():
                self.smem.totals[1 + moment] = total
        sync_warp()
        return all_squares

    # Only criteria that pass over rows need these two, and they run on the CPU.
    def begin_search(self, params: KernelParams, rows: NodeRows, candidate: int) -> None:
        pass

    def prepare(self, params: KernelParams, node: Node, rows: NodeRows, depth: int) -> None:
        pass

    def next_batch(
        self, params: KernelParams, rows: NodeRows, key: int, draw: FeatureDraw
    ) -> tuple[FeatureDraw, int]:
        draw, size = gathering.draw_features(
            self, params, key, draw, workspace.FEATURE_BATCH, _SPARE_FEATURES
        )
        gathering.gather(self, params, rows, size, rows.n)
        return gathering.number_candidates(self, draw, size), size

    def best_numeric(self, params: KernelParams, node: Node, rows: NodeRows, batch_size: int) -> BestSplit:
        numeric, best = scoring.numeric_in_batch(self, params, batch_size), cuts.no_split()
        if numeric == 0:
            return best
        if rows.n <= EXACT_ROWS:
            best, numeric = scoring.best_exact(self, params, node, rows, numeric, best), 0
        while numeric:
            index, numeric = lowest_bit(numeric), numeric & (numeric - 1)
            span, bins = bin_range_of(batch_fields(self, index)), ptr_add(self.bins, index * rows.n)
            shift, candidate = bucket_shift(span), int64(batch_fields(self, index)[workspace.CANDIDATE])
            scoring.clear(self, self.cells, node.width * count_buckets(span, shift))
            fill = scoring.fill_of(self, rows, bins, self.cells, span.low, shift)
            scoring.add_rows(self, params, node, fill, rows.n, ptr_add(self.seen, -1))
            n_listed = scoring.list_occupied(self)
            best = scoring.best_in_buckets(self, params, node, self.cells, span, candidate, n_listed, best)
        return scoring.best_of_lanes(best)

    def count_bins(self, params: KernelParams, node: Node, rows: NodeRows, index: int) -> int:
        span, bins = bin_range_of(batch_fields(self, index)), ptr_add(self.bins, index * rows.n)
        if rows.n <= EXACT_ROWS:
            return gpu.count_votes(gpu.ballot(self.lane < rows.n and is_new_bin(bins, self.lane)))
        for row in self.lanes(rows.n):
            ptr_add(self.seen, -1)[cuts.bucket_of(bins[row], span.low, bucket_shift(span))] = 1
        sync_warp()
        return int64(scoring.list_occupied(self))

    def level_histogram(
        self, params: KernelParams, node: Node, rows: NodeRows, index: int, levels: StatsTable
    ) -> int:
        # A window of VALUE_BUCKETS codes at a time, so that any number of levels fits `self.cells`.
        span, bins = bin_range_of(batch_fields(self, index)), ptr_add(self.bins, index * rows.n)
        low, first_code, n_levels = span.low, 0, 0
        while low < ABOVE_ALL_BINS:
            window, next_low = cuts.BinRange(low, min(low + VALUE_BUCKETS - 1, span.high), 0), ABOVE_ALL_BINS
            fill = scoring.fill_of(self, rows, bins, self.cells, low, 0)
            scoring.clear(self, self.cells, node.width * count_buckets(window, 0))
            for row in self.lanes(rows.n):
                code = int64(bins[row])
                if code > window.high:
                    next_low = min(next_low, code)
                elif code >= first_code:
                    scoring.add_row(self, params, node, fill, row, None)
            sync_warp()
            n_levels = scoring.append_levels(self, node, self.cells, window, levels, n_levels)
            low = first_code = gpu.warp_min(next_low)
        return n_levels

    def partition(
        self, params: KernelParams, rows: NodeRows, batch_size: int, split: Split, out: Pointer
    ) -> Partition:
        bins = gathering.bins_for(self, params, rows, batch_size, split.feature, rows.n)
        return gathering.scatter(self, params, rows, bins, split, out, ptr_add(out, rows.n - 1))


@device_function
def _smem_base(fallback: Pointer, warp_bytes: int) -> Pointer:
    if fallback is None:
        return ptr_add(gpu.shared_memory(), gpu.warp_in_block() * warp_bytes)
    return ptr_add(fallback, warp_number() * warp_bytes)


@device_function
def _make_warp(scratch: Scratch, upper: UpperNodes) -> SubtreeWarp:
    smem_base = _smem_base(optional(scratch.smem_fallback), scratch.smem_bytes)
    smem, cells, occupied, _, seen = resolve_offsets(scratch.smem_layout, smem_base)
    gmem_base = ptr_add(scratch.gmem_buffer, warp_number() * scratch.gmem_bytes)
    gmem, bins, row_stats, stack = resolve_offsets(scratch.gmem_layout, gmem_base)
    return SubtreeWarp(
        lane_number(), smem, gmem, cells, occupied, seen, bins, row_stats, stack, upper.records, upper.counts
    )


@device_function
def report_counters(warp: gathering.Warp, upper: UpperNodes) -> None:
    """Add the warp's FAST counters to those of the batch."""
    sync_warp()
    if warp.lane < N_COUNTERS and warp.gmem.counters[warp.lane]:
        gpu.atomic_add(upper.counts, COUNTERS + warp.lane, warp.gmem.counters[warp.lane])


@Kernel
def grow_subtrees(
    params: KernelParams, buffers: EntryBuffers, upper: UpperNodes, scratch: Scratch, grown: Pointer
) -> None:
    """Grow the subtree of each node in `upper.small`. A warp owns one subtree at a time, and its scratch.

    It writes the subtree's nodes, numbered from 0, to `grown[2 * task.start:]`: a subtree has under two nodes
    for each entry. It also writes the root's SIZE, `upper.records`, `upper.counts` and the subtree's entries.
    """
    if warp_number() >= scratch.n_warps:
        return
    warp = _make_warp(scratch, upper)
    scoring.clear(warp, warp.gmem.counters, N_COUNTERS)
    scoring.clear(warp, ptr_cast(warp.seen, int64), VALUE_BUCKETS // 8)
    # A warp takes the next subtree whenever it is free, up to twice its fair share.
    for _ in range(2 * upper.counts[N_SMALL] // scratch.n_warps + 1):
        index = gpu.claim(upper.counts, NEXT_SMALL, 1)
        if index >= upper.counts[N_SMALL]:
            break
        fields = fields_of(upper, upper.small[index])
        task = read_task(fields)
        nodes = ptr_add(grown, 2 * task.start * NODE_WORDS)
        size = grow_subtree(warp, params, buffers, fields[TREE], task, nodes)
        if warp.is_leader():
            fields[SIZE] = size
    report_counters(warp, upper)
