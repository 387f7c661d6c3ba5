"""Computes the loss of held-out rows at many pruning alphas at once, from one walk down each tree.

As alpha rises, a row's leaf is replaced by ever higher ancestors. The leaf, and those ancestors that are a
leaf at one of the alphas, form the row's chain.
"""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function
from ..layout import LEAF, LINK
from ..shared.casts import int64
from ..shared.exponential import exp
from ..shared.losses import ABSOLUTE_ERROR, SQUARED_ERROR, capped_deviance
from ..shared.voting import EXP, IDENTITY
from .intrinsics import cpu_kernel
from .pruning import TIE

# Stands for the leaf of a row that the tree was grown on.
SEEN = -1
_NO_ENTRY = -1


class HeldOutRows(NamedTuple):
    """The rows on which alphas are scored. All arrays but `leaves` are float64."""

    leaves: np.ndarray  # int64 (trees, rows): the leaf reached, or SEEN
    truth: np.ndarray  # (rows, width): the targets, or the class, one-hot encoded
    regressors: np.ndarray  # (rows, regressors), with missing values filled
    exposure: np.ndarray
    weights: np.ndarray


class Chains(NamedTuple):
    """The held-out rows' chains, with one entry for each node that lies on any, parents first."""

    firsts: np.ndarray  # int32 (trees, rows): the entry of each row's leaf, or SEEN
    # int32 (entries, 2): the index of the first alpha that removes the node, and how many entries back the
    # next node of its chain lies.
    steps: np.ndarray
    values: np.ndarray  # (entries, values): what the node would hold as a leaf


class ScoringParams(NamedTuple):
    """How `score_rows` turns node values into losses."""

    loss: int  # a code of `shared.losses`
    scale: float  # multiplies the sum of the squared errors of a row's outputs or classes
    link: int  # a code of `shared.voting`, or -1 if the values are the prediction
    max_value: float  # bounds the absolute value of a leaf model's prediction
    n_trees: int  # in the forest whose loss is estimated


@cpu_kernel
def link_chains(
    nodes: np.ndarray, criticals: np.ndarray, alphas: np.ndarray, leaves: np.ndarray, n_splits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Build one tree's chains, given its nodes' critical alphas and the rows' `leaves`.

    Returns `Chains.firsts`, `Chains.steps`, each entry's node, and each node's entry, or else the nearest one
    above it. Adds 1 to `n_splits[n]` for each split that survives exactly n alphas.
    """
    stops, above = np.full(len(nodes), len(alphas), np.int32), np.full(len(nodes), _NO_ENTRY, np.int32)
    for node in range(len(nodes)):
        left = int64(nodes[node, LINK])
        if left < LEAF:
            # Every split survives the first alpha, which is 0.
            survived = int64(stops[node])
            while survived > 1 and alphas[survived - 1] * TIE >= criticals[node]:
                survived -= 1
            n_splits[survived] += 1
            stops[left] = stops[left + 1] = survived
            above[left] = above[left + 1] = node if survived < stops[node] else above[node]

    is_reached = np.zeros(len(nodes) + 1, np.bool_)
    for leaf in leaves:
        is_reached[leaf] = True  # SEEN and _NO_ENTRY index the spare last flag
    for node in range(len(nodes) - 1, -1, -1):
        is_reached[above[node]] |= is_reached[node]
    reached = np.flatnonzero(is_reached[:-1])
    entries, steps = np.full(len(nodes) + 1, _NO_ENTRY, np.int32), np.empty((len(reached), 2), np.int32)
    n_entries = 0
    for node in range(len(nodes)):
        entries[node] = n_entries if is_reached[node] else entries[above[node]]
        n_entries += is_reached[node]
    for entry, source in enumerate(reached):
        steps[entry, 0], steps[entry, 1] = stops[source], entry - entries[above[source]]
    return entries[leaves], steps, reached, entries


@cpu_kernel
def to_class_shares(steps: np.ndarray, totals: np.ndarray, n_alphas: int) -> None:
    """Add each entry's class weights in `totals` to the next entry of its chain, and normalise them."""
    for entry in range(len(steps) - 1, -1, -1):
        weight = 0.0
        for label in range(totals.shape[1]):
            weight += totals[entry, label]
        for label in range(totals.shape[1]):
            if steps[entry, 0] < n_alphas:
                totals[entry - steps[entry, 1], label] += totals[entry, label]
            totals[entry, label] /= weight


@device_function
def _predict_model(
    params: ScoringParams, values: np.ndarray, entry: int, regressors: np.ndarray, row: int
) -> float:
    """Return what the leaf model with the coefficients `values[entry]` predicts for a row."""
    value = values[entry, 0]
    for number in range(regressors.shape[1]):
        value += values[entry, number + 1] * regressors[row, number]
    if params.link != IDENTITY:
        value = exp(value) if params.link == EXP else 1.0 / (1.0 + exp(-value))
    return min(max(value, -params.max_value), params.max_value)


@cpu_kernel
def score_rows(
    params: ScoringParams, chains: Chains, rows: HeldOutRows, first: int, stop: int, losses: np.ndarray
) -> None:
    """Write `losses[first:stop]`, shaped (rows, alphas), with NaN for a row that too few trees left out."""
    n_alphas, width = losses.shape[1], rows.truth.shape[1]
    firsts, steps, values = chains
    # `sums` has each output's error summed over the trees, and last the sum of all their squares.
    # `changes` has what each alpha adds to it.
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
                    if params.link >= 0:
                        value = _predict_model(params, values, entry, rows.regressors, row)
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
        excess = 0.0 if n_voters == params.n_trees else (share - 1.0 / params.n_trees) / (n_voters - 1)
        for column in range(width + 1):
            sums[column] = changes[n_alphas, column] = 0.0
        for alpha in range(n_alphas):
            squared_error = 0.0
            for column in range(width + 1):
                sums[column] += changes[alpha, column]
                changes[alpha, column] = 0.0
                squared_error += (sums[column] * share) ** 2 if column < width else 0.0
            if params.loss == SQUARED_ERROR:
                loss = (squared_error - excess * (sums[width] - n_voters * squared_error)) * params.scale
                losses[row, alpha] = loss if n_voters >= min(params.n_trees, 2) else np.nan
            elif params.loss == ABSOLUTE_ERROR:
                losses[row, alpha] = abs(sums[0] * share)
            else:
                losses[row, alpha] = capped_deviance(rows.truth[row, 0], sums[0] * share)
