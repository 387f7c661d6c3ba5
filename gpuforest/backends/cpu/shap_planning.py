"""Translates trees into the `ShapPlan` that the SHAP kernels of either device run."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.special import roots_legendre

from gpuforest.backends.cpu.node_stats import node_values, parents_and_depths, tree_stats
from gpuforest.tree.forest import Forest, read_only
from gpuforest.tree.voting import voting_of
from gpuforest_kernels.cpu.shap_planning import LeafValues, Programs, class_values, plan_tree
from gpuforest_kernels.layout import LEAF, LINK
from gpuforest_kernels.shared.shap import PASS_POINTS, ShapPlan


def plan_shap(forest: Forest, hard: bool, n_outputs: int, map_parallel: Callable) -> tuple[ShapPlan, tuple]:
    """Return a plan to explain the forest's first `n_outputs` outputs, and each tree's mean of them.

    `hard` selects hard voting. Leaf values, and so all results, are scaled by `2**-forest.top_exponent`.
    """
    trees = list(map(forest.tree, range(forest.n_trees)))
    by_tree, depths, means = zip(*map_parallel(partial(_plan_tree, hard, n_outputs), trees), strict=True)
    programs = Programs._make(map(np.concatenate, zip(*by_tree, strict=True)))
    # The integrand's degree is below the number of distinct columns on a path, so this many points are exact.
    n_points = (programs.max_columns + 1) // 2
    rule_sizes, rule_indices = np.unique(n_points, return_inverse=True)
    plan = ShapPlan(
        words=programs.words,
        numbers=programs.numbers,
        step_starts=np.concatenate([[0], programs.n_steps.cumsum()]),
        points=np.concatenate([_quadrature_rule(int(size)) for size in rule_sizes]),
        point_starts=(rule_sizes.cumsum() - rule_sizes)[rule_indices],
        n_points=n_points,
        records=read_only(forest.records),
        record_starts=read_only(forest.record_starts),
        n_outputs=n_outputs,
        stack_cells=(2 * max(depths) + 2) * (min(int(rule_sizes[-1]), PASS_POINTS) + 1),
    )
    return plan, means


def _plan_tree(hard: bool, n_outputs: int, tree: Forest) -> tuple[Programs, int, np.ndarray]:
    """Return one tree's program for each output, its depth, and the weighted mean of each output."""
    nodes, entries = tree.arrays[0], _leaf_values(tree, hard)
    kept = np.flatnonzero((entries.values != 0) & (entries.outputs < n_outputs))
    kept = kept[entries.outputs[kept].argsort(kind="stable")]
    entries = LeafValues._make(array[kept] for array in entries)
    output_starts = entries.outputs.searchsorted(np.arange(n_outputs + 1))
    # Node weights do not depend on the criterion, and Gini is the cheapest.
    weights, (parents, depths) = tree_stats(tree, "gini").weight, parents_and_depths(nodes)
    means = np.bincount(entries.outputs, weights[entries.leaves] / weights[0] * entries.values, n_outputs)
    return plan_tree(nodes, parents, weights, entries, output_starts), int(depths.max()), means


def _leaf_values(tree: Forest, hard: bool) -> LeafValues:
    """Return what each leaf predicts for each output, as a sparse matrix in coordinate form."""
    if tree.n_classes:
        return class_values(voting_of(tree, hard), *tree.arrays[:2])
    leaves, model = np.flatnonzero(tree.nodes[:, LINK] >= LEAF), tree.leaves.model
    values = node_values(tree)[leaves]
    # A logistic leaf holds the log-odds of the second class, and output 0 is the first.
    values = model.inverse_link(-values if model.n_classes else values)
    outputs = np.tile(np.arange(tree.width, dtype=np.uint16), len(leaves))
    # Scaled to under 1, so that no difference or sum overflows.
    return LeafValues(leaves.repeat(tree.width), outputs, np.ldexp(values, -tree.top_exponent).ravel())


@cache
def _quadrature_rule(n_points: int) -> np.ndarray:
    """Return (n_points, 2): the Gauss-Legendre points for the interval from 0 to 1, and their weights."""
    points, weights = roots_legendre(n_points) if n_points else np.empty((2, 0))
    return np.stack([(points + 1) / 2, weights / 2], axis=1)
