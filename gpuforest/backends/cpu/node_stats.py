"""Computes the statistics of fitted trees' nodes on the CPU, and what follows from them.

Unless it says otherwise, a function's `tree` is a `Forest` of one tree.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from gpuforest.data.schema import Schema
from gpuforest.tree.forest import SPLITS, Forest, read_only
from gpuforest.tree.model_state import ModelState
from gpuforest.tree.view import NodeFunctions, TreeView
from gpuforest_kernels.cpu import node_stats as kernels
from gpuforest_kernels.cpu.node_stats import TreeStats, add_up, parents_and_depths
from gpuforest_kernels.layout import FEATURE_MASK, LEAF, LINK, RECORD_VALUE, TEST


class ClassWeights(NamedTuple):
    """int64 arrays with an entry for each class present in each leaf, sorted by node and then by class."""

    nodes: np.ndarray
    classes: np.ndarray
    weights: np.ndarray


def class_weights(tree: Forest) -> ClassWeights:
    """Return the leaves' class weights, in memory proportional to the tree and not to leaves × classes."""
    nodes, records = tree.arrays[:2]
    out = np.empty((len(ClassWeights._fields), len(nodes) // 2 + 1 + len(records)), np.int64)
    return ClassWeights(*out[:, : kernels.list_classes(nodes, records, out)])


def node_summaries(tree: Forest) -> np.ndarray:
    """Return a row for each node of a tree that has SPLITS: its stored weight, impurity and values."""
    nodes, records = tree.arrays[:2]
    out = np.empty((len(nodes), RECORD_VALUE + tree.leaves.n_values))
    kernels.gather_summaries(nodes, records.view(np.float64), read_only(tree.attached[SPLITS].values), out)
    return out


def _stats_from_summaries(tree: Forest) -> TreeStats:
    weight, impurity, value = node_summaries(tree)[:, : RECORD_VALUE + 1].T.copy()
    is_split, gain = tree.nodes[:, LINK] < LEAF, np.zeros(len(weight))
    left = tree.nodes[is_split, LINK]
    with np.errstate(invalid="ignore"):
        loss = weight / weight[0] * impurity
        gain[is_split] = loss[is_split] - loss[left] - loss[left + 1]
    # The impurities of targets past 1e154 overflow.
    return TreeStats(weight, impurity, np.where(np.isfinite(gain) & (gain > 0), gain, 0.0), value)


def tree_stats(tree: Forest, criterion: str) -> TreeStats:
    """Return every node's weight, impurity, gain and mean. Entropy is in bits."""
    if SPLITS in tree.attached:
        return _stats_from_summaries(tree)
    nodes, records = tree.arrays[:2]
    out = TreeStats(*np.zeros((len(TreeStats._fields), len(nodes))))
    if tree.n_classes:
        kernels.classifier_stats(nodes, records, tree.n_classes, criterion == "entropy", out)
    else:
        kernels.regressor_stats(nodes, records, tree.top_exponent, out)
    return out


def node_values(tree: Forest) -> np.ndarray:
    """Return a row for each node: its class shares, or the values that it would hold as a leaf."""
    if SPLITS in tree.attached:
        return node_summaries(tree)[:, RECORD_VALUE:]
    if not tree.n_classes:
        return tree_stats(tree, "squared_error").mean[:, None]
    nodes, records = tree.arrays[:2]
    shares = np.zeros((len(nodes), tree.n_classes))
    kernels.add_classes(nodes, records, np.arange(len(nodes), dtype=np.int32), shares)
    add_up(nodes, shares)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _node_draws(tree: Forest) -> np.ndarray:
    draws = tree.nodes[:, LINK].astype(np.int64) - LEAF
    add_up(tree.arrays[0], draws.reshape(-1, 1))
    return draws


def _node_depths(tree: Forest) -> np.ndarray:
    return parents_and_depths(tree.arrays[0])[1]


def tree_view(tree: Forest, schema: Schema, criterion: str, root_weight: float) -> TreeView:
    """Return a view of a tree, whose statistics are computed on first use."""
    functions = NodeFunctions(
        _node_depths, _node_draws, node_values, partial(tree_stats, criterion=criterion)
    )
    return TreeView(tree, schema, root_weight, functions)


def encoded_view(tree: Forest, state: ModelState) -> TreeView:
    """Return a view whose thresholds apply to encoded rows. Adding a column's offset would round them."""
    plain_schema = Schema(state.schema.n_columns, None, {})
    return tree_view(tree, plain_schema, state.tree_params.criterion, state.root_weight)


def feature_importances(forest: Forest, n_columns: int, criterion: str) -> np.ndarray:
    """Return each feature's share of a tree's gain, averaged over the trees with any gain, or else zeros."""
    importances = np.zeros(n_columns)
    for tree in map(forest.tree, range(forest.n_trees)):
        gain = tree_stats(tree, criterion).gain
        splits = np.flatnonzero(gain > 0)
        if len(splits):
            features = tree.nodes[splits, TEST] & FEATURE_MASK
            importances += np.bincount(features, gain[splits], n_columns) / gain.sum()
    return importances / importances.sum() if importances.any() else importances


def decision_path(forest: Forest, leaves: np.ndarray) -> csr_matrix:
    """Return a (rows, nodes) indicator of the paths from the roots to `leaves`, shaped (rows, trees)."""
    by_tree, trees = np.ascontiguousarray(leaves.T), range(forest.n_trees)
    parents, depths = zip(*(parents_and_depths(forest.tree(tree).arrays[0]) for tree in trees), strict=True)
    lengths = np.stack([depths[tree][by_tree[tree]] + 1 for tree in trees], axis=1)
    ends, indices = lengths.cumsum().reshape(leaves.shape), np.empty(lengths.sum(), np.int64)
    for tree, root in enumerate(forest.node_starts[:-1]):
        kernels.write_paths(by_tree[tree], parents[tree], root, ends[:, tree].copy(), indices)
    row_starts = np.append(0, ends[:, -1])
    return csr_matrix((np.ones(len(indices), np.intp), indices, row_starts), (len(leaves), len(forest.nodes)))
