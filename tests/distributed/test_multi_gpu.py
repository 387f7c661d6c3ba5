"""Several GPUs in one machine give what one CPU gives."""

import logging
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuforest import RandomForestClassifier
from gpuforest._core import copying
from gpuforest.backends import count_gpus, named_gpus, select_backend, selected_devices
from gpuforest.data.generated import higgs_shaped
from gpuforest.distributed.multi_gpu import plan_batches
from gpuforest.engine import prediction
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")


def forest(device, n_trees=5):
    return RandomForestClassifier(
        n_trees, max_depth=3, max_samples=300, oob_score=True, random_state=3, device=device
    )


@pytest.fixture
def cupy():
    if count_gpus() < 2:
        pytest.skip("needs two GPUs")
    return pytest.importorskip("cupy")


@pytest.fixture
def allocations(cupy):
    """The GPU of each allocation, from any thread."""
    allocate, gpus = cupy.cuda.get_allocator(), []
    cupy.cuda.set_allocator(lambda size: gpus.append(cupy.cuda.runtime.getDevice()) or allocate(size))
    yield gpus
    cupy.cuda.set_allocator(allocate)


def test_gpus_are_named_in_a_list_or_with_commas():
    for device in (["cuda:2", "cuda:0"], ("cuda:2", "cuda:0"), "cuda:2,cuda:0", "cuda:2, cuda:0"):
        assert named_gpus(device) == [2, 0]


@pytest.mark.parametrize(
    "device", [[], ["cuda"], ["cpu", "cuda:0"], [0, 1], "cuda:0,1", "cuda:0,", ["cuda:1", "cuda:01"]]
)
def test_a_list_of_anything_but_different_gpus_is_refused(device):
    with pytest.raises(ValueError, match="device must"):
        forest(device).fit([[0.0], [1.0]], [0, 1])


@pytest.mark.parametrize(("n_trees", "trees_at_once"), [(100, 10**4), (1000, 50), (1003, 3)])
def test_equal_gpus_get_equal_shares_in_batches_that_fit(n_trees, trees_at_once):
    sizes = plan_batches(n_trees, trees_at_once, 8)
    shares = [sum(sizes[gpu::8]) for gpu in range(8)]
    assert sum(shares) == n_trees
    assert len(sizes) >= 16
    assert max(sizes) <= trees_at_once
    assert max(shares) - min(shares) <= 1


@pytest.mark.gpu
def test_the_team_starts_with_the_gpu_that_holds_the_data(cupy):
    assert [member.gpu for member in selected_devices(select_backend("cuda:all", None))] == list(
        range(count_gpus())
    )
    assert [member.gpu for member in selected_devices(select_backend(["cuda:0", "cuda:1"], None, 1))] == [
        1,
        0,
    ]
    with pytest.raises(RuntimeError, match=f"cuda:{count_gpus()} was asked for"):
        select_backend(["cuda:0", f"cuda:{count_gpus()}"], None)


@pytest.mark.gpu
@pytest.mark.parametrize("from_gpu", [False, True])
def test_two_gpus_fit_score_and_predict_as_one_cpu(cupy, allocations, monkeypatch, from_gpu):
    monkeypatch.setattr(prediction, "_MIN_SHARED_ROWS", 1000)
    X, y = higgs_shaped(SAMPLE_BLOCK + 500)
    X = X[:, :3]
    expected = forest("cpu").fit(X, y)
    with cupy.cuda.Device(1):
        given = cupy.asarray(X) if from_gpu else X
    model = forest(["cuda:0", "cuda:1"]).fit(given, y)
    assert model.device_ == ("cuda:1,cuda:0" if from_gpu else "cuda:0,cuda:1")
    assert (model.fingerprint(), model._state.digest) == (expected.fingerprint(), expected._state.digest)
    np.testing.assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)

    for method in ("predict_proba", "apply"):
        allocations.clear()
        result = getattr(pickle.loads(pickle.dumps(model)), method)(given)
        assert set(allocations) == {0, 1}
        if from_gpu:
            assert result.device.id == 1
        np.testing.assert_array_equal(cupy.asnumpy(result), getattr(expected, method)(X))


@pytest.mark.gpu
def test_two_small_gpus_stream_one_copy_of_the_table(cupy, monkeypatch, caplog):
    monkeypatch.setattr(prediction, "_MIN_SHARED_ROWS", 1000)
    X, y = higgs_shaped(30_000)
    X, weights = X.round(1), 1.0 + np.arange(len(y)) % 3
    expected = forest("cpu", 2).fit(X, y, weights)
    with caplog.at_level(logging.INFO, "gpuforest"):
        model = forest(["cuda:0", "cuda:1"], 2).set_params(memory_limit=2_000_000).fit(X, y, weights)
    assert re.findall(r"(cuda:.): the binned table .* is streamed", caplog.text) == ["cuda:0", "cuda:1"]
    assert model.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)


@pytest.mark.gpu
def test_each_gpu_grows_trees_and_the_table_is_binned_once(cupy, monkeypatch):
    calls, backend = [], type(select_backend("cuda:0", None))

    def noting(method):
        return lambda self, *arguments: calls.append((method.__name__, self.gpu)) or method(self, *arguments)

    monkeypatch.setattr(backend, "bin_block", noting(backend.bin_block))
    monkeypatch.setattr(backend, "grow", noting(backend.grow))
    forest("cuda:0,cuda:1", n_trees=4).set_params(oob_score=False).fit(*higgs_shaped(200))
    assert set(calls) == {("bin_block", 0), ("grow", 0), ("grow", 1)}
    assert len(calls) == 5


@pytest.mark.gpu
def test_fitting_on_gpu_1_from_a_thread_allocates_nothing_on_gpu_0(allocations):
    X, y = higgs_shaped(200)
    with ThreadPoolExecutor(1) as thread:
        predicted = thread.submit(lambda: forest("cuda:1", n_trees=2).fit(X, y).predict(X)).result()
    assert set(allocations) == {1}
    np.testing.assert_array_equal(predicted, forest("cpu", n_trees=2).fit(X, y).predict(X))


def test_a_copy_on_several_threads_is_whole(monkeypatch):
    monkeypatch.setattr(copying, "_THREAD_BYTES", 1000)
    source = np.arange(1, 3 * 1001 + 1, dtype=np.uint32).reshape(-1, 3)
    target = np.zeros_like(source)
    copying.copy_into(target, source)
    np.testing.assert_array_equal(target, source)
