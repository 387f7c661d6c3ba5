"""Drives out-of-core growing: splits the upper nodes of a batch of trees, then grows their subtrees."""

from collections.abc import Generator
from contextlib import closing
from functools import reduce

from gpuforest._core.ranges import even_slices
from gpuforest._core.types import FastStats
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.upper_tree import TreeAndNode, UpperNode, UpperNodeSplitter, assemble
from gpuforest.backends.interface import Backend, GrowContext, GrownTrees
from gpuforest.engine.streaming.budget import StreamingBudget
from gpuforest.engine.streaming.passes import Passes, batches_within
from gpuforest.engine.streaming.store import Store
from gpuforest.engine.streaming.subtrees import SubtreeGrower
from gpuforest.tree.forest import join

# Passes over the whole table are not worth making to produce leaves with fewer rows than this.
_MIN_STREAMED_ROWS = 512


class StreamingGrower:
    """Grows trees on `backend` from a binned table in `store`.

    `context` is on the host. `criterion` replaces its criterion on the backend, whose kernels may be compiled
    for the exact number of classes where the host's are not.
    """

    def __init__(
        self,
        backend: Backend,
        context: GrowContext,
        criterion: object,
        store: Store,
        budget: StreamingBudget,
        scratch_dir: str | None,
    ) -> None:
        self._host, self._budget, self._scratch_dir = CpuBackend(budget.n_threads), budget, scratch_dir
        backend = self._host if backend.gpu is None else backend
        params = context.params._replace(criterion=criterion)
        for_device = context._replace(params=params, memory_budget=budget.grower_bytes)
        device_context = backend.prepare_out_of_core(for_device)
        self.passes = Passes(backend, context, device_context, store, budget.chunk_rows)
        self._splitter = UpperNodeSplitter(context)

    def _should_spill(self, node: UpperNode) -> bool:
        """True if the node's subtree is to be grown from spilled rows, and not by further passes."""
        depth_left, n_rows = self.passes.context.params.max_depth - node.task.depth, node.task.n
        # Close to `max_depth`, the few remaining passes cost less than spilling.
        is_shallow = depth_left <= self.passes.backend.shallow_depth
        if is_shallow and n_rows >> depth_left >= _MIN_STREAMED_ROWS:
            return False
        return len(node.features) > 0 and n_rows <= self._budget.subtree_rows

    def _split_nodes(self, frontier: list[TreeAndNode]) -> list[TreeAndNode]:
        """Decide the nodes of one depth, and return their children. Nodes to spill are left unencoded."""
        passes, splitter, max_bytes = self.passes, self._splitter, self._budget.sum_bytes
        for batch in batches_within(frontier, [passes.stats_bytes()] * len(frontier), max_bytes):
            for (tree, node), stats in zip(batch, passes.compute_stats(batch), strict=True):
                splitter.choose_features(tree, node, stats)
        to_split, children = [], []
        for tree, node in frontier:
            # A split is encoded once its children's statistics are known, which give its threshold.
            if node.parent >= 0 and node.task.node == tree.nodes[node.parent].left:
                splitter.encode(tree, tree.nodes[node.parent])
            if not node.n_cells:
                splitter.encode(tree, node)
            elif not self._should_spill(node):
                to_split.append((tree, node))
        for batch in batches_within(to_split, (8 * node.n_cells for _, node in to_split), max_bytes):
            for (tree, node), cells in zip(batch, passes.compute_histograms(batch), strict=True):
                children += [(tree, child) for child in splitter.split(tree, node, cells)]
        return children

    def grow(self, trees: range) -> Generator[GrownTrees]:
        """Grow the trees with these numbers, and yield them in order, a few at a time."""
        for batch in even_slices(len(trees), -(-len(trees) // self._budget.batch_trees)):
            yield from self._grow_batch(trees[batch])

    def _grow_batch(self, numbers: range) -> Generator[GrownTrees]:
        context, budget = self.passes.context, self._budget
        trees = list(map(self._splitter.new_tree, numbers, self._host.block_draws(context.sampler, numbers)))
        frontier = [(tree, tree.nodes[0]) for tree in trees]
        while frontier:
            frontier = self._split_nodes(frontier)

        subtree_sizes = [[node.task.n for node in tree.nodes if not node.encoded] for tree in trees]
        n_rows = list(map(sum, subtree_sizes))
        # One pass spills fewer than all of a tree's rows only if that keeps them in memory.
        capacity = min(sum(n_rows), budget.spilled_rows) if budget.spills_to_memory else sum(n_rows)
        capacity = max(capacity, *(max(sizes, default=0) for sizes in subtree_sizes))
        with closing(SubtreeGrower(self.passes, self._host, budget, capacity, self._scratch_dir)) as subtrees:
            for group in batches_within(trees, n_rows, budget.spilled_rows):
                roots = [(tree, node) for tree in group for node in tree.nodes if not node.encoded]
                stats = reduce(FastStats.plus, (tree.stats for tree in group), subtrees.grow(roots))
                del roots  # so that `assemble` frees each tree's subtrees as it goes
                yield join((assemble(tree, context.n_classes) for tree in group), len(group)), stats
