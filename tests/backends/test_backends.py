"""Choosing a device, and what that imports."""

import subprocess
import sys

import pytest
from joblib import cpu_count

from gpuforest import RandomForestClassifier, backends
from gpuforest.backends import select_backend

X, y = [[0.0], [1.0]] * 10, [0, 1] * 10
FIT = f"model = gpuforest.RandomForestClassifier(2, device=device).fit({X}, {y}); model.predict({X})"


@pytest.fixture
def run_python(pytestconfig):
    paths = [str(path) for path in pytestconfig.getini("pythonpath")]

    def run(script):
        command = [sys.executable, "-c", f"import sys; sys.path[:0] = {paths}\n{script}"]
        return subprocess.check_output(command, text=True).splitlines()

    return run


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(backends, "count_gpus", lambda: 0)
    monkeypatch.setattr(backends, "_cuda_is_usable", backends._cuda_is_usable.__wrapped__)


@pytest.mark.parametrize("name", ["gpu", "CUDA", "cuda:", "cuda:-1", "cuda:0 ", "cpu:0", "", None, 0])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match=f"device must be .* not {name!r}"):
        select_backend(name, None)


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("name", ["cuda", "cuda:0", "cuda:3"])
def test_asking_for_cuda_without_a_gpu_is_an_error(name):
    with pytest.raises(RuntimeError, match="no NVIDIA driver"):
        RandomForestClassifier(device=name).fit(X, y)


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.filterwarnings("error")
def test_without_a_gpu_auto_takes_the_cpu_quietly():
    assert RandomForestClassifier(2).fit(X, y).device_ == "cpu"


def test_n_jobs_counts_as_in_joblib_but_defaults_to_all_cores():
    cores = cpu_count()
    expected = {None: cores, -1: cores, -2: max(cores - 1, 1), -10_000: 1, 1: 1, 3: 3}
    assert {n_jobs: select_backend("cpu", n_jobs).n_threads for n_jobs in expected} == expected


def test_importing_and_a_fit_on_the_cpu_touch_no_optional_package(run_python):
    report = "print(sorted({'cupy', 'cuda', 'numba.cuda', 'polars', 'tqdm', 'dask'} & set(sys.modules)))"
    script = f"import gpuforest\n{report}\ngpuforest.load\n{report}\ndevice = 'cpu'\n{FIT}\n{report}"
    assert run_python(script) == ["[]"] * 3


@pytest.mark.gpu
def test_a_gpu_is_chosen_by_number_then_by_the_data_then_by_cupy():
    import cupy

    last = backends.count_gpus() - 1
    assert select_backend("auto", None).name == select_backend("cuda:0", None, last).name == "cuda:0"
    assert select_backend("auto", None, last).name == f"cuda:{last}"
    with cupy.cuda.Device(last):
        assert select_backend("cuda", None).name == f"cuda:{last}"
    with pytest.raises(RuntimeError, match=f"cuda:{last + 1} .* 0 to {last}"):
        select_backend(f"cuda:{last + 1}", None)


WITHOUT_CUPY = f"""
import warnings
sys.modules["cupy"] = None
import gpuforest
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for device in ("auto", "auto"):
        {FIT}
        print(model.device_)
print(*(warning.message for warning in caught if warning.category is RuntimeWarning), sep="\\n")
try:
    device = "cuda"
    {FIT}
except RuntimeError as error:
    print(error)
"""


@pytest.mark.gpu
def test_with_a_gpu_but_no_cupy_auto_warns_once_and_cuda_is_an_error(run_python):
    *devices, warning, error = run_python(WITHOUT_CUPY)
    assert devices == ["cpu", "cpu"]
    assert warning == f"gpuforest found a GPU, but is using the CPU. {error}"
    assert "cupy" in error
    assert "cuda12 or cuda13" in error
