"""Model trees: their leaves against statsmodels, hard leaves, and planted pieces."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.base import clone, is_classifier

from gpuforest import ModelForest, ModelTree, RandomForestRegressor
from tests.oracles.families import REGRESSORS, cases, problem
from tests.oracles.losses import nelson_aalen
from tests.oracles.trees import count_draws

MODELS = ["linear", "logistic", "survival"]
every_model = pytest.mark.parametrize("model", cases(MODELS))


def outcome(model, predictor, rng):
    if model == "linear":
        return predictor + rng.normal(size=len(predictor))
    if model == "logistic":
        return np.where(rng.random(len(predictor)) < expit(predictor), "yes", "no")
    times, ends = rng.exponential(np.exp(-predictor)), rng.exponential(4, len(predictor))
    return pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})


def planted(model, n_rows=4000, seed=0):
    """Three pieces that differ in their slopes, and hardly in their means."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=["a", "b", "age", "noise"])
    X["age"], X["site"] = rng.integers(20, 80, n_rows), rng.choice(list("pqrstu"), n_rows)
    pieces = np.where(X.site.isin(["p", "s"]), 0, np.where(X.age < 50, 1, 2))
    slopes = np.array([[-1.5, 0], [1, 1], [1, -1]])
    return X, outcome(model, (slopes[pieces] * X[["a", "b"]]).sum(axis=1).to_numpy(), rng), pieces, slopes


def tree_for(model, **parameters):
    return ModelTree(model, ["a", "b"], **{"device": "cpu", "random_state": 0} | parameters)


@every_model
def test_planted_pieces_are_recovered(model):
    X, y, pieces, slopes = planted(model)
    tree = tree_for(model, max_depth=2, min_impurity_decrease=0.01).fit(X, y)
    leaves = tree.apply(X)
    assert pd.crosstab(leaves, pieces).to_numpy().astype(bool).sum() == tree.get_n_leaves() == 3
    # A frozen baseline mixes the pieces, which shrinks a survival tree's slopes.
    np.testing.assert_allclose(tree.coef_[leaves], slopes[pieces], atol=0.7 if model == "survival" else 0.25)


@pytest.mark.parametrize("name", cases([*MODELS, "logistic constant", "survival constant"]))
def test_unpenalised_leaves_match_statsmodels(name):
    task = problem(name, 5, 1200)
    settings = task.parameters | {"leaf_penalty": 0, "min_samples_leaf": 200, "device": "cpu"}
    tree = ModelTree(**settings, categorical_features=task.categorical, random_state=0).fit(task.X, task.y)
    design = np.column_stack([np.ones(1200), task.X[:, settings["regressors"]]])
    leaves, predicted = (
        tree.apply(task.X),
        (tree.predict_proba(task.X)[:, 1] if "logistic" in name else tree.predict(task.X)),
    )
    assert tree.get_n_leaves() > 2
    for leaf in np.unique(leaves):
        rows = leaves == leaf
        if "survival" in name:
            baseline = nelson_aalen(*task.y.T, np.ones(1200))
            peer = sm.GLM(task.y[rows, 1], design[rows], sm.families.Poisson(), exposure=baseline[rows])
        else:
            peer = (sm.OLS if name == "linear" else sm.Logit)(task.y[rows], design[rows])
        fit = peer.fit(**{"disp": 0} if "logistic" in name else {})
        np.testing.assert_allclose(
            [tree.intercept_[leaf], *tree.coef_[leaf]], fit.params, rtol=1e-6, atol=1e-8
        )
        np.testing.assert_allclose(predicted[rows], fit.predict(design[rows]), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("penalty", [0, 0.1])
@pytest.mark.parametrize("second", ["copy", "constant"])
@every_model
def test_collinear_regressors_predict_as_one_of_them_does(model, second, penalty):
    X, y, _, _ = planted(model, 600)
    X["b"] = 3 * X.a + 1 if second == "copy" else 5.0
    tree = tree_for(model, leaf_penalty=penalty, split_features=["site"], max_depth=1).fit(X, y)
    slopes = tree.coef_ @ [1, 3 if second == "copy" else 0]
    alone = tree_for(model, leaf_penalty=0, split_features=["site"], max_depth=1).fit(X.assign(b=0.0), y)
    np.testing.assert_allclose(slopes, alone.coef_[:, 0], rtol=0.02 if penalty else 1e-4)


@pytest.mark.parametrize("penalty", [0, 0.1])
@every_model
def test_leaves_of_one_row_and_separated_ones_are_finite(model, penalty):
    X, y, _, _ = planted(model, 60)
    tree = tree_for(model, min_samples_leaf=1, leaf_penalty=penalty).fit(X, y)
    assert tree.tree_.n_node_samples.min() <= 8
    assert np.isfinite(tree.tree_.value).all()
    assert tree.score(X, y) > 0.8


@pytest.mark.slow
def test_a_perfectly_separated_root_is_a_leaf_that_separates():
    X, _, _, _ = planted("logistic", 500)
    y = X.a + X.b > 0
    for penalty in (0, 0.1):
        tree = tree_for("logistic", leaf_penalty=penalty, max_depth=1, min_impurity_decrease=0.01).fit(X, y)
        assert tree.get_n_leaves() == 1
        assert tree.score(X, y) > 0.99
        assert tree.coef_[0, 0] / tree.coef_[0, 1] == pytest.approx(1, rel=0.15)


@pytest.mark.slow
def test_survival_curves_follow_from_the_baseline_of_each_trees_own_sample():
    X, y, _, _ = planted("survival", 300)
    forest = ModelForest("survival", ["a", "b"], n_estimators=3, device="cpu", random_state=0).fit(X, y)
    bags = count_draws(RandomForestRegressor(3, random_state=0, device="cpu"), 300)
    times, events = y.time.to_numpy(), y.event.to_numpy()
    curves = [
        np.exp(-np.outer(tree.predict(X), nelson_aalen(times, events, draws)))
        for tree, draws in zip(forest.estimators_, bags, strict=True)
    ]
    np.testing.assert_allclose(forest.predict_survival(X, times), np.mean(curves, axis=0), atol=1e-12)
    assert set(forest.event_times_) == set(times[events & bags.any(axis=0)])
    assert (np.diff(forest.predict_survival(X[:5]), axis=1) <= 0).all()


@pytest.mark.slow
def test_a_survival_score_is_the_share_of_concordant_pairs():
    X, y, _, _ = planted("survival", 200)
    y["time"] = y.time.round(1)
    tree = tree_for("survival").fit(X, y)
    X[["a", "b"]] = X[["a", "b"]].round()
    times, events, risks = y.time.to_numpy(), y.event.to_numpy(), tree.predict(X)
    first = events[:, None] & ((times[:, None] < times) | (times[:, None] == times) & ~events)
    expected = (np.sign(risks[:, None] - risks)[first].mean() + 1) / 2
    assert (
        tree.score(X, y)
        == tree.score(X, y[["event", "time"]].to_records(index=False))
        == pytest.approx(expected)
    )


@every_model
def test_a_forest_splits_only_on_split_features_and_scores_out_of_bag(model):
    X, y, _, _ = planted(model, 900)
    new_X, new_y, _, _ = planted(model, 900, seed=1)
    forest = ModelForest(model, ["a", "b"], n_estimators=30, split_features=["age", "site"], max_features=1.0)
    forest.set_params(oob_score=True, max_depth=3, device="cpu", random_state=0).fit(X, y)
    assert np.flatnonzero(forest.feature_importances_).tolist() == [2, 4]
    assert 0.6 < forest.oob_score_ == pytest.approx(forest.score(new_X, new_y), abs=0.06)
    assert is_classifier(clone(forest)) == hasattr(forest, "predict_proba") == (model == "logistic")


def test_a_missing_regressor_counts_as_its_median_and_an_infinite_one_stays_finite():
    X, y, _, _ = planted("linear", 400)
    X.loc[::5, "a"] = np.nan
    tree = tree_for("linear", split_features=["site"]).fit(X, y)
    filled = X.fillna({"a": X.a.median()})
    assert tree.fingerprint() == clone(tree).fit(filled, y).fingerprint()
    np.testing.assert_array_equal(tree.predict(X), tree.predict(filled))
    assert np.isfinite(tree.predict(X.assign(a=np.inf, b=-np.inf))).all()


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"regressors": ["site"]}, None, "'site' is categorical"),
        ({"regressors": ["c"]}, None, "regressors lists 'c'"),
        ({"regressors": "a"}, None, "list of columns"),
        ({"regressors": ["a", 0]}, None, "twice"),
        ({"split_features": [9]}, None, "split_features lists 9"),
        ({"model": "logistic"}, np.arange(50) % 3, "3 classes"),
        ({"model": "survival"}, np.ones(50), "two columns"),
        ({"model": "survival"}, np.tile([1, 2.5], (50, 1)), "The time comes first"),
        ({"model": "survival"}, np.tile([-1, 1], (50, 1)), "negative"),
        ({"model": "survival"}, np.tile([1, 0], (50, 1)), "censored"),
    ],
)
def test_bad_input_is_refused_by_name(parameters, y, message):
    X, values, _, _ = planted("linear", 50)
    with pytest.raises(ValueError, match=message):
        tree_for("linear").set_params(**parameters).fit(X, values if y is None else y)


def test_a_warm_start_refuses_other_regressors():
    task = problem("linear", 0, 100)
    forest = task.fit(warm_start=True)
    with pytest.raises(ValueError, match="regressors"):
        forest.set_params(n_estimators=3, regressors=REGRESSORS[::-1]).fit(task.X, task.y)
