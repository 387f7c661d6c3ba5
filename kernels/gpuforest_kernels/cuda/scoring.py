"""One warp builds a histogram, and scores cuts with a lane for each.

A histogram is `cells[slot * n_buckets + bucket]`. Functions that take `best` keep one for each lane.
"""

from numpy import int64, uint32

from ..shared.compiling import rule
from ..shared.cuts import (
    NO_CUT,
    Best,
    Span,
    better,
    bucket_of,
    bucket_shift,
    count_buckets,
    last_rank_in,
    make_cut,
    no_split,
)
from ..shared.job import Job, Rows, draws_of, entry_weight, is_categorical
from ..shared.node import WORST, Column, Limits, Node, split_score
from ..shared.primitives import Pointer, shifted
from ..shared.workspace import FEATURE, HAS_MISSING, NAME_LINE, TURN, Table, column, in_wave, line
from .gathering import Warp, slot_of, small_quotient, warp_highest
from .toolchain import (
    LANES,
    add_to_cell,
    as_item,
    ballot,
    count_votes,
    from_lane,
    running_total,
    sync_warp,
    votes_before,
    warp_min,
)


@rule
def best_of_lanes(best: Best) -> Best:
    score = warp_highest(best.score)
    cut = best.cut if best.score == score and score > WORST else NO_CUT
    top = warp_min(cut >> 32)
    return Best(score, top << 32 | warp_min(cut & 0xFFFFFFFF if cut >> 32 == top else 0xFFFFFFFF))


@rule
def best_cut(warp: Warp, job: Job, node: Node, cuts: Table, limits: Limits) -> Best:
    best, names = no_split(), line(cuts, node.width + NAME_LINE)
    for index in warp.lanes(cuts.n):
        best = better(best, Best(split_score(job, node, column(cuts, index), limits), int64(names[index])))
    return best_of_lanes(best)


@rule
def numeric_in_wave(warp: Warp, job: Job, n_in_wave: int) -> int:
    """A bit for each numeric feature that has a turn."""
    fields = in_wave(warp, warp.lane)
    return ballot(
        warp.lane < n_in_wave and fields[TURN] >= 0 and not is_categorical(job.bins, fields[FEATURE])
    )


@rule
def clear(warp: Warp, cells: Pointer, n: int) -> None:
    sync_warp()
    for index in warp.lanes(n):
        cells[index] = 0
    sync_warp()


@rule
def add_row(warp: Warp, job: Job, node: Node, rows: Rows, index: int, cells: Pointer, n_buckets: int) -> None:
    """`cells` points at the row's bucket."""
    entry, n_moments = rows.entries[index], job.criterion.n_moments()
    add_to_cell(cells, slot_of(warp, job, entry) * n_buckets, entry_weight(job, rows.tree, entry))
    for moment in range(n_moments):
        add_to_cell(cells, (node.n_labels + moment) * n_buckets, warp.amounts[index * n_moments + moment])
    if len(job.counts_draws):
        add_to_cell(cells, (node.width - 1) * n_buckets, draws_of(job, entry))


@rule
def fill_buckets(
    warp: Warp, job: Job, node: Node, rows: Rows, ranks: Pointer, span: Span, shift: int, cells: Pointer
) -> None:
    n_buckets = count_buckets(span, shift)
    for index in warp.lanes(rows.n):
        add_row(
            warp, job, node, rows, index, shifted(cells, bucket_of(ranks[index], span.low, shift)), n_buckets
        )
    sync_warp()


@rule
def _is_occupied(node: Node, cells: Pointer, n_buckets: int, bucket: int) -> bool:
    if bucket >= n_buckets:
        return False
    weight = cells[bucket]
    for label in range(1, node.n_labels):
        weight = as_item(cells, weight | cells[label * n_buckets + bucket])
    return weight != 0


@rule
def best_in_buckets(
    warp: Warp, job: Job, node: Node, cells: Pointer, span: Span, turn: int, best: Best
) -> Best:
    """Turns the occupied buckets into running totals, in place."""
    shift, occupied, n_occupied = bucket_shift(span), warp.occupied, 0
    n_buckets = count_buckets(span, shift)
    for first in range(1, n_buckets, LANES):
        mine = _is_occupied(node, cells, n_buckets, first + warp.lane)
        votes = ballot(mine)
        if mine:
            occupied[n_occupied + votes_before(votes, warp.lane)] = first + warp.lane
        n_occupied += count_votes(votes)
    sync_warp()

    for missing_left in range(1 + span.has_missing):
        for first in range(0, n_occupied, LANES):
            active = first + warp.lane < n_occupied
            bucket = int64(occupied[first + warp.lane if active else first])
            previous = int64(occupied[max(first - 1, 0)])
            for slot in range(node.width):
                sums = shifted(cells, slot * n_buckets)
                if missing_left:
                    total = sums[bucket] + sums[0]
                else:
                    total = running_total(sums[bucket]) + (sums[previous] if first else 0)
                sync_warp()
                if active:
                    sums[bucket] = total
            sync_warp()
            if active:
                score = split_score(job, node, Column(shifted(cells, bucket), n_buckets), node.limits)
                if score >= best.score:
                    best = better(
                        best, Best(score, make_cut(turn, missing_left, last_rank_in(span, shift, bucket)))
                    )
    return best


@rule
def append_levels(warp: Warp, node: Node, cells: Pointer, span: Span, levels: Table, n_levels: int) -> int:
    """Copies the occupied buckets to `levels`, after the `n_levels` that it has; returns the new number."""
    n_buckets = count_buckets(span, 0)
    for first in range(0, n_buckets, LANES):
        bucket = first + warp.lane
        mine = _is_occupied(node, cells, n_buckets, bucket)
        votes = ballot(mine)
        if mine:
            level = n_levels + votes_before(votes, warp.lane)
            for slot in range(node.width):
                line(levels, slot)[level] = cells[slot * n_buckets + bucket]
            line(levels, node.width + NAME_LINE)[level] = last_rank_in(span, 0, bucket)
        n_levels += count_votes(votes)
    sync_warp()
    return n_levels


@rule
def _own_amount(warp: Warp, job: Job, node: Node, rows: Rows, slot: int) -> int:
    """What the lane's row adds to a slot."""
    index, n_moments = min(warp.lane, rows.n - 1), job.criterion.n_moments()
    entry = rows.entries[index]
    if slot < node.n_labels:
        return entry_weight(job, rows.tree, entry) if slot_of(warp, job, entry) == slot else 0
    if slot < node.n_labels + n_moments:
        return warp.amounts[index * n_moments + slot - node.n_labels]
    return draws_of(job, entry)


@rule
def best_exact(warp: Warp, job: Job, node: Node, rows: Rows, numeric: int, best: Best) -> Best:
    """For up to 32 rows. A lane takes one feature's cut after one row, and adds up the rows on its left."""
    is_mine, indexes, n = (numeric >> warp.lane) & 1 != 0, warp.occupied, rows.n
    if is_mine:
        indexes[votes_before(numeric, warp.lane)] = warp.lane
    any_missing = ballot(is_mine and in_wave(warp, warp.lane)[HAS_MISSING] != 0) != 0
    sync_warp()
    n_cuts, mine = count_votes(numeric) * n, shifted(warp.cells, warp.lane)
    for missing_left in range(1 + any_missing):
        # Less 1, and unsigned, a missing value is the highest of all.
        offset = uint32(1 - missing_left)
        for first in range(0, n_cuts, LANES):
            cut = min(first + warp.lane, n_cuts - 1)
            place = small_quotient(cut, n)
            index = int64(indexes[place])
            ranks = shifted(warp.ranks, index * n)
            rank = int64(ranks[cut - place * n])
            limit = uint32(rank - offset)
            for slot in range(0, node.width, 2):
                other = min(slot + 1, node.width - 1)
                own_first = as_item(mine, _own_amount(warp, job, node, rows, slot))
                own_second = as_item(mine, _own_amount(warp, job, node, rows, other))
                first_sum = second_sum = 0
                for row in range(n):
                    a, b = from_lane(own_first, row), from_lane(own_second, row)
                    if uint32(ranks[row] - offset) <= limit:
                        first_sum, second_sum = first_sum + a, second_sum + b
                mine[slot * LANES], mine[other * LANES] = first_sum, second_sum
            score = split_score(job, node, Column(mine, LANES), node.limits)
            best = better(best, Best(score, make_cut(int64(in_wave(warp, index)[TURN]), missing_left, rank)))
    sync_warp()
    return best
