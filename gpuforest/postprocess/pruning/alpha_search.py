"""Tries alphas on rows that the trees did not see: out of bag for a forest, or by cross-validation."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gpuforest._core.types import Array, Table, Targets, TreeParams, blocks_of
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.node_stats import measure
from gpuforest.data.arrays import on_device_of, to_host
from gpuforest.engine.bootstrap import blocks_with_in_bag, sampler_of
from gpuforest.postprocess.pruning.curves import Curve, summarise
from gpuforest.postprocess.pruning.losses import (
    MAX_CLASSES,
    SEEN,
    SQUARED,
    HeldOut,
    loss_for,
    read_regressors,
    score_alphas,
)
from gpuforest.postprocess.pruning.splits import TIE, weakest_links
from gpuforest.tree.forest import Forest, join
from gpuforest_kernels.cpu.intrinsics import cpu_kernel
from gpuforest_kernels.shared.casts import int64
from gpuforest_kernels.shared.rng import below, derive

N_FOLDS = 10
_TREE_ALPHAS, _FOREST_ALPHAS = 64, 20
_MAX_FOLD_ROWS = 1 << 17
# Out of bag, a quarter of the rows and of the trees are used, within these limits.
_MIN_ROWS, _MAX_ROWS = 1 << 12, 1 << 16
_MIN_TREES, _MAX_TREES = 12, 48
# A sample has room for this share of its rows to be spread evenly over the classes.
_EVEN_SHARE = 0.25
_RUN_ROWS = 1 << 20
# What the seed is hashed with. Trees take 0.
_SAMPLE, _FOLDS = 1, 2


@cpu_kernel
def _chances(seed: np.uint64, purpose: int, first_row: int, n_rows: int) -> np.ndarray:
    """A number from 0 up to 1 for each row."""
    key, chances = derive(int64(seed), purpose), np.empty(n_rows, np.float32)
    for row in range(n_rows):
        chances[row] = below(derive(key, first_row + row), 1 << 24) * 2.0**-24
    return chances


def _runs_of(targets: Targets) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """A run of rows at a time: the first's number, their classes (0 for regression), and their weights."""
    for start in range(0, len(targets.values), _RUN_ROWS):
        values = targets.values[start : start + _RUN_ROWS]
        weights = (
            np.ones(len(values)) if targets.weights is None else targets.weights[start : start + _RUN_ROWS]
        )
        yield start, values if targets.n_classes else np.zeros(len(values), np.int32), weights


def _sample(targets: Targets, tree_params: TreeParams, n_wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """About `n_wanted` rows, and what each weighs. Rare classes get more than their share, at less weight."""
    counts, totals = np.zeros((2, max(targets.n_classes, 1)))
    for _, classes, weights in _runs_of(targets):
        counts += np.bincount(classes, weights > 0, len(counts))
        totals += np.bincount(classes, weights, len(counts))
    odds = (n_wanted * np.maximum(1 / counts.sum(), _EVEN_SHARE / len(counts) / counts.clip(1))).clip(max=1)
    divisors = odds * totals if tree_params.balance_each_sample else odds
    rows, row_weights = [], []
    for start, classes, weights in _runs_of(targets):
        chances = _chances(np.uint64(tree_params.seed), _SAMPLE, start, len(weights))
        places = np.flatnonzero((weights > 0) & (chances < odds[classes]))
        rows.append(start + places)
        row_weights.append(weights[places] / divisors[classes[places]])
    return np.concatenate(rows), np.concatenate(row_weights)


def _hold_out(
    trees: Forest,
    blocks: Iterable[tuple[int, Array, np.ndarray]],
    targets: Targets,
    sample: tuple[np.ndarray, np.ndarray],
    cpu: CpuBackend,
) -> HeldOut:
    """Each block comes after its first row's number, and before marks (trees, rows) of what each tree saw."""
    rows, weights = sample
    leaves = np.empty((trees.n_trees, len(rows)), np.int64)
    regressors = np.empty((len(rows), len(trees.leaves.regressors)))
    for start, block, seen in blocks:
        part = slice(*rows.searchsorted([start, start + len(block)]))
        if len(places := rows[part] - start):
            with on_device_of(block):
                values = to_host(block[places])
            leaves[:, part] = np.where(seen[:, places], SEEN, cpu.leaves(trees, values).T)
            regressors[part] = read_regressors(values, trees.leaves)
    if targets.n_classes:
        truth = np.eye(min(targets.n_classes, MAX_CLASSES))[targets.values[rows] % MAX_CLASSES]
    else:
        truth = np.ascontiguousarray(targets.outcomes[rows].reshape(len(rows), trees.width))
    exposure = np.ones(len(rows)) if targets.exposure is None else targets.exposure[rows]
    return HeldOut(leaves, truth, regressors, exposure, weights)


def _candidates(tree: Forest, criterion: str, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """About `most` alphas from 0 that shrink a tree by equal factors; the next of its path; its leaves."""
    criticals = weakest_links(tree.arrays[0], measure(tree, criterion)).alphas
    criticals = np.sort(criticals[criticals > -np.inf])
    # In whole numbers, since powers would round differently on other machines.
    percent, sizes = 1 + 80 * len(criticals).bit_length() // most, [1]
    while sizes[-1] < len(criticals):
        sizes.append(sizes[-1] + max(sizes[-1] * percent // 100, 1))
    alphas = criticals[[len(criticals) - size for size in sizes[::-1] if size <= len(criticals)]]
    alphas = alphas[(alphas > 0) & (alphas < np.inf)]
    n_pruned, firsts = np.unique(criticals.searchsorted(alphas * TIE, "right"), return_index=True)
    n_pruned = np.concatenate([[0], n_pruned])
    return (
        np.append(0.0, alphas[firsts]),
        np.append(criticals, np.inf)[n_pruned],
        1.0 + len(criticals) - n_pruned,
    )


def out_of_bag_curve(
    forest: Forest, table: Table, targets: Targets, tree_params: TreeParams, cpu: CpuBackend
) -> Curve:
    """Standard errors are of the change from the unpruned loss. The targets are on the host."""
    n_trees = forest.n_trees
    # Only a squared error can be carried over from some trees to all.
    if loss_for(forest, tree_params.criterion) <= SQUARED:
        n_trees = min(max(n_trees // 4, _MIN_TREES), _MAX_TREES, n_trees)
    trees = forest.trees(0, n_trees)
    sample = _sample(targets, tree_params, min(max(table.n_rows // 4, _MIN_ROWS), _MAX_ROWS))
    blocks = blocks_with_in_bag(table, sampler_of(targets, tree_params, cpu), range(n_trees), cpu)
    rows = _hold_out(trees, blocks, targets, sample, cpu)
    largest = forest.tree(int(np.diff(forest.node_starts).argmax()))
    alphas = _candidates(largest, tree_params.criterion, _FOREST_ALPHAS)[0]
    losses, n_leaves = score_alphas(trees, tree_params.criterion, alphas, rows, forest.n_trees, cpu)
    return Curve(alphas, n_leaves, *summarise(losses, rows.weights, against_first=True))


def deal_folds(targets: Targets, seed: int) -> np.ndarray:
    """Each row's fold. Every class is spread evenly, and rows without weight are in none."""
    n_rows = len(targets.values)
    keys = [_chances(np.uint64(seed), _FOLDS, 0, n_rows), *([targets.values] if targets.n_classes else [])]
    order, folds = np.lexsort(keys), np.full(n_rows, -1, np.int8)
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
) -> Curve:
    """`grow` gives the unpruned tree for other weights. The targets are on the host."""
    alphas, following, n_leaves = _candidates(tree, tree_params.criterion, _TREE_ALPHAS)
    if len(alphas) == 1:
        return Curve(alphas, n_leaves, np.full(1, np.nan), np.full(1, np.nan))
    folds = deal_folds(targets, tree_params.seed)
    numbers, weights = np.arange(folds.max() + 1), 1.0 if targets.weights is None else targets.weights
    trees = join([grow(targets._replace(weights=(folds != number) * weights)) for number in numbers])
    blocks = (
        (start, block, folds[start : start + len(block)] != numbers[:, None])
        for start, block in blocks_of(table, cpu.block_cells)
    )
    rows = _hold_out(trees, blocks, targets, _sample(targets, tree_params, _MAX_FOLD_ROWS), cpu)
    # As in CART, a subtree is tried at the geometric middle of the alphas for which it is the best.
    middles = np.append(0.0, np.sqrt(alphas[1:]) * np.sqrt(following[1:]))
    losses = score_alphas(trees, tree_params.criterion, middles, rows, 1, cpu)[0]
    return Curve(alphas, n_leaves, *summarise(losses, rows.weights, against_first=False))
