"""Criteria: how good it is to keep a group of rows together.

A group is a vector of integers that add up over its rows, read with `group.at(slot)`:

    | weight of each label present in the node | each moment, weighted | draws, if they are needed |

A classifier's labels are its classes, and it has no moments. A regressor has one label, and its moments
are made from each row's inputs in `KernelParams.moments`, scaled for the node (see `terms`).

A criterion is a named tuple under `@criterion`. It has `score` and `loss`, and whichever methods of `_Usual`
it needs to differ in:

    score(group, scene)            higher is better; splitting a group never lowers the sum of scores.
                                   It is a (numerator, denominator), so a split needs one division
    loss(score, scene)             how much higher the node's score could get: weight times impurity

The bound ψ, FAST and the subset searches follow from `score`. Its field `fixed_labels` is empty, or has an
item for each label slot of every node, used or not. The compiler knows that length, and unrolls the loops.
"""

from inspect import isfunction
from typing import Any, NamedTuple

from .._numba.compiling import Class, device_function, with_functions, with_methods
from .arithmetic import Real, choose, log2, product
from .casts import float64
from .fixed_point import Frame
from .primitives import Pointer

Criterion = Any
Group = Any
Node = Any
Fraction = tuple[Real, Real]

# For a score that could not be worked out. It lifts ψ, so that the feature is searched, and a criterion that
# gives it must `restrict` splits to those without it.
UNKNOWN = 2.0**900


class NodeInfo(NamedTuple):
    """What a criterion may know of the node whose rows it groups."""

    n_labels: int  # slots for labels: those present, then perhaps empty ones
    n_present: int
    weight: float
    draws: float
    squares: int  # the sum of what its terms add beside the moments
    frame: Frame
    totals: Pointer  # float64: the node's own group
    ranges: Pointer  # see `terms`
    factors: Pointer  # float64: see `write_factors`


@device_function
def group_score(criterion: Criterion, group: Group, info: NodeInfo) -> Real:
    numerator, denominator = criterion.score(group, info)
    return numerator / denominator


@device_function
def pair_score(criterion: Criterion, left: Group, right: Group, info: NodeInfo) -> Real:
    (a, b), (c, d) = criterion.score(left, info), criterion.score(right, info)
    return (product(a, d) + product(c, b)) / (b * d)


@device_function
def weight_of(group: Group, n_labels: int) -> Real:
    weight = group.at(0)
    for label in range(1, n_labels):
        weight += group.at(label)
    return weight


@device_function
def times_log(weight: Real) -> Real:
    return product(weight, log2(choose(weight < 1.0, 1.0, weight)))


class _Usual:
    """The methods that a criterion gets unless it has its own."""

    def n_inputs(self) -> int:
        return 0

    def n_moments(self) -> int:
        return 0

    def n_factors(self) -> int:
        return 0

    def term(self, frame: Frame, ranges: Pointer, moment: int) -> Any:
        """What turns a row's inputs into this moment."""
        return frame

    def write_factors(self, info: NodeInfo) -> None:
        """Writes `info.factors`, once for a node."""

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        """A loss or a gain, in the units of the targets."""
        return loss

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        """More than all the rounding in a bound."""
        return product(abs(score) + loss + info.weight, 2.0**-34)

    def is_settled(self, node: Node) -> bool:
        """Whether a node needs no split, though its tally is not pure."""
        return False

    def restrict(self, is_legal: Any, score: Real, left: Group, right: Group, limits: Any) -> Any:
        """Rules out more splits."""
        return is_legal

    def min_total(self) -> float:
        """For `Limits.total`."""
        return 0.0

    def is_significant(self, node: Node, score: float, log2_candidates: float) -> bool:
        """Asked of the best split, if the job `counts_cuts`."""
        return True

    def sorts_exactly(self, n_labels: int) -> bool:
        """Whether the best subset of levels is a cut of their sorted `mean`."""
        return n_labels <= 2

    def mean(self: Criterion, group: Group, info: NodeInfo) -> float:
        return group.at(info.n_present + self.n_moments() - 1) / weight_of(group, info.n_labels)

    def n_coordinates(self: Criterion, info: NodeInfo) -> int:
        return info.n_labels + self.n_moments()

    def coordinate(self, group: Group, info: NodeInfo, index: int) -> float:
        """Adds up over rows. Where sorting is not exact, levels with like means of these stay together."""
        return group.at(index)

    def impurity(self: Criterion, node: Node) -> float:
        return self.real_loss(node.loss / node.weight, node.info)

    def write_values(self, node: Node, values: Pointer) -> None:
        """What a regressor's node predicts."""


def criterion(named_tuple: Class) -> Class:
    usual = [
        item for name, item in vars(_Usual).items() if isfunction(item) and not hasattr(named_tuple, name)
    ]
    return with_methods(with_functions(*usual)(named_tuple))


@criterion
class Gini(NamedTuple):
    fixed_labels: tuple[int, ...]

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        weight = group.at(0)
        squares = product(weight, weight)
        for label in range(1, info.n_labels):
            part = group.at(label)
            weight += part
            squares += product(part, part)
        return squares, weight

    def loss(self, score: float, info: NodeInfo) -> float:
        return info.weight - score


@criterion
class Entropy(NamedTuple):
    fixed_labels: tuple[int, ...]

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        terms = times_log(group.at(0))
        for label in range(1, info.n_labels):
            terms += times_log(group.at(label))
        return terms - times_log(weight_of(group, info.n_labels)), 1.0

    def loss(self, score: float, info: NodeInfo) -> float:
        return -score


@criterion
class SquaredError(NamedTuple):
    fixed_labels: tuple[int, ...]

    def n_inputs(self) -> int:
        return 1

    def n_moments(self) -> int:
        return 1

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        total = group.at(1)
        return product(total, total), group.at(0)

    def loss(self, score: float, info: NodeInfo) -> float:
        return max(float64(info.squares) / info.frame.square_scale - score, 0.0)

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        return loss / info.frame.scale / info.frame.scale

    def write_values(self, node: Node, values: Pointer) -> None:
        frame = node.info.frame
        values[0] = frame.centre + node.total.at(1) / node.total.at(0) / frame.scale
