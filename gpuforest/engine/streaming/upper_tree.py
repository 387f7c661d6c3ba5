"""The top nodes of streamed trees: what is known of each, the decisions, and the finished tree."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuforest._core.types import FastStats
from gpuforest.backends.interface import GrowContext
from gpuforest.tree.forest import Forest
from gpuforest_kernels.cpu import upper_tree
from gpuforest_kernels.cpu.splicing import append_nodes
from gpuforest_kernels.layout import LEAF, NODE_WORDS
from gpuforest_kernels.shared.growing import NodeTask, Split
from gpuforest_kernels.shared.storing import Partition
from gpuforest_kernels.shared.streaming import BY_CLASS, FEATURE_FIELDS, MOMENTS, N_DRAWS, N_ROWS

NO_SPLIT = Split(-1, 0, 0, 0)
_NO_SIDES = Partition(0, 0, 0, 0, 0)
_NOTHING = np.zeros(0, np.int64)


class Subtree(NamedTuple):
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
    upper_nodes: list["UpperNode"] = field(
        default_factory=list
    )  # the root first, and a parent before its children


@dataclass(eq=False)
class UpperNode:
    """Tops name each other by their places in `Tree.upper_nodes`. With no cycle, memory is freed at once."""

    task: NodeTask
    parent: int = -1
    left: int = 0  # 0 if it has no children; the right one follows
    # From the passes, as `gpuforest_kernels.shared.streaming` lays them out:
    counts: np.ndarray = field(default_factory=_NOTHING.view)
    ranges: np.ndarray = field(default_factory=_NOTHING.view)
    features: np.ndarray = field(default_factory=_NOTHING.view)
    n_cells: int = 0
    moments: np.ndarray = field(default_factory=_NOTHING.view)
    span: tuple[int, int, int] = (0, 0, 0)  # of the feature that its parent splits
    split: Split = NO_SPLIT
    split_record: np.ndarray = field(default_factory=_NOTHING.view)
    subtree: Subtree | None = None

    @property
    def weight(self) -> int:
        return int(self.counts[BY_CLASS:].sum())


Node = tuple[Tree, UpperNode]


class Decider:
    """Applies the shared rules to one top at a time."""

    def __init__(self, context: GrowContext) -> None:
        self._params, self._threads = (
            context.params,
            upper_tree.new_thread(context.params, context.dims, context.max_entries),
        )

    def _threads_for(self, upper: UpperNode, cells: np.ndarray) -> upper_tree.UpperNodeThread:
        threads, n_words = self._threads, len(upper.split_record)
        threads.records[:n_words], threads.record_capacity[0] = upper.split_record, n_words
        n_features = len(upper.features) // FEATURE_FIELDS
        return threads._replace(
            counts=upper.counts,
            ranges=upper.ranges,
            cells=cells,
            features=upper.features,
            n_features=n_features,
        )

    def plant(self, tree: Tree, seed: int) -> UpperNode:
        tree.upper_nodes.append(UpperNode(upper_tree.first_task(seed, tree.number)))
        return tree.upper_nodes[0]

    def open(
        self, tree: Tree, upper: UpperNode, counts: np.ndarray, ranges: np.ndarray, spans: np.ndarray
    ) -> None:
        """Takes in the first pass, and lists the features that the second must pool."""
        params = self._params
        upper.counts, upper.ranges = counts.copy(), ranges.copy()
        upper.task = upper.task._replace(n=int(counts[N_ROWS]))
        upper.moments = np.zeros(MOMENTS + params.criterion.n_moments(), np.int64)
        if upper.parent >= 0:
            upper.span = upper_tree.span_in(spans, tree.upper_nodes[upper.parent].split.feature)
        else:
            if params.weighs_classes:
                upper_tree.balance_root(params, upper.counts, tree.class_weights)
            tree.weight = upper.weight
        upper.features = np.empty(params.max_features * FEATURE_FIELDS, np.int64)
        n_features, upper.n_cells = upper_tree.open_node(
            self._threads_for(upper, upper.moments), params, upper.task, spans
        )
        upper.features = upper.features[: n_features * FEATURE_FIELDS]

    def split(self, tree: Tree, upper: UpperNode, cells: np.ndarray) -> list[UpperNode]:
        """Takes in the second pass. Returns the node's children, if it splits."""
        upper.moments = cells[: len(upper.moments)].copy()
        if len(upper.features):
            threads = self._threads_for(upper, cells)
            threads.gmem.counters[:] = 0
            upper.split = upper_tree.split_node(threads, self._params, upper.task, tree.weight)
            upper.split_record, upper.features = (
                threads.records[: threads.record_capacity[0]].copy(),
                _NOTHING,
            )
            tree.stats = tree.stats.plus(FastStats(*threads.gmem.counters.tolist()))
        if upper.split.feature < 0:
            self.close(tree, upper)
            return []
        upper.left = len(tree.upper_nodes)
        for task in upper_tree.child_tasks(upper.task, upper.left):
            tree.upper_nodes.append(UpperNode(task, parent=upper.task.node))
        return tree.upper_nodes[-2:]

    def close(self, tree: Tree, upper: UpperNode) -> None:
        """Writes a leaf, or a split whose children are open."""
        link, sides = LEAF | int(upper.counts[N_DRAWS]), _NO_SIDES
        if upper.left:
            left, right = tree.upper_nodes[upper.left : upper.left + 2]
            link, n_missing = 1, left.span[2] + right.span[2]
            sides = Partition(left.task.n, left.weight, left.span[1], right.span[0], n_missing)
        threads = self._threads_for(upper, upper.moments)
        words = upper_tree.close_node(threads, self._params, upper.split, sides)
        upper.subtree = Subtree(
            np.array([[link, *words]], np.uint32), threads.records[: threads.record_capacity[0]].copy()
        )


def splice(tree: Tree, n_classes: int) -> Forest:
    """Puts the pieces of all its tops in the order of `gpuforest_kernels.layout`, and lets go of them."""
    upper_nodes, tree.upper_nodes = tree.upper_nodes, []
    subtrees = [upper.subtree for upper in upper_nodes if upper.subtree]
    sizes = [len(subtree.nodes) for subtree in subtrees]
    for place in reversed(range(1, len(upper_nodes))):
        sizes[upper_nodes[place].parent] += sizes[place]
    nodes = np.empty((sizes[0], NODE_WORDS), np.uint32)
    records = np.empty(sum(len(subtree.records) for subtree in subtrees), np.int64)
    n_nodes = n_words = 0

    def append(place: int, part: slice, first_below: int) -> None:
        nonlocal n_nodes, n_words
        source = subtrees[place].nodes[part]
        n_words = append_nodes(
            source, subtrees[place].records, first_below - 1, nodes[n_nodes:], records, n_words
        )
        n_nodes += len(source)

    append(0, slice(1), 1)
    waiting = [0]  # tops that are written, but not what is below them
    while waiting:
        place = waiting.pop()
        if left := upper_nodes[place].left:
            first_below = n_nodes + 2
            append(left, slice(1), first_below)
            append(left + 1, slice(1), first_below + sizes[left] - 1)
            waiting += [left + 1, left]
        else:
            append(place, slice(1, None), n_nodes)
    return Forest(nodes, records[:n_words], np.array([0, n_nodes]), np.array([0, n_words]), n_classes)
