"""Pruning and quantiles give the plain fit's model through checkpoints, shards, files and clusters."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone

import gpuforest
from gpuforest import batch
from gpuforest.cli import main
from tests.oracles.tables import VALUES, WEIGHTED_CLASSES
from tests.support.batch_jobs import assert_same, fit_until, write_shards

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")

X, Y, *_ = VALUES.sample(0, 300)
DATA = "rows.parquet"


def forest(**parameters):
    settings = {"n_estimators": 9, "quantiles": True, "oob_score": True, "random_state": 0, "device": "cpu"}
    return gpuforest.RandomForestRegressor(**settings | parameters)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("alpha", [0.01, "oob"])
def test_a_resumed_fit(alpha):
    model, whole = forest(ccp_alpha=alpha), forest(ccp_alpha=alpha).fit(X, Y)
    fit_until(4, model, X, Y, checkpoint="saved")
    assert_same(batch.fit(model, X, Y, checkpoint="saved"), whole)
    assert model.ccp_alpha_ == whole.ccp_alpha_ > 0


def test_merged_shards():
    model = forest(ccp_alpha=0.01, max_leaf_nodes=20)
    write_shards(model, X, Y)
    merged = batch.merge(["s2", "s0", "s1"])
    assert_same(merged, model.fit(X, Y))
    assert_array_equal(merged.predict_quantiles(X), model.predict_quantiles(X))
    with pytest.raises(ValueError, match="ccp_alpha='oob'"):
        write_shards(forest(ccp_alpha="oob"), X, Y)


def test_the_command_line():
    pq.write_table(pa.table([*X.T, Y], list("abcy")), DATA)
    options = "--quantiles --ccp-alpha oob --max-leaf-nodes 50 --n-estimators 9 --random-state 0 --device cpu"
    assert not main(f"train {DATA} --target y --out model {options}".split())
    assert not main(f"predict model {DATA} --quantiles 0.05 0.95 --out out.parquet --device cpu".split())
    written = pq.read_table("out.parquet", columns=["quantile_0.05", "quantile_0.95"])
    expected = forest(ccp_alpha="oob", max_leaf_nodes=50).fit(X, Y).predict_quantiles(X, [0.05, 0.95])
    assert_array_equal(np.column_stack(written.columns), expected)


@pytest.mark.slow
def test_a_cluster(tmp_path):
    da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    from tests.distributed.test_cluster import start_cluster

    tree = gpuforest.DecisionTreeClassifier(ccp_alpha="cv", random_state=0, device="cpu")
    with start_cluster(1, tmp_path) as cluster, distributed.Client(cluster):
        for model, (rows, *vectors) in (
            (tree, WEIGHTED_CLASSES.sample(0, 300)[:3]),
            (forest(ccp_alpha="oob"), (X, Y)),
        ):
            expected, parts = clone(model).fit(rows, *vectors), da.from_array(rows, (70, -1))
            assert model.fit(parts, *vectors).fingerprint() == expected.fingerprint()
            assert_equal(dict(model.pruning_curve_), dict(expected.pruning_curve_))
        assert_array_equal(model.predict_quantiles(parts).compute(), expected.predict_quantiles(X))
