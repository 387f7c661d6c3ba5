"""Dask clusters of real worker processes give what one CPU gives."""

import time
from contextlib import closing

import numpy as np
import pytest

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.data.generated import higgs_shaped, mixed_table

pd = pytest.importorskip("pandas")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")
PATIENCE = 120


def start_cluster(n_workers, folder):
    return distributed.LocalCluster(
        n_workers,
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
    return dd.from_map(pieces.__getitem__, range(len(pieces)), meta=meta, enforce_metadata=False)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def holdings(client):
    """The binned tables on the workers, and the tasks on the scheduler."""

    def count_tables():
        from gpuforest.distributed.resident import residents

        return len(residents)

    n_tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return sum(client.run(count_tables).values()), n_tasks


def assert_same_fit(model, expected):
    assert model.fingerprint() == expected.fingerprint()
    assert (model.schema_, model._fitted.digest) == (expected.schema_, expected._fitted.digest)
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
    model.fit(lazy_X[lazy_is_kept], lazy_y[lazy_is_kept], lazy_weights[lazy_is_kept])
    assert_same_fit(model, expected.fit(X[is_kept], y[is_kept], weights[is_kept]))
    predicted = model.predict(lazy_X[lazy_is_kept])
    assert isinstance(predicted, da.Array)
    np.testing.assert_array_equal(predicted.compute(), expected.predict(X[is_kept]))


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
    with closing(
        forest()._begin_fit(in_partitions(customers, 3, 400, 400), {"y": "target", "sample_weight": None})
    ) as fit:
        for start, stop in ((0, 1500), (3, 400), (2, 4), (399, 401), (1499, 1500)):
            np.testing.assert_array_equal(fit.table.block(start, stop), whole[start:stop])
