"""One warp fills a histogram, and scores its cuts with a lane for each.

A histogram is `cells[bucket, slot]`, where bucket 0 holds the missing values. A bucket's `node.width` slots:

    | the weight of each class in the node | each moment | draws, if they differ from the weight |

A function that takes `best` keeps a separate one on each lane, until `best_of_lanes` picks among them.
"""

from typing import Any, NamedTuple

from .._numba.compiling import device_function
from ..shared import cuts, workspace
from ..shared.casts import int32, int64, uint8, uint16, uint32, uint64
from ..shared.criteria import weight_of
from ..shared.cuts import BestSplit, BinRange, best_of, count_buckets, last_bin_in, make_cut
from ..shared.node_stats import WORST, MinSizes, Node, StatsGroup, split_score
from ..shared.params import KernelParams, NodeRows, draws_of, entry_weight, is_categorical
from ..shared.primitives import Pointer, ptr_add, ptr_cast
from ..shared.workspace import CANDIDATE, FEATURE, HAS_MISSING, ID_SLOT, StatsTable, batch_fields, slot_array
from . import intrinsics as gpu
from .gathering import UNROLL, Warp, slot_of, small_quotient, warp_max_float
from .intrinsics import LANES, add_to_cell, ballot, count_votes, narrow, sync_warp, warp_min, warp_shuffle
from .looping import strided

_UNROLLED_STARTS = tuple(range(0, LANES, UNROLL))


@device_function
def best_of_lanes(best: BestSplit) -> BestSplit:
    """Return on every lane the best of all lanes' splits. Among equal scores the lowest cut wins."""
    score = warp_max_float(best.score)
    cut = best.cut if best.score == score and score > WORST else cuts.NO_CUT
    high = warp_min(cut >> 32)
    return BestSplit(score, high << 32 | warp_min(cut & 0xFFFFFFFF if cut >> 32 == high else 0xFFFFFFFF))


@device_function
def best_cut(warp: Warp, params: KernelParams, node: Node, sides: StatsTable, limits: MinSizes) -> BestSplit:
    """Return the best split among a table of possible left sides."""
    best, cut_ids = cuts.no_split(), slot_array(sides, node.width + ID_SLOT)
    for index in warp.lanes(sides.n):
        score = split_score(params, node, workspace.group_at(sides, index), limits)
        best = best_of(best, BestSplit(score, int64(cut_ids[index])))
    return best_of_lanes(best)


@device_function
def numeric_in_batch(warp: Warp, params: KernelParams, batch_size: int) -> int:
    """Return a mask with a bit for each feature of the batch that is numeric and a candidate."""
    fields = batch_fields(warp, warp.lane)
    is_candidate = warp.lane < batch_size and fields[CANDIDATE] >= 0
    return ballot(is_candidate and not is_categorical(params.mapper, fields[FEATURE]))


@device_function
def clear(warp: Warp, cells: Pointer, n: int) -> None:
    """Zero `n` int32 or int64 items, rounded up to 16 bytes. Scratch arrays are padded to that."""
    sync_warp()
    for start in strided(warp.lane * 16, n * (8 if gpu.has_64_bit_items(cells) else 4), LANES * 16):
        gpu.store_zeros(ptr_add(ptr_cast(cells, uint8), start))
    sync_warp()


@device_function
def _read_entry(params: KernelParams, entries: Pointer, index: int) -> int:
    """Return an entry. Without weights a histogram needs no row number, so only the high half is loaded."""
    return entries[index] if len(params.weights) else int64(ptr_cast(entries, uint32)[2 * index + 1]) << 32


class HistogramFill(NamedTuple):
    """One feature's histogram, and the rows to add to it."""

    cells: Pointer
    low: int  # the lowest bin of bucket 1
    shift: int  # a bucket has 2**shift bins
    tree: int
    entries: Pointer
    bins: Pointer
    row_stats: Pointer


@device_function
def fill_of(warp: Warp, rows: NodeRows, bins: Pointer, cells: Pointer, low: int, shift: int) -> HistogramFill:
    return HistogramFill(cells, low, shift, rows.tree, rows.entries, bins, warp.row_stats)


@device_function
def _skip_rows(params: KernelParams, fill: HistogramFill, n_rows: int) -> HistogramFill:
    cells, low, shift, tree, entries, bins, row_stats = fill
    row_stats = ptr_add(row_stats, n_rows * params.criterion.n_moments())
    return HistogramFill(cells, low, shift, tree, ptr_add(entries, n_rows), ptr_add(bins, n_rows), row_stats)


@device_function
def add_row(
    warp: Warp, params: KernelParams, node: Node, fill: HistogramFill, row: int, seen: Pointer
) -> None:
    """Add one row to its bucket, and set `seen[bucket]` unless `seen` is None. One lane calls this."""
    cells, n_moments, entry = fill.cells, params.criterion.n_moments(), _read_entry(params, fill.entries, row)
    bucket = cuts.bucket_of(fill.bins[row], fill.low, fill.shift)
    first = bucket * node.width
    add_to_cell(cells, narrow(first + slot_of(warp, params, entry)), entry_weight(params, fill.tree, entry))
    for moment in range(n_moments):
        add_to_cell(cells, narrow(first + node.n_labels + moment), fill.row_stats[row * n_moments + moment])
    if len(params.counts_draws):
        add_to_cell(cells, narrow(first + node.width - 1), draws_of(params, entry))
    if seen is not None:
        seen[narrow(bucket)] = 1


@device_function
def add_rows(
    warp: Warp, params: KernelParams, node: Node, fill: HistogramFill, n: int, seen: Pointer
) -> None:
    """Call `add_row` for the first `n` rows, shared among the lanes."""
    fill, n_to_do = _skip_rows(params, fill, warp.lane), int32(n - warp.lane)
    # Constant offsets from moving pointers need no arithmetic.
    while n_to_do > (UNROLL - 1) * LANES:
        for offset in range(0, UNROLL * LANES, LANES):
            add_row(warp, params, node, fill, offset, seen)
        fill, n_to_do = _skip_rows(params, fill, UNROLL * LANES), int32(n_to_do - UNROLL * LANES)
    for offset in range(0, (UNROLL - 1) * LANES, LANES):
        if offset < n_to_do:
            add_row(warp, params, node, fill, offset, seen)
    sync_warp()


@device_function
def list_occupied(warp: Warp) -> int:
    """List in `warp.occupied` the buckets marked in `warp.seen`, clear the marks, and return their number."""
    eight_marks = ptr_add(ptr_cast(warp.seen, int64), warp.lane)
    # The product gathers the lowest bit of each byte in the top byte.
    marks, eight_marks[0] = uint32(uint64(eight_marks[0]) * uint64(0x0102040810204080) >> uint64(56)), 0
    end = gpu.warp_prefix_sum(int32(count_votes(marks)))
    out = ptr_add(warp.occupied, uint32(end - count_votes(marks)))
    while marks:
        out[0] = 8 * warp.lane + count_votes(marks ^ (marks - 1))
        out, marks = ptr_add(out, 1), uint32(marks & (marks - 1))
    sync_warp()
    return warp_shuffle(end, LANES - 1)


@device_function
def best_in_buckets(
    warp: Warp,
    params: KernelParams,
    node: Node,
    cells: Pointer,
    span: BinRange,
    candidate: int,
    n_listed: int,
    best: BestSplit,
) -> BestSplit:
    """Score the cut after each bucket of a numeric feature's histogram, and return the lane's best so far.

    The buckets are the first `n_listed` in `warp.occupied`, or all if that is 0. They are overwritten with
    their prefix sums. An empty bucket repeats the cut before it, and so never wins.
    """
    shift, best_score, choice = cuts.bucket_shift(span), WORST, int32(0)
    n_cuts = int32(n_listed or count_buckets(span, shift) - 1)
    for missing_left in strided(0, 1 + span.has_missing, 1):
        # `carried` is added to each sum. In the first pass it is the last sum of the 32 buckets before (the
        # first 32 read bucket 0, times zero). In the second it is bucket 0, which sends missing values left.
        carried, factor = cells, missing_left
        for first in strided(0, n_cuts, LANES):
            index = min(int32(first + warp.lane), int32(n_cuts - 1))
            active = int32(first + warp.lane) < n_cuts
            bucket = int32(warp.occupied[narrow(index)] if n_listed else index + 1)
            left = ptr_add(cells, narrow(bucket * node.width))
            for slot in range(node.width):
                total = left[slot] if missing_left else gpu.warp_prefix_sum(left[slot])
                sync_warp()
                if active:
                    left[slot] = total + carried[slot] * factor
            sync_warp()
            if not missing_left:
                carried, factor = ptr_add(cells, uint32(warp_shuffle(bucket, LANES - 1) * node.width)), 1
            score = split_score(params, node, StatsGroup(left, 1), node.limits)
            if score > best_score:
                best_score, choice = score, int32(bucket + missing_left * cuts.CUT_MISSING_LEFT)
    bin = last_bin_in(span, shift, choice & 0xFFFF)
    return best_of(best, BestSplit(best_score, make_cut(candidate, choice >> 16, bin)))


@device_function
def append_levels(warp: Warp, node: Node, cells: Pointer, span: BinRange, levels: StatsTable, n: int) -> int:
    """Copy a histogram's occupied buckets to `levels`, after the `n` that it has. Return the new number."""
    n_buckets = count_buckets(span, 0)
    for first in strided(0, n_buckets, LANES):
        bucket = first + warp.lane
        sums = ptr_add(cells, bucket * node.width)
        occupied = bucket < n_buckets and weight_of(StatsGroup(sums, 1), node.n_labels) > 0.0
        votes = ballot(occupied)
        if occupied:
            level = n + gpu.votes_before(votes, warp.lane)
            for slot in range(node.width):
                slot_array(levels, slot)[level] = sums[slot]
            slot_array(levels, node.width + ID_SLOT)[level] = last_bin_in(span, 0, bucket)
        n += count_votes(votes)
    sync_warp()
    return n


@device_function
def _lane_amount(warp: Warp, params: KernelParams, node: Node, rows: NodeRows, entry: int, slot: int) -> int:
    """Return what the lane's row adds to a slot. A lane without a row has entry 0, which has no draws."""
    n_moments = params.criterion.n_moments()
    if slot < node.n_labels or (n_moments == 0 and len(params.counts_draws) == 0):
        return entry_weight(params, rows.tree, entry) if slot_of(warp, params, entry) == slot else 0
    if slot < node.n_labels + n_moments:
        return warp.row_stats[warp.lane * n_moments + slot - node.n_labels] if entry else 0
    return draws_of(params, entry)


@device_function
def _sum_up_to(bins: Pointer, n: int, limit: int, amount: Any) -> Any:
    """Return the sum of `amount` over the lanes whose rows have bins up to `limit`. Lanes past `n` hold 0."""
    total = amount ^ amount
    # Unrolled in full, so that lanes and offsets are constants.
    for first in _UNROLLED_STARTS:
        if first < n:
            for row in range(first, first + UNROLL):
                other = warp_shuffle(amount, row)
                total = gpu.cast_like(amount, total + other) if bins[row] <= limit else total
    return total


@device_function
def _left_sum(bins: Pointer, n: int, limit: int, without_missing: bool, amount: Any) -> Any:
    total = _sum_up_to(bins, n, limit, amount)
    return gpu.cast_like(amount, total - _sum_up_to(bins, n, uint16(0), amount)) if without_missing else total


@device_function
def best_exact(
    warp: Warp, params: KernelParams, node: Node, rows: NodeRows, numeric: int, best: BestSplit
) -> BestSplit:
    """Score every cut of a node of up to 32 rows, without a histogram, and return the lane's best so far.

    `numeric` is from `numeric_in_batch`. A lane takes one feature's cut after one row's bin, and sums the
    rows on its left in `warp.cells[slot, lane]`.
    """
    is_numeric, indexes, n = (numeric >> warp.lane) & 1 != 0, warp.occupied, rows.n
    if is_numeric:
        indexes[gpu.votes_before(numeric, warp.lane)] = warp.lane
    any_missing = ballot(is_numeric and batch_fields(warp, warp.lane)[HAS_MISSING] != 0) != 0
    sync_warp()
    n_cuts, left = count_votes(numeric) * n, ptr_add(warp.cells, warp.lane)
    entry = rows.entries[warp.lane] if warp.lane < n else 0
    for missing_left in strided(0, 1 + any_missing, 1):
        without_missing = any_missing and not missing_left
        for first in strided(0, n_cuts, LANES):
            cut = min(int32(first + warp.lane), int32(n_cuts - 1))
            position = int64(small_quotient(cut, n))
            index = int32(indexes[position])
            bins = ptr_add(warp.bins, uint32(index * n))
            bin = bins[uint32(cut - position * n)]
            if gpu.has_64_bit_items(left) or node.weight >= 1 << 16:
                for slot in range(node.width):
                    amount = gpu.cast_to_item(left, _lane_amount(warp, params, node, rows, entry, slot))
                    left[slot * LANES] = _left_sum(bins, n, bin, without_missing, amount)
            else:
                # Two slots share one 32-bit sum.
                for slot in strided(0, node.width, 2):
                    low = _lane_amount(warp, params, node, rows, entry, slot)
                    high = _lane_amount(warp, params, node, rows, entry, slot + 1)
                    sums = _left_sum(bins, n, bin, without_missing, int32(low | high << 16))
                    left[slot * LANES], left[(slot + 1) * LANES] = sums & 0xFFFF, (sums >> 16) & 0xFFFF
            score = split_score(params, node, StatsGroup(left, LANES), node.limits)
            candidate = int64(batch_fields(warp, index)[CANDIDATE])
            best = best_of(best, BestSplit(score, make_cut(candidate, missing_left, bin)))
    sync_warp()
    return best
