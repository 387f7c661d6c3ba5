"""Pearson's χ² test of a split against the classes, with the Bonferroni correction: binary CHAID."""

import math
from typing import NamedTuple

from .._numba.compiling import device_function
from ..shared.arithmetic import LN2, log, product
from ..shared.criteria import Fraction, Group, Node, NodeInfo, criterion
from ..shared.exponential import exp

_LOG_GAMMA_HALF = math.log(math.pi) / 2
_TOLERANCE = 2.0**-48
# The series and the continued fraction both converge in a few times sqrt(degrees) terms.
_MAX_TERMS = 4096


@device_function
def log_p_value(statistic: float, degrees: int) -> float:
    """Return the log of the χ² survival function, which is a regularised upper incomplete gamma function."""
    a, x = product(degrees, 0.5), product(statistic, 0.5)
    if not x > 2.0**-1000:
        return 0.0
    log_factor = product(a, log(x)) - x - (_LOG_GAMMA_HALF if degrees & 1 else 0.0)
    for twice in range(degrees - 2, 0, -2):
        log_factor -= log(product(twice, 0.5))
    if x < a + 1.0:
        term = lower = 1.0 / a
        for step in range(1, _MAX_TERMS):
            term = product(term, x / (a + step))
            lower += term
            if term < lower * _TOLERANCE:
                break
        return log(1.0 - product(lower, exp(log_factor)))
    # The continued fraction, by Lentz's method.
    b = x + 1.0 - a
    c, d = 2.0**900, 1.0 / b
    upper = d
    for step in range(1, _MAX_TERMS):
        numerator, b = product(step, a - step), b + 2.0
        c, d = b + numerator / c, 1.0 / (b + product(numerator, d))
        change = product(c, d)
        upper = product(upper, change)
        if abs(change - 1.0) < _TOLERANCE:
            break
    return log_factor + log(upper)


@criterion
class ChiSquared(NamedTuple):
    """The criterion "chi2": the Gini score, with each class divided by its share of the node.

    A split's gain is then the χ² statistic of its table of weights. The factors are the inverse shares.
    """

    fixed_labels: tuple[int, ...]
    n_classes: int
    significance: float

    def n_factors(self) -> int:
        return self.n_classes

    def write_factors(self, info: NodeInfo) -> None:
        for label in range(info.n_labels):
            info.factors[label] = info.weight / info.totals[label] if info.totals[label] else 0.0

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        weight = group.at(0)
        squares = product(weight * weight, info.factors[0])
        for label in range(1, info.n_labels):
            part = group.at(label)
            weight += part
            squares += product(part * part, info.factors[label])
        return squares, weight

    def loss(self, score: float, info: NodeInfo) -> float:
        return product(info.weight, info.n_present) - score

    def is_significant(self, node: Node, score: float, log2_candidates: float) -> bool:
        statistic = (score - node.score) / node.weight * node.info.draws
        corrected = log_p_value(statistic, node.info.n_present - 1) + product(log2_candidates, LN2)
        return corrected <= log(self.significance)
