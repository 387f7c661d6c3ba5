"""Takes batches of trees through the passes, and then their subtrees through the device."""

from collections.abc import Generator
from contextlib import closing

import numpy as np

from gpuforest._core.types import FastStats
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import Backend, GrowContext
from gpuforest.engine.streaming.budget import StreamingBudget
from gpuforest.engine.streaming.passes import Passes, runs_within
from gpuforest.engine.streaming.store import Store
from gpuforest.engine.streaming.subtrees import Subtrees
from gpuforest.engine.streaming.upper_tree import Decider, Node, Tree, UpperNode, splice
from gpuforest.tree.forest import Forest, join

# Passes are not worth making for smaller leaves than this.
_MIN_STREAMED_ROWS = 512


class StreamingGrower:
    """`context` is on the host, and the store has its ranks. `criterion` is the job's, for the backend."""

    def __init__(
        self,
        backend: Backend,
        context: GrowContext,
        criterion: object,
        store: Store,
        shares: StreamingBudget,
        scratch_dir: str | None,
    ) -> None:
        self._host = CpuBackend(shares.n_threads)
        backend = self._host if backend.gpu is None else backend
        adopted = backend.adopt(
            context._replace(
                params=context.params._replace(criterion=criterion), memory_budget=shares.grower_bytes
            )
        )
        self.passes = Passes(backend, context, adopted, store, shares.chunk_rows)
        self._shares, self._scratch_dir, self._decider = shares, scratch_dir, Decider(context)

    def _is_handed_over(self, upper: UpperNode) -> bool:
        """Close to a limit on depth, a few more passes cost less than setting the rows aside."""
        passes, task = self.passes, upper.task
        n_levels = passes.context.params.max_depth - task.depth
        stays = n_levels <= passes.backend.streamed_levels and task.n >> n_levels >= _MIN_STREAMED_ROWS
        return len(upper.features) > 0 and task.n <= self._shares.subtree_rows and not stays

    def _split_level(self, level: list[Node]) -> list[Node]:
        passes, decider, memory_budget = self.passes, self._decider, self._shares.sum_bytes
        for nodes in runs_within(level, [passes.stats_bytes()] * len(level), memory_budget):
            for (tree, upper), sums in zip(nodes, passes.compute_stats(nodes), strict=True):
                decider.open(tree, upper, *sums)
        pooled = []
        for tree, upper in level:
            if upper.parent >= 0 and upper.task.node == tree.upper_nodes[upper.parent].left:
                decider.close(tree, tree.upper_nodes[upper.parent])
            if not upper.n_cells:
                decider.close(tree, upper)
            elif not self._is_handed_over(upper):
                pooled.append((tree, upper))
        children = []
        for nodes in runs_within(pooled, (8 * upper.n_cells for _, upper in pooled), memory_budget):
            for (tree, upper), cells in zip(nodes, passes.pool(nodes), strict=True):
                children += [(tree, child) for child in decider.split(tree, upper, cells)]
        return children

    def grow(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        n_batches = -(-len(trees) // self._shares.batch_trees)
        for batch in range(n_batches):
            yield from self._grow_batch(
                trees[len(trees) * batch // n_batches : len(trees) * (batch + 1) // n_batches]
            )

    def _grow_batch(self, numbers: range) -> Generator[tuple[Forest, FastStats]]:
        context, shares = self.passes.context, self._shares
        trees = [
            Tree(number, draws, np.ones(context.params.n_classes, np.int64))
            for number, draws in zip(numbers, self._host.block_draws(context.sampler, numbers), strict=True)
        ]
        level = [(tree, self._decider.plant(tree, context.sampler.seed)) for tree in trees]
        while level:
            level = self._split_level(level)

        n_rows = [sum(upper.task.n for upper in tree.upper_nodes if not upper.subtree) for tree in trees]
        # A pass sets aside less than a tree's rows only if that keeps them in memory.
        memory_budget = min(sum(n_rows), shares.spilled_rows) if shares.spills_to_memory else sum(n_rows)
        memory_budget = max(
            memory_budget,
            *(upper.task.n for tree in trees for upper in tree.upper_nodes if not upper.subtree),
            0,
        )
        with closing(Subtrees(self.passes, self._host, shares, memory_budget, self._scratch_dir)) as subtrees:
            for group in runs_within(trees, n_rows, shares.spilled_rows):
                yield self._finish(group, subtrees)

    def _finish(self, trees: list[Tree], subtrees: Subtrees) -> tuple[Forest, FastStats]:
        stats = subtrees.grow(
            [(tree, upper) for tree in trees for upper in tree.upper_nodes if not upper.subtree]
        )
        for tree in trees:
            stats = stats.plus(tree.stats)
        return join((splice(tree, self.passes.context.n_classes) for tree in trees), len(trees)), stats
