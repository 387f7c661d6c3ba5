"""Prunes each tree of a forest, and lists the steps in which it could be pruned."""

from collections.abc import Iterator

import numpy as np
from sklearn.utils import Bunch

from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.node_stats import measure
from gpuforest.postprocess.pruning.collapsing import collapse
from gpuforest.postprocess.pruning.splits import best_splits, drop_weak_splits, weakest_links
from gpuforest.tree.forest import Forest, join
from gpuforest_kernels.layout import LEAF, LINK

_TREES_FOR_EACH_THREAD = 8
# Smaller trees take less time than handing the interpreter from thread to thread.
_MIN_THREADED_NODES = 4096


def threads_for(forest: Forest, cpu: CpuBackend) -> CpuBackend:
    return cpu if len(forest.nodes) >= _MIN_THREADED_NODES * forest.n_trees else CpuBackend(1)


def prune(forest: Forest, criterion: str, max_leaves: int | None, alpha: float, cpu: CpuBackend) -> Forest:
    """Trims each tree to its best-first leaves, and then prunes it by cost-complexity."""
    if max_leaves is None and not alpha:
        return forest

    def prune_tree(index: int) -> Forest:
        tree = forest.tree(index)
        nodes, n_splits = tree.arrays[0], len(tree.nodes) // 2
        if not n_splits:
            return tree
        measures = measure(tree, criterion)
        if max_leaves is None or max_leaves > n_splits:
            kept = nodes[:, LINK] < LEAF
        else:
            kept = best_splits(nodes, measures.gain, max_leaves - 1)
        if alpha:
            drop_weak_splits(nodes, measures.weight, measures.impurity, alpha, kept)
        return collapse(tree, measures, kept)

    def pruned_trees() -> Iterator[Forest]:
        trees, step = list(range(forest.n_trees)), cpu.n_threads * _TREES_FOR_EACH_THREAD
        for first in trees[::step]:
            yield from threads_for(forest, cpu).map_parallel(prune_tree, trees[first : first + step])

    return join(pruned_trees(), forest.n_trees)


def pruning_path(forest: Forest, criterion: str) -> Bunch:
    """The trees as they are, then after each weakest link is cut. A forest's figures are means per tree."""
    impurity, alphas, n_splits = 0.0, [], []
    for tree in map(forest.tree, range(forest.n_trees)):
        measures, is_leaf = measure(tree, criterion), tree.nodes[:, LINK] >= LEAF
        impurity += (measures.weight / measures.weight[0] * measures.impurity)[is_leaf].sum()
        links = weakest_links(tree.arrays[0], measures)
        alphas.append(links.alphas[links.n_splits > 0])
        n_splits.append(links.n_splits[links.n_splits > 0])
    steps, removed = np.concatenate([[0.0], *alphas]), np.concatenate([[0], *n_splits])
    order = steps.argsort(kind="stable")
    steps, removed = steps[order], removed[order]
    return Bunch(
        ccp_alphas=steps,
        impurities=(impurity + (steps * removed).cumsum()) / forest.n_trees,
        n_leaves=1 + (removed.sum() - removed.cumsum()) / forest.n_trees,
    )
