"""One warp's passes over rows: their targets, their ranks, and their partition.

The rows are a whole small node, or one chunk of a large one.
"""

from typing import Any

import numpy as np

from .._numba.compiling import rule
from ..shared.arithmetic import INFINITY, from_sortable_bits, greater, lesser, sortable_bits
from ..shared.casts import int32, int64, uint8, uint16, uint32
from ..shared.cuts import ABOVE_ALL_RANKS, ranks_beside, varies
from ..shared.fixed_point import Frame
from ..shared.growing import Draw, Route, follows_left
from ..shared.node_stats import Tally
from ..shared.params import (
    Job,
    Rows,
    count_label_slots,
    draws_of,
    entry_weight,
    has_many_classes,
    if_splittable,
    inputs_of,
    is_framed,
    label_of,
    ranks_in_row,
)
from ..shared.primitives import (
    Pointer,
    bit_length,
    narrow_shift,
    shifted,
    viewed,
)
from ..shared.rng import count_places, feature_at
from ..shared.storing import Sides
from ..shared.workspace import FEATURE, HAS_MISSING, HIGH, LOW, TURN, in_wave, span_of
from .intrinsics import (
    LANES,
    add_to_cell,
    as_item,
    atomic_max,
    atomic_min,
    ballot,
    count_votes,
    is_wide,
    narrow,
    sync_warp,
    votes_before,
    warp_max,
    warp_min,
    warp_sum,
    warp_total,
)
from .looping import strided

Warp = Any

# Long loops take this many steps at a time.
UNROLL = 4

_RECIPROCALS = np.array([(1 << 16) // max(divisor, 1) + 1 for divisor in range(LANES + 1)], np.int32)


@rule
def warp_highest(value: float) -> float:
    bits = sortable_bits(value)
    top = (bits >> 32) + (1 << 31)
    best_top = warp_max(top)
    best_bottom = warp_max(bits & 0xFFFFFFFF if top == best_top else 0)
    return from_sortable_bits((best_top - (1 << 31)) << 32 | best_bottom)


@rule
def widen(warp: Warp, index: int, low: float, high: float) -> None:
    low, high = -warp_highest(-low), warp_highest(high)
    if warp.leads():
        atomic_min(warp.near.ranges, 2 * index, sortable_bits(low))
        atomic_max(warp.near.ranges, 2 * index + 1, sortable_bits(high))


@rule
def total_weight(warp: Warp, weight: int) -> int:
    return warp_total(weight) if is_wide(warp.cells) else warp_sum(weight)


@rule
def sum_rows(warp: Warp, job: Job, rows: Rows, by_class: Pointer) -> Tally:
    """With three classes or more, also adds to `by_class`. With two, `n_labels` is the second's weight."""
    weight = draws = second_weight = 0
    low, high = INFINITY, -INFINITY
    for index in warp.lanes(rows.n):
        entry = rows.entries[index]
        row_weight = entry_weight(job, rows.tree, entry)
        weight, draws = weight + row_weight, draws + draws_of(job, entry)
        if has_many_classes(job):
            add_to_cell(by_class, label_of(job, entry), row_weight)
        second_weight += label_of(job, entry) * row_weight
        if is_framed(job):
            value = inputs_of(job, entry)[0]
            low, high = lesser(value, low), greater(value, high)
    if is_framed(job):
        low, high = -warp_highest(-low), warp_highest(high)
    second_weight = total_weight(warp, second_weight) if len(job.criterion.fixed_labels) == 2 else 0
    draws = warp_sum(draws)
    return Tally(second_weight, warp_total(weight) if is_wide(warp.cells) else draws, draws, low, high)


@rule
def number_labels(warp: Warp, job: Job, sums: Tally, by_class: Pointer) -> Tally:
    """Completes what `sum_rows` began: gives slots to the classes that are present."""
    near, n_labels = warp.near, 0
    for first in strided(0, job.n_classes if has_many_classes(job) else 1, LANES):
        label, weight = first + warp.lane, 0
        if not has_many_classes(job):
            weight = sums.weight - sums.n_labels if label == 0 else sums.n_labels if label == 1 else 0
        elif label < job.n_classes:
            weight = int64(by_class[label])
        present = ballot(weight > 0)
        if weight > 0:
            slot = n_labels + votes_before(present, warp.lane)
            near.slots[label], near.classes[slot], near.totals[slot] = slot, label, weight
        n_labels += count_votes(present)
    if has_many_classes(job) and n_labels <= warp.lane < len(job.criterion.fixed_labels):
        near.totals[warp.lane] = 0.0
    if len(job.counts_draws) and warp.leads():
        near.totals[count_label_slots(job, n_labels) + job.criterion.n_moments()] = sums.draws
    sync_warp()
    return Tally(n_labels, sums.weight, sums.draws, sums.low, sums.high)


@rule
def slot_of(warp: Warp, job: Job, entry: int) -> int:
    label = label_of(job, entry)
    return int64(warp.near.slots[label]) if has_many_classes(job) else label


@rule
def fix_moment(warp: Warp, job: Job, rows: Rows, frame: Frame, moment: int) -> tuple[int, int]:
    """Writes each row's integer to `warp.amounts`; returns their sum, and that of the squares."""
    total = squares = 0
    term = job.criterion.term(frame, warp.near.ranges, moment)
    for index in warp.lanes(rows.n):
        entry = rows.entries[index]
        amount, square = term.fixed(inputs_of(job, entry), entry_weight(job, rows.tree, entry))
        warp.amounts[index * job.criterion.n_moments() + moment] = amount
        total, squares = total + amount, squares + square
    return warp_total(total), warp_total(squares)


@rule
def draw_features(warp: Warp, job: Job, key: int, draw: Draw, most: int, spares: int) -> tuple[Draw, int]:
    """Starts a wave with the node's next features. After a constant one, it takes spares."""
    n_features, place, n_drawn = job.bins.n_features, draw.place, 0
    n_wanted = min(most, draw.n_wanted - draw.n_turns + (spares if draw.place else 0))
    sync_warp()
    while n_drawn < n_wanted and place < count_places(n_features):
        mine = place + warp.lane
        feature = feature_at(key, n_features, mine) if mine < count_places(n_features) else -1
        feature = if_splittable(job, feature)
        index = n_drawn + votes_before(ballot(feature >= 0), warp.lane)
        if feature >= 0 and index < n_wanted:
            fields = in_wave(warp, index)
            fields[FEATURE], fields[LOW], fields[HIGH], fields[HAS_MISSING] = feature, ABOVE_ALL_RANKS, 0, 0
        taken = ballot(feature >= 0 and index < n_wanted)
        n_drawn += count_votes(taken)
        place += bit_length(taken) if n_drawn == n_wanted else LANES
    sync_warp()
    return Draw(place, draw.n_turns, draw.n_wanted), n_drawn


@rule
def small_quotient(number: int, divisor: int) -> int:
    """`number // divisor`, for a number under 2**10 and a divisor up to 32, without a division."""
    return uint32(narrow_shift(number * _RECIPROCALS[divisor], 16))


@rule
def _rank(column: Pointer, row: int, row_bytes: int) -> int:
    return uint32(viewed(shifted(column, row * row_bytes), uint16)[0])


@rule
def gather(warp: Warp, job: Job, rows: Rows, n_in_wave: int, stride: int) -> None:
    """Copies the wave's ranks to lines of `warp.ranks`, and widens its spans to cover them.

    A lane keeps to one feature, and neighbouring lanes read the same row.
    """
    step, row = narrow(small_quotient(LANES, n_in_wave)), narrow(small_quotient(warp.lane, n_in_wave))
    index = warp.lane - row * n_in_wave
    if n_in_wave and row < min(step, rows.n):
        fields, row_bytes = in_wave(warp, index), uint32(2 * job.row_stride)
        source = viewed(shifted(job.ranks, fields[FEATURE]), uint8)
        # The row is an entry's low half.
        numbers, out = viewed(shifted(rows.entries, row), uint32), shifted(warp.ranks, index * stride + row)
        # Less 1, and unsigned, a missing value is the highest of all.
        below_low, below_top, high, n_left = uint32(0xFFFF), uint32(0), uint32(0), int32(rows.n - row)
        # Four loads in flight hide the memory's latency.
        while n_left > int32(3 * step):
            a, b = _rank(source, numbers[0], row_bytes), _rank(source, numbers[2 * step], row_bytes)
            c, d = _rank(source, numbers[4 * step], row_bytes), _rank(source, numbers[6 * step], row_bytes)
            out[0], out[step], out[2 * step], out[3 * step] = a, b, c, d
            least = min(a, b, c, d)
            high = max(high, a, b, c, d)
            if least == 0:
                below_top = uint32(0xFFFFFFFF)
                least = uint32(min(uint32(a - 1), uint32(b - 1), uint32(c - 1), uint32(d - 1)) + 1)
            below_low = min(below_low, uint32(least - 1))
            numbers, out, n_left = (
                shifted(numbers, 8 * step),
                shifted(out, 4 * step),
                int32(n_left - 4 * step),
            )
        while n_left > 0:
            a = _rank(source, numbers[0], row_bytes)
            out[0], high = a, max(high, a)
            below_low, below_top = min(below_low, uint32(a - 1)), max(below_top, uint32(a - 1))
            numbers, out, n_left = shifted(numbers, 2 * step), shifted(out, step), int32(n_left - step)
        atomic_min(fields, LOW, int32(below_low) + 1)
        atomic_max(fields, HIGH, int32(high))
        if below_top > 0xFFFF:
            atomic_max(fields, HAS_MISSING, 1)
    sync_warp()


@rule
def give_turns(warp: Warp, draw: Draw, n_in_wave: int) -> Draw:
    """Marks the wave's features that vary, for as long as the node wants more."""
    usable = warp.lane < n_in_wave and varies(span_of(in_wave(warp, warp.lane)))
    votes = ballot(usable)
    turn = draw.n_turns + votes_before(votes, warp.lane)
    if warp.lane < n_in_wave:
        in_wave(warp, warp.lane)[TURN] = turn if usable and turn < draw.n_wanted else -1
    sync_warp()
    return Draw(draw.place, min(draw.n_turns + count_votes(votes), draw.n_wanted), draw.n_wanted)


@rule
def ranks_for(warp: Warp, job: Job, rows: Rows, n_in_wave: int, feature: int, stride: int) -> Pointer:
    """The feature's ranks, gathered again if a later wave has taken their place."""
    found = ballot(warp.lane < n_in_wave and in_wave(warp, warp.lane)[FEATURE] == feature)
    if found:
        return shifted(warp.ranks, (bit_length(found) - 1) * stride)
    for index in warp.lanes(rows.n):
        warp.ranks[index] = ranks_in_row(job, rows.entries[index])[feature]
    return warp.ranks


@rule
def scatter(
    warp: Warp, job: Job, rows: Rows, ranks: Pointer, route: Route, front: Pointer, back: Pointer
) -> Sides:
    """Writes left rows upward from `front`, and right rows downward from `back`."""
    n_left, left_weight, earlier_lanes = uint32(0), as_item(warp.cells, 0), (1 << warp.lane) - 1
    above, first, last, missing = (route.cut & 0xFFFF) + 1, uint16(0xFFFF), uint16(0), False
    entries, ranks, back = (
        shifted(rows.entries, warp.lane),
        shifted(ranks, warp.lane),
        shifted(back, -warp.lane),
    )
    for start in strided(0, rows.n, LANES):
        active, entry, left = int32(start + warp.lane) < int32(rows.n), 0, False
        if active:
            entry, rank = entries[0], ranks[0]
            left = follows_left(job, route, warp.records, int64(rank))
            first, last, missing = (
                min(first, uint16(rank - above)),
                max(last, uint16(rank - above)),
                missing | (rank == 0),
            )
            left_weight = as_item(warp.cells, left_weight + entry_weight(job, rows.tree, entry) * left)
        votes = ballot(left)
        if active:
            (front if left else back)[narrow(n_left + count_votes(votes & earlier_lanes))] = entry
        n_left = uint32(n_left + count_votes(votes))
        entries, ranks, back = shifted(entries, LANES), shifted(ranks, LANES), shifted(back, -LANES)
    highest_left, lowest_right = ranks_beside(route.cut, warp_min(first), warp_max(last))
    return Sides(int64(n_left), total_weight(warp, left_weight), highest_left, lowest_right, ballot(missing))
