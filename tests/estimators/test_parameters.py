"""Each parameter means what it does in scikit-learn, and a bad value is refused by name."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn import tree as sklearn_tree
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.metrics import accuracy_score, f1_score, r2_score
from sklearn.utils.class_weight import compute_sample_weight

import gpuforest
from gpuforest import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor
from tests.oracles import tables

X, y = make_classification(400, 20, n_informative=6, n_classes=3, weights=[0.6, 0.3], random_state=0)
weights = np.random.default_rng(0).uniform(0.5, 3, len(y))


def forest(**parameters):
    return RandomForestClassifier(**{"n_estimators": 4, "random_state": 0} | parameters)


@pytest.mark.parametrize(
    ("name", "bad_values"),
    {
        "n_estimators": [0, 2.0, True, None],
        "criterion": ["squared_error", None, ["gini"]],
        "max_depth": [0, 3.0],
        "min_samples_split": [1, 0.0, 22.0],
        "min_samples_leaf": [0, 1.0],
        "min_weight_fraction_leaf": [-0.1, 0.51, 1, np.nan, None],
        "min_impurity_decrease": [-1, np.nan, "0"],
        "max_features": [0, 1.5, "auto"],
        "bootstrap": ["no", 1],
        "max_samples": [0, 0.0, np.inf, 2**31, 1e12],
        "oob_score": ["f1"],
        "class_weight": ["equal", {0: -1}, {0: np.nan}, dict.fromkeys(range(3), 0), {7: 1}],
        "random_state": [-1, 2**64, 1.0, "1"],
        "n_jobs": [0, 1.5],
        "device": [0, None, "tpu"],
        "fast": ["yes"],
        "max_exact_levels": [1, 65],
        "level_penalty": [-0.5],
        "voting": ["majority"],
    }.items(),
)
def test_bad_values_are_refused_by_name(name, bad_values):
    for value in bad_values:
        with pytest.raises(ValueError, match=name):
            forest(**{name: value}).fit(X, y)


@pytest.mark.parametrize("name", ["max_samples", "oob_score"])
def test_parameters_that_need_a_bootstrap(name):
    with pytest.raises(ValueError, match=f"{name} needs bootstrap=True"):
        forest(bootstrap=False, **{name: {"max_samples": 10, "oob_score": True}[name]}).fit(X, y)


@pytest.mark.parametrize("max_features", ["sqrt", "log2", None, 1, 1.0, 0.33, 0.001, np.int64(7)])
def test_max_features_counts_as_in_scikit_learn(max_features):
    theirs = ensemble.RandomForestClassifier(1, max_depth=1, max_features=max_features).fit(X, y)
    assert forest(max_features=max_features).fit(X, y).max_features_ == theirs.estimators_[0].max_features_


def test_default_max_features():
    models = [forest(), RandomForestRegressor(2), DecisionTreeClassifier()]
    assert [model.fit(X[:, :18], y).max_features_ for model in models] == [4, 6, 18]


@pytest.mark.parametrize(
    ("given", "same"),
    [
        ({"min_samples_leaf": 0.026}, {"min_samples_leaf": 11}),
        ({"min_samples_split": 0.101}, {"min_samples_split": 41}),
        ({"max_samples": 0.499}, {"max_samples": 199}),
        ({"max_features": 50}, {"max_features": None}),
        ({"max_depth": 10**30}, {"max_depth": None}),
        (
            {"class_weight": "balanced_subsample", "bootstrap": False},
            {"class_weight": "balanced", "bootstrap": False},
        ),
    ],
)
def test_two_spellings_of_one_setting(given, same):
    assert forest(**given).fit(X, y).fingerprint() == forest(**same).fit(X, y).fingerprint()


def test_log_loss_is_entropy():
    kind, names = tables.WEIGHTED_ENTROPY, ("log_loss", "entropy")
    assert (
        len({kind.fit(gpuforest, kind.sample(0, 200), criterion=name).fingerprint() for name in names}) == 1
    )


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
@pytest.mark.parametrize("sample_weight", [None, weights**3], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("fraction", [0.09, 0.13, 0.3])
def test_min_weight_fraction_leaf_gives_scikit_learns_leaves(name, sample_weight, fraction):
    # Few enough distinct values that every threshold is tried, and leaves too large for tied scores.
    coarse, target = (X * 16).round(), y if name.endswith("Classifier") else y + X[:, 0]
    ours, theirs = (
        getattr(library, name)(min_weight_fraction_leaf=fraction).fit(coarse, target, sample_weight)
        for library in (gpuforest, sklearn_tree)
    )
    assert ours.get_n_leaves() == theirs.get_n_leaves() > 1
    mine, expected = (model.tree_.value[model.apply(coarse)] for model in (ours, theirs))
    np.testing.assert_allclose(mine, expected, atol=1e-6)


@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
def test_min_weight_fraction_leaf_is_a_share_of_the_draws_with_a_bootstrap(estimator):
    by_share, by_count = (
        estimator(4, max_samples=200, random_state=0, **limit).fit(X, y, weights)
        for limit in ({"min_weight_fraction_leaf": 0.052}, {"min_samples_leaf": 11})
    )
    assert by_share.fingerprint() == by_count.fingerprint()


def test_a_share_of_max_samples_follows_the_total_weight():
    model = forest(max_samples=1.5).fit(X, y, weights)
    assert {tree.tree_.n_node_samples[0] for tree in model.estimators_} == {int(1.5 * weights.sum())}
    with pytest.warns(UserWarning, match="only 1 draws"):
        model.fit(X, y, weights / weights.sum())


@pytest.mark.parametrize("bootstrap", [True, False])
def test_class_weights_multiply_sample_weights(bootstrap):
    names = np.array(["a", "b", "c"])[y]
    by_class = forest(bootstrap=bootstrap, class_weight={"a": 0.5, "c": 4}).fit(X, names, weights)
    by_row = forest(bootstrap=bootstrap).fit(X, names, weights * compute_sample_weight({0: 0.5, 2: 4}, y))
    assert by_class.fingerprint() == by_row.fingerprint()


def test_a_balanced_forest_gives_the_classes_equal_total_weight():
    model = forest(class_weight="balanced", bootstrap=False).fit(X, y, weights * (1 + y))
    np.testing.assert_allclose(model.estimators_[0].tree_.value[0, 0], 1 / 3, rtol=1e-3)


def test_balanced_subsample_balances_each_trees_sample():
    for tree in forest(class_weight="balanced_subsample").fit(X, y).estimators_:
        np.testing.assert_allclose(tree.tree_.value[0, 0], 1 / 3, rtol=1e-3)


def test_a_class_without_weight_is_never_predicted():
    model = forest(class_weight="balanced").fit(X, y, weights * (y != 1))
    assert list(model.classes_) == [0, 1, 2]
    assert not model.predict_proba(X)[:, 1].any()


@pytest.mark.parametrize("source", [np.random.RandomState, np.random.default_rng])
def test_a_generator_yields_a_seed_that_is_kept(source):
    model = forest(random_state=source(5))
    first = model.fit(X, y).fingerprint()
    assert forest(random_state=model.seed_).fit(X, y).fingerprint() == first
    assert forest(random_state=source(5)).fit(X, y).fingerprint() == first
    assert model.fit(X, y).fingerprint() != first


def test_no_random_state_draws_from_numpys_global_generator(monkeypatch):
    def seed():
        monkeypatch.setattr(np.random.mtrand, "_rand", np.random.RandomState(3))
        return forest(random_state=None).fit(X, y).seed_

    assert seed() == seed()


def test_soft_voting_averages_the_trees_and_hard_voting_counts_them():
    model = forest(n_estimators=9, max_depth=3).fit(X, y)
    shares = np.array([tree.predict_proba(X) for tree in model.estimators_])
    np.testing.assert_allclose(model.predict_proba(X), shares.mean(axis=0), atol=1e-8)
    votes = np.eye(3)[shares.argmax(axis=2)].mean(axis=0)
    np.testing.assert_allclose(model.set_params(voting="hard").predict_proba(X), votes, atol=1e-8)
    np.testing.assert_array_equal(model.predict(X), votes.argmax(axis=1))
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), votes, atol=1e-8)
    with pytest.raises(ValueError, match="voting"):
        model.set_params(voting="Hard").predict(X)


def test_out_of_bag_accuracy_omits_rows_that_no_tree_left_out(device):
    with pytest.warns(UserWarning, match="No tree left out"):
        model = forest(n_estimators=3, oob_score=True, device=device).fit(X, y > 0, weights)
    shares = model.oob_decision_function_
    scored = ~np.isnan(shares).any(axis=1)
    assert 0.5 < scored.mean() < 0.9
    np.testing.assert_allclose(shares[scored].sum(axis=1), 1)
    assert model.oob_score_ == accuracy_score(y[scored] > 0, shares[scored].argmax(axis=1))


def test_out_of_bag_r2_is_near_the_held_out_one():
    target = X[:, 0] + y
    model = RandomForestRegressor(60, oob_score=True, random_state=0).fit(X[:250], target[:250])
    assert model.oob_score_ == r2_score(target[:250], model.oob_prediction_)
    assert model.oob_score_ == pytest.approx(model.score(X[250:], target[250:]), abs=0.12)


def test_an_out_of_bag_scorer_gets_class_numbers():
    model = forest(n_estimators=40, oob_score=f1_score).fit(X, np.where(y == 0, "no", "yes"))
    assert model.oob_score_ == f1_score(y > 0, model.oob_decision_function_.argmax(axis=1))


def test_no_row_out_of_bag_scores_nan():
    with pytest.warns(UserWarning, match="1 of the 1 rows"):
        assert np.isnan(RandomForestRegressor(3, oob_score=True).fit([[0.0]], [1.0]).oob_score_)


def test_a_new_fit_forgets_the_old_one():
    model = forest(n_estimators=40, oob_score=True)
    model.fit(pd.DataFrame({"a": X[:, 0], "b": y.astype(str)}), pd.Series(y, name="label"))
    assert (list(model.feature_names_in_), model.target_name_) == (["a", "b"], "label")
    assert list(model.is_categorical_) == [False, True]
    model.set_params(oob_score=False).fit(X, y)
    assert not {"feature_names_in_", "oob_score_", "oob_decision_function_"} & set(dir(model))
    assert (model.target_name_, model.is_categorical_) == (None, None)


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = forest(n_estimators=40).fit(X, y).set_params(oob_score=interrupt)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="inconsistent"):
        model.fit(X[:, :3], y[1:])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :3], y > 0)
    assert vars(model).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(model).items())


def test_verbose_shows_a_bar(capsys):
    pytest.importorskip("tqdm")
    forest().fit(X, y)
    assert capsys.readouterr().err == ""
    forest(verbose=1).fit(X, y)
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
def test_a_warm_start_equals_one_longer_fit(estimator):
    table = pd.DataFrame({"x": X[:, 0], "level": (X[:, 1] * 2).astype(int).astype(str), "z": X[:, 2]})
    warm = estimator(30, oob_score=True, warm_start=True, max_samples=100).fit(table, y)
    warm.set_params(n_estimators=40, n_jobs=1).fit(table, y)
    whole = clone(warm).set_params(random_state=warm.seed_).fit(table, y)
    assert len(warm.estimators_) == 40
    assert warm.fingerprint() == whole.fingerprint()
    assert (warm.oob_score_, warm.fast_stats_) == (whole.oob_score_, whole.fast_stats_)


def test_a_warm_start_without_more_trees():
    model = forest(n_estimators=40, warm_start=True).fit(X, y)
    with pytest.warns(UserWarning, match="no new trees"):
        model.set_params(oob_score=True).fit(X, y)
    assert model.oob_score_ == clone(model).fit(X, y).oob_score_
    with pytest.raises(ValueError, match="n_estimators=39"):
        model.set_params(n_estimators=39).fit(X, y)


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "criterion": "entropy",
        "max_depth": 3,
        "min_samples_leaf": 2,
        "min_weight_fraction_leaf": 0.1,
        "max_features": 1.0,
        "max_samples": 100,
        "bootstrap": False,
        "class_weight": "balanced",
        "random_state": 1,
        "level_penalty": 0.125,
        "categorical_features": [0],
    }.items(),
)
def test_a_warm_start_refuses_a_changed_parameter(name, value):
    model = forest(warm_start=True, max_features=1).fit(X.round(), y)
    with pytest.raises(ValueError, match=f"warm start.*{name}"):
        model.set_params(n_estimators=6, **{name: value}).fit(X.round(), y)
    assert len(model.estimators_) == 4


@pytest.mark.parametrize(
    "changed",
    [
        (X[1:], y[1:]),
        (X[:, 1:], y),
        (X[::-1], y[::-1]),
        (X * 2, y),
        (X, y + 1),
        (X, y[::-1]),
        (X, y, weights),
    ],
    ids=["rows", "columns", "order", "scale", "classes", "labels", "weights"],
)
def test_a_warm_start_refuses_changed_data(changed):
    model = forest(warm_start=True).fit(X, y).set_params(n_estimators=6)
    with pytest.raises(ValueError, match="change in the data"):
        model.fit(*changed)


@pytest.mark.gpu
@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
def test_device_input_stays_on_the_device(estimator):
    import cupy

    settings = {"class_weight": "balanced"} if estimator is RandomForestClassifier else {}
    model = estimator(2, max_samples=0.3, random_state=0, **settings)
    on_host = clone(model).set_params(device="cpu").fit(X, y % 2, weights)
    model.fit(*map(cupy.asarray, (X, y % 2, weights)))
    assert (model.device_, model.fingerprint()) == ("cuda:0", on_host.fingerprint())
    for method in {"predict", "predict_proba", "apply"} & set(dir(estimator)):
        answer = getattr(model, method)(cupy.asarray(X))
        np.testing.assert_array_equal(answer.get(), getattr(on_host, method)(X))
    assert (model.decision_path(cupy.asarray(X))[0] != on_host.decision_path(X)[0]).nnz == 0
