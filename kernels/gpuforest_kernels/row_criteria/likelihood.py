"""Model trees with regressors: logistic regression, and proportional hazards as a Poisson likelihood.

A row's inputs are its outcome, its exposure, then its regressors. `newton` fits a model to each group.
"""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, device_subroutine
from ..criteria.triangles import restore_units, slot_at
from ..shared.arithmetic import Real, choose, fmax, log, product
from ..shared.criteria import UNKNOWN, Group, Node, NodeInfo, criterion
from ..shared.cuts import BestSplit, best_of, no_split
from ..shared.exponential import bounded_exp
from ..shared.fixed_point import are_constant, centred
from ..shared.params import KernelParams, NodeRows, inputs_of
from ..shared.primitives import Pointer, local_matrix
from ..shared.workspace import StatsTable, slot_array
from .base import RowCriterion
from .buffers import COORDINATES, EVENTS, MASKED_LEVELS, OWN_SCORE, NodeBuffers, buffers_of, own_array
from .newton import TOLERANCE, RowRange, evaluate, fit, maximise

OUTCOME, EXPOSURE = 0, 1
_MIN_LEAF_RIDGE = 2.0**-44
# Every cut at this spacing is fitted, and bounds the cuts next to it.
_STRIDE = 12
# In a smaller node, a bound costs as much as the fits that it saves.
_MIN_BOUNDED_ROWS = 400
# The criterion's own arrays: the scores of each cut's two sides, then two copies of the rows (see
# `RowRange`), the first in the order of `sorted_rows` and the second in the node's order.
_LEFT, _RIGHT, _SORTED = range(3)


@device_subroutine
def _score_of(model: Any, buffers: NodeBuffers, rows: RowRange) -> float:
    """Fit `rows` and return their score.

    Every fit starts from the node's coefficients, so that no score depends on which fits were skipped.
    """
    coefficients = local_matrix(0.0, model.penalties)
    for index in range(len(model.penalties)):
        coefficients[index] = buffers.values[index]
    return fit(model, buffers, rows, coefficients)


@device_function
def _rows_at(buffers: NodeBuffers, first: int, stop: int) -> RowRange:
    """Return the rows of the buckets at positions `first:stop`."""
    return RowRange(_SORTED, buffers.starts[first], buffers.starts[stop], 0)


@device_function
def _whole_node(model: Any, buffers: NodeBuffers) -> RowRange:
    return RowRange(_SORTED + 2 + len(model.penalties), 0, buffers.n_rows[0], 0)


@device_function
def _try_cut(model: Any, buffers: NodeBuffers, cut: int, best: BestSplit) -> BestSplit:
    """Fit both sides of the cut after position `cut`, and return the better of that cut and `best`."""
    left = _score_of(model, buffers, _rows_at(buffers, 0, cut + 1))
    right = _score_of(model, buffers, _rows_at(buffers, cut + 1, buffers.n_buckets[0]))
    own_array(buffers, _LEFT)[cut], own_array(buffers, _RIGHT)[cut] = left, right
    return best_of(best, BestSplit(left + right, cut)) if left + right < UNKNOWN / 2 else best


class _Fields(NamedTuple):
    fixed_labels: tuple[int]
    capacity: int
    # A leaf maximises its summed log-likelihood, less each of these times half its coefficient squared.
    penalties: tuple[float, ...]


@criterion
class Logistic(RowCriterion, _Fields):
    """Logistic regression in each leaf. A group's score is its maximised log-likelihood."""

    def row_terms(self, predictor: Real, outcome: Real, exposure: Real) -> tuple[Real, Real, Real]:
        """Return a row's log-likelihood, and the mean and variance of its outcome, at a linear predictor."""
        odds = bounded_exp(0.0 - fmax(predictor, 0.0 - predictor))
        likelier = 1.0 / (odds + 1.0)
        likelihood = product(outcome, predictor) - fmax(predictor, 0.0) + log(likelier)
        other = product(odds, likelier)
        return likelihood, choose(predictor > 0.0, likelier, other), product(other, likelier)

    def max_likelihood(self, outcome: float, exposure: float) -> float:
        """Return the highest log-likelihood that a row can have."""
        return 0.0

    def is_settled(self, node: Node) -> bool:
        return are_constant(node.info.ranges, 1) or not node.loss > 64 * node.slack

    def n_inputs(self) -> int:
        return len(self.penalties) + 1

    def n_moments(self) -> int:
        return COORDINATES - 1 + len(self.penalties)

    def n_own_arrays(self) -> int:
        return _SORTED + 2 * (2 + len(self.penalties))

    def begin_node(self, params: KernelParams, rows: NodeRows, buffers: NodeBuffers) -> tuple[float, float]:
        whole, ceiling = _whole_node(self, buffers), 0.0
        for row in range(rows.n):
            inputs = inputs_of(params, rows.entries[row])
            own_array(buffers, whole.array)[row] = buffers.weights[row]
            own_array(buffers, whole.array + 1)[row] = inputs[OUTCOME]
            own_array(buffers, whole.array + 2)[row] = inputs[EXPOSURE]
            ceiling += product(self.max_likelihood(inputs[OUTCOME], inputs[EXPOSURE]), buffers.weights[row])
        for index in range(1, len(self.penalties)):
            regressor = centred(buffers.ranges, EXPOSURE + index)
            out = own_array(buffers, whole.array + 2 + index)
            for row in range(rows.n):
                value = inputs_of(params, rows.entries[row])[regressor.input]
                out[row] = (value - regressor.centre) * regressor.scale
        for index in range(len(self.penalties)):
            buffers.values[index] = 0.0
        score = fit(self, buffers, whole, buffers.values)
        return score, max(ceiling - score, 0.0)

    def after_sort(self, buffers: NodeBuffers) -> None:
        for array in range(2 + len(self.penalties)):
            source = own_array(buffers, _whole_node(self, buffers).array + array)
            out = own_array(buffers, _SORTED + array)
            for index in range(buffers.n_rows[0]):
                out[index] = source[buffers.sorted_rows[index]]

    def best_prefix(
        self, buffers: NodeBuffers, first: int, last: int, floor: float, slack: float
    ) -> BestSplit:
        """Fit every `_STRIDE`th cut, then each cut between two of those unless its bound rules it out.

        The bound ψ divides the rows in four: the outer groups are scored already, and the inner are small.
        """
        best = _try_cut(self, buffers, first, no_split())
        for low in range(first, last, _STRIDE):
            best = _try_cut(self, buffers, min(low + _STRIDE, last), best)
        for low in range(first, last, _STRIDE):
            high = min(low + _STRIDE, last)
            outer = own_array(buffers, _LEFT)[low] + own_array(buffers, _RIGHT)[high]
            for cut in range(low + 1, high):
                if slack < UNKNOWN and buffers.n_rows[0] >= _MIN_BOUNDED_ROWS:
                    inner = _score_of(self, buffers, _rows_at(buffers, low + 1, cut + 1))
                    inner += _score_of(self, buffers, _rows_at(buffers, cut + 1, high + 1))
                    if outer + inner + slack < max(best.score, floor):
                        continue
                best = _try_cut(self, buffers, cut, best)
        return best

    def describe_levels(self, buffers: NodeBuffers, levels: StatsTable) -> None:
        """Write each level's gradient at the node's coefficients as its coordinates."""
        size, sums = len(self.penalties), local_matrix(0.0, self.penalties)
        for level in range(buffers.n_buckets[0]):
            rows = _rows_at(buffers, level, level + 1)
            if buffers.n_buckets[0] > MASKED_LEVELS:
                slot_array(levels, OWN_SCORE)[level] = _score_of(self, buffers, rows)
            evaluate(self, buffers, rows, buffers.values, sums)
            for index in range(size):
                slot_array(levels, COORDINATES + index)[level] = sums[slot_at(size, index)]

    def score_levels(self, buffers: NodeBuffers, mask: int) -> float:
        return _score_of(self, buffers, RowRange(_SORTED, 0, 0, mask))

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        return product(info.weight, 2 * TOLERANCE) + product(abs(score), 2.0**-34)

    def restrict(self, is_legal: Any, score: Real, left: Group, right: Group, limits: Any) -> Any:
        return is_legal and score < UNKNOWN / 2 and limits.total <= min(left.at(EVENTS), right.at(EVENTS))

    def n_coordinates(self, info: NodeInfo) -> int:
        return len(self.penalties)

    def coordinate(self, group: Group, info: NodeInfo, index: int) -> float:
        return group.at(COORDINATES + index)

    def write_values(self, node: Node, values: Pointer) -> None:
        buffers, ridges = buffers_of(self, node.info), local_matrix(0.0, self.penalties)
        for index in range(len(self.penalties)):
            scale = centred(buffers.ranges, EXPOSURE + index).scale if index else 1.0
            penalty = product(self.penalties[index] * scale, scale) / node.info.draws
            # The upper limit is for a constant regressor, whose scale is enormous.
            ridges[index] = min(max(penalty, _MIN_LEAF_RIDGE), 2.0**200)
            values[index] = 0.0
        maximise(self, buffers, _whole_node(self, buffers), ridges, 2.0**-76, values)
        restore_units(buffers.ranges, EXPOSURE, len(self.penalties), values)


@criterion
class ProportionalHazards(Logistic):
    """Survival regression in each leaf. The outcome is the event flag; the exposure, the baseline hazard."""

    def row_terms(self, predictor: Real, outcome: Real, exposure: Real) -> tuple[Real, Real, Real]:
        expected = product(exposure, bounded_exp(predictor))
        return product(outcome, predictor) - expected, expected, expected

    def max_likelihood(self, outcome: float, exposure: float) -> float:
        return -1.0 - log(exposure) if outcome else 0.0

    def min_total(self) -> float:
        return 1.0

    def is_settled(self, node: Node) -> bool:
        return node.total.at(EVENTS) < 2.0 or not node.loss > 64 * node.slack
