"""The host passes that prepare criteria's inputs, and what becomes of a user's functions."""

import functools
from decimal import Decimal

import numpy as np
import pytest

from gpuforest import Criterion, DecisionTreeRegressor, ModelForest, RandomForestRegressor
from gpuforest.criteria import log
from gpuforest.criteria.survival import baseline_of
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK
from tests.oracles.trees import count_draws


def squared_error(statistics):
    return Criterion(statistics, lambda weight, total: total * total / weight, lambda n, total: total / n)


@pytest.mark.slow
def test_each_baseline_hazard_follows_its_bootstrap_sample_across_row_blocks():
    n_rows, rng = 2 * SAMPLE_BLOCK + 7, np.random.default_rng(0)
    times, events = rng.integers(1, 6, n_rows), rng.random(n_rows) < 0.7
    settings = {"n_estimators": 2, "device": "cpu", "random_state": 0}
    model = ModelForest("survival", max_depth=1, **settings)
    model.fit(rng.normal(size=(n_rows, 1)), np.column_stack([times, events]))
    for tree, draws in enumerate(count_draws(RandomForestRegressor(**settings), n_rows)):
        steps = [draws[events & (times == t)].sum() / draws[times >= t].sum() for t in range(1, 6)]
        np.testing.assert_allclose(baseline_of(model.forest_.tree(tree)), [range(1, 6), np.cumsum(steps)])


@pytest.mark.parametrize(
    ("statistics", "error", "message"),
    [
        (lambda y: float(Decimal(y)), TypeError, "cannot compile this criterion"),
        (lambda y: log(y), ValueError, "not finite for row 2"),
    ],
)
def test_statistics_that_cannot_be_used_are_refused(statistics, error, message):
    y = np.array([1.0, 2.0, 0.0, *range(3, 40)])
    with pytest.raises(error, match=message):
        DecisionTreeRegressor(criterion=squared_error(statistics), device="cpu").fit(y[:, None], y)


def test_a_function_that_only_borrows_the_name_of_our_log_is_the_users():
    own = functools.wraps(log)(lambda value: value)
    assert squared_error(own).saved_form() != squared_error(log).saved_form()
