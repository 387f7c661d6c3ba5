"""Inputs on which other forests have gone wrong, at default settings, through the public interface."""

import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble

import gpuforest
from gpuforest import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def column(values):
    return np.asarray(values, float).reshape(-1, 1)


def levels(values):
    return pd.DataFrame({"level": np.asarray(values).astype(str)})


def from_counts(counts):
    """A table of one categorical column, and labels, with these class counts for each level."""
    level, label = np.divmod(np.repeat(np.arange(np.size(counts)), np.ravel(counts)), len(counts[0]))
    return levels(level), label


def test_alternating_labels_are_fitted_at_whatever_depth_it_takes(device):
    X, y = column(range(200)), np.arange(200) % 2
    assert (
        RandomForestClassifier(1, bootstrap=False, device=device, random_state=0).fit(X, y).score(X, y) == 1
    )


def test_constant_columns_do_not_use_up_max_features(device, rng):
    y = rng.integers(0, 2, 100)
    X = np.column_stack([np.ones((100, 49)), y])
    model = RandomForestClassifier(10, max_features=1, device=device, random_state=0)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X)[:, 1], y)
    assert {tree.get_n_leaves() for tree in model.fit(X[:, :49], y).estimators_} == {1}


def test_a_threshold_lies_in_the_middle_of_its_own_nodes_gap(device):
    X = np.array([[0, 0], [0, 100]] * 50 + [[1, x] for x in range(101)])
    model = DecisionTreeClassifier(categorical_features=[0], device=device, random_state=0)
    model.fit(X, ["A", "B"] * 50 + ["C"] * 101)
    assert list(model.predict([[0, 25], [0, 75]])) == ["A", "B"]


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_flag_is_not_binned_away(seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(200_000) < 100
    X = np.column_stack([rng.normal(size=(len(y), 2)), y])
    assert RandomForestClassifier(15, random_state=seed).fit(X, y).predict(X[y]).all()


def test_probabilities_are_rates_not_votes(device):
    X, y = column([0] * 100 + [1] * 100), np.r_[np.arange(100) < 10, np.arange(100) < 40]
    model = RandomForestClassifier(3, bootstrap=False, device=device).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(column([0, 1]))[:, 1], [0.1, 0.4], atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_on_and_next_to_bin_edges_are_routed_as_they_were_counted(dtype, device, rng):
    n_rows = 150_000 if device == "cpu" else 1500  # a GPU may be simulated
    centres = rng.integers(-n_rows // 4, n_rows // 4, (n_rows, 2)).astype(dtype) / dtype(10)
    X = np.nextafter(centres, centres + rng.integers(-1, 2, centres.shape).astype(dtype))
    model = DecisionTreeClassifier(device=device, random_state=0).fit(X, rng.integers(0, 2, n_rows))
    counts = np.where(model.tree_.children_left < 0, model.tree_.n_node_samples, 0)
    np.testing.assert_array_equal(np.bincount(model.apply(X), minlength=len(counts)), counts)


def test_one_huge_target_does_not_blur_the_rest(device, rng):
    X, new = rng.uniform(size=(800, 2)), rng.uniform(0, 0.7, (300, 2))
    y = np.sin(6 * X[:, 0]) + X[:, 1]
    X[0], y[0] = 1, 1e12

    def error(model):
        return np.abs(model.fit(X, y).predict(new) - np.sin(6 * new[:, 0]) - new[:, 1]).mean()

    theirs = ensemble.RandomForestRegressor(8, max_features=1, random_state=0)
    assert error(RandomForestRegressor(8, device=device, random_state=0)) < 1.25 * error(theirs)


@pytest.mark.parametrize("n_low", [30, 70])
def test_a_missing_value_first_seen_when_predicting_joins_the_heavier_side(n_low, device):
    X = column(range(100))
    model = DecisionTreeClassifier(device=device).fit(X, X[:, 0] < n_low)
    assert model.predict([[np.nan]])[0] == (n_low > 50)


def test_a_row_scores_the_same_however_it_is_presented(device, rng, tmp_path):
    colours = pd.Categorical(rng.choice(["red", "green", "blue", "grey", None], 200))
    table = pd.DataFrame({"colour": colours, "x": rng.normal(size=200)})
    model = RandomForestClassifier(5, device=device, random_state=0).fit(table, rng.integers(0, 3, 200))
    expected = model.predict_proba(table)
    for same in (colours.reorder_categories(colours.categories[::-1]), colours.astype(object)):
        np.testing.assert_array_equal(model.predict_proba(table.assign(colour=same)), expected)
    for row in range(10):
        alone = pd.DataFrame({"colour": [colours[row]], "x": [table.x[row]]})
        np.testing.assert_array_equal(model.predict_proba(alone)[0], expected[row])
    model.save(tmp_path / "model")
    loaded = gpuforest.load(tmp_path / "model", device=device)
    np.testing.assert_array_equal(loaded.predict_proba(table), expected)


@pytest.mark.parametrize(("heavy", "light", "elsewhere"), ["abc", "cba", "bca", "bac"])
def test_unseen_and_absent_levels_join_the_heavier_side(heavy, light, elsewhere, device):
    rows = [(0, heavy, "heavy")] * 40 + [(0, light, "light")] * 20
    rows += [(1, level, "other") for level in (heavy, light, elsewhere)] * 30
    table = pd.DataFrame(rows, columns=["branch", "level", "label"])
    model = DecisionTreeClassifier(device=device).fit(table[["branch", "level"]], table.label)
    new = pd.DataFrame({"branch": 0, "level": [light, elsewhere, "0 unseen", "z unseen", None]})
    assert list(model.predict(new)) == ["light"] + ["heavy"] * 4


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("n_levels", [255, 256, 257, 5000])
def test_a_label_fixed_by_level_is_fitted_perfectly(n_levels, n_classes, device, rng):
    codes = np.repeat(np.arange(n_levels), 20)
    X, y = levels(codes), rng.integers(0, n_classes, n_levels)[codes]
    assert RandomForestClassifier(2, device=device, random_state=0).fit(X, y).score(X, y) == 1


def test_a_million_levels_train_and_the_rarest_are_pooled():
    codes = np.r_[np.arange(1_000_000), np.repeat([7, 999_999], 500)]
    X, y = pd.DataFrame({"id": codes}), np.isin(codes, [7, 999_999])
    with pytest.warns(UserWarning, match="pooled.*'id'"):
        model = RandomForestClassifier(2, categorical_features=["id"], random_state=0).fit(X, y)
    assert model.schema_.pooled[0] + len(model.schema_.levels(0)) == 1_000_000
    assert model.score(X, y) == 1


def test_many_levels_and_classes_take_bounded_work_and_say_how_it_was_done(device, rng):
    codes = rng.integers(0, 131, 2000)
    y = np.where(rng.random(2000) < 0.7, codes % 5, rng.integers(0, 5, 2000))
    model = RandomForestClassifier(2, device=device, random_state=0).fit(levels(codes), y)
    stats = model.fast_stats_
    assert stats["due"] == stats["skipped"] + stats["exact"] + stats["heuristic"]
    assert stats["heuristic"] > 0
    assert stats["subsets_scored"] < stats["due"] * 2 ** (model.max_exact_levels + 1)
    assert model.score(levels(codes), codes % 5) > 0.95


def test_noise_columns_of_many_levels_do_not_hide_a_weak_signal(rng):
    table = pd.DataFrame({name: rng.integers(0, 1000, 25_000).astype(str) for name in "abc"})
    table["signal"] = rng.normal(size=len(table))
    y = table.signal + 2 * rng.normal(size=len(table)) > 0

    def held_out(X):
        return RandomForestClassifier(random_state=0).fit(X[:5000], y[:5000]).score(X[5000:], y[5000:])

    assert held_out(table) > held_out(table[["signal"]]) - 0.01


def test_levels_do_not_leak_labels_into_the_out_of_bag_score(rng):
    model = RandomForestClassifier(oob_score=True, random_state=0)
    model.fit(levels(rng.integers(0, 1000, 2000)), rng.integers(0, 2, 2000))
    assert model.oob_score_ == pytest.approx(0.5, abs=0.04)


def test_the_best_subset_is_found_where_no_ordering_has_it(device):
    counts = ["09214", "75383", "34744", "78204", "44266", "57018", "06910", "46978"]
    X, y = from_counts([list(map(int, digits)) for digits in counts])
    tree = DecisionTreeClassifier(device=device).fit(X, y).tree_
    assert set(tree.left_levels(0)) in (set("035"), set("12467"))
    weighted = tree.impurity * tree.n_node_samples / len(y)
    assert weighted[0] - weighted[1] - weighted[2] == pytest.approx(0.026709, abs=1e-6)


def test_a_legal_subset_is_found_where_no_sorted_cut_is_legal(device):
    X, y = from_counts([[2, 0], [4, 6], [0, 2]])
    tree = DecisionTreeClassifier(min_samples_leaf=3, device=device).fit(X, y).tree_
    assert list(tree.left_levels(0)) == ["0", "2"]


def test_identical_columns_share_importance(device, rng):
    x = rng.normal(size=60)
    model = RandomForestClassifier(max_features=None, device=device, random_state=0)
    importances = model.fit(np.column_stack([x, x]), x + rng.normal(size=60) > 0).feature_importances_
    np.testing.assert_allclose(importances, 0.5, atol=0.08)


def test_named_columns_are_matched_by_name(rng):
    table = pd.DataFrame(rng.normal(size=(100, 3)), columns=list("abc"))
    model = RandomForestRegressor(5).fit(table, table.a)
    np.testing.assert_array_equal(model.predict(table[list("cab")]), model.predict(table))
    with pytest.raises(ValueError, match="now missing:\n- a"):
        model.predict(table.rename(columns={"a": "d"}))


def test_floats_are_shares_and_never_counts(rng):
    X, y = rng.normal(size=(50, 10)), np.arange(50) % 2
    with pytest.raises(ValueError, match=r"min_samples_split.*22\.0"):
        RandomForestClassifier(min_samples_split=22.0).fit(X, y)
    assert RandomForestClassifier(max_features=0.001).fit(X, y).max_features_ == 1


def test_no_random_state_gives_a_new_forest_each_time(rng):
    X, model = rng.normal(size=(50, 3)), RandomForestRegressor(2)
    assert model.fit(X, X[:, 0]).fingerprint() != model.fit(X, X[:, 0]).fingerprint()


def test_a_very_wide_table_needs_memory_in_proportion(rng):
    X = rng.random((100, 100_000), np.float32)
    y = X[:, -1] > 0.5
    model = RandomForestClassifier(2, max_features=None, n_jobs=2, random_state=0).fit(X[:, -2:], y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.feature_importances_[-1] == 1
    assert peak < 10 * X.nbytes


@pytest.mark.huge
def test_a_table_of_over_2_to_the_31_cells():
    X = np.zeros((2**21 + 1000, 1024), np.int8)
    X[-500:, -1] = 1
    model = DecisionTreeClassifier().fit(X, X[:, -1])
    assert model.tree_.feature[0] == 1023
    np.testing.assert_array_equal(model.predict(X), X[:, -1])


@pytest.mark.gpu
def test_fitting_on_gpu_1_from_a_thread_allocates_nothing_on_gpu_0(rng):
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    X, allocated_on = rng.normal(size=(200, 3)), set()

    def allocate(size):
        allocated_on.add(cupy.cuda.Device().id)
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

    def work():
        with cupy.cuda.using_allocator(allocate):
            model = RandomForestClassifier(2, device="cuda:1").fit(X, X[:, 0] > 0)
            return model.device_, model.predict(X).shape, cupy.cuda.Device().id

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == ("cuda:1", (200,), 0)
    assert allocated_on == {1}


WITHOUT_CUDA = """
import pickle, sys
sys.modules["cupy"] = None
import gpuforest
for path in sys.argv[1:]:
    with open(path + ".pickle", "rb") as file:
        unpickled, X, expected = pickle.load(file)
    for model in (gpuforest.load(path), unpickled):
        print((model.predict_proba(X) == expected).all())
"""


def test_models_predict_the_same_in_a_process_without_cuda(device, rng, tmp_path, pytestconfig):
    X, y = rng.normal(size=(200, 3)), rng.integers(0, 2, 200)
    shapes = {"stump": {"max_depth": 1}, "leaf": {"min_samples_split": 999}, "deep": {}}
    for name, shape in shapes.items():
        model = RandomForestClassifier(3, device=device, **shape).fit(X, y)
        expected = model.predict_proba(X)
        model.set_params(device="cuda").save(tmp_path / name)
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps((model, X, expected)))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, pytestconfig.getini("pythonpath")))}
    command = [sys.executable, "-c", WITHOUT_CUDA, *shapes]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split() == ["True"] * 6
