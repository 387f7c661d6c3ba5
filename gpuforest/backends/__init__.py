"""The devices that launch kernels, and the choice among them.

`interface.Backend` is what the layers above ask of a device; `cpu` and `cuda` implement it. The CUDA packages
are imported only when a GPU is requested or present.
"""

import ctypes
import re
import sys
import warnings
from collections.abc import Sequence
from copy import copy
from functools import cache

from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import Backend

_GPU_NAME = re.compile(r"cuda:\d+")
_INSTALL_HINT = "It needs gpuforest's extra cuda12 or cuda13, whichever matches the driver."


@cache
def count_gpus() -> int:
    """Return the number of visible GPUs. NVIDIA's driver is asked directly, so no CUDA package is needed."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def _cuda_backend(gpu: int | None) -> Backend:
    """Return the backend of a GPU (None: CuPy's current one), or raise a RuntimeError that says why not."""
    if not count_gpus():
        raise RuntimeError("CUDA was asked for, but no NVIDIA driver with a visible GPU was found.")
    if gpu is not None and gpu >= count_gpus():
        raise RuntimeError(
            f"cuda:{gpu} was asked for, but the visible GPUs are numbered 0 to {count_gpus() - 1}."
        )
    try:
        from gpuforest.backends.cuda.backend import backend_for

        return backend_for(gpu)
    except Exception as error:  # each CUDA library has its own exception types
        raise RuntimeError(f"CUDA cannot be used ({error}). {_INSTALL_HINT}") from error


@cache
def _cuda_is_usable(gpu: int | None) -> bool:
    """True if kernels run on this GPU. Warns, once, if a GPU is present but cannot be used."""
    if not count_gpus():
        return False
    try:
        _cuda_backend(gpu)
    except RuntimeError as error:
        warnings.warn(f"gpuforest found a GPU, but is using the CPU. {error}", RuntimeWarning, stacklevel=2)
        return False
    return True


def named_gpus(device: object) -> list[int]:
    """Check the `device` parameter without asking the driver, and return the GPU numbers that it lists."""
    if isinstance(device, str) and device in ("auto", "cpu", "cuda", "cuda:all"):
        return []
    names = re.split(", ?", device) if isinstance(device, str) else device
    if not (
        isinstance(names, list | tuple)
        and names
        and all(isinstance(name, str) and _GPU_NAME.fullmatch(name) for name in names)
    ):
        raise ValueError(
            'device must be "auto", "cpu", "cuda", "cuda:N", "cuda:all" or a list such as '
            f'["cuda:0", "cuda:1"], not {device!r}.'
        )
    numbers = [int(name.removeprefix("cuda:")) for name in names]
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"device must name each GPU once, but is {device!r}.")
    return numbers


def select_backend(device: str | Sequence[str], n_jobs: int | None, data_gpu: int | None = None) -> Backend:
    """Return the backend for an estimator's `device` and `n_jobs`.

    `data_gpu` is the GPU that holds the input, if any. "auto" and "cuda" use it, or else CuPy's current GPU.
    If `device` names several GPUs, the first is returned (`data_gpu`, if it is among them), and
    `selected_devices` lists them all.
    """
    numbers = named_gpus(device)
    if device == "cpu" or (device == "auto" and not _cuda_is_usable(data_gpu)):
        return CpuBackend(n_jobs)
    if device == "cuda:all":
        numbers = list(range(count_gpus()))
    if len(numbers) < 2:
        return _cuda_backend(numbers[0] if numbers else data_gpu)
    first, *others = map(_cuda_backend, sorted(numbers, key=lambda number: number != data_gpu))
    first = copy(first)  # the original is shared by every user of that GPU
    first.other_gpus = others
    return first


def selected_devices(backend: Backend) -> Sequence[Backend]:
    """Return `backend`, then the other GPUs that were selected with it, all under its memory limit."""
    return [backend, *(other.with_memory_limit(backend.memory_limit) for other in backend.other_gpus)]
