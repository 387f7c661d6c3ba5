"""Extreme targets, features and weights, and tiny tables."""

import numpy as np
import pytest

import gpuforest
from tests.oracles.families import GAMMA, cases

LARGEST = np.finfo(float).max
SCALES = [1e-300, 1e-30, 1e30, 1e290]
CRITERIA = ["squared_error", "absolute_error", "poisson", "outputs", "linear"]


def table(n_rows):
    """The last column is categorical, and the third and fourth are regressors."""
    return np.random.default_rng(0).integers(0, [8, 50, 9, 9, 5], (n_rows, 5)).astype(float)


def fit(criterion, X, y, **parameters):
    settings = {"categorical_features": [4], "device": "cpu", "random_state": 0} | parameters
    if criterion in ("linear", "logistic", "survival"):
        return gpuforest.ModelTree(criterion, [2, 3], **{"min_samples_leaf": 5} | settings).fit(X, y)
    if criterion == "outputs":
        return gpuforest.DecisionTreeRegressor(**settings).fit(X, np.column_stack([y, -y]))
    return gpuforest.DecisionTreeRegressor(criterion=criterion, **settings).fit(X, y)


def first_output(model, X):
    return model.predict(X).reshape(len(X), -1)[:, 0]


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("criterion", cases(CRITERIA))
def test_a_step_is_found_at_any_scale(criterion, scale, tmp_path):
    X = table(200)
    y = np.where(X[:, 0] > 3, 8, 2) * scale
    model = fit(criterion, X, y)
    assert model.get_n_leaves() == 2
    np.testing.assert_allclose(first_output(model, X), y, rtol=1e-9)
    model.save(tmp_path / "model")
    assert gpuforest.load(tmp_path / "model").fingerprint() == model.fingerprint()


@pytest.mark.parametrize(
    "pair", [(-LARGEST, LARGEST), (1e15, 1e15 + 0.125), (1.0, np.nextafter(1, 2))], ids=str
)
@pytest.mark.parametrize("criterion", cases([name for name in CRITERIA if name != "poisson"]))
def test_a_step_is_found_between_the_furthest_and_the_nearest_numbers(criterion, pair):
    X = table(200)
    y = np.where(X[:, 0] > 3, *pair)
    model = fit(criterion, X, y)
    assert model.get_n_leaves() == 2
    np.testing.assert_allclose(first_output(model, X), y, rtol=3e-16)
    assert np.isfinite(model.feature_importances_).all()


@pytest.mark.parametrize("n_rows", [1, 2, 40])
@pytest.mark.parametrize(
    "criterion", cases([*CRITERIA, GAMMA]), ids=lambda name: name if name in CRITERIA else "own"
)
def test_one_value_makes_one_leaf(criterion, n_rows):
    X = table(n_rows)
    model = fit(criterion, X, np.full(n_rows, 2.5))
    assert model.get_n_leaves() == 1
    np.testing.assert_allclose(first_output(model, table(7)), 2.5, rtol=1e-12)


@pytest.mark.parametrize("criterion", cases(["linear", "logistic", "survival"]))
@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
def test_a_regressors_units_do_not_matter(criterion, scale, offset):
    X, rng = table(300), np.random.default_rng(1)
    predictor = np.where(X[:, 0] > 3, 1, -1) * (X[:, 2] - 4) / 2 + rng.normal(size=300)
    y = {"linear": predictor, "logistic": predictor > 0}.get(criterion)
    y = np.column_stack([np.exp(-predictor), np.ones(300)]) if y is None else y
    moved = X * [1, 1, scale, 1, 1] + [0, 0, offset, 0, 0]
    plain, other = (fit(criterion, rows, y, max_depth=1) for rows in (X, moved))
    assert plain.tree_.feature[0] == other.tree_.feature[0] == 0
    np.testing.assert_allclose(other.coef_[:, 0] * scale, plain.coef_[:, 0], rtol=1e-5)
    np.testing.assert_allclose(other.predict(moved), plain.predict(X), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("criterion", cases(["absolute_error", "poisson", "linear"]))
def test_thousands_of_levels_are_fitted_perfectly(criterion):
    X = table(12_000)
    X[:, 4] = np.arange(12_000) % 2000
    y = np.random.default_rng(0).integers(1, 3, 2000)[X[:, 4].astype(int)] * 1.0
    model = fit(criterion, X, y, level_penalty=0, max_depth=3)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-6)


NEIGHBOURS = {
    "adjacent float64": [1.0, np.nextafter(1, 2), np.nextafter(np.nextafter(1, 2), 2), 2.0],
    "adjacent float32": np.float32(1) + np.arange(4, dtype=np.float32) * np.float32(2**-23),
    "subnormal": [-5e-324, 0.0, 5e-324, 1e-323],
    "largest": [-LARGEST, np.nextafter(-LARGEST, 0), np.nextafter(LARGEST, 0), LARGEST],
    "infinite": [-np.inf, -LARGEST, LARGEST, np.inf],
    "past float32": [1e39, 2e39, 3e39, 4e39],
    "int32": np.arange(4, dtype=np.int32) + 2**30,
    "int64": np.arange(4) + 2**62,
    "uint64": np.arange(4, dtype=np.uint64) + np.uint64(2**64 - 4),
}


@pytest.mark.parametrize("values", NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_neighbouring_feature_values_stay_apart(values, device):
    X, y = np.tile(values, 20)[:, None], np.tile([0, 1], 40)
    assert gpuforest.DecisionTreeClassifier(device=device).fit(X, y).score(X, y) == 1


def test_the_two_zeros_are_one_value(device):
    tree = gpuforest.DecisionTreeClassifier(device=device).fit([[0.0], [-0.0]] * 5, [0, 1] * 5)
    assert tree.get_n_leaves() == 1


@pytest.mark.parametrize("n_rows", [1, 2, 33])
def test_one_class_is_certain(n_rows, device):
    forest = gpuforest.RandomForestClassifier(3, device=device).fit(table(n_rows), ["only"] * n_rows)
    assert forest.predict_proba(table(4)).tolist() == [[1.0]] * 4


def test_every_row_may_have_a_class_of_its_own():
    X = np.random.default_rng(0).permutation(20_000)[:, None]
    assert (
        gpuforest.DecisionTreeClassifier(device="cpu").fit(X, X[:, 0]).predict(X[:500]) == X[:500, 0]
    ).all()


@pytest.mark.parametrize("order", [1, -1])
def test_sorted_rows_are_sampled_from_end_to_end(order):
    x = np.arange(400_000.0)[::order, None]
    y = (x[:, 0] < 100) | (x[:, 0] >= 399_900)
    forest = gpuforest.RandomForestClassifier(3, device="cpu", random_state=0).fit(x, y)
    assert forest.predict([[50], [150], [399_850], [399_950]]).tolist() == [True, False, False, True]


@pytest.mark.parametrize("weights", [(5e-324, 1e-323), (1e300, 2e300), (1e-300, 1e300)], ids=str)
def test_only_the_ratios_of_weights_matter_and_none_is_lost(weights):
    X, y = np.repeat([[0], [0], [1]], 10, axis=0), np.repeat([0, 1, 2], 10)
    tree = gpuforest.DecisionTreeClassifier(device="cpu").fit(X, y, np.repeat([*weights, weights[0]], 10))
    share = weights[0] / weights[1]
    np.testing.assert_allclose(
        tree.predict_proba([[0], [1]]), [[share / (1 + share), 1 / (1 + share), 0], [0, 0, 1]], atol=1e-9
    )
