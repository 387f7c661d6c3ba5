"""Turns splits into leaves.

Pairs are numbered depth first. So the nodes below a split are consecutive, starting at its left child, and
the nodes that remain are already in canonical order.
"""

import sys
from dataclasses import replace

import numpy as np

from gpuforest.backends.cpu.node_stats import Measures
from gpuforest.tree.forest import SPLITS, Forest, PerTree
from gpuforest_kernels._numba.compiling import device_function
from gpuforest_kernels.cpu.intrinsics import cpu_kernel
from gpuforest_kernels.layout import (
    CLASS_SHIFT,
    LEAF,
    LEAF_RECORD,
    LINK,
    NODE_WORDS,
    PAYLOAD,
    RECORD_VALUE,
    TEST,
    WEIGHT_MASK,
)
from gpuforest_kernels.shared.casts import int64
from gpuforest_kernels.shared.primitives import Pointer, pointers, shifted
from gpuforest_kernels.shared.routing import record_length

_NO_RECORDS = np.zeros((0, 0), np.int64)


@device_function
def _count_classes(leaf: Pointer) -> int:
    return max(int64(leaf[TEST]) - LEAF_RECORD, 1)


@device_function
def _class_word(leaf: Pointer, records: np.ndarray, index: int) -> int:
    """A word of a classifier's leaf record, also for a leaf that needs none."""
    if leaf[TEST] < LEAF_RECORD:
        return int64(leaf[TEST]) << CLASS_SHIFT | int64(leaf[LINK]) - LEAF
    return records[int64(leaf[PAYLOAD]) + index]


@cpu_kernel
def add_classes(nodes: np.ndarray, records: np.ndarray, lines: np.ndarray, totals: np.ndarray) -> None:
    """Adds each leaf's class weights to `totals[lines[leaf]]`. Classes past its width wrap round."""
    width = totals.shape[1]
    for node in range(len(nodes)):
        leaf = shifted(pointers(nodes), node * NODE_WORDS)
        for index in range(_count_classes(leaf) if leaf[LINK] >= LEAF else 0):
            word = _class_word(leaf, records, index)
            label = word >> CLASS_SHIFT
            totals[lines[node], label if label < width else label % width] += word & WEIGHT_MASK


@device_function
def _pool_leaves(
    nodes: Pointer, records: np.ndarray, left: int, weights: np.ndarray, classes: np.ndarray
) -> tuple[int, int]:
    """Counts the draws and the classes in a pair's branches, and adds to `weights` and lists `classes`."""
    draws = n_present = 0
    node, stop = left, left + 2
    while node < stop:
        words = shifted(nodes, node * NODE_WORDS)
        node += 1
        if words[LINK] < LEAF:
            stop += 2
            continue
        draws += int64(words[LINK]) - LEAF
        for index in range(_count_classes(words) if len(weights) else 0):
            word = _class_word(words, records, index)
            classes[n_present] = label = word >> CLASS_SHIFT
            n_present += weights[label] == 0 and word & WEIGHT_MASK != 0
            weights[label] += word & WEIGHT_MASK
    return draws, n_present


@device_function
def _write_classes(weights: np.ndarray, classes: np.ndarray, n_present: int, record: Pointer) -> None:
    """Writes them in ascending order, and clears their weights."""
    for index in range(n_present):
        word = classes[index] << CLASS_SHIFT | weights[classes[index]]
        weights[classes[index]], place = 0, index
        while place and record[place - 1] > word:
            record[place], place = record[place - 1], place - 1
        record[place] = word


@cpu_kernel
def _rewrite(
    nodes: np.ndarray, records: np.ndarray, kept: np.ndarray, n_classes: int, split_records: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pruned tree's nodes and records. `kept` loses the splits that lie below a pruned one."""
    numbers, n_nodes = np.zeros(len(nodes), np.uint32), 1
    for node in range(len(nodes)):
        left = int64(nodes[node, LINK])
        if kept[node]:
            numbers[left] = 1
        elif left < LEAF:
            kept[left] = kept[left + 1] = False
    sources = np.zeros(len(nodes), np.uint32)
    for left in range(1, len(nodes), 2):
        is_reached, numbers[left] = int64(numbers[left]), n_nodes
        sources[n_nodes], sources[n_nodes + 1] = left, left + 1
        n_nodes += 2 * is_reached

    new_nodes = np.empty((n_nodes, NODE_WORDS), np.uint32)
    new_records = np.empty(len(records) + len(nodes) + n_nodes * split_records.shape[1], np.int64)
    weights, classes, at = np.zeros(n_classes, np.int64), np.empty(n_classes + 1, np.int64), 0
    for new, node in enumerate(sources[:n_nodes]):
        link, test, payload = int64(nodes[node, LINK]), int64(nodes[node, TEST]), int64(nodes[node, PAYLOAD])
        if kept[node] or link >= LEAF:
            length = record_length(shifted(pointers(nodes), int64(node) * NODE_WORDS), pointers(records))
            for index in range(length):
                new_records[at + index] = records[payload + index]
            link = link if link >= LEAF else int64(numbers[link])
        else:
            draws, length = _pool_leaves(pointers(nodes), records, link, weights, classes)
            _write_classes(weights, classes, length, shifted(pointers(new_records), at))
            for index in range(split_records.shape[1]):
                new_records[at + index], length = split_records[link >> 1, index], index + 1
            link, test = LEAF | draws, LEAF_RECORD | length
        new_nodes[new, LINK], new_nodes[new, TEST] = link, test
        new_nodes[new, PAYLOAD] = at if length else payload
        at += length
    return new_nodes, new_records[:at].copy()


@cpu_kernel
def _records_from_measures(nodes: np.ndarray, measures: Measures, top: float) -> np.ndarray:
    records = np.empty((len(nodes) // 2, RECORD_VALUE + 1))
    for node in range(len(nodes)):
        if nodes[node, LINK] < LEAF:
            record = shifted(pointers(records), (int64(nodes[node, LINK]) >> 1) * records.shape[1])
            record[0], record[1] = measures.weight[node], measures.impurity[node]
            record[RECORD_VALUE] = min(max(measures.mean[node], -top), top)  # a mean may round past it
    return records


def _split_records(tree: Forest, measures: Measures) -> np.ndarray:
    """The record that each split of a regressor would have as a leaf, in the order of their pairs."""
    if tree.n_classes:
        return _NO_RECORDS
    if SPLITS in tree.attached:
        return np.array(tree.attached[SPLITS].values).reshape(len(tree.nodes) // 2, -1).view(np.int64)
    top = 2.0**tree.top_exponent if tree.top_exponent < sys.float_info.max_exp else sys.float_info.max
    return _records_from_measures(tree.arrays[0], measures, top).view(np.int64)


def collapse(tree: Forest, measures: Measures, kept: np.ndarray) -> Forest:
    """A tree with at least one split, cut back to the splits that `kept` flags. It uses up the flags."""
    split_records, attached = _split_records(tree, measures), dict(tree.attached)
    nodes, records = _rewrite(tree.arrays[0], tree.arrays[1], kept, tree.n_classes, split_records)
    if SPLITS in attached:
        values = split_records[np.sort(tree.nodes[kept, LINK]) >> 1].view(np.float64).reshape(-1)
        attached[SPLITS] = PerTree(values, np.array([0, len(values)]))
    return replace(
        tree,
        nodes=nodes,
        records=records,
        node_starts=np.array([0, len(nodes)]),
        record_starts=np.array([0, len(records)]),
        attached=attached,
    )
