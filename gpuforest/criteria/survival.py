"""Survival: each tree's frozen baseline hazard, and the concordance of risks with times.

The targets' values are each row's time and event flag. A tree's baseline is attached to it as some of its
event times, then its cumulative hazard at each.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from gpuforest._core.types import FastStats, Targets
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import Backend, GrowContext, map_arrays
from gpuforest.criteria.targets import poisson_inputs
from gpuforest.data.arrays import to_host
from gpuforest.tree.forest import Forest, PerTree
from gpuforest.tree.model_state import ModelState
from gpuforest_kernels.cpu.inputs import count_row_draws, weigh_pairs
from gpuforest_kernels.row_criteria.likelihood import EXPOSURE

TIME, EVENT = 0, 1
BASELINE = "baseline"
MAX_TIMES = 4096
# Stands for no hazard at all, in a row that ends before the first event.
_MIN_HAZARD = 2.0**-80


class Timeline:
    """The rows' distinct times."""

    def __init__(self, values: np.ndarray) -> None:
        self.times, self.places = np.unique(values[:, TIME], return_inverse=True)
        self._events = values[:, EVENT]

    def hazards(self, weights: np.ndarray) -> np.ndarray:
        """Nelson and Aalen's cumulative hazard at each time."""
        at_risk = np.bincount(self.places, weights)[::-1].cumsum()[::-1]
        events = np.bincount(self.places, weights * self._events)
        return np.divide(events, at_risk, out=np.zeros(len(events)), where=events > 0).cumsum()

    def exposures(self, hazards: np.ndarray) -> np.ndarray:
        return np.maximum(hazards, _MIN_HAZARD)[self.places]


def thinned(items: np.ndarray) -> np.ndarray:
    """At most MOST_TIMES of them, evenly spread, with the first and the last."""
    if len(items) <= MAX_TIMES:
        return items
    return items[np.arange(MAX_TIMES) * (len(items) - 1) // (MAX_TIMES - 1)]


def baseline_of(tree: Forest) -> tuple[np.ndarray, np.ndarray]:
    times, hazards = tree.attached[BASELINE].values.reshape(2, -1)
    return times, hazards


def hazards_at(tree: Forest, times: np.ndarray) -> np.ndarray:
    steps, hazards = baseline_of(tree)
    return np.concatenate([[0.0], hazards])[steps.searchsorted(times, side="right")]


def grow_survival(
    backend: Backend, context: GrowContext, targets: Targets, trees: range
) -> Generator[tuple[Forest, FastStats]]:
    """Each tree has inputs of its own, and so is a batch of its own."""
    values, sampler, host = to_host(targets.values), map_arrays(context.sampler, to_host), CpuBackend(1)
    timeline, common = Timeline(values), to_host(targets.inputs)
    row_weights = to_host(context.params.weights[0]) if context.params.weights else 1

    def grow(context: GrowContext, tree: int, grower: Backend) -> tuple[Forest, FastStats]:
        draws = np.empty(len(values), np.int64)
        count_row_draws(sampler, tree, host.block_draws(sampler, range(tree, tree + 1))[0], draws)
        hazards = timeline.hazards(draws * np.asarray(row_weights, np.float64))
        if targets.leaves.regressors:
            inputs = common.copy()
            inputs[:, EXPOSURE] = timeline.exposures(hazards)
        else:
            inputs = poisson_inputs(values[:, EVENT], timeline.exposures(hazards))
        own = context._replace(params=context.params._replace(moments=grower.to_device(inputs.reshape(-1))))
        [(part, stats)] = grower.grow(own, range(tree, tree + 1))
        steps = thinned(np.flatnonzero(np.diff(hazards, prepend=0.0)))
        baseline = np.concatenate([timeline.times[steps], hazards[steps]])
        return replace(part, attached={BASELINE: PerTree(baseline, np.array([0, len(baseline)]))}), stats

    if isinstance(backend, CpuBackend):
        yield from backend.map_trees(lambda own, tree: grow(own, tree, host), context, trees)
    else:
        yield from (grow(context, tree, backend) for tree in trees)


def concordance(values: np.ndarray, risks: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Harrell's index: of the pairs in which one row's event is known to come first, the share where that
    row has the higher risk. NaN if there are none."""
    # Latest first; and a row that is censored at the time of an event outlived it.
    order = np.lexsort((values[:, EVENT], -values[:, TIME]))
    ordered = values[order]
    groups = np.concatenate([[0], (ordered[1:] != ordered[:-1]).any(axis=1).cumsum()])
    bins = np.unique(risks, return_inverse=True)[1][order]
    weights = np.ones(len(order)) if weights is None else weights[order]
    concordant, comparable = weigh_pairs(groups, ordered[:, EVENT] > 0, bins, weights)
    return concordant / comparable if comparable else np.nan


def find_baseline_error(state: ModelState) -> str | None:
    forest = state.forest
    if forest.leaves.link != "exp":
        return None
    if BASELINE not in forest.attached or (forest.attached[BASELINE].starts % 2).any():
        return "its baseline hazards are missing"
    for tree in map(forest.tree, range(forest.n_trees)):
        for line in baseline_of(tree):
            if not (np.isfinite(line).all() and (np.diff(line, prepend=0) >= 0).all()):
                return "a baseline hazard is out of order"
    return None
