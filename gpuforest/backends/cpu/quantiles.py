"""Launches the kernels that build and predict from quantile trees. See `gpuforest.tree.quantile_trees`."""

import numpy as np

from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.tree.forest import Forest, PerTree, read_only
from gpuforest.tree.quantile_trees import NODES, RANKS, SHARES, TARGETS, quantile_forest
from gpuforest_kernels.cpu.leaf_samples import accumulate_shares, group_ranks, quantile_nodes
from gpuforest_kernels.cpu.quantiles import LEAF_FIELDS, MAX_WEIGHT, LeafSamples, Scratch, weigh_rows

# The leaves of this many (row, tree) pairs stay in the processor's cache until they are weighed.
_TILE_PAIRS = 1 << 17
_ONE_THREAD = CpuBackend(1)
_NO_RANKS, _NO_QUANTILES = np.zeros(0, np.int64), np.zeros(0)


def build_quantile_nodes(forest: Forest, cpu: CpuBackend) -> PerTree:
    """Return a forest's NODES, with empty leaves."""
    parts = cpu.map_parallel(quantile_nodes, [forest.tree(tree).arrays[0] for tree in range(forest.n_trees)])
    return PerTree(np.concatenate(parts).reshape(-1), np.cumsum([0, *(part.size for part in parts)]))


def fill_leaves(
    trees: Forest, leaves: np.ndarray, order: np.ndarray, weights: np.ndarray | None, cpu: CpuBackend
) -> tuple[np.ndarray, np.ndarray]:
    """Return RANKS and SHARES with a row for each of these quantile trees, and complete their leaves' words.

    Overwrites `leaves`, shaped (trees, rows). `order` and `weights` have each rank's row and weight.
    """
    shares = np.empty((trees.n_trees, 0 if weights is None else len(order)), np.float32)

    def fill(tree: int) -> None:
        group_ranks(trees.tree(tree).nodes, order, leaves[tree])
        if weights is not None:
            accumulate_shares(trees.tree(tree).nodes, leaves[tree], weights, shares[tree])

    cpu.map_parallel(fill, list(range(trees.n_trees)))
    return leaves[:, : len(order)], shares


def _kernel_arguments(forest: Forest) -> tuple[LeafSamples, Scratch]:
    """Return the forest's arrays and one thread's scratch, whose pages cost nothing until written."""
    ranks, shares, targets = (read_only(forest.attached[name].values) for name in (RANKS, SHARES, TARGETS))
    (nodes, node_starts), n_ranks = map(read_only, forest.attached[NODES]), len(targets)
    run_bits = (n_ranks.bit_length() - 1) // 2
    n_runs = (n_ranks >> run_bits) + 1
    lengths = n_ranks, 1, n_runs + 1, forest.n_trees * LEAF_FIELDS
    weights, floor, totals, leaves = (np.zeros(length, np.int64) for length in lengths)
    scratch = Scratch(weights, floor, totals, leaves, run_bits, n_runs, MAX_WEIGHT // forest.n_trees)
    return LeafSamples(nodes, node_starts, ranks, shares, len(shares) > 0, targets, n_ranks), scratch


def predict_rows(
    forest: Forest, quantiles: np.ndarray, block: np.ndarray, out: np.ndarray, rows: np.ndarray
) -> None:
    """Write the quantiles of `block[rows]` to `out[rows]`, on the calling thread."""
    (samples, scratch), trees = _kernel_arguments(forest), quantile_forest(forest, forest.attached[NODES])
    tile_rows = max(_TILE_PAIRS // forest.n_trees, 1)
    for first in range(0, len(rows), tile_rows):
        tile = rows[first : first + tile_rows]
        out[tile] = weigh_rows(samples, scratch, _ONE_THREAD.leaves(trees, block[tile]), quantiles, _NO_RANKS)


def locate_ranks(forest: Forest, leaves: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the quantile at which each training row's target lies in its own predicted distribution.

    `leaves` is shaped (rows, trees), with -1 for a tree to ignore. A row that no tree predicts gets NaN.
    """
    return weigh_rows(*_kernel_arguments(forest), leaves, _NO_QUANTILES, ranks)[:, 0]
