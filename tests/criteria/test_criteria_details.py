"""What is particular to each criterion, against scikit-learn and SciPy."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numba import njit
from scipy import stats
from sklearn import tree as peers

import gpuforest
from gpuforest import Criterion, DecisionTreeClassifier, DecisionTreeRegressor, criteria
from gpuforest_kernels.criteria.chi2 import log_p_value
from gpuforest_kernels.criteria.user_functions import compiled
from tests.oracles.families import GAMMA, cases, problem
from tests.oracles.losses import candidate_sides
from tests.oracles.trees import walk


def regressor(task, **parameters):
    return DecisionTreeRegressor(
        categorical_features=task.categorical, device="cpu", random_state=0, **parameters
    )


@pytest.mark.parametrize("name", cases(["poisson", "absolute_error", "outputs"]))
def test_a_tree_is_scikit_learns(name):
    rng = np.random.default_rng(0)
    # A constant categorical column makes this a kind of job that is compiled already.
    X = np.column_stack([rng.integers(0, 40, (400, 3)), np.zeros(400)])
    y = rng.gamma(2, 1 + X[:, :2] / 10)
    y, criterion = (y, "squared_error") if name == "outputs" else (y[:, 0], name)
    settings = {"criterion": criterion, "max_depth": 3, "min_samples_leaf": 15, "random_state": 0}
    ours = DecisionTreeRegressor(**settings, categorical_features=[3], device="cpu").fit(X, y)
    theirs = peers.DecisionTreeRegressor(**settings).fit(X, y)
    np.testing.assert_allclose(ours.tree_.impurity[0], theirs.tree_.impurity[0])
    if name != "absolute_error":  # whose cuts often tie
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X), strict=True)
        np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    assert ours.tree_.value.shape[1:] == theirs.tree_.value.shape[1:]
    np.testing.assert_allclose(ours.tree_.value[0], theirs.tree_.value[0])


@pytest.mark.slow
def test_absolute_error_has_median_leaves_and_ignores_an_outlier():
    task = problem("absolute_error", 0, 500)
    trees = [
        regressor(task, criterion="absolute_error", min_samples_leaf=8, level_penalty=0, max_depth=1).fit(
            task.X, np.append(task.y[:-1], last)
        )
        for last in (100, 1e12)
    ]
    np.testing.assert_array_equal(*(tree.predict(task.X) for tree in trees))
    tree = regressor(task, criterion="absolute_error", min_samples_leaf=4).fit(task.X, task.y)
    np.testing.assert_allclose(
        tree.predict(task.X), pd.Series(task.y).groupby(tree.apply(task.X)).transform("median")
    )


def test_poisson_leaves_are_rates_that_exposure_multiplies():
    task = problem("poisson", 0, 500)
    exposure = task.vectors["exposure"]
    tree = regressor(task, criterion="poisson", min_samples_leaf=10).fit(task.X, task.y, exposure=exposure)
    sums = pd.DataFrame({"y": task.y, "exposure": exposure}).groupby(tree.apply(task.X)).transform("sum")
    np.testing.assert_allclose(tree.predict(task.X), sums.y / sums.exposure)
    np.testing.assert_allclose(tree.predict(task.X, exposure=exposure), sums.y / sums.exposure * exposure)
    assert tree.predict(task.X).min() > 0
    forest = task.fit(n_estimators=40, oob_score=True, min_samples_leaf=10)
    assert forest.oob_prediction_.sum() == pytest.approx(task.y.sum(), rel=0.05)
    assert np.corrcoef(forest.oob_prediction_, exposure)[0, 1] > 0.3


def test_each_output_keeps_its_own_digits():
    task = problem("outputs", 0, 200)
    y = task.y * [1e20, 1e-9, 1]
    tree = regressor(task, max_depth=3).fit(task.X, pd.DataFrame(y, columns=list("abc")))
    np.testing.assert_allclose(
        tree.predict(task.X), pd.DataFrame(y).groupby(tree.apply(task.X)).transform("mean"), 1e-9
    )
    assert (tree.n_outputs_, tree.target_names_) == (3, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("criterion", "y", "exposure", "message"),
    [
        ("poisson", [1, -1, 0], None, "negative in row 1"),
        ("poisson", [0, 0, 0], None, "all are 0"),
        ("poisson", [1, 2, 0], [1, 0, 1], "row 1 has 0"),
        ("poisson", [1, 2, 0], [1, 1], "each of the 3 rows"),
        ("squared_error", [1, 2, 0], [1, 1, 1], "needs criterion='poisson'"),
        ("absolute_error", np.ones((3, 2)), None, "2 columns"),
    ],
)
def test_bad_targets_are_refused(criterion, y, exposure, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeRegressor(criterion=criterion).fit(np.eye(3), y, exposure=exposure)


def test_p_values_are_scipys():
    ours = njit(lambda statistic, degrees: log_p_value(statistic, degrees))
    for degrees in (1, 2, 3, 10, 999):
        for statistic in (1e-3, 0.5, 3, 12, 200, 990, 1300):
            assert ours(statistic, degrees) == pytest.approx(stats.chi2.logsf(statistic, degrees), abs=1e-9)
    assert -5e5 - 10 < ours(1e6, 1) < -5e5


@pytest.mark.parametrize("significance", [0.001, 0.05, 1])
@pytest.mark.slow
def test_chi2_takes_the_highest_statistic_while_it_is_significant(significance):
    task = problem("chi2", 1, 500, values=(3, 400))
    settings = {"criterion": "chi2", "significance": significance, "level_penalty": 0, "device": "cpu"}
    tree = DecisionTreeClassifier(**settings, categorical_features=task.categorical).fit(task.X, task.y).tree_

    def statistic(y, side):
        observed = np.array(
            [[(part == label).sum() for label in np.unique(y)] for part in (y[side], y[~side])]
        )
        expected = stats.contingency.expected_freq(observed)
        return ((observed - expected) ** 2 / expected).sum()

    for _, rows, left in walk(tree, task.X, np.arange(500)):
        y = task.y[rows]
        found = [statistic(y, side) for side in candidate_sides(task.X, rows, task.categorical)]
        is_significant = np.ptp(y) and stats.chi2.sf(max(found), len(set(y)) - 1) * len(found) <= significance
        assert (left is not None) == bool(is_significant)
        if left is not None:
            assert statistic(y, left) == pytest.approx(max(found))
    assert tree.n_leaves > 3


def test_our_log_and_exp_are_within_two_units_of_the_last_place():
    both = compiled(lambda x: (criteria.log(x), criteria.exp(x)))
    ours = njit(lambda x: both(x))
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        for x in [
            *rng.normal(size=300) * 10.0 ** rng.integers(-8, 3, 300),
            0,
            1,
            5e-324,
            709.7,
            1e9,
            -740,
            math.inf,
            math.nan,
        ]:
            np.testing.assert_allclose(ours(float(x)), [np.log(x), np.exp(x)], rtol=5e-16, atol=1e-323)


def _spread(weight, total, squares):
    return squares / weight - (total / weight) ** 2


def test_a_score_that_falls_under_refinement_is_refused():
    task = problem("own", 0, 100)
    GAMMA.check(task.y)
    # Forgetting to weigh the variance is the usual slip.
    unweighted = Criterion(lambda y: (y, y * y), lambda *sums: -_spread(*sums), lambda n, total, _: total / n)
    for attempt in (
        lambda: unweighted.check(task.y),
        lambda: regressor(task, criterion=unweighted).fit(task.X, task.y),
    ):
        with pytest.raises(ValueError, match="falls when a group is divided"):
            attempt()


@pytest.mark.slow
def test_a_criterion_with_branches_tuples_and_weights():
    """A normal likelihood with its own variance, which is not a number for groups of one row."""
    floor = 1e-3

    def score(weight, total, squares):
        if weight < 1e-9:
            return math.nan
        return -weight * criteria.log(_spread(weight, total, squares) + floor)

    normal = Criterion(
        lambda y, shift: (y - shift, (y - shift) ** 2),
        score,
        lambda weight, total, squares: (total / weight, _spread(weight, total, squares) ** 0.5, weight),
    )
    rng = np.random.default_rng(0)
    X, weights = rng.integers(0, 10, (2000, 3)), rng.uniform(1, 3, 2000)
    y = rng.normal(size=2000) * np.where(X[:, 1] > 6, 3, 1)
    tree = DecisionTreeRegressor(criterion=normal, max_depth=1, device="cpu")
    predicted = tree.fit(X, np.column_stack([y + X[:, 0], X[:, 0]]), weights).predict(X)
    assert (tree.tree_.feature[0], tree.tree_.threshold[0]) == (1, 6.5)
    rows = X[:, 1] > 6
    expected = (
        np.average(y[rows], weights=weights[rows]),
        np.cov(y[rows], aweights=weights[rows], ddof=0) ** 0.5,
    )
    np.testing.assert_allclose(predicted[rows][0], [*expected, weights[rows].sum()], rtol=1e-6)
    identity, floor = normal.saved_form(), 1e-2
    assert normal.saved_form() != identity


@pytest.mark.slow
def test_a_loaded_model_predicts_without_the_code_but_needs_it_to_fit(tmp_path):
    task = problem("own", 0, 100)
    task.fit().save(tmp_path / "model")
    loaded = pickle.loads(pickle.dumps(gpuforest.load(tmp_path / "model", device="cpu")))
    with pytest.raises(ValueError, match="holds no code"):
        loaded.fit(task.X, task.y)
    assert loaded.fingerprint() == loaded.set_params(criterion=GAMMA).fit(task.X, task.y).fingerprint()
