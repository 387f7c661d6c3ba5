"""Pruning and quantiles for the criteria whose splits carry their own statistics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy

import gpuforest
from gpuforest.criteria.survival import Timeline
from gpuforest.tree.forest import SPLITS
from tests.oracles.families import POOLED, WITH_PASSES, cases, problem
from tests.oracles.trees import count_draws

NAMES = cases([*POOLED, *WITH_PASSES, "chi2"])


def outputs(model, X):
    values = getattr(model, "predict_proba", model.predict)(X)
    return values[:, 1] if getattr(model, "model", None) == "logistic" else values


@pytest.mark.parametrize("name", NAMES)
def test_a_collapsed_split_is_the_leaf_that_would_have_been_grown(name, tmp_path):
    case = problem(name, 0, 300)
    for pruning, stopping in (
        ({"max_leaf_nodes": 2}, {"max_depth": 1}),
        ({"ccp_alpha": 1e9}, {"min_samples_split": 999}),
    ):
        case.fit(**pruning).save(tmp_path / "model")
        pruned, stopped = gpuforest.load(tmp_path / "model").forest_, case.fit(**stopping).forest_
        assert pruned.fingerprint() == stopped.fingerprint()
        assert pruned.attached.keys() == stopped.attached.keys()
        for key, item in pruned.attached.items():
            assert_array_equal(item.values, stopped.attached[key].values)


@pytest.mark.parametrize("name", NAMES)
def test_the_nodes_that_remain_keep_their_statistics(name):
    case = problem(name, 1, 400)
    whole, pruned = (case.fit(max_leaf_nodes=most).estimators_[1].tree_ for most in (None, 6))
    assert whole.n_leaves > pruned.n_leaves == 6
    twins = [(0, 0)]
    for old, new in twins:
        assert_array_equal(pruned.value[new], whole.value[old])
        assert_allclose(pruned.impurity[new], whole.impurity[old], rtol=1e-14)
        assert pruned.n_node_samples[new] == whole.n_node_samples[old]
        if pruned.children_left[new] >= 0:
            twins += [(whole.children_left[old] + side, pruned.children_left[new] + side) for side in (0, 1)]


def held_out_loss(name, case, predictions):
    """Of one tree, for each row."""
    if name == "poisson" or name.startswith("survival"):
        y, exposure = case.y, case.vectors.get("exposure")
        if exposure is None:
            y, timeline = case.y[:, 1], Timeline(case.y)
            exposure = timeline.exposures(timeline.hazards(np.ones(len(y))))
        expected = np.maximum(predictions * exposure, y * 1e-9)
        return 2 * (xlogy(y, y / np.maximum(expected, 1e-300)) - y + expected)
    if name == "chi2":
        return ((predictions - np.eye(4)[case.y]) ** 2).sum(axis=1)
    errors = (predictions - case.y).reshape(len(case.y), -1)
    return abs(errors[:, 0]) if name == "absolute_error" else (errors**2).mean(axis=1)


@pytest.mark.parametrize("name", NAMES)
def test_the_out_of_bag_curve_equals_regrowing(name):
    case = problem(name, 2, 300)
    curve = case.fit(n_estimators=1, ccp_alpha="oob").pruning_curve_
    is_out = count_draws(gpuforest.RandomForestRegressor(1, random_state=0, device="cpu"), 300)[0] == 0
    assert len(curve.ccp_alphas) > 3
    for alpha, loss in zip(curve.ccp_alphas, curve.losses, strict=True):
        model = case.fit(n_estimators=1, ccp_alpha=alpha)
        assert (SPLITS in model.forest_.attached) == (name != "chi2")
        assert_allclose(loss, held_out_loss(name, case, outputs(model, case.X))[is_out].mean(), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linear", "logistic", "survival"])
def test_cross_validation_sizes_a_model_tree(name):
    case = problem(name, 3, 2000)
    settings = case.parameters | {
        "categorical_features": case.categorical,
        "random_state": 0,
        "device": "cpu",
    }
    tree = gpuforest.ModelTree(ccp_alpha="cv", **settings).fit(case.X, case.y)
    assert 1 < tree.get_n_leaves() < tree.pruning_curve_.n_leaves[0] / 2
    same = gpuforest.ModelTree(ccp_alpha=tree.ccp_alpha_, **settings).fit(case.X, case.y)
    assert same.fingerprint() == tree.fingerprint()


def test_quantiles_of_counts():
    case = problem("poisson", 0, 300)
    with pytest.raises(ValueError, match="exposure"):
        case.fit(quantiles=True)
    model = case._replace(vectors={}).fit(
        quantiles=True, max_leaf_nodes=3, n_estimators=1, min_samples_leaf=8
    )
    leaves = model.apply(case.X)[:, 0]
    assert_array_equal(model.predict_quantiles(case.X, 1), [case.y[leaves == leaf].max() for leaf in leaves])


def test_quantiles_of_several_outputs_are_refused():
    with pytest.raises(ValueError, match="one target"):
        problem("outputs", 0, 30).fit(quantiles=True)
