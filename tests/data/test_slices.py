"""Sparse and memory-mapped arrays give the dense answer, a block of rows at a time."""

import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpuforest import Files, RandomForestClassifier
from gpuforest.data import slices
from tests.support.tables import encode, learn_schema


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(slices, "BATCH_CELLS", 100)
    monkeypatch.setattr(slices, "LARGE_BYTES", 0)


def mostly_zeros(dtype=np.float64):
    rng = np.random.default_rng(0)
    return (rng.integers(-3, 4, (80, 6)) * (rng.random((80, 6)) < 0.4)).astype(dtype)


def forest():
    return RandomForestClassifier(3, random_state=0, device="cpu", categorical_features=[1])


@pytest.mark.parametrize(
    "form", ["csr_array", "csc_matrix", "coo_array", "lil_matrix", "dok_array", "bsr_array"]
)
def test_sparse_matrices_give_the_dense_forest(form):
    X = mostly_zeros()
    X[3, 1] = X[5, 2] = np.nan
    y, sparse = X[:, 0] + X[:, 1] > 0, getattr(scipy.sparse, form)(X)
    expected, model = forest().fit(X, y), forest().fit(sparse, y)
    assert (model.schema_, model.fingerprint()) == (expected.schema_, expected.fingerprint())
    assert_array_equal(model.predict_proba(sparse), expected.predict_proba(X))
    with pytest.raises(ValueError, match="X has 5 features"):
        model.predict(scipy.sparse.csr_array(X[:, 1:]))


@pytest.mark.parametrize(
    "X", [mostly_zeros(bool), mostly_zeros(np.int8), (mostly_zeros(int) + 3) // 2 + 2**60]
)
def test_sparse_types(X):
    (schema, table), (expected, dense) = learn_schema(scipy.sparse.csr_array(X)), learn_schema(X)
    assert schema == expected
    assert_array_equal(table.block(7, 99), dense.block(7, 80))


def test_repeated_and_unsorted_entries_add_up_and_stay_as_they_are():
    X = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    assert learn_schema(X, [0])[1].block(0, 2).tolist() == [[2, 0, 5], [1, 0, 0]]
    assert (X.data.tolist(), X.indices.tolist()) == ([1, 2, 4], [2, 0, 2])


def test_a_sparse_matrix_is_never_made_dense_as_a_whole():
    X = scipy.sparse.eye_array(20_000, format="csr")
    tracemalloc.start()
    schema, _ = learn_schema(X)
    assert encode(schema, X).block(10, 20).trace(10) == 10
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * 20_000 * 100


@pytest.mark.parametrize("order", "CF")
def test_mapped_arrays_give_the_forest_of_the_array(tmp_path, order):
    X = np.array(mostly_zeros(), order=order)
    y, path = X[:, 0] + X[:, 1] > 0, tmp_path / "X.npy"
    for name, array in {"X": X, "y": y, "part1": X[:9], "part2": X[9:], "both": np.c_[X, y]}.items():
        np.save(tmp_path / name, array)
    expected = forest().fit(X, y)
    for features, target in [
        (np.load(path, mmap_mode="r"), y),
        (path, tmp_path / "y.npy"),
        (str(tmp_path / "part*.npy"), y),
        (Files(tmp_path / "both.npy"), "6"),
    ]:
        model = forest().fit(features, target)
        assert (model.schema_, model.fingerprint()) == (expected.schema_, expected.fingerprint())
    assert_array_equal(model.predict(path), expected.predict(X))


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_changes_to_a_mapped_array_are_not_lost(tmp_path, mode):
    np.save(tmp_path / "X", np.zeros((5000, 2)))
    X = np.load(tmp_path / "X.npy", mmap_mode=mode)
    X[:] = 7
    assert (learn_schema(X)[1].block(0, 5000) == 7).all()
    assert (X == 7).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mapped_pages_do_not_pile_up(tmp_path):
    def mapped_kilobytes():
        return int(re.search(r"X\.npy\n(?:.*\n)*?Rss: +(\d+)", Path("/proc/self/smaps").read_text())[1])

    np.save(tmp_path / "X", np.ones((1 << 20, 8), np.float32))
    _, table = learn_schema(tmp_path / "X.npy")
    for start in range(0, table.n_rows, 1 << 15):
        assert table.block(start, start + (1 << 15)).all()
    assert 1024 <= mapped_kilobytes() < 8 * 1024
