"""Seeded tables, and the kinds of job that the engine compiles separately."""

from itertools import product
from typing import NamedTuple

import numpy as np


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    categorical: list[int]


class Kind(NamedTuple):
    """Each takes many seconds to compile on each device, so tests that run by default share a few."""

    criterion: str
    n_classes: int  # 0 for regression; all numbers above 2 are one kind
    has_levels: bool
    weighted: bool = False
    min_samples_leaf: int = 1  # only with weights is more than 1 another kind

    def __str__(self):
        return "-".join(
            [self.criterion, str(self.n_classes), "levels" if self.has_levels else "numbers"]
            + ["weighted"] * self.weighted
            + [f"leaf{self.min_samples_leaf}"] * (self.min_samples_leaf > 1)
        )

    def sample(self, seed, n_rows, values=(3, 20, 256), levels=(2, 3, 6, 12), missing=0.15):
        """Columns with these numbers of values and of levels. All bear on y; every other one has gaps."""
        rng, levels = np.random.default_rng(seed), levels if self.has_levels else ()
        scores = rng.normal(size=(n_rows, max(self.n_classes, 1)))
        X = np.empty((n_rows, len(values) + len(levels)))
        for index, size in enumerate([*values, *levels]):
            codes, effects = rng.integers(0, size, n_rows), rng.normal(size=(size, scores.shape[1]))
            if index < len(values):
                X[:, index] = np.sort(rng.normal(size=size))[codes]
                effects = effects.cumsum(axis=0) / np.sqrt(size)
            else:
                X[:, index] = codes
            scores += 0.6 * effects[codes]
            if (index + seed) % 2:
                X[rng.random(n_rows) < missing, index] = np.nan
        y = (scores - scores.mean(axis=0)).argmax(axis=1) if self.n_classes else scores[:, 0]
        weights = rng.lognormal(size=n_rows) * (rng.random(n_rows) > 0.05) if self.weighted else None
        return Sample(X, y, weights, list(range(len(values), X.shape[1])))

    def fit(self, library, sample, **parameters):
        """A forest from `library`. A bootstrap would turn the weights into odds, so they go without one."""
        forest = library.RandomForestClassifier if self.n_classes else library.RandomForestRegressor
        defaults = {
            "n_estimators": 2,
            "criterion": self.criterion,
            "min_samples_leaf": self.min_samples_leaf,
            "bootstrap": not self.weighted,
            "categorical_features": sample.categorical,
            "random_state": 0,
            "device": "cpu",
        }
        return forest(**defaults | parameters).fit(sample.X, sample.y, sample.weights)


TWO_CLASSES = Kind("gini", 2, False)
TWO_CLASSES_WITH_LEVELS = Kind("gini", 2, True)
CLASSES_WITH_LEVELS = Kind("gini", 4, True)
WEIGHTED_CLASSES = Kind("gini", 3, False, weighted=True)
WEIGHTED_ENTROPY = Kind("entropy", 4, True, weighted=True, min_samples_leaf=2)
VALUES = Kind("squared_error", 0, False)
WEIGHTED_VALUES = Kind("squared_error", 0, True, weighted=True, min_samples_leaf=3)

COMMON_KINDS = [
    TWO_CLASSES,
    TWO_CLASSES_WITH_LEVELS,
    CLASSES_WITH_LEVELS,
    WEIGHTED_CLASSES,
    WEIGHTED_ENTROPY,
    VALUES,
    WEIGHTED_VALUES,
]
KINDS_WITH_LEVELS = [kind for kind in COMMON_KINDS if kind.has_levels]
ALL_KINDS = [
    Kind(*task, has_levels, *weighting)
    for task, has_levels, weighting in product(
        [*product(["gini", "entropy"], [2, 4]), ("squared_error", 0)],
        [False, True],
        [(False, 1), (True, 1), (True, 3)],
    )
]
