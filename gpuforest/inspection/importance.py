"""Out-of-bag permutation importance: what each tree loses on unseen rows when a column is shuffled."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuforest._core.checks import check_count
from gpuforest._core.types import Array
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend, map_arrays
from gpuforest.criteria.losses import Loss, choose_loss
from gpuforest.engine.bootstrap import BootstrapSamples
from gpuforest.fit.parameters import RULES, check, choose_seed
from gpuforest.inspection.training_data import (
    TrainingRows,
    bootstrapped_state_of,
    column_names,
    training_rows,
)
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import voting_of
from gpuforest_kernels.cpu import permutation_importance as shuffling_cpu
from gpuforest_kernels.shared import permutation_importance as shuffling_shared
from gpuforest_kernels.shared.permutation_importance import (
    N_BATCHES,
    N_PARTS,
    Donors,
    RowBlock,
    Scoring,
    scratch_length,
)
from gpuforest_kernels.shared.routing import Trees

# Donors are all the rows, or an even sample of them with at most this many values and (tree, row) pairs.
_DONOR_CELLS, _DONOR_PAIRS = 1 << 23, 1 << 26
_MIN_DONORS = 1 << 8
# In a block. Ctrl-C waits for the block.
_BLOCK_PAIRS = 1 << 24
_KERNEL_LOSSES = {
    "error_rate": shuffling_shared.WRONG_SIDE,
    "brier": shuffling_shared.SQUARED_ERROR,
    "squared_error": shuffling_shared.SQUARED_ERROR,
    "absolute_error": shuffling_shared.ABSOLUTE_ERROR,
    "poisson_deviance": shuffling_shared.POISSON_DEVIANCE,
}


class PermutationImportance(NamedTuple):
    """The rise in a tree's mean loss on its out-of-bag rows when a column is shuffled among them."""

    names: tuple[str, ...]
    mean: np.ndarray  # for each column, over the trees
    standard_error: np.ndarray  # of the mean, from the choice of trees and the sample of rows
    by_tree: np.ndarray  # (trees, columns); NaN for a tree that drew every row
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
    """Breiman's importance of each column, worked out on the model's `device`.

    `X`, `y`, `sample_weight` and any further arguments are those that the model's `fit` was given. Without a
    `random_state`, the shuffles follow from the model's seed.
    """
    state = bootstrapped_state_of(model, "oob_permutation_importance")
    name = choose_loss(state, loss, for_classes="brier")
    check_count("n_repeats", n_repeats, 1)
    check("oob_permutation_importance", {"random_state": random_state}, RULES)
    seed = state.tree_params.seed if random_state is None else choose_seed(random_state, None)
    rows = training_rows(model, X, y, {"sample_weight": sample_weight, **fit_arguments})
    scorer = Loss.on(name, rows.targets)
    if not _holds(rows.backend, state.forest):
        rows = rows._replace(
            backend=select_backend("cpu", model.n_jobs).with_memory_limit(rows.backend.memory_limit)
        )
    with rows.backend.stage("importance"):
        by_tree, by_batch = _tally(rows, scorer, np.random.default_rng(seed), n_repeats)
    is_scored = by_tree[:, -1] > 0
    if not is_scored.any():
        raise ValueError("Every tree drew every row, so none is out of bag. Lower max_samples, or add trees.")
    means = np.full(by_tree[:, :-1].shape, np.nan)
    means[is_scored] = by_tree[is_scored, :-1] / by_tree[is_scored, -1:]
    # The spread over trees alone would shrink to nothing as trees are added, even for a noise column.
    error = np.sqrt(_variance_of_mean(by_tree) + _variance_of_mean(by_batch))
    mean, error, means = map(scorer.unscaled, (means[is_scored].mean(axis=0), error, means))
    return PermutationImportance(column_names(state.schema), mean, error, means, name)


def _holds(backend: Any, forest: Forest) -> bool:
    """Whether the device has room for all the trees at once."""
    with backend.stage("importance"):
        return backend.gpu is None or backend.holds(forest)


def _variance_of_mean(totals: np.ndarray) -> np.ndarray:
    """From independent lines, each with the columns' totals and then their count. NaN if only one has any."""
    totals, counts = np.hsplit(totals[totals[:, -1] > 0], [-1])
    residuals = (totals - counts * (totals.sum(axis=0) / counts.sum())) / counts.sum()
    return (residuals**2).sum(axis=0) * (len(counts) / (len(counts) - 1) if len(counts) > 1 else np.nan)


def _gather_donors(
    rows: TrainingRows, draws: BootstrapSamples, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Their values, and bool (trees, donors): whether the tree left the donor out.

    They come from the whole table, which may be sorted. And a tree takes none that it drew, since it
    treats such a row's ID, say, unlike any new row's.
    """
    table, backend, n_trees = rows.table, rows.backend, rows.state.forest.n_trees
    memory_budget = max(min(_DONOR_CELLS // len(table.n_levels), _DONOR_PAIRS // n_trees), _MIN_DONORS)
    n_donors = min(table.n_rows, memory_budget)
    edges = np.arange(n_donors + 1) * table.n_rows // n_donors
    chosen = random.integers(edges[:-1], edges[1:])
    values, is_left_out = np.empty((n_donors, len(table.n_levels))), np.empty((n_trees, n_donors), bool)
    for start, block, in_bag in draws.blocks_with_in_bag(backend, table):
        here = slice(*chosen.searchsorted([start, start + len(block)]))
        places = backend.to_device(chosen[here] - start)
        values[here] = backend.to_host(backend.view_on_device(block)[places])
        is_left_out[:, here] = backend.to_host(in_bag.take(places, 1)) == 0
    return values, is_left_out


def _listed(values: np.ndarray, is_left_out: np.ndarray) -> Donors:
    choices = [np.flatnonzero(line).astype(np.int32) for line in is_left_out]
    return Donors(values, np.concatenate(choices), np.cumsum([0, *map(len, choices)]), seed=0)


def _scoring(forest: Forest, hard: bool, scorer: Loss, backend: Backend) -> Scoring:
    voting, regressors = voting_of(forest, hard or scorer.name == "error_rate"), forest.leaves.regressors
    if regressors:
        voting = voting._replace(columns=(0, *range(len(regressors))))
    n_outputs, n_limbs = (1, 1) if forest.n_classes else (forest.width, voting.n_totals // forest.width)
    return Scoring(
        voting=voting,
        loss=_KERNEL_LOSSES[scorer.name],
        classifies=forest.n_classes > 0,
        n_outputs=n_outputs,
        n_limbs=n_limbs,
        regressors=backend.to_device(np.array([*regressors, 0], np.int64)),
        n_regressors=len(regressors),
    )


def _tally(rows: TrainingRows, scorer: Loss, random: np.random.Generator, n_repeats: int) -> list[np.ndarray]:
    """Each column's total rise in loss, then the number of rows scored: by tree, and by batch of rows."""
    forest, backend, xp, groups = rows.state.forest, rows.backend, rows.backend.xp, rows.targets.groups
    draws, scoring = rows.draws(), _scoring(forest, rows.hard, scorer, backend)
    donors = map_arrays(_listed(*_gather_donors(rows, draws, random)), backend.to_device)
    has_no_donor = (xp.diff(donors.choice_starts) == 0)[:, None]
    seeds, line = random.integers(1 << 63, size=n_repeats).tolist(), (len(rows.table.n_levels) + 1, N_PARTS)
    by_tree, by_batch = xp.zeros((forest.n_trees, *line)), xp.zeros((N_BATCHES, *line))
    shuffle = _shuffle_on_cpu if backend.gpu is None else _shuffle_on_gpu
    vote_scale = math.ldexp(1.0, 1 - math.frexp(scoring.voting.unit)[1] - scorer.exponent)
    max_rows = max(min(_BLOCK_PAIRS // forest.n_trees, backend.block_cells // scoring.n_outputs), 1)
    for start, block, in_bag in draws.blocks_with_in_bag(backend, rows.table, max_rows=max_rows):
        here = slice(start, start + len(block))
        units = np.arange(here.start, here.stop) if groups is None else groups[here].astype(np.int64)
        part = RowBlock(
            values=backend.view_on_device(block).astype(np.float64, order="C"),
            n_rows=len(block),
            n_columns=block.shape[1],
            first_row=start,
            in_bag=in_bag | has_no_donor,
            units=backend.to_device(units),
            truths=scorer.truths(backend, here),
            factors=scorer.exposures(backend, here) * vote_scale,
        )
        for seed in seeds:
            shuffle(backend, forest, part, donors._replace(seed=seed), scoring, by_tree, by_batch)
    return [backend.to_host(totals).sum(axis=2) for totals in (by_tree, by_batch)]


def _shuffle_on_cpu(
    backend: Any,
    forest: Forest,
    rows: RowBlock,
    donors: Donors,
    scoring: Scoring,
    by_tree: Array,
    by_batch: Array,
) -> None:
    trees, n_parts = Trees._make([*forest.arrays, forest.n_trees]), min(backend.n_threads, forest.n_trees)

    def shuffle(part: int) -> np.ndarray:
        first, stop = forest.n_trees * part // n_parts, forest.n_trees * (part + 1) // n_parts
        scratch, own_batches = np.empty(scratch_length(scoring)), np.zeros(by_batch.shape)
        shuffling_cpu.shuffle_columns(
            trees, first, stop, rows, donors, scoring, scratch, by_tree, own_batches
        )
        return own_batches

    for own_batches in backend.map_parallel(shuffle, list(range(n_parts))):
        by_batch += own_batches


def _shuffle_on_gpu(
    backend: Any,
    forest: Forest,
    rows: RowBlock,
    donors: Donors,
    scoring: Scoring,
    by_tree: Array,
    by_batch: Array,
) -> None:
    from gpuforest_kernels.cuda import permutation_importance as shuffling_cuda
    from gpuforest_kernels.cuda.intrinsics import LANES

    each, n_items = scratch_length(scoring), -(-rows.n_rows // shuffling_cuda.RUN_ROWS) * forest.n_trees
    n_warps = max(min(n_items, backend.hardware.n_threads // LANES, backend.block_cells // (each * LANES)), 1)
    scratch, n_blocks = backend.xp.empty(n_warps * LANES * each), backend.hardware.blocks_for_warps(n_warps)
    shuffling_cuda.shuffle_columns(
        n_blocks, backend.trees_of(forest), rows, donors, scoring, scratch, each, n_warps, by_tree, by_batch
    )
