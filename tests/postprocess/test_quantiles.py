"""Quantile regression forests, against Meinshausen's weights written out in full."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import gpuforest
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.postprocess.quantiles.validation import find_quantile_error
from gpuforest.tree.forest import PerTree
from gpuforest.tree.quantile_trees import NODES, PROBES, RANKS, SHARES, TARGETS
from tests.oracles.tables import VALUES, WEIGHTED_VALUES
from tests.oracles.trees import count_draws, goes_left

LEVELS = np.array([0.9137, 0, 0.0513, 0.3331, 0.5003, 1])


def quantile_leaves(tree, X):
    """Each row's leaf, if it passes by every split with under 5 draws on a side."""
    leaves = np.zeros(len(X), int)
    for node in np.flatnonzero(tree.children_left >= 0):
        left, is_here = tree.children_left[node], leaves == node
        sizes = tree.n_node_samples[left : left + 2]
        step = sizes.argmax() if sizes.min() < 5 else ~goes_left(tree, node, X[is_here, tree.feature[node]])
        leaves[is_here] = left + step
    return leaves


def neighbours(model, X, new, weights=None):
    """The weight that each tree gives each training row for each new one, and each new row's leaf size."""
    weights = np.ones(len(X)) if weights is None else weights
    trees = [tree.tree_ for tree in model.estimators_]
    shared = np.array(
        [(quantile_leaves(tree, new)[:, None] == quantile_leaves(tree, X)) * weights for tree in trees]
    )
    return shared / shared.sum(axis=2, keepdims=True), (shared > 0).sum(axis=2, keepdims=True)


def brute_force(model, sample, new, levels):
    order = np.argsort(sample.y, kind="stable")
    shares, sizes = neighbours(model, sample.X, new, sample.weights)
    typical = ((shares * (sizes <= 256)).mean(axis=0) ** 2).sum(axis=1, keepdims=True)
    wanted = (levels + (levels - 0.5) * typical).clip(1e-11, 1 - 1e-11)
    below = shares.mean(axis=0)[:, order].cumsum(axis=1)
    return sample.y[order][(below[:, None] < wanted[:, :, None]).sum(axis=2)], sizes


def widening(rng, n_rows, n_columns):
    X = rng.random((n_rows, n_columns))
    mean, spread = 3 * np.sin(4 * X[:, 0]), 0.2 + 2 * X[:, 0]
    return X, rng.normal(mean, spread), norm(mean, spread)


@pytest.mark.parametrize("kind", [VALUES, WEIGHTED_VALUES], ids=str)
@pytest.mark.parametrize(
    "shape", [{}, {"max_depth": 2}, {"ccp_alpha": 0.02}, {"max_leaf_nodes": 12}], ids=str
)
def test_quantiles_equal_brute_force(kind, shape):
    sample = kind.sample(0, 1000)
    sample, new = sample._replace(y=sample.y.round(2)), sample.X[::25].copy()
    new[::3, 1] = np.nan
    model = kind.fit(gpuforest, sample, n_estimators=5, quantiles=True, **shape)
    expected, sizes = brute_force(model, sample, new, LEVELS)
    if "max_depth" in shape:
        assert sizes.min() <= 256 < sizes.max()
    assert_array_equal(model.predict_quantiles(new, LEVELS, calibrate=False), expected)
    assert model.fingerprint() == kind.fit(gpuforest, sample, n_estimators=5, **shape).fingerprint()


def test_with_leaves_of_five_the_quantile_trees_are_the_trees():
    sample = VALUES.sample(0, 300)
    tree = VALUES.fit(gpuforest, sample, n_estimators=1, min_samples_leaf=5, quantiles=True)
    leaves = tree.apply(sample.X)[:, 0]
    expected = [[sample.y[leaves == leaf].min(), sample.y[leaves == leaf].max()] for leaf in leaves]
    assert_array_equal(tree.predict_quantiles(sample.X, [0, 1]), expected)


@pytest.mark.parametrize("shape", [{}, {"max_depth": 1}], ids=str)
def test_calibration_equals_brute_force(shape):
    X, y, *_ = sample = VALUES.sample(1, 600)
    model = VALUES.fit(gpuforest, sample, n_estimators=6, quantiles=True, **shape)
    is_out = count_draws(gpuforest.RandomForestRegressor(6, random_state=0, device="cpu"), 600) == 0
    shares, sizes = neighbours(model, X, X)
    shares = (shares * is_out[:, :, None] * ~np.eye(600, dtype=bool))[:, is_scored := is_out.any(axis=0)]
    total = shares.sum(axis=(0, 2))
    typical = ((shares * (sizes[:, is_scored] <= 256)).sum(axis=0) ** 2).sum(axis=1) / total
    below = (shares.sum(axis=0) * (y < y[is_scored, None])).sum(axis=1)
    levels = np.sort((below + typical / 2) / (total + typical))
    reached = (np.arange(len(levels)) + 0.5 + 100 * levels) / (len(levels) + 100)
    steps = [30, 200, 500]
    assert_array_equal(
        model.predict_quantiles(X[:50], reached[steps] + 1e-7),
        model.predict_quantiles(X[:50], np.interp(reached[steps] + 1e-7, reached, levels), calibrate=False),
    )


@pytest.mark.parametrize("n_columns", [1, 6])
def test_the_band_covers_nine_in_ten_and_widens_with_the_noise(n_columns):
    rng = np.random.default_rng(0)
    (X, y, _), (new, _, truth) = widening(rng, 4000, n_columns), widening(rng, 2000, n_columns)
    model = gpuforest.RandomForestRegressor(quantiles=True, random_state=0, device="cpu").fit(X, y)
    low, high = model.predict_quantiles(new, [0.05, 0.95]).T
    assert 0.88 < np.mean(truth.cdf(high) - truth.cdf(low)) < 0.92
    assert (high - low)[new[:, 0] > 0.8].mean() > 2 * (high - low)[new[:, 0] < 0.2].mean()


def test_sorted_rows_with_equal_targets_do_not_upset_the_calibration():
    X, rng = np.linspace(0, 1, 4000)[:, None], np.random.default_rng(0)
    y = np.where(X[:, 0] < 0.6, 0, rng.normal(size=4000))
    model = gpuforest.RandomForestRegressor(
        20, min_samples_leaf=50, quantiles=True, random_state=0, device="cpu"
    )
    bands = model.fit(X, y).predict_quantiles(X[2600:], [0.05, 0.95])
    assert_allclose(norm.cdf(bands).mean(axis=0), [0.05, 0.95], atol=0.02)


def test_weights_shift_the_quantiles_and_weightless_rows_are_absent():
    X, y = np.zeros((400, 1)), np.arange(400.0)
    model = gpuforest.RandomForestRegressor(3, quantiles=True, random_state=0, device="cpu")
    model.fit(X, y, np.repeat([0, 1, 3, 0], 100))
    assert_allclose(model.predict_quantiles(X[:1], [0, 0.25, 0.625, 1])[0], [100, 199, 249, 299], atol=1)


def test_blocks_threads_warm_starts_and_files_change_nothing(tmp_path, monkeypatch):
    X, y, *_ = sample = VALUES.sample(0, 500)
    model = VALUES.fit(gpuforest, sample, n_estimators=20, quantiles=True, n_jobs=1)
    expected = model.predict_quantiles(X, LEVELS)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_quantiles(X, LEVELS), expected)
    assert_array_equal(model.predict_quantiles(X[7:8], LEVELS[0]), expected[7:8, 0])

    monkeypatch.setattr(CpuBackend, "block_cells", 3000)
    VALUES.fit(gpuforest, sample, n_estimators=3, quantiles=True, n_jobs=3).save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model", device="cpu")
    model.set_params(n_estimators=20, warm_start=True, n_jobs=3).fit(X, y)
    assert_array_equal(model.predict_quantiles(X, LEVELS), expected)
    with pytest.raises(ValueError, match="change in quantiles"):
        model.set_params(n_estimators=21, quantiles=False).fit(X, y)


def test_quantiles_follow_pruning_that_is_chosen_out_of_bag():
    rng = np.random.default_rng(0)
    X, y, _ = widening(rng, 500, 1)
    model = gpuforest.RandomForestRegressor(10, ccp_alpha="oob", quantiles=True, random_state=0, device="cpu")
    chosen = model.fit(X, y).predict_quantiles(X)
    assert model.ccp_alpha_ > 0
    assert_array_equal(chosen, model.set_params(ccp_alpha=model.ccp_alpha_).fit(X, y).predict_quantiles(X))


def test_more_rows_than_a_block_or_a_pool_holds():
    sample = VALUES.sample(0, 100)
    model = VALUES.fit(gpuforest, sample, quantiles=True, n_jobs=1)
    many = model.predict_quantiles(np.tile(sample.X, (2700, 1)))
    assert_array_equal(many, np.tile(model.predict_quantiles(sample.X), (2700, 1)))


def test_one_row():
    model = gpuforest.RandomForestRegressor(2, quantiles=True, device="cpu").fit([[1.0]], [4.0])
    assert_array_equal(model.predict_quantiles([[0.0]]), [[4, 4, 4]])


@pytest.mark.parametrize("levels", [[], [5, 95], -0.1, [np.nan], "0.5", [[0.5]], None, True], ids=str)
def test_bad_levels_are_refused(levels):
    sample = VALUES.sample(0, 20)
    with pytest.raises(ValueError, match="from 0 to 1"):
        VALUES.fit(gpuforest, sample, quantiles=True).predict_quantiles(sample.X, levels)


def test_quantiles_must_be_switched_on():
    sample = VALUES.sample(0, 20)
    with pytest.raises(ValueError, match="quantiles=True"):
        VALUES.fit(gpuforest, sample).set_params(quantiles=True).predict_quantiles(sample.X)


@pytest.mark.parametrize(
    ("name", "place", "wrong"),
    [
        (NODES, 0, 3),
        (NODES, 1, 77),
        (NODES, -1, 0),
        (NODES, -3, 2**31),
        (RANKS, 5, 200),
        (RANKS, -1, 0),
        (PROBES, 0, 0),
        (PROBES, 0, 10**6),
        (TARGETS, 0, 1e9),
        (TARGETS, -1, np.inf),
        (SHARES, 3, np.nan),
    ],
)
def test_altered_quantile_trees_are_refused(name, place, wrong, tmp_path):
    kind = WEIGHTED_VALUES if name == SHARES else VALUES
    model = kind.fit(gpuforest, kind.sample(0, 200), quantiles=True)
    forest, (values, starts) = model.forest_, model.forest_.attached[name]
    assert find_quantile_error(forest) is find_quantile_error(forest.tree(1)) is None
    short = PerTree(values[:-1], starts.clip(max=len(values) - 1))
    for item in (short, PerTree(values.astype(np.int64), starts)):
        assert find_quantile_error(replace(forest, attached=forest.attached | {name: item}))
    values[place] = wrong
    model.save(tmp_path / "model")
    with pytest.raises(gpuforest.ModelFileError, match="quantiles"):
        gpuforest.load(tmp_path / "model")


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_quantiles():
    import cupy

    sample = VALUES.sample(0, 150)
    expected = VALUES.fit(gpuforest, sample, quantiles=True).predict_quantiles(sample.X)
    on_gpu = sample._replace(X=cupy.asarray(sample.X), y=cupy.asarray(sample.y))
    model = VALUES.fit(gpuforest, on_gpu, quantiles=True, device="cuda")
    assert_array_equal(model.predict_quantiles(on_gpu.X).get(), expected)
