"""Logistic and survival leaves without regressors. A lone intercept can be fitted from a group's sums."""

from typing import NamedTuple

from ..shared.arithmetic import LN2, log, product
from ..shared.criteria import Fraction, Group, Node, NodeInfo, criterion, times_log
from ..shared.fixed_point import InputReader, Product, Scaling, are_constant, constant
from ..shared.primitives import Pointer
from .poisson import Poisson, rate_of

# A floor on a leaf's share or rate, which keeps its intercept finite.
_MIN_RATE = 2.0**-40


@criterion
class Bernoulli(NamedTuple):
    """Log loss for a 0 or 1 input. The one moment is the weight of the 1s, and a leaf holds the log odds."""

    fixed_labels: tuple[int]
    penalty: float  # pseudo-count: a leaf adds this many rows of each outcome

    def n_inputs(self) -> int:
        return 1

    def n_moments(self) -> int:
        return 1

    def quantizer(self, scaling: Scaling, ranges: Pointer, moment: int) -> Product:
        return Product(
            InputReader(0, 0.0, 1.0, 0.0), constant(1.0), constant(0.0), constant(0.0), 1.0, 0.0, 0
        )

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        weight, ones = group.at(0), group.at(1)
        return times_log(ones) + times_log(weight - ones) - times_log(weight), 1.0

    def loss(self, score: float, info: NodeInfo) -> float:
        return max(0.0 - score, 0.0)  # not -0.0, which devices would order differently

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        return loss * LN2

    def is_settled(self, node: Node) -> bool:
        return are_constant(node.info.ranges, 1)

    def write_values(self, node: Node, values: Pointer) -> None:
        prior = product(max(self.penalty / node.info.draws, _MIN_RATE), node.weight)
        values[0] = log((node.total.at(1) + prior) / (node.weight - node.total.at(1) + prior))


@criterion
class Hazard(Poisson):
    """Survival as Poisson counts of events over the baseline cumulative hazard. A leaf holds the log risk."""

    why_not_streamed = "a survival tree needs the baseline hazard of its own sample"

    def write_values(self, node: Node, values: Pointer) -> None:
        values[0] = log(max(rate_of(node), _MIN_RATE))
