"""Chooses the device. CUDA packages are imported only when a GPU is asked for or present."""

import ctypes
import re
import sys
import warnings
from functools import cache

from joblib import cpu_count

from gpuforest.backends.cpu import CpuBackend
from gpuforest.backends.interface import Backend

_INSTALL_HINT = "It needs gpuforest's extra cuda12 or cuda13, whichever matches the driver."


@cache
def count_gpus() -> int:
    """Asks NVIDIA's driver itself, so the answer does not depend on the CUDA packages."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def _cuda_backend(gpu: int | None) -> Backend:
    if not count_gpus():
        raise RuntimeError("CUDA was asked for, but no NVIDIA driver with a visible GPU was found.")
    if gpu is not None and gpu >= count_gpus():
        raise RuntimeError(
            f"cuda:{gpu} was asked for, but the visible GPUs are numbered 0 to {count_gpus() - 1}."
        )
    try:
        from gpuforest.backends.cuda import backend_for

        return backend_for(gpu)
    except Exception as error:  # each CUDA library has errors of its own
        raise RuntimeError(f"CUDA cannot be used ({error}). {_INSTALL_HINT}") from error


@cache
def _cuda_is_usable(gpu: int | None) -> bool:
    if not count_gpus():
        return False
    try:
        _cuda_backend(gpu)
    except RuntimeError as error:
        warnings.warn(f"gpuforest found a GPU, but is using the CPU. {error}", RuntimeWarning, stacklevel=2)
        return False
    return True


_count_cores = cache(cpu_count)


def select_backend(device: str, n_jobs: int | None, data_gpu: int | None = None) -> Backend:
    """Without a number, a GPU is the one that holds the data, or else CuPy's current one."""
    if not isinstance(device, str) or not (named := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
    if device == "cpu" or (device == "auto" and not _cuda_is_usable(data_gpu)):
        n_jobs = -1 if n_jobs is None else n_jobs
        return CpuBackend(n_jobs if n_jobs > 0 else max(_count_cores() + 1 + n_jobs, 1))
    return _cuda_backend(data_gpu if named[1] is None else int(named[1]))
