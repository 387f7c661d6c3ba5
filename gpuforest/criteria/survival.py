"""Survival models: each tree's baseline hazard, and the concordance index.

`Targets.values` holds each row's time and event flag. A tree's baseline is estimated from its own bootstrap
sample, and stays fixed while the tree grows. It is attached as | event times | cumulative hazard at each |.
"""

import numpy as np

from gpuforest._core.types import Targets
from gpuforest.backends.cpu.criteria import poisson_inputs, weigh_concordant_pairs
from gpuforest.data.arrays import to_host
from gpuforest.tree.forest import Forest, PerTree
from gpuforest.tree.model_state import ModelState
from gpuforest_kernels.row_criteria.likelihood import EXPOSURE

TIME, EVENT = 0, 1
BASELINE = "baseline"
MAX_TIMES = 4096
# Replaces a hazard of 0, for a row that is censored before the first event.
_MIN_HAZARD = 2.0**-80


class Timeline:
    """The distinct times of survival targets, for estimating a baseline hazard under any row weights."""

    def __init__(self, values: np.ndarray) -> None:
        self.times, self._time_of_row = np.unique(values[:, TIME], return_inverse=True)
        self._events = values[:, EVENT]

    def hazards(self, weights: np.ndarray) -> np.ndarray:
        """Return the Nelson-Aalen estimate of the cumulative hazard at each distinct time."""
        at_risk = np.bincount(self._time_of_row, weights)[::-1].cumsum()[::-1]
        events = np.bincount(self._time_of_row, weights * self._events)
        return np.divide(events, at_risk, out=np.zeros(len(events)), where=events > 0).cumsum()

    def exposures(self, hazards: np.ndarray) -> np.ndarray:
        """Return each row's exposure, which is the cumulative hazard at its time."""
        return np.maximum(hazards, _MIN_HAZARD)[self._time_of_row]


def thinned(items: np.ndarray) -> np.ndarray:
    """Return at most `MAX_TIMES` of the items, evenly spaced, including the first and the last."""
    if len(items) <= MAX_TIMES:
        return items
    return items[np.arange(MAX_TIMES) * (len(items) - 1) // (MAX_TIMES - 1)]


def baseline_of(tree: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Return one tree's stored event times, and its cumulative hazard at each."""
    times, hazards = tree.attached[BASELINE].values.reshape(2, -1)
    return times, hazards


def hazards_at(tree: Forest, times: np.ndarray) -> np.ndarray:
    """Return one tree's baseline cumulative hazard, a step function, at these times."""
    steps, hazards = baseline_of(tree)
    return np.concatenate([[0.0], hazards])[steps.searchsorted(times, side="right")]


class BaselineEstimator:
    """Survival's `Targets.tree_preparer`: estimates each tree's baseline hazard from its bootstrap sample."""

    def __init__(self, targets: Targets) -> None:
        values = to_host(targets.values)
        self._timeline, self._events = Timeline(values), values[:, EVENT]
        self._shared_inputs = to_host(targets.inputs) if targets.leaves.regressors else None

    def __call__(self, weights: np.ndarray) -> tuple[np.ndarray, dict[str, PerTree]]:
        """Return the criterion's inputs and the tree's attachments, given each row's weight in the tree."""
        hazards = self._timeline.hazards(weights)
        if self._shared_inputs is None:
            inputs = poisson_inputs(self._events, self._timeline.exposures(hazards))
        else:
            inputs = self._shared_inputs.copy()
            inputs[:, EXPOSURE] = self._timeline.exposures(hazards)
        steps = thinned(np.flatnonzero(np.diff(hazards, prepend=0.0)))
        baseline = np.concatenate([self._timeline.times[steps], hazards[steps]])
        return inputs, {BASELINE: PerTree(baseline, np.array([0, len(baseline)]))}


def concordance(values: np.ndarray, risks: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return Harrell's concordance index, or NaN if no pair of rows is comparable.

    Among the pairs where one row's event is known to come first, it is the share where that row's risk is
    the higher.
    """
    weights = np.ones(len(values)) if weights is None else weights
    concordant, comparable = weigh_concordant_pairs(values[:, TIME], values[:, EVENT], risks, weights)
    return concordant / comparable if comparable else np.nan


def find_baseline_error(state: ModelState) -> str | None:
    """Return what is wrong with a loaded survival model's baseline hazards, or None."""
    forest = state.forest
    if not forest.leaves.model.is_survival:
        return None
    if BASELINE not in forest.attached or (forest.attached[BASELINE].starts % 2).any():
        return "its baseline hazards are missing"
    for tree in map(forest.tree, range(forest.n_trees)):
        for series in baseline_of(tree):
            if not (np.isfinite(series).all() and (np.diff(series, prepend=0) >= 0).all()):
                return "a baseline hazard is out of order"
    return None
