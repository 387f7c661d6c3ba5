"""Linear model trees: least squares on a few regressors, from each group's sums X'X and X'y.

Variable 0 is the constant, 1 to p are the regressors, and p + 1 is the target. A group holds the lower
triangle of their products (see `triangles`), without the target's square, which only the node needs.

Splits are scored with a tiny ridge penalty in proportion to a group's weight. The penalty then adds up over
rows like any loss, so dividing a group cannot lower the score, and ψ is a true bound. It also keeps every
pivot positive when regressors are collinear. Leaves are fitted without it.
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from ..shared.arithmetic import product
from ..shared.casts import float64, int64
from ..shared.criteria import Fraction, Group, Node, NodeInfo, criterion
from ..shared.fixed_point import InputReader, Product, Scaling, are_constant, centred, constant
from ..shared.node_stats import StatsGroup
from ..shared.primitives import Pointer, local_matrix
from .triangles import eliminate, restore_units, slot_at, solve

# Relative to the square of half a regressor's range in the node.
_RIDGE = 2.0**-30


@device_function
def _variable(ranges: Pointer, index: int, size: int) -> InputReader:
    """Return how to read a variable from a row's inputs, which are its target, then its regressors."""
    return centred(ranges, index % size) if index else constant(1.0)


@device_function
def _rounding_guard(size: int) -> int:
    """Return what each row adds to the diagonal to outweigh the rounding of all its products."""
    return 3 * size


@device_function
def _load(group: Group, info: NodeInfo, size: int, matrix: Pointer) -> None:
    """Copy a group's normal equations to `matrix`."""
    matrix[0] = group.at(0) * info.scaling.unit
    for slot in range(1, slot_at(size, size)):
        matrix[slot] = group.at(slot)


@criterion
class Linear(NamedTuple):
    """A score is the sum of squares that a group's fit explains. The factors are the node's coefficients."""

    fixed_labels: tuple[int]
    # A leaf minimises its summed squared error, plus each of these times its coefficient squared.
    # The first, for the intercept, is 0.
    penalties: tuple[float, ...]

    def n_inputs(self) -> int:
        return len(self.penalties)

    def n_moments(self) -> int:
        return slot_at(len(self.penalties), len(self.penalties)) - 1

    def n_factors(self) -> int:
        return len(self.penalties)

    def quantizer(self, scaling: Scaling, ranges: Pointer, moment: int) -> Product:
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
            scaling.unit,
            _RIDGE * on_diagonal,
            _rounding_guard(size) * on_diagonal,
        )

    def write_factors(self, info: NodeInfo) -> None:
        matrix = local_matrix(info.weight, self.penalties)
        _load(StatsGroup(info.totals, 1), info, len(self.penalties), matrix)
        solve(matrix, len(self.penalties), 0.0, info.factors)

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        size, matrix = len(self.penalties), local_matrix(group.at(0), self.penalties)
        _load(group, info, size, matrix)
        explained = eliminate(matrix, size, 0, 1.0 / matrix[0])
        for pivot in range(1, size):
            explained += eliminate(matrix, size, pivot, 1.0 / matrix[slot_at(pivot, pivot)])
        return explained, 1.0

    def loss(self, score: float, info: NodeInfo) -> float:
        return max(float64(info.squares) - score, 0.0)

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        scale = centred(info.ranges, 0).scale
        return loss / info.scaling.unit / scale / scale

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        # The ridge bounds the condition number, and so the rounding error.
        return product(score + loss, (len(self.penalties) + 1) ** 2 * 2.0**-52 / _RIDGE)

    def is_settled(self, node: Node) -> bool:
        total = node.total.at(slot_at(len(self.penalties), 0))
        spread = float64(node.info.squares) - total * total / (node.weight * node.info.scaling.unit)
        return are_constant(node.info.ranges, 1) or node.loss <= 64 * _RIDGE * spread

    def sorts_exactly(self, n_labels: int) -> bool:
        return len(self.penalties) == 1

    def n_coordinates(self, info: NodeInfo) -> int:
        return len(self.penalties)

    def coordinate(self, group: Group, info: NodeInfo, index: int) -> float:
        """Return the group's gradient for one coefficient, at the node's coefficients."""
        gradient = group.at(slot_at(len(self.penalties), index))
        for other in range(len(self.penalties)):
            slot = slot_at(max(index, other), min(index, other))
            gradient -= product(group.at(slot) * (1.0 if slot else info.scaling.unit), info.factors[other])
        return gradient

    def write_values(self, node: Node, values: Pointer) -> None:
        size, info, matrix = len(self.penalties), node.info, local_matrix(node.weight, self.penalties)
        _load(node.total, info, size, matrix)
        for index in range(1, size):
            scale = centred(info.ranges, index).scale
            penalty = product(self.penalties[index] * scale, scale) / info.draws
            matrix[slot_at(index, index)] += product(penalty - _RIDGE, matrix[0])
        solve(matrix, size, product(64 * _rounding_guard(size), info.draws) + matrix[0] / 2.0**40, values)
        target = centred(info.ranges, 0)
        for index in range(size):
            values[index] /= target.scale
        values[0] += target.centre
        restore_units(info.ranges, 0, size, values)
