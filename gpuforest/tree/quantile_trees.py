"""The arrays that a forest fitted with `quantiles=True` keeps in `Forest.attached`.

A leaf of a row or two says nothing about spread. So quantiles come from a quantile tree: a copy of a tree in
which each split with fewer than 5 draws on one side is replaced by its larger subtree. The copy shares the
tree's records, and each of its leaves lists the training rows that reach it. A leaf has these words:

    LINK: LEAF | number of rows        TEST: 0        PAYLOAD: offset of its rows in the tree's RANKS

A row's rank is its position when all rows of positive weight are sorted by target. Probes are the rows on
which quantiles are calibrated. Model files depend on every constant here.
"""

import numpy as np

from gpuforest.tree.forest import Forest, PerTree
from gpuforest_kernels.layout import NODE_WORDS

NODES = "quantile_nodes"  # the quantile tree's words
RANKS = "quantile_ranks"  # leaf after leaf, each in ascending order
SHARES = "quantile_shares"  # beside RANKS: the cumulative share of the leaf's weight; empty without weights
PROBES = "quantile_probes"  # each probe's leaf, or IN_BAG; empty if the forest cannot be calibrated
TARGETS = "quantile_targets"  # by rank. All trees read them, but only the forest's first tree holds them.
DTYPES = {NODES: np.uint32, RANKS: np.uint32, SHARES: np.float32, PROBES: np.uint32, TARGETS: np.float64}

IN_BAG = (1 << 32) - 1
_MAX_PROBES = 4096


def probe_ranks(n_ranks: int) -> np.ndarray:
    """Return the ranks of the probes, which are evenly spaced."""
    n_probes = min(n_ranks, _MAX_PROBES)
    return (2 * np.arange(n_probes) + 1) * n_ranks // (2 * n_probes)


def quantile_forest(forest: Forest, nodes: PerTree) -> Forest:
    """Return the quantile trees with these NODES, as a forest that finds leaves but cannot predict."""
    words, starts = nodes.values.reshape(-1, NODE_WORDS), nodes.starts // NODE_WORDS
    return Forest(words, forest.records, starts, forest.record_starts, 0)
