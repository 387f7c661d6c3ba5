"""Absolute error about the weighted median.

A node's rows are kept sorted by target. A side grows one bucket at a time, and its median then moves only a
few rows along that order, so all the cuts of a feature cost about two passes over the rows.
"""

from typing import NamedTuple

from .._numba.compiling import device_function, device_subroutine
from ..shared.arithmetic import exponent_above, power_of_two, product
from ..shared.criteria import Group, Node, NodeInfo, criterion
from ..shared.cuts import BestSplit, best_of, no_split
from ..shared.fixed_point import are_constant, range_of
from ..shared.params import KernelParams, NodeRows, inputs_of, row_of
from ..shared.primitives import Pointer, lowest_bit, ptr_add
from ..shared.workspace import StatsTable, slot_array
from .base import RowCriterion
from .buffers import COORDINATES, MASKED_LEVELS, OWN_SCORE, NodeBuffers, buffers_of, own_array

# The criterion's own arrays:
#   _DISTANCES     each row's signed distance from the node's median, scaled
#   _SIDE_WEIGHTS  each row's weight if it is on the side being grown, else 0
#   _CUT_LOSSES    the loss of each cut
#   _RUN_WEIGHTS   (runs + 1, levels): each level's total weight before each run of `_RUN` rows
#   _RUN_SUMS      the same for weighted distances
_DISTANCES, _SIDE_WEIGHTS, _CUT_LOSSES, _RUN_WEIGHTS, _RUN_SUMS = range(5)
_RUN = MASKED_LEVELS
# Items of `NodeBuffers.values`.
_MEDIAN, _MEDIAN_ROW, _SCALE = range(3)


@device_function
def _precedes(params: KernelParams, a: int, b: int) -> bool:
    """True if entry `a` sorts before entry `b`: by target, then by row."""
    first, second = inputs_of(params, a)[0], inputs_of(params, b)[0]
    return first < second or (first == second and row_of(a) < row_of(b))


@device_function
def _sift_down(params: KernelParams, entries: Pointer, parent: int, n: int) -> None:
    """Restore the max-heap of the first `n` entries below `parent`, as in heapsort."""
    entry = entries[parent]
    while 2 * parent + 1 < n:
        child = 2 * parent + 1
        child += child + 1 < n and _precedes(params, entries[child], entries[child + 1])
        if not _precedes(params, entry, entries[child]):
            break
        entries[parent], parent = entries[child], child
    entries[parent] = entry


@device_function
def _loss(weight: float, total: float, weight_below: float, total_below: float, median: float) -> float:
    """Return the absolute error about `median`, from weights and weighted sums: in all, and below it."""
    return max(total - 2.0 * total_below - product(median, weight - 2.0 * weight_below), 0.0)


@device_subroutine
def _grow_side(buffers: NodeBuffers, first: int, step: int, wanted: tuple[int, int], losses: Pointer) -> None:
    """Grow a side from position `first` by `step`, adding its loss to `losses` at each `wanted` position.

    `wanted` is a range that includes both ends.
    """
    distances, side_weights = own_array(buffers, _DISTANCES), own_array(buffers, _SIDE_WEIGHTS)
    weight = total = weight_below = total_below = 0.0
    middle, position = int(buffers.values[_MEDIAN_ROW]), first
    while position <= wanted[1] if step > 0 else position >= wanted[0]:
        for index in range(buffers.starts[position], buffers.starts[position + 1]):
            row = buffers.sorted_rows[index]
            side_weights[row] = added = buffers.weights[row]
            amount, is_below = product(added, distances[row]), 1.0 if row < middle else 0.0
            weight, weight_below = weight + added, weight_below + added * is_below
            total, total_below = total + amount, total_below + amount * is_below
        if wanted[0] <= position <= wanted[1]:
            while 2.0 * (weight_below + side_weights[middle]) < weight:
                weight_below += side_weights[middle]
                total_below += product(side_weights[middle], distances[middle])
                middle += 1
            while 2.0 * weight_below >= weight:
                middle -= 1
                weight_below -= side_weights[middle]
                total_below -= product(side_weights[middle], distances[middle])
            losses[position] += _loss(weight, total, weight_below, total_below, distances[middle])
        position += step
    for row in range(buffers.n_rows[0]):
        side_weights[row] = 0.0


@device_function
def _masked_sum(table: Pointer, n_buckets: int, run: int, mask: int) -> float:
    """Return the sum of `table[run, level]` over the levels in `mask`."""
    total = 0.0
    while mask:
        total, mask = total + table[run * n_buckets + lowest_bit(mask)], mask & (mask - 1)
    return total


@device_subroutine
def _loss_of_levels(buffers: NodeBuffers, mask: int) -> float:
    """Return the absolute error of the levels in `mask`. Bisection finds the run that holds their median."""
    n, n_buckets, distances = buffers.n_rows[0], buffers.n_buckets[0], own_array(buffers, _DISTANCES)
    weights, sums = own_array(buffers, _RUN_WEIGHTS), own_array(buffers, _RUN_SUMS)
    run, after = 0, (n + _RUN - 1) // _RUN
    weight, total = _masked_sum(weights, n_buckets, after, mask), _masked_sum(sums, n_buckets, after, mask)
    while after - run > 1:
        half = (run + after) >> 1
        is_before_median = 2.0 * _masked_sum(weights, n_buckets, half, mask) < weight
        run, after = (half, after) if is_before_median else (run, half)
    below, total_below = _masked_sum(weights, n_buckets, run, mask), _masked_sum(sums, n_buckets, run, mask)
    for row in range(run * _RUN, n):
        added = buffers.weights[row] * ((mask >> buffers.buckets[row]) & 1)
        if 2.0 * (below + added) >= weight:
            return _loss(weight, total, below, total_below, distances[row])
        below, total_below = below + added, total_below + product(added, distances[row])
    return 0.0


class _Fields(NamedTuple):
    fixed_labels: tuple[int]
    capacity: int


@criterion
class AbsoluteError(RowCriterion, _Fields):
    """The criterion "absolute_error". A score is minus the loss, and a leaf holds its weighted median."""

    def n_inputs(self) -> int:
        return 1

    def n_moments(self) -> int:
        return COORDINATES

    def n_own_arrays(self) -> int:
        return _RUN_SUMS + 1

    def sort_entries(self, params: KernelParams, rows: NodeRows) -> None:
        """Sort the rows by target.

        A partition keeps the left child's order and reverses the right's, so only a root needs heapsort.
        """
        entries, n_rises = rows.entries, 0
        for row in range(1, rows.n):
            n_rises += _precedes(params, entries[row - 1], entries[row])
        if n_rises == 0:
            for row in range(rows.n // 2):
                entries[row], entries[rows.n - 1 - row] = entries[rows.n - 1 - row], entries[row]
        elif n_rises < rows.n - 1:
            for parent in range(rows.n // 2 - 1, -1, -1):
                _sift_down(params, entries, parent, rows.n)
            for end in range(rows.n - 1, 0, -1):
                entries[0], entries[end] = entries[end], entries[0]
                _sift_down(params, entries, 0, end)

    def begin_node(self, params: KernelParams, rows: NodeRows, buffers: NodeBuffers) -> tuple[float, float]:
        weight = below = loss = 0.0
        for row in range(rows.n):
            weight += buffers.weights[row]
        middle = 0
        while 2.0 * (below + buffers.weights[middle]) < weight:
            below, middle = below + buffers.weights[middle], middle + 1
        median = inputs_of(params, rows.entries[middle])[0]
        if 2.0 * (below + buffers.weights[middle]) == weight:
            median = product(median, 0.5) + product(inputs_of(params, rows.entries[middle + 1])[0], 0.5)
        low, high = range_of(buffers.ranges, 0)
        scale = power_of_two(-max(exponent_above(max(-low, high)), -900))
        for row in range(rows.n):
            distance = product(inputs_of(params, rows.entries[row])[0], scale) - product(median, scale)
            own_array(buffers, _DISTANCES)[row] = distance
            loss += product(abs(distance), buffers.weights[row])
        buffers.values[_MEDIAN], buffers.values[_MEDIAN_ROW] = median + 0.0, middle
        buffers.values[_SCALE] = scale
        return -loss, loss

    def best_prefix(
        self, buffers: NodeBuffers, first: int, last: int, floor: float, slack: float
    ) -> BestSplit:
        losses, best = ptr_add(own_array(buffers, _CUT_LOSSES), 1), no_split()
        for position in range(first, last + 1):
            losses[position] = 0.0
        _grow_side(buffers, 0, 1, (first, last), losses)
        _grow_side(buffers, buffers.n_buckets[0] - 1, -1, (first + 1, last + 1), ptr_add(losses, -1))
        for position in range(first, last + 1):
            best = best_of(best, BestSplit(-losses[position], position))
        return best

    def describe_levels(self, buffers: NodeBuffers, levels: StatsTable) -> None:
        distances = own_array(buffers, _DISTANCES)
        for level in range(buffers.n_buckets[0]):
            rows, weight = ptr_add(buffers.sorted_rows, buffers.starts[level]), slot_array(levels, 0)[level]
            index, below, loss = 0, buffers.weights[rows[0]], 0.0
            while 2.0 * below < weight:
                index += 1
                below += buffers.weights[rows[index]]
            median, mean = distances[rows[index]], 0.0
            for index in range(buffers.starts[level + 1] - buffers.starts[level]):
                loss += product(abs(distances[rows[index]] - median), buffers.weights[rows[index]])
                mean += product(distances[rows[index]], buffers.weights[rows[index]])
            # The mean only breaks ties between levels with equal medians.
            slot_array(levels, COORDINATES)[level] = product(median, weight) + product(mean, 2.0**-30)
            slot_array(levels, OWN_SCORE)[level] = -loss

    def index_levels(self, buffers: NodeBuffers) -> None:
        n, n_buckets = buffers.n_rows[0], buffers.n_buckets[0]
        if n_buckets > MASKED_LEVELS:
            return
        weights, sums = own_array(buffers, _RUN_WEIGHTS), own_array(buffers, _RUN_SUMS)
        for bucket in range(n_buckets):
            weights[bucket] = sums[bucket] = 0.0
        for start in range(0, n, _RUN):
            for bucket in range(n_buckets):
                weights[n_buckets + bucket], sums[n_buckets + bucket] = weights[bucket], sums[bucket]
            weights, sums = ptr_add(weights, n_buckets), ptr_add(sums, n_buckets)
            for row in range(start, min(start + _RUN, n)):
                level, weight = buffers.buckets[row], buffers.weights[row]
                weights[level] += weight
                sums[level] += product(weight, own_array(buffers, _DISTANCES)[row])

    def score_levels(self, buffers: NodeBuffers, mask: int) -> float:
        return -_loss_of_levels(buffers, mask)

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        return loss / buffers_of(self, info).values[_SCALE]

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        return product(loss, (buffers_of(self, info).n_rows[0] + 64) * 2.0**-48)

    def is_settled(self, node: Node) -> bool:
        return are_constant(node.info.ranges, 1)

    def n_coordinates(self, info: NodeInfo) -> int:
        return 1

    def mean(self, group: Group, info: NodeInfo) -> float:
        return group.at(COORDINATES) / group.at(0)

    def write_values(self, node: Node, values: Pointer) -> None:
        values[0] = buffers_of(self, node.info).values[_MEDIAN]
