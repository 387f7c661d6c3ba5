"""The metrics of `score`, and a fit's out-of-bag predictions and score."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuforest._core.types import Targets
from gpuforest.criteria.survival import concordance
from gpuforest.data.arrays import to_host
from gpuforest.tree.forest import Forest
from gpuforest.tree.model_state import ModelState
from gpuforest.tree.voting import Votes

ACCURACY, R2, CONCORDANCE = "accuracy", "R2", "concordance"
Scorer = Callable[[np.ndarray, np.ndarray], float]


def default_metric(state: ModelState) -> str:
    """Return the name of the metric that `score` and `oob_score=True` report."""
    return state.forest.leaves.model.metric or (R2 if state.classes is None else ACCURACY)


def evaluate(metric: str, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None = None) -> float:
    if metric == CONCORDANCE:
        return concordance(y_true, y_pred, weights)
    if metric == ACCURACY:
        return float(np.average(y_true == y_pred, weights=weights))
    from sklearn.metrics import r2_score

    return float(r2_score(y_true, y_pred, sample_weight=weights))


def predict_from_votes(votes: Votes, forest: Forest, targets: Targets) -> np.ndarray:
    """Return each training row's class probabilities or predicted values, with NaN where no tree voted."""
    averages = votes.average(forest)
    if forest.leaves.model.n_classes:
        return np.hstack([1 - averages, averages])
    if forest.n_classes or forest.width > 1:
        return averages
    # A survival model's exposures are baseline hazards, which its risks leave out.
    is_rate = targets.exposure is not None and not forest.leaves.model.is_survival
    return averages[:, 0] * to_host(targets.exposure) if is_rate else averages[:, 0]


def score_out_of_bag(
    state: ModelState, votes: Votes, targets: Targets, scorer: Scorer | None
) -> tuple[ModelState, np.ndarray]:
    """Return the state with its out-of-bag score, and the out-of-bag predictions."""
    predictions, is_scored = predict_from_votes(votes, state.forest, targets), votes.n_voters > 0
    if not is_scored.all():
        warnings.warn(
            f"No tree left out {(~is_scored).sum():,} of the {len(is_scored):,} rows, so oob_score_ "
            "omits them and their out-of-bag predictions are NaN. More trees would cover them.",
            stacklevel=5,
        )
    y_true = to_host(targets.values)[is_scored]
    y_pred = (predictions if state.classes is None else predictions.argmax(axis=1))[is_scored]
    score = np.nan
    if len(y_true):
        score = float(scorer(y_true, y_pred)) if scorer else evaluate(default_metric(state), y_true, y_pred)
    metric = getattr(scorer, "__name__", "score") if scorer else None
    return replace(state, oob_score=score, oob_metric=metric), predictions
