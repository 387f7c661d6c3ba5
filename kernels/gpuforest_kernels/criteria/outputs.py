"""Squared error, summed over several outputs."""

from typing import NamedTuple

from .._numba.compiling import device_function
from ..shared.arithmetic import product
from ..shared.casts import float64
from ..shared.criteria import Fraction, Group, Node, NodeInfo, criterion
from ..shared.fixed_point import InputReader, Product, Scaling, are_constant, centred, constant, range_of
from ..shared.primitives import Pointer


@device_function
def _common_scale(ranges: Pointer, n_outputs: int) -> float:
    """Return the scale of the output with the widest range in the node."""
    scale = centred(ranges, 0).scale
    for output in range(1, n_outputs):
        scale = min(scale, centred(ranges, output).scale)
    return scale


@criterion
class ManyOutputs(NamedTuple):
    """Multi-output squared error.

    Each output is summed on its own scale, so that its mean keeps all its digits. Its factor converts that
    sum to the common scale, which is stored as the last factor.
    """

    fixed_labels: tuple[int]
    n_outputs: int

    def n_inputs(self) -> int:
        return self.n_outputs

    def n_moments(self) -> int:
        return self.n_outputs

    def n_factors(self) -> int:
        return self.n_outputs + 1

    def quantizer(self, scaling: Scaling, ranges: Pointer, moment: int) -> Product:
        own = centred(ranges, moment)
        common = InputReader(moment, own.centre, _common_scale(ranges, self.n_outputs), 0.0)
        return Product(own, constant(1.0), common, common, scaling.unit, 0.0, 0)

    def write_factors(self, info: NodeInfo) -> None:
        info.factors[self.n_outputs] = common = _common_scale(info.ranges, self.n_outputs)
        for output in range(self.n_outputs):
            info.factors[output] = common / centred(info.ranges, output).scale

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        weight = group.at(0)
        squares = weight - weight
        for output in range(self.n_outputs):
            total = product(group.at(1 + output), info.factors[output])
            squares += product(total, total)
        return squares, weight

    def loss(self, score: float, info: NodeInfo) -> float:
        return max(product(float64(info.squares), info.scaling.unit) - score, 0.0)

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        common, unit = info.factors[self.n_outputs], info.scaling.unit
        return loss / (unit * unit) / common / common / self.n_outputs

    def is_settled(self, node: Node) -> bool:
        return are_constant(node.info.ranges, self.n_outputs)

    def sorts_exactly(self, n_labels: int) -> bool:
        return False

    def n_coordinates(self, info: NodeInfo) -> int:
        return self.n_outputs

    def coordinate(self, group: Group, info: NodeInfo, index: int) -> float:
        return product(group.at(1 + index), info.factors[index])

    def write_values(self, node: Node, values: Pointer) -> None:
        for output in range(self.n_outputs):
            reading = centred(node.info.ranges, output)
            mean = node.total.at(1 + output) / node.weight / node.info.scaling.unit
            low, high = range_of(node.info.ranges, output)
            values[output] = min(max(reading.centre + mean / reading.scale, low), high) + 0.0
