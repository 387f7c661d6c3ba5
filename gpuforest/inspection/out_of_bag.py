"""Out-of-bag predictions, and their error as trees are added."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.criteria.losses import Loss, choose_loss
from gpuforest.inspection.training_data import bootstrapped_state_of, training_rows
from gpuforest.tree.voting import average, voting_of
from gpuforest_kernels.shared.permutation_importance import N_PARTS, exact_parts


class OobCurve(NamedTuple):
    """An entry for the first tree, for the first two, and so on."""

    n_trees: np.ndarray
    error: np.ndarray  # the mean loss of the rows that some of these trees left out; NaN if there are none
    n_rows: np.ndarray  # the number of those rows
    loss: str


def oob_predictions(
    model: Any, X: Any, y: Any, sample_weight: Any = None, **fit_arguments: Any
) -> np.ndarray:
    """Each row's class probabilities or value, from the trees that never drew it. NaN if there are none.

    The arguments after the model are those that its `fit` was given.
    """
    forest = bootstrapped_state_of(model, "oob_predictions").forest
    rows = training_rows(model, X, y, {"sample_weight": sample_weight, **fit_arguments})
    with rows.backend.stage("out_of_bag"):
        votes = rows.draws().votes(rows.backend, rows.table, forest, rows.hard)
    (predictions,) = model._read_votes(votes.average(forest), rows.targets)[0].values()
    return predictions


def oob_curve(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, loss: str | None = None, **fit_arguments: Any
) -> OobCurve:
    """The out-of-bag error of the forest's first tree, of its first two together, and so on.

    The arguments after the model, but for `loss`, are those that its `fit` was given.
    """
    state = bootstrapped_state_of(model, "oob_curve")
    name = choose_loss(state, loss, for_classes="error_rate")
    rows = training_rows(model, X, y, {"sample_weight": sample_weight, **fit_arguments})
    forest, backend, xp, scorer = state.forest, rows.backend, rows.backend.xp, Loss.on(name, rows.targets)
    voting = voting_of(forest, rows.hard)
    with backend.stage("out_of_bag"):
        # What each tree adds to the total loss, and to the rows that are scored.
        changes, n_new = xp.zeros((forest.n_trees, N_PARTS)), xp.zeros(forest.n_trees, np.int64)
        max_rows = max(backend.block_cells // voting.n_totals, 1)
        for start, block, in_bag in rows.draws().blocks_with_in_bag(backend, rows.table, max_rows=max_rows):
            block, here = backend.to_device(block), slice(start, start + len(block))
            truths, exposures = scorer.truths(backend, here), scorer.exposures(backend, here)
            totals, n_voters = (
                xp.zeros((len(block), voting.n_totals), np.int64),
                xp.zeros(len(block), np.int64),
            )
            losses = xp.zeros((N_PARTS, len(block)))
            for tree in range(forest.n_trees):
                totals += backend.vote(forest.tree(tree), voting, block, in_bag[tree : tree + 1])
                left_out = xp.flatnonzero(in_bag[tree] == 0)
                n_voters[left_out] = counts = n_voters[left_out] + 1
                predictions = average(voting, totals.take(left_out, 0), counts[:, None])
                new = scorer.of(backend, truths.take(left_out, 0), predictions, exposures[left_out])
                for index, part in enumerate(exact_parts(new)):
                    changes[tree, index] += (part - losses[index][left_out]).sum()
                    losses[index][left_out] = part
                n_new[tree] += (counts == 1).sum()
        total, n_rows = backend.to_host(changes).cumsum(axis=0).sum(axis=1), backend.to_host(n_new).cumsum()
    error = np.divide(total, n_rows, out=np.full(forest.n_trees, np.nan), where=n_rows > 0)
    return OobCurve(np.arange(1, forest.n_trees + 1), scorer.unscaled(error), n_rows, name)
