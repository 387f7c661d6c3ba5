"""`groups` in `fit`: the bootstrap draws whole groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest


def forest(n_trees, **parameters):
    return gpuforest.RandomForestRegressor(n_trees, **{"random_state": 0, "device": "cpu"} | parameters)


def draws_of(model, n_rows):
    """For a forest that was fitted to the rows' own numbers, and so has a leaf for each row that it drew."""
    draws = np.zeros((len(model.estimators_), n_rows), int)
    for line, tree in zip(draws, (tree.tree_ for tree in model.estimators_), strict=True):
        leaves = tree.children_left < 0
        line[tree.value[leaves, 0, 0].round().astype(int)] = tree.n_node_samples[leaves]
    return draws


@pytest.mark.parametrize(("max_samples", "mean"), [(None, 1), (0.5, 0.5), (20, 0.25)])
def test_whole_groups_are_in_or_out(max_samples, mean):
    groups, y = np.random.default_rng(0).permutation(np.arange(240) % 80), np.arange(240.0)
    model = forest(60, max_samples=max_samples, oob_score=True).fit(y[:, None], y, groups=groups)
    draws = draws_of(model, 240)
    by_group = draws[:, groups.argsort()].reshape(60, 80, 3)
    assert (by_group == by_group[:, :, :1]).all()
    assert_allclose([draws.mean(), draws.var(), (draws == 0).mean()], [mean, mean, np.exp(-mean)], atol=0.05)
    predictions = np.array([tree.predict(y[:, None]) for tree in model.estimators_])
    assert_allclose(model.oob_prediction_, np.average(predictions, 0, draws == 0))


def test_out_of_bag_scores_are_honest_on_panel_data():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(600), 6)
    traits, luck = rng.normal(size=(600, 3)), rng.normal(size=600)
    X, y = traits[people] + 0.01 * rng.normal(size=(3600, 3)), (traits[:, 0] + luck)[people]
    known, new = people < 300, people >= 300
    by_row = forest(40, oob_score=True).fit(X[known], y[known])
    by_person = forest(40, oob_score=True).fit(X[known], y[known], groups=people[known])
    assert by_row.oob_score_ > by_row.score(X[new], y[new]) + 0.4
    assert abs(by_person.oob_score_ - by_person.score(X[new], y[new])) < 0.12


def test_the_spelling_of_groups_does_not_matter_but_their_members_do():
    groups, y = np.arange(90) % 15, np.arange(90.0)
    model = forest(3, warm_start=True).fit(y[:, None], y, groups=groups)
    names = [f"shop {20 - group}" for group in groups]
    for spelling in (names, pd.Series(names, dtype="category"), -groups * 0.5):
        assert forest(3).fit(y[:, None], y, groups=spelling).fingerprint() == model.fingerprint()
    with pytest.raises(ValueError, match="change in the data"):
        model.set_params(n_estimators=4).fit(y[:, None], y, groups=np.sort(groups))


def test_weights_multiply_a_groups_draws():
    y, weights = np.arange(60.0), np.tile([0.0, 1.0, 3.0], 20)
    model = forest(4).fit(y[:, None], y, weights, groups=np.arange(60) // 3)
    draws = draws_of(model, 60)
    assert not draws[:, ::3].any()
    assert_array_equal(draws[:, 1::3], draws[:, 2::3])
    roots = [tree.tree_.value[0, 0, 0] for tree in model.estimators_]
    assert_allclose(roots, (draws * weights) @ y / (draws @ weights))


def test_a_lone_group_is_in_every_tree():
    y = np.arange(5.0)
    assert draws_of(forest(20).fit(y[:, None], y, groups=np.zeros(5)), 5).all()


@pytest.mark.parametrize(
    ("groups", "parameters", "cause"),
    [
        ([0, 1], {}, "one group for each row"),
        (["a", None, "b"], {}, "missing in 1 rows"),
        ([0, 1, 1], {"bootstrap": False}, "bootstrap=True"),
        ([0, 1, 1], {"max_samples": 3}, "only 2 groups"),
    ],
)
def test_refusals(groups, parameters, cause):
    with pytest.raises(ValueError, match=cause):
        forest(2, **parameters).fit([[0], [1], [2]], [0, 1, 2], groups=groups)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:No tree left out")
def test_a_gpu_draws_the_cpus_groups():
    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(200, 3)), rng.normal(size=200), rng.integers(0, 30, 200)
    cpu, gpu = (forest(4, oob_score=True, device=name).fit(X, y, groups=groups) for name in ("cpu", "cuda"))
    assert gpu.fingerprint() == cpu.fingerprint()
    assert_array_equal(gpu.oob_prediction_, cpu.oob_prediction_)
