"""The bound ψ is never below a feature's best subset, and FAST skips just the searches that ψ rules out."""

import numpy as np
import pytest
from numba import njit

import gpuforest
from gpuforest_kernels.shared.arithmetic import log2
from gpuforest_kernels.shared.criteria import Entropy, Gini, NodeInfo, SquaredError, group_score
from gpuforest_kernels.shared.node_stats import StatsGroup
from gpuforest_kernels.shared.primitives import pointers, ptr_add
from tests.oracles import tables
from tests.oracles.splits import Node, level_members
from tests.oracles.trees import walk

CRITERIA = {"gini": Gini, "entropy": Entropy, "squared_error": SquaredError}
kinds_with_levels = pytest.mark.parametrize("kind", tables.KINDS_WITH_LEVELS, ids=str)


@njit
def engine_score(criterion, groups, n_labels):
    """Return the sum of the scores of the groups in a matrix's rows."""
    total, info = 0.0, NodeInfo(n_labels, n_labels, 0.0, 0.0, 0, 0, 0, 0, 0)
    for index in range(len(groups)):
        total += group_score(
            criterion, StatsGroup(ptr_add(pointers(groups), index * groups.shape[1]), 1), info
        )
    return total


@pytest.mark.parametrize("criterion", CRITERIA)
def test_psi_is_never_below_the_best_subset(criterion):
    rng, n_tight = np.random.default_rng(0), 0
    for _ in range(300):
        n_rows, n_levels, n_classes = rng.integers([4, 2, 2], [200, 13, 7])
        values = np.r_[0, 1, rng.integers(0, n_levels, n_rows - 2)]
        # Labels that follow the levels closely make the bound tight.
        y = np.where(rng.random(n_rows) < rng.choice([0, 0.5, 1]), values, rng.integers(0, 99, n_rows))
        y, weights = y % n_classes, rng.integers(1, 2 ** rng.integers(1, 30), n_rows).astype(float)
        n_labels, slots = n_classes, np.eye(n_classes)[y]
        if criterion == "squared_error":
            n_labels, slots = 1, np.column_stack([np.ones(n_rows), y])
        levels = level_members(values) @ (slots * weights[:, None])
        scorer, whole = CRITERIA[criterion](()), levels.sum(axis=0, keepdims=True)
        psi = engine_score(scorer, levels, n_labels) - engine_score(scorer, whole, n_labels)

        node, rounding = Node(criterion, y, weights, np.ones(n_rows)), 1e-12 * weights.sum()
        best = node.best_subset_gain(values)
        assert psi >= best - rounding
        assert psi == pytest.approx(node.psi_gain(values), abs=rounding)
        n_tight += psi <= best + rounding
    assert 20 < n_tight < 200


def test_the_engines_logarithm_is_numpys_to_the_last_bits():
    logarithms = njit(lambda values: [log2(value) for value in values])
    rng, powers = np.random.default_rng(0), np.ldexp(1.0, np.arange(-1022, 1024))
    edges = np.outer(np.sqrt([0.5, 1, 2]), 1 + np.arange(-50, 50) * 2.0**-52).ravel()
    values = np.r_[1:5000, 2 ** rng.uniform(0, 53, 20_000), rng.uniform(0.5, 2, 20_000), edges]
    np.testing.assert_array_max_ulp(np.array(logarithms(values)), np.log2(values), maxulp=4)
    np.testing.assert_array_equal(logarithms(powers), np.arange(-1022, 1024))


@kinds_with_levels
def test_a_search_is_skipped_if_and_only_if_its_psi_is_below_the_winner(kind):
    X, y, weights, categorical = sample = kind.sample(0, 500)
    settings = {"max_features": None, "level_penalty": 0, "max_exact_levels": 13, "min_samples_split": 20}
    model = kind.fit(gpuforest, sample, n_estimators=1, bootstrap=False, **settings)
    weights, due, skipped = np.ones(len(X)) if weights is None else weights, 0, 0
    for _, rows, left in walk(model.estimators_[0].tree_, X, np.flatnonzero(weights)):
        if left is not None:
            node = Node(kind.criterion, y[rows], weights[rows], np.ones(len(rows)))
            for values in X[rows][:, categorical].T:
                if len(level_members(values)) > 2:
                    due += 1
                    skipped += node.psi_gain(values) < node.gain(left) - 1e-9 * node.loss
    stats = model.fast_stats_
    assert 0 < skipped < due
    assert (stats["due"], stats["skipped"], stats["exact"]) == (due, skipped, due - skipped)


@pytest.mark.parametrize("level_penalty", [0, 1])
@pytest.mark.parametrize("max_exact_levels", [2, 12])
@kinds_with_levels
def test_fast_saves_work_and_changes_no_tree(kind, max_exact_levels, level_penalty):
    sample = kind.sample(1, 1500, levels=(3, 5, 8, 11, 12, 40))
    settings = {"max_features": 6, "max_exact_levels": max_exact_levels, "level_penalty": level_penalty}
    models = [kind.fit(gpuforest, sample, fast=fast, **settings) for fast in (True, False)]
    on, off = (model.fast_stats_ for model in models)
    assert models[0].fingerprint() == models[1].fingerprint()
    for stats in (on, off):
        assert stats["due"] == off["due"] == stats["skipped"] + stats["exact"] + stats["heuristic"]
    assert off["skipped"] == 0
    assert on["skipped"] > on["due"] / 5
    assert on["subsets_scored"] < off["subsets_scored"]


@pytest.mark.parametrize("n_levels", [3, 6, 7, 12])
def test_without_fast_every_subset_is_scored(n_levels):
    kind = tables.CLASSES_WITH_LEVELS
    sample = kind.sample(0, 500, values=(), levels=(n_levels,))
    stats = kind.fit(gpuforest, sample, n_estimators=1, max_depth=1, fast=False).fast_stats_
    # A search of many levels starts from the cuts of one ordering.
    assert 0 <= stats["subsets_scored"] - (2 ** (n_levels - 1) - 1) < n_levels


@pytest.mark.parametrize(("max_exact_levels", "expected"), [(9, "heuristic"), (10, "exact")])
def test_max_exact_levels_divides_exact_searches_from_heuristic_ones(max_exact_levels, expected):
    for kind, counter in ((tables.CLASSES_WITH_LEVELS, expected), (tables.TWO_CLASSES_WITH_LEVELS, "exact")):
        sample = kind.sample(0, 500, values=(), levels=(10,))
        stats = kind.fit(gpuforest, sample, max_depth=1, max_exact_levels=max_exact_levels).fast_stats_
        assert stats["due"] == stats[counter] == 2


def test_numbers_and_columns_of_two_levels_need_no_search():
    kind = tables.CLASSES_WITH_LEVELS
    assert not any(kind.fit(gpuforest, kind.sample(0, 200, levels=(2, 2), missing=0)).fast_stats_.values())
