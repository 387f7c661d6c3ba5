"""Validates every node of a forest, since the kernels trust each index in it.

Each `find_*_error` function returns what is wrong, as part of a sentence, or None.
"""

import numpy as np

from gpuforest.backends.cpu.node_stats import node_summaries
from gpuforest.tree import validation
from gpuforest.tree.forest import SPLITS, Forest, read_only
from gpuforest.tree.quantile_trees import IN_BAG, NODES, PROBES, RANKS, SHARES
from gpuforest_kernels.cpu.leaf_samples import quantile_nodes
from gpuforest_kernels.cpu.validation import are_leaf_samples_valid, are_links_valid, are_words_valid
from gpuforest_kernels.layout import LEAF, LINK, NODE_WORDS, RECORD_IMPURITY, RECORD_VALUE, RECORD_WEIGHT


def find_value_error(forest: Forest) -> str | None:
    """Check the numbers in the summaries of a forest that has SPLITS. An error is the object of "gives"."""
    # A leaf model's coefficients are not bounded by the targets.
    limit = np.finfo(np.float64).max if forest.leaves.link else forest.max_value
    for tree in map(forest.tree, range(forest.n_trees)):
        summaries = node_summaries(tree)
        weights, values = summaries[:, RECORD_WEIGHT], summaries[:, RECORD_VALUE:]
        if not 0 < weights.min() <= weights.max() < np.inf or np.isnan(summaries[:, RECORD_IMPURITY]).any():
            return "a node a weight or an impurity that is impossible"
        if not -limit <= values.min() <= values.max() <= limit:
            return f"a node the value {values[~(abs(values) <= limit)][0]}, which is out of range"
    return None


def find_forest_error(forest: Forest, n_levels: np.ndarray) -> str | None:
    """Check that a forest is safe to use on features with `n_levels` levels each, or 0 if numeric."""
    if error := validation.find_structure_error(forest, n_levels):
        return error
    n_values = forest.leaves.n_values if SPLITS in forest.attached else 0
    n_levels, max_value = np.array(n_levels, np.int32), forest.max_value
    for index in range(forest.n_trees):
        nodes, records = forest.tree(index).arrays[:2]
        if not are_links_valid(nodes):
            return f"the nodes of tree {index} do not form a tree"
        if not are_words_valid(nodes, records, n_levels, forest.n_classes, n_values, max_value):
            return f"tree {index} has a column, class, value or record that is out of range"
    error = find_value_error(forest) if n_values else None
    return error and f"it gives {error}"


def is_quantile_tree_valid(tree: Forest) -> bool:
    """True if a valid tree's quantile tree has the splits that follow from it, and consistent leaves."""
    expected = quantile_nodes(tree.arrays[0])
    words, ranks, shares = (read_only(tree.attached[name].values) for name in (NODES, RANKS, SHARES))
    probes = tree.attached[PROBES].values
    probes = probes[probes != IN_BAG]
    if len(words) != expected.size or probes.max(initial=0) >= len(expected):
        return False
    nodes, is_split = words.reshape(-1, NODE_WORDS), expected[:, LINK] < LEAF
    return (
        np.array_equal(nodes[:, LINK] < LEAF, is_split)
        and np.array_equal(nodes[is_split], expected[is_split])
        and not is_split[probes].any()
        and are_leaf_samples_valid(nodes, ranks, shares)
    )
