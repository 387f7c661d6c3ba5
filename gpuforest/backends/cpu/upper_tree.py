"""The upper nodes of out-of-core trees: their state, the choice of their splits, and the final assembly.

This runs on the host for either device, from the sums that passes over the table produce.
"""

from dataclasses import dataclass, field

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

_NO_SPLIT = Split(-1, 0, 0, 0)
_NO_PARTITION = Partition(0, 0, 0, 0, 0)
_EMPTY = np.zeros(0, np.int64)


@dataclass(eq=False)
class UpperNode:
    """A node that is decided by passes over the table, or the root of a subtree grown from spilled rows.

    Nodes refer to each other by index in `UpperTree.nodes`. With no reference cycle, they are freed promptly.
    The arrays are laid out as in `gpuforest_kernels.shared.streaming`.
    """

    task: NodeTask  # `task.node` is the node's own index
    parent: int = -1
    left: int = 0  # 0 if there are no children; the right child is the next node
    # Set from the statistics pass:
    counts: np.ndarray = field(default_factory=_EMPTY.view)
    ranges: np.ndarray = field(default_factory=_EMPTY.view)
    bin_range: tuple[int, int, int] = (0, 0, 0)  # of the parent's split feature: low, high, any missing
    features: np.ndarray = field(default_factory=_EMPTY.view)  # the candidates that need a histogram
    n_cells: int = 0  # the int64 cells that the histogram pass must fill; 0 if the node needs no such pass
    # Set from the histogram pass:
    moments: np.ndarray = field(default_factory=_EMPTY.view)
    split: Split = _NO_SPLIT
    split_record: np.ndarray = field(default_factory=_EMPTY.view)
    # The finished node, or the whole subtree that starts at it, as the `nodes` and `records` of a tree.
    encoded: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def weight(self) -> int:
        """The total weight of the node's rows."""
        return int(self.counts[BY_CLASS:].sum())


@dataclass(eq=False)
class UpperTree:
    """A tree that is being grown out of core."""

    number: int  # in the forest
    block_draws: np.ndarray  # see `Backend.block_draws`
    class_weights: np.ndarray  # used if each bootstrap sample is balanced
    nodes: list[UpperNode]  # the root first, and every parent before its children
    stats: FastStats = field(default_factory=FastStats)

    @property
    def weight(self) -> int:
        """The total weight of the bootstrap sample, once the root's statistics are known."""
        return self.nodes[0].weight


TreeAndNode = tuple[UpperTree, UpperNode]


class UpperNodeSplitter:
    """Decides upper nodes one at a time, with the same compiled rules as in-memory growing."""

    def __init__(self, context: GrowContext) -> None:
        self._params, self._seed = context.params, context.sampler.seed
        self._thread = upper_tree.new_thread(context.params, context.dims, context.max_entries)

    def _thread_for(self, node: UpperNode, cells: np.ndarray) -> upper_tree.UpperNodeThread:
        """Return the kernels' working memory, loaded with the node's sums and its split's record."""
        thread, n_words = self._thread, len(node.split_record)
        thread.records[:n_words], thread.record_capacity[0] = node.split_record, n_words
        n_features = len(node.features) // FEATURE_FIELDS
        return thread._replace(
            counts=node.counts, ranges=node.ranges, cells=cells, features=node.features, n_features=n_features
        )

    def _written_records(self) -> np.ndarray:
        return self._thread.records[: self._thread.record_capacity[0]].copy()

    def new_tree(self, number: int, block_draws: np.ndarray) -> UpperTree:
        """Return a tree that has only its root."""
        root = UpperNode(upper_tree.first_task(self._seed, number))
        return UpperTree(number, block_draws, np.ones(self._params.n_classes, np.int64), [root])

    def choose_features(self, tree: UpperTree, node: UpperNode, stats: tuple[np.ndarray, ...]) -> None:
        """Store the node's results of the statistics pass, and draw its candidate features."""
        params, (counts, ranges, bin_ranges) = self._params, stats
        node.counts, node.ranges = counts.copy(), ranges.copy()
        node.task = node.task._replace(n=int(counts[N_ROWS]))
        node.moments = np.zeros(MOMENTS + params.criterion.n_moments(), np.int64)
        if node.parent >= 0:
            node.bin_range = upper_tree.bin_range_in(bin_ranges, tree.nodes[node.parent].split.feature)
        elif params.weighs_classes:
            upper_tree.balance_root(params, node.counts, tree.class_weights)
        node.features = np.empty(params.max_features * FEATURE_FIELDS, np.int64)
        thread = self._thread_for(node, node.moments)
        n_features, node.n_cells = upper_tree.open_node(thread, params, node.task, bin_ranges)
        node.features = node.features[: n_features * FEATURE_FIELDS]

    def split(self, tree: UpperTree, node: UpperNode, cells: np.ndarray) -> list[UpperNode]:
        """Find the node's split from its histograms, and return its new children: none if it is a leaf."""
        node.moments = cells[: len(node.moments)].copy()
        if len(node.features):
            thread = self._thread_for(node, cells)
            thread.gmem.counters[:] = 0
            node.split = upper_tree.split_node(thread, self._params, node.task, tree.weight)
            node.split_record, node.features = self._written_records(), _EMPTY
            tree.stats = tree.stats.plus(FastStats(*thread.gmem.counters.tolist()))
        if node.split.feature < 0:
            self.encode(tree, node)
            return []
        node.left = len(tree.nodes)
        for task in upper_tree.child_tasks(node.task, node.left):
            tree.nodes.append(UpperNode(task, parent=node.task.node))
        return tree.nodes[-2:]

    def encode(self, tree: UpperTree, node: UpperNode) -> None:
        """Set `node.encoded` for a leaf, or for a split whose children have had their statistics pass."""
        link, partition = LEAF | int(node.counts[N_DRAWS]), _NO_PARTITION
        if node.left:
            left, right = tree.nodes[node.left : node.left + 2]
            (_, left_high, left_missing), (right_low, _, right_missing) = left.bin_range, right.bin_range
            link, n_missing = 1, left_missing + right_missing
            partition = Partition(left.task.n, left.weight, left_high, right_low, n_missing)
        thread = self._thread_for(node, node.moments)
        words = upper_tree.close_node(thread, self._params, node.split, partition)
        node.encoded = np.array([[link, *words]], np.uint32), self._written_records()


def assemble(tree: UpperTree, n_classes: int) -> Forest:
    """Join a tree's encoded pieces in the node order of `gpuforest_kernels.layout`, and empty `tree`."""
    upper_nodes, tree.nodes = tree.nodes, []
    pieces = [node.encoded for node in upper_nodes if node.encoded]
    sizes = [len(nodes) for nodes, _ in pieces]  # the loop adds each node's descendants
    for index in reversed(range(1, len(upper_nodes))):
        sizes[upper_nodes[index].parent] += sizes[index]
    nodes = np.empty((sizes[0], NODE_WORDS), np.uint32)
    records = np.empty(sum(len(words) for _, words in pieces), np.int64)
    n_nodes = n_words = 0

    def append(index: int, part: slice, first_child: int) -> None:
        """Copy part of a piece, relinked so that its root's left child is node `first_child`."""
        nonlocal n_nodes, n_words
        source, source_records = pieces[index][0][part], pieces[index][1]
        n_words = append_nodes(source, source_records, first_child - 1, nodes[n_nodes:], records, n_words)
        n_nodes += len(source)

    append(0, slice(1), 1)
    stack = [0]  # upper nodes that are written, but whose descendants are not
    while stack:
        index = stack.pop()
        if left := upper_nodes[index].left:
            first_child = n_nodes + 2
            append(left, slice(1), first_child)
            append(left + 1, slice(1), first_child + sizes[left] - 1)
            stack += [left + 1, left]
        else:
            append(index, slice(1, None), n_nodes)
    return Forest(nodes, records[:n_words], np.array([0, n_nodes]), np.array([0, n_words]), n_classes)
