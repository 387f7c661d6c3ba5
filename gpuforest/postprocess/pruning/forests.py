"""Prunes each tree of a forest, and computes its cost-complexity pruning path."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.utils import Bunch

from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.node_stats import tree_stats
from gpuforest.backends.cpu.pruning import prune_tree, threads_for, weakest_links
from gpuforest.tree.forest import Forest, join
from gpuforest_kernels.layout import LEAF, LINK

# Trees are pruned in batches, so that few wait in memory to be joined.
_BATCH_TREES_PER_THREAD = 8


def prune(forest: Forest, criterion: str, max_leaves: int | None, alpha: float, cpu: CpuBackend) -> Forest:
    """Return the trees cut back best first to `max_leaves`, and then pruned by cost-complexity at `alpha`."""
    if max_leaves is None and not alpha:
        return forest
    prune_one = partial(prune_tree, criterion=criterion, max_leaves=max_leaves, alpha=alpha)

    def pruned_trees() -> Iterator[Forest]:
        trees, step = range(forest.n_trees), cpu.n_threads * _BATCH_TREES_PER_THREAD
        for first in trees[::step]:
            batch = list(map(forest.tree, trees[first : first + step]))
            yield from threads_for(forest, cpu).map_parallel(prune_one, batch)

    return join(pruned_trees(), forest.n_trees)


def pruning_path(forest: Forest, criterion: str) -> Bunch:
    """Return the alpha, total impurity and number of leaves, unpruned and after each weakest link is cut.

    For a forest, the impurities and leaves are means per tree.
    """
    impurity, alphas, sizes = 0.0, [], []
    for tree in map(forest.tree, range(forest.n_trees)):
        stats, is_leaf = tree_stats(tree, criterion), tree.nodes[:, LINK] >= LEAF
        impurity += (stats.weight / stats.weight[0] * stats.impurity)[is_leaf].sum()
        criticals, n_splits = weakest_links(tree, stats)
        alphas.append(criticals[n_splits > 0])
        sizes.append(n_splits[n_splits > 0])
    steps, removed = np.concatenate([[0.0], *alphas]), np.concatenate([[0], *sizes])
    order = steps.argsort(kind="stable")
    steps, removed = steps[order], removed[order]
    return Bunch(
        ccp_alphas=steps,
        impurities=(impurity + (steps * removed).cumsum()) / forest.n_trees,
        n_leaves=1 + (removed.sum() - removed.cumsum()) / forest.n_trees,
    )
