"""A CPU thread's passes over a node's rows: summing their statistics, gathering their bins, partitioning.

The first two copy what later loops need into the thread's scratch, as arrays of `rows.n` items in the order
of the node's entries:

    row_stats    | weights | moment 0 | moment 1 | ... | draws, if needed | copies of the inputs |
    slots        each row's label slot
    bins         | bins of the batch's feature 0 | of feature 1 | ...
"""

from typing import Any

from .._numba.compiling import device_function
from ..layout import KIND_SHIFT, LEVEL_MASK
from ..shared.arithmetic import INFINITY, fmax, fmin, sortable_bits
from ..shared.casts import float64, int64
from ..shared.cuts import BinRange, adjacent_bins, is_varying
from ..shared.fixed_point import Scaling
from ..shared.growing import FeatureDraw, Split, is_numeric, split_sends_left, wants_more
from ..shared.node_stats import NodeStats
from ..shared.params import (
    KernelParams,
    NodeRows,
    bins_in_row,
    draws_of,
    entry_weight,
    has_y_range,
    if_splittable,
    inputs_of,
    label_of,
    row_of,
)
from ..shared.primitives import Pointer, ptr_add, ptr_cast
from ..shared.rng import feature_at, order_length
from ..shared.storing import Partition
from ..shared.workspace import (
    CANDIDATE,
    FEATURE,
    FEATURE_BATCH,
    HAS_MISSING,
    HIGH,
    LOW,
    batch_fields,
    bin_range_of,
)
from . import simd
from .intrinsics import copy_items, prefetch, store, wrapped_range

Thread = Any

# A smaller node's rows are still in cache from its parent.
_CACHED_ROWS = 2048
_PREFETCH_ROWS = 24
# A larger node gathers this many extra features, to avoid another pass if some prove to be constant.
_SPARE_FEATURES = 3
# Adding to one cell again and again waits on each store. So rows rotate among this many copies of it.
COPIES = 4
_FEW_ROWS = 64
# Short loops over rows are unrolled this many times.
RUN = 4


@device_function
def row_stats_of(thread: Thread, rows: NodeRows, statistic: int) -> Pointer:
    """Return one statistic of every row: 0 is the weight, and the others are the slots after the labels."""
    return ptr_add(thread.row_stats, statistic * rows.n)


@device_function
def bins_of(thread: Thread, rows: NodeRows, index: int) -> Pointer:
    """Return the gathered bins of the feature at `index` in the current batch."""
    return ptr_add(thread.bins, index * rows.n)


@device_function
def compute_stats(thread: Thread, params: KernelParams, rows: NodeRows) -> NodeStats:
    """Return the node's statistics. Fills `smem.totals` but for moments, and each row's weight and slot."""
    smem, weights, n_moments = thread.smem, row_stats_of(thread, rows, 0), params.criterion.n_moments()
    weight = draws = second_weight = last_label = 0
    first_label, low, high = params.n_classes, INFINITY, -INFINITY
    for index in range(rows.n):
        entry = rows.entries[index]
        label, row_weight = label_of(params, entry), entry_weight(params, rows.tree, entry)
        weights[index] = row_weight
        if len(params.criterion.fixed_labels) != 1:
            thread.slots[index] = label
        weight, draws = weight + row_weight, draws + draws_of(params, entry)
        second_weight += label * row_weight
        first_label, last_label = min(first_label, label), max(last_label, label)
        if has_y_range(params):
            value = inputs_of(params, entry)[0]
            low, high = fmin(value, low), fmax(value, high)

    n_labels = 1
    smem.classes[0], smem.totals[0] = first_label, weight
    if len(params.criterion.fixed_labels) == 2:
        n_labels += first_label < last_label
        smem.classes[1], smem.totals[1] = 1, second_weight
        smem.totals[0] = weight - second_weight * (n_labels - 1)
    elif first_label < last_label:
        n_labels = _number_labels(thread, rows, first_label, last_label)
    if len(params.counts_draws):
        smem.totals[n_labels + n_moments] = draws
        for index in range(rows.n):
            row_stats_of(thread, rows, 1 + n_moments)[index] = draws_of(params, rows.entries[index])
    return NodeStats(n_labels, weight, draws, low, high)


@device_function
def _number_labels(thread: Thread, rows: NodeRows, first_label: int, last_label: int) -> int:
    """Give a slot to each class that is present, and return their number. Deep nodes then pay for few."""
    smem, weights, n_labels = thread.smem, row_stats_of(thread, rows, 0), 0
    # Copy c of a class's sum is at `c * stride + class`. Few rows do not repay adding up the copies.
    stride = last_label + 1 if rows.n > _FEW_ROWS else 0
    for index in range(rows.n):
        thread.cells[thread.slots[index] + index % COPIES * stride] += weights[index]
    for copy in range(1, COPIES if stride else 0):
        for label in range(first_label, last_label + 1):
            thread.cells[label] += thread.cells[copy * stride + label]
            thread.cells[copy * stride + label] = 0
    for label in range(first_label, last_label + 1):
        weight, thread.cells[label] = thread.cells[label], 0
        smem.slots[label], smem.classes[n_labels], smem.totals[n_labels] = n_labels, label, weight
        n_labels += weight > 0
    if n_labels <= last_label:
        for index in range(rows.n):
            thread.slots[index] = smem.slots[thread.slots[index]]
    return n_labels


@device_function
def extend_range(thread: Thread, index: int, low: float, high: float) -> None:
    """Extend the range of input `index` in `smem.ranges` to cover `low` and `high`."""
    ends = ptr_add(thread.smem.ranges, 2 * index)
    ends[0], ends[1] = min(ends[0], sortable_bits(low)), max(ends[1], sortable_bits(high))


@device_function
def add_moments(thread: Thread, params: KernelParams, rows: NodeRows, scaling: Scaling) -> int:
    """Quantize each row's moments and sum them into `smem.totals`. Return the node's `squares`."""
    weights, squares, n_moments = row_stats_of(thread, rows, 0), 0, params.criterion.n_moments()
    # Where moments outnumber inputs, a contiguous copy of each input lets the loops below be vectorized.
    is_copied = params.criterion.n_inputs() < n_moments
    copies = ptr_cast(row_stats_of(thread, rows, 1 + n_moments + len(params.counts_draws)), float64)
    for index in range(rows.n if is_copied else 0):
        for number in range(params.criterion.n_inputs()):
            copies[number * rows.n + index] = inputs_of(params, rows.entries[index])[number]
    for moment in range(n_moments):
        row_stats, total = row_stats_of(thread, rows, 1 + moment), 0
        stride = rows.n if is_copied else 1
        quantizer = params.criterion.quantizer(scaling, thread.smem.ranges, moment).with_stride(stride)
        for index in range(rows.n):
            inputs = ptr_add(copies, index) if is_copied else inputs_of(params, rows.entries[index])
            amount, square = quantizer.quantize(inputs, weights[index])
            row_stats[index] = amount
            total, squares = total + amount, squares + square
        thread.smem.totals[1 + moment] = total
    return squares


@device_function
def forget_constants(thread: Thread, depth: int) -> None:
    """Start a node at `depth`: forget the constant features that were not found by its ancestors."""
    n_known = thread.n_constants[0]
    while n_known and thread.constants[2 * n_known - 1] >= depth:
        n_known -= 1
        thread.is_constant[thread.constants[2 * n_known] + 1] = 0
    thread.n_constants[0], thread.depth[0] = n_known, depth


@device_function
def _gather(thread: Thread, params: KernelParams, rows: NodeRows, first: int, stop: int) -> None:
    """Copy the node's bins of the batch's features from `first` up to `stop` into `thread.bins`."""
    features, by_column = thread.features, rows.n >= thread.column_rows
    if by_column or rows.n <= _CACHED_ROWS:
        table = thread.columns if by_column else params.bins
        row_step, feature_step = (1, thread.n_table_rows) if by_column else (params.row_stride, 1)
        for index in range(first, stop):
            source, out = ptr_add(table, features[index] * feature_step), bins_of(thread, rows, index)
            # Whole runs need fewer branches. The excess reads other entries, and lands in a later array.
            for run in range((rows.n + RUN - 1) // RUN):
                for offset in range(RUN):
                    out[run * RUN + offset] = source[row_of(rows.entries[run * RUN + offset]) * row_step]
        return
    for row in range(rows.n):
        source, out = bins_in_row(params, rows.entries[row]), ptr_add(thread.bins, row)
        later = bins_in_row(params, rows.entries[min(row + _PREFETCH_ROWS, rows.n - 1)])
        for index in range(first, stop):
            feature = features[index]
            prefetch(ptr_add(later, feature))
            out[index * rows.n] = source[feature]


@device_function
def find_bin_range(bins: Pointer, n: int) -> BinRange:
    """Return the range of `n` gathered bins."""
    # With 1 subtracted, a missing value wraps round to the top.
    below_low, below_high = wrapped_range(bins, n, 1)
    if below_high < 0xFFFF:
        return BinRange(below_low + 1, below_high + 1, 0)
    return BinRange(below_low + 1, wrapped_range(bins, n, 0)[1], 1)


@device_function
def next_batch(
    thread: Thread, params: KernelParams, rows: NodeRows, key: int, draw: FeatureDraw
) -> tuple[FeatureDraw, int]:
    """Gather the node's next features that are not constant. Return the new `draw` and the batch's size."""
    n_features, features = params.mapper.n_features, thread.features
    all_fit = FEATURE_BATCH * rows.n <= thread.bin_capacity
    capacity = FEATURE_BATCH if all_fit else thread.bin_capacity // rows.n
    n_kept, n_wanted = 0, min(draw.n_wanted - draw.n_candidates, capacity)
    # Spares that go unused are dropped, so only the node's last batch can have any.
    expects_constants = _CACHED_ROWS < rows.n < thread.column_rows and thread.n_constants[0] > 0
    n_to_draw = min(n_wanted + _SPARE_FEATURES * expects_constants, capacity)
    while n_kept < n_wanted and wants_more(params, draw):
        n_drawn, position, n_candidates = n_kept, draw.position, draw.n_candidates
        while n_drawn < n_to_draw and position < order_length(n_features):
            if position % simd.WIDTH == 0:
                store(thread.order, feature_at(key, n_features, simd.lane_indexes() + position))
            feature = if_splittable(params, thread.order[position % simd.WIDTH])
            features[n_drawn] = feature
            n_drawn += 1 - int64(thread.is_constant[feature + 1])
            position += 1
        _gather(thread, params, rows, n_kept, n_drawn)
        for index in range(n_kept, n_drawn):
            feature, bins = features[index], bins_of(thread, rows, index)
            bin_range = find_bin_range(bins, rows.n)
            if not is_varying(bin_range):
                n_known = thread.n_constants[0]
                thread.constants[2 * n_known], thread.constants[2 * n_known + 1] = feature, thread.depth[0]
                thread.is_constant[feature + 1], thread.n_constants[0] = 1, n_known + 1
            elif n_kept < n_wanted:
                if index != n_kept:
                    copy_items(bins, bins_of(thread, rows, n_kept), rows.n)
                fields = batch_fields(thread, n_kept)
                fields[FEATURE], fields[CANDIDATE] = feature, n_candidates
                fields[LOW], fields[HIGH], fields[HAS_MISSING] = bin_range
                n_kept, n_candidates = n_kept + 1, n_candidates + 1
        draw = FeatureDraw(position, n_candidates, draw.n_wanted)
    return draw, n_kept


@device_function
def _bins_for(
    thread: Thread, params: KernelParams, rows: NodeRows, batch_size: int, feature: int
) -> tuple[Pointer, int]:
    """Return a feature's bins, gathered again if a later batch overwrote them; and whether any is missing."""
    found = 0
    for index in range(batch_size):
        found += (index + 1) * (batch_fields(thread, index)[FEATURE] == feature)
    if found:
        return bins_of(thread, rows, found - 1), bin_range_of(batch_fields(thread, found - 1)).has_missing
    thread.features[0] = feature
    _gather(thread, params, rows, int64(0), int64(1))
    return thread.bins, find_bin_range(thread.bins, rows.n).has_missing


@device_function
def _scatter(
    thread: Thread, params: KernelParams, rows: NodeRows, bins: Pointer, split: Split, out: Pointer
) -> tuple[int, int]:
    """Write left entries to the front of `out`, right ones to its back; return left count and weight."""
    n_left = left_weight = 0
    back = ptr_add(out, rows.n - 1)
    # Writing each entry to both ends avoids a branch. Later entries overwrite the wrong copies.
    for row in range(rows.n):
        entry = rows.entries[row]
        left = int64(split_sends_left(params, split, thread.records, int64(bins[row])))
        out[n_left] = back[n_left - row] = entry
        n_left, left_weight = n_left + left, left_weight + thread.row_stats[row] * left
    return n_left, left_weight


@device_function
def partition(
    thread: Thread, params: KernelParams, rows: NodeRows, batch_size: int, split: Split, out: Pointer
) -> Partition:
    """Partition the node's entries by `split` into `out`, and return what that finds about the two sides."""
    bins, has_missing = _bins_for(thread, params, rows, batch_size, split.feature)
    highest_left = lowest_right = 0
    if is_numeric(split):
        first, last = wrapped_range(bins, rows.n, (split.cut & 0xFFFF) + 1)
        highest_left, lowest_right = adjacent_bins(split.cut, first, last)
        bin_edges = ptr_add(params.mapper.bin_edges, params.mapper.edge_starts[split.feature] - 1)
        prefetch(ptr_add(bin_edges, highest_left))
        prefetch(ptr_add(bin_edges, lowest_right))
        # A copy of the loop for each common kind of split, so that none tests the kind at every row.
        n_left, left_weight = _scatter(thread, params, rows, bins, Split(split.feature, split.cut, 0, 0), out)
    elif split.test >> KIND_SHIFT == LEVEL_MASK:
        by_mask = Split(split.feature, 0, LEVEL_MASK << KIND_SHIFT, split.payload)
        n_left, left_weight = _scatter(thread, params, rows, bins, by_mask, out)
    else:
        n_left, left_weight = _scatter(thread, params, rows, bins, split, out)
    return Partition(n_left, left_weight, highest_left, lowest_right, has_missing)
