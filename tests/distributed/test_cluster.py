"""Dask clusters of real worker processes give what one CPU gives."""

import itertools
import logging
import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.backends import count_gpus, select_backend
from gpuforest.backends.interface import DoesNotFit
from gpuforest.cli import main
from gpuforest.data.generated import higgs_shaped, mixed_table
from gpuforest.data.schema import Schema
from gpuforest.distributed import on_cluster
from gpuforest.engine import prediction
from gpuforest.estimators.access import fit_spec
from gpuforest.fit.driver import Fit
from gpuforest.tree.forest import join
from tests.oracles import tables

pd = pytest.importorskip("pandas")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")
PATIENCE = 60


def start_cluster(n_workers, folder):
    return distributed.LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=folder,
        silence_logs="CRITICAL",
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(2, tmp_path_factory.mktemp("workers")) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, PATIENCE)
        yield client


def forest(n_trees=6, kind=RandomForestClassifier, **parameters):
    return kind(n_trees, **{"oob_score": True, "random_state": 5, "device": "cpu"} | parameters)


def in_partitions(frame, *cuts):
    """Each with a dictionary of just its own regions, in the order in which it meets them."""
    pieces = [frame.iloc[start:stop] for start, stop in zip((0, *cuts), (*cuts, None), strict=True)]
    pieces = [
        piece.assign(region=pd.Categorical(piece.region, piece.region.dropna().unique())) for piece in pieces
    ]
    meta = dd.utils.clear_known_categories(pieces[0].iloc[:0])
    return dd.from_map(lambda number: pieces[number], range(len(pieces)), meta=meta, enforce_metadata=False)


def begin_fit(frame):
    return Fit(fit_spec(forest()), frame, {"y": "target", "sample_weight": None})


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def holdings(client):
    """The binned tables on the workers, and the tasks on the scheduler."""

    def count_tables():
        from gpuforest.distributed.worker_state import states

        return len(states)

    n_tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return sum(client.run(count_tables).values()), n_tasks


def assert_same_fit(model, expected):
    assert model.fingerprint() == expected.fingerprint()
    assert (model.schema_, model._state.digest) == (expected.schema_, expected._state.digest)
    assert (model.oob_score_, model.fast_stats_) == (expected.oob_score_, expected.fast_stats_)
    name = "oob_decision_function_" if hasattr(expected, "classes_") else "oob_prediction_"
    np.testing.assert_array_equal(getattr(model, name), getattr(expected, name))


@pytest.fixture(scope="module")
def customers():
    """Sorted by class."""
    return mixed_table(1500).to_pandas().sort_values("target", ignore_index=True)


@pytest.fixture(scope="module")
def expected(customers):
    return forest().fit(customers.drop(columns="target"), customers.target)


@pytest.mark.parametrize("y_as", ["name", "series", "other partitions", "local"])
def test_shards_sorted_by_class_with_their_own_dictionaries_and_one_empty(client, customers, expected, y_as):
    frame = in_partitions(customers, 3, 400, 400, 401)
    X = frame if y_as == "name" else frame.drop(columns="target")
    y = {
        "name": "target",
        "series": frame.target,
        "other partitions": dd.from_pandas(customers.target, npartitions=3),
        "local": customers.target,
    }[y_as]
    model = forest().fit(X, y)
    assert_same_fit(model, expected)
    assert (model.device_, model.target_name_) == ("dask (cpu)", "target")
    assert model.classes_.tolist() == expected.classes_.tolist()


def test_an_array_of_unknown_chunks_with_weights_and_sampled_edges(client):
    X, y = higgs_shaped(90_000)
    X, y = X[:, :3], X[:, 3].astype(np.float64)
    weights, is_kept = np.abs(y) + 0.1, np.arange(len(X)) % 10 > 0
    is_kept[9_000:18_000] = False
    lazy_X, lazy_y, lazy_weights, lazy_is_kept = (
        da.from_array(array, (9_000, 2)[: array.ndim]) for array in (X, y, weights, is_kept)
    )
    model, expected = (forest(3, RandomForestRegressor, max_depth=5) for _ in range(2))
    expected.fit(X[is_kept], y[is_kept], weights[is_kept])
    model.fit(lazy_X[lazy_is_kept], lazy_y[lazy_is_kept], lazy_weights[lazy_is_kept])
    assert_same_fit(model, expected)
    predicted = model.predict(lazy_X[lazy_is_kept])
    assert isinstance(predicted, da.Array)
    np.testing.assert_array_equal(predicted.compute(), expected.predict(X[is_kept]))


def test_workers_without_memory_for_the_table_stream_it_from_scratch(client, tmp_path, caplog):
    def count_scratch_files():
        links = (Path("/proc/self/fd", name) for name in os.listdir("/proc/self/fd"))
        return sum(link.exists() and link.readlink().is_relative_to(tmp_path) for link in links)

    kind = tables.WEIGHTED_ENTROPY
    sample = kind.sample(0, 27_000, values=(1, 3, 20, 5000), levels=(2, 3, 11, 300))
    expected, lazy = kind.fit(gpuforest, sample), sample._replace(X=da.from_array(sample.X, (10_000, -1)))
    with caplog.at_level(logging.INFO, "gpuforest"):
        model = kind.fit(gpuforest, lazy, memory_limit=1_300_000, scratch_dir=tmp_path)
    assert "is streamed from a scratch file" in caplog.text
    assert (model.fingerprint(), model._state.digest) == (expected.fingerprint(), expected._state.digest)
    with pytest.raises(DoesNotFit, match="memory_limit is 100 kB"):
        kind.fit(gpuforest, lazy, memory_limit=100_000)
    eventually(lambda: holdings(client) == (0, 0))
    assert not list(tmp_path.iterdir())
    if sys.platform == "linux":
        assert not any(client.run(count_scratch_files).values())


def test_features_and_labels_share_a_shuffle(client):
    flags = np.random.default_rng(0).integers(2, size=400)
    frame = dd.from_pandas(pd.DataFrame({"flag": flags, "key": np.arange(400), "y": flags}), npartitions=4)
    frame = frame.map_partitions(lambda part: part.sample(frac=1)).shuffle("key")
    assert forest(2).fit(frame[["flag"]], frame.y).oob_score_ == 1


def test_predictions_are_lazy_and_keep_the_index(client, customers, expected):
    local = customers.drop(columns="target").set_axis(np.arange(len(customers)) * 2)
    X = in_partitions(local, 700, 700)
    shares = pd.DataFrame(expected.predict_proba(local), local.index, expected.classes_)
    pd.testing.assert_frame_equal(expected.predict_proba(X).compute(), shares)
    assert X.assign(plan=expected.predict(X)).compute().plan.tolist() == expected.predict(local).tolist()
    np.testing.assert_array_equal(expected.apply(X).compute(), expected.apply(local))

    unreadable = expected.predict(X.map_partitions(lambda part: 1 / 0, meta=X._meta))
    with pytest.raises(ZeroDivisionError):
        unreadable.compute()


def test_the_model_is_sent_once_for_all_partitions(client, customers, expected, monkeypatch):
    sent, get_state = [], RandomForestClassifier.__getstate__
    monkeypatch.setattr(
        RandomForestClassifier, "__getstate__", lambda self: sent.append(1) or get_state(self)
    )
    predicted = expected.predict(in_partitions(customers, *range(100, 1500, 100)))
    assert len(predicted.compute()) == len(predicted.compute()) == len(customers)
    assert len(sent) == 1


def test_the_client_reads_any_block_of_the_table(client, customers, expected):
    whole = expected.schema_.encode(customers).block(0, len(customers))
    with closing(begin_fit(in_partitions(customers, 3, 400, 400))) as fit:
        for start, stop in ((0, 1500), (3, 400), (2, 4), (399, 401), (1499, 1500)):
            np.testing.assert_array_equal(fit.table.block(start, stop), whole[start:stop])


def test_weights_groups_and_exposure_are_columns_too(client):
    rng = np.random.default_rng(0)
    local = pd.DataFrame(
        {"x": rng.normal(size=300), "years": rng.uniform(0.5, 2, 300), "home": np.arange(300) // 3}
    )
    local["region"] = pd.Categorical(rng.choice(list("NS"), 300))
    local["claims"] = rng.poisson(np.exp(local.x) * local.years)
    frame = dd.from_pandas(local, npartitions=3)
    model, expected = (forest(4, RandomForestRegressor, criterion="poisson") for _ in range(2))
    expected.fit(local[["x", "region"]], local.claims, groups=local.home, exposure=local.years)
    assert_same_fit(model.fit(frame, "claims", groups="home", exposure="years"), expected)

    counts = expected.predict(local[["x", "region"]], local.years)
    for exposure in (frame.years, local.years.to_numpy(), da.from_array(local.years.to_numpy(), 70)):
        np.testing.assert_array_equal(model.predict(frame[["x", "region"]], exposure).compute(), counts)
    with pytest.raises(ValueError, match=r"exposure.shape == \(3,\)"):
        model.predict(frame[["x", "region"]], [1, 2, 3])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_workers_read_files_for_python_and_for_the_command_line(
    cluster, customers, tmp_path, monkeypatch, capsys, suffix
):
    from gpuforest.distributed import files

    monkeypatch.setattr(files, "_MAX_CELLS", 12 * 500)
    (folder := tmp_path / "table").mkdir()
    for number, rows in enumerate((slice(3), slice(0), slice(3, None))):
        part = customers[rows].assign(id=customers.index[rows])
        getattr(part, f"to_{suffix}")(folder / f"part-{number}.{suffix}", index=False)
    model, here, there = (str(tmp_path / name) for name in ("model.gf", "here.csv", "there.csv"))
    table = gpuforest.Files(folder, drop=["id"])
    expected = forest().fit(table, "target")
    shares = expected.predict_proba(table)
    expected.save(model)
    predict = ["predict", model, str(folder), "--keep", "id", "--probabilities", "--device", "cpu", "--out"]
    assert main([*predict, here]) == 0

    monkeypatch.setattr(Schema, "encode_batch", None)  # in this process only
    with on_cluster(cluster.scheduler_address):
        assert_same_fit(forest().fit(table, "target"), expected)
        np.testing.assert_array_equal(expected.predict_proba(table), shares)
    monkeypatch.setattr(prediction, "predict", None)
    options = ["--target=target", "--ignore=id", "--n-estimators=6", "--random-state=5", "--device=cpu"]
    assert (
        main(["train", str(folder), "--out", model, *options, "--scheduler", cluster.scheduler_address]) == 0
    )
    assert "on dask (cpu)" in capsys.readouterr().out
    assert gpuforest.load(model).fingerprint() == expected.fingerprint()
    assert main([*predict, there, "--scheduler", cluster.scheduler_address]) == 0
    assert Path(there).read_text() == Path(here).read_text()


def test_bad_input_is_named_and_leaves_nothing_on_the_cluster(client, customers):
    frame = in_partitions(customers, 700)
    for X, y, parameters, message in [
        (frame, "plan", {}, "no column 'plan'"),
        (frame[frame.age < 0], "target", {}, "X has no rows"),
        (frame.age, frame.target, {}, "DataFrame or a 2D Dask array"),
        (frame, customers.target[1:], {}, "1500 in X, 1499 in y"),
        (frame, "target", {"device": ["cuda:0", "cuda:1"]}, "each worker uses its own GPU"),
    ]:
        with pytest.raises(ValueError, match=message):
            forest(**parameters).fit(X, y)
    eventually(lambda: holdings(client) == (0, 0))


def test_without_a_client_the_error_says_how_to_start_one(customers, expected):
    frame = in_partitions(customers, 700)
    for call in (lambda: forest().fit(frame, "target"), lambda: expected.predict(frame)):
        with pytest.raises(ValueError, match=r"no distributed\.Client.* Client\("):
            call()


def test_workers_let_go_when_a_fit_ends_or_fails_or_its_client_leaves(client, cluster, customers):
    frame = in_partitions(customers, 700)
    forest().fit(frame, "target")
    eventually(lambda: holdings(client) == (0, 0))

    with pytest.raises(ZeroDivisionError) as kept_traceback:
        forest(oob_score=lambda *_: 1 / 0).fit(frame, "target")
    eventually(lambda: holdings(client) == (0, 0))
    del kept_traceback

    with distributed.Client(cluster):
        unclosed = begin_fit(frame)
        eventually(lambda: holdings(client)[0] == 2)
    eventually(lambda: holdings(client) == (0, 0))
    unclosed.close()


def test_trees_come_in_any_ranges_even_after_one_was_abandoned(client, customers, expected):
    with closing(begin_fit(in_partitions(customers, 700))) as fit:
        with closing(fit.parts(range(1000))) as abandoned:
            next(abandoned)
        halves = [join([part for part, _ in fit.parts(trees)]) for trees in (range(2), range(2, 6))]
        votes = fit.trainer.out_of_bag(halves[0], False).plus(fit.trainer.out_of_bag(halves[1], False, 2))
    assert join(halves).fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(votes.average(expected.forest_), expected.oob_decision_function_)


def test_a_partition_that_comes_back_in_another_order_stops_the_fit(client, customers):
    with closing(begin_fit(in_partitions(customers, 700))) as fit:
        fit.table._values[1] = client.submit(np.flipud, fit.table._values[1])
        with pytest.raises(RuntimeError, match=r"starts at row 700 .* another order"):
            fit.table.block(0, 1500)


def test_a_fit_that_kills_every_new_worker_gives_up(monkeypatch):
    from gpuforest.distributed import worker_pool

    class Doomed:
        is_lost, error, min_trees = True, None, 0

        def __init__(self, *_):
            started.append(self)

        def dismiss(self):
            pass

    monkeypatch.setattr(worker_pool, "RemoteWorker", Doomed)
    monkeypatch.setattr(worker_pool, "_UPDATE_SECONDS", 0)
    started, workers = [], worker_pool.WorkerPool(SimpleNamespace(nthreads=lambda: {"a": 1, "b": 1}), None)
    with pytest.raises(RuntimeError, match="6 workers died in a row"):
        any(workers.ready() for _ in range(10))
    assert len(started) == 6


def test_a_worker_takes_its_own_number_of_threads(client):
    assert client.submit(lambda: select_backend("cpu", None).n_threads).result() == 1


def test_workers_killed_in_mid_fit_and_those_that_join_give_the_same_forest(client, customers, caplog):
    def die_at_batch(number):
        from gpuforest.engine.trainer import DeviceTrainer

        parts, batches = DeviceTrainer.parts, itertools.count(1)

        def dying(self, trees):
            if next(batches) == number:
                os.kill(os.getpid(), signal.SIGKILL)
            return parts(self, trees)

        DeviceTrainer.parts = dying

    pids = client.run(os.getpid)
    for number, address in enumerate(pids, 2):
        client.run(die_at_batch, number, workers=[address])
    model = forest(12).fit(in_partitions(customers, 3, 400, 400, 900), "target")
    assert_same_fit(model, forest(12).fit(customers.drop(columns="target"), customers.target))
    assert all(f"Lost the worker at {address}" in caplog.text for address in pids)
    assert not set(pids.values()) & set(client.run(os.getpid).values())


@pytest.mark.gpu
def test_each_worker_uses_its_own_gpu(tmp_path):
    if count_gpus() < 2:
        pytest.skip("needs two GPUs")
    X, y = higgs_shaped(300)
    expected = forest(4, max_depth=3).fit(X, y)
    with start_cluster(0, tmp_path) as cluster, distributed.Client(cluster) as client:
        # As dask-cuda does.
        for name, gpus in enumerate(("0,1", "1,0")):
            options = cluster.new_spec["options"] | {"env": {"CUDA_VISIBLE_DEVICES": gpus}}
            cluster.worker_spec[name] = cluster.new_spec | {"options": options}
        cluster.scale(2)
        client.wait_for_workers(2, PATIENCE)
        lazy_X = da.from_array(X, (100, -1))
        model = forest(4, max_depth=3, device="cuda").fit(lazy_X, y)
        assert model.device_ == "dask (cuda)"
        assert_same_fit(model, expected)
        np.testing.assert_array_equal(model.predict_proba(lazy_X).compute(), expected.predict_proba(X))
