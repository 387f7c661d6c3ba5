"""The top nodes of streamed trees: what is known of each, the decisions, and the finished tree."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuforest._core.types import FastStats
from gpuforest.backends.interface import Work
from gpuforest.tree.forest import Forest
from gpuforest_kernels.cpu import upper_tree
from gpuforest_kernels.cpu.splicing import append_nodes
from gpuforest_kernels.layout import LEAF, NODE_WORDS
from gpuforest_kernels.shared.growing import Route, Task
from gpuforest_kernels.shared.storing import Sides
from gpuforest_kernels.shared.streaming import BY_CLASS, FEATURE_FIELDS, MOMENTS, N_DRAWS, N_ROWS

NO_ROUTE = Route(-1, 0, 0, 0)
_NO_SIDES = Sides(0, 0, 0, 0, 0)
_NOTHING = np.zeros(0, np.int64)


class Piece(NamedTuple):
    """A node or a whole subtree, numbered and with its records as if it were a tree."""

    nodes: np.ndarray
    records: np.ndarray


@dataclass(eq=False)
class Tree:
    number: int
    block_draws: np.ndarray
    class_weights: np.ndarray  # used if the job weighs classes
    weight: int = 0
    stats: FastStats = field(default_factory=FastStats)
    tops: list["Top"] = field(default_factory=list)  # the root first, and a parent before its children


@dataclass(eq=False)
class Top:
    """Tops name each other by their places in `Tree.tops`. With no cycle, memory is freed at once."""

    task: Task
    parent: int = -1
    left: int = 0  # 0 if it has no children; the right one follows
    # From the passes, as `gpuforest_kernels.shared.streaming` lays them out:
    counts: np.ndarray = field(default_factory=_NOTHING.view)
    ranges: np.ndarray = field(default_factory=_NOTHING.view)
    features: np.ndarray = field(default_factory=_NOTHING.view)
    n_cells: int = 0
    moments: np.ndarray = field(default_factory=_NOTHING.view)
    span: tuple[int, int, int] = (0, 0, 0)  # of the feature that its parent splits
    route: Route = NO_ROUTE
    route_record: np.ndarray = field(default_factory=_NOTHING.view)
    piece: Piece | None = None

    @property
    def weight(self) -> int:
        return int(self.counts[BY_CLASS:].sum())


Node = tuple[Tree, Top]


class Decider:
    """Applies the shared rules to one top at a time."""

    def __init__(self, work: Work) -> None:
        self._job, self._team = work.job, upper_tree.new_team(work.job, work.extent, work.most_entries)

    def _team_for(self, top: Top, cells: np.ndarray) -> upper_tree.TopTeam:
        team, n_words = self._team, len(top.route_record)
        team.records[:n_words], team.record_room[0] = top.route_record, n_words
        n_features = len(top.features) // FEATURE_FIELDS
        return team._replace(
            counts=top.counts, ranges=top.ranges, cells=cells, features=top.features, n_features=n_features
        )

    def plant(self, tree: Tree, seed: int) -> Top:
        tree.tops.append(Top(upper_tree.first_task(seed, tree.number)))
        return tree.tops[0]

    def open(self, tree: Tree, top: Top, counts: np.ndarray, ranges: np.ndarray, spans: np.ndarray) -> None:
        """Takes in the first pass, and lists the features that the second must pool."""
        job = self._job
        top.counts, top.ranges = counts.copy(), ranges.copy()
        top.task = top.task._replace(n=int(counts[N_ROWS]))
        top.moments = np.zeros(MOMENTS + job.criterion.n_moments(), np.int64)
        if top.parent >= 0:
            top.span = upper_tree.span_in(spans, tree.tops[top.parent].route.feature)
        else:
            if job.weighs_classes:
                upper_tree.balance_root(job, top.counts, tree.class_weights)
            tree.weight = top.weight
        top.features = np.empty(job.max_features * FEATURE_FIELDS, np.int64)
        n_features, top.n_cells = upper_tree.open_node(self._team_for(top, top.moments), job, top.task, spans)
        top.features = top.features[: n_features * FEATURE_FIELDS]

    def route(self, tree: Tree, top: Top, cells: np.ndarray) -> list[Top]:
        """Takes in the second pass. Returns the node's children, if it splits."""
        top.moments = cells[: len(top.moments)].copy()
        if len(top.features):
            team = self._team_for(top, cells)
            team.far.counters[:] = 0
            top.route = upper_tree.route_node(team, self._job, top.task, tree.weight)
            top.route_record, top.features = team.records[: team.record_room[0]].copy(), _NOTHING
            tree.stats = tree.stats.plus(FastStats(*team.far.counters.tolist()))
        if top.route.feature < 0:
            self.close(tree, top)
            return []
        top.left = len(tree.tops)
        for task in upper_tree.child_tasks(top.task, top.left):
            tree.tops.append(Top(task, parent=top.task.node))
        return tree.tops[-2:]

    def close(self, tree: Tree, top: Top) -> None:
        """Writes a leaf, or a split whose children are open."""
        link, sides = LEAF | int(top.counts[N_DRAWS]), _NO_SIDES
        if top.left:
            left, right = tree.tops[top.left : top.left + 2]
            link, n_missing = 1, left.span[2] + right.span[2]
            sides = Sides(left.task.n, left.weight, left.span[1], right.span[0], n_missing)
        team = self._team_for(top, top.moments)
        words = upper_tree.close_node(team, self._job, top.route, sides)
        top.piece = Piece(np.array([[link, *words]], np.uint32), team.records[: team.record_room[0]].copy())


def splice(tree: Tree, n_classes: int) -> Forest:
    """Puts the pieces of all its tops in the order of `gpuforest_kernels.layout`, and lets go of them."""
    tops, tree.tops = tree.tops, []
    pieces = [top.piece for top in tops if top.piece]
    sizes = [len(piece.nodes) for piece in pieces]
    for place in reversed(range(1, len(tops))):
        sizes[tops[place].parent] += sizes[place]
    nodes = np.empty((sizes[0], NODE_WORDS), np.uint32)
    records = np.empty(sum(len(piece.records) for piece in pieces), np.int64)
    n_nodes = n_words = 0

    def append(place: int, part: slice, first_below: int) -> None:
        nonlocal n_nodes, n_words
        source = pieces[place].nodes[part]
        n_words = append_nodes(
            source, pieces[place].records, first_below - 1, nodes[n_nodes:], records, n_words
        )
        n_nodes += len(source)

    append(0, slice(1), 1)
    waiting = [0]  # tops that are written, but not what is below them
    while waiting:
        place = waiting.pop()
        if left := tops[place].left:
            first_below = n_nodes + 2
            append(left, slice(1), first_below)
            append(left + 1, slice(1), first_below + sizes[left] - 1)
            waiting += [left + 1, left]
        else:
            append(place, slice(1, None), n_nodes)
    return Forest(nodes, records[:n_words], np.array([0, n_nodes]), np.array([0, n_words]), n_classes)
