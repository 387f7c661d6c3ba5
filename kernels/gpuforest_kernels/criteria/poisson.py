"""The Poisson likelihood of counts, given their exposures."""

from typing import Any, NamedTuple

from .._numba.compiling import device_function
from ..shared.arithmetic import LN2, Real, choose, exponent_above, log2, product
from ..shared.casts import float64
from ..shared.criteria import Fraction, Group, Node, NodeInfo, criterion
from ..shared.fixed_point import Product, Scaling, are_constant, plain_sum, scaled
from ..shared.primitives import Pointer

# A row's inputs. CEILING is the row's own `count_score`: the most that it can add to a group's score.
COUNT, EXPOSURE, CEILING = range(3)


@device_function
def count_score(count: Real, exposure: Real) -> Real:
    """Return the log-likelihood at the best rate, in bits, without the terms that no split changes."""
    return product(count, log2(choose(count > 0.0, count / exposure, 1.0)))


@device_function
def rate_of(node: Node) -> float:
    """Return the node's count per unit of exposure."""
    ranges = node.info.ranges
    rate = node.total.at(1 + COUNT) / node.total.at(1 + EXPOSURE)
    return rate * scaled(ranges, EXPOSURE).scale / scaled(ranges, COUNT).scale


@criterion
class Poisson(NamedTuple):
    """The criterion "poisson". The moments are the count and the exposure, and a leaf holds their ratio."""

    fixed_labels: tuple[int]

    def n_inputs(self) -> int:
        return CEILING + 1

    def n_moments(self) -> int:
        return 2

    def quantizer(self, scaling: Scaling, ranges: Pointer, moment: int) -> Product:
        return plain_sum(scaling, ranges, moment, CEILING)

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        return count_score(group.at(1 + COUNT), group.at(1 + EXPOSURE)), 1.0

    def loss(self, score: float, info: NodeInfo) -> float:
        """Return half the node's deviance."""
        if info.totals[1 + COUNT] == 0.0:
            return 0.0
        scale = scaled(info.ranges, COUNT).scale
        ceiling = product(float64(info.squares), scale / scaled(info.ranges, CEILING).scale)
        shift = exponent_above(scale) - exponent_above(scaled(info.ranges, EXPOSURE).scale)
        return max(ceiling + product(info.totals[1 + COUNT], shift) - score, 0.0)

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        return loss * LN2 / info.scaling.unit / scaled(info.ranges, COUNT).scale

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        return product(abs(score) + loss + info.totals[1 + COUNT], 2.0**-40)

    def is_settled(self, node: Node) -> bool:
        return node.loss <= node.slack or are_constant(node.info.ranges, EXPOSURE + 1)

    def min_total(self) -> float:
        # A child with no count would predict a rate of 0, and so an infinite deviance for any event.
        return 1.0

    def restrict(self, is_legal: Any, score: Real, left: Group, right: Group, limits: Any) -> Any:
        return is_legal & (limits.total <= left.at(1 + COUNT)) & (limits.total <= right.at(1 + COUNT))

    def mean(self, group: Group, info: NodeInfo) -> float:
        return group.at(1 + COUNT) / group.at(1 + EXPOSURE)

    def write_values(self, node: Node, values: Pointer) -> None:
        values[0] = rate_of(node)
