"""One warp builds a histogram, and scores cuts with a lane for each.

A histogram is `cells[bucket, slot]`. Functions that take `best` keep one for each lane.
"""

from typing import Any, NamedTuple

from .._numba.compiling import device_function
from ..shared.casts import int32, int64, uint8, uint16, uint32, uint64
from ..shared.criteria import weight_of
from ..shared.cuts import (
    CUT_MISSING_LEFT,
    NO_CUT,
    BestSplit,
    BinRange,
    better,
    bucket_of,
    bucket_shift,
    count_buckets,
    last_bin_in,
    make_cut,
    no_split,
)
from ..shared.node_stats import WORST, Limits, Node, StatsGroup, split_score
from ..shared.params import KernelParams, NodeRows, draws_of, entry_weight, is_categorical
from ..shared.primitives import Pointer, shifted, viewed
from ..shared.workspace import (
    CANDIDATE,
    FEATURE,
    HAS_MISSING,
    ID_SLOT,
    StatsTable,
    group_at,
    in_batch,
    slot_array,
)
from .gathering import UNROLL, Warp, slot_of, small_quotient, warp_highest
from .intrinsics import (
    LANES,
    add_to_cell,
    as_item,
    ballot,
    count_votes,
    from_lane,
    is_wide,
    like,
    narrow,
    running_total,
    store_zeros,
    sync_warp,
    votes_before,
    warp_min,
)
from .looping import strided

_RUNS = tuple(range(0, LANES, UNROLL))


@device_function
def best_of_lanes(best: BestSplit) -> BestSplit:
    score = warp_highest(best.score)
    cut = best.cut if best.score == score and score > WORST else NO_CUT
    top = warp_min(cut >> 32)
    return BestSplit(score, top << 32 | warp_min(cut & 0xFFFFFFFF if cut >> 32 == top else 0xFFFFFFFF))


@device_function
def best_cut(warp: Warp, params: KernelParams, node: Node, cuts: StatsTable, limits: Limits) -> BestSplit:
    best, names = no_split(), slot_array(cuts, node.width + ID_SLOT)
    for index in warp.lanes(cuts.n):
        best = better(
            best, BestSplit(split_score(params, node, group_at(cuts, index), limits), int64(names[index]))
        )
    return best_of_lanes(best)


@device_function
def numeric_in_batch(warp: Warp, params: KernelParams, batch_size: int) -> int:
    """A bit for each numeric feature that has a turn."""
    fields = in_batch(warp, warp.lane)
    return ballot(
        warp.lane < batch_size
        and fields[CANDIDATE] >= 0
        and not is_categorical(params.mapper, fields[FEATURE])
    )


@device_function
def clear(warp: Warp, cells: Pointer, n: int) -> None:
    """Scratch arrays begin and end on multiples of 16 bytes, and this clears whole ones."""
    sync_warp()
    for start in strided(warp.lane * 16, n * (8 if is_wide(cells) else 4), LANES * 16):
        store_zeros(shifted(viewed(cells, uint8), start))
    sync_warp()


@device_function
def _read_entry(params: KernelParams, entries: Pointer, index: int) -> int:
    """Without weights, a histogram needs only the entry's high half."""
    return entries[index] if len(params.weights) else int64(viewed(entries, uint32)[2 * index + 1]) << 32


class Filling(NamedTuple):
    """A histogram, and the rows that go into it."""

    cells: Pointer
    low: int
    shift: int
    tree: int
    entries: Pointer
    bins: Pointer
    amounts: Pointer


@device_function
def filling_of(warp: Warp, rows: NodeRows, bins: Pointer, cells: Pointer, low: int, shift: int) -> Filling:
    return Filling(cells, low, shift, rows.tree, rows.entries, bins, warp.amounts)


@device_function
def _skipping(params: KernelParams, filling: Filling, n_rows: int) -> Filling:
    cells, low, shift, tree, entries, bins, amounts = filling
    amounts = shifted(amounts, n_rows * params.criterion.n_moments())
    return Filling(cells, low, shift, tree, shifted(entries, n_rows), shifted(bins, n_rows), amounts)


@device_function
def add_row(warp: Warp, params: KernelParams, node: Node, filling: Filling, row: int, seen: Pointer) -> None:
    """Also sets `seen[bucket]`, unless that is None."""
    cells, n_moments, entry = (
        filling.cells,
        params.criterion.n_moments(),
        _read_entry(params, filling.entries, row),
    )
    bucket = bucket_of(filling.bins[row], filling.low, filling.shift)
    first = bucket * node.width
    add_to_cell(
        cells, narrow(first + slot_of(warp, params, entry)), entry_weight(params, filling.tree, entry)
    )
    for moment in range(n_moments):
        add_to_cell(cells, narrow(first + node.n_labels + moment), filling.amounts[row * n_moments + moment])
    if len(params.counts_draws):
        add_to_cell(cells, narrow(first + node.width - 1), draws_of(params, entry))
    if seen is not None:
        seen[narrow(bucket)] = 1


@device_function
def fill_buckets(
    warp: Warp, params: KernelParams, node: Node, filling: Filling, n_rows: int, seen: Pointer
) -> None:
    filling, n_left = _skipping(params, filling, warp.lane), int32(n_rows - warp.lane)
    # Constant offsets from moving pointers need no arithmetic.
    while n_left > (UNROLL - 1) * LANES:
        for offset in range(0, UNROLL * LANES, LANES):
            add_row(warp, params, node, filling, offset, seen)
        filling, n_left = _skipping(params, filling, UNROLL * LANES), int32(n_left - UNROLL * LANES)
    for offset in range(0, (UNROLL - 1) * LANES, LANES):
        if offset < n_left:
            add_row(warp, params, node, filling, offset, seen)
    sync_warp()


@device_function
def list_seen(warp: Warp) -> int:
    """Moves the marks of `warp.seen` to a list of buckets in `warp.occupied`. A lane takes eight."""
    own = shifted(viewed(warp.seen, int64), warp.lane)
    # The product gathers the lowest bit of each byte in the top byte.
    marks, own[0] = uint32(uint64(own[0]) * uint64(0x0102040810204080) >> uint64(56)), 0
    end = running_total(int32(count_votes(marks)))
    out = shifted(warp.occupied, uint32(end - count_votes(marks)))
    while marks:
        out[0] = 8 * warp.lane + count_votes(marks ^ (marks - 1))
        out, marks = shifted(out, 1), uint32(marks & (marks - 1))
    sync_warp()
    return from_lane(end, LANES - 1)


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
    """Turns buckets into running totals, in place: those in `warp.occupied`, or all if `n_listed` is 0.

    An empty bucket repeats the cut before it, and so never wins.
    """
    shift, score, choice = bucket_shift(span), WORST, int32(0)
    n_cuts = int32(n_listed or count_buckets(span, shift) - 1)
    for missing_left in strided(0, 1 + span.has_missing, 1):
        # The first strip has no earlier total to go on from, and so reads bucket 0, times zero.
        carried, counts = cells, missing_left
        for first in strided(0, n_cuts, LANES):
            place = min(int32(first + warp.lane), int32(n_cuts - 1))
            active = int32(first + warp.lane) < n_cuts
            bucket = int32(warp.occupied[narrow(place)] if n_listed else place + 1)
            own = shifted(cells, narrow(bucket * node.width))
            for slot in range(node.width):
                total = own[slot] if missing_left else running_total(own[slot])
                sync_warp()
                if active:
                    own[slot] = total + carried[slot] * counts
            sync_warp()
            if not missing_left:
                carried, counts = shifted(cells, uint32(from_lane(bucket, LANES - 1) * node.width)), 1
            found = split_score(params, node, StatsGroup(own, 1), node.limits)
            if found > score:
                score, choice = found, int32(bucket + missing_left * CUT_MISSING_LEFT)
    bin = last_bin_in(span, shift, choice & 0xFFFF)
    return better(best, BestSplit(score, make_cut(candidate, choice >> 16, bin)))


@device_function
def append_levels(
    warp: Warp, node: Node, cells: Pointer, span: BinRange, levels: StatsTable, n_levels: int
) -> int:
    """Copies the occupied buckets to `levels`, after the `n_levels` that it has; returns the new number."""
    n_buckets = count_buckets(span, 0)
    for first in strided(0, n_buckets, LANES):
        bucket = first + warp.lane
        own = shifted(cells, bucket * node.width)
        mine = bucket < n_buckets and weight_of(StatsGroup(own, 1), node.n_labels) > 0.0
        votes = ballot(mine)
        if mine:
            level = n_levels + votes_before(votes, warp.lane)
            for slot in range(node.width):
                slot_array(levels, slot)[level] = own[slot]
            slot_array(levels, node.width + ID_SLOT)[level] = last_bin_in(span, 0, bucket)
        n_levels += count_votes(votes)
    sync_warp()
    return n_levels


@device_function
def _own_amount(warp: Warp, params: KernelParams, node: Node, rows: NodeRows, entry: int, slot: int) -> int:
    """What the lane's row adds to a slot. A lane without a row has entry 0, which was never drawn."""
    n_moments = params.criterion.n_moments()
    if slot < node.n_labels or (n_moments == 0 and len(params.counts_draws) == 0):
        return entry_weight(params, rows.tree, entry) if slot_of(warp, params, entry) == slot else 0
    if slot < node.n_labels + n_moments:
        return warp.amounts[warp.lane * n_moments + slot - node.n_labels] if entry else 0
    return draws_of(params, entry)


@device_function
def _sum_up_to(bins: Pointer, n: int, limit: int, own: Any) -> Any:
    """The sum of `own` over the lanes whose rows have ranks up to `limit`. Lanes past the last row own 0."""
    total = own ^ own
    # Spelled out in full, so that lanes and offsets are constants.
    for first in _RUNS:
        if first < n:
            for row in range(first, first + UNROLL):
                amount = from_lane(own, row)
                total = like(own, total + amount) if bins[row] <= limit else total
    return total


@device_function
def _left_sum(bins: Pointer, n: int, limit: int, without_missing: bool, own: Any) -> Any:
    total = _sum_up_to(bins, n, limit, own)
    return like(own, total - _sum_up_to(bins, n, uint16(0), own)) if without_missing else total


@device_function
def best_exact(
    warp: Warp, params: KernelParams, node: Node, rows: NodeRows, numeric: int, best: BestSplit
) -> BestSplit:
    """For up to 32 rows. A lane takes one feature's cut after one row, and adds up the rows on its left."""
    is_mine, indexes, n = (numeric >> warp.lane) & 1 != 0, warp.occupied, rows.n
    if is_mine:
        indexes[votes_before(numeric, warp.lane)] = warp.lane
    any_missing = ballot(is_mine and in_batch(warp, warp.lane)[HAS_MISSING] != 0) != 0
    sync_warp()
    n_cuts, mine = count_votes(numeric) * n, shifted(warp.cells, warp.lane)
    entry = rows.entries[warp.lane] if warp.lane < n else 0
    for missing_left in strided(0, 1 + any_missing, 1):
        without_missing = any_missing and not missing_left
        for first in strided(0, n_cuts, LANES):
            cut = min(int32(first + warp.lane), int32(n_cuts - 1))
            place = int64(small_quotient(cut, n))
            index = int32(indexes[place])
            bins = shifted(warp.bins, uint32(index * n))
            bin = bins[uint32(cut - place * n)]
            if is_wide(mine) or node.weight >= 1 << 16:
                for slot in range(node.width):
                    own = _own_amount(warp, params, node, rows, entry, slot)
                    mine[slot * LANES] = _left_sum(bins, n, bin, without_missing, as_item(mine, own))
            else:
                # Two slots share one 32-bit sum.
                for slot in strided(0, node.width, 2):
                    pair = (
                        _own_amount(warp, params, node, rows, entry, slot)
                        | _own_amount(warp, params, node, rows, entry, slot + 1) << 16
                    )
                    sums = _left_sum(bins, n, bin, without_missing, int32(pair))
                    mine[slot * LANES], mine[(slot + 1) * LANES] = sums & 0xFFFF, (sums >> 16) & 0xFFFF
            score = split_score(params, node, StatsGroup(mine, LANES), node.limits)
            best = better(
                best, BestSplit(score, make_cut(int64(in_batch(warp, index)[CANDIDATE]), missing_left, bin))
            )
    sync_warp()
    return best
