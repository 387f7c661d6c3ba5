"""Pickles name no internal class, survive stricter formats, and those of earlier releases still open."""

import copy
import json
import pickle
import pickletools

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io

import gpuforest
from gpuforest.distributed.lazy import portable
from gpuforest.inspection import oob_curve, oob_permutation_importance
from tests.support.saved_models import LABEL, SAVED, X, answers, job

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")

OLD = SAVED / "pickles-0.2.0"
EXPECTED = json.loads((OLD / "expected.json").read_text())


def old(name):
    return pickle.loads((OLD / f"{name}.pickle").read_bytes())


def through_skops(model):
    data = skops.io.dumps(model)
    return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))


def assert_pinned(model, name):
    found, expected = answers(model), dict(EXPECTED[name])
    # NumPy's exp differs among processors in its last bit.
    np.testing.assert_allclose(found.pop("survival", 0), expected.pop("survival", 0), rtol=1e-12)
    assert found == expected


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickle_of_the_release_gives_its_old_answers_however_it_is_stored_again(name):
    model = old(name)
    assert_pinned(model, name)
    for again in pickle.loads(pickle.dumps(model)), through_skops(model):
        assert_pinned(again, name)
        assert (vars(again).keys(), again.get_params()) == (vars(model).keys(), model.get_params())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickle_names_no_internal_module(name):
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(old(name))) if isinstance(text, str)]
    assert {text for text in texts if text.startswith(("gpuforest", "pyarrow", "numba"))} == {"gpuforest"}


def test_a_pickle_of_the_release_grows_more_trees():
    model = old("classifier").set_params(warm_start=True, n_estimators=3)
    fresh = gpuforest.RandomForestClassifier(**model.get_params())
    assert model.fit(X, LABEL).fingerprint() == fresh.fit(X, LABEL).fingerprint()


def test_the_other_objects_that_the_release_could_pickle():
    others, forest = old("others"), old("classifier")
    assert others["unfitted"].fit(X, LABEL).fingerprint() == job().fit(X, LABEL).fingerprint()
    assert_pinned(others["pipeline"][-1], "classifier")
    assert others["one tree"].fingerprint() == forest.estimators_[1].fingerprint()
    assert others["dated"].fingerprint().startswith("464a56972c3e7c62")
    assert (
        others["dated"].predict(pd.DataFrame({"day": pd.to_datetime(["2020-01-02"]), "colour": [None]})) < 30
    )
    assert others["files"] == gpuforest.Files("orders.csv", delimiter=";", drop=["id"])
    np.testing.assert_equal(others["importance"], oob_permutation_importance(forest, X, LABEL))
    np.testing.assert_equal(others["curve"], oob_curve(forest, X, LABEL))
    assert str(others["description"]) == str(forest.describe())
    np.testing.assert_array_equal(others["tree_"].value, old("classification-tree").tree_.value)
    assert (others["schema_"], others["forest_"].fingerprint()) == (forest.schema_, forest.fingerprint())


def test_joblib_files_of_the_release_and_of_today_open_even_when_mapped(tmp_path):
    model = joblib.load(OLD / "classifier.joblib")
    joblib.dump(model, tmp_path / "model")
    for again in model, joblib.load(tmp_path / "model"), joblib.load(tmp_path / "model", mmap_mode="r"):
        assert_pinned(again, "classifier")
        np.testing.assert_array_equal(again.oob_decision_function_, old("classifier").oob_decision_function_)


def test_the_pickled_bytes_are_a_model_file(tmp_path):
    model = old("classifier")
    model.__getstate__()["_model_file"].tofile(tmp_path / "model")
    assert_pinned(gpuforest.load(tmp_path / "model", device="cpu"), "classifier")


def test_a_pickle_from_before_the_release_is_refused_with_the_way_to_convert_it():
    data = (OLD / "classifier.pickle").read_bytes().replace(b"output_names", b"unknown_name")
    with pytest.raises(ValueError, match=r"from gpuforest 0\.1.*call save"):
        pickle.loads(data)


def test_a_damaged_pickle_is_refused():
    data = bytearray(pickle.dumps(old("classifier")))
    data[data.index(b"root_weight")] ^= 1
    with pytest.raises(gpuforest.ModelFileError, match="pickled model is damaged"):
        pickle.loads(data)


def test_what_a_model_file_cannot_hold_is_pickled_too():
    y = pd.cut(np.asarray(X["z"]), 2).astype(object)
    model = gpuforest.DecisionTreeClassifier(max_depth=2).fit(X, pd.Categorical(y), np.full(len(y), 1e306))
    model.note, model.target_name_, model.max_depth = "mine", "renamed", "invalid"
    again = pickle.loads(pickle.dumps(model))
    assert (again.note, again.target_name_, again.max_depth) == ("mine", "renamed", "invalid")
    assert again.predict(X).tolist() == model.predict(X).tolist()
    assert isinstance(again.classes_[0], pd.Interval)


@pytest.mark.parametrize("name", ["quantiles", "pruned-forest", "survival"])
def test_one_tree_of_a_forest_can_be_pickled(name):
    tree = old(name).estimators_[1]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tree)).predict(X), tree.predict(X))


@pytest.mark.parametrize("name", EXPECTED)
def test_only_the_copy_for_dask_workers_skips_the_model_file(name):
    model = old(name)
    sent = pickle.dumps(portable(model))
    assert b"_model_file" not in sent
    assert b"_model_file" in pickle.dumps(model)
    assert_pinned(pickle.loads(sent), name)


def test_a_shallow_copy_shares_the_trees():
    model = old("classifier")
    assert copy.copy(model).set_params(n_jobs=3).forest_ is model.forest_
    assert model.n_jobs == 1
