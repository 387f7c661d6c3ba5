"""Statistics of a fitted tree's nodes, summed up from its leaves. One thread handles one whole tree.

A child always follows its parent, so a loop from the last node to the first meets children first.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import layout
from .._numba.compiling import device_function
from ..layout import LEAF, LEAF_RECORD, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared.arithmetic import log2
from ..shared.casts import int64
from ..shared.primitives import Pointer, float64_from_bits, pointers, ptr_add
from .intrinsics import cpu_kernel


class TreeStats(NamedTuple):
    """float64 statistics of each node of one tree. Weights and gains each have an arbitrary scale."""

    weight: np.ndarray
    impurity: np.ndarray
    gain: np.ndarray  # weight times the decrease in impurity; 0 at a leaf
    mean: np.ndarray  # of the target; 0 in a classifier


@device_function
def words_of(nodes: np.ndarray, node: int) -> Pointer:
    """Return a pointer to a node's three words."""
    return ptr_add(pointers(nodes), node * NODE_WORDS)


@device_function
def count_classes(words: Pointer) -> int:
    """Return the number of classes stored in a classifier's node, which is 0 at a split."""
    return max(int64(words[TEST]) - LEAF_RECORD, 1) if words[LINK] >= LEAF else 0


@device_function
def read_class(leaf: Pointer, records: np.ndarray, index: int) -> tuple[int, int]:
    """Return the `index`-th class present in a classifier's leaf, and its integer weight."""
    if leaf[TEST] < LEAF_RECORD:
        return int64(leaf[TEST]), int64(leaf[LINK]) - LEAF
    word = records[int64(leaf[PAYLOAD]) + index]
    return word >> layout.CLASS_SHIFT, word & layout.WEIGHT_MASK


@cpu_kernel
def list_classes(nodes: np.ndarray, records: np.ndarray, out: np.ndarray) -> int:
    """Write a column (node, class, weight) of `out` for each class in each leaf, and return their number."""
    n_entries = 0
    for node in range(len(nodes)):
        words = words_of(nodes, node)
        for index in range(count_classes(words)):
            out[0, n_entries] = node
            out[1, n_entries], out[2, n_entries] = read_class(words, records, index)
            n_entries += 1
    return n_entries


@cpu_kernel
def add_classes(nodes: np.ndarray, records: np.ndarray, slots: np.ndarray, totals: np.ndarray) -> None:
    """Add each leaf's class weights to `totals[slots[leaf]]`. Classes are taken modulo its width."""
    width = totals.shape[1]
    for node in range(len(nodes)):
        words = words_of(nodes, node)
        for index in range(count_classes(words)):
            label, weight = read_class(words, records, index)
            totals[slots[node], label if label < width else label % width] += weight


@cpu_kernel
def add_up(nodes: np.ndarray, totals: np.ndarray) -> None:
    """Set each split's row of `totals`, shaped (nodes, n), to the sum of its children's rows."""
    for node in range(len(nodes) - 1, -1, -1):
        left = int64(nodes[node, LINK])
        if left < LEAF:
            for column in range(totals.shape[1]):
                totals[node, column] = totals[left, column] + totals[left + 1, column]


@cpu_kernel
def parents_and_depths(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's parent and depth. Both are 0 at the root."""
    parents, depths = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.int64)
    for node in range(len(nodes)):
        left = int64(nodes[node, LINK])
        if left < LEAF:
            parents[left] = parents[left + 1] = node
            depths[left] = depths[left + 1] = depths[node] + 1
    return parents, depths


@device_function
def _weight_and_impurity(weights: np.ndarray, start: int, stop: int, entropy: bool) -> tuple[float, float]:
    """Return the sum of the class weights `weights[start:stop]`, and their entropy or Gini impurity."""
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
def classifier_stats(
    nodes: np.ndarray, records: np.ndarray, n_classes: int, entropy: bool, out: TreeStats
) -> None:
    """Write the weights, impurities and gains of a classifier's nodes to `out`, which starts as zeros.

    A stack holds a list of the classes present in each finished subtree, so memory is never nodes × classes.
    Sibling pairs are numbered depth first, so going through them backwards finds a pair's lists on top.
    """
    parents, capacity = parents_and_depths(nodes)[0], len(nodes) + len(records)
    classes, weights = np.empty(capacity, np.int64), np.empty(capacity)
    starts, n_lists = np.zeros(len(nodes) + 1, np.int64), 0
    # Each class's position in the list being merged into. It is stale if that list lacks the class.
    positions = np.zeros(n_classes, np.int32)
    for node in range(len(nodes) - 1, -1, -1):
        words = words_of(nodes, node)
        if words[LINK] >= LEAF:
            start = starts[n_lists]
            stop = start + count_classes(words)
            for entry in range(start, stop):
                classes[entry], weights[entry] = read_class(words, records, entry - start)
            out.weight[node], out.impurity[node] = _weight_and_impurity(weights, start, stop, entropy)
            n_lists += 1
            starts[n_lists] = stop
        if node % 2 == 0:
            continue

        # A left child completes its pair, so the top two lists merge into the parent's.
        start, middle = starts[n_lists - 2], starts[n_lists - 1]
        for entry in range(start, middle):
            positions[classes[entry]] = entry - start
        stop = middle
        for entry in range(middle, starts[n_lists]):
            match = start + positions[classes[entry]]
            if match < middle and classes[match] == classes[entry]:
                weights[match] += weights[entry]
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
def regressor_stats(nodes: np.ndarray, records: np.ndarray, top_exponent: int, out: TreeStats) -> None:
    """Write the statistics of a squared-error tree with one output to `out`, which starts as zeros."""
    floats = records.view(np.float64)
    # 2**-top_exponent in two factors, since it may be too large for one float64.
    shrink, shrink_more = math.ldexp(1.0, -top_exponent // 2), math.ldexp(1.0, -(top_exponent // 2))
    for node in range(len(nodes) - 1, -1, -1):
        link, test, payload = int64(nodes[node, LINK]), nodes[node, TEST], int64(nodes[node, PAYLOAD])
        if link >= LEAF and test >= LEAF_RECORD:
            out.weight[node] = floats[payload + layout.RECORD_WEIGHT]
            out.impurity[node] = floats[payload + layout.RECORD_IMPURITY]
            out.mean[node] = floats[payload + layout.RECORD_VALUE]
        elif link >= LEAF:
            out.weight[node] = link - LEAF
            out.mean[node] = float64_from_bits(int64(test) << 32 | payload)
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
def gather_summaries(nodes: np.ndarray, records: np.ndarray, splits: np.ndarray, out: np.ndarray) -> None:
    """Copy each node's summary to its row of `out`: a leaf's from `records`, and a split's from `splits`."""
    length = out.shape[1]
    for node in range(len(nodes)):
        link, payload = int64(nodes[node, LINK]), int64(nodes[node, PAYLOAD])
        source, first = (records, payload) if link >= LEAF else (splits, link // 2 * length)
        for word in range(length):
            out[node, word] = source[first + word]


@cpu_kernel
def write_paths(
    leaves: np.ndarray, parents: np.ndarray, root: int, ends: np.ndarray, out: np.ndarray
) -> None:
    """Write each row's path to `out`, ending just before `ends[row]`, with `root` added to node numbers."""
    for row in range(len(leaves)):
        node, at = leaves[row], ends[row] - 1
        while node:
            out[at] = root + node
            node, at = parents[node], at - 1
        out[at] = root
