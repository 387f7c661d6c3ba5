"""`ccp_alpha="cv"` and `"oob"`, against trees that are grown again for every alpha."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import gpuforest
from gpuforest._core.types import Targets, TreeParams
from gpuforest.estimators.access import set_fitted
from gpuforest.fit.driver import FitResult
from gpuforest.postprocess.pruning import alpha_search
from gpuforest.postprocess.pruning.curves import PruningCurve
from tests.oracles.tables import CLASSES_WITH_LEVELS, TWO_CLASSES, VALUES, WEIGHTED_CLASSES
from tests.oracles.trees import count_draws


def errors_of(model, X, y):
    """A line for each row."""
    if hasattr(model, "classes_"):
        return model.predict_proba(X) - np.eye(model.n_classes_)[y]
    return (model.predict(X) - y)[:, None]


def test_cross_validation_equals_refitting_every_fold_at_every_alpha():
    X, y, weights, _ = WEIGHTED_CLASSES.sample(3, 200)
    tree = gpuforest.DecisionTreeClassifier(random_state=0, device="cpu")
    model = clone(tree).set_params(ccp_alpha="cv").fit(X, y, weights)
    curve, path = model.pruning_curve_, tree.cost_complexity_pruning_path(X, y, weights)
    steps = path.ccp_alphas.searchsorted(curve.ccp_alphas)
    assert_array_equal(curve.n_leaves, path.n_leaves[steps])
    assert_array_equal(curve.n_leaves[curve.n_leaves < 20], path.n_leaves[path.n_leaves < 20])

    folds, shares = alpha_search.assign_folds(Targets(y, 3, weights), 0), weights / weights.sum()
    assert np.ptp([np.bincount(y[folds == fold]) for fold in range(10)], axis=0).max() == 1
    for index in (0, len(steps) // 2, -4, -1):
        following = np.append(path.ccp_alphas, 1e9)[steps[index] + 1]
        tree.set_params(ccp_alpha=np.sqrt(curve.ccp_alphas[index] * following))
        losses = np.zeros(len(y))
        for is_held in folds == np.arange(10)[:, None]:
            losses[is_held] = (errors_of(tree.fit(X, y, weights * ~is_held), X, y)[is_held] ** 2).sum(axis=1)
        assert_allclose(curve.losses[index], losses @ shares)
        assert_allclose(curve.standard_errors[index], np.linalg.norm((losses - losses @ shares) * shares))

    best = curve.losses.argmin()
    is_close = curve.losses <= curve.losses[best] + curve.standard_errors[best]
    assert model.ccp_alpha_ == curve.ccp_alphas[is_close].max()
    assert model.fingerprint() == tree.set_params(ccp_alpha=model.ccp_alpha_).fit(X, y, weights).fingerprint()


def test_the_rules_that_pick_an_alpha():
    alphas, losses = np.arange(5.0), np.array([1.0, 0.8, 0.75, 0.84, 0.9])
    assert PruningCurve(alphas, alphas, losses, np.full(5, 0.1)).one_standard_error_alpha() == 3
    assert PruningCurve(alphas, alphas, losses, np.array([0, 0.02, 0.06, 0.1, 0.1])).upper_bound_alpha() == 1
    assert PruningCurve(alphas, alphas, losses, np.array([0, 0.11, 0.13, 0.2, 0.2])).upper_bound_alpha() == 0


def test_cross_validation_recovers_planted_pieces():
    rng = np.random.default_rng(0)
    X = rng.random((900, 3))
    y = np.where(rng.random(900) < 0.3, rng.integers(0, 3, 900), np.digitize(X[:, 1], [0.3, 0.7]))
    model = gpuforest.DecisionTreeClassifier(ccp_alpha="cv", random_state=0, device="cpu")
    tree = model.fit(X, y, rng.integers(1, 3, 900)).tree_
    assert_allclose(np.sort(tree.threshold[tree.feature >= 0]), [0.3, 0.7], atol=0.02)


@pytest.mark.parametrize("kind", [CLASSES_WITH_LEVELS, VALUES], ids=str)
def test_the_out_of_bag_curve_equals_regrowing_the_forest_at_every_alpha(kind):
    n_trees, sample = 9, kind.sample(0, 250)
    curve = kind.fit(gpuforest, sample, n_estimators=n_trees, ccp_alpha="oob").pruning_curve_
    is_out = count_draws(gpuforest.RandomForestRegressor(n_trees, random_state=0, device="cpu"), 250) == 0
    assert (curve.ccp_alphas[0], len(curve.ccp_alphas) > 10) == (0, True)
    for index, alpha in enumerate(curve.ccp_alphas):
        trees = kind.fit(gpuforest, sample, n_estimators=n_trees, ccp_alpha=alpha).estimators_
        errors, losses = np.array([errors_of(tree, sample.X, sample.y) for tree in trees]), []
        for row in np.flatnonzero(is_out.sum(axis=0) > 1):
            # The mean product of two trees' errors, and the mean square of one's, as a forest mixes them.
            products = errors[is_out[:, row], row] @ errors[is_out[:, row], row].T
            is_own = np.eye(len(products), dtype=bool)
            losses.append((products[~is_own].mean() * (n_trees - 1) + products[is_own].mean()) / n_trees)
        if not index:
            unpruned = np.array(losses)
        assert_allclose(curve.losses[index], np.mean(losses))
        assert_allclose(
            curve.standard_errors[index], np.std(losses - unpruned) / len(losses) ** 0.5, atol=1e-12
        )
        assert_allclose(curve.n_leaves[index], np.mean([tree.get_n_leaves() for tree in trees]))


def test_a_noisy_forest_shrinks_and_improves(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 4))
    y = (X[:, 0] + rng.logistic(size=len(X)) > 0).astype(int)
    train, test = slice(9000), slice(9000, None)
    forest = gpuforest.RandomForestClassifier(16, random_state=0, device="cpu", n_jobs=1, oob_score=False)
    model = clone(forest).set_params(ccp_alpha="oob").fit(X[train], y[train])
    forest.fit(X[train], y[train])
    assert len(model.forest_.nodes) < len(forest.forest_.nodes) / 10
    assert model.score(X[test], y[test]) > forest.score(X[test], y[test]) + 0.02
    assert not hasattr(forest, "pruning_curve_")
    assert (
        forest.set_params(ccp_alpha=model.ccp_alpha_).fit(X[train], y[train]).fingerprint()
        == model.fingerprint()
    )

    threaded = clone(model).set_params(n_jobs=3).fit(X[train], y[train])
    model.save(tmp_path / "model")
    for other in (threaded, gpuforest.load(tmp_path / "model")):
        assert (other.ccp_alpha_, other.pruning_curve_.loss) == (model.ccp_alpha_, "Brier score")
        assert_array_equal(other.pruning_curve_.losses, model.pruning_curve_.losses)


def test_a_rare_class_is_not_pruned_away_for_want_of_rows_in_the_sample(monkeypatch):
    monkeypatch.setattr(alpha_search, "_MAX_ROWS", 100)
    X = np.random.default_rng(0).normal(size=(8000, 2))
    y = X[:, 0] > np.sort(X[:, 0])[-9]
    model = gpuforest.RandomForestClassifier(12, ccp_alpha="oob", random_state=0, device="cpu").fit(X, y)
    assert y.mean() / 4 < model.pruning_curve_.losses.max() < 3 * y.mean()
    assert model.predict(X[y]).all()


def test_balanced_samples_are_judged_with_balanced_classes(monkeypatch):
    monkeypatch.setattr(alpha_search, "_CHUNK_ROWS", 700)
    y = (np.arange(9000) % 50 == 0).astype(np.int32)
    growth = TreeParams("gini", 2**64 - 1, 1, 9000, balance_each_sample=True)
    rows, weights = alpha_search._sample_rows(Targets(y, 2), growth, 2000)
    assert y[rows].sum() == y.sum()
    assert_allclose([len(rows) / 2140, *np.bincount(y[rows], weights)], 1, atol=0.06)


def test_more_classes_than_are_scored_apart():
    X, _, _, categorical = CLASSES_WITH_LEVELS.sample(0, 1000, missing=0)
    y = np.unique(X[:, [1, 3]], axis=0, return_inverse=True)[1]
    model = gpuforest.RandomForestClassifier(
        8, ccp_alpha="oob", max_features=None, categorical_features=categorical, random_state=0, device="cpu"
    )
    assert model.fit(X, y).n_classes_ == 40
    assert model.score(X, y) == 1
    assert model.pruning_curve_.losses[0] < 0.05 < 0.7 < model.pruning_curve_.losses[-1]


@pytest.mark.parametrize("y", [[1], [0, 0, 0], [0, 1]], ids=str)
@pytest.mark.parametrize("n_trees", [1, 3])
def test_tables_with_next_to_nothing_to_choose_from(y, n_trees):
    sample = TWO_CLASSES.sample(0, len(y), missing=0)._replace(y=y)
    assert TWO_CLASSES.fit(gpuforest, sample, n_estimators=n_trees, ccp_alpha="oob").ccp_alpha_ == 0


def test_a_file_with_half_a_curve_is_refused(tmp_path):
    model = TWO_CLASSES.fit(gpuforest, TWO_CLASSES.sample(0, 50), ccp_alpha="oob")
    set_fitted(
        model, FitResult(replace(model._state, extras=model._state.extras | {"pruning_losses": np.zeros(1)}))
    )
    model.save(tmp_path / "model")
    with pytest.raises(gpuforest.ModelFileError, match="pruning curve"):
        gpuforest.load(tmp_path / "model")
