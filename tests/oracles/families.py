"""A seeded problem for each of the further criteria: an estimator, its data, and its loss by brute force."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import gpuforest
from gpuforest.criteria import log
from tests.oracles import losses, tables


def _gamma_score(weight, total):
    return -gpuforest.criteria.product(weight, log(total / weight))


def _identity(y):
    return y


def _mean(weight, total):
    return total / weight


# A saved pickle names these functions, so they must stay here.
GAMMA = gpuforest.Criterion(_identity, _gamma_score, _mean)
REGRESSORS = [2, 3]


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    categorical: list[int]
    parameters: dict
    vectors: dict
    loss: Callable  # of the rows' weights in a tree
    tolerance: float = 1e-7

    def fit(self, sample_weight=None, **parameters):
        settings = {
            "n_estimators": 2,
            "categorical_features": self.categorical,
            "random_state": 0,
            "device": "cpu",
        }
        kind = gpuforest.ModelForest if "model" in self.parameters else gpuforest.RandomForestRegressor
        kind = gpuforest.RandomForestClassifier if self.parameters.get("criterion") == "chi2" else kind
        return kind(**settings | self.parameters | parameters).fit(
            self.X, self.y, sample_weight, **self.vectors
        )


def problem(name, seed, n_rows, values=(3, 9), levels=(2, 4, 5)):
    """Columns 2 and 3 are there to be regressors."""
    rng = np.random.default_rng(seed)
    X, signal, _, categorical = tables.WEIGHTED_VALUES.sample(seed, n_rows, (*values, 6, 12), levels)
    X[:, REGRESSORS] = np.nan_to_num(X[:, REGRESSORS]) * [1, 50] + [0, 1000]
    signal = (signal - signal.mean()) / signal.std()
    design = np.column_stack([np.ones(n_rows), (X[:, REGRESSORS] - [0, 1000]) / [1, 50]])
    sloped = signal + design[:, 1] * np.where(X[:, -1] == 1, 1, -0.5)

    def made(y, loss, tolerance=1e-7, vectors=None, **parameters):
        return Problem(X, y, categorical, parameters, vectors or {}, loss, tolerance)

    model, _, is_constant = name.partition(" ")
    leaves = {"model": model, "regressors": [] if is_constant else REGRESSORS, "min_samples_leaf": 12}
    design = design[:, :1] if is_constant else design
    if model == "linear":
        return made(sloped, lambda w: losses.linear(sloped, design), 1e-5, **leaves)
    if model == "logistic":
        y = (sloped + rng.logistic(size=n_rows) > 0) * 1.0
        return made(y, lambda w: losses.logistic(y, design), 2e-3, **leaves)
    if model == "survival":
        times, events = rng.exponential(np.exp(-sloped / 2)).round(2), (rng.random(n_rows) < 0.8) * 1.0
        y = np.column_stack([times, events])
        return made(
            y, lambda w: losses.hazards(events, losses.nelson_aalen(times, events, w), design), 1e-4, **leaves
        )
    if name == "outputs":
        y = np.column_stack([signal + 1e6, 3 * sloped, np.full(n_rows, 7.0)])
        return made(y, lambda w: losses.squared(y))
    if name == "poisson":
        exposure = rng.uniform(0.1, 2, n_rows)
        y = rng.poisson(exposure * np.exp(signal)) * 1.0
        return made(y, lambda w: losses.poisson(y, exposure), vectors={"exposure": exposure}, criterion=name)
    if name == "absolute_error":
        y = (signal + rng.standard_t(2, n_rows) / 3).round(1)
        return made(y, lambda w: losses.absolute(y), criterion=name)
    if name == "chi2":
        return made(np.digitize(sloped, [-0.8, 0, 1]), None, criterion=name, significance=0.5)
    y = np.exp(signal)
    return made(y, lambda w: losses.gamma(y), criterion=GAMMA)


POOLED = ["outputs", "poisson", "own", "linear", "logistic constant", "survival constant"]
WITH_PASSES = ["absolute_error", "logistic", "survival"]
# The quick tests share the compiled code of these few. Any other criterion is one more kind to compile.
_QUICK = ["squared_error", "outputs", "poisson", "linear"]


def cases(names):
    """These criteria as test parameters, marked slow unless the quick tests compile them anyway."""
    return [pytest.param(name, marks=[] if name in _QUICK else [pytest.mark.slow]) for name in names]
