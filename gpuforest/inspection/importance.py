"""Permutation importance: how much a tree's loss on its out-of-bag rows rises when a column is shuffled.

To shuffle a column, each out-of-bag row takes its value from a donor: another row, chosen at random, that is
out of bag for the same tree.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuforest._core.checks import check_count
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import map_arrays
from gpuforest.criteria.losses import KERNEL_LOSSES, Loss, choose_loss
from gpuforest.engine.bootstrap import BootstrapSamples
from gpuforest.fit.parameters import RULES, check, choose_seed
from gpuforest.inspection.training_data import (
    TrainingRows,
    bootstrapped_state_of,
    column_names,
    training_rows,
)
from gpuforest.tree.voting import voting_of
from gpuforest_kernels.shared import permutation_importance as kernel

# Donors are all the rows, or an evenly spread sample with at most this many cells and (tree, row) pairs.
_DONOR_CELLS, _DONOR_PAIRS = 1 << 23, 1 << 26
_MIN_DONORS = 1 << 8
# The most (tree, row) pairs in a block of rows, since Ctrl-C waits for the block.
_BLOCK_PAIRS = 1 << 24


class PermutationImportance(NamedTuple):
    """The result of `oob_permutation_importance`.

    A column's importance to a tree is the rise in the tree's mean loss on its out-of-bag rows when that
    column is shuffled among them.

    Attributes
    ----------
    names : tuple of str
        The column names, or "x0", "x1", ... if the table had none.
    mean : ndarray of shape (n_columns,)
        Each column's importance, averaged over the trees, in the units of `loss`.
    standard_error : ndarray of shape (n_columns,)
        The standard error of `mean`. It counts both the choice of trees and the sample of rows (or groups),
        so more trees do not take it to 0. NaN for a forest of one tree.
    by_tree : ndarray of shape (n_trees, n_columns)
        Each column's importance to each tree. NaN for a tree that drew every row.
    loss : str
        The name of the loss.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.inspection import oob_permutation_importance
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(30, random_state=0).fit(X, y)
    >>> result = oob_permutation_importance(model, X, y)
    >>> result.names[:2], result.by_tree.shape, result.loss
    (('x0', 'x1'), (30, 13), 'brier')
    """

    names: tuple[str, ...]
    mean: np.ndarray
    standard_error: np.ndarray
    by_tree: np.ndarray
    loss: str


def oob_permutation_importance(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    loss: str | None = None,
    n_repeats: int = 1,
    random_state: Any = None,
    **fit_arguments: Any,
) -> PermutationImportance:
    """Compute Breiman's out-of-bag permutation importance of each column, on the model's `device`.

    A model keeps no rows, so pass the data that `fit` was given, in the same order. Other data is refused.

    Parameters
    ----------
    model : estimator
        A gpuforest forest fitted with `bootstrap=True`.
    X : table of shape (n_rows, n_columns)
        The training table. For a model fitted on a Dask collection, pass the files that it was read from.
    y : array-like or str
        The training targets, as passed to `fit`.
    sample_weight : array-like of shape (n_rows,), optional
        The weights passed to `fit`. They determine the bootstrap samples; losses are not weighted.
    loss : str, optional
        For classes, "brier" (the default) or "error_rate". Otherwise "squared_error", "absolute_error" or,
        for Poisson and survival forests, "poisson_deviance"; the default follows the model's criterion.
    n_repeats : int, default=1
        The number of shuffles to average. More help on a small table.
    random_state : int, RandomState or Generator, optional
        The seed of the shuffles. By default they follow from the model's seed.
    **fit_arguments
        Any other arguments that were passed to `fit`, such as `groups` or `exposure`.

    Returns
    -------
    PermutationImportance
        Each column's mean rise in loss, its standard error, and the rise for each tree.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.inspection import oob_permutation_importance
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = RandomForestClassifier(30, random_state=0).fit(X, y)
    >>> result = oob_permutation_importance(model, X, y)
    >>> result.names[result.mean.argmax()]
    'flavanoids'
    """
    state = bootstrapped_state_of(model, "oob_permutation_importance")
    loss = choose_loss(state, loss, for_classes="brier")
    check_count("n_repeats", n_repeats, 1)
    check("oob_permutation_importance", {"random_state": random_state}, RULES)
    seed = state.tree_params.seed if random_state is None else choose_seed(random_state, None)
    rows = training_rows(model, X, y, {"sample_weight": sample_weight, **fit_arguments})
    scorer = Loss.for_targets(loss, rows.targets)
    with rows.backend.stage("importance"):
        if not rows.backend.holds(state.forest):
            host = CpuBackend(model.n_jobs).with_memory_limit(rows.backend.memory_limit)
            rows = rows._replace(backend=host)
        by_tree, by_batch = _sum_loss_rises(rows, scorer, np.random.default_rng(seed), n_repeats)
    is_scored = by_tree[:, -1] > 0
    if not is_scored.any():
        raise ValueError("Every tree drew every row, so none is out of bag. Lower max_samples, or add trees.")
    means = np.full(by_tree[:, :-1].shape, np.nan)
    means[is_scored] = by_tree[is_scored, :-1] / by_tree[is_scored, -1:]
    # The spread over trees alone would shrink to nothing as trees are added, even for a noise column.
    error = np.sqrt(_variance_of_mean(by_tree) + _variance_of_mean(by_batch))
    mean, error, means = map(scorer.unscaled, (means[is_scored].mean(axis=0), error, means))
    return PermutationImportance(column_names(state.schema), mean, error, means, loss)


def _variance_of_mean(totals: np.ndarray) -> np.ndarray:
    """Return the variance of each column's mean, or NaN if only one sample has any rows.

    `totals` has a row for each independent sample: the sum for each column, then the number of rows summed.
    """
    totals, counts = np.hsplit(totals[totals[:, -1] > 0], [-1])
    residuals = (totals - counts * (totals.sum(axis=0) / counts.sum())) / counts.sum()
    return (residuals**2).sum(axis=0) * (len(counts) / (len(counts) - 1) if len(counts) > 1 else np.nan)


def _gather_donors(rows: TrainingRows, samples: BootstrapSamples, rng: np.random.Generator) -> tuple:
    """Choose the donors. Returns their values, and bool (trees, donors): True where one is out of bag.

    They are spread over the whole table, which may be sorted. A tree uses only donors that it did not draw,
    since it treats a drawn row's values (an ID, say) unlike those of any new row.
    """
    table, backend, n_trees = rows.table, rows.backend, rows.state.forest.n_trees
    max_donors = max(min(_DONOR_CELLS // len(table.n_levels), _DONOR_PAIRS // n_trees), _MIN_DONORS)
    n_donors = min(table.n_rows, max_donors)
    # One donor from each of `n_donors` even strata: there may be millions, too many for a list of slices.
    strata = np.arange(n_donors + 1) * table.n_rows // n_donors
    chosen = rng.integers(strata[:-1], strata[1:])
    values, is_out_of_bag = np.empty((n_donors, len(table.n_levels))), np.empty((n_trees, n_donors), bool)
    for start, block, in_bag in samples.blocks_with_in_bag(backend, table):
        in_block = slice(*chosen.searchsorted([start, start + len(block)]))
        indices = backend.to_device(chosen[in_block] - start)
        values[in_block] = backend.to_host(backend.view_on_device(block)[indices])
        is_out_of_bag[:, in_block] = backend.to_host(in_bag.take(indices, 1)) == 0
    return values, is_out_of_bag


def _list_donors(values: np.ndarray, is_out_of_bag: np.ndarray) -> kernel.Donors:
    """Return the donors as the kernels take them, with a list of those that each tree may use."""
    choices = [np.flatnonzero(flags).astype(np.int32) for flags in is_out_of_bag]
    return kernel.Donors(values, np.concatenate(choices), np.cumsum([0, *map(len, choices)]), seed=0)


def _make_scoring(rows: TrainingRows, loss: str) -> kernel.Scoring:
    """Return the settings that tell the kernels how to turn a leaf into a loss."""
    forest = rows.state.forest
    voting, regressors = voting_of(forest, rows.hard or loss == "error_rate"), forest.leaves.regressors
    if regressors:  # the kernels copy a row's regressors side by side
        voting = voting._replace(columns=(0, *range(len(regressors))))
    n_outputs, n_limbs = (1, 1) if forest.n_classes else (forest.width, voting.n_totals // forest.width)
    return kernel.Scoring(
        voting=voting,
        loss=KERNEL_LOSSES[loss],
        classifies=forest.n_classes > 0,
        n_outputs=n_outputs,
        n_limbs=n_limbs,
        regressors=rows.backend.to_device(np.array([*regressors, 0], np.int64)),
        n_regressors=len(regressors),
    )


def _sum_loss_rises(rows: TrainingRows, scorer: Loss, rng: np.random.Generator, n_repeats: int) -> list:
    """Return two matrices of totals: one with a row per tree, and one with a row per random batch of rows.

    Each row has the total rise in loss for each column, then the number of table rows scored.
    """
    forest, backend, xp, groups = rows.state.forest, rows.backend, rows.backend.xp, rows.targets.groups
    samples, scoring = rows.draws(), _make_scoring(rows, scorer.name)
    donors = map_arrays(_list_donors(*_gather_donors(rows, samples, rng)), backend.to_device)
    has_no_donor = (xp.diff(donors.choice_starts) == 0)[:, None]
    seeds = rng.integers(1 << 63, size=n_repeats).tolist()
    shape = len(rows.table.n_levels) + 1, kernel.N_PARTS
    totals = kernel.LossTotals(xp.zeros((forest.n_trees, *shape)), xp.zeros((kernel.N_BATCHES, *shape)))
    vote_scale = math.ldexp(1.0, 1 - math.frexp(scoring.voting.unit)[1] - scorer.exponent)
    max_rows = max(min(_BLOCK_PAIRS // forest.n_trees, backend.block_cells // scoring.n_outputs), 1)
    for start, block, in_bag in samples.blocks_with_in_bag(backend, rows.table, max_rows=max_rows):
        in_block = slice(start, start + len(block))
        units = np.arange(start, in_block.stop) if groups is None else groups[in_block].astype(np.int64)
        row_block = kernel.RowBlock(
            values=backend.view_on_device(block).astype(np.float64, order="C"),
            n_rows=len(block),
            n_columns=block.shape[1],
            first_row=start,
            in_bag=in_bag | has_no_donor,  # a tree without donors scores no row
            units=backend.to_device(units),
            truths=scorer.truths(backend, in_block),
            factors=scorer.exposures(backend, in_block) * vote_scale,
        )
        for seed in seeds:
            backend.add_permutation_losses(forest, row_block, donors._replace(seed=seed), scoring, totals)
    return [backend.to_host(parts).sum(axis=2) for parts in totals]
