"""Chooses which of a tree's splits to keep, and turns the rest into leaves. One thread handles one tree.

A child always follows its parent, so a loop from the last node to the first meets children first. Sibling
pairs are numbered depth first, so a split's descendants are consecutive, starting at its left child, and the
nodes that survive pruning are already in canonical order.
"""

import heapq

import numpy as np

from .._numba.compiling import device_function
from ..layout import CLASS_SHIFT, LEAF, LEAF_RECORD, LINK, NODE_WORDS, PAYLOAD, RECORD_VALUE, TEST
from ..shared.casts import int64
from ..shared.primitives import Pointer, pointers, ptr_add
from ..shared.rng import fold_in, uniform_int
from ..shared.routing import record_length
from .intrinsics import cpu_kernel
from .node_stats import TreeStats, count_classes, read_class, words_of

# Alphas within this factor count as equal, since sums of the same gains round differently in another order.
TIE = 1 + 2.0**-36
_EMPTY = -1  # a heap with no nodes


@cpu_kernel
def hash_rows(seed: np.uint64, stream: int, first_row: int, out: np.ndarray) -> None:
    """Fill `out` with a uniform number in [0, 1) for each row, from `first_row` on."""
    key = fold_in(int64(seed), stream)
    for row in range(len(out)):
        out[row] = uniform_int(fold_in(key, first_row + row), 1 << 24) * 2.0**-24


@cpu_kernel
def best_splits(nodes: np.ndarray, gains: np.ndarray, n_splits: int) -> np.ndarray:
    """Return a mask of the first `n_splits` splits in best-first order. Ties go to the lower node number."""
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
def _impurity_decrease(weight: np.ndarray, impurity: np.ndarray, node: int, left: int) -> float:
    """Return a split's impurity decrease times its share of the tree's weight, which is the unit of alpha."""
    unit = 1 / weight[0]
    remaining = weight[left] * unit * impurity[left] + weight[left + 1] * unit * impurity[left + 1]
    decrease = weight[node] * unit * impurity[node] - remaining
    return max(decrease, 0.0) if decrease == decrease else np.inf  # the variance of huge targets overflows


@cpu_kernel
def drop_weak_splits(
    nodes: np.ndarray, weight: np.ndarray, impurity: np.ndarray, alpha: float, kept: np.ndarray
) -> None:
    """Clear `kept` at each split whose best subtree lowers the impurity by at most `alpha` per added leaf."""
    profits = np.zeros(len(nodes))
    for node in range(len(nodes) - 1, -1, -1):
        if kept[node]:
            left = int64(nodes[node, LINK])
            decrease = _impurity_decrease(weight, impurity, node, left)
            profit = decrease - alpha * TIE + profits[left] + profits[left + 1]
            profits[node], kept[node] = max(profit, 0.0), profit > 0


@device_function
def _merge_heaps(first: int, second: int, alphas: np.ndarray, children: np.ndarray) -> int:
    """Merge two skew heaps of nodes, each with its highest alpha on top, and return the new top."""
    if first == _EMPTY or second == _EMPTY:
        return max(first, second)
    if alphas[first] < alphas[second]:
        first, second = second, first
    top = first
    while first != _EMPTY:
        rest = int64(children[first, 1])
        if rest == _EMPTY or alphas[rest] < alphas[second]:
            rest, second = second, rest
        children[first, 0], children[first, 1] = rest, children[first, 0]
        first = _EMPTY if second == _EMPTY else rest
    return top


@cpu_kernel
def find_weakest_links(
    nodes: np.ndarray, weight: np.ndarray, impurity: np.ndarray, alphas: np.ndarray, n_splits: np.ndarray
) -> None:
    """Write each split's critical alpha to `alphas`, and each weakest link's size to `n_splits` at its top.

    Bottom up, a split absorbs the links below it that would outlast it. The rest stay in a heap beneath it.
    """
    children = np.full((len(nodes), 2), _EMPTY, np.int32)
    for node in range(len(nodes) - 1, -1, -1):
        left = int64(nodes[node, LINK])
        if left >= LEAF:
            continue
        decrease, count = _impurity_decrease(weight, impurity, node, left), 1
        right = left + 1 if n_splits[left + 1] else _EMPTY
        top = _merge_heaps(left if n_splits[left] else _EMPTY, right, alphas, children)
        while top != _EMPTY and alphas[top] * TIE * count >= decrease:
            decrease, count = decrease + alphas[top] * n_splits[top], count + n_splits[top]
            n_splits[top] = 0
            top = _merge_heaps(int64(children[top, 0]), int64(children[top, 1]), alphas, children)
        alphas[node], n_splits[node], children[node, 0] = decrease / count, count, top
    # No split outlasts its parent.
    for node in range(len(nodes)):
        left = int64(nodes[node, LINK])
        if left < LEAF:
            alphas[left] = min(alphas[left], alphas[node])
            alphas[left + 1] = min(alphas[left + 1], alphas[node])


@device_function
def _sum_leaves(
    nodes: np.ndarray, records: np.ndarray, left: int, weights: np.ndarray, classes: np.ndarray
) -> tuple[int, int]:
    """Return the number of draws and of classes in the leaves under the split whose left child is `left`.

    Lists those classes in `classes`, and adds their weights to `weights`, which is empty for a regressor.
    """
    draws = n_present = 0
    node, stop = left, left + 2
    while node < stop:
        words = words_of(nodes, node)
        node += 1
        if words[LINK] < LEAF:
            stop += 2
            continue
        draws += int64(words[LINK]) - LEAF
        for index in range(count_classes(words) if len(weights) else 0):
            label, weight = read_class(words, records, index)
            classes[n_present] = label
            n_present += weights[label] == 0 and weight != 0
            weights[label] += weight
    return draws, n_present


@device_function
def _write_classes(weights: np.ndarray, classes: np.ndarray, n_present: int, record: Pointer) -> None:
    """Write a leaf record of `classes[:n_present]`, in ascending order, and reset their `weights` to 0."""
    for index in range(n_present):
        word = classes[index] << CLASS_SHIFT | weights[classes[index]]
        weights[classes[index]], at = 0, index
        while at and record[at - 1] > word:
            record[at], at = record[at - 1], at - 1
        record[at] = word


@cpu_kernel
def collapse_splits(
    nodes: np.ndarray, records: np.ndarray, kept: np.ndarray, n_classes: int, summaries: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and records of the tree with only its `kept` splits. Clears `kept` under the others.

    `summaries` has the record that each split of a regressor takes as a leaf. A classifier's has no columns.
    """
    # At each left child: first whether its pair survives, and then its new node number.
    numbers, n_nodes = np.zeros(len(nodes), np.uint32), 1
    for node in range(len(nodes)):
        left = int64(nodes[node, LINK])
        if kept[node]:
            numbers[left] = 1
        elif left < LEAF:
            kept[left] = kept[left + 1] = False
    sources = np.zeros(len(nodes), np.uint32)
    for left in range(1, len(nodes), 2):
        survives, numbers[left] = int64(numbers[left]), n_nodes
        sources[n_nodes], sources[n_nodes + 1] = left, left + 1
        n_nodes += 2 * survives

    new_nodes = np.empty((n_nodes, NODE_WORDS), np.uint32)
    new_records = np.empty(len(records) + len(nodes) + n_nodes * summaries.shape[1], np.int64)
    weights, classes, at = np.zeros(n_classes, np.int64), np.empty(n_classes + 1, np.int64), 0
    for new, node in enumerate(sources[:n_nodes]):
        words = words_of(nodes, int64(node))
        link, test, payload = int64(words[LINK]), int64(words[TEST]), int64(words[PAYLOAD])
        if kept[node] or link >= LEAF:
            length = record_length(words, pointers(records))
            for index in range(length):
                new_records[at + index] = records[payload + index]
            link = link if link >= LEAF else int64(numbers[link])
        else:
            draws, length = _sum_leaves(nodes, records, link, weights, classes)
            _write_classes(weights, classes, length, ptr_add(pointers(new_records), at))
            for index in range(summaries.shape[1]):
                new_records[at + index], length = summaries[link >> 1, index], index + 1
            link, test = LEAF | draws, LEAF_RECORD | length
        new_nodes[new, LINK], new_nodes[new, TEST] = link, test
        new_nodes[new, PAYLOAD] = at if length else payload
        at += length
    return new_nodes, new_records[:at].copy()


@cpu_kernel
def summarise_splits(nodes: np.ndarray, stats: TreeStats, max_value: float) -> np.ndarray:
    """Return the weight, impurity and mean of each split of a regressor, in the order of their children."""
    summaries = np.empty((len(nodes) // 2, RECORD_VALUE + 1))
    for node in range(len(nodes)):
        if nodes[node, LINK] < LEAF:
            pair = int64(nodes[node, LINK]) >> 1
            summaries[pair, 0], summaries[pair, 1] = stats.weight[node], stats.impurity[node]
            # A mean may round past the bound on the targets.
            summaries[pair, RECORD_VALUE] = min(max(stats.mean[node], -max_value), max_value)
    return summaries
