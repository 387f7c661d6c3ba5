"""The estimators work wherever scikit-learn's do."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification, make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ModelForest,
    ModelTree,
    RandomForestClassifier,
    RandomForestRegressor,
)

ESTIMATORS = [
    RandomForestClassifier(8, random_state=0),
    RandomForestRegressor(8, random_state=0),
    DecisionTreeClassifier(random_state=0),
    DecisionTreeRegressor(random_state=0),
]


@pytest.fixture(params=ESTIMATORS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param)


@pytest.fixture
def data(model):
    if is_classifier(model):
        return make_classification(300, 6, n_informative=4, class_sep=2, random_state=0)
    return make_friedman1(600, 5, random_state=0)


def test_scikit_learns_checks(model):
    results = check_estimator(model, on_skip=None, on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    # Repeating a row changes the number of draws and what they fall on, as in scikit-learn's forests.
    kinds = ("dense", "sparse") if hasattr(model, "bootstrap") else ()
    expected = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in kinds}
    assert len(results) > 50
    assert set(failed) == expected, failed


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ModelTree("linear", [0], min_samples_leaf=5, random_state=0),
        ModelForest("logistic", [0], n_estimators=5, min_samples_leaf=5, random_state=0),
        DecisionTreeRegressor(criterion="absolute_error", random_state=0),
    ],
    ids=str,
)
def test_scikit_learns_checks_of_further_criteria(model):
    results = check_estimator(model, on_skip=None, on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    # Limits on leaves and penalties count rows, and not their weights.
    assert {name for name in failed if "sample_weight_equivalence" not in name} == set(), failed


def test_a_score_takes_targets_as_fit_does(model, data, tmp_path):
    (X, y), weights = data, np.arange(len(data[1])) % 3
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, w=weights)
    table.to_parquet(tmp_path / "table.parquet")
    model.set_params(max_depth=2).fit(table[:200].drop(columns="w"), "y")
    expected = (accuracy_score if is_classifier(model) else r2_score)(
        y, model.predict(table), sample_weight=weights
    )
    assert (
        model.score(table, y, weights)
        == model.score(tmp_path / "table.parquet", "y", "w")
        == pytest.approx(expected)
    )
    with pytest.raises(ValueError, match=r"labels such as|must hold numbers"):
        model.score(table, y.astype(str))


def test_joblibs_workers_fit_the_same_trees(data, model):
    fingerprints = Parallel(2)(delayed(lambda: clone(model).fit(*data).fingerprint())() for _ in range(2))
    assert set(fingerprints) == {model.fit(*data).fingerprint()}


def test_pipeline_under_cross_validation(model, data):
    scores = cross_val_score(make_pipeline(StandardScaler(), model), *data, cv=3, error_score="raise")
    assert scores.min() > (0.8 if is_classifier(model) else 0.45)


def test_grid_search_prefers_the_deeper_model(model, data):
    search = GridSearchCV(model, {"max_depth": [1, 8]}, cv=3, error_score="raise").fit(*data)
    assert search.best_params_ == {"max_depth": 8}


@pytest.mark.parametrize("duplicate", [lambda model: pickle.loads(pickle.dumps(model)), copy.deepcopy])
def test_copies_predict_the_same(model, data, duplicate):
    X, y = data
    twin = duplicate(model.fit(X, y))
    assert twin.fingerprint() == model.fingerprint()
    assert twin.get_params() == model.get_params()
    np.testing.assert_array_equal(twin.predict(X), model.predict(X))


def test_derived_attributes_are_not_pickled_and_do_not_outlive_a_fit(model, data):
    X, y = data
    size = len(pickle.dumps(model.fit(X, y)))
    importances = model.feature_importances_
    assert model.feature_importances_ is importances
    tree = getattr(model, "estimators_", [model])[0]
    assert tree.tree_.n_features == X.shape[1]
    assert len(pickle.dumps(model)) == size

    model.fit(X[:, :3], y)
    assert len(model.feature_importances_) == 3
    assert getattr(model, "estimators_", [model])[0].tree_.n_features == 3


def test_an_unfitted_estimator_says_so(model, tmp_path):
    for use in (model.fingerprint, lambda: model.save(tmp_path / "model"), lambda: model.apply([[1]])):
        with pytest.raises(NotFittedError):
            use()
    assert not any(hasattr(model, name) for name in ("feature_importances_", "estimators_", "tree_", "seed_"))


def test_many_threads_predict_at_once(model, data):
    X, y = data
    expected = clone(model).fit(X, y).predict(X)
    model.fit(X, y)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda start: model.predict(X[start:]), range(64)))
    for start, answer in enumerate(answers):
        np.testing.assert_array_equal(answer, expected[start:])
