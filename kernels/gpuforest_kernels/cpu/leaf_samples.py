"""Builds a tree's quantile tree, and lists the training rows in its leaves. One thread handles one tree.

`gpuforest.tree.quantile_trees` describes the arrays.
"""

import numpy as np

from ..layout import LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared.casts import int64
from .intrinsics import cpu_kernel

# The fewest draws on either side of a quantile tree's split. Saved models are validated against it.
MIN_DRAWS = 5


@cpu_kernel
def quantile_nodes(nodes: np.ndarray) -> np.ndarray:
    """Return the nodes of a tree's quantile tree, in canonical order and with empty leaves."""
    draws = np.empty(len(nodes), np.uint32)
    for node in range(len(nodes) - 1, -1, -1):
        left = int64(nodes[node, LINK])
        draws[node] = left - LEAF if left >= LEAF else draws[left] + draws[left + 1]
    out, stack = np.zeros((len(nodes), NODE_WORDS), np.uint32), [(int64(0), int64(0))]
    n_nodes = 1
    while len(stack):
        node, new = stack.pop()
        left = int64(nodes[node, LINK])
        if left >= LEAF or draws[node] < 2 * MIN_DRAWS:
            out[new, LINK] = LEAF
        elif min(draws[left], draws[left + 1]) < MIN_DRAWS:
            stack.append((left + (draws[left + 1] > draws[left]), new))
        else:
            out[new, LINK] = n_nodes
            out[new, TEST], out[new, PAYLOAD] = nodes[node, TEST], nodes[node, PAYLOAD]
            stack.append((left + 1, n_nodes + 1))
            stack.append((left, n_nodes))
            n_nodes += 2
    return out[:n_nodes].copy()


@cpu_kernel
def group_ranks(nodes: np.ndarray, order: np.ndarray, leaves: np.ndarray) -> None:
    """Sort the ranks by leaf, and write each leaf's size and offset to `nodes`. `order` has each rank's row.

    `leaves` comes in with each row's leaf, and its start is overwritten with the tree's RANKS.
    """
    by_rank, ends = np.empty(len(order), np.uint32), np.zeros(len(nodes), np.uint32)
    for rank in range(len(order)):
        by_rank[rank] = leaves[order[rank]]
    for leaf in by_rank:
        ends[leaf] += 1
    at = 0
    for node in range(len(nodes)):
        if nodes[node, LINK] >= LEAF:
            nodes[node, LINK], nodes[node, PAYLOAD] = LEAF | ends[node], at
            ends[node], at = at, at + ends[node]
    for rank in range(len(order)):
        leaves[ends[by_rank[rank]]] = rank
        ends[by_rank[rank]] += 1


@cpu_kernel
def accumulate_shares(nodes: np.ndarray, ranks: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> None:
    """Write to `shares` each leaf's cumulative weights, as shares of its total. `weights` are by rank."""
    for node in range(len(nodes)):
        if nodes[node, LINK] >= LEAF:
            start, total, cumulative = int64(nodes[node, PAYLOAD]), 0.0, 0.0
            positions = range(start, start + int64(nodes[node, LINK]) - LEAF)
            for at in positions:
                total += weights[ranks[at]]
            for at in positions:
                cumulative += weights[ranks[at]]
                shares[at] = cumulative / total
