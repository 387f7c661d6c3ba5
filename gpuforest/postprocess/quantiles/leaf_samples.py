"""Attaches quantile trees to grown trees, with the training rows that reach each of their leaves."""

from dataclasses import replace

import numpy as np

from gpuforest._core.types import Table, Targets, TreeParams
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.quantiles import build_quantile_nodes, fill_leaves
from gpuforest.engine.bootstrap import blocks_with_in_bag, sampler_of
from gpuforest.tree import quantile_trees
from gpuforest.tree.forest import Forest, PerTree

# Multiplying row numbers by 2**32 over the golden ratio scatters them evenly.
_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def _one_row_per_tree(array: np.ndarray) -> PerTree:
    return PerTree(array.reshape(-1), np.arange(len(array) + 1) * array.shape[1])


class LeafSampleIndexer:
    """Ranks the training rows once, and then attaches quantile trees to any trees that it is called on.

    The targets are on the host.
    """

    def __init__(self, table: Table, targets: Targets, tree_params: TreeParams, cpu: CpuBackend) -> None:
        self._table, self._cpu, weights = table, cpu, targets.weights
        self._sampler = sampler_of(targets, tree_params, cpu)
        # Equal targets are shuffled: in a sorted table, a row would rank in the middle of its neighbours.
        shuffle = np.arange(table.n_rows, dtype=np.uint32) * _GOLDEN_RATIO
        order = np.lexsort((shuffle, targets.values)).astype(np.uint32)
        self._order = order = order if weights is None else order[weights[order] > 0]
        self._targets = targets.values[order] + 0.0  # turns -0.0 into 0.0
        self._weights = None
        if weights is not None and (kept := weights[order]).min() < kept.max():
            self._weights = np.maximum(kept / kept.max(), np.finfo(float).tiny)
        # Out-of-bag rows are unlike new rows if heavy rows are rarely among them, or if the leaves hold other
        # rows of their own groups.
        calibrates = tree_params.n_draws is not None and self._weights is None and targets.groups is None
        self._probes = order[quantile_trees.probe_ranks(len(order)) if calibrates else []].astype(np.int64)

    def _find_leaves(self, trees: Forest, first_tree: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's leaf, shaped (trees, rows), and PROBES, for these quantile trees."""
        leaves = np.empty((trees.n_trees, self._table.n_rows), np.uint32)
        probes = np.empty((trees.n_trees, len(self._probes)), np.uint32)
        numbers, cpu = range(first_tree, first_tree + trees.n_trees), self._cpu
        max_rows = max(cpu.block_cells // trees.n_trees, 1)
        for start, block, in_bag in blocks_with_in_bag(self._table, self._sampler, numbers, cpu, max_rows):
            leaves[:, start : start + len(block)] = cpu.leaves(trees, block).T
            is_here = (start <= self._probes) & (self._probes < start + len(block))
            rows = self._probes[is_here]
            probes[:, is_here] = np.where(in_bag[:, rows - start], quantile_trees.IN_BAG, leaves[:, rows])
        return leaves, probes

    def __call__(self, part: Forest, first_tree: int) -> Forest:
        """Return `part`, the trees numbered from `first_tree`, with quantile trees. Reads the table once."""
        nodes = build_quantile_nodes(part, self._cpu)
        trees = quantile_trees.quantile_forest(part, nodes)
        leaves, probes = self._find_leaves(trees, first_tree)
        ranks, shares = fill_leaves(trees, leaves, self._order, self._weights, self._cpu)
        targets = self._targets[: 0 if first_tree else None]
        attached = {
            quantile_trees.NODES: nodes,
            quantile_trees.RANKS: _one_row_per_tree(ranks),
            quantile_trees.SHARES: _one_row_per_tree(shares),
            quantile_trees.PROBES: _one_row_per_tree(probes),
            quantile_trees.TARGETS: PerTree(targets, np.array([0] + [len(targets)] * part.n_trees)),
        }
        return replace(part, attached={**part.attached, **attached})
