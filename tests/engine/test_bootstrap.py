"""Rows and features are drawn with the right odds, and out-of-bag results follow the draws."""

import numpy as np
import pytest
from numba import njit
from scipy import stats

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK, feature_at, order_length
from tests.oracles import tables
from tests.oracles.trees import count_draws

# The last block is short.
N_ROWS = 3 * SAMPLE_BLOCK + 1000
WIDTHS = [2, 3, 4, 5, 8, 9, 13, 16, 17, 32, 54]


def draws_of(n_trees, n_rows, weights=None, random_state=0, **parameters):
    forest = RandomForestRegressor(n_trees, random_state=random_state, device="cpu", **parameters)
    return count_draws(forest, n_rows, weights)


def assert_fits(counts, odds):
    """Neither further from the odds than chance allows, nor closer."""
    assert 1e-4 < stats.chisquare(counts, odds * counts.sum() / odds.sum()).pvalue < 1 - 1e-4


@pytest.mark.parametrize("n_rows", [1, 50, SAMPLE_BLOCK, SAMPLE_BLOCK + 1, N_ROWS])
@pytest.mark.parametrize("max_samples", [None, 1, 777, 40_000])
def test_each_tree_makes_exactly_its_number_of_draws(n_rows, max_samples):
    assert list(draws_of(2, n_rows, max_samples=max_samples).sum(axis=1)) == [max_samples or n_rows] * 2


@pytest.mark.parametrize("weighted", [False, True])
def test_rows_are_drawn_in_step_with_their_weights(weighted):
    blocks, odds = np.arange(N_ROWS) // SAMPLE_BLOCK, np.ones(N_ROWS)
    if weighted:
        odds = np.random.default_rng(0).choice([0, 0.5, 1, 1.7], N_ROWS) * np.array([1, 0, 2.5, 4])[blocks]
    draws = draws_of(20, N_ROWS, odds if weighted else None)
    assert not draws[:, odds == 0].any()
    assert_fits(draws.sum(axis=0)[odds > 0], odds[odds > 0])
    # Each tree's share of each block varies as it would if every draw picked from all rows.
    by_block, block_odds = np.array([np.bincount(blocks, line) for line in draws]), np.bincount(blocks, odds)
    used = block_odds > 0
    statistics = stats.chisquare(by_block[:, used], N_ROWS * block_odds[used] / odds.sum(), axis=1).statistic
    assert 1e-4 < stats.chi2.sf(statistics.sum(), len(draws) * (used.sum() - 1)) < 1 - 1e-4


def test_draws_are_independent_across_rows_blocks_and_trees():
    draws = draws_of(6, N_ROWS)
    assert_fits(np.bincount(np.minimum(draws, 5).ravel()), np.diff(stats.poisson.cdf([*range(-1, 5), 99], 1)))
    runs = draws[:, : 3 * SAMPLE_BLOCK].reshape(-1, SAMPLE_BLOCK)
    correlations = np.corrcoef([*runs[:, 1:], *runs[:, :-1]])
    assert np.abs(correlations[np.triu_indices(len(correlations), 1)]).max() < 5 / np.sqrt(SAMPLE_BLOCK)


def test_a_tiny_weight_beside_huge_ones_still_counts_without_a_bootstrap():
    assert draws_of(1, 4, np.array([1e30, 1e-30, 0, 1]), bootstrap=False).tolist() == [[1, 1, 0, 1]]


@pytest.mark.filterwarnings("ignore:No tree left out")
@pytest.mark.parametrize("voting", ["soft", "hard", None])
@pytest.mark.parametrize("weighted", [False, True])
def test_out_of_bag_results_equal_a_recount(voting, weighted, monkeypatch):
    monkeypatch.setattr(CpuBackend, "block_cells", 1 << 15)
    kind, settings = (tables.CLASSES_WITH_LEVELS, {"voting": voting}) if voting else (tables.VALUES, {})
    sample = kind._replace(weighted=weighted).sample(0, N_ROWS)
    model = kind.fit(gpuforest, sample, n_estimators=5, max_depth=6, oob_score=True, **settings)
    method = "predict_proba" if voting else "predict"
    answers = np.array([getattr(tree, method)(sample.X) for tree in model.estimators_]).reshape(5, N_ROWS, -1)
    if voting == "hard":
        answers = np.eye(kind.n_classes)[answers.argmax(axis=2)]
    left_out = (draws_of(5, N_ROWS, sample.weights) == 0)[..., None]
    with np.errstate(invalid="ignore"):
        expected = (answers * left_out).sum(axis=0) / left_out.sum(axis=0)
    found = model.oob_decision_function_ if voting else model.oob_prediction_[:, None]
    assert np.isnan(expected).any()
    np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_neighbouring_seeds_share_no_trees(bootstrap):
    sample, seeds = tables.VALUES.sample(0, 100), [*range(8), 2**32, 2**32 + 1, 2**63, 2**64 - 1]
    settings = {"n_estimators": 12, "max_features": 1, "bootstrap": bootstrap}
    forests = [tables.VALUES.fit(gpuforest, sample, random_state=seed, **settings) for seed in seeds]
    assert len({tree.fingerprint() for forest in forests for tree in forest.estimators_}) == 12 * len(seeds)


@njit
def _fill_places(keys, n_features):
    places = np.empty((len(keys), order_length(n_features)), np.int32)
    for node in range(len(keys)):
        for place in range(places.shape[1]):
            places[node, place] = feature_at(keys[node], n_features, place)
    return places


def feature_orders(n_nodes, n_features):
    places = _fill_places(np.random.default_rng(0).integers(-(2**63), 2**63, n_nodes), n_features)
    return places[places >= 0].reshape(n_nodes, n_features)


def error_in_pairs(orders, n_features):
    """The root mean square relative error in the odds of each pair of features coming first."""
    low, high = np.sort(orders[:, :2], axis=1).T
    counts = np.bincount(low * n_features + high, minlength=n_features**2).reshape(n_features, -1)
    counts = counts[np.triu_indices(n_features, 1)]
    # Sampling alone adds the degrees of freedom to chi-square.
    return np.sqrt(max(stats.chisquare(counts).statistic - (len(counts) - 1), 0) / len(orders))


@pytest.mark.parametrize("n_features", [1, *WIDTHS, 1000, 4097])
def test_a_nodes_order_of_features_is_a_permutation(n_features):
    assert (np.sort(feature_orders(200, n_features)) == np.arange(n_features)).all()


@pytest.mark.parametrize("n_features", WIDTHS)
def test_each_feature_is_as_likely_first_and_each_pair_nearly_so(n_features):
    orders = feature_orders(100_000, n_features)
    assert_fits(np.bincount(orders[:, 0]), np.ones(n_features))
    assert error_in_pairs(orders, n_features) < 0.1


@pytest.mark.parametrize("n_features", WIDTHS[3:])
def test_features_that_vary_are_drawn_nearly_evenly_from_among_constant_ones(n_features):
    orders, everything = feature_orders(50_000, n_features), np.arange(n_features)
    scattered = np.sort(np.random.default_rng(0).permutation(n_features)[: max(n_features // 4, 3)])
    for varying in (everything[:3], everything[::2], np.r_[: n_features // 2, n_features - 1], scattered):
        turns = np.searchsorted(varying, orders[np.isin(orders, varying)]).reshape(len(orders), -1)
        np.testing.assert_allclose(np.bincount(turns[:, 0]) * len(varying) / len(turns), 1, atol=0.1)
        assert error_in_pairs(turns, len(varying)) < 0.1


def test_each_node_of_a_forest_draws_its_own_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 12)) * (np.arange(12) % 3 == 0)
    model = RandomForestClassifier(200, max_features=1, max_depth=4, random_state=0, device="cpu")
    counts = np.zeros((4, 4))
    for estimator in model.fit(X, rng.integers(0, 2, 200)).estimators_:
        tree = estimator.tree_
        for children in (tree.children_left, tree.children_right):
            both_split = (children >= 0) & (tree.feature[children] >= 0)
            np.add.at(counts, (tree.feature[both_split] // 3, tree.feature[children[both_split]] // 3), 1)
    assert stats.chi2_contingency(counts).pvalue > 1e-4
