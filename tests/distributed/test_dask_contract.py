"""Each undocumented attribute of Dask that gpuforest relies on, so that an upgrade fails by name."""

import time

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client

from gpuforest._core import dask_internals


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 1, "threads_per_worker": 3, "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, memory_limit=4 * 10**9, **settings) as client:
        yield client


@pytest.fixture
def worker(client):
    return client.cluster.workers[0]


def test_collections_have_dask_graph():
    assert dask_internals.is_dask(da.ones(1))
    assert dask_internals.is_dask(dd.from_pandas(pd.DataFrame({"a": [1]})))
    assert not dask_internals.is_dask(pd.DataFrame({"a": [1]}))


def test_dataframe_meta():
    index = dask_internals.empty_index(dd.from_pandas(pd.DataFrame({"a": [1]}, pd.Index([0.5], name="i"))))
    assert (len(index), index.name, index.dtype) == (0, "i", float)


def test_worker_state_nthreads(client):
    assert client.submit(dask_internals.worker_threads).result() == 3
    assert dask_internals.worker_threads() is None


def test_worker_memory_manager_memory_limit(worker):
    assert dask_internals.worker_memory_limit(worker) == 4 * 10**9


def test_worker_state_tasks(client, worker):
    task = client.submit(abs, -1, key="held")
    task.result()
    assert dask_internals.holds_task(worker, "held")
    task.release()
    deadline = time.monotonic() + 30
    while dask_internals.holds_task(worker, "held"):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_worker_status_closed(worker):
    assert "closed" in type(worker.status).__members__
