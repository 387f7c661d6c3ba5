"""Maximises a likelihood over some of a node's rows by Newton's method, with SIMD across rows.

As in `criteria.linear`, splits are scored with a tiny ridge penalty in proportion to weight, so the penalty
adds up over rows. A perfectly separated group then has a finite optimum, and dividing a group cannot lower
its score. The ridge also lets the gradient bound a fit's distance from the optimum. A fit that does not come
within `TOLERANCE` of it scores `UNKNOWN`.
"""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, device_subroutine
from ..cpu.intrinsics import lane_indexes, load, repeated
from ..criteria.triangles import slot_at, solve
from ..shared.arithmetic import VECTOR, choose, lane_of, product
from ..shared.criteria import UNKNOWN
from ..shared.primitives import Pointer, local_matrix, lowest_bit, ptr_add
from .buffers import NodeBuffers, own_array

_RIDGE = 2.0**-26
# How far below its optimum a fit may end, for each unit of weight.
TOLERANCE = 2.0**-26
_MAX_STEPS = 200


class RowRange(NamedTuple):
    """The rows to fit: `start:stop`, or if `mask` is not 0, those of the levels in it.

    They are read from consecutive own arrays: weights, outcomes, exposures, then each regressor.
    """

    array: int  # the index of the weights' array
    start: int
    stop: int
    mask: int


@device_function
def _add_rows(model: Any, buffers: NodeBuffers, rows: RowRange, coefficients: Pointer, sums: Pointer) -> None:
    """Add rows `start:stop` to `sums`, lane by lane. `evaluate` gives the layout."""
    size, values = len(model.penalties), local_matrix(repeated(0.0), model.penalties)
    end = slot_at(size, size)
    for start in range(rows.start, rows.stop, VECTOR):
        first = ptr_add(own_array(buffers, rows.array), start)
        # Lanes past the end get zero weight, and a zero predictor so that they cannot overflow.
        is_inside, predictor = lane_indexes() < rows.stop - start, repeated(coefficients[0])
        values[0] = repeated(1.0)
        for index in range(1, size):
            values[index] = load(ptr_add(first, (2 + index) * buffers.capacity))
            predictor += product(values[index], coefficients[index])
        outcome, exposure = load(ptr_add(first, buffers.capacity)), load(ptr_add(first, 2 * buffers.capacity))
        weight, predictor = choose(is_inside, load(first), 0.0), choose(is_inside, predictor, 0.0)
        likelihood, expected, curvature = model.row_terms(predictor, outcome, exposure)
        residual, curvature = product(outcome - expected, weight), product(curvature, weight)
        sums[end], sums[end + 1] = sums[end] + product(likelihood, weight), sums[end + 1] + weight
        for row in range(size):
            sums[slot_at(size, row)] = sums[slot_at(size, row)] + product(residual, values[row])
            weighted = product(curvature, values[row])
            for column in range(row + 1):
                sums[slot_at(row, column)] = sums[slot_at(row, column)] + product(weighted, values[column])


@device_subroutine
def evaluate(model: Any, buffers: NodeBuffers, rows: RowRange, coefficients: Pointer, out: Pointer) -> None:
    """Write to `out` a Newton step's equations (see `triangles`), the log-likelihood, and the weight."""
    n_sums = slot_at(len(model.penalties), len(model.penalties)) + 2
    sums, mask, part = local_matrix(repeated(0.0), model.penalties), rows.mask, rows
    for slot in range(n_sums):
        sums[slot] = repeated(0.0)
    while True:
        if mask:
            position, mask = buffers.positions[lowest_bit(mask)], mask & (mask - 1)
            part = RowRange(rows.array, buffers.starts[position], buffers.starts[position + 1], 0)
        _add_rows(model, buffers, part, coefficients, sums)
        if not mask:
            break
    for slot in range(n_sums):
        out[slot] = 0.0
        for lane in range(VECTOR):
            out[slot] += lane_of(sums[slot], lane)


@device_subroutine
def maximise(
    model: Any, buffers: NodeBuffers, rows: RowRange, ridges: Pointer, limit: float, coefficients: Pointer
) -> float:
    """Update `coefficients` until the mean gradient's squared norm is at most `limit`.

    Returns the penalised log-likelihood, or `UNKNOWN`. A step that lowers it is halved.
    """
    size, matrix = len(model.penalties), local_matrix(0.0, model.penalties)
    end, step, reached = slot_at(size, size), local_matrix(0.0, model.penalties), -UNKNOWN
    for _ in range(_MAX_STEPS):
        evaluate(model, buffers, rows, coefficients, matrix)
        score, weight, gradient = matrix[end], matrix[end + 1], 0.0
        for index in range(size):
            ridge = product(ridges[index], weight)
            score -= product(0.5 * ridge * coefficients[index], coefficients[index])
            matrix[slot_at(index, index)] += ridge
            matrix[slot_at(size, index)] -= product(ridge, coefficients[index])
            gradient += product(matrix[slot_at(size, index)], matrix[slot_at(size, index)])
        if not score >= reached - product(abs(reached) + weight, 2.0**-44):
            if reached == -UNKNOWN:
                # The starting point has no usable score for these rows, so back off towards zero.
                for index in range(size):
                    step[index] = coefficients[index]
            for index in range(size):
                step[index] = product(step[index], 0.5)
                coefficients[index] -= step[index]
            continue
        if gradient <= limit * weight * weight:
            return score
        reached, longest, allowed = score, 0.0, 4.0
        solve(matrix, size, 0.0, step)
        for index in range(size):
            longest, allowed = max(longest, abs(step[index])), max(allowed, 2.0 * abs(coefficients[index]))
        for index in range(size):
            step[index] = product(step[index], min(allowed / longest, 1.0))
            coefficients[index] += step[index]
    return UNKNOWN


@device_function
def fit(model: Any, buffers: NodeBuffers, rows: RowRange, coefficients: Pointer) -> float:
    """Fit `coefficients` in place with the ridge that splits are scored by, and return the score."""
    ridges = local_matrix(0.0, model.penalties)
    for index in range(len(model.penalties)):
        ridges[index] = _RIDGE
    return maximise(model, buffers, rows, ridges, 2 * _RIDGE * TOLERANCE, coefficients)
