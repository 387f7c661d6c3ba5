"""Which of a tree's splits are worth keeping: the best few, or those that repay a price for each leaf.

A child always follows its parent, so a loop from the last node to the first meets children first.
"""

import heapq
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.node_stats import Measures
from gpuforest_kernels._numba.compiling import device_function
from gpuforest_kernels.cpu.intrinsics import cpu_kernel
from gpuforest_kernels.layout import LEAF, LINK
from gpuforest_kernels.shared.casts import int64

# Alphas within this factor are equal, since sums of the same gains round differently in another order.
TIE = 1 + 2.0**-36
_NONE = -1


class Links(NamedTuple):
    """CART's weakest links. Each is a split, with those below it that are pruned in the same step."""

    alphas: np.ndarray  # for each node: the least alpha at which it no longer splits; -inf at a leaf
    n_splits: np.ndarray  # at the top node of a link; 0 elsewhere


@cpu_kernel
def best_splits(nodes: np.ndarray, gains: np.ndarray, n_splits: int) -> np.ndarray:
    """Flags the splits of a tree that is grown best first. Of equal gains, the lower node's comes first."""
    kept = np.zeros(len(nodes), np.bool_)
    frontier = [(-gains[0], int64(0))]
    while n_splits and len(frontier):
        node = heapq.heappop(frontier)[1]
        left = int64(nodes[node, LINK])
        if left < LEAF:
            kept[node], n_splits = True, n_splits - 1
            heapq.heappush(frontier, (-gains[left], left))
            heapq.heappush(frontier, (-gains[left + 1], left + 1))
    return kept


@device_function
def _fall_in_impurity(weight: np.ndarray, impurity: np.ndarray, node: int, left: int) -> float:
    """Weighted by the node's share of the tree, and so in the units of alpha."""
    unit = 1 / weight[0]
    remaining = weight[left] * unit * impurity[left] + weight[left + 1] * unit * impurity[left + 1]
    fall = weight[node] * unit * impurity[node] - remaining
    return max(fall, 0.0) if fall == fall else np.inf  # the variance of huge targets overflows


@cpu_kernel
def drop_weak_splits(
    nodes: np.ndarray, weight: np.ndarray, impurity: np.ndarray, alpha: float, kept: np.ndarray
) -> None:
    """Clears the flag of each split whose best branch lowers the impurity by at most `alpha` a leaf."""
    profits = np.zeros(len(nodes))
    for node in range(len(nodes) - 1, -1, -1):
        if kept[node]:
            left = int64(nodes[node, LINK])
            profit = (
                _fall_in_impurity(weight, impurity, node, left)
                - alpha * TIE
                + profits[left]
                + profits[left + 1]
            )
            profits[node], kept[node] = max(profit, 0.0), profit > 0


@device_function
def _merged(first: int, second: int, alphas: np.ndarray, below: np.ndarray) -> int:
    """The top of two skew heaps joined, the highest alpha first."""
    if first == _NONE or second == _NONE:
        return max(first, second)
    if alphas[first] < alphas[second]:
        first, second = second, first
    top = first
    while first != _NONE:
        rest = int64(below[first, 1])
        if rest == _NONE or alphas[rest] < alphas[second]:
            rest, second = second, rest
        below[first, 0], below[first, 1] = rest, below[first, 0]
        first = _NONE if second == _NONE else rest
    return top


@cpu_kernel
def _find_links(
    nodes: np.ndarray, weight: np.ndarray, impurity: np.ndarray, alphas: np.ndarray, n_splits: np.ndarray
) -> None:
    """A split takes over the links below it that would outlast it. The rest stay in a heap beneath it."""
    below = np.full((len(nodes), 2), _NONE, np.int32)
    for node in range(len(nodes) - 1, -1, -1):
        left = int64(nodes[node, LINK])
        if left >= LEAF:
            continue
        fall, count = _fall_in_impurity(weight, impurity, node, left), 1
        right = left + 1 if n_splits[left + 1] else _NONE
        top = _merged(left if n_splits[left] else _NONE, right, alphas, below)
        while top != _NONE and alphas[top] * TIE * count >= fall:
            fall, count = fall + alphas[top] * n_splits[top], count + n_splits[top]
            n_splits[top] = 0
            top = _merged(int64(below[top, 0]), int64(below[top, 1]), alphas, below)
        alphas[node], n_splits[node], below[node, 0] = fall / count, count, top
    for node in range(len(nodes)):
        left = int64(nodes[node, LINK])
        if left < LEAF:
            alphas[left] = min(alphas[left], alphas[node])
            alphas[left + 1] = min(alphas[left + 1], alphas[node])


def weakest_links(nodes: np.ndarray, measures: Measures) -> Links:
    links = Links(np.full(len(nodes), -np.inf), np.zeros(len(nodes), np.int64))
    _find_links(nodes, measures.weight, measures.impurity, *links)
    return links
