"""Least squares on a few regressors, from pooled X'X and X'y.

Number the variables 0 for the constant, 1 to p for the regressors, and p + 1 for the target. A group is the
lower triangle of their products, row by row, less the target's square, which only the node needs.

Splits are scored with a tiny ridge in proportion to a group's weight. That is the unpenalised optimum of a
loss that each row carries with it, so dividing a group cannot lower the score, and ψ is a true bound. It also
keeps every pivot positive, whatever is collinear. Leaves are fitted without it.
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from ..shared.arithmetic import product
from ..shared.casts import float64, int64
from ..shared.criteria import Fraction, Group, Node, NodeInfo, criterion
from ..shared.fixed_point import Frame, Product, Reading, are_constant, centred, constant
from ..shared.node_stats import StatsGroup
from ..shared.primitives import Pointer, local_square
from .triangles import eliminate, restore_units, slot_at, solve

# Of the square of a regressor's half range in the node.
_RIDGE = 2.0**-30


@device_function
def _variable(ranges: Pointer, number: int, size: int) -> Reading:
    """A row's inputs are its target, then its regressors."""
    return centred(ranges, number % size) if number else constant(1.0)


@device_function
def _rounding_guard(size: int) -> int:
    """On the diagonal, this outweighs the rounding of all a row's products."""
    return 3 * size


@device_function
def _load(group: Group, info: NodeInfo, size: int, matrix: Pointer) -> None:
    matrix[0] = group.at(0) * info.frame.unit
    for slot in range(1, slot_at(size, size)):
        matrix[slot] = group.at(slot)


@criterion
class Linear(NamedTuple):
    """The factors are the node's own coefficients."""

    fixed_labels: tuple[int]
    # In a leaf, what the square of each coefficient costs beside one row's squared error. The first is 0.
    penalties: tuple[float, ...]

    def n_inputs(self) -> int:
        return len(self.penalties)

    def n_moments(self) -> int:
        return slot_at(len(self.penalties), len(self.penalties)) - 1

    def n_factors(self) -> int:
        return len(self.penalties)

    def term(self, frame: Frame, ranges: Pointer, moment: int) -> Product:
        size, row = len(self.penalties), int64(1)
        while slot_at(row + 1, 0) <= moment + 1:
            row += 1
        column = moment + 1 - slot_at(row, 0)
        target, on_diagonal = centred(ranges, 0), row == column
        return Product(
            _variable(ranges, row, size),
            _variable(ranges, column, size),
            target,
            target if moment == 0 else constant(0.0),
            frame.unit,
            _RIDGE * on_diagonal,
            _rounding_guard(size) * on_diagonal,
        )

    def write_factors(self, info: NodeInfo) -> None:
        matrix = local_square(info.weight, self.penalties)
        _load(StatsGroup(info.totals, 1), info, len(self.penalties), matrix)
        solve(matrix, len(self.penalties), 0.0, info.factors)

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        size, matrix = len(self.penalties), local_square(group.at(0), self.penalties)
        _load(group, info, size, matrix)
        explained = eliminate(matrix, size, 0, 1.0 / matrix[0])
        for pivot in range(1, size):
            explained += eliminate(matrix, size, pivot, 1.0 / matrix[slot_at(pivot, pivot)])
        return explained, 1.0

    def loss(self, score: float, info: NodeInfo) -> float:
        return max(float64(info.squares) - score, 0.0)

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        scale = centred(info.ranges, 0).scale
        return loss / info.frame.unit / scale / scale

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        """The ridge bounds the condition number, and so the rounding."""
        return product(score + loss, (len(self.penalties) + 1) ** 2 * 2.0**-52 / _RIDGE)

    def is_settled(self, node: Node) -> bool:
        total = node.total.at(slot_at(len(self.penalties), 0))
        spread = float64(node.info.squares) - total * total / (node.weight * node.info.frame.unit)
        return are_constant(node.info.ranges, 1) or node.loss <= 64 * _RIDGE * spread

    def sorts_exactly(self, n_labels: int) -> bool:
        return len(self.penalties) == 1

    def n_coordinates(self, info: NodeInfo) -> int:
        return len(self.penalties)

    def coordinate(self, group: Group, info: NodeInfo, index: int) -> float:
        """The way in which the group pulls a coefficient from the node's."""
        pull = group.at(slot_at(len(self.penalties), index))
        for other in range(len(self.penalties)):
            slot = slot_at(max(index, other), min(index, other))
            pull -= product(group.at(slot) * (1.0 if slot else info.frame.unit), info.factors[other])
        return pull

    def write_values(self, node: Node, values: Pointer) -> None:
        size, info, matrix = len(self.penalties), node.info, local_square(node.weight, self.penalties)
        _load(node.total, info, size, matrix)
        for number in range(1, size):
            scale = centred(info.ranges, number).scale
            penalty = product(self.penalties[number] * scale, scale) / info.draws
            matrix[slot_at(number, number)] += product(penalty - _RIDGE, matrix[0])
        solve(matrix, size, product(64 * _rounding_guard(size), info.draws) + matrix[0] / 2.0**40, values)
        target = centred(info.ranges, 0)
        for number in range(size):
            values[number] /= target.scale
        values[0] += target.centre
        restore_units(info.ranges, 0, size, values)
