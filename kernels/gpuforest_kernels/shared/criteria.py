"""Criteria: how good it is to keep a group of rows together.

A group is a vector of integers that add up over its rows, read with `group.at(slot)`:

    | weight of each label present in the node | each moment, weighted | draws, if they are needed |

A classifier's labels are its classes, and it has no moments. A regressor has one label, and its moments
are the per-row statistics in `Job.moments`, centred and scaled for the node. A criterion has these methods:

    n_moments()                       the number of moments a row has
    score(group, n_labels)            higher is better; splitting a group never lowers the sum of scores.
                                      It is a (numerator, denominator), so a split needs one division
    loss(score, weight, squares)      how much higher the score could get: weight times impurity
    real_loss(loss, scale)            the same, in the units of the targets
    sorts_exactly(n_labels)           whether the best subset of levels is a cut of their sorted means
    leaf_value(group, frame)          what a regressor's leaf predicts

The bound ψ, FAST and the subset searches follow from `score`. Its field `fixed_labels` is empty, or has an
item for each label slot of every node, used or not. The compiler knows that length, and unrolls the loops.
"""

from typing import Any, NamedTuple

from .arithmetic import Real, choose, log2, product
from .compiling import borrowing, rule, with_methods

Criterion = Any
Group = Any
Fraction = tuple[Real, Real]


@rule
def group_score(criterion: Criterion, group: Group, n_labels: int) -> Real:
    numerator, denominator = criterion.score(group, n_labels)
    return numerator / denominator


@rule
def pair_score(criterion: Criterion, left: Group, right: Group, n_labels: int) -> Real:
    (a, b), (c, d) = criterion.score(left, n_labels), criterion.score(right, n_labels)
    return (product(a, d) + product(c, b)) / (b * d)


@rule
def weight_of(group: Group, n_labels: int) -> Real:
    weight = group.at(0)
    for label in range(1, n_labels):
        weight += group.at(label)
    return weight


@rule
def _times_log(weight: Real) -> Real:
    return product(weight, log2(choose(weight < 1.0, 1.0, weight)))


@with_methods
class Gini(NamedTuple):
    fixed_labels: tuple[int, ...]

    def n_moments(self) -> int:
        return 0

    def score(self, group: Group, n_labels: int) -> Fraction:
        weight = group.at(0)
        squares = product(weight, weight)
        for label in range(1, n_labels):
            part = group.at(label)
            weight += part
            squares += product(part, part)
        return squares, weight

    def loss(self, score: float, weight: float, squares: float) -> float:
        return weight - score

    def real_loss(self, loss: float, scale: float) -> float:
        return loss

    def sorts_exactly(self, n_labels: int) -> bool:
        return n_labels <= 2

    def leaf_value(self, group: Group, frame: Any) -> float:
        return 0.0


@with_methods
@borrowing(Gini.n_moments, Gini.real_loss, Gini.sorts_exactly, Gini.leaf_value)
class Entropy(NamedTuple):
    fixed_labels: tuple[int, ...]

    def score(self, group: Group, n_labels: int) -> Fraction:
        terms = _times_log(group.at(0))
        for label in range(1, n_labels):
            terms += _times_log(group.at(label))
        return terms - _times_log(weight_of(group, n_labels)), 1.0

    def loss(self, score: float, weight: float, squares: float) -> float:
        return -score


@with_methods
class SquaredError(NamedTuple):
    fixed_labels: tuple[int, ...]

    def n_moments(self) -> int:
        return 1

    def score(self, group: Group, n_labels: int) -> Fraction:
        total = group.at(1)
        return product(total, total), group.at(0)

    def loss(self, score: float, weight: float, squares: float) -> float:
        return max(squares - score, 0.0)

    def real_loss(self, loss: float, scale: float) -> float:
        return loss / scale / scale

    def sorts_exactly(self, n_labels: int) -> bool:
        return True

    def leaf_value(self, group: Group, frame: Any) -> float:
        return frame.centre + group.at(1) / group.at(0) / frame.scale


CRITERIA: dict[str, Criterion] = {"gini": Gini, "entropy": Entropy, "squared_error": SquaredError}
