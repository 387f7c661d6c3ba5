"""One warp's passes over rows: summing their targets, gathering their bins, and partitioning them.

The rows are a whole small node, or one chunk of a large one. All lanes call each function together.
"""

from typing import Any

import numpy as np

from .._numba.compiling import device_function
from ..shared import params as row_data
from ..shared.arithmetic import INFINITY, fmax, fmin, from_sortable_bits, sortable_bits
from ..shared.casts import int32, int64, uint8, uint16, uint32
from ..shared.cuts import ABOVE_ALL_BINS, adjacent_bins, is_varying
from ..shared.fixed_point import Scaling
from ..shared.growing import FeatureDraw, Split, split_sends_left
from ..shared.node_stats import NodeStats
from ..shared.params import KernelParams, NodeRows, entry_weight, has_many_classes, has_y_range, label_of
from ..shared.primitives import Pointer, bit_length, narrow_shift, ptr_add, ptr_cast
from ..shared.rng import feature_at, order_length
from ..shared.storing import Partition
from ..shared.workspace import CANDIDATE, FEATURE, HAS_MISSING, HIGH, LOW, batch_fields, bin_range_of
from . import intrinsics as gpu
from .intrinsics import LANES, ballot, count_votes, narrow, sync_warp, votes_before, warp_max, warp_sum64
from .looping import strided

Warp = Any  # a `subtrees.SubtreeWarp` or a `large_state.NodeWarp`

# Long loops take this many steps at a time.
UNROLL = 4

_RECIPROCALS = np.array([(1 << 16) // max(divisor, 1) + 1 for divisor in range(LANES + 1)], np.int32)


@device_function
def warp_max_float(value: float) -> float:
    """Return the maximum over the warp of a float64, comparing its high and then its low 32 bits."""
    bits = sortable_bits(value)
    high = (bits >> 32) + (1 << 31)
    max_high = warp_max(high)
    max_low = warp_max(bits & 0xFFFFFFFF if high == max_high else 0)
    return from_sortable_bits((max_high - (1 << 31)) << 32 | max_low)


@device_function
def extend_range(warp: Warp, index: int, low: float, high: float) -> None:
    """Widen the node's range of the criterion's input `index` to cover every lane's `low` and `high`."""
    low, high = -warp_max_float(-low), warp_max_float(high)
    if warp.is_leader():
        gpu.atomic_min(warp.smem.ranges, 2 * index, sortable_bits(low))
        gpu.atomic_max(warp.smem.ranges, 2 * index + 1, sortable_bits(high))


@device_function
def _total_weight(warp: Warp, weight: int) -> int:
    return warp_sum64(weight) if gpu.has_64_bit_items(warp.cells) else gpu.warp_sum(weight)


@device_function
def sum_rows(warp: Warp, params: KernelParams, rows: NodeRows, by_class: Pointer) -> NodeStats:
    """Return the rows' weight, draws and range of targets, for `assign_slots` to complete.

    With two classes the result's `n_labels` holds the weight of the second. With more, each class's weight
    is added to `by_class`.
    """
    weight = draws = second_weight = 0
    low, high = INFINITY, -INFINITY
    for index in warp.lanes(rows.n):
        entry = rows.entries[index]
        row_weight = entry_weight(params, rows.tree, entry)
        weight, draws = weight + row_weight, draws + row_data.draws_of(params, entry)
        if has_many_classes(params):
            gpu.add_to_cell(by_class, label_of(params, entry), row_weight)
        second_weight += label_of(params, entry) * row_weight
        if has_y_range(params):
            value = row_data.inputs_of(params, entry)[0]
            low, high = fmin(value, low), fmax(value, high)
    if has_y_range(params):
        low, high = -warp_max_float(-low), warp_max_float(high)
    second_weight = _total_weight(warp, second_weight) if len(params.criterion.fixed_labels) == 2 else 0
    draws = gpu.warp_sum(draws)
    weight = warp_sum64(weight) if gpu.has_64_bit_items(warp.cells) else draws
    return NodeStats(second_weight, weight, draws, low, high)


@device_function
def assign_slots(warp: Warp, params: KernelParams, sums: NodeStats, by_class: Pointer) -> NodeStats:
    """Give a histogram slot to each class in the node, and return its statistics from those of `sum_rows`.

    Writes `slots`, `classes` and `totals` in `warp.smem`.
    """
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
    if len(params.counts_draws) and warp.is_leader():
        smem.totals[row_data.count_label_slots(params, n_labels) + params.criterion.n_moments()] = sums.draws
    sync_warp()
    return NodeStats(n_labels, sums.weight, sums.draws, sums.low, sums.high)


@device_function
def slot_of(warp: Warp, params: KernelParams, entry: int) -> int:
    """Return the histogram slot of the entry's class."""
    label = label_of(params, entry)
    return int64(warp.smem.slots[label]) if has_many_classes(params) else label


@device_function
def quantize_moment(
    warp: Warp, params: KernelParams, rows: NodeRows, scaling: Scaling, moment: int
) -> tuple[int, int]:
    """Write one moment of each row to `warp.row_stats` in fixed point. Return its sum and sum of squares."""
    total = squares = 0
    quantizer = params.criterion.quantizer(scaling, warp.smem.ranges, moment)
    for index in warp.lanes(rows.n):
        entry = rows.entries[index]
        amount, square = quantizer.quantize(
            row_data.inputs_of(params, entry), entry_weight(params, rows.tree, entry)
        )
        warp.row_stats[index * params.criterion.n_moments() + moment] = amount
        total, squares = total + amount, squares + square
    return warp_sum64(total), warp_sum64(squares)


@device_function
def draw_features(
    warp: Warp, params: KernelParams, key: int, draw: FeatureDraw, max_size: int, n_spares: int
) -> tuple[FeatureDraw, int]:
    """Start a feature batch with the node's next random features. Return the advanced draw, and their number.

    Batches after the first take `n_spares` more than are wanted, since some may be constant in the node.
    """
    n_features, place, n_drawn = params.mapper.n_features, draw.position, 0
    n_wanted = min(max_size, draw.n_wanted - draw.n_candidates + (n_spares if draw.position else 0))
    sync_warp()
    while n_drawn < n_wanted and place < order_length(n_features):
        lane_place = place + warp.lane
        feature = feature_at(key, n_features, lane_place) if lane_place < order_length(n_features) else -1
        feature = row_data.if_splittable(params, feature)
        index = n_drawn + votes_before(ballot(feature >= 0), warp.lane)
        if feature >= 0 and index < n_wanted:
            fields = batch_fields(warp, index)
            fields[FEATURE], fields[LOW], fields[HIGH], fields[HAS_MISSING] = feature, ABOVE_ALL_BINS, 0, 0
        taken = ballot(feature >= 0 and index < n_wanted)
        n_drawn += count_votes(taken)
        place += bit_length(taken) if n_drawn == n_wanted else LANES
    sync_warp()
    return FeatureDraw(place, draw.n_candidates, draw.n_wanted), n_drawn


@device_function
def small_quotient(number: int, divisor: int) -> int:
    """Return `number // divisor` without a division, for a number under 2**10 and a divisor up to 32."""
    return uint32(narrow_shift(number * _RECIPROCALS[divisor], 16))


@device_function
def _bin_at(column: Pointer, row: int, row_bytes: int) -> int:
    return uint32(ptr_cast(ptr_add(column, row * row_bytes), uint16)[0])


@device_function
def gather(warp: Warp, params: KernelParams, rows: NodeRows, batch_size: int, stride: int) -> None:
    """Copy the feature batch's bins to `warp.bins[index * stride + row]`, and widen its features' bin ranges.

    A lane keeps to one feature, and neighbouring lanes read the same row.
    """
    step, row = narrow(small_quotient(LANES, batch_size)), narrow(small_quotient(warp.lane, batch_size))
    index = warp.lane - row * batch_size
    if batch_size and row < min(step, rows.n):
        fields, row_bytes = batch_fields(warp, index), uint32(2 * params.row_stride)
        column = ptr_cast(ptr_add(params.bins, fields[FEATURE]), uint8)
        # A row's number is the low half of its entry.
        ids, out = ptr_cast(ptr_add(rows.entries, row), uint32), ptr_add(warp.bins, index * stride + row)
        # These two track `bin - 1`, unsigned, so that a missing value (bin 0) is the highest of all.
        min_less_1, max_less_1, high, n_to_do = uint32(0xFFFF), uint32(0), uint32(0), int32(rows.n - row)
        # Four loads in flight hide the memory's latency.
        while n_to_do > int32(3 * step):
            a, b = _bin_at(column, ids[0], row_bytes), _bin_at(column, ids[2 * step], row_bytes)
            c, d = _bin_at(column, ids[4 * step], row_bytes), _bin_at(column, ids[6 * step], row_bytes)
            out[0], out[step], out[2 * step], out[3 * step] = a, b, c, d
            lowest = min(a, b, c, d)
            high = max(high, a, b, c, d)
            if lowest == 0:
                max_less_1 = uint32(0xFFFFFFFF)
                lowest = uint32(min(uint32(a - 1), uint32(b - 1), uint32(c - 1), uint32(d - 1)) + 1)
            min_less_1 = min(min_less_1, uint32(lowest - 1))
            ids, out, n_to_do = ptr_add(ids, 8 * step), ptr_add(out, 4 * step), int32(n_to_do - 4 * step)
        while n_to_do > 0:
            a = _bin_at(column, ids[0], row_bytes)
            out[0], high = a, max(high, a)
            min_less_1, max_less_1 = min(min_less_1, uint32(a - 1)), max(max_less_1, uint32(a - 1))
            ids, out, n_to_do = ptr_add(ids, 2 * step), ptr_add(out, step), int32(n_to_do - step)
        gpu.atomic_min(fields, LOW, int32(min_less_1) + 1)
        gpu.atomic_max(fields, HIGH, int32(high))
        if max_less_1 > 0xFFFF:
            gpu.atomic_max(fields, HAS_MISSING, 1)
    sync_warp()


@device_function
def number_candidates(warp: Warp, draw: FeatureDraw, batch_size: int) -> FeatureDraw:
    """Number the batch's features that vary as candidates, until the node has enough. The others get -1."""
    usable = warp.lane < batch_size and is_varying(bin_range_of(batch_fields(warp, warp.lane)))
    votes = ballot(usable)
    candidate = draw.n_candidates + votes_before(votes, warp.lane)
    if warp.lane < batch_size:
        batch_fields(warp, warp.lane)[CANDIDATE] = candidate if usable and candidate < draw.n_wanted else -1
    sync_warp()
    return FeatureDraw(
        draw.position, min(draw.n_candidates + count_votes(votes), draw.n_wanted), draw.n_wanted
    )


@device_function
def bins_for(
    warp: Warp, params: KernelParams, rows: NodeRows, batch_size: int, feature: int, stride: int
) -> Pointer:
    """Return the rows' bins of one feature, gathering them again if a later batch has overwritten them."""
    found = ballot(warp.lane < batch_size and batch_fields(warp, warp.lane)[FEATURE] == feature)
    if found:
        return ptr_add(warp.bins, (bit_length(found) - 1) * stride)
    for index in warp.lanes(rows.n):
        warp.bins[index] = row_data.bins_in_row(params, rows.entries[index])[feature]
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
    """Partition the rows: write left entries upward from `front`, and right ones downward from `back`."""
    n_left, left_weight, lower_lanes = uint32(0), gpu.cast_to_item(warp.cells, 0), (1 << warp.lane) - 1
    # Counted from just above the cut and wrapping at 16 bits, the bins on either side of it are the extremes.
    above, first, last, missing = (split.cut & 0xFFFF) + 1, uint16(0xFFFF), uint16(0), False
    entries, bins = ptr_add(rows.entries, warp.lane), ptr_add(bins, warp.lane)
    back = ptr_add(back, -warp.lane)
    for start in strided(0, rows.n, LANES):
        active, entry, left = int32(start + warp.lane) < int32(rows.n), 0, False
        if active:
            entry, bin = entries[0], bins[0]
            left = split_sends_left(params, split, warp.records, int64(bin))
            first, last = min(first, uint16(bin - above)), max(last, uint16(bin - above))
            missing = missing | (bin == 0)
            weight = entry_weight(params, rows.tree, entry)
            left_weight = gpu.cast_to_item(warp.cells, left_weight + weight * left)
        votes = ballot(left)
        if active:
            (front if left else back)[narrow(n_left + count_votes(votes & lower_lanes))] = entry
        n_left = uint32(n_left + count_votes(votes))
        entries, bins, back = ptr_add(entries, LANES), ptr_add(bins, LANES), ptr_add(back, -LANES)
    highest_left, lowest_right = adjacent_bins(split.cut, gpu.warp_min(first), warp_max(last))
    total_left = _total_weight(warp, left_weight)
    return Partition(int64(n_left), total_left, highest_left, lowest_right, ballot(missing))
