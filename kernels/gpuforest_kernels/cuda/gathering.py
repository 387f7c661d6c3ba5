"""One warp's passes over rows: their targets, their ranks, and their partition.

The rows are a whole small node, or one chunk of a large one.
"""

from typing import Any

import numpy as np

from .._numba.compiling import device_function
from ..shared.arithmetic import INFINITY, from_sortable_bits, greater, lesser, sortable_bits
from ..shared.casts import int32, int64, uint8, uint16, uint32
from ..shared.cuts import ABOVE_ALL_BINS, bins_beside, varies
from ..shared.fixed_point import Frame
from ..shared.growing import FeatureDraw, Split, bin_follows_left
from ..shared.node_stats import NodeStats
from ..shared.params import (
    KernelParams,
    NodeRows,
    bins_in_row,
    count_label_slots,
    draws_of,
    entry_weight,
    has_many_classes,
    if_splittable,
    inputs_of,
    is_framed,
    label_of,
)
from ..shared.primitives import (
    Pointer,
    bit_length,
    narrow_shift,
    shifted,
    viewed,
)
from ..shared.rng import count_places, feature_at
from ..shared.storing import Partition
from ..shared.workspace import CANDIDATE, FEATURE, HAS_MISSING, HIGH, LOW, in_batch, span_of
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


@device_function
def warp_highest(value: float) -> float:
    bits = sortable_bits(value)
    top = (bits >> 32) + (1 << 31)
    best_top = warp_max(top)
    best_bottom = warp_max(bits & 0xFFFFFFFF if top == best_top else 0)
    return from_sortable_bits((best_top - (1 << 31)) << 32 | best_bottom)


@device_function
def widen(warp: Warp, index: int, low: float, high: float) -> None:
    low, high = -warp_highest(-low), warp_highest(high)
    if warp.leads():
        atomic_min(warp.smem.ranges, 2 * index, sortable_bits(low))
        atomic_max(warp.smem.ranges, 2 * index + 1, sortable_bits(high))


@device_function
def total_weight(warp: Warp, weight: int) -> int:
    return warp_total(weight) if is_wide(warp.cells) else warp_sum(weight)


@device_function
def sum_rows(warp: Warp, params: KernelParams, rows: NodeRows, by_class: Pointer) -> NodeStats:
    """With three classes or more, also adds to `by_class`. With two, `n_labels` is the second's weight."""
    weight = draws = second_weight = 0
    low, high = INFINITY, -INFINITY
    for index in warp.lanes(rows.n):
        entry = rows.entries[index]
        row_weight = entry_weight(params, rows.tree, entry)
        weight, draws = weight + row_weight, draws + draws_of(params, entry)
        if has_many_classes(params):
            add_to_cell(by_class, label_of(params, entry), row_weight)
        second_weight += label_of(params, entry) * row_weight
        if is_framed(params):
            value = inputs_of(params, entry)[0]
            low, high = lesser(value, low), greater(value, high)
    if is_framed(params):
        low, high = -warp_highest(-low), warp_highest(high)
    second_weight = total_weight(warp, second_weight) if len(params.criterion.fixed_labels) == 2 else 0
    draws = warp_sum(draws)
    return NodeStats(second_weight, warp_total(weight) if is_wide(warp.cells) else draws, draws, low, high)


@device_function
def number_labels(warp: Warp, params: KernelParams, sums: NodeStats, by_class: Pointer) -> NodeStats:
    """Completes what `sum_rows` began: gives slots to the classes that are present."""
    smem, n_labels = warp.smem, 0
    for first in strided(0, params.n_classes if has_many_classes(params) else 1, LANES):
        label, weight = first + warp.lane, 0
        if not has_many_classes(params):
            weight = sums.weight - sums.n_labels if label == 0 else sums.n_labels if label == 1 else 0
        elif label < params.n_classes:
            weight = int64(by_class[label])
        present = ballot(weight > 0)
        if weight > 0:
            slot = n_labels + votes_before(present, warp.lane)
            smem.slots[label], smem.classes[slot], smem.totals[slot] = slot, label, weight
        n_labels += count_votes(present)
    if has_many_classes(params) and n_labels <= warp.lane < len(params.criterion.fixed_labels):
        smem.totals[warp.lane] = 0.0
    if len(params.counts_draws) and warp.leads():
        smem.totals[count_label_slots(params, n_labels) + params.criterion.n_moments()] = sums.draws
    sync_warp()
    return NodeStats(n_labels, sums.weight, sums.draws, sums.low, sums.high)


@device_function
def slot_of(warp: Warp, params: KernelParams, entry: int) -> int:
    label = label_of(params, entry)
    return int64(warp.smem.slots[label]) if has_many_classes(params) else label


@device_function
def fix_moment(
    warp: Warp, params: KernelParams, rows: NodeRows, frame: Frame, moment: int
) -> tuple[int, int]:
    """Writes each row's integer to `warp.amounts`; returns their sum, and that of the squares."""
    total = squares = 0
    term = params.criterion.term(frame, warp.smem.ranges, moment)
    for index in warp.lanes(rows.n):
        entry = rows.entries[index]
        amount, square = term.fixed(inputs_of(params, entry), entry_weight(params, rows.tree, entry))
        warp.amounts[index * params.criterion.n_moments() + moment] = amount
        total, squares = total + amount, squares + square
    return warp_total(total), warp_total(squares)


@device_function
def draw_features(
    warp: Warp, params: KernelParams, key: int, draw: FeatureDraw, most: int, spares: int
) -> tuple[FeatureDraw, int]:
    """Starts a wave with the node's next features. After a constant one, it takes spares."""
    n_features, place, n_drawn = params.mapper.n_features, draw.place, 0
    n_wanted = min(most, draw.n_wanted - draw.n_candidates + (spares if draw.place else 0))
    sync_warp()
    while n_drawn < n_wanted and place < count_places(n_features):
        mine = place + warp.lane
        feature = feature_at(key, n_features, mine) if mine < count_places(n_features) else -1
        feature = if_splittable(params, feature)
        index = n_drawn + votes_before(ballot(feature >= 0), warp.lane)
        if feature >= 0 and index < n_wanted:
            fields = in_batch(warp, index)
            fields[FEATURE], fields[LOW], fields[HIGH], fields[HAS_MISSING] = feature, ABOVE_ALL_BINS, 0, 0
        taken = ballot(feature >= 0 and index < n_wanted)
        n_drawn += count_votes(taken)
        place += bit_length(taken) if n_drawn == n_wanted else LANES
    sync_warp()
    return FeatureDraw(place, draw.n_candidates, draw.n_wanted), n_drawn


@device_function
def small_quotient(number: int, divisor: int) -> int:
    """`number // divisor`, for a number under 2**10 and a divisor up to 32, without a division."""
    return uint32(narrow_shift(number * _RECIPROCALS[divisor], 16))


@device_function
def _bin_partition(column: Pointer, row: int, row_bytes: int) -> int:
    return uint32(viewed(shifted(column, row * row_bytes), uint16)[0])


@device_function
def gather(warp: Warp, params: KernelParams, rows: NodeRows, batch_size: int, stride: int) -> None:
    """Copies the wave's ranks to lines of `warp.bins`, and widens its spans to cover them.

    A lane keeps to one feature, and neighbouring lanes read the same row.
    """
    step, row = narrow(small_quotient(LANES, batch_size)), narrow(small_quotient(warp.lane, batch_size))
    index = warp.lane - row * batch_size
    if batch_size and row < min(step, rows.n):
        fields, row_bytes = in_batch(warp, index), uint32(2 * params.row_stride)
        source = viewed(shifted(params.bins, fields[FEATURE]), uint8)
        # The row is an entry's low half.
        numbers, out = viewed(shifted(rows.entries, row), uint32), shifted(warp.bins, index * stride + row)
        # Less 1, and unsigned, a missing value is the highest of all.
        below_low, below_top, high, n_left = uint32(0xFFFF), uint32(0), uint32(0), int32(rows.n - row)
        # Four loads in flight hide the memory's latency.
        while n_left > int32(3 * step):
            a, b = (
                _bin_partition(source, numbers[0], row_bytes),
                _bin_partition(source, numbers[2 * step], row_bytes),
            )
            c, d = (
                _bin_partition(source, numbers[4 * step], row_bytes),
                _bin_partition(source, numbers[6 * step], row_bytes),
            )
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
            a = _bin_partition(source, numbers[0], row_bytes)
            out[0], high = a, max(high, a)
            below_low, below_top = min(below_low, uint32(a - 1)), max(below_top, uint32(a - 1))
            numbers, out, n_left = shifted(numbers, 2 * step), shifted(out, step), int32(n_left - step)
        atomic_min(fields, LOW, int32(below_low) + 1)
        atomic_max(fields, HIGH, int32(high))
        if below_top > 0xFFFF:
            atomic_max(fields, HAS_MISSING, 1)
    sync_warp()


@device_function
def number_candidates(warp: Warp, draw: FeatureDraw, batch_size: int) -> FeatureDraw:
    """Marks the wave's features that vary, for as long as the node wants more."""
    usable = warp.lane < batch_size and varies(span_of(in_batch(warp, warp.lane)))
    votes = ballot(usable)
    candidate = draw.n_candidates + votes_before(votes, warp.lane)
    if warp.lane < batch_size:
        in_batch(warp, warp.lane)[CANDIDATE] = candidate if usable and candidate < draw.n_wanted else -1
    sync_warp()
    return FeatureDraw(draw.place, min(draw.n_candidates + count_votes(votes), draw.n_wanted), draw.n_wanted)


@device_function
def bins_for(
    warp: Warp, params: KernelParams, rows: NodeRows, batch_size: int, feature: int, stride: int
) -> Pointer:
    """The feature's ranks, gathered again if a later wave has taken their place."""
    found = ballot(warp.lane < batch_size and in_batch(warp, warp.lane)[FEATURE] == feature)
    if found:
        return shifted(warp.bins, (bit_length(found) - 1) * stride)
    for index in warp.lanes(rows.n):
        warp.bins[index] = bins_in_row(params, rows.entries[index])[feature]
    return warp.bins


@device_function
def scatter(
    warp: Warp,
    params: KernelParams,
    rows: NodeRows,
    bins: Pointer,
    split: Split,
    front: Pointer,
    back: Pointer,
) -> Partition:
    """Writes left rows upward from `front`, and right rows downward from `back`."""
    n_left, left_weight, earlier_lanes = uint32(0), as_item(warp.cells, 0), (1 << warp.lane) - 1
    above, first, last, missing = (split.cut & 0xFFFF) + 1, uint16(0xFFFF), uint16(0), False
    entries, bins, back = (
        shifted(rows.entries, warp.lane),
        shifted(bins, warp.lane),
        shifted(back, -warp.lane),
    )
    for start in strided(0, rows.n, LANES):
        active, entry, left = int32(start + warp.lane) < int32(rows.n), 0, False
        if active:
            entry, bin = entries[0], bins[0]
            left = bin_follows_left(params, split, warp.records, int64(bin))
            first, last, missing = (
                min(first, uint16(bin - above)),
                max(last, uint16(bin - above)),
                missing | (bin == 0),
            )
            left_weight = as_item(warp.cells, left_weight + entry_weight(params, rows.tree, entry) * left)
        votes = ballot(left)
        if active:
            (front if left else back)[narrow(n_left + count_votes(votes & earlier_lanes))] = entry
        n_left = uint32(n_left + count_votes(votes))
        entries, bins, back = shifted(entries, LANES), shifted(bins, LANES), shifted(back, -LANES)
    highest_left, lowest_right = bins_beside(split.cut, warp_min(first), warp_max(last))
    return Partition(
        int64(n_left), total_weight(warp, left_weight), highest_left, lowest_right, ballot(missing)
    )
