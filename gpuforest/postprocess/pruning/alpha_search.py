"""Computes the pruning curve on held-out rows: out of bag for a forest, or by cross-validation for a tree.

The targets passed to these functions are on the host.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gpuforest._core.types import Table, Targets, TreeParams, blocks_of
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.node_stats import tree_stats
from gpuforest.backends.cpu.pruning import count_pruned, hold_out, row_uniforms, score_alphas, weakest_links
from gpuforest.criteria.losses import KERNEL_LOSSES, default_loss
from gpuforest.engine.bootstrap import blocks_with_in_bag, sampler_of
from gpuforest.postprocess.pruning.curves import PruningCurve, mean_and_error
from gpuforest.tree.forest import Forest, join
from gpuforest_kernels.shared.losses import SQUARED_ERROR

N_FOLDS = 10
# About this many alphas are tried.
_TREE_ALPHAS, _FOREST_ALPHAS = 64, 20
_MAX_CV_ROWS = 1 << 17
# Out of bag, a quarter of the rows and of the trees are used, within these limits.
_MIN_ROWS, _MAX_ROWS = 1 << 12, 1 << 16
_MIN_TREES, _MAX_TREES = 12, 48
# Each class gets at least an equal part of this share of the scored rows, if it has that many.
_BALANCED_SHARE = 0.25
_CHUNK_ROWS = 1 << 20
# The random streams that are derived from the seed. Trees use stream 0.
_SAMPLE_STREAM, _FOLD_STREAM = 1, 2


def _target_chunks(targets: Targets) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each chunk of rows as its first row's number, its classes (0 for regression) and its weights."""
    for start in range(0, len(targets.values), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        values = targets.values[rows]
        weights = np.ones(len(values)) if targets.weights is None else targets.weights[rows]
        yield start, values if targets.n_classes else np.zeros(len(values), np.int32), weights


def _sample_rows(targets: Targets, tree_params: TreeParams, n_wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """Return about `n_wanted` row numbers and their weights. Rare classes get more rows, at less weight."""
    counts, totals = np.zeros((2, max(targets.n_classes, 1)))
    for _, classes, weights in _target_chunks(targets):
        counts += np.bincount(classes, weights > 0, len(counts))
        totals += np.bincount(classes, weights, len(counts))
    rates = np.maximum(1 / counts.sum(), _BALANCED_SHARE / len(counts) / counts.clip(1))
    probabilities = (n_wanted * rates).clip(max=1)
    divisors = probabilities * totals if tree_params.balance_each_sample else probabilities
    rows, row_weights = [], []
    for start, classes, weights in _target_chunks(targets):
        uniforms = row_uniforms(tree_params.seed, _SAMPLE_STREAM, start, len(weights))
        chosen = np.flatnonzero((weights > 0) & (uniforms < probabilities[classes]))
        rows.append(start + chosen)
        row_weights.append(weights[chosen] / divisors[classes[chosen]])
    return np.concatenate(rows), np.concatenate(row_weights)


def _alpha_grid(tree: Forest, criterion: str, n_wanted: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return about `n_wanted` alphas, from 0, that shrink a tree by equal factors.

    Also returns, for each, the next alpha of the tree's pruning path and the number of leaves that remain.
    """
    criticals = weakest_links(tree, tree_stats(tree, criterion))[0]
    criticals = np.sort(criticals[criticals > -np.inf])
    # Sizes grow in integer arithmetic, since powers would round differently on other machines.
    percent, sizes = 1 + 80 * len(criticals).bit_length() // n_wanted, [1]
    while sizes[-1] < len(criticals):
        sizes.append(sizes[-1] + max(sizes[-1] * percent // 100, 1))
    alphas = criticals[[len(criticals) - size for size in sizes[::-1] if size <= len(criticals)]]
    alphas = alphas[(alphas > 0) & (alphas < np.inf)]
    n_pruned, firsts = np.unique(count_pruned(criticals, alphas), return_index=True)
    alphas, n_pruned = np.append(0.0, alphas[firsts]), np.append(0, n_pruned)
    return alphas, np.append(criticals, np.inf)[n_pruned], 1.0 + len(criticals) - n_pruned


def out_of_bag_curve(
    forest: Forest, table: Table, targets: Targets, tree_params: TreeParams, cpu: CpuBackend
) -> PruningCurve:
    """Return a forest's out-of-bag pruning curve. Its standard errors are of the change from alpha 0."""
    n_trees, criterion = forest.n_trees, tree_params.criterion
    loss = KERNEL_LOSSES[default_loss(forest, criterion)]
    # Only a squared error can be extrapolated from some trees to all.
    if loss == SQUARED_ERROR:
        n_trees = min(max(n_trees // 4, _MIN_TREES), _MAX_TREES, n_trees)
    trees = forest.trees(0, n_trees)
    sample = _sample_rows(targets, tree_params, min(max(table.n_rows // 4, _MIN_ROWS), _MAX_ROWS))
    blocks = blocks_with_in_bag(table, sampler_of(targets, tree_params, cpu), range(n_trees), cpu)
    rows = hold_out(trees, blocks, targets, *sample, cpu)
    largest = forest.tree(int(np.diff(forest.node_starts).argmax()))
    alphas = _alpha_grid(largest, criterion, _FOREST_ALPHAS)[0]
    losses, n_leaves = score_alphas(trees, criterion, loss, alphas, rows, forest.n_trees, cpu)
    return PruningCurve(alphas, n_leaves, *mean_and_error(losses, rows.weights, paired=True))


def assign_folds(targets: Targets, seed: int) -> np.ndarray:
    """Return each row's fold, stratified by class. Rows of weight 0 get -1."""
    n_rows = len(targets.values)
    uniforms, folds = row_uniforms(seed, _FOLD_STREAM, 0, n_rows), np.full(n_rows, -1, np.int8)
    order = np.lexsort([uniforms, targets.values] if targets.n_classes else [uniforms])
    if targets.weights is not None:
        order = order[targets.weights[order] > 0]
    folds[order] = np.arange(len(order)) % N_FOLDS
    return folds


def cross_validated_curve(
    tree: Forest,
    table: Table,
    targets: Targets,
    tree_params: TreeParams,
    grow: Callable[[Targets], Forest],
    cpu: CpuBackend,
) -> PruningCurve:
    """Return a tree's cross-validated pruning curve. `grow` returns the unpruned tree for other weights."""
    criterion = tree_params.criterion
    alphas, next_alphas, n_leaves = _alpha_grid(tree, criterion, _TREE_ALPHAS)
    if len(alphas) == 1:
        return PruningCurve(alphas, n_leaves, np.full(1, np.nan), np.full(1, np.nan))
    folds = assign_folds(targets, tree_params.seed)
    numbers, weights = np.arange(folds.max() + 1), 1.0 if targets.weights is None else targets.weights
    trees = join([grow(targets._replace(weights=(folds != number) * weights)) for number in numbers])
    blocks = (
        (start, block, folds[start : start + len(block)] != numbers[:, None])
        for start, block in blocks_of(table, cpu.block_cells)
    )
    rows = hold_out(trees, blocks, targets, *_sample_rows(targets, tree_params, _MAX_CV_ROWS), cpu)
    # As in CART, a subtree is tried at the geometric mean of the range of alphas for which it is the best.
    means = np.append(0.0, np.sqrt(alphas[1:]) * np.sqrt(next_alphas[1:]))
    loss = KERNEL_LOSSES[default_loss(tree, criterion)]
    losses = score_alphas(trees, criterion, loss, means, rows, 1, cpu)[0]
    return PruningCurve(alphas, n_leaves, *mean_and_error(losses, rows.weights, paired=False))
