"""A node's pooled statistics, and the rules that follow from them alone."""

from typing import Any, NamedTuple

from .._numba.compiling import rule, with_methods
from .arithmetic import Real, choose, product
from .casts import float64
from .criteria import Group, Scene, group_score, pair_score, weight_of
from .fixed_point import Frame, frame_for
from .params import Job, count_label_slots, has_many_classes
from .primitives import Pointer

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
    low: float  # of the target, if the job `is_framed`
    high: float


class Limits(NamedTuple):
    """The least that each side of a split must have."""

    draws: float
    weight: float
    total: float  # for the criterion's `restrict`


class Node(NamedTuple):
    scene: Scene
    total: Column
    n_labels: int
    width: int  # of a group's vector
    weight: float
    limits: Limits
    score: float
    loss: float
    noise: float  # about what one free choice gains when a feature says nothing
    slack: float  # more than all the rounding in a bound


@rule
def frame_of(tally: Tally) -> Frame:
    return frame_for(tally.low, tally.high, tally.weight)


@rule
def is_pure(job: Job, tally: Tally) -> bool:
    return len(job.summaries) == 0 and tally.n_labels == 1 and tally.low >= tally.high


@rule
def may_split(job: Job, tally: Tally, depth: int) -> bool:
    enough = max(job.min_samples_split, 2 * job.min_samples_leaf)
    return not is_pure(job, tally) and depth < job.max_depth and tally.draws >= enough


@rule
def _scene_of(job: Job, near: Any, tally: Tally, squares: int) -> Scene:
    n_labels = count_label_slots(job, tally.n_labels)
    n_present = tally.n_labels if has_many_classes(job) else n_labels
    weight, draws = float64(tally.weight), float64(tally.draws)
    return Scene(
        n_labels, n_present, weight, draws, squares, frame_of(tally), near.totals, near.ranges, near.factors
    )


@rule
def prepare_factors(team: Any, job: Job, tally: Tally, squares: int) -> None:
    """Comes after a node's totals are complete, and before it is described."""
    if job.criterion.n_factors():
        team.sync()
        if team.leads() and not is_pure(job, tally):
            job.criterion.write_factors(_scene_of(job, team.near, tally, squares))
        team.sync()


@rule
def describe(job: Job, near: Any, tally: Tally, n_rows: int, squares: int, tree_weight: int) -> Node:
    """For a node that is not pure."""
    criterion, scene, total = job.criterion, _scene_of(job, near, tally, squares), Column(near.totals, 1)
    score = group_score(criterion, total, scene)
    loss = criterion.loss(score, scene)
    width = scene.n_labels + criterion.n_moments() + len(job.counts_draws)
    draws, least_weight = float64(job.min_samples_leaf), product(job.min_weight_fraction_leaf, tree_weight)
    limits = Limits(
        draws, max(least_weight, 1.0 if len(job.counts_draws) else draws), criterion.least_total()
    )
    slack = criterion.slack(score, loss, scene)
    return Node(scene, total, scene.n_labels, width, scene.weight, limits, score, loss, loss / n_rows, slack)


@rule
def split_score(job: Job, node: Node, left: Group, limits: Limits) -> Real:
    """φ of sending `left` one way and the rest the other, or WORST if a side is too small."""
    right = Rest(node.total, left)
    score = pair_score(job.criterion, left, right, node.scene)
    weight = weight_of(left, node.n_labels)
    is_legal = (limits.weight <= weight) & (limits.weight <= node.weight - weight)
    if len(job.counts_draws):
        is_legal = (
            is_legal & (limits.draws <= left.at(node.width - 1)) & (limits.draws <= right.at(node.width - 1))
        )
    return choose(job.criterion.restrict(is_legal, score, left, right, limits), score, WORST)


@rule
def gains_enough(job: Job, node: Node, score: float, tree_weight: int) -> bool:
    if job.min_impurity_decrease == 0.0:
        return True
    gain = job.criterion.real_loss(score - node.score + node.slack, node.scene)
    return gain / float64(tree_weight) >= job.min_impurity_decrease
