"""Out-of-bag predictions, and their error as trees are added."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.criteria.losses import Loss, choose_loss
from gpuforest.engine.bootstrap import collect_votes
from gpuforest.fit.scoring import predict_from_votes
from gpuforest.inspection.training_data import bootstrapped_state_of, training_rows
from gpuforest.tree.voting import average, voting_of
from gpuforest_kernels.shared.permutation_importance import N_PARTS, exact_parts


class OobCurve(NamedTuple):
    """The result of `oob_curve`. Each array has an entry for the first tree, the first two, and so on.

    Attributes
    ----------
    n_trees : ndarray of int
        1, 2, ... up to the number of trees.
    error : ndarray of float
        Mean loss of the rows that at least one of those trees left out, or NaN if there are none.
    n_rows : ndarray of int
        Number of such rows.
    loss : str
        Name of the loss.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier, inspection
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(30, random_state=0).fit(X, y)
    >>> inspection.oob_curve(model, X, y).loss
    'error_rate'
    """

    n_trees: np.ndarray
    error: np.ndarray
    n_rows: np.ndarray
    loss: str


def oob_predictions(
    model: Any, X: Any, y: Any, sample_weight: Any = None, **fit_arguments: Any
) -> np.ndarray:
    """Predict each training row with only the trees that did not draw it.

    Parameters
    ----------
    model : estimator
        A forest that was fitted with `bootstrap=True`.
    X, y, sample_weight : table, targets and weights
        Exactly what the model's `fit` was given, with the rows in the same order.
    **fit_arguments
        Any `groups` or `exposure` that `fit` was given.

    Returns
    -------
    ndarray
        Class probabilities or predicted values, with NaN for a row that every tree drew.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier, inspection
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(30, random_state=0).fit(X, y)
    >>> inspection.oob_predictions(model, X, y).shape
    (178, 3)
    """
    forest = bootstrapped_state_of(model, "oob_predictions").forest
    rows = training_rows(model, X, y, {"sample_weight": sample_weight, **fit_arguments})
    with rows.backend.stage("out_of_bag"):
        blocks = rows.draws().votes(rows.backend, rows.table, forest, rows.hard)
        votes = collect_votes(rows.table.n_rows, forest, blocks)
    return predict_from_votes(votes, forest, rows.targets)


def oob_curve(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, loss: str | None = None, **fit_arguments: Any
) -> OobCurve:
    """Compute the out-of-bag error as trees are added, to see how many the forest needs.

    Parameters
    ----------
    model : estimator
        A forest that was fitted with `bootstrap=True`.
    X, y, sample_weight : table, targets and weights
        Exactly what the model's `fit` was given, with the rows in the same order.
    loss : str, optional
        For classes, "error_rate" (the default) or "brier". For values, "squared_error", "absolute_error", or
        for counts and survival "poisson_deviance"; the default follows the model's criterion.
    **fit_arguments
        Any `groups` or `exposure` that `fit` was given.

    Returns
    -------
    OobCurve
        The error of the first tree, of the first two together, and so on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier, inspection
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(30, random_state=0).fit(X, y)
    >>> curve = inspection.oob_curve(model, X, y)
    >>> bool(curve.error[-1] < curve.error[0])
    True
    """
    state = bootstrapped_state_of(model, "oob_curve")
    name = choose_loss(state, loss, for_classes="error_rate")
    rows = training_rows(model, X, y, {"sample_weight": sample_weight, **fit_arguments})
    forest, backend, xp, scorer = (
        state.forest,
        rows.backend,
        rows.backend.xp,
        Loss.for_targets(name, rows.targets),
    )
    voting = voting_of(forest, rows.hard)
    with backend.stage("out_of_bag"):
        # What each tree adds to the total loss, and to the rows that are scored.
        changes, n_new = xp.zeros((forest.n_trees, N_PARTS)), xp.zeros(forest.n_trees, np.int64)
        max_rows = max(backend.block_cells // voting.n_totals, 1)
        for start, block, in_bag in rows.draws().blocks_with_in_bag(backend, rows.table, max_rows=max_rows):
            block, here = backend.to_device(block), slice(start, start + len(block))
            truths, exposures = scorer.truths(backend, here), scorer.exposures(backend, here)
            totals = xp.zeros((len(block), voting.n_totals), np.int64)
            n_voters = xp.zeros(len(block), np.int64)
            losses = xp.zeros((N_PARTS, len(block)))
            for tree in range(forest.n_trees):
                totals += backend.vote(forest.tree(tree), voting, block, in_bag[tree : tree + 1])
                left_out = xp.flatnonzero(in_bag[tree] == 0)
                n_voters[left_out] = counts = n_voters[left_out] + 1
                predictions = average(voting, totals.take(left_out, 0), counts[:, None])
                new = scorer.row_losses(backend, truths.take(left_out, 0), predictions, exposures[left_out])
                for index, part in enumerate(exact_parts(new)):
                    changes[tree, index] += (part - losses[index][left_out]).sum()
                    losses[index][left_out] = part
                n_new[tree] += (counts == 1).sum()
        total, n_rows = backend.to_host(changes).cumsum(axis=0).sum(axis=1), backend.to_host(n_new).cumsum()
    error = np.divide(total, n_rows, out=np.full(forest.n_trees, np.nan), where=n_rows > 0)
    return OobCurve(np.arange(1, forest.n_trees + 1), scorer.unscaled(error), n_rows, name)
