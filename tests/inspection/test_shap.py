"""SHAP values, against Shapley's formula and the `shap` package."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import gpuforest
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.inspection import shap as shap_module
from gpuforest.inspection import shap_values
from tests.oracles import families
from tests.support.explained_tables import classes_of, mixed_table


def brute_force(estimator, X, hard=False):
    """Shapley's formula over every subset of the columns, for one tree: (rows, outputs, columns + 1)."""
    tree, n_columns = estimator.tree_, X.shape[1]
    values, weights = tree.value.reshape(tree.node_count, -1), tree.weighted_n_node_samples
    if hard:
        values = np.eye(values.shape[1])[values.argmax(axis=1)]

    def goes_left(node):
        column = X.iloc[:, tree.feature[node]]
        passes = (
            column.isin(tree.left_levels(node))
            if tree.is_categorical[node]
            else column <= tree.threshold[node]
        )
        return np.where(column.isna(), tree.missing_go_to_left[node], passes)[:, None]

    sides = {node: goes_left(node) for node in np.flatnonzero(tree.children_left >= 0)}

    def expected(known, node=0):
        left, right = tree.children_left[node], tree.children_right[node]
        if left < 0:
            return np.tile(values[node], (len(X), 1))
        share = sides[node] if tree.feature[node] in known else weights[left] / weights[node]
        return share * expected(known, left) + (1 - share) * expected(known, right)

    subsets = [
        frozenset(known) for size in range(n_columns + 1) for known in combinations(range(n_columns), size)
    ]
    worth = {known: expected(known) for known in subsets}
    gains = [
        sum(
            (worth[known | {column}] - worth[known]) / n_columns / comb(n_columns - 1, len(known))
            for known in subsets
            if column not in known
        )
        for column in range(n_columns)
    ]
    return np.stack([*gains, worth[frozenset()]], axis=-1)


def check_against_brute_force(model, X, hard=False, tolerance=1e-11):
    trees = getattr(model, "estimators_", [model])
    wanted = np.mean([brute_force(tree, pd.DataFrame(X), hard) for tree in trees], axis=0)
    found = shap_values(model, X)
    assert found.shape == (wanted.shape if wanted.shape[1] > 1 else wanted[:, 0].shape)
    np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol=0, atol=tolerance)


SMALL = {
    "n_estimators": 3,
    "max_depth": 6,
    "max_features": 3,
    "level_penalty": 0,
    "random_state": 0,
    "device": "cpu",
}


@pytest.mark.parametrize(("n_classes", "voting"), [(2, "soft"), (3, "soft"), (3, "hard")])
def test_a_classifier_matches_brute_force(n_classes, voting):
    X, signal = mixed_table(600)
    model = gpuforest.RandomForestClassifier(**SMALL, voting=voting).fit(X, classes_of(signal, n_classes))
    check_against_brute_force(model, X[:40], voting == "hard")


def test_a_regressor_and_a_single_tree_match_brute_force():
    X, y = mixed_table(600)
    check_against_brute_force(gpuforest.RandomForestRegressor(**SMALL).fit(X, y), X[:40])
    check_against_brute_force(gpuforest.DecisionTreeRegressor(max_depth=7, device="cpu").fit(X, y), X[:40])


def test_unseen_levels_add_up_and_an_unused_column_gets_nothing():
    X, y = mixed_table(600)
    model = gpuforest.RandomForestRegressor(**SMALL).fit(X, y)
    new = X[:5].assign(few=77, many=pd.Categorical([500] * 5), size=np.inf, constant=3.0)
    values = shap_values(model, new[new.columns[::-1]])
    np.testing.assert_allclose(values.sum(axis=1), model.predict(new), atol=1e-12)
    assert not values[:, 4].any()


@pytest.mark.parametrize("scale", [1e-300, 4e307])
def test_extreme_targets_neither_overflow_nor_vanish(scale):
    X, y = mixed_table(300)
    model = gpuforest.RandomForestRegressor(**SMALL).fit(X, np.clip(y - 1, -3, 3) * scale)
    np.testing.assert_allclose(
        (shap_values(model, X[:9]) / scale).sum(axis=1), model.predict(X[:9]) / scale, atol=1e-12
    )


def test_a_lone_leaf_and_a_lone_class_are_all_base_value():
    X, _ = mixed_table(50)
    regressor = gpuforest.RandomForestRegressor(**SMALL).fit(X, np.full(50, 2.5))
    classifier = gpuforest.RandomForestClassifier(**SMALL).fit(X, ["only"] * 50)
    assert shap_values(regressor, X[:1]).tolist() == [[0, 0, 0, 0, 0, 2.5]]
    assert shap_values(classifier, X[:1]).tolist() == [[[0, 0, 0, 0, 0, 1]]]


def test_it_adds_up_at_depth_over_100(device):
    random = np.random.default_rng(0)
    X, y = (random.random((1500, 150)) < 0.01).astype(np.float32), random.integers(2, size=1500)
    model = gpuforest.RandomForestClassifier(3 if device == "cpu" else 1, random_state=0, device="cpu").fit(
        X, y
    )
    assert min(tree.get_depth() for tree in model.estimators_) > 100
    rows = X if device == "cpu" else X[:32]
    wanted = model.predict_proba(rows)
    values = shap_values(model.set_params(device=device), rows)
    np.testing.assert_allclose(values.sum(axis=-1), wanted, rtol=0, atol=1e-11)
    assert abs(values).max() <= 1


def test_threads_blocks_and_batches_change_no_bit(monkeypatch):
    X, signal = mixed_table(300)
    model = gpuforest.RandomForestClassifier(**SMALL, n_jobs=1).fit(X, classes_of(signal))
    whole = shap_values(model, X)
    monkeypatch.setattr(CpuBackend, "block_cells", 18 * 40)
    assert len(model.forest_.trees(0, 2).nodes) > CpuBackend.block_cells // shap_module._CELLS_PER_NODE
    np.testing.assert_array_equal(shap_values(model.set_params(n_jobs=3), X), whole)
    np.testing.assert_array_equal(shap_values(model, X[77:78]), whole[77:78])


@pytest.mark.gpu
def test_a_gpu_gives_the_bits_of_the_cpu():
    import cupy

    X, signal = mixed_table(300)
    X = X.astype(float).to_numpy()
    settings = SMALL | {"categorical_features": [1, 3]}
    for model in (
        gpuforest.RandomForestClassifier(**settings).fit(X, classes_of(signal)),
        gpuforest.RandomForestRegressor(**settings).fit(X, signal),
    ):
        wanted = shap_values(model, X[:70])
        np.testing.assert_array_equal(shap_values(model.set_params(device="cuda"), X[:70]), wanted)
        np.testing.assert_array_equal(shap_values(model, cupy.asarray(X[:3])).get(), wanted[:3])


def test_it_matches_the_shap_package_and_feeds_its_plots():
    pytest.importorskip("matplotlib").use("Agg")
    shap = pytest.importorskip("shap")
    from matplotlib import pyplot

    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(400, 20)).astype(np.float32)).add_prefix("x")
    model = gpuforest.RandomForestRegressor(3, random_state=0, device="cpu").fit(X, X.x0 * X.x1 + X.x2)
    trees = [
        {
            "children_left": tree.children_left,
            "children_right": tree.children_right,
            "children_default": tree.children_left,
            "features": tree.feature,
            "thresholds": tree.threshold,
            "values": tree.value[:, 0] / 3,
            "node_sample_weight": tree.weighted_n_node_samples,
        }
        for tree in (estimator.tree_ for estimator in model.estimators_)
    ]
    values, rows = shap_values(model, X[:30]), X[:30]
    np.testing.assert_allclose(
        values[:, :-1], shap.TreeExplainer({"trees": trees}).shap_values(rows), atol=1e-9
    )

    explanation = shap.Explanation(values[:, :-1], values[:, -1], rows.to_numpy(), feature_names=list(X))
    top = X.columns[abs(values[:, :-1]).mean(axis=0).argmax()]
    for plot in (shap.plots.beeswarm, shap.plots.bar):
        assert top in [label.get_text() for label in plot(explanation, show=False).get_yticklabels()]
        pyplot.close("all")
    shap.plots.waterfall(explanation[0], show=False)
    assert len(pyplot.gcf().axes[0].patches) >= 10
    pyplot.close("all")


@pytest.mark.parametrize(
    "name",
    [
        "poisson",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("outputs", "own", "absolute_error", "chi2", "logistic constant", "survival constant")
        ),
    ],
)
def test_every_kind_of_constant_leaf_is_explained(name):
    problem = families.problem(name, 0, 300)
    model, X = problem.fit(), problem.X[:40]
    values = shap_values(model, X)
    np.testing.assert_allclose(
        values.sum(axis=-1), getattr(model, "predict_proba", model.predict)(X), atol=1e-9
    )
    assert values[..., :-1].any()
    if "constant" not in name:
        check_against_brute_force(model.estimators_[0], X[:5], tolerance=1e-8)


def test_leaves_with_regressors_are_refused():
    problem = families.problem("linear", 0, 300)
    with pytest.raises(ValueError, match="ModelForest: TreeSHAP is exact only for constant leaves"):
        shap_values(problem.fit(), problem.X)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="Expected a gpuforest estimator, not a LinearRegression"):
        shap_values(LinearRegression(), [[1.0]])
    with pytest.raises(NotFittedError):
        shap_values(gpuforest.RandomForestRegressor(), [[1.0]])
