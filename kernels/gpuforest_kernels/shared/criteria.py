"""The interface of a split criterion, and the Gini, entropy and squared error criteria.

A criterion scores a group: a set of rows, given by statistics that are integer sums over those rows. Each sum
has a slot, read with `group.at(slot)`:

    | weight of each label present in the node | each moment, weighted | draws, if they are needed |

A classifier's labels are its classes, and it has no moments. A regressor has one label, and its moments are
made from each row's inputs in `KernelParams.inputs`, scaled for the node (see `shared.fixed_point`).

A criterion is a named tuple under `@criterion`. It defines two methods, and may override any of `_Defaults`:

    score(group, info)    higher is better, and dividing a group never lowers the sum of the scores.
                          Returns (numerator, denominator), so that a split needs one division
    loss(score, info)     how much higher the node's score could get: its weight times its impurity

A split's score is the sum of its two sides' scores, and its gain is that less the node's score. The searches
in `shared.fast` and `shared.subsets` need nothing more than `score`.

The field `fixed_labels` is empty if label slots vary by node. Otherwise every node has as many slots as it
has items, used or not. The compiler knows that length, and unrolls the loops.
"""

from inspect import isfunction
from typing import Any, NamedTuple

from .._numba.compiling import Class, device_function, with_methods
from .arithmetic import Real, choose, log2, product
from .casts import float64
from .fixed_point import Scaling
from .primitives import Pointer

Criterion = Any
Group = Any
Node = Any
Fraction = tuple[Real, Real]

# Stands for a score that could not be computed. It lifts the bound ψ, so that the feature is searched. A
# criterion that returns it must `restrict` splits to those without it.
UNKNOWN = 2.0**900


class NodeInfo(NamedTuple):
    """What a criterion can read about the node that is being split."""

    n_labels: int  # slots for labels: those present, then perhaps empty ones
    n_present: int  # labels present
    weight: float
    draws: float
    squares: int  # a fixed-point sum over the rows that only the node needs, such as of squared targets
    scaling: Scaling
    totals: Pointer  # float64: the node's own statistics
    ranges: Pointer  # of the inputs: see `shared.fixed_point`
    factors: Pointer  # float64: see `write_factors`


@device_function
def group_score(criterion: Criterion, group: Group, info: NodeInfo) -> Real:
    """Return the score of one group."""
    numerator, denominator = criterion.score(group, info)
    return numerator / denominator


@device_function
def pair_score(criterion: Criterion, left: Group, right: Group, info: NodeInfo) -> Real:
    """Return the sum of two groups' scores, with a single division."""
    (a, b), (c, d) = criterion.score(left, info), criterion.score(right, info)
    return (product(a, d) + product(c, b)) / (b * d)


@device_function
def weight_of(group: Group, n_labels: int) -> Real:
    """Return a group's total weight."""
    weight = group.at(0)
    for label in range(1, n_labels):
        weight += group.at(label)
    return weight


@device_function
def times_log(weight: Real) -> Real:
    """Return `weight * log2(weight)` for an integer weight, which is 0 for 0."""
    return product(weight, log2(choose(weight < 1.0, 1.0, weight)))


class _Defaults:
    """The optional methods of a criterion, with their defaults."""

    def n_inputs(self) -> int:
        """Return the number of float64 that each row supplies."""
        return 0

    def n_moments(self) -> int:
        """Return the number of moment slots in a group. It is 0 for a classifier."""
        return 0

    def n_factors(self) -> int:
        """Return the number of float64 that `write_factors` writes."""
        return 0

    def quantizer(self, scaling: Scaling, ranges: Pointer, moment: int) -> Any:
        """Return the quantizer that turns a row's inputs into this moment (see `shared.fixed_point`)."""
        return scaling

    def write_factors(self, info: NodeInfo) -> None:
        """Fill `info.factors` with values that are computed once for each node."""

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        """Convert a loss or a gain from the node's fixed-point scale to the units of the targets."""
        return loss

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        """Return a tolerance that exceeds all rounding error in a bound on this node's scores."""
        return product(abs(score) + loss + info.weight, 2.0**-34)

    def is_settled(self, node: Node) -> bool:
        """True if a node needs no split, although `is_pure` is false for it."""
        return False

    def restrict(self, is_legal: Any, score: Real, left: Group, right: Group, limits: Any) -> Any:
        """Return `is_legal`, less any further splits that the criterion forbids."""
        return is_legal

    def min_total(self) -> float:
        """Return the value of `MinSizes.total`, a minimum for each side that `restrict` enforces."""
        return 0.0

    def is_significant(self, node: Node, score: float, log2_candidates: float) -> bool:
        """True if the best split, of `2**log2_candidates`, may be made. Called only with `counts_cuts`."""
        return True

    def sorts_exactly(self, n_labels: int) -> bool:
        """True if sorting the levels by `mean` and cutting that order finds the best subset."""
        return n_labels <= 2

    def mean(self: Criterion, group: Group, info: NodeInfo) -> float:
        """Return the key by which levels are sorted: the mean of the last class present, or last moment."""
        return group.at(info.n_present + self.n_moments() - 1) / weight_of(group, info.n_labels)

    def n_coordinates(self: Criterion, info: NodeInfo) -> int:
        """Return the number of a group's coordinates."""
        return info.n_labels + self.n_moments()

    def coordinate(self, group: Group, info: NodeInfo, index: int) -> float:
        """Return one coordinate of a group: a sum over its rows.

        Where sorting is not exact, the heuristic search keeps together levels whose mean coordinates are
        alike.
        """
        return group.at(index)

    def impurity(self: Criterion, node: Node) -> float:
        """Return the node's impurity, in the units of the targets."""
        return self.real_loss(node.loss / node.weight, node.info)

    def write_values(self, node: Node, values: Pointer) -> None:
        """Write the values that a regressor's node predicts."""


def criterion(named_tuple: Class) -> Class:
    """Class decorator: give a named tuple the default methods that it lacks, and compile its methods."""
    for name, method in vars(_Defaults).items():
        if isfunction(method) and not hasattr(named_tuple, name):
            setattr(named_tuple, name, method)
    return with_methods(named_tuple)


@criterion
class Gini(NamedTuple):
    """Gini impurity. The score is the sum of the squared class weights, over the total weight."""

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
    """Entropy in bits. The score is minus the total weight times the entropy."""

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
    """Squared error of one target. The score is the squared sum of the targets, over the total weight."""

    fixed_labels: tuple[int, ...]

    def n_inputs(self) -> int:
        return 1

    def n_moments(self) -> int:
        return 1

    def score(self, group: Group, info: NodeInfo) -> Fraction:
        total = group.at(1)
        return product(total, total), group.at(0)

    def loss(self, score: float, info: NodeInfo) -> float:
        return max(float64(info.squares) / info.scaling.square_scale - score, 0.0)

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        return loss / info.scaling.scale / info.scaling.scale

    def write_values(self, node: Node, values: Pointer) -> None:
        scaling = node.info.scaling
        values[0] = scaling.centre + node.total.at(1) / node.total.at(0) / scaling.scale
