"""Permutation importance, the error curve and predictions, all out of bag; and scikit-learn's own tools."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy
from sklearn.inspection import partial_dependence, permutation_importance

import gpuforest
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.data.arrays import to_host
from gpuforest.inspection import importance, oob_curve, oob_permutation_importance, oob_predictions
from gpuforest.inspection.training_data import training_rows
from tests.oracles import families, losses
from tests.support.explained_tables import classes_of, mixed_table

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")

SMALL = {"n_estimators": 4, "min_samples_leaf": 3, "level_penalty": 0, "random_state": 0, "device": "cpu"}
TOOLS = oob_permutation_importance, oob_curve, oob_predictions


def left_out(model, X, y, **more):
    rows = training_rows(model, X, y, more)
    with rows.backend.stage("test"):
        return (
            np.hstack(
                [to_host(marks) for *_, marks in rows.draws().blocks_with_in_bag(rows.backend, rows.table)]
            )
            == 0
        )


def row_losses(tree, X, y, loss):
    if loss == "brier":
        return ((tree.predict_proba(X) - (tree.classes_ == y[:, None])) ** 2).sum(axis=1) / 2
    predicted = tree.predict(X)
    return {
        "error_rate": predicted != y,
        "squared_error": (predicted - y) ** 2,
        "absolute_error": abs(predicted - y),
    }[loss]


@pytest.fixture
def first_donor_only(monkeypatch):
    """Each tree takes every value from its first out-of-bag row, so the answer is known exactly."""
    gather = importance._gather_donors

    def first_only(*arguments):
        values, is_left_out = gather(*arguments)
        return values, is_left_out & (is_left_out.cumsum(axis=1) == 1)

    monkeypatch.setattr(importance, "_gather_donors", first_only)


def check_with_first_donor(model, X, y, loss):
    wanted = []
    for tree, rows in zip(model.estimators_, map(np.flatnonzero, left_out(model, X, y)), strict=True):
        own = X.iloc[rows]
        swapped = (own.assign(**{name: X[name].array.take(rows[[0] * len(rows)])}) for name in X)
        before, *after = (row_losses(tree, table, y[rows], loss).mean() for table in (own, *swapped))
        wanted.append(np.subtract(after, before))
    found = oob_permutation_importance(model, X, y, loss=loss)
    assert np.abs(wanted).max() > 0.01
    np.testing.assert_allclose(found.by_tree, wanted, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(found.mean, np.mean(wanted, axis=0), rtol=1e-9, atol=1e-10)
    assert (found.names, found.loss) == (tuple(X), loss)


@pytest.mark.usefixtures("first_donor_only")
@pytest.mark.parametrize("loss", ["brier", "error_rate", "squared_error", "absolute_error"])
def test_importance_equals_predicting_again_with_a_column_replaced(loss):
    X, y = mixed_table(500)
    if loss in ("brier", "error_rate"):
        model, y = gpuforest.RandomForestClassifier(**SMALL), classes_of(y)
    else:
        model, y = gpuforest.RandomForestRegressor(**SMALL), y + 1000
    check_with_first_donor(model.fit(X, y), X, y, loss)


@pytest.mark.usefixtures("first_donor_only")
def test_columns_64_apart_are_told_apart():
    X, _ = mixed_table(400)
    random = np.random.default_rng(1)
    X = pd.concat([X, pd.DataFrame(np.ones((400, 59))).add_prefix("x")], axis=1).assign(
        far=random.normal(size=400)
    )
    y = (X["size"].fillna(0) + X["far"]).to_numpy()
    model = gpuforest.RandomForestRegressor(**SMALL | {"n_estimators": 1, "max_features": None}).fit(X, y)
    check_with_first_donor(model, X, y, "squared_error")


def losses_by_definition(predicted, y, loss, exposure):
    if loss == "poisson_deviance":
        return 2 * (xlogy(y, y / (predicted * exposure)) - y + predicted * exposure)
    return (abs(predicted - y) ** (1 if loss == "absolute_error" else 2)).reshape(len(y), -1).mean(axis=1)


@pytest.mark.usefixtures("first_donor_only")
@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("poisson", "poisson_deviance"),
        ("linear", "squared_error"),
        pytest.param("outputs", "squared_error", marks=pytest.mark.slow),
        pytest.param("own", "squared_error", marks=pytest.mark.slow),
        pytest.param("absolute_error", "absolute_error", marks=pytest.mark.slow),
        pytest.param("logistic", "brier", marks=pytest.mark.slow),
        pytest.param("survival", "poisson_deviance", marks=pytest.mark.slow),
    ],
)
def test_each_kind_of_forest_is_scored_by_its_own_loss(name, loss, device):
    problem = families.problem(name, 0, 300)
    model, X, y, more = problem.fit().set_params(device=device), problem.X, problem.y, problem.vectors
    outcomes, exposure = y, more.get("exposure", np.ones(300))
    if name == "survival":
        outcomes, exposure = y[:, 1], losses.nelson_aalen(*y.T, np.ones(300))
    exposure = np.maximum(exposure, 1e-300)

    def predict(tree, table):
        return tree.predict_proba(table)[:, 1] if name == "logistic" else tree.predict(table)

    wanted, totals, is_left_out = [], np.zeros(outcomes.shape), left_out(model, X, y, **more)
    for tree, rows in zip(model.estimators_, map(np.flatnonzero, is_left_out), strict=True):
        tree.set_params(device="cpu")
        swapped = (np.where(is_swapped, X[rows[0]], X[rows]) for is_swapped in np.eye(X.shape[1], dtype=bool))
        before, *after = (
            losses_by_definition(predict(tree, table), outcomes[rows], loss, exposure[rows]).mean()
            for table in (X[rows], *swapped)
        )
        wanted.append(np.subtract(after, before))
        totals[rows] += predict(tree, X[rows])
    found = oob_permutation_importance(model, X, y, **more)
    assert found.loss == loss
    np.testing.assert_allclose(found.by_tree, wanted, rtol=1e-7, atol=1e-8)
    rows = is_left_out.any(axis=0)
    predicted = (totals[rows].T / is_left_out.sum(axis=0)[rows]).T
    error = losses_by_definition(predicted, outcomes[rows], loss, exposure[rows]).mean()
    assert oob_curve(model, X, y, loss=loss, **more).error[-1] == pytest.approx(error)


def flag_beside_noise(n_rows, seed=0):
    random = np.random.default_rng(seed)
    flag = random.integers(2, size=n_rows)
    X = pd.DataFrame(
        {"flag": flag, "float": random.random(n_rows), "id": pd.Categorical(random.permutation(n_rows))}
    )
    return X, (random.random(n_rows) < 0.15 + 0.7 * flag).astype(int)


@pytest.mark.parametrize("level_penalty", [0, 0.35])
def test_a_noise_float_and_a_noise_id_are_near_zero(level_penalty):
    X, y = flag_beside_noise(2000)
    model = gpuforest.RandomForestClassifier(
        40, level_penalty=level_penalty, random_state=0, device="cpu"
    ).fit(X, y)
    found = oob_permutation_importance(model, X, y)
    assert found.mean[0] > 5 * found.standard_error[0] > 0
    assert (abs(found.mean[1:]) < 0.02).all()
    assert (abs(found.mean[1:]) <= 3 * found.standard_error[1:]).all()


def test_standard_errors_cover_the_spread_over_new_samples():
    results = []
    for seed in range(40):
        X, y = flag_beside_noise(300, seed)
        model = gpuforest.RandomForestClassifier(30, min_samples_leaf=5, random_state=seed, device="cpu")
        results.append(oob_permutation_importance(model.fit(X, y), X, y))
    spread = np.std([result.mean[:2] for result in results], axis=0)
    stated = np.mean([result.standard_error[:2] for result in results], axis=0)
    assert (stated > 0.6 * spread).all()
    assert (stated < 2 * spread).all()


def test_a_sorted_table_is_shuffled_across_blocks_and_they_change_no_bit(monkeypatch):
    X, _ = mixed_table(20_000)
    X["size"] = y = np.linspace(0, 1, len(X))
    model = gpuforest.RandomForestRegressor(**SMALL, max_features=None, max_depth=5, n_jobs=1).fit(X, y)
    monkeypatch.setattr(importance, "_DONOR_CELLS", 5 * 3000)
    whole = oob_permutation_importance(model, X, y, n_repeats=2), oob_curve(model, X, y)
    assert whole[0].mean[0] == pytest.approx(2 * y.var(), rel=0.03)
    monkeypatch.setattr(CpuBackend, "block_cells", 5 * 3000)
    model.set_params(n_jobs=3)
    np.testing.assert_equal(
        (oob_permutation_importance(model, X, y, n_repeats=2), oob_curve(model, X, y)), whole
    )
    assert oob_permutation_importance(model, X, y, n_repeats=2, random_state=1).mean[0] != whole[0].mean[0]


@pytest.mark.parametrize("kind", ["soft", "hard", "weights", "groups", "regression"])
def test_the_curve_is_the_score_of_each_smaller_forest(kind):
    X, y = mixed_table(200)
    more = {"weights": {"sample_weight": np.arange(200) % 3}, "groups": {"groups": np.arange(200) // 7}}.get(
        kind, {}
    )
    if kind == "regression":
        model = gpuforest.RandomForestRegressor(**SMALL, oob_score=lambda a, b: np.mean((a - b) ** 2))
    else:
        voting, y = "hard" if kind == "hard" else "soft", classes_of(y)
        model = gpuforest.RandomForestClassifier(
            **SMALL, voting=voting, oob_score=lambda a, b: np.mean(a != b)
        )
    wanted = []
    for n_trees in range(1, 5):
        model.set_params(n_estimators=n_trees).fit(X, y, **more)
        predictions = getattr(model, "oob_prediction_" if kind == "regression" else "oob_decision_function_")
        wanted.append((n_trees, model.oob_score_, (~np.isnan(predictions.reshape(200, -1)[:, 0])).sum()))
    assert wanted[-1][2] < 200
    np.testing.assert_allclose(np.transpose(oob_curve(model, X, y, **more)[:3]), wanted, rtol=1e-12)
    np.testing.assert_array_equal(oob_predictions(model, X, y, **more), predictions)
    if kind == "soft":
        errors = ((predictions - np.eye(3)[y]) ** 2).sum(axis=1) / 2
        assert oob_curve(model, X, y, loss="brier").error[-1] == pytest.approx(np.nanmean(errors))


def test_a_loaded_model_takes_its_columns_in_any_order(tmp_path):
    X, y = mixed_table(200)
    model = gpuforest.RandomForestRegressor(**SMALL).fit(X, y)
    model.save(tmp_path / "model")
    loaded = gpuforest.load(tmp_path / "model", device="cpu")
    for tool in TOOLS:
        np.testing.assert_equal(tool(loaded, X[X.columns[::-1]], y), tool(model, X, y))


@pytest.mark.parametrize("tool", TOOLS)
def test_anything_but_the_training_data_is_refused(tool):
    X, y = mixed_table(200)
    groups = np.arange(200) // 2
    model = gpuforest.RandomForestRegressor(**SMALL).fit(X, y, groups=groups)
    for table, targets, more in [
        (X[::-1], y[::-1], {"groups": groups}),
        (X[1:], y[1:], {"groups": groups[1:]}),
        (X.assign(size=X["size"] + 1), y, {"groups": groups}),
        (X, y + 1, {"groups": groups}),
        (X, y, {}),
        (X, y, {"groups": groups, "sample_weight": groups + 1}),
    ]:
        with pytest.raises(ValueError, match="need the training rows in their order"):
            tool(model, table, targets, **more)
    with pytest.raises(TypeError, match="grups"):
        tool(model, X, y, grups=groups)
    for unbagged in (
        model.estimators_[1],
        gpuforest.RandomForestRegressor(**SMALL, bootstrap=False).fit(X, y),
    ):
        with pytest.raises(ValueError, match=f"{tool.__name__} needs a forest fitted with bootstrap=True"):
            tool(unbagged, X, y)


def test_bad_options_and_empty_out_of_bag_sets_are_named():
    X, y = mixed_table(20)
    model = gpuforest.RandomForestRegressor(**SMALL, max_samples=2000).fit(X, y)
    for options, message in [
        ({"loss": "brier"}, "loss must be 'squared_error' or 'absolute_error'"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"random_state": "a"}, "random_state"),
        ({}, "Every tree drew every row"),
    ]:
        with pytest.raises(ValueError, match=message):
            oob_permutation_importance(model, X, y, **options)
    assert np.isnan(oob_curve(model, X, y).error).all()


@pytest.mark.gpu
def test_a_gpu_gives_the_results_of_the_cpu():
    X, signal = mixed_table(1100)
    for kind, y in (
        (gpuforest.RandomForestClassifier, classes_of(signal)),
        (gpuforest.RandomForestRegressor, signal),
    ):
        model = kind(**SMALL | {"n_estimators": 2}).fit(X, y)
        wanted = [tool(model, X, y) for tool in TOOLS]
        np.testing.assert_equal([tool(model.set_params(device="cuda"), X, y) for tool in TOOLS], wanted)


@pytest.mark.gpu
def test_a_forest_that_the_gpu_cannot_hold_is_shuffled_on_the_cpu(monkeypatch):
    import cupy

    X, y = mixed_table(200)
    X = X.astype(float).to_numpy()
    model = gpuforest.RandomForestRegressor(**SMALL, categorical_features=[1, 3]).fit(X, y)
    wanted = oob_permutation_importance(model, X, y)
    given = model.set_params(device="cuda"), cupy.asarray(X), cupy.asarray(y)
    np.testing.assert_equal(oob_permutation_importance(*given), wanted)
    monkeypatch.setattr("gpuforest.backends.cuda.backend.CudaBackend.holds", lambda *_: False)
    monkeypatch.setattr("gpuforest.backends.cuda.backend.CudaBackend.add_permutation_losses", None)
    np.testing.assert_equal(oob_permutation_importance(*given), wanted)


@pytest.mark.parametrize("dtype", ["category", "str", "object"])
def test_scikit_learns_tools_work_on_categories(dtype):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"colour": random.choice(["red", "green", "blue"], 300), "size": random.random(300)})
    X, y = X.astype({"colour": dtype}), 10.0 * (X.colour == "green") + X["size"]
    X.loc[::17, "size"] = np.nan
    for model in (
        gpuforest.RandomForestRegressor(**SMALL, max_features=None).fit(X, y),
        gpuforest.DecisionTreeRegressor(device="cpu").fit(X, y),
    ):
        found = partial_dependence(model, X, ["colour"], categorical_features=["colour"])
        by_level = dict(zip(found.grid_values[0], found.average[0], strict=True))
        assert by_level == pytest.approx({"blue": 0.5, "green": 10.5, "red": 0.5}, abs=0.1)
        found = partial_dependence(model, X, ["size"], custom_values={"size": [0.1, 0.9]})
        assert np.diff(found.average[0]) == pytest.approx(0.8, abs=0.15)
        assert permutation_importance(model, X, y, n_repeats=2).importances_mean == pytest.approx(
            [2, 0], abs=0.4
        )
    model = gpuforest.RandomForestClassifier(**SMALL, max_features=None).fit(X, np.where(y > 5, "yes", "no"))
    found = partial_dependence(model, X, ["colour"], categorical_features=["colour"])
    assert found.average[0].tolist() == [float(level == "green") for level in found.grid_values[0]]
    X.loc[::11, "colour"] = np.nan
    found = partial_dependence(model, X, ["colour"], custom_values={"colour": ["red", "green"]})
    assert found.average[0].tolist() == [0, 1]
    assert permutation_importance(model, X, model.predict(X), n_repeats=2).importances_mean[0] > 0.3
