"""A table that is streamed gives the forest of one that is held, within the memory that it was allowed."""

import logging
import re
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

import gpuforest
from gpuforest.backends import select_backend
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import BYTES_PER_BLOCK_CELL, DoesNotFit
from gpuforest.engine import memory_plan, trainer
from gpuforest.engine.memory_plan import IN_SCRATCH, ON_DEVICE, ON_HOST
from gpuforest.tree.voting import voting_of
from tests.oracles import tables

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")
gpu, slow = pytest.mark.gpu, pytest.mark.slow

# Each kind compiles the passes once more. Between them, these two have every field of `KernelParams`.
CLASSES, VALUES = tables.WEIGHTED_ENTROPY, tables.WEIGHTED_VALUES
COLUMNS = {"values": (1, 3, 20, 5000), "levels": (2, 3, 11, 300)}


@pytest.fixture
def trainers(monkeypatch):
    """Every `DeviceTrainer` that has been created."""
    begun, begin = [], trainer.DeviceTrainer.__init__

    def watched(self, *arguments):
        begun.append(self)
        begin(self, *arguments)

    monkeypatch.setattr(trainer.DeviceTrainer, "__init__", watched)
    return begun


def outcome(model):
    learned = {name: value for name, value in vars(model).items() if name.startswith(("oob_", "fast_stats"))}
    attached = {name: tuple(item) for name, item in model.forest_.attached.items()}
    return learned | attached | {"fingerprint": model.fingerprint(), "digest": model._state.digest}


@pytest.fixture
def compare(trainers):
    """Calls `fit` as it is, and again with `changes`. Returns the second trainer."""

    def run(fit, **changes):
        np.testing.assert_equal(*(outcome(fit(**more)) for more in ({}, changes)))
        assert trainers[-2].plan.location == ON_DEVICE != trainers[-1].plan.location
        return trainers[-1]

    return run


def fitter(kind, sample, **parameters):
    return lambda **more: kind.fit(gpuforest, sample, **{"max_features": 0.7} | parameters | more)


@pytest.mark.parametrize(("limit", "place"), [(1_300_000, IN_SCRATCH), (2_200_000, ON_HOST)])
@pytest.mark.parametrize("kind", [CLASSES, pytest.param(VALUES, marks=slow)], ids=str)
def test_a_streamed_table_gives_the_same_forest(kind, limit, place, compare):
    # The last block of the bootstrap is short, and row chunks end inside blocks.
    fit = fitter(kind, kind.sample(0, 27_000, **COLUMNS), min_weight_fraction_leaf=1e-4)
    found = compare(fit, memory_limit=limit)
    assert found.plan.location == place
    assert (found.plan.scratch_bytes > 0) == (place == IN_SCRATCH)
    assert found.n_passes > 6


@pytest.mark.parametrize("weighted", [False, True])
def test_a_bootstrap_with_balanced_classes_and_its_votes(weighted, compare):
    sample = CLASSES._replace(weighted=weighted).sample(1, 27_000, **COLUMNS)
    parameters = {"bootstrap": True, "oob_score": True, "class_weight": "balanced_subsample"}
    compare(fitter(CLASSES, sample, n_estimators=3, **parameters), memory_limit=1_300_000)


@pytest.mark.slow
def test_groups_and_their_votes(compare):
    X, y, weights, categorical = VALUES.sample(2, 27_000, **COLUMNS)
    model = gpuforest.RandomForestRegressor(
        3, min_samples_leaf=3, oob_score=True, categorical_features=categorical, random_state=0, device="cpu"
    )
    groups = np.arange(len(y)) % 97
    compare(lambda **more: model.set_params(**more).fit(X, y, weights, groups=groups), memory_limit=1_800_000)


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_depth": 1},
        {"max_depth": 3},
        {"min_impurity_decrease": 0.02},
        {"min_samples_split": 10_000},
        {"max_features": 1},
        {"fast": False, "max_depth": 6},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", [CLASSES, pytest.param(VALUES, marks=slow)], ids=str)
def test_every_way_to_stop_an_upper_node(kind, parameters, compare):
    X, y, weights, categorical = kind.sample(3, 27_000, **COLUMNS)
    y[X[:, 3] > 0.5] = y[0]  # a large node is pure
    compare(fitter(kind, tables.Sample(X, y, weights, categorical), **parameters), memory_limit=1_300_000)


def test_more_features_than_a_feature_batch_on_several_threads(compare):
    sample = CLASSES.sample(4, 90_000, values=(1, 2, 300) * 7, levels=(5,) * 3)
    found = compare(
        fitter(CLASSES, sample, max_features=None, max_depth=7, n_jobs=3), memory_limit=10_000_000
    )
    assert found.plan.streaming_budget(found._sizes).n_threads > 1


@slow
@pytest.mark.parametrize("kind", tables.ALL_KINDS, ids=str)
def test_every_kind_of_job(kind, device, compare):
    fit = fitter(kind, kind.sample(5, 27_000, **COLUMNS), min_samples_split=500, bootstrap=False)
    weighted_limit = 1_300_000 if device == "cpu" else 1_500_000  # a fit on a GPU needs more host memory
    compare(fit, memory_limit=weighted_limit if kind.weighted else 850_000, device=device)


@slow
@pytest.mark.parametrize("criterion", ["chi2", "poisson", "outputs", "linear"])
def test_every_criterion_that_streams(criterion, device, compare):
    X, y, _, categorical = VALUES.sample(6, 40_000, **COLUMNS)
    model, y = {
        "chi2": (gpuforest.RandomForestClassifier(criterion="chi2"), np.digitize(y, [-1, 1])),
        "poisson": (gpuforest.RandomForestRegressor(criterion="poisson"), np.floor(np.exp(y / 2))),
        "outputs": (gpuforest.RandomForestRegressor(), np.column_stack([y, 1e6 + np.sin(y)])),
        "linear": (gpuforest.ModelForest(regressors=[2], split_features=[1, 3, 5, 6, 7]), y),
    }[criterion]
    model.set_params(n_estimators=2, min_samples_split=500, categorical_features=categorical, oob_score=True)
    model.set_params(random_state=0, device="cpu")
    limit = 900_000 if criterion == "chi2" else 2_500_000
    compare(lambda **more: model.set_params(**more).fit(X, y), memory_limit=limit, device=device)


def test_passes_follow_the_upper_depths_and_not_the_nodes_or_the_trees(trainers):
    sample = CLASSES.sample(7, 60_000, values=(5000,) * 3, levels=(3,))

    def count(**parameters):
        model = CLASSES.fit(gpuforest, sample, memory_limit=3_500_000, n_jobs=1, **parameters)
        return trainers[-1].n_passes, len(model.forest_.nodes)

    # Two for each depth that splits, one for the leaves' totals, and perhaps one for a very small node.
    assert count(max_depth=3, n_estimators=1)[0] == 7
    assert count(max_depth=3, n_estimators=4)[0] <= 8
    (n_passes, n_nodes), (n_deep_passes, n_deep_nodes) = (count(min_samples_split=n) for n in (200, 2))
    assert n_deep_nodes > 10 * n_nodes
    assert n_deep_passes <= n_passes + 1 < 50


def test_growing_stays_within_the_limit(trainers):
    sample, limit = CLASSES.sample(8, 200_000, values=(200,) * 28, levels=(3,) * 4), 12_000_000
    model = CLASSES.fit(gpuforest, sample, max_depth=8, n_estimators=1, memory_limit=limit)
    first = trainers[-1]
    with closing(
        trainer.DeviceTrainer(first.table, first._targets, first._tree_params, CpuBackend(2), limit)
    ) as fresh:
        tracemalloc.start()
        [(forest, _)] = fresh.parts(range(1))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert forest.fingerprint() == model.forest_.fingerprint()
    assert peak + fresh._sizes.targets < limit < fresh.plan.table_bytes


def test_the_plan_is_logged_once_with_its_sizes(caplog):
    sample = CLASSES.sample(0, 27_000, **COLUMNS)
    with caplog.at_level(logging.INFO, "gpuforest"):
        for limit in (None, 1_300_000):
            CLASSES.fit(gpuforest, sample, max_depth=1, memory_limit=limit)
    held, streamed = (message for message in caplog.messages if message.startswith("Training on cpu"))
    assert re.search(r"\(432 kB\) stays in its memory.* MB on the host", held)
    assert re.search(r"\(432 kB\) is streamed from a scratch file.* 432 kB of scratch space", streamed)


def test_a_job_that_cannot_fit_stops_before_binning_and_says_what_would_do(monkeypatch):
    sample = CLASSES.sample(0, 27_000, **COLUMNS)
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "BinnedDataset", None)
        with pytest.raises(DoesNotFit, match=r"memory_limit is 100 kB.* table takes 432 kB") as caught:
            CLASSES.fit(gpuforest, sample, max_depth=1, memory_limit=100_000)
    need = float(re.search(r"needs at least ([\d.]+) kB", str(caught.value))[1]) * 1e3
    CLASSES.fit(gpuforest, sample, max_depth=1, memory_limit=int(need * 1.01))
    with pytest.raises(DoesNotFit):
        CLASSES.fit(gpuforest, sample, max_depth=1, memory_limit=int(need * 0.99))


def test_a_criterion_that_cannot_stream_says_so():
    X, y, *_ = VALUES.sample(0, 27_000, **COLUMNS)
    with pytest.raises(DoesNotFit, match=r"memory_limit is 1 MB.*cannot be streamed"):
        gpuforest.RandomForestRegressor(criterion="absolute_error", memory_limit=10**6).fit(X, y)


def test_without_a_limit_what_is_available_decides(monkeypatch, compare):
    sample = CLASSES.sample(0, 200_000, values=(200,) * 7, levels=(3,))

    def fit(free=1 << 40):
        monkeypatch.setattr(CpuBackend, "free_bytes", lambda _: free)
        return CLASSES.fit(gpuforest, sample, max_depth=2)

    compare(fit, free=10_000_000)
    with pytest.raises(DoesNotFit, match=r"but 900 kB is available"):
        fit(1_000_000)


def test_a_wide_table_is_planned_by_its_real_edges(monkeypatch, compare):
    monkeypatch.setattr(memory_plan, "_EDGES_ALLOWANCE", 0)
    few, many = (CLASSES.sample(0, 27_000, values=(n,) * 7, levels=(3,)) for n in (5, 100_000))
    compare(fitter(CLASSES, few, max_depth=2), memory_limit=1_300_000)
    with pytest.raises(DoesNotFit, match="not all rows have been read"):
        CLASSES.fit(gpuforest, many, memory_limit=1_300_000)


@gpu
@pytest.mark.parametrize("kind", [CLASSES, pytest.param(VALUES, marks=slow)], ids=str)
def test_a_gpu_grows_the_cpus_forest_from_a_streamed_table(kind, compare):
    sample = kind.sample(0, 17_000, **COLUMNS)
    parameters = {"bootstrap": True, "oob_score": True, "class_weight": "balanced_subsample"}
    fit = fitter(kind, sample, min_samples_split=600, **parameters if kind.n_classes else {})
    assert compare(fit, memory_limit=1_300_000, device="cuda").n_passes > 4


@pytest.fixture
def small_gpu(monkeypatch):
    """Allows the GPU only so many bytes, and says so unless `surprise`."""
    import cupy

    backend, pool = select_backend("cuda", None), cupy.cuda.MemoryPool()

    def shrink(n_bytes, surprise=False):
        pool.set_limit(n_bytes)
        monkeypatch.setattr(
            backend.hardware, "free_bytes", lambda: n_bytes * (1 + 99 * surprise) - pool.used_bytes()
        )
        for name in ("block_cells", "max_block_cells", "sort_cells"):
            monkeypatch.setattr(backend, name, n_bytes // BYTES_PER_BLOCK_CELL)

    with cupy.cuda.using_allocator(pool.malloc):
        yield shrink


@gpu
def test_a_table_of_four_times_a_gpus_memory(small_gpu, compare):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 200, (262_144, 128), np.uint8).astype(np.float32)
    X[:, :24] = rng.random((len(X), 24))  # their edges would nearly fill the GPU
    X[:, -1] //= 40
    y = (X[:, :24].sum(axis=1) * 3 + X[:, -1]).astype(int) // 4 % 4
    sample = tables.Sample(X, y, None, [127])
    settings = {"bootstrap": True, "max_samples": 0.25, "class_weight": "balanced_subsample"}
    small_gpu(16 << 20)
    fit = fitter(
        CLASSES, sample, n_estimators=1, max_features=4, max_depth=9, min_samples_split=4000, **settings
    )
    found = compare(fit, device="cuda")
    assert found.plan.table_bytes == 4 * (16 << 20)
    assert 2 < found.n_passes <= 2 * 9 + 2


@gpu
@pytest.mark.parametrize(
    "n_bytes", [pytest.param(500_000, marks=slow), 1_500_000], ids=["while binning", "while growing"]
)
def test_a_gpu_with_less_memory_than_it_said_ends_up_streaming(n_bytes, small_gpu, compare, caplog):
    small_gpu(n_bytes, surprise=True)
    fit = fitter(
        CLASSES, CLASSES.sample(0, 17_000, values=(20, 300), levels=(11,)), n_estimators=1, max_depth=2
    )
    with caplog.at_level(logging.INFO, "gpuforest"):
        compare(fit, device="cuda")
    plans = [message for message in caplog.messages if message.startswith("Training on cuda")]
    assert ON_DEVICE in plans[0]
    assert ON_HOST in plans[-1]


@gpu
@pytest.mark.parametrize("n_held", [0, 4])
def test_a_forest_larger_than_the_gpu_gives_the_same_answers(n_held, small_gpu):
    sample = CLASSES.sample(0, 6000, **COLUMNS)
    settings = {"bootstrap": True, "oob_score": True, "class_weight": "balanced_subsample"}
    model = CLASSES.fit(gpuforest, sample, n_estimators=12, **settings)
    forest, X, backend = model.forest_, sample.X[:200], select_backend("cuda", None)
    expected = model.predict_proba(X), model.apply(X)
    small_gpu((forest.nodes.nbytes + forest.records.nbytes) * (2 * n_held + 1) // 16)
    model.set_params(device="cuda")
    with backend.stage("test"):
        assert backend._held_trees(forest).n_trees == n_held
    if not n_held:
        small_gpu(1 << 20)  # for the rows
    np.testing.assert_equal((model.predict_proba(X), model.apply(X)), expected)

    marks, voting = np.random.default_rng(0).integers(0, 2, (12, len(X)), np.uint8), voting_of(forest, False)
    with backend.stage("test"):
        found = backend.vote(forest, voting, np.nan_to_num(X).clip(0), backend.to_device(marks)).get()
    np.testing.assert_equal(found, CpuBackend(1).vote(forest, voting, np.nan_to_num(X).clip(0), marks))
