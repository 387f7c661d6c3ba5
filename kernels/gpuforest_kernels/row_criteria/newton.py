"""Maximises a likelihood over some of a node's rows, by Newton's method, a vector of rows at a time.

As in `criteria.linear`, splits are scored with a tiny ridge in proportion to weight, which each row carries
with it. So a separated group has a finite optimum, and dividing a group cannot lower its score. The ridge
also bounds a fit's distance from that optimum, by its gradient. A fit ends only when that is within
TOLERANCE, and is UNKNOWN otherwise.
"""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, device_subroutine
from ..cpu.intrinsics import counting, load, repeated
from ..criteria.triangles import slot_at, solve
from ..shared.arithmetic import VECTOR, choose, lane_of, product
from ..shared.criteria import UNKNOWN
from ..shared.primitives import Pointer, local_square, lowest_bit, shifted
from .buffers import Lines, own_line

_RIDGE = 2.0**-26
# How far below its optimum a fit may end, for each unit of weight.
TOLERANCE = 2.0**-26
_MAX_STEPS = 200


class RowRange(NamedTuple):
    """Rows from `start` up to `stop` of the lines from number `line`; or those of the levels in `mask`."""

    line: int
    start: int
    stop: int
    mask: int


@device_function
def _add_rows(model: Any, lines: Lines, rows: RowRange, coefficients: Pointer, sums: Pointer) -> None:
    """Adds to the normal equations of a Newton step, which the likelihood and the weight follow."""
    size, values = len(model.penalties), local_square(repeated(0.0), model.penalties)
    end = slot_at(size, size)
    for start in range(rows.start, rows.stop, VECTOR):
        first = shifted(own_line(lines, rows.line), start)
        # Rows past the end weigh nothing, and must not overflow.
        is_inside, predictor = counting() < rows.stop - start, repeated(coefficients[0])
        values[0] = repeated(1.0)
        for number in range(1, size):
            values[number] = load(shifted(first, (2 + number) * lines.room))
            predictor += product(values[number], coefficients[number])
        outcome, exposure = load(shifted(first, lines.room)), load(shifted(first, 2 * lines.room))
        weight = choose(is_inside, load(first), 0.0)
        likelihood, expected, curvature = model.at_point(choose(is_inside, predictor, 0.0), outcome, exposure)
        residual, curvature = product(outcome - expected, weight), product(curvature, weight)
        sums[end], sums[end + 1] = sums[end] + product(likelihood, weight), sums[end + 1] + weight
        for row in range(size):
            sums[slot_at(size, row)] = sums[slot_at(size, row)] + product(residual, values[row])
            bent = product(curvature, values[row])
            for column in range(row + 1):
                sums[slot_at(row, column)] = sums[slot_at(row, column)] + product(bent, values[column])


@device_subroutine
def evaluate(model: Any, lines: Lines, rows: RowRange, coefficients: Pointer, out: Pointer) -> None:
    n_sums = slot_at(len(model.penalties), len(model.penalties)) + 2
    sums, mask, part = local_square(repeated(0.0), model.penalties), rows.mask, rows
    for slot in range(n_sums):
        sums[slot] = repeated(0.0)
    while True:
        if mask:
            position, mask = lines.positions[lowest_bit(mask)], mask & (mask - 1)
            part = RowRange(rows.line, lines.starts[position], lines.starts[position + 1], 0)
        _add_rows(model, lines, part, coefficients, sums)
        if not mask:
            break
    for slot in range(n_sums):
        out[slot] = 0.0
        for lane in range(VECTOR):
            out[slot] += lane_of(sums[slot], lane)


@device_subroutine
def maximise(
    model: Any, lines: Lines, rows: RowRange, ridges: Pointer, max_gradient: float, coefficients: Pointer
) -> float:
    """Improves `coefficients` until the squared gradient, per unit of weight, is at most `max_gradient`."""
    size, matrix = len(model.penalties), local_square(0.0, model.penalties)
    end, step, reached = slot_at(size, size), local_square(0.0, model.penalties), -UNKNOWN
    for _ in range(_MAX_STEPS):
        evaluate(model, lines, rows, coefficients, matrix)
        score, weight, gradient = matrix[end], matrix[end + 1], 0.0
        for number in range(size):
            ridge = product(ridges[number], weight)
            score -= product(0.5 * ridge * coefficients[number], coefficients[number])
            matrix[slot_at(number, number)] += ridge
            matrix[slot_at(size, number)] -= product(ridge, coefficients[number])
            gradient += product(matrix[slot_at(size, number)], matrix[slot_at(size, number)])
        if not score >= reached - product(abs(reached) + weight, 2.0**-44):
            if reached == -UNKNOWN:
                # The start is far off for these rows.
                for number in range(size):
                    step[number] = coefficients[number]
            for number in range(size):
                step[number] = product(step[number], 0.5)
                coefficients[number] -= step[number]
            continue
        if gradient <= max_gradient * weight * weight:
            return score
        reached, longest, allowed = score, 0.0, 4.0
        solve(matrix, size, 0.0, step)
        for number in range(size):
            longest, allowed = max(longest, abs(step[number])), max(allowed, 2.0 * abs(coefficients[number]))
        for number in range(size):
            step[number] = product(step[number], min(allowed / longest, 1.0))
            coefficients[number] += step[number]
    return UNKNOWN


@device_function
def fit(model: Any, lines: Lines, rows: RowRange, coefficients: Pointer) -> float:
    ridges = local_square(0.0, model.penalties)
    for number in range(len(model.penalties)):
        ridges[number] = _RIDGE
    return maximise(model, lines, rows, ridges, 2 * _RIDGE * TOLERANCE, coefficients)
