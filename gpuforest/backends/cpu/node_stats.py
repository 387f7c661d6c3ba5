"""Each node's count, weight, value and impurity, summed up from the leaves, and what follows from them.

A child always follows its parent, so a loop from the last node to the first meets children first.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from gpuforest.tree.forest import SPLITS, Forest, read_only
from gpuforest_kernels.cpu.intrinsics import cpu_kernel
from gpuforest_kernels.layout import (
    CLASS_SHIFT,
    FEATURE_MASK,
    LEAF,
    LEAF_RECORD,
    LINK,
    PAYLOAD,
    RECORD_IMPURITY,
    RECORD_VALUE,
    RECORD_WEIGHT,
    TEST,
    WEIGHT_MASK,
)
from gpuforest_kernels.shared.arithmetic import log2
from gpuforest_kernels.shared.casts import int64


class Measures(NamedTuple):
    """One entry for each node of a tree. Weights and gains each have an arbitrary scale."""

    weight: np.ndarray
    impurity: np.ndarray
    gain: np.ndarray  # weight times the fall in impurity; 0 at a leaf
    mean: np.ndarray  # of the target; 0 in a classifier


@cpu_kernel
def add_up(nodes: np.ndarray, totals: np.ndarray) -> None:
    """Give each split the sum of its children's `totals`, in place."""
    for node in range(len(nodes) - 1, -1, -1):
        left = int64(nodes[node, LINK])
        if left < LEAF:
            for column in range(totals.shape[1]):
                totals[node, column] = totals[left, column] + totals[left + 1, column]


@cpu_kernel
def parents_and_depths(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parents, depths = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.int64)
    for node in range(len(nodes)):
        left = int64(nodes[node, LINK])
        if left < LEAF:
            parents[left] = parents[left + 1] = node
            depths[left] = depths[left + 1] = depths[node] + 1
    return parents, depths


@cpu_kernel
def _read_leaf(
    leaf: np.ndarray, records: np.ndarray, classes: np.ndarray, weights: np.ndarray, at: int
) -> int:
    """Write a leaf's classes and their weights from position `at`, and return the position after them."""
    if leaf[TEST] < LEAF_RECORD:
        classes[at], weights[at] = leaf[TEST], leaf[LINK] - LEAF
        return at + 1
    length = leaf[TEST] - LEAF_RECORD
    for entry in range(length):
        word = records[leaf[PAYLOAD] + entry]
        classes[at + entry], weights[at + entry] = word >> CLASS_SHIFT, word & WEIGHT_MASK
    return at + length


@cpu_kernel
def _weigh_leaves(nodes: np.ndarray, records: np.ndarray, table: np.ndarray) -> None:
    classes, weights = np.empty(table.shape[1], np.int64), np.empty(table.shape[1])
    for node in range(len(nodes)):
        if nodes[node, LINK] >= LEAF:
            for entry in range(_read_leaf(nodes[node], records, classes, weights, int64(0))):
                table[node, classes[entry]] = weights[entry]


@cpu_kernel
def _weight_and_impurity(weights: np.ndarray, start: int, stop: int, entropy: bool) -> tuple[float, float]:
    total = impurity = 0.0
    for entry in range(start, stop):
        total += weights[entry]
    if stop - start > 1:
        for entry in range(start, stop):
            share = weights[entry] / total
            if share > 0:
                impurity += share * (-log2(share) if entropy else 1 - share)
    return total, impurity


@cpu_kernel
def _measure_classes(
    nodes: np.ndarray, records: np.ndarray, parents: np.ndarray, n_classes: int, entropy: bool, out: Measures
) -> None:
    """Keep a stack with a list of the classes present in each finished subtree: never nodes × classes.

    Pairs are numbered depth first, so going through them backwards finds a pair's subtrees on top.
    """
    capacity = len(nodes) + len(records)
    classes, weights = np.empty(capacity, np.int64), np.empty(capacity)
    starts, n_lists = np.zeros(len(nodes) + 1, np.int64), 0
    # Where a class lies in the list being added to, if that list has it.
    places = np.zeros(n_classes, np.int32)
    for node in range(len(nodes) - 1, -1, -1):
        if nodes[node, LINK] >= LEAF:
            start = starts[n_lists]
            stop = _read_leaf(nodes[node], records, classes, weights, start)
            out.weight[node], out.impurity[node] = _weight_and_impurity(weights, start, stop, entropy)
            n_lists += 1
            starts[n_lists] = stop
        if node % 2 == 0:
            continue

        start, middle = starts[n_lists - 2], starts[n_lists - 1]
        for entry in range(start, middle):
            places[classes[entry]] = entry - start
        stop = middle
        for entry in range(middle, starts[n_lists]):
            place = start + places[classes[entry]]
            if place < middle and classes[place] == classes[entry]:
                weights[place] += weights[entry]
            else:
                classes[stop], weights[stop] = classes[entry], weights[entry]
                stop += 1
        n_lists -= 1
        starts[n_lists] = stop

        parent = parents[node]
        weight, impurity = _weight_and_impurity(weights, start, stop, entropy)
        remaining = out.weight[node] * out.impurity[node] + out.weight[node + 1] * out.impurity[node + 1]
        out.weight[parent], out.impurity[parent] = weight, impurity
        out.gain[parent] = max(weight * impurity - remaining, 0.0)


@cpu_kernel
def _measure_values(nodes: np.ndarray, records: np.ndarray, top_exponent: int, out: Measures) -> None:
    floats = records.view(np.float64)
    shrink, shrink_more = math.ldexp(1.0, -top_exponent // 2), math.ldexp(1.0, -(top_exponent // 2))
    for node in range(len(nodes) - 1, -1, -1):
        link, test, payload = int64(nodes[node, LINK]), nodes[node, TEST], int64(nodes[node, PAYLOAD])
        if link >= LEAF and test >= LEAF_RECORD:
            out.weight[node] = floats[payload + RECORD_WEIGHT]
            out.impurity[node] = floats[payload + RECORD_IMPURITY]
            out.mean[node] = floats[payload + RECORD_VALUE]
        elif link >= LEAF:
            out.weight[node] = link - LEAF
            out.mean[node] = np.int64(int64(test) << 32 | payload).view(np.float64)
        else:
            left, right = link, link + 1
            weight = out.weight[left] + out.weight[right]
            left_share, right_share = out.weight[left] / weight, out.weight[right] / weight
            # Halves, and gains relative to the largest target, stay finite for any finite targets.
            half_gap = out.mean[right] / 2 - out.mean[left] / 2
            within = left_share * out.impurity[left] + right_share * out.impurity[right]
            out.weight[node] = weight
            out.mean[node] = left_share * out.mean[left] + right_share * out.mean[right]
            out.impurity[node] = within + 4 * left_share * right_share * half_gap * half_gap
            out.gain[node] = weight * left_share * right_share * (half_gap * shrink * shrink_more) ** 2


@cpu_kernel
def _gather_summaries(nodes: np.ndarray, records: np.ndarray, splits: np.ndarray, out: np.ndarray) -> None:
    for node in range(len(nodes)):
        link, length = int64(nodes[node, LINK]), out.shape[1]
        source, first = (
            (records, int64(nodes[node, PAYLOAD])) if link >= LEAF else (splits, link // 2 * length)
        )
        for word in range(length):
            out[node, word] = source[first + word]


def summaries_of(tree: Forest) -> np.ndarray:
    """Each node's weight, impurity and values, for one tree that has SPLITS."""
    (nodes, records), splits = tree.arrays[:2], read_only(tree.attached[SPLITS].values)
    out = np.empty((len(nodes), RECORD_VALUE + tree.leaves.n_values))
    _gather_summaries(nodes, records.view(np.float64), splits, out)
    return out


def _measure_summaries(tree: Forest) -> Measures:
    weight, impurity, value = summaries_of(tree)[:, : RECORD_VALUE + 1].T.copy()
    is_split, gain = tree.nodes[:, LINK] < LEAF, np.zeros(len(weight))
    left = tree.nodes[is_split, LINK]
    with np.errstate(invalid="ignore"):
        loss = weight / weight[0] * impurity
        gain[is_split] = loss[is_split] - loss[left] - loss[left + 1]
    # The impurities of targets past 1e154 overflow.
    return Measures(weight, impurity, np.where(np.isfinite(gain) & (gain > 0), gain, 0.0), value)


def node_values(tree: Forest) -> np.ndarray:
    """A line for each node of one tree: its class shares, or the values that a leaf would hold."""
    if SPLITS in tree.attached:
        return summaries_of(tree)[:, RECORD_VALUE:]
    return class_shares(tree) if tree.n_classes else measure(tree, "squared_error").mean[:, None]


def measure(tree: Forest, criterion: str) -> Measures:
    """The statistics of every node of a forest of one tree. Entropy is in bits."""
    if SPLITS in tree.attached:
        return _measure_summaries(tree)
    nodes, records = tree.arrays[:2]
    out = Measures(*np.zeros((len(Measures._fields), len(nodes))))
    if tree.n_classes:
        _measure_classes(
            nodes, records, parents_and_depths(nodes)[0], tree.n_classes, criterion == "entropy", out
        )
    else:
        _measure_values(nodes, records, tree.top_exponent, out)
    return out


def class_shares(tree: Forest) -> np.ndarray:
    """The share of each node's weight that each class has, shaped (nodes, classes)."""
    nodes, records = tree.arrays[:2]
    table = np.zeros((len(nodes), tree.n_classes))
    _weigh_leaves(nodes, records, table)
    add_up(nodes, table)
    table /= table.sum(axis=1, keepdims=True)
    return table


def feature_importances(forest: Forest, n_columns: int, criterion: str) -> np.ndarray:
    """Each column's share of a tree's gain, averaged over the trees that have any; else zeros."""
    importances = np.zeros(n_columns)
    for tree in map(forest.tree, range(forest.n_trees)):
        gain = measure(tree, criterion).gain
        splits = np.flatnonzero(gain > 0)
        if len(splits):
            columns = tree.nodes[splits, TEST] & FEATURE_MASK
            importances += np.bincount(columns, gain[splits], n_columns) / gain.sum()
    return importances / importances.sum() if importances.any() else importances


@cpu_kernel
def _write_paths(
    leaves: np.ndarray, parents: np.ndarray, first: int, ends: np.ndarray, out: np.ndarray
) -> None:
    """Write each row's path through one tree, whose root is node `first`, backwards from its end."""
    for row in range(len(leaves)):
        node, at = leaves[row], ends[row] - 1
        while node:
            out[at] = first + node
            node, at = parents[node], at - 1
        out[at] = first


def decision_path(forest: Forest, leaves: np.ndarray) -> Any:
    """A CSR matrix of the nodes above and including `leaves`, which is shaped (rows, trees)."""
    n_rows, n_trees = leaves.shape
    by_tree = np.ascontiguousarray(leaves.T)
    families = [parents_and_depths(forest.tree(tree).arrays[0]) for tree in range(n_trees)]
    lengths = np.stack([depths[by_tree[tree]] + 1 for tree, (_, depths) in enumerate(families)], axis=1)
    ends = lengths.cumsum().reshape(n_rows, n_trees)
    columns = np.empty(lengths.sum(), np.int64)
    for tree, (parents, _) in enumerate(families):
        _write_paths(by_tree[tree], parents, forest.node_starts[tree], ends[:, tree].copy(), columns)
    row_starts = np.concatenate([[0], ends[:, -1]])
    return csr_matrix((np.ones(len(columns), np.intp), columns, row_starts), (n_rows, len(forest.nodes)))
