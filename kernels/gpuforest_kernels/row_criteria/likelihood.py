"""Logistic regression, and proportional hazards as a Poisson likelihood.

A row's inputs are its outcome, its exposure, then its regressors. `newton` fits each group.
"""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, device_subroutine
from ..criteria.triangles import restore_units, slot_at
from ..shared.arithmetic import Real, choose, greater, log, product
from ..shared.criteria import UNKNOWN, Fraction, Group, Node, NodeInfo, criterion
from ..shared.cuts import BestSplit, better, no_split
from ..shared.exponential import bounded_exp
from ..shared.fixed_point import are_constant, centred
from ..shared.params import KernelParams, NodeRows, inputs_of
from ..shared.primitives import Pointer, local_square, shifted
from ..shared.workspace import StatsTable, slot_array
from .buffers import (
    COORDINATES,
    CPU_ONLY,
    EVENTS,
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
from .newton import TOLERANCE, RowRange, evaluate, fit, maximise
from .thread import PassThread

OUTCOME, EXPOSURE = 0, 1
_LEAF_RIDGE = 2.0**-44
_STRIDE = 12
# In a smaller node, a bound costs as much as the fits that it saves.
_MIN_BOUNDED_ROWS = 400
# Lines: the scores of each cut's sides; the weights and inputs in the order of the sequence; then the same
# in the node's order.
_LEFT, _RIGHT, _ORDERED = range(3)


@device_subroutine
def _score_of(model: Any, lines: Lines, rows: RowRange) -> float:
    """Every fit starts from the node's, so that a score does not depend on which others were skipped."""
    coefficients = local_square(0.0, model.penalties)
    for number in range(len(model.penalties)):
        coefficients[number] = lines.node[NODE_VALUES + number]
    return fit(model, lines, rows, coefficients)


@device_function
def _positions(lines: Lines, first: int, stop: int) -> RowRange:
    return RowRange(_ORDERED, lines.starts[first], lines.starts[stop], 0)


@device_function
def _whole_node(model: Any, lines: Lines) -> RowRange:
    return RowRange(_ORDERED + 2 + len(model.penalties), 0, lines.sizes[N_ROWS], 0)


@device_function
def _try_cut(model: Any, lines: Lines, cut: int, best: BestSplit) -> BestSplit:
    left = _score_of(model, lines, _positions(lines, 0, cut + 1))
    right = _score_of(model, lines, _positions(lines, cut + 1, lines.sizes[N_PLACES]))
    own_line(lines, _LEFT)[cut], own_line(lines, _RIGHT)[cut] = left, right
    return better(best, BestSplit(left + right, cut)) if left + right < UNKNOWN / 2 else best


class _Fields(NamedTuple):
    fixed_labels: tuple[int]
    room: int
    # In a leaf, what half the square of each coefficient costs beside one row's log-likelihood.
    penalties: tuple[float, ...]


@criterion
class Logistic(_Fields):
    thread_class = PassThread
    why_cpu_only = why_not_streamed = CPU_ONLY

    def at_point(self, predictor: Real, outcome: Real, exposure: Real) -> tuple[Real, Real, Real]:
        """A row's log-likelihood, and the mean and the variance of its outcome."""
        odds = bounded_exp(0.0 - greater(predictor, 0.0 - predictor))
        likelier = 1.0 / (odds + 1.0)
        likelihood = product(outcome, predictor) - greater(predictor, 0.0) + log(likelier)
        other = product(odds, likelier)
        return likelihood, choose(predictor > 0.0, likelier, other), product(other, likelier)

    def ceiling(self, outcome: float, exposure: float) -> float:
        """The highest log-likelihood that a row can have."""
        return 0.0

    def is_settled(self, node: Node) -> bool:
        return are_constant(node.info.ranges, 1) or not node.loss > 64 * node.slack

    def n_inputs(self) -> int:
        return len(self.penalties) + 1

    def n_moments(self) -> int:
        return COORDINATES - 1 + len(self.penalties)

    def n_factors(self) -> int:
        return count_words(self.room, _ORDERED + 2 * (2 + len(self.penalties)))

    def sort_entries(self, params: KernelParams, rows: NodeRows) -> None:
        pass

    def begin_node(self, params: KernelParams, rows: NodeRows, lines: Lines) -> None:
        whole, coefficients, ceiling = _whole_node(self, lines), shifted(lines.node, NODE_VALUES), 0.0
        for row in range(rows.n):
            inputs = inputs_of(params, rows.entries[row])
            own_line(lines, whole.line)[row] = lines.weights[row]
            own_line(lines, whole.line + 1)[row] = inputs[OUTCOME]
            own_line(lines, whole.line + 2)[row] = inputs[EXPOSURE]
            ceiling += product(self.ceiling(inputs[OUTCOME], inputs[EXPOSURE]), lines.weights[row])
        for number in range(1, len(self.penalties)):
            regressor, out = (
                centred(lines.ranges, EXPOSURE + number),
                own_line(lines, whole.line + 2 + number),
            )
            for row in range(rows.n):
                out[row] = (
                    inputs_of(params, rows.entries[row])[regressor.input] - regressor.centre
                ) * regressor.scale
        for number in range(len(self.penalties)):
            coefficients[number] = 0.0
        lines.node[NODE_SCORE] = fit(self, lines, whole, coefficients)
        lines.node[NODE_LOSS] = max(ceiling - lines.node[NODE_SCORE], 0.0)

    def take_sequence(self, lines: Lines) -> None:
        for number in range(2 + len(self.penalties)):
            source, out = (
                own_line(lines, _whole_node(self, lines).line + number),
                own_line(lines, _ORDERED + number),
            )
            for index in range(lines.sizes[N_ROWS]):
                out[index] = source[lines.sequence[index]]

    def best_prefix(self, lines: Lines, first: int, last: int, floor: float, slack: float) -> BestSplit:
        """Scores every few cuts. A cut between two of those is bounded by ψ of four groups: the outer two
        are scored already, and the inner two are small."""
        best = _try_cut(self, lines, first, no_split())
        for low in range(first, last, _STRIDE):
            best = _try_cut(self, lines, min(low + _STRIDE, last), best)
        for low in range(first, last, _STRIDE):
            high = min(low + _STRIDE, last)
            outer = own_line(lines, _LEFT)[low] + own_line(lines, _RIGHT)[high]
            for cut in range(low + 1, high):
                if slack < UNKNOWN and lines.sizes[N_ROWS] >= _MIN_BOUNDED_ROWS:
                    inner = _score_of(self, lines, _positions(lines, low + 1, cut + 1))
                    inner += _score_of(self, lines, _positions(lines, cut + 1, high + 1))
                    if outer + inner + slack < max(best.score, floor):
                        continue
                best = _try_cut(self, lines, cut, best)
        return best

    def describe_places(self, lines: Lines, levels: StatsTable) -> None:
        """A level's coordinates are its gradient at the node's coefficients."""
        size, sums = len(self.penalties), local_square(0.0, self.penalties)
        for level in range(lines.sizes[N_PLACES]):
            rows = _positions(lines, level, level + 1)
            if lines.sizes[N_PLACES] > MASKED_LEVELS:
                slot_array(levels, OWN_SCORE)[level] = _score_of(self, lines, rows)
            evaluate(self, lines, rows, shifted(lines.node, NODE_VALUES), sums)
            for number in range(size):
                slot_array(levels, COORDINATES + number)[level] = sums[slot_at(size, number)]

    def index_places(self, lines: Lines) -> None:
        pass

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        lines = lines_of(self, info)
        if group.at(LEVELS) == 0.0:
            return lines.node[NODE_SCORE], 1.0
        if lines.sizes[N_PLACES] > MASKED_LEVELS:
            return own_score(group), 1.0
        return _score_of(self, lines, RowRange(_ORDERED, 0, 0, mask_of(group, lines))), 1.0

    def loss(self, score: float, info: NodeInfo) -> float:
        return lines_of(self, info).node[NODE_LOSS]

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        return product(info.weight, 2 * TOLERANCE) + product(abs(score), 2.0**-34)

    def restrict(self, is_legal: Any, score: Real, left: Group, right: Group, limits: Any) -> Any:
        return is_legal and score < UNKNOWN / 2 and limits.total <= min(left.at(EVENTS), right.at(EVENTS))

    def sorts_exactly(self, n_labels: int) -> bool:
        return False

    def n_coordinates(self, info: NodeInfo) -> int:
        return len(self.penalties)

    def coordinate(self, group: Group, info: NodeInfo, index: int) -> float:
        return group.at(COORDINATES + index)

    def write_values(self, node: Node, values: Pointer) -> None:
        lines, ridges = lines_of(self, node.info), local_square(0.0, self.penalties)
        for number in range(len(self.penalties)):
            scale = centred(lines.ranges, EXPOSURE + number).scale if number else 1.0
            penalty = product(self.penalties[number] * scale, scale) / node.info.draws
            # A constant regressor has an enormous scale.
            ridges[number] = min(max(penalty, _LEAF_RIDGE), 2.0**200)
            values[number] = 0.0
        maximise(self, lines, _whole_node(self, lines), ridges, 2.0**-76, values)
        restore_units(lines.ranges, EXPOSURE, len(self.penalties), values)


@criterion
class ProportionalHazards(Logistic):
    """The outcome is an event, and the exposure is the baseline's cumulative hazard."""

    def at_point(self, predictor: Real, outcome: Real, exposure: Real) -> tuple[Real, Real, Real]:
        expected = product(exposure, bounded_exp(predictor))
        return product(outcome, predictor) - expected, expected, expected

    def ceiling(self, outcome: float, exposure: float) -> float:
        return -1.0 - log(exposure) if outcome else 0.0

    def min_total(self) -> float:
        return 1.0

    def is_settled(self, node: Node) -> bool:
        return node.total.at(EVENTS) < 2.0 or not node.loss > 64 * node.slack
