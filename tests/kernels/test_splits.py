"""At every node of a grown tree, the split gains what the best one found by brute force does."""

import numpy as np
import pytest

import gpuforest
from gpuforest import DecisionTreeClassifier, RandomForestRegressor
from tests.oracles import tables
from tests.oracles.splits import Node, buckets_of, ranks_of
from tests.oracles.trees import count_draws, walk

common_kinds = pytest.mark.parametrize("kind", tables.COMMON_KINDS, ids=str)
kinds_with_levels = pytest.mark.parametrize("kind", tables.KINDS_WITH_LEVELS, ids=str)


def grow(kind, sample, **parameters):
    # A column has up to 12 levels and missing values.
    exhaustive = {"max_features": None, "level_penalty": 0, "max_exact_levels": 13}
    return kind.fit(gpuforest, sample, **exhaustive | parameters)


def samples_of(model, sample):
    """Return for each tree how often it drew each row, and each row's total weight."""
    X, y, weights, _ = sample
    if not model.bootstrap:
        weights = np.ones(len(X)) if weights is None else weights
        return [((weights > 0).astype(int), weights)] * model.n_estimators
    twin = RandomForestRegressor(model.n_estimators, random_state=model.seed_, device="cpu")
    samples = count_draws(twin, len(X), weights)
    if getattr(model, "class_weight", None) == "balanced_subsample":
        return [(draws, draws / np.bincount(y, draws)[y]) for draws in samples]
    return [(draws, draws.astype(float)) for draws in samples]


def shortfalls(model, sample, in_buckets=False, level_penalty=0):
    """Return each split's gap to the best one, as a share of its node's loss. Also checks the leaves."""
    X, y, _, categorical = sample
    bins, found = np.apply_along_axis(ranks_of, 0, X), []

    def cost(node, rows, column):
        if column not in categorical:
            return 0
        return level_penalty * node.level_cost(X[rows, column], np.nanmax(bins[:, column]) + 1)

    def best_gain(node, rows, column):
        if column in categorical:
            return node.best_subset_gain(X[rows, column]) - cost(node, rows, column)
        return node.best_threshold_gain(buckets_of(bins[rows, column]) if in_buckets else X[rows, column])

    for estimator, (draws, weights) in zip(model.estimators_, samples_of(model, sample), strict=True):
        tree = estimator.tree_
        limits = model.min_samples_leaf, model.min_weight_fraction_leaf * weights.sum()
        for number, rows, left in walk(tree, X, np.flatnonzero(draws)):
            assert tree.n_node_samples[number] == draws[rows].sum()
            if np.ptp(y[rows]) == 0:
                assert left is None
                continue
            node = Node(model.criterion, y[rows], weights[rows], draws[rows], *limits)
            best = max(best_gain(node, rows, column) for column in range(X.shape[1]))
            if left is None:
                assert best == -np.inf
            else:
                found.append((best - node.gain(left) + cost(node, rows, tree.feature[number])) / node.loss)
    assert len(found) >= 2 * model.n_estimators
    return np.array(found)


def assert_best(model, sample, **options):
    np.testing.assert_allclose(shortfalls(model, sample, **options), 0, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
@common_kinds
def test_splits_are_the_best_of_all_thresholds_and_subsets(kind, seed):
    sample = kind.sample(seed, 400)
    assert_best(grow(kind, sample, random_state=seed, n_estimators=1), sample)


@pytest.mark.slow
@pytest.mark.parametrize("kind", tables.ALL_KINDS, ids=str)
def test_splits_are_the_best_in_every_kind_of_job(kind):
    sample = kind.sample(3, 800, values=(3, 256, 5000))
    assert_best(grow(kind, sample, level_penalty=1), sample, in_buckets=True, level_penalty=1)


@pytest.mark.parametrize("limit", [{"min_samples_leaf": 9}, {"min_weight_fraction_leaf": 0.0171}], ids=str)
@pytest.mark.parametrize("kind", [k for k in tables.COMMON_KINDS if k != tables.WEIGHTED_CLASSES], ids=str)
def test_splits_are_the_best_that_a_limit_on_leaves_allows(kind, limit):
    sample = kind.sample(4, 600)
    assert_best(grow(kind, sample, **limit), sample)


@pytest.mark.parametrize("min_samples_leaf", [2, 20])
@kinds_with_levels
def test_subsets_are_the_best_with_no_numeric_column_to_fall_back_on(kind, min_samples_leaf):
    sample = kind.sample(5, 600, values=(), levels=(7, 9, 12))
    model = grow(kind, sample, min_samples_leaf=min_samples_leaf, n_estimators=1)
    assert_best(model, sample)
    assert model.fast_stats_["heuristic"] == 0


@pytest.mark.parametrize("kind", [tables.WEIGHTED_CLASSES, tables.WEIGHTED_ENTROPY], ids=str)
def test_splits_are_the_best_when_each_sample_is_balanced(kind):
    sample = kind.sample(6, 300)
    assert_best(grow(kind, sample, bootstrap=True, class_weight="balanced_subsample"), sample)


@common_kinds
def test_columns_of_many_values_are_cut_between_the_documented_buckets(kind):
    sample = kind.sample(7, 1200, values=(300, 700, 10_000), levels=(3,))
    model = grow(kind, sample, n_estimators=3, min_weight_fraction_leaf=0.0101)
    assert_best(model, sample, in_buckets=True)
    assert shortfalls(model, sample).max() > 1e-5  # so this table does tell buckets from values


@pytest.mark.parametrize(("n_rows", "is_exact"), [(32, True), (33, False)])
def test_only_a_small_node_tries_a_cut_between_any_two_values(n_rows, is_exact):
    # Rows without weight are in no node, but give the column 1,000 bins: four to a bucket.
    x = np.arange(1000.0)
    weights = np.isin(x, [*range(n_rows - 1), 999])
    tree = DecisionTreeClassifier(device="cpu").fit(x[:, None], x > 9, weights).tree_
    assert tree.threshold[0] in ([9.5] if is_exact else [7.5, 11.5])


@pytest.mark.parametrize("level_penalty", [1, 2.5])
@kinds_with_levels
def test_each_level_beyond_two_costs_the_penalty_times_the_loss_per_row(kind, level_penalty):
    sample = kind.sample(8, 300)
    model = grow(kind, sample, level_penalty=level_penalty, n_estimators=1)
    assert_best(model, sample, level_penalty=level_penalty)
    for other in (0.7 * level_penalty, 1.4 * level_penalty):
        assert shortfalls(model, sample, level_penalty=other).max() > 1e-4


@pytest.mark.parametrize("n_levels", [300, 2000])
def test_a_column_of_many_levels_pays_up_to_four_times_the_penalty(n_levels):
    kind = tables.WEIGHTED_VALUES
    sample = kind.sample(8, 400 + n_levels)
    # Rows without weight add levels to the column, but none to a node.
    sample.X[400:, -1], sample.weights[400:] = np.arange(n_levels), 0
    assert_best(grow(kind, sample, level_penalty=0.2), sample, level_penalty=0.2)


@kinds_with_levels
def test_the_penalty_does_not_stop_a_split(kind):
    sample = kind.sample(9, 200, values=(), levels=(12,))
    plain, penalised = (grow(kind, sample, level_penalty=penalty) for penalty in (0, 1000))
    assert penalised.fingerprint() == plain.fingerprint()


# The worked example in V. Maglaris's lecture "Decision Trees" (National Technical University of Athens,
# 21 May 2024), which credits dataaspirant.com/how-decision-tree-algorithm-works. Rows 1 to 8 are positive.
LECTURE_COLUMNS = {
    "A": [4.8, 5.0, 5.0, 5.2, 5.2, 4.7, 4.8, 5.4, 7.0, 6.4, 6.9, 5.5, 6.5, 5.7, 6.3, 4.9],
    "B": [3.4, 3.0, 3.4, 3.5, 3.4, 3.2, 3.1, 3.4, 3.2, 3.2, 3.1, 2.3, 2.8, 2.8, 3.3, 2.4],
    "C": [1.9, 1.6, 1.6, 1.5, 1.4, 1.6, 1.6, 1.5, 4.7, 4.5, 4.9, 4.0, 4.6, 4.5, 4.7, 3.3],
    "D": [0.2, 0.2, 0.4, 0.2, 0.2, 0.2, 0.2, 0.4, 1.4, 1.5, 1.5, 1.3, 1.5, 1.3, 1.6, 1.0],
}
LECTURE_THRESHOLDS = [5.0, 3.0, 4.2, 1.4]


@pytest.mark.parametrize("as_levels", [False, True])
def test_the_lectures_example_has_its_gini_values(as_levels, device):
    X, y = np.transpose(list(LECTURE_COLUMNS.values())) >= LECTURE_THRESHOLDS, np.arange(16) < 8

    def stump(columns):
        model = DecisionTreeClassifier(max_depth=1, device=device)
        return model.set_params(categorical_features=[0] if as_levels else None).fit(columns * 1.0, y).tree_

    node = Node("gini", y, np.ones(16), np.ones(16))
    for column, gini in zip(X.T, [0.4583, 0.3333, 0.2, 0.2727], strict=True):
        tree = stump(column[:, None])
        assert tree.impurity[1:] @ tree.n_node_samples[1:] / 16 == pytest.approx(gini, abs=5e-5)
        assert (node.loss - node.gain(column)) / 16 == pytest.approx(gini, abs=5e-5)
    assert stump(X).feature[0] == 2
