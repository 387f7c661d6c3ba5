"""Best-first trimming and cost-complexity pruning, against scikit-learn and recounts of the rows."""

import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest.backends.cpu.validation import find_forest_error
from tests.oracles.tables import (
    CLASSES_WITH_LEVELS,
    TWO_CLASSES,
    VALUES,
    WEIGHTED_CLASSES,
    WEIGHTED_ENTROPY,
    WEIGHTED_VALUES,
)
from tests.oracles.trees import walk


@pytest.fixture(params=["DecisionTreeRegressor", "DecisionTreeClassifier"])
def twins(request):
    """Our class and scikit-learn's, and data without ties, on which they grow the same tree."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)).astype(np.float32)
    y, weights = X[:, 0] + X[:, 1] ** 2 + rng.normal(size=200), None
    if request.param == "DecisionTreeClassifier":
        y, weights = np.digitize(y, [0, 1.5]), rng.integers(1, 1 << 20, 200).astype(float)

    def ours(**parameters):
        return getattr(gpuforest, request.param)(device="cpu", random_state=0, **parameters)

    return ours, getattr(sklearn.tree, request.param), (X, y, weights)


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def weakest_links(tree):
    """CART's algorithm, one link at a time. Yields each alpha and the leaves that it leaves."""
    costs = tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]
    left = tree.children_left.copy()

    def measure(node, strengths):
        if left[node] < 0:
            return np.array([costs[node], 1])
        cost, n_leaves = total = measure(left[node], strengths) + measure(left[node] + 1, strengths)
        strengths[node] = (costs[node] - cost) / (n_leaves - 1)
        return total

    while left[0] >= 0:
        measure(0, strengths := {})
        left[weakest := min(strengths, key=strengths.get)] = -1
        yield strengths[weakest], measure(0, {})[1]


def test_the_path_is_scikit_learns(twins):
    ours, theirs, data = twins
    model = ours(ccp_alpha=0.5)
    path, expected = model.cost_complexity_pruning_path(*data), theirs().cost_complexity_pruning_path(*data)
    assert len(path.ccp_alphas) > 20
    assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    assert_allclose(path.impurities, expected.impurities, atol=1e-12)
    assert not hasattr(model, "ccp_alpha_")


def test_each_alpha_of_the_path_gives_its_subtree(twins):
    ours, theirs, data = twins
    path = ours().cost_complexity_pruning_path(*data)
    for alpha, n_leaves in list(zip(path.ccp_alphas, path.n_leaves, strict=True))[::-4]:
        model, expected = ours(ccp_alpha=alpha).fit(*data), theirs(ccp_alpha=alpha + 1e-13).fit(*data)
        assert (model.get_n_leaves(), model.ccp_alpha_) == (n_leaves, alpha)
        assert_allclose(outputs(model, data[0]), outputs(expected, data[0]), atol=1e-12)


@pytest.mark.parametrize(("n_leaves", "alpha"), [(2, 0), (3, 0), (17, 0), (40, 0.01), (10**12, 0)])
def test_max_leaf_nodes_gives_scikit_learns_best_first_tree(twins, n_leaves, alpha):
    ours, theirs, data = twins
    model = ours(max_leaf_nodes=n_leaves, ccp_alpha=alpha).fit(*data)
    expected = theirs(max_leaf_nodes=min(n_leaves, 1000), ccp_alpha=alpha).fit(*data)
    assert model.get_n_leaves() == expected.get_n_leaves()
    assert_allclose(outputs(model, data[0]), outputs(expected, data[0]), atol=1e-12)


def test_tied_links_go_together():
    sample = CLASSES_WITH_LEVELS.sample(0, 120)
    whole = CLASSES_WITH_LEVELS.fit(gpuforest, sample, n_estimators=1)
    steps = np.array(list(weakest_links(whole.estimators_[0].tree_)))
    assert (np.diff(steps[:, 0]) < 1e-12).sum() > 2
    for alpha in steps[:, 0]:
        pruned = CLASSES_WITH_LEVELS.fit(gpuforest, sample, n_estimators=1, ccp_alpha=alpha)
        assert pruned.estimators_[0].get_n_leaves() == steps[steps[:, 0] < alpha + 1e-12, 1].min()


@pytest.mark.parametrize("kind", [CLASSES_WITH_LEVELS, WEIGHTED_ENTROPY, WEIGHTED_VALUES], ids=str)
@pytest.mark.parametrize("pruning", [{"max_leaf_nodes": 25}, {"ccp_alpha": 0.006}], ids=str)
def test_every_node_of_a_pruned_tree_equals_a_recount(kind, pruning):
    X, y, weights, _ = sample = kind.sample(1, 600, levels=(3, 40, 300))
    whole, model = (kind.fit(gpuforest, sample, bootstrap=False, **more) for more in ({}, pruning))
    assert 20 < len(model.forest_.nodes) < len(whole.forest_.nodes)
    assert find_forest_error(model.forest_, model.schema_.n_levels) is None
    weights = np.ones(len(y)) if weights is None else weights
    tree = model.estimators_[1].tree_
    for node, rows, _ in walk(tree, X, np.flatnonzero(weights)):
        values = np.eye(kind.n_classes)[y[rows]] if kind.n_classes else y[rows, None]
        assert tree.n_node_samples[node] == len(rows)
        assert_allclose(tree.weighted_n_node_samples[node], weights[rows].sum(), rtol=1e-6)
        assert_allclose(tree.value[node, 0], np.average(values, 0, weights[rows]), atol=1e-6)


@pytest.mark.parametrize("kind", [CLASSES_WITH_LEVELS, WEIGHTED_CLASSES], ids=str)
def test_a_collapsed_node_has_the_words_of_a_grown_leaf(kind):
    sample = kind.sample(2, 300)
    root = kind.fit(gpuforest, sample, min_samples_split=1000)
    assert kind.fit(gpuforest, sample, ccp_alpha=10).fingerprint() == root.fingerprint()


def test_a_forests_path_averages_its_trees():
    X, y, *_ = VALUES.sample(0, 60)
    forest = gpuforest.RandomForestRegressor(3, random_state=0, device="cpu")
    path = forest.cost_complexity_pruning_path(X, y)
    for step in (0, 30, -1):
        trees = [
            tree.tree_ for tree in forest.set_params(ccp_alpha=path.ccp_alphas[step]).fit(X, y).estimators_
        ]
        costs = [(t.impurity * t.n_node_samples)[t.children_left < 0].sum() / 60 for t in trees]
        assert_allclose(path.n_leaves[step], np.mean([tree.n_leaves for tree in trees]))
        assert_allclose(path.impurities[step], np.mean(costs), atol=1e-12)


@pytest.mark.parametrize("outlier", [1e12, 1e200])
def test_an_outlier_does_not_blur_the_other_gains(outlier):
    X, y = np.arange(101.0)[:, None], np.append(np.repeat([0.0, 1.0], 50) + np.tile([0, 0.01], 50), outlier)
    model = gpuforest.DecisionTreeRegressor(ccp_alpha=0.01, device="cpu").fit(X, y)
    assert_allclose(model.tree_.value[model.apply([[10], [70], [100]]), 0, 0], [0.005, 1.005, outlier])


@pytest.mark.parametrize("pruning", [{"max_leaf_nodes": 9}, {"ccp_alpha": 0.004}], ids=str)
def test_a_warm_start_equals_one_fit_and_refuses_other_pruning(pruning, tmp_path):
    sample = TWO_CLASSES.sample(0, 300)
    TWO_CLASSES.fit(gpuforest, sample, n_estimators=3, n_jobs=1, **pruning).save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model", device="cpu").set_params(warm_start=True, n_estimators=7)
    expected = TWO_CLASSES.fit(gpuforest, sample, n_estimators=7, n_jobs=3, **pruning)
    assert model.fit(sample.X, sample.y).fingerprint() == expected.fingerprint()
    ((name, value),) = pruning.items()
    with pytest.raises(ValueError, match=f"change in {name}"):
        model.set_params(n_estimators=8, **{name: 2 * value}).fit(sample.X, sample.y)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (gpuforest.DecisionTreeClassifier(ccp_alpha="oob"), "'oob' a forest"),
        (gpuforest.RandomForestClassifier(ccp_alpha="cv"), "'cv' prunes a tree"),
        (gpuforest.RandomForestClassifier(ccp_alpha="oob", bootstrap=False), "bootstrap"),
        (gpuforest.RandomForestClassifier(ccp_alpha="oob", warm_start=True), "warm_start"),
    ],
)
def test_wrong_pairings_are_refused_before_the_data_is_read(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(None, None)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "pruning", [{"max_leaf_nodes": 9, "ccp_alpha": 0.005}, {"ccp_alpha": "oob"}], ids=str
)
def test_a_gpu_prunes_as_the_cpu_does(pruning):
    import cupy

    sample = TWO_CLASSES.sample(0, 200)
    expected = TWO_CLASSES.fit(gpuforest, sample, n_estimators=5, **pruning)
    on_gpu = sample._replace(X=cupy.asarray(sample.X), y=cupy.asarray(sample.y))
    model = TWO_CLASSES.fit(gpuforest, on_gpu, n_estimators=5, device="cuda", **pruning)
    assert model.fingerprint() == expected.fingerprint()
    if pruning["ccp_alpha"] == "oob":
        assert_array_equal(model.pruning_curve_.losses, expected.pruning_curve_.losses)
