"""Absolute error about the weighted median.

A node's rows are in the order of their targets. A side grows a bucket at a time, and its median moves a few
rows along that order, so all the cuts of a feature cost about two passes.
"""

from typing import NamedTuple

from .._numba.compiling import device_function, device_subroutine
from ..shared.arithmetic import exponent_above, power_of_two, product
from ..shared.criteria import Fraction, Group, Node, NodeInfo, criterion
from ..shared.cuts import BestSplit, better, no_split
from ..shared.fixed_point import are_constant, range_of
from ..shared.params import KernelParams, NodeRows, inputs_of, row_of
from ..shared.primitives import Pointer, lowest_bit, shifted
from ..shared.workspace import StatsTable, slot_array
from .buffers import (
    COORDINATES,
    CPU_ONLY,
    LEVELS,
    MASKED_LEVELS,
    N_PLACES,
    N_ROWS,
    NODE_LOSS,
    NODE_SCORE,
    NODE_VALUES,
    OWN_SCORE,
    Lines,
    count_words,
    lines_of,
    mask_of,
    own_line,
    own_score,
)
from .thread import PassThread

# Each row's distance from the node's median, scaled; its weight if it is on the side in hand; the loss of the
# left side of each cut; and for each level, its weight and its weighted distances before each run of rows.
_DISTANCES, _PRESENT, _LEFT_LOSSES, _RUN_WEIGHTS, _RUN_SUMS = range(5)
_RUN = MASKED_LEVELS
_MEDIAN, _MEDIAN_ROW, _SCALE = range(NODE_VALUES, NODE_VALUES + 3)


@device_function
def _precedes(params: KernelParams, a: int, b: int) -> bool:
    first, second = inputs_of(params, a)[0], inputs_of(params, b)[0]
    return first < second or (first == second and row_of(a) < row_of(b))


@device_function
def _sift_down(params: KernelParams, entries: Pointer, parent: int, n: int) -> None:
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
    return max(total - 2.0 * total_below - product(median, weight - 2.0 * weight_below), 0.0)


@device_subroutine
def _grow_side(lines: Lines, first: int, step: int, wanted: tuple[int, int], losses: Pointer) -> None:
    """Adds positions from `first` on. Writes the side's loss after each that is in the `wanted` range."""
    distances, present = own_line(lines, _DISTANCES), own_line(lines, _PRESENT)
    weight = total = weight_below = total_below = 0.0
    middle, position = int(lines.node[_MEDIAN_ROW]), first
    while position <= wanted[1] if step > 0 else position >= wanted[0]:
        for index in range(lines.starts[position], lines.starts[position + 1]):
            row = lines.sequence[index]
            present[row] = more = lines.weights[row]
            amount, is_below = product(more, distances[row]), 1.0 if row < middle else 0.0
            weight, weight_below = weight + more, weight_below + more * is_below
            total, total_below = total + amount, total_below + amount * is_below
        if wanted[0] <= position <= wanted[1]:
            while 2.0 * (weight_below + present[middle]) < weight:
                weight_below += present[middle]
                total_below += product(present[middle], distances[middle])
                middle += 1
            while 2.0 * weight_below >= weight:
                middle -= 1
                weight_below -= present[middle]
                total_below -= product(present[middle], distances[middle])
            losses[position] += _loss(weight, total, weight_below, total_below, distances[middle])
        position += step
    for row in range(lines.sizes[N_ROWS]):
        present[row] = 0.0


@device_function
def _masked_sum(table: Pointer, n_places: int, run: int, mask: int) -> float:
    total = 0.0
    while mask:
        total, mask = total + table[run * n_places + lowest_bit(mask)], mask & (mask - 1)
    return total


@device_subroutine
def _loss_of_levels(lines: Lines, mask: int) -> float:
    n, n_places, distances = lines.sizes[N_ROWS], lines.sizes[N_PLACES], own_line(lines, _DISTANCES)
    weights, sums = own_line(lines, _RUN_WEIGHTS), own_line(lines, _RUN_SUMS)
    run, after = 0, (n + _RUN - 1) // _RUN
    weight, total = _masked_sum(weights, n_places, after, mask), _masked_sum(sums, n_places, after, mask)
    while after - run > 1:
        half = (run + after) >> 1
        run, after = (
            (half, after) if 2.0 * _masked_sum(weights, n_places, half, mask) < weight else (run, half)
        )
    below, total_below = _masked_sum(weights, n_places, run, mask), _masked_sum(sums, n_places, run, mask)
    for row in range(run * _RUN, n):
        more = lines.weights[row] * ((mask >> lines.places[row]) & 1)
        if 2.0 * (below + more) >= weight:
            return _loss(weight, total, below, total_below, distances[row])
        below, total_below = below + more, total_below + product(more, distances[row])
    return 0.0


class _Fields(NamedTuple):
    fixed_labels: tuple[int]
    room: int


@criterion
class AbsoluteError(_Fields):
    thread_class = PassThread
    why_cpu_only = why_not_streamed = CPU_ONLY

    def n_inputs(self) -> int:
        return 1

    def n_moments(self) -> int:
        return COORDINATES

    def n_factors(self) -> int:
        return count_words(self.room, _RUN_SUMS + 1)

    def sort_entries(self, params: KernelParams, rows: NodeRows) -> None:
        """A partition keeps the left side's order and reverses the right's, so only a root is sorted."""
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

    def begin_node(self, params: KernelParams, rows: NodeRows, lines: Lines) -> None:
        weight = below = loss = 0.0
        for row in range(rows.n):
            weight += lines.weights[row]
        middle = 0
        while 2.0 * (below + lines.weights[middle]) < weight:
            below, middle = below + lines.weights[middle], middle + 1
        median = inputs_of(params, rows.entries[middle])[0]
        if 2.0 * (below + lines.weights[middle]) == weight:
            median = product(median, 0.5) + product(inputs_of(params, rows.entries[middle + 1])[0], 0.5)
        low, high = range_of(lines.ranges, 0)
        scale = power_of_two(-max(exponent_above(max(-low, high)), -900))
        for row in range(rows.n):
            distance = product(inputs_of(params, rows.entries[row])[0], scale) - product(median, scale)
            own_line(lines, _DISTANCES)[row] = distance
            loss += product(abs(distance), lines.weights[row])
        lines.node[NODE_SCORE], lines.node[NODE_LOSS] = -loss, loss
        lines.node[_MEDIAN], lines.node[_MEDIAN_ROW], lines.node[_SCALE] = median + 0.0, middle, scale

    def take_sequence(self, lines: Lines) -> None:
        pass

    def best_prefix(self, lines: Lines, first: int, last: int, floor: float, slack: float) -> BestSplit:
        losses, best = shifted(own_line(lines, _LEFT_LOSSES), 1), no_split()
        for position in range(first, last + 1):
            losses[position] = 0.0
        _grow_side(lines, 0, 1, (first, last), losses)
        _grow_side(lines, lines.sizes[N_PLACES] - 1, -1, (first + 1, last + 1), shifted(losses, -1))
        for position in range(first, last + 1):
            best = better(best, BestSplit(-losses[position], position))
        return best

    def describe_places(self, lines: Lines, levels: StatsTable) -> None:
        distances = own_line(lines, _DISTANCES)
        for level in range(lines.sizes[N_PLACES]):
            rows, weight = shifted(lines.sequence, lines.starts[level]), slot_array(levels, 0)[level]
            index, below, loss = 0, lines.weights[rows[0]], 0.0
            while 2.0 * below < weight:
                index += 1
                below += lines.weights[rows[index]]
            median, mean = distances[rows[index]], 0.0
            for index in range(lines.starts[level + 1] - lines.starts[level]):
                loss += product(abs(distances[rows[index]] - median), lines.weights[rows[index]])
                mean += product(distances[rows[index]], lines.weights[rows[index]])
            # The mean only parts levels whose medians are equal.
            slot_array(levels, COORDINATES)[level] = product(median, weight) + product(mean, 2.0**-30)
            slot_array(levels, OWN_SCORE)[level] = -loss

    def index_places(self, lines: Lines) -> None:
        n, n_places = lines.sizes[N_ROWS], lines.sizes[N_PLACES]
        if n_places > MASKED_LEVELS:
            return
        weights, sums = own_line(lines, _RUN_WEIGHTS), own_line(lines, _RUN_SUMS)
        for place in range(n_places):
            weights[place] = sums[place] = 0.0
        for start in range(0, n, _RUN):
            for place in range(n_places):
                weights[n_places + place], sums[n_places + place] = weights[place], sums[place]
            weights, sums = shifted(weights, n_places), shifted(sums, n_places)
            for row in range(start, min(start + _RUN, n)):
                weights[lines.places[row]] += lines.weights[row]
                sums[lines.places[row]] += product(lines.weights[row], own_line(lines, _DISTANCES)[row])

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        lines = lines_of(self, info)
        if group.at(LEVELS) == 0.0:
            return lines.node[NODE_SCORE], 1.0
        if lines.sizes[N_PLACES] > MASKED_LEVELS:
            return own_score(group), 1.0
        return -_loss_of_levels(lines, mask_of(group, lines)), 1.0

    def loss(self, score: float, info: NodeInfo) -> float:
        return -score

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        return loss / lines_of(self, info).node[_SCALE]

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        return product(loss, (lines_of(self, info).sizes[N_ROWS] + 64) * 2.0**-48)

    def is_settled(self, node: Node) -> bool:
        return are_constant(node.info.ranges, 1)

    def sorts_exactly(self, n_labels: int) -> bool:
        return False

    def n_coordinates(self, info: NodeInfo) -> int:
        return 1

    def mean(self, group: Group, info: NodeInfo) -> float:
        return group.at(COORDINATES) / group.at(0)

    def write_values(self, node: Node, values: Pointer) -> None:
        values[0] = lines_of(self, node.info).node[_MEDIAN]
