"""Chooses the device. CUDA packages are imported only when a GPU is asked for or present."""

import ctypes
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import cache

from joblib import cpu_count

from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import Backend

_GPU = re.compile(r"cuda:(\d+)")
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


_count_machine_cores = cache(cpu_count)


def _count_cores() -> int:
    """A Dask worker shares its machine with others. Its tasks all draw on one pool of its own threads."""
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):
            return get_worker().state.nthreads
    return _count_machine_cores()


def named_gpus(device: object) -> list[int]:
    """The GPUs that `device` names by number, if any. This checks its spelling, and asks no driver."""
    if isinstance(device, str) and device in ("auto", "cpu", "cuda", "cuda:all"):
        return []
    names = re.split(", ?", device) if isinstance(device, str) else device
    if not (
        isinstance(names, list | tuple)
        and names
        and all(isinstance(name, str) and _GPU.fullmatch(name) for name in names)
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
    """Without a number, a GPU is the one that holds the data, or else CuPy's current one.

    Of several GPUs the backend is one, which knows the others: see `selected_devices`.
    """
    numbers = named_gpus(device)
    if device == "cpu" or (device == "auto" and not _cuda_is_usable(data_gpu)):
        n_jobs = -1 if n_jobs is None else n_jobs
        return CpuBackend(n_jobs if n_jobs > 0 else max(_count_cores() + 1 + n_jobs, 1))
    if device == "cuda:all":
        numbers = list(range(count_gpus()))
    if len(numbers) < 2:
        return _cuda_backend(numbers[0] if numbers else data_gpu)
    first, *others = map(_cuda_backend, sorted(numbers, key=lambda number: number != data_gpu))
    leader = copy(first)
    vars(leader)["others"] = others
    return leader


def selected_devices(backend: Backend) -> Sequence[Backend]:
    """Every device that was selected with this one, which comes first."""
    return [
        backend,
        *(other.with_memory_limit(backend.memory_limit) for other in getattr(backend, "others", ())),
    ]
