"""The best split of one node, by trying every candidate.

A loss is weight times impurity, and a gain is the fall in loss.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

EXACT_ROWS = 32
MOST_BUCKETS = 256


def ranks_of(column):
    """Each value's place among the column's distinct values. NaN stays."""
    return np.where(np.isnan(column), np.nan, np.searchsorted(np.unique(column), column))


def buckets_of(ranks):
    """For one node's ranks. A large node's buckets are the narrowest power of two that makes few enough."""
    if len(ranks) <= EXACT_ROWS or np.isnan(ranks).all():
        return ranks
    offsets, width = ranks - np.nanmin(ranks), 1
    while np.nanmax(offsets) // width >= MOST_BUCKETS:
        width *= 2
    return offsets // width


def threshold_sides(values):
    """A line of flags for each cut, with missing values on the right; then the same with them on the left."""
    missing = np.isnan(values)
    below = values <= np.unique(values[~missing])[:, None]
    return np.vstack([below, below | missing]) if missing.any() else below


def level_members(values):
    """A line of flags for each level, missing values being one."""
    _, levels = np.unique(values, return_inverse=True)
    return levels == np.arange(levels.max() + 1)[:, None]


@dataclass
class Node:
    """The distinct rows in a node. A row's weight is that of all its draws."""

    criterion: str
    y: np.ndarray
    weights: np.ndarray
    draws: np.ndarray
    least_draws: int = 1
    least_weight: float = 0.0

    @cached_property
    def _terms(self):
        """What each row adds to a group: draws, weight, and then what the criterion needs."""
        if self.criterion == "squared_error":
            parts = (self.y - np.average(self.y, weights=self.weights))[:, None] ** [1, 2]
        else:
            parts = self.y[:, None] == np.unique(self.y)
        return np.column_stack([self.draws, self.weights, self.weights[:, None] * parts])

    def _losses(self, groups):
        weight, parts = groups[:, 1], groups[:, 2:]
        if self.criterion == "squared_error":
            return parts[:, 1] - parts[:, 0] ** 2 / weight
        shares = parts / weight[:, None]
        surprise = 1 - shares if self.criterion == "gini" else -np.log2(np.where(shares > 0, shares, 1))
        return (parts * surprise).sum(axis=1)

    @cached_property
    def loss(self):
        return self._losses(self._terms.sum(axis=0, keepdims=True))[0]

    def _best_gain(self, sides, parts):
        left, right = sides @ parts, ~sides @ parts
        legal = (np.minimum(left, right)[:, :2] >= (self.least_draws, self.least_weight)).all(axis=1)
        return (self.loss - self._losses(left[legal]) - self._losses(right[legal])).max(initial=-np.inf)

    def gain(self, goes_left):
        """Minus infinity if a side is too small; so too below, if one always is."""
        return self._best_gain(goes_left[None], self._terms)

    def best_threshold_gain(self, values):
        return self._best_gain(threshold_sides(values), self._terms)

    def best_subset_gain(self, values):
        levels = level_members(values) @ self._terms
        subsets = (np.arange(2 ** (len(levels) - 1))[:, None] >> np.arange(len(levels))) & 1
        return self._best_gain(subsets.astype(bool), levels)

    def psi_gain(self, values):
        """The gain from giving each level a group of its own."""
        return self.loss - self._losses(level_members(values) @ self._terms).sum()

    def level_cost(self, values, n_in_column):
        """What a `level_penalty` of 1 takes from a gain."""
        return (len(level_members(values)) - 2) * self.loss / len(self.y) * min(1 + n_in_column / 256, 4)
