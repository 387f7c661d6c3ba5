"""One forest and the same answers, to the bit, from every device and every way of dividing the work."""

import numpy as np
import pytest

import gpuforest
from gpuforest.backends import select_backend
from gpuforest_kernels import layout
from tests.oracles import tables
from tests.support.parity import LARGE_NODES, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")
gpu = pytest.mark.gpu
common_kinds = pytest.mark.parametrize("kind", tables.COMMON_KINDS, ids=str)


def answers(model, X):
    found = {"predict": model.predict(X), "apply": model.apply(X)}
    if hasattr(model, "voting"):
        found["soft"] = model.predict_proba(X)
        found["hard"] = model.set_params(voting="hard").predict_proba(X)
        model.set_params(voting="soft")
    return found


def results(model, X):
    """Everything that must not depend on how a fit ran. Shuffled cells make rows that training never saw."""
    new = np.random.default_rng(0).permuted(X[:200], axis=0)
    new[::7] += 0.5
    new[::11, ::2] = np.nan
    learned = {name: value for name, value in vars(model).items() if name.startswith(("oob_", "fast_stats"))}
    return learned | {"fingerprint": model.fingerprint()} | answers(model, np.vstack([X[:200], new]))


def compare(kind, sample, changes, **parameters):
    """Fits on one CPU thread, and again with `changes`. Returns the second model."""
    parameters = {"oob_score": parameters.get("bootstrap", not kind.weighted), "n_jobs": 1} | parameters
    models = [kind.fit(gpuforest, sample, **parameters | more) for more in ({}, changes)]
    assert_same(results(models[1], sample.X), results(models[0], sample.X))
    return models[1]


@pytest.fixture
def on_cuda(monkeypatch):
    """Compares CUDA with the CPU, with the plan of memory changed. Keeps the last call's `batches`."""
    from gpuforest.backends.cuda import backend

    plan_memory, grow_batch = backend.plan_memory, backend.grow_batch

    def run(kind, sample, plan=LARGE_NODES, before_batch=lambda trees: None, **parameters):
        def changed_plan(*arguments):
            sizes = {name: plan[name] for name in plan.keys() & {"small_rows"}}
            return plan_memory(*arguments, **sizes)._replace(**plan)

        def watched_batch(device, work, plan, trees):
            run.batches.append((trees, plan))
            before_batch(trees)
            return grow_batch(device, work, plan, trees)

        run.batches = []
        monkeypatch.setattr(backend, "plan_memory", changed_plan)
        monkeypatch.setattr(backend, "grow_batch", watched_batch)
        model = compare(kind, sample, {"device": "cuda"}, **parameters)
        assert model.device_ == "cuda:0"
        return model

    return run


def stored_kinds(model):
    nodes = model.forest_.nodes
    return set(nodes[nodes[:, layout.LINK] < layout.LEAF, layout.TEST] >> layout.KIND_SHIFT)


@pytest.mark.parametrize("n_jobs", [2, 7])
@common_kinds
def test_any_number_of_threads(kind, n_jobs):
    # Enough rows that binning and out-of-bag voting are divided too.
    sample = kind.sample(0, 12_000, values=(3, 256, 10_000))
    compare(kind, sample, {"n_jobs": n_jobs}, n_estimators=5, min_samples_split=50)


@gpu
@pytest.mark.parametrize("plan", [{}, LARGE_NODES], ids=["subtrees", "large nodes"])
@common_kinds
def test_cuda_grows_the_cpus_forest(kind, plan, on_cuda):
    on_cuda(kind, kind.sample(0, 500, values=(3, 20, 5000), levels=(2, 3, 6, 11, 40)), plan, max_features=0.7)


@gpu
@pytest.mark.slow
@pytest.mark.parametrize("kind", tables.ALL_KINDS, ids=str)
def test_cuda_grows_the_cpus_forest_in_every_kind_of_job(kind, on_cuda):
    on_cuda(kind, kind.sample(1, 800, values=(3, 20, 5000), levels=(2, 3, 6, 11, 40)), max_features=0.7)


@gpu
@pytest.mark.parametrize(
    "plan",
    [
        {"batch_trees": 1},
        {"batch_trees": 2, "frontier_nodes": 1, "n_warps": 1},
        {"frontier_nodes": 3, "chunk_rows": 32, "n_warps": 5, "small_rows": 50},
    ],
    ids=["one tree", "one node", "uneven"],
)
@pytest.mark.parametrize("kind", [tables.CLASSES_WITH_LEVELS, tables.WEIGHTED_VALUES], ids=str)
def test_any_size_of_batches_and_steps(kind, plan, on_cuda):
    on_cuda(kind, kind.sample(2, 200), LARGE_NODES | plan, n_estimators=3)
    assert len(on_cuda.batches[0][0]) == plan.get("batch_trees", 3)


@gpu
@pytest.mark.parametrize("kind", tables.KINDS_WITH_LEVELS, ids=str)
def test_fast_on_or_off(kind, on_cuda):
    sample = kind.sample(3, 250, levels=(3, 5, 8, 20))
    on, off = (on_cuda(kind, sample, n_estimators=1, max_features=None, fast=fast) for fast in (True, False))
    assert on.fingerprint() == off.fingerprint()
    assert on.fast_stats_["skipped"] > off.fast_stats_["skipped"] == 0


@gpu
@pytest.mark.parametrize("kind", [tables.CLASSES_WITH_LEVELS, tables.WEIGHTED_VALUES], ids=str)
@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"min_samples_split": 60},
        {"min_samples_leaf": 25},
        {"min_weight_fraction_leaf": 0.06},
        {"min_impurity_decrease": 0.01},
    ],
    ids=lambda limit: next(iter(limit)),
)
def test_limits_on_growth(kind, limit, on_cuda):
    on_cuda(kind, kind.sample(4, 400, levels=(3, 8, 20)), **limit)


@gpu
@pytest.mark.parametrize("kind", [tables.WEIGHTED_CLASSES, tables.WEIGHTED_ENTROPY], ids=str)
def test_balanced_samples_drawn_by_weight_and_voting_hard_out_of_bag(kind, on_cuda):
    settings = {"bootstrap": True, "class_weight": "balanced_subsample", "voting": "hard"}
    on_cuda(kind, kind.sample(5, 300), LARGE_NODES | {"batch_trees": 2}, n_estimators=3, **settings)


@gpu
@pytest.mark.parametrize("weighted", [False, True])
def test_a_bootstrap_over_several_blocks_of_rows(weighted, on_cuda, monkeypatch):
    for name in ("block_cells", "max_block_cells"):
        monkeypatch.setattr(select_backend("cuda", None), name, 1 << 14)
    sample = tables.VALUES._replace(weighted=weighted).sample(6, 20_000, values=(20, 5000))
    on_cuda(tables.VALUES, sample, {}, max_samples=3000, max_depth=3)


@gpu
@pytest.mark.parametrize("max_features", [1, 4, 18, None])
@pytest.mark.parametrize("kind", [tables.CLASSES_WITH_LEVELS, tables.VALUES], ids=str)
def test_several_feature_batches_with_many_constant_features(kind, max_features, on_cuda):
    sample = kind.sample(7, 120, values=(1, 1, 1, 2, 50) * 12, levels=(1, 1, 2, 5) * 4, missing=0.01)
    on_cuda(kind, sample, n_estimators=1, max_features=max_features)


@gpu
@pytest.mark.slow
def test_more_classes_than_shared_memory_holds(on_cuda):
    kind = tables.CLASSES_WITH_LEVELS._replace(n_classes=400)
    model = on_cuda(kind, kind.sample(8, 600, values=(20, 500), levels=(4, 30)), n_estimators=1, max_depth=9)
    assert model.n_classes_ > 200
    assert not on_cuda.batches[0][1].fits_shared_memory


@gpu
@pytest.mark.parametrize("kind", [tables.CLASSES_WITH_LEVELS, tables.WEIGHTED_VALUES], ids=str)
def test_thousands_of_levels(kind, on_cuda):
    sample = kind.sample(9, 6000, values=(20,), levels=(10, 4000))
    model = on_cuda(kind, sample, {}, n_estimators=1, max_depth=7, level_penalty=0, max_features=1)
    assert model.schema_.n_levels.max() > 2000
    assert stored_kinds(model) >= {layout.LEVEL_MASK, layout.LEVEL_BITS, layout.LEVEL_LIST}


@gpu
def test_thresholds_that_need_a_float64_and_targets_of_any_size(on_cuda):
    X, y, *rest = tables.VALUES.sample(10, 300)
    sample = tables.Sample(X * [1e-12, 1e200, 1e-300] + [1, 0, 0], y * 10.0 ** (25 * y.round()), *rest)
    assert layout.WIDE in stored_kinds(on_cuda(tables.VALUES, sample))


@gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_quantile_columns(dtype, on_cuda):
    kind = tables.TWO_CLASSES
    X, *rest = kind.sample(11, 85_000, values=(2_000_000, 20), missing=0.05)
    sample = tables.Sample(X.astype(dtype), *rest)
    assert len(np.unique(sample.X[:, 0])) > 65_536
    model = on_cuda(kind, sample, n_estimators=1, max_samples=400, oob_score=False, warm_start=True)
    # A warm start is refused if any row's rank differs.
    assert len(model.set_params(device="cpu", n_estimators=2).fit(sample.X, sample.y).estimators_) == 2


@gpu
@pytest.mark.parametrize("kind", [tables.CLASSES_WITH_LEVELS, tables.WEIGHTED_VALUES], ids=str)
def test_cupy_input_gives_the_hosts_forest_and_answers_on_the_device(kind):
    import cupy

    host = kind.sample(12, 200)
    arrays = [None if array is None else cupy.asarray(array, order="F") for array in host[:3]]
    model = kind.fit(gpuforest, tables.Sample(*arrays, host.categorical), device="auto", warm_start=True)
    expected = kind.fit(gpuforest, host)
    assert (model.device_, model.fingerprint()) == ("cuda:0", expected.fingerprint())
    found = answers(model, arrays[0])
    assert all(isinstance(answer, cupy.ndarray) for answer in found.values())
    assert_same({name: answer.get() for name, answer in found.items()}, answers(expected, host.X))

    model.set_params(device="cpu", n_estimators=3).fit(*host[:3])
    model.set_params(device="cuda", n_estimators=4).fit(*arrays)
    assert model.fingerprint() == kind.fit(gpuforest, host, n_estimators=4).fingerprint()


@gpu
@pytest.mark.parametrize("kind", [tables.CLASSES_WITH_LEVELS, tables.WEIGHTED_VALUES], ids=str)
def test_a_batch_with_too_small_a_record_buffer_is_grown_again(kind, on_cuda):
    sample = kind.sample(13, 200, levels=(5, 100))
    on_cuda(kind, sample, LARGE_NODES | {"tree_records": 1}, level_penalty=0, min_samples_split=10)
    assert len(on_cuda.batches) > 2


@gpu
def test_a_batch_that_runs_out_of_memory_is_halved(on_cuda):
    import cupy

    def room_for(n_trees):
        def allocate(trees):
            if len(trees) > n_trees:
                raise cupy.cuda.memory.OutOfMemoryError(1, 0)

        return allocate

    kind = tables.CLASSES_WITH_LEVELS
    on_cuda(kind, kind.sample(14, 60), before_batch=room_for(2), n_estimators=7)
    sizes = [len(trees) for trees, _ in on_cuda.batches]
    assert sizes[0] == sum(size for size in sizes if size <= 2) == 7
    with pytest.raises(MemoryError):
        on_cuda(kind, kind.sample(14, 60), before_batch=room_for(0))
