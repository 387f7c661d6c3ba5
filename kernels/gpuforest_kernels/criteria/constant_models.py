"""Logistic and survival models that have only an intercept, which pooled statistics can fit."""

import math
from typing import NamedTuple

from ..shared.arithmetic import log, product
from ..shared.criteria import Fraction, Group, Node, NodeInfo, criterion, times_log
from ..shared.fixed_point import Frame, Product, Reading, are_constant, constant
from ..shared.primitives import Pointer
from .poisson import Poisson, rate_of

_LN2 = math.log(2)
# The share of a leaf that keeps its intercept finite.
_LEAST = 2.0**-40


@criterion
class Bernoulli(NamedTuple):
    """The moment is the weight of the rows whose input is 1."""

    fixed_labels: tuple[int]
    penalty: float  # a leaf counts this many more rows of each outcome

    def n_inputs(self) -> int:
        return 1

    def n_moments(self) -> int:
        return 1

    def term(self, frame: Frame, ranges: Pointer, moment: int) -> Product:
        return Product(Reading(0, 0.0, 1.0, 0.0), constant(1.0), constant(0.0), constant(0.0), 1.0, 0.0, 0)

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        weight, ones = group.at(0), group.at(1)
        return times_log(ones) + times_log(weight - ones) - times_log(weight), 1.0

    def loss(self, score: float, info: NodeInfo) -> float:
        return max(0.0 - score, 0.0)  # not -0.0, which devices would order differently

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        return loss * _LN2

    def is_settled(self, node: Node) -> bool:
        return are_constant(node.info.ranges, 1)

    def write_values(self, node: Node, values: Pointer) -> None:
        more = product(max(self.penalty / node.info.draws, _LEAST), node.weight)
        values[0] = log((node.total.at(1) + more) / (node.weight - node.total.at(1) + more))


@criterion
class Hazard(Poisson):
    """The count is an event, and the exposure is the baseline's cumulative hazard."""

    why_not_streamed = "a survival tree needs the baseline hazard of its own sample"

    def write_values(self, node: Node, values: Pointer) -> None:
        values[0] = log(max(rate_of(node), _LEAST))
