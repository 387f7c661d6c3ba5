"""What is recovered from a forest's words agrees with scikit-learn's trees, and with a recount."""

import pickle
import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn import tree as sklearn_tree

import gpuforest
from gpuforest import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier

CRITERIA = ["gini", "entropy", "squared_error"]


def tree_for(criterion, library=gpuforest, **parameters):
    name = "DecisionTreeRegressor" if criterion == "squared_error" else "DecisionTreeClassifier"
    return getattr(library, name)(criterion=criterion, random_state=0, **parameters)


def preorder(tree):
    """Node numbers in the order in which scikit-learn assigns them."""
    order, waiting = [], [0]
    while waiting:
        order.append(node := waiting.pop())
        if tree.children_left[node] >= 0:
            waiting += [tree.children_right[node], tree.children_left[node]]
    return np.array(order)


def settings_to_compare():
    all_limits = [
        {"max_depth": 4, "min_samples_leaf": 25},
        {"min_samples_split": 0.2},
        {"min_impurity_decrease": 0.012},
    ]
    for criterion, weighting, limits in product(CRITERIA, ["none", "rows", "balanced"], all_limits):
        compiles_anew = criterion == "entropy" or (weighting != "none" and "min_samples_leaf" in limits)
        yield pytest.param(criterion, weighting, limits, marks=[pytest.mark.slow] * compiles_anew)


@pytest.mark.parametrize(("criterion", "weighting", "limits"), list(settings_to_compare()), ids=str)
def test_the_tree_is_scikit_learns(criterion, weighting, limits):
    rng = np.random.default_rng(1)
    # Few enough distinct values that every threshold is tried, and nodes too large for tied scores.
    X = rng.integers(0, 200, (1500, 4)).astype(np.float32)
    y = np.sin(X[:, 0] / 40) + (X[:, 1] > 120) + X[:, 2] / 200 + rng.normal(0, 0.4, len(X))
    weights = None if weighting == "none" else rng.integers(1, 9, len(X)) / 4
    if criterion != "squared_error":
        y = np.digitize(y, [0.3, 1.2, 2])
        limits = limits | {"class_weight": "balanced" if weighting == "balanced" else None}
    ours, theirs = (
        tree_for(criterion, lib, **limits).fit(X, y, weights) for lib in (gpuforest, sklearn_tree)
    )

    order = preorder(ours.tree_)
    assert ours.tree_.node_count == theirs.tree_.node_count > 6
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    for name in ("feature", "threshold", "n_node_samples", "missing_go_to_left"):
        if name != "missing_go_to_left" or weights is None:
            np.testing.assert_array_equal(getattr(ours.tree_, name)[order], getattr(theirs.tree_, name), name)
    for name in ("impurity", "value", "weighted_n_node_samples"):
        mine = getattr(ours.tree_, name)[order]
        np.testing.assert_allclose(mine, getattr(theirs.tree_, name), rtol=1e-4, atol=1e-5, err_msg=name)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)
    np.testing.assert_array_equal(ours.apply(X), order[theirs.apply(X)])
    assert (ours.decision_path(X)[:, order] != theirs.decision_path(X)).nnz == 0


def route(tree, table):
    """For each node, which rows reach it, by the view's own description of the splits."""
    reaches = np.zeros((tree.node_count, len(table)), bool)
    reaches[0] = True
    for node in np.flatnonzero(tree.children_left >= 0):
        column = table.iloc[:, tree.feature[node]]
        if tree.is_categorical[node]:
            assert np.isnan(tree.threshold[node])
            left = column.isin(tree.left_levels(node))
        else:
            left = column <= tree.threshold[node]
        left = np.where(column.isna(), tree.missing_go_to_left[node] == 1, left)
        reaches[tree.children_left[node]] = reaches[node] & left
        reaches[tree.children_right[node]] = reaches[node] & ~left
    return reaches


@pytest.mark.parametrize(
    ("criterion", "weighted"), [("gini", False), ("entropy", True), ("squared_error", True)]
)
def test_nodes_equal_a_recount_with_a_third_of_the_values_missing(criterion, weighted, device):
    rng = np.random.default_rng(2)
    n_rows = 500
    table = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows),
            "close": 1 + rng.integers(0, 50, n_rows) * 1e-12,
            **{f"of {n}": rng.integers(0, n, n_rows).astype(str) for n in (5, 50, 400)},
        }
    ).mask(rng.random((n_rows, 5)) < 1 / 3)
    y = rng.integers(0, 4, n_rows) if criterion != "squared_error" else rng.normal(size=n_rows)
    weights = rng.integers(1, 5, n_rows) / 2 if weighted else np.ones(n_rows)
    model = tree_for(criterion, min_samples_leaf=2, max_features=1, level_penalty=0, device=device)
    tree = model.fit(table, y, weights if weighted else None).tree_

    reaches = route(tree, table)
    assert set(tree.feature) == {-2, 0, 1, 2, 3, 4}
    np.testing.assert_array_equal(model.decision_path(table).toarray().T, reaches)
    np.testing.assert_array_equal(tree.n_node_samples, reaches.sum(axis=1))
    np.testing.assert_allclose(tree.weighted_n_node_samples, reaches @ weights)
    shares = reaches * weights / (reaches @ weights)[:, None]
    if criterion == "squared_error":
        value = (shares @ y)[:, None]
        impurity = (shares * (y - value) ** 2).sum(axis=1)
    else:
        value = shares @ np.eye(4)[y]
        surprise = 1 - value if criterion == "gini" else -np.log2(np.where(value > 0, value, 1))
        impurity = (value * surprise).sum(axis=1)
    np.testing.assert_allclose(tree.value[:, 0], value, atol=1e-5)
    np.testing.assert_allclose(tree.impurity, impurity, atol=1e-5)


def test_a_forest_is_the_sum_of_its_trees():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(200, 5))
    model = RandomForestClassifier(7, random_state=0).fit(X, np.where(X[:, 1] + X[:, 3] > 0, "up", "down"))
    trees = model.estimators_
    paths, starts = model.decision_path(X)
    np.testing.assert_array_equal(np.diff(starts), [tree.tree_.node_count for tree in trees])
    np.testing.assert_array_equal(paths.toarray(), np.hstack([t.decision_path(X).toarray() for t in trees]))
    np.testing.assert_array_equal(model.apply(X), np.stack([tree.apply(X) for tree in trees], axis=1))
    np.testing.assert_allclose(
        model.feature_importances_, np.mean([t.feature_importances_ for t in trees], 0)
    )
    for tree in trees:
        assert set(tree.predict(X)) == {"up", "down"}
        assert tree.tree_.n_node_samples[0] == tree.tree_.weighted_n_node_samples[0] == len(X)
        assert np.shares_memory(tree.forest_.nodes, model.forest_.nodes)


def test_thresholds_are_in_the_units_of_a_column_of_huge_integers():
    X = 2**60 + np.arange(4096)[:, None]
    assert DecisionTreeClassifier().fit(X, X[:, 0] > 2**60 + 1024).tree_.threshold[0] == 2**60 + 1024


def test_a_lone_leaf():
    model = DecisionTreeRegressor().fit(np.zeros((3, 2)), [1.0, 2.0, 6.0])
    assert (model.get_depth(), model.get_n_leaves(), list(model.feature_importances_)) == (0, 1, [0, 0])
    np.testing.assert_allclose(
        [model.tree_.value.item(), model.tree_.impurity.item()], [3, 14 / 3], rtol=1e-6
    )
    assert model.decision_path([[5, 5]]).toarray().tolist() == [[1]]
    with pytest.raises(ValueError, match="not a categorical split"):
        model.tree_.left_levels(0)


@pytest.mark.parametrize("exponent", [-900, 900])
def test_importances_do_not_depend_on_the_scale_of_the_target(exponent):
    X = np.random.default_rng(4).normal(size=(100, 3))
    y = X @ [1, 2, 3]
    plain, scaled = (tree_for("squared_error").fit(X, np.ldexp(y, power)) for power in (0, exponent))
    np.testing.assert_allclose(scaled.feature_importances_, plain.feature_importances_)


@pytest.mark.slow
def test_many_classes_need_no_table_of_nodes_by_classes():
    n_classes = 2000
    X, y = np.arange(2.0 * n_classes)[:, None], np.arange(2 * n_classes) // 2
    model = DecisionTreeClassifier(criterion="entropy").fit(X, y)
    assert list(model.feature_importances_) == [1]
    tracemalloc.start()
    impurity = model.tree_.impurity
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(impurity, np.log2(model.tree_.n_node_samples / 2), atol=1e-9)
    assert peak < 2e6


def test_a_pickled_view_still_computes_its_statistics_and_levels():
    X, y = pd.DataFrame({"colour": ["red", "red", "red", "blue"]}), [0, 0, 0, 1]
    view = pickle.loads(pickle.dumps(DecisionTreeClassifier().fit(X, y).tree_))
    assert (view.max_depth, sorted(view.n_node_samples)) == (1, [1, 3, 4])
    np.testing.assert_allclose(view.impurity, [0.375, 0, 0])
    np.testing.assert_allclose(view.value[0], [[0.75, 0.25]])
    left = ["red" if view.n_node_samples[1] == 3 else "blue"]
    assert list(view.left_levels(0)) == list(view.left_levels(-3)) == left
