"""Paths that only large inputs take: staged uploads, sorted prediction, and pools of threads."""

import multiprocessing

import numpy as np
import pytest

from gpuforest import RandomForestClassifier
from gpuforest.backends.cpu import backend


@pytest.mark.gpu
@pytest.mark.parametrize(
    "view",
    [np.asarray, np.asfortranarray, np.ravel, lambda x: x[::-2, ::3], lambda x: x[:3]],
    ids=["rows", "columns", "vector", "strided", "fewer rows than threads"],
)
def test_an_upload_in_pieces_is_a_copy(view):
    from gpuforest.backends.cuda.transfer import upload

    array = view(np.random.default_rng(0).normal(size=(101, 40)))
    copy = upload(array, piece_bytes=700)
    assert copy.flags.c_contiguous
    np.testing.assert_array_equal(copy.get(), array)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 5))
    return X, X[:, 0] + rng.normal(size=len(X)) > 0


def outputs(X, y):
    model = RandomForestClassifier(30, oob_score=True, random_state=0, device="cpu", n_jobs=2).fit(X, y)
    return model.predict_proba(X), model.apply(X), model.oob_decision_function_


def test_sorting_rows_changes_no_prediction(table, monkeypatch):
    assert len(table[0]) // 2 >= backend._MIN_SORTED_ROWS
    with_sorting = outputs(*table)
    monkeypatch.setattr(backend, "_MIN_SORTED_ROWS", 10**9)
    np.testing.assert_equal(with_sorting, outputs(*table))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_threads_of_its_own(table):
    expected = outputs(*table)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_equal(pool.apply_async(outputs, table).get(timeout=120), expected)
