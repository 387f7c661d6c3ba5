"""Takes batches of trees through the passes, and then their subtrees through the device."""

from collections.abc import Generator
from contextlib import closing

import numpy as np

from gpuforest._core.types import FastStats
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import Backend, Work
from gpuforest.engine.streaming.budget import Shares
from gpuforest.engine.streaming.passes import Passes, runs_within
from gpuforest.engine.streaming.store import Store
from gpuforest.engine.streaming.subtrees import Subtrees
from gpuforest.engine.streaming.upper_tree import Decider, Node, Top, Tree, splice
from gpuforest.tree.forest import Forest, join

# Passes are not worth making for smaller leaves than this.
_FEWEST_STREAMED_ROWS = 512


class Grower:
    """`work` is on the host, and the store has its ranks. `criterion` is the job's, for the backend."""

    def __init__(
        self,
        backend: Backend,
        work: Work,
        criterion: object,
        store: Store,
        shares: Shares,
        scratch_dir: str | None,
    ) -> None:
        self._host = CpuBackend(shares.n_threads)
        backend = self._host if backend.gpu is None else backend
        adopted = backend.adopt(
            work._replace(job=work.job._replace(criterion=criterion), room=shares.grower_bytes)
        )
        self.passes = Passes(backend, work, adopted, store, shares.stretch_rows)
        self._shares, self._scratch_dir, self._decider = shares, scratch_dir, Decider(work)

    def _is_handed_over(self, top: Top) -> bool:
        """Close to a limit on depth, a few more passes cost less than setting the rows aside."""
        passes, task = self.passes, top.task
        n_levels = passes.work.job.max_depth - task.depth
        stays = n_levels <= passes.backend.streamed_levels and task.n >> n_levels >= _FEWEST_STREAMED_ROWS
        return len(top.features) > 0 and task.n <= self._shares.subtree_rows and not stays

    def _split_level(self, level: list[Node]) -> list[Node]:
        passes, decider, room = self.passes, self._decider, self._shares.sum_bytes
        for nodes in runs_within(level, [passes.tally_bytes()] * len(level), room):
            for (tree, top), sums in zip(nodes, passes.tally(nodes), strict=True):
                decider.open(tree, top, *sums)
        pooled = []
        for tree, top in level:
            if top.parent >= 0 and top.task.node == tree.tops[top.parent].left:
                decider.close(tree, tree.tops[top.parent])
            if not top.n_cells:
                decider.close(tree, top)
            elif not self._is_handed_over(top):
                pooled.append((tree, top))
        children = []
        for nodes in runs_within(pooled, (8 * top.n_cells for _, top in pooled), room):
            for (tree, top), cells in zip(nodes, passes.pool(nodes), strict=True):
                children += [(tree, child) for child in decider.route(tree, top, cells)]
        return children

    def grow(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        n_batches = -(-len(trees) // self._shares.batch_trees)
        for batch in range(n_batches):
            yield from self._grow_batch(
                trees[len(trees) * batch // n_batches : len(trees) * (batch + 1) // n_batches]
            )

    def _grow_batch(self, numbers: range) -> Generator[tuple[Forest, FastStats]]:
        work, shares = self.passes.work, self._shares
        trees = [
            Tree(number, draws, np.ones(work.job.n_classes, np.int64))
            for number, draws in zip(numbers, self._host.block_draws(work.bagging, numbers), strict=True)
        ]
        level = [(tree, self._decider.plant(tree, work.bagging.seed)) for tree in trees]
        while level:
            level = self._split_level(level)

        n_rows = [sum(top.task.n for top in tree.tops if not top.piece) for tree in trees]
        # A pass sets aside less than a tree's rows only if that keeps them in memory.
        room = min(sum(n_rows), shares.spilled_rows) if shares.spills_to_memory else sum(n_rows)
        room = max(room, *(top.task.n for tree in trees for top in tree.tops if not top.piece), 0)
        with closing(Subtrees(self.passes, self._host, shares, room, self._scratch_dir)) as subtrees:
            for group in runs_within(trees, n_rows, shares.spilled_rows):
                yield self._finish(group, subtrees)

    def _finish(self, trees: list[Tree], subtrees: Subtrees) -> tuple[Forest, FastStats]:
        stats = subtrees.grow([(tree, top) for tree in trees for top in tree.tops if not top.piece])
        for tree in trees:
            stats = stats.plus(tree.stats)
        return join((splice(tree, self.passes.work.n_classes) for tree in trees), len(trees)), stats
