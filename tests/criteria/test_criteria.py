"""Each further criterion against brute force, with and without FAST, and on both devices."""

import numpy as np
import pytest

import gpuforest
from tests.oracles.families import POOLED, WITH_PASSES, cases, problem
from tests.oracles.losses import assert_best_splits
from tests.oracles.trees import count_draws
from tests.support.parity import LARGE_NODES, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")
every_criterion = pytest.mark.parametrize("name", cases(POOLED + WITH_PASSES))
EXHAUSTIVE = {"max_features": None, "level_penalty": 0, "max_exact_levels": 13}


def check_splits(task, model, weights, draws):
    limits = model.min_samples_leaf, model.max_depth, task.tolerance
    assert_best_splits(
        model.estimators_[0].tree_, task.X, task.categorical, task.loss(weights), weights, draws, *limits
    )


@pytest.mark.parametrize("seed", range(2))
@every_criterion
def test_splits_are_the_best_of_all_thresholds_and_subsets(name, seed):
    task = problem(name, seed, 240)
    model = task.fit(n_estimators=1, max_depth=2 if "model" in task.parameters else 6, **EXHAUSTIVE)
    draws = count_draws(gpuforest.RandomForestRegressor(1, random_state=0, device="cpu"), 240)[0]
    check_splits(task, model, draws * 1.0, draws)


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(POOLED + WITH_PASSES))
def test_splits_are_the_best_with_weights_and_many_levels(name):
    task, rng = problem(name, 2, 300, values=(3, 5000), levels=(2, 9)), np.random.default_rng(0)
    weights = rng.lognormal(size=300) * (rng.random(300) > 0.05)
    model = task.fit(weights, n_estimators=1, bootstrap=False, max_depth=2, min_samples_leaf=15, **EXHAUSTIVE)
    check_splits(task, model, weights, (weights > 0).astype(int))


@pytest.mark.parametrize("name", cases([*POOLED, *WITH_PASSES, "chi2"]))
def test_fast_skips_searches_and_changes_no_tree(name):
    task = problem(name, 3, 900, values=(3, 300), levels=(3, 5, 9, 20, 70))
    on, off = (task.fit(fast=fast, max_features=0.8, max_depth=5, n_jobs=1 + fast) for fast in (True, False))
    assert on.fingerprint() == off.fingerprint()
    assert on.fast_stats_["skipped"] > off.fast_stats_["skipped"] == 0


def results(task, **parameters):
    model = task.fit(oob_score=True, max_features=0.7, **parameters)
    learned = {name: value for name, value in vars(model).items() if name.startswith(("oob_", "fast_stats"))}
    attached = {name: item.values for name, item in model.forest_.attached.items()}
    return learned | attached | {"fingerprint": model.fingerprint(), "predict": model.predict(task.X)}


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [
        "poisson",
        "linear",
        "chi2",
        *(pytest.param(name, marks=pytest.mark.slow) for name in POOLED[::2] + POOLED[5:]),
    ],
)
def test_cuda_grows_the_cpus_forest(name, monkeypatch):
    from gpuforest.backends.cuda import backend

    task, plan_memory = problem(name, 4, 300, values=(3, 5000), levels=(2, 6, 11, 40)), backend.plan_memory
    expected = results(task)
    assert_same(results(task, device="cuda"), expected)
    monkeypatch.setattr(
        backend, "plan_memory", lambda *given: plan_memory(*given, small_rows=32)._replace(**LARGE_NODES)
    )
    assert_same(results(task, device="cuda"), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", WITH_PASSES)
def test_criteria_that_read_rows_take_the_cpu_and_say_why(name):
    task = problem(name, 0, 100)
    assert task.fit(device="auto", max_depth=1).device_ == "cpu"
    with pytest.raises(ValueError, match="passes over"):
        task.fit(device="cuda")


@pytest.mark.parametrize("name", cases([*POOLED, *WITH_PASSES, "chi2"]))
def test_a_saved_model_predicts_the_same(name, tmp_path):
    task = problem(name, 0, 200)
    model = task.fit(max_depth=4)
    model.save(tmp_path / "model")
    loaded = gpuforest.load(tmp_path / "model", device="cpu")
    np.testing.assert_array_equal(loaded.predict(task.X), model.predict(task.X), strict=True)
    np.testing.assert_array_equal(loaded.estimators_[1].tree_.value, model.estimators_[1].tree_.value)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
