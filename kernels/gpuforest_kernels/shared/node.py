"""A node's pooled statistics, and the rules that follow from them alone."""

from typing import NamedTuple

from .arithmetic import Real, choose, exponent_above, power_of_two, product
from .casts import float64, int64
from .compiling import rule, with_methods
from .criteria import Group, group_score, pair_score, weight_of
from .job import Job, count_label_slots, has_many_classes
from .primitives import Pointer, bit_length

WORST = -float("inf")


@with_methods
class Column(NamedTuple):
    """A group in a table that has a line for each slot."""

    first: Pointer
    stride: int

    def at(self, slot: int) -> float:
        return float64(self.first[slot * self.stride])


@with_methods
class Rest(NamedTuple):
    """The rows of `whole` that are not in `part`."""

    whole: Group
    part: Group

    def at(self, slot: int) -> Real:
        return self.whole.at(slot) - self.part.at(slot)


class Tally(NamedTuple):
    """What one pass over a node's rows finds."""

    n_labels: int
    weight: int
    draws: int
    low: float  # of the moments
    high: float


class Frame(NamedTuple):
    """How a node turns moments into integers. Its sums stay under 2**53, where float64 is still exact."""

    centre: float
    scale: float
    square_scale: float


class Limits(NamedTuple):
    """The least that each side of a split must have."""

    draws: float
    weight: float


class Node(NamedTuple):
    total: Column
    n_labels: int  # slots for labels: those present, then perhaps empty ones
    n_present: int
    width: int  # of a group's vector
    weight: float
    limits: Limits
    score: float
    loss: float
    noise: float  # about what one free choice gains when a feature says nothing
    slack: float  # more than all the rounding in a bound


@rule
def frame_of(tally: Tally) -> Frame:
    """Each node has its own, so an outlier blurs only the nodes that hold it."""
    half_low, half_high = product(tally.low, 0.5), product(tally.high, 0.5)
    weight_bits = bit_length(tally.weight)
    scale = power_of_two(51 - weight_bits - exponent_above(half_high - half_low))
    return Frame(half_low + half_high, scale, power_of_two(weight_bits - 44))


@rule
def fixed_moment(frame: Frame, value: float, weight: int) -> tuple[int, int]:
    """What a row adds to a moment's slot, and to the node's sum of squares."""
    deviation = (value - frame.centre) * frame.scale
    weighted = deviation * float64(weight)
    return int64(weighted), int64(weighted * deviation * frame.square_scale)


@rule
def is_pure(tally: Tally) -> bool:
    return tally.n_labels == 1 and tally.low >= tally.high


@rule
def may_split(job: Job, tally: Tally, depth: int) -> bool:
    enough = max(job.min_samples_split, 2 * job.min_samples_leaf)
    return not is_pure(tally) and depth < job.max_depth and tally.draws >= enough


@rule
def describe(job: Job, totals: Pointer, tally: Tally, n_rows: int, squares: int, tree_weight: int) -> Node:
    """For a node that is not pure."""
    criterion = job.criterion
    n_labels = count_label_slots(job, tally.n_labels)
    total, weight = Column(totals, 1), float64(tally.weight)
    score = group_score(criterion, total, n_labels)
    loss = criterion.loss(score, weight, float64(squares) / frame_of(tally).square_scale)
    width = n_labels + criterion.n_moments() + len(job.counts_draws)
    slack = product(abs(score) + loss + weight, 2.0**-34)
    draws, least_weight = float64(job.min_samples_leaf), product(job.min_weight_fraction_leaf, tree_weight)
    limits = Limits(draws, max(least_weight, 1.0 if len(job.counts_draws) else draws))
    n_present = tally.n_labels if has_many_classes(job) else n_labels
    return Node(total, n_labels, n_present, width, weight, limits, score, loss, loss / n_rows, slack)


@rule
def split_score(job: Job, node: Node, left: Group, limits: Limits) -> Real:
    """φ of sending `left` one way and the rest the other, or WORST if a side is too small."""
    right = Rest(node.total, left)
    score = pair_score(job.criterion, left, right, node.n_labels)
    weight = weight_of(left, node.n_labels)
    is_legal = (limits.weight <= weight) & (limits.weight <= node.weight - weight)
    if len(job.counts_draws):
        is_legal = (
            is_legal & (limits.draws <= left.at(node.width - 1)) & (limits.draws <= right.at(node.width - 1))
        )
    return choose(is_legal, score, WORST)


@rule
def gains_enough(job: Job, node: Node, tally: Tally, score: float, tree_weight: int) -> bool:
    if job.min_impurity_decrease == 0.0:
        return True
    gain = job.criterion.real_loss(score - node.score + node.slack, frame_of(tally).scale)
    return gain / float64(tree_weight) >= job.min_impurity_decrease
