"""The loss of rows that trees did not see, at many alphas at once, from one walk down each tree.

As alpha rises, a row's leaf is replaced by ever higher ancestors. Those that some alpha makes a leaf are the
row's chain.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuforest._core.types import LeafSpec
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.node_stats import measure, node_values
from gpuforest.postprocess.pruning.collapsing import add_classes
from gpuforest.postprocess.pruning.forests import threads_for
from gpuforest.postprocess.pruning.splits import TIE, weakest_links
from gpuforest.tree.forest import SPLITS, Forest
from gpuforest_kernels._numba.compiling import device_function
from gpuforest_kernels.cpu.intrinsics import cpu_kernel
from gpuforest_kernels.layout import LEAF, LINK
from gpuforest_kernels.shared.arithmetic import log2
from gpuforest_kernels.shared.casts import int64
from gpuforest_kernels.shared.exponential import exp
from gpuforest_kernels.shared.voting import EXP, IDENTITY, LINKS

LOSSES = "Brier score", "squared error", "absolute error", "Poisson deviance"
BRIER, SQUARED, ABSOLUTE, DEVIANCE = range(len(LOSSES))
# More classes are folded into this many, which bounds the memory and the time for each row.
MAX_CLASSES = 32
SEEN = -1
_END = -1
# An event where none was expected counts as one that was this much more than expected.
_GREATEST_SURPRISE = 1e9


class HeldOut(NamedTuple):
    """Rows to be scored. All but the first are float64."""

    leaves: np.ndarray  # int64 (trees, rows): the leaf reached, or SEEN if the tree was grown on the row
    truth: np.ndarray  # (rows, width): the targets, or a 1 for the class
    regressors: np.ndarray  # (rows, regressors), with none missing
    exposure: np.ndarray
    weights: np.ndarray


class _Chains(NamedTuple):
    """An entry for each node on some row's chain, parents first."""

    firsts: np.ndarray  # int32 (trees, rows): the entry of each row's leaf, or SEEN
    steps: np.ndarray  # int32 (entries, 2): the first alpha that removes it, and how far back the next lies
    values: np.ndarray  # (entries, values)


class _Scoring(NamedTuple):
    loss: int
    link: int  # -1 if the values are the prediction
    limit: float  # of a prediction's size
    n_trees: int  # in the forest whose loss is wanted


def loss_for(forest: Forest, criterion: str) -> int:
    if forest.n_classes:
        return BRIER
    if criterion == "poisson" or forest.leaves.link == "exp":
        return DEVIANCE
    return ABSOLUTE if criterion == "absolute_error" else SQUARED


def loss_name(forest: Forest, criterion: str) -> str:
    return LOSSES[loss_for(forest, criterion)]


def read_regressors(block: np.ndarray, leaves: LeafSpec) -> np.ndarray:
    values = block[:, list(leaves.regressors)].astype(np.float64)
    return np.nan_to_num(np.where(np.isnan(values), np.array(leaves.fills), values))


@device_function
def _count_survived(alphas: np.ndarray, critical: float, most: int) -> int:
    """How many of the first `most` alphas leave a split in place. The first is 0, which prunes nothing."""
    while most > 1 and alphas[most - 1] * TIE >= critical:
        most -= 1
    return most


@cpu_kernel
def _link_chains(
    nodes: np.ndarray, criticals: np.ndarray, alphas: np.ndarray, leaves: np.ndarray, n_splits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`_Chains.firsts` and `steps`; each entry's node; each node's entry, or else the nearest one above it.

    Adds to `n_splits[n]` for each split that survives n alphas.
    """
    stops, above = np.full(len(nodes), len(alphas), np.int32), np.full(len(nodes), _END, np.int32)
    for node in range(len(nodes)):
        left = int64(nodes[node, LINK])
        if left < LEAF:
            survived = _count_survived(alphas, criticals[node], int64(stops[node]))
            n_splits[survived] += 1
            stops[left] = stops[left + 1] = survived
            above[left] = above[left + 1] = node if survived < stops[node] else above[node]

    is_reached = np.zeros(len(nodes) + 1, np.bool_)
    for leaf in leaves:
        is_reached[leaf] = True  # SEEN and _END fall on the spare flag
    for node in range(len(nodes) - 1, -1, -1):
        is_reached[above[node]] |= is_reached[node]
    reached = np.flatnonzero(is_reached[:-1])
    entries, steps = np.full(len(nodes) + 1, _END, np.int32), np.empty((len(reached), 2), np.int32)
    n_entries = 0
    for node in range(len(nodes)):
        entries[node] = n_entries if is_reached[node] else entries[above[node]]
        n_entries += is_reached[node]
    for entry, source in enumerate(reached):
        steps[entry, 0], steps[entry, 1] = stops[source], entry - entries[above[source]]
    return entries[leaves], steps, reached, entries


@cpu_kernel
def _share_out(steps: np.ndarray, totals: np.ndarray, n_alphas: int) -> None:
    """Adds each entry's class weights to those above it, and turns them into shares."""
    for entry in range(len(steps) - 1, -1, -1):
        weight = 0.0
        for label in range(totals.shape[1]):
            weight += totals[entry, label]
        for label in range(totals.shape[1]):
            if steps[entry, 0] < n_alphas:
                totals[entry - steps[entry, 1], label] += totals[entry, label]
            totals[entry, label] /= weight


def _chains_of(
    tree: Forest, criterion: str, alphas: np.ndarray, leaves: np.ndarray, n_splits: np.ndarray
) -> _Chains:
    (nodes, records), measures = tree.arrays[:2], measure(tree, criterion)
    criticals = weakest_links(nodes, measures).alphas
    firsts, steps, reached, entries = _link_chains(nodes, criticals, alphas, leaves, n_splits)
    if not tree.n_classes:
        values = node_values(tree) if SPLITS in tree.attached else measures.mean[:, None]
        return _Chains(firsts[None], steps, values[reached])
    # The spare line is for leaves that have no entry above them.
    totals = np.zeros((len(steps) + 1, min(tree.n_classes, MAX_CLASSES)))
    add_classes(nodes, records, entries, totals)
    _share_out(steps, totals, len(alphas))
    return _Chains(firsts[None], steps, totals[:-1])


@device_function
def _model_value(
    scoring: _Scoring, values: np.ndarray, entry: int, regressors: np.ndarray, row: int
) -> float:
    value = values[entry, 0]
    for number in range(regressors.shape[1]):
        value += values[entry, number + 1] * regressors[row, number]
    if scoring.link != IDENTITY:
        value = exp(value) if scoring.link == EXP else 1.0 / (1.0 + exp(-value))
    return min(max(value, -scoring.limit), scoring.limit)


@device_function
def _loss_of_mean(loss: int, error: float, truth: float) -> float:
    if loss == ABSOLUTE:
        return abs(error)
    if truth <= 0.0:
        return 2 * error
    ratio = truth / max(truth + error, truth / _GREATEST_SURPRISE)
    return 2 * (truth * log2(ratio) * math.log(2) + error)


@cpu_kernel
def _score_rows(
    scoring: _Scoring, chains: _Chains, rows: HeldOut, first: int, stop: int, losses: np.ndarray
) -> None:
    """Writes `losses[first:stop]`, which are NaN for a row that too few trees left out."""
    n_alphas, width = losses.shape[1], rows.truth.shape[1]
    firsts, steps, values = chains
    # By how much the sum of each error, and last the sum of their squares, changes at each alpha.
    changes, sums = np.zeros((n_alphas + 1, width + 1)), np.zeros(width + 1)
    for row in range(first, stop):
        n_voters, exposure = 0, rows.exposure[row]
        for tree in range(len(firsts)):
            entry, since = int64(firsts[tree, row]), 0
            n_voters += entry >= 0
            while entry >= 0 and since < n_alphas:
                until, squares = int64(steps[entry, 0]), 0.0
                for column in range(width):
                    value = values[entry, column]
                    if scoring.link >= 0:
                        value = _model_value(scoring, values, entry, rows.regressors, row)
                    error = value * exposure - rows.truth[row, column]
                    changes[since, column] += error
                    changes[until, column] -= error
                    squares += error * error
                changes[since, width] += squares
                changes[until, width] -= squares
                entry, since = entry - steps[entry, 1], until

        # The squared error of a mean of n trees is that of their expectation, plus their variance over n. So
        # a few trees give an unbiased estimate for the whole forest, which gains less from pruning than they.
        share = 1.0 / n_voters
        excess = 0.0 if n_voters == scoring.n_trees else (share - 1.0 / scoring.n_trees) / (n_voters - 1)
        unit = 1.0 / width if scoring.loss == SQUARED else 1.0
        for column in range(width + 1):
            sums[column] = changes[n_alphas, column] = 0.0
        for alpha in range(n_alphas):
            of_mean = 0.0
            for column in range(width + 1):
                sums[column] += changes[alpha, column]
                changes[alpha, column] = 0.0
                of_mean += (sums[column] * share) ** 2 if column < width else 0.0
            if scoring.loss <= SQUARED:
                loss = (of_mean - excess * (sums[width] - n_voters * of_mean)) * unit
                losses[row, alpha] = loss if n_voters >= min(scoring.n_trees, 2) else np.nan
            else:
                losses[row, alpha] = _loss_of_mean(scoring.loss, sums[0] * share, rows.truth[row, 0])


def score_alphas(
    trees: Forest, criterion: str, alphas: np.ndarray, rows: HeldOut, n_trees: int, cpu: CpuBackend
) -> tuple[np.ndarray, np.ndarray]:
    """The losses (rows, alphas) of a forest of `n_trees` such trees, and their mean number of leaves."""
    n_splits = np.zeros((trees.n_trees, len(alphas) + 1), np.int64)
    parts = threads_for(trees, cpu).map_parallel(
        lambda index: _chains_of(trees.tree(index), criterion, alphas, rows.leaves[index], n_splits[index]),
        list(range(trees.n_trees)),
    )
    n_entries = 0
    for part in parts:
        part.firsts[part.firsts >= 0] += n_entries
        n_entries += len(part.steps)
    chains = _Chains(*map(np.concatenate, zip(*parts, strict=True)))
    link = LINKS.index(trees.leaves.link) if trees.leaves.link else -1
    scoring = _Scoring(loss_for(trees, criterion), link, 2.0 ** min(trees.top_exponent, 1023), int(n_trees))
    losses = np.empty((len(rows.truth), len(alphas)))
    ends = [len(losses) * part // cpu.n_threads for part in range(cpu.n_threads + 1)]
    cpu.map_parallel(
        lambda part: _score_rows(scoring, chains, rows, ends[part], ends[part + 1], losses),
        list(range(cpu.n_threads)),
    )
    return losses, 1 + n_splits.mean(axis=0)[:0:-1].cumsum()[::-1]
