"""Launches the pruning kernels: prunes a tree, finds its weakest links, and scores alphas on unseen rows."""

from collections.abc import Iterable

import numpy as np

from gpuforest._core.ranges import even_slices
from gpuforest._core.types import Array, Targets
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.node_stats import node_values, tree_stats
from gpuforest.data.arrays import on_device_of, to_host
from gpuforest.tree.forest import SPLITS, Forest, PerTree
from gpuforest_kernels.cpu import pruning as kernels
from gpuforest_kernels.cpu import pruning_losses
from gpuforest_kernels.cpu.node_stats import TreeStats, add_classes
from gpuforest_kernels.cpu.pruning_losses import SEEN, Chains, HeldOutRows, ScoringParams
from gpuforest_kernels.layout import LEAF, LINK
from gpuforest_kernels.shared.voting import LINKS

# Held-out classes are taken modulo this, which bounds the memory and the time for each row.
_MAX_CLASSES = 32
# A smaller tree takes less time than passing the GIL between threads.
_MIN_THREADED_NODES = 4096


def threads_for(forest: Forest, cpu: CpuBackend) -> CpuBackend:
    """Return `cpu`, or a single thread if the trees are too small to gain from more."""
    return cpu if len(forest.nodes) >= _MIN_THREADED_NODES * forest.n_trees else CpuBackend(1)


def row_uniforms(seed: int, stream: int, first_row: int, n_rows: int) -> np.ndarray:
    """Return a float32 in [0, 1) for each row, hashed from the seed, the stream and the row's number."""
    out = np.empty(n_rows, np.float32)
    kernels.hash_rows(np.uint64(seed), stream, first_row, out)
    return out


def weakest_links(tree: Forest, stats: TreeStats) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's critical alpha, and the number of splits in the weakest link that it is the top of.

    The critical alpha is the lowest that prunes a split; it is -inf at a leaf. In CART, a weakest link is a
    split together with those below it that are pruned in the same step. Other nodes have a count of 0.
    """
    criticals, n_splits = np.full(len(tree.nodes), -np.inf), np.zeros(len(tree.nodes), np.int64)
    kernels.find_weakest_links(tree.arrays[0], stats.weight, stats.impurity, criticals, n_splits)
    return criticals, n_splits


def count_pruned(criticals: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """Return how many splits each alpha prunes, given the splits' sorted critical alphas."""
    return criticals.searchsorted(alphas * kernels.TIE, "right")


def _of_one_tree(values: np.ndarray) -> PerTree:
    return PerTree(values, np.array([0, len(values)]))


def prune_tree(tree: Forest, criterion: str, max_leaves: int | None, alpha: float) -> Forest:
    """Return a tree cut back best first to `max_leaves`, and then pruned by cost-complexity at `alpha`."""
    (nodes, records), n_splits, attached = tree.arrays[:2], len(tree.nodes) // 2, dict(tree.attached)
    if not n_splits:
        return tree
    stats = tree_stats(tree, criterion)
    if max_leaves is None or max_leaves > n_splits:
        kept = nodes[:, LINK] < LEAF
    else:
        kept = kernels.best_splits(nodes, stats.gain, max_leaves - 1)
    if alpha:
        kernels.drop_weak_splits(nodes, stats.weight, stats.impurity, alpha, kept)

    if tree.n_classes:
        summaries = np.zeros((0, 0))
    elif SPLITS in attached:
        summaries = np.array(attached[SPLITS].values).reshape(n_splits, -1)
    else:
        summaries = kernels.summarise_splits(nodes, stats, tree.max_value)
    nodes, records = kernels.collapse_splits(nodes, records, kept, tree.n_classes, summaries.view(np.int64))
    if SPLITS in attached:
        values = summaries[np.sort(tree.nodes[kept, LINK]) >> 1].reshape(-1)
        attached[SPLITS] = _of_one_tree(values)
    return tree.with_trees(_of_one_tree(nodes), _of_one_tree(records), attached)


def hold_out(
    trees: Forest,
    blocks: Iterable[tuple[int, Array, np.ndarray]],
    targets: Targets,
    rows: np.ndarray,
    weights: np.ndarray,
    cpu: CpuBackend,
) -> HeldOutRows:
    """Return the leaves, targets and regressors of the ascending `rows`, whose losses have these `weights`.

    `blocks` yields a first row's number, the rows from there, and a (trees, rows) mask of who grew on them.
    """
    leaves = np.empty((trees.n_trees, len(rows)), np.int64)
    regressors = np.empty((len(rows), len(trees.leaves.regressors)))
    for start, block, seen in blocks:
        part = slice(*rows.searchsorted([start, start + len(block)]))
        if len(offsets := rows[part] - start):
            with on_device_of(block):
                values = to_host(block[offsets])
            leaves[:, part] = np.where(seen[:, offsets], SEEN, cpu.leaves(trees, values).T)
            regressors[part] = values[:, list(trees.leaves.regressors)]
    regressors = np.nan_to_num(np.where(np.isnan(regressors), trees.leaves.fills, regressors))
    if targets.n_classes:
        truth = np.eye(min(targets.n_classes, _MAX_CLASSES))[targets.values[rows] % _MAX_CLASSES]
    else:
        truth = np.ascontiguousarray(targets.outcomes[rows].reshape(len(rows), trees.width))
    exposure = np.ones(len(rows)) if targets.exposure is None else targets.exposure[rows]
    return HeldOutRows(leaves, truth, regressors, exposure, weights)


def _build_chains(
    tree: Forest, criterion: str, alphas: np.ndarray, leaves: np.ndarray, n_splits: np.ndarray
) -> Chains:
    """Return one tree's chains from these `leaves`. Counts its splits in `n_splits`, by alphas survived."""
    (nodes, records), stats = tree.arrays[:2], tree_stats(tree, criterion)
    criticals = weakest_links(tree, stats)[0]
    firsts, steps, reached, entries = pruning_losses.link_chains(nodes, criticals, alphas, leaves, n_splits)
    if not tree.n_classes:
        values = node_values(tree) if SPLITS in tree.attached else stats.mean[:, None]
        return Chains(firsts[None], steps, values[reached])
    # The spare last row takes the leaves that have no entry above them.
    totals = np.zeros((len(steps) + 1, min(tree.n_classes, _MAX_CLASSES)))
    add_classes(nodes, records, entries, totals)
    pruning_losses.to_class_shares(steps, totals, len(alphas))
    return Chains(firsts[None], steps, totals[:-1])


def score_alphas(
    trees: Forest,
    criterion: str,
    loss: int,
    alphas: np.ndarray,
    rows: HeldOutRows,
    n_trees: int,
    cpu: CpuBackend,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the losses, shaped (rows, alphas), and the trees' mean number of leaves at each alpha.

    The losses estimate those of a forest of `n_trees` such trees. `loss` is a code of `shared.losses`.
    """
    n_splits = np.zeros((trees.n_trees, len(alphas) + 1), np.int64)
    parts = threads_for(trees, cpu).map_parallel(
        lambda tree: _build_chains(trees.tree(tree), criterion, alphas, rows.leaves[tree], n_splits[tree]),
        list(range(trees.n_trees)),
    )
    n_entries = 0
    for part in parts:
        part.firsts[part.firsts >= 0] += n_entries
        n_entries += len(part.steps)
    chains = Chains(*map(np.concatenate, zip(*parts, strict=True)))
    # The Brier score is summed over the classes, and a squared error is averaged over the outputs.
    scale = 1.0 if trees.n_classes else 1.0 / trees.width
    link = LINKS.index(trees.leaves.link) if trees.leaves.link else -1
    params = ScoringParams(loss, scale, link, 2.0 ** min(trees.top_exponent, 1023), int(n_trees))
    losses = np.empty((len(rows.truth), len(alphas)))
    cpu.map_parallel(
        lambda part: pruning_losses.score_rows(params, chains, rows, part.start, part.stop, losses),
        even_slices(len(losses), cpu.n_threads),
    )
    return losses, 1 + n_splits.mean(axis=0)[:0:-1].cumsum()[::-1]
