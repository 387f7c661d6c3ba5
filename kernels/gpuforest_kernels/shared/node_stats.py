"""A node's statistics, and the decisions that need nothing else: whether to split, and a split's score."""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, with_methods
from .arithmetic import Real, choose, product
from .casts import float64
from .criteria import Group, NodeInfo, group_score, pair_score, weight_of
from .fixed_point import Scaling, scaling_for
from .params import KernelParams, count_label_slots, has_many_classes
from .primitives import Pointer

WORST = -float("inf")  # the score of a split that is not allowed


@with_methods
class StatsGroup(NamedTuple):
    """A group's statistics in memory, with its slots `stride` apart."""

    first: Pointer
    stride: int

    def at(self, slot: int) -> float:
        return float64(self.first[slot * self.stride])


@with_methods
class Complement(NamedTuple):
    """The group of the rows of `whole` that are not in `part`."""

    whole: Group
    part: Group

    def at(self, slot: int) -> Real:
        return self.whole.at(slot) - self.part.at(slot)


class NodeStats(NamedTuple):
    """The counts that one pass over a node's rows finds. The sums by slot go to `smem.totals`."""

    n_labels: int  # labels present
    weight: int
    draws: int
    low: float  # of the target, if the job `has_y_range`
    high: float


class MinSizes(NamedTuple):
    """The minimum size of each side of a split."""

    draws: float
    weight: float
    total: float  # for the criterion's `restrict`


class Node(NamedTuple):
    """All that the search for a split knows about a node."""

    info: NodeInfo
    total: StatsGroup
    n_labels: int  # label slots
    width: int  # all slots
    weight: float
    limits: MinSizes
    score: float
    loss: float
    noise: float  # loss per row: about what one degree of freedom gains on an uninformative feature
    slack: float  # a tolerance that exceeds all rounding error in a bound


@device_function
def scaling_of(stats: NodeStats) -> Scaling:
    return scaling_for(stats.low, stats.high, stats.weight)


@device_function
def is_pure(params: KernelParams, stats: NodeStats) -> bool:
    """True if all rows have one class, or one target value. Never true in a job with node summaries."""
    return len(params.summary_words) == 0 and stats.n_labels == 1 and stats.low >= stats.high


@device_function
def may_split(params: KernelParams, stats: NodeStats, depth: int) -> bool:
    """True if the node is impure, and its depth and size allow a split."""
    enough = max(params.min_samples_split, 2 * params.min_samples_leaf)
    return not is_pure(params, stats) and depth < params.max_depth and stats.draws >= enough


@device_function
def _info_of(params: KernelParams, smem: Any, stats: NodeStats, squares: int) -> NodeInfo:
    n_labels = count_label_slots(params, stats.n_labels)
    n_present = stats.n_labels if has_many_classes(params) else n_labels
    weight, draws = float64(stats.weight), float64(stats.draws)
    return NodeInfo(
        n_labels, n_present, weight, draws, squares, scaling_of(stats), smem.totals, smem.ranges, smem.factors
    )


@device_function
def prepare_factors(threads: Any, params: KernelParams, stats: NodeStats, squares: int) -> None:
    """Let the criterion write `smem.factors`. Call it once `smem.totals` is complete, before `make_node`."""
    if params.criterion.n_factors():
        threads.sync()
        if threads.is_leader() and not is_pure(params, stats):
            params.criterion.write_factors(_info_of(params, threads.smem, stats, squares))
        threads.sync()


@device_function
def make_node(
    params: KernelParams, smem: Any, stats: NodeStats, n_rows: int, squares: int, tree_weight: int
) -> Node:
    """Return the `Node` for these statistics, which must not be pure."""
    criterion, info = params.criterion, _info_of(params, smem, stats, squares)
    total = StatsGroup(smem.totals, 1)
    score = group_score(criterion, total, info)
    loss = criterion.loss(score, info)
    width = info.n_labels + criterion.n_moments() + len(params.counts_draws)
    draws = float64(params.min_samples_leaf)
    min_weight = product(params.min_weight_fraction_leaf, tree_weight)
    limits = MinSizes(
        draws, max(min_weight, 1.0 if len(params.counts_draws) else draws), criterion.min_total()
    )
    slack = criterion.slack(score, loss, info)
    return Node(info, total, info.n_labels, width, info.weight, limits, score, loss, loss / n_rows, slack)


@device_function
def split_score(params: KernelParams, node: Node, left: Group, limits: MinSizes) -> Real:
    """Return the score of splitting the node into `left` and the rest, or WORST if that is not allowed."""
    right = Complement(node.total, left)
    score = pair_score(params.criterion, left, right, node.info)
    weight = weight_of(left, node.n_labels)
    is_legal = (limits.weight <= weight) & (limits.weight <= node.weight - weight)
    if len(params.counts_draws):
        slot = node.width - 1
        is_legal = is_legal & (limits.draws <= left.at(slot)) & (limits.draws <= right.at(slot))
    return choose(params.criterion.restrict(is_legal, score, left, right, limits), score, WORST)


@device_function
def gains_enough(params: KernelParams, node: Node, score: float, tree_weight: int) -> bool:
    """True if a split of this score meets `min_impurity_decrease`."""
    if params.min_impurity_decrease == 0.0:
        return True
    gain = params.criterion.real_loss(score - node.score + node.slack, node.info)
    return gain / float64(tree_weight) >= params.min_impurity_decrease
