"""Identifies the hardware and software that a measurement was made on."""

import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from joblib import cpu_count

from gpuforest.backends import count_gpus, select_backend

_PACKAGES = ("gpuforest", "numpy", "numba", "numba-cuda", "scikit-learn", "scikit-learn-intelex", "ydf")


def usable_devices() -> list[str]:
    """Return "cpu", and "cuda:N" for each GPU that gpuforest can use."""
    has_cuda = select_backend("auto", None).gpu is not None
    return ["cpu", *(f"cuda:{number}" for number in range(count_gpus() if has_cuda else 0))]


def hardware_name(device: str) -> str:
    """Return the model name of the device's GPU or processor."""
    if (gpu := select_backend(device, None).gpu) is not None:
        import cupy

        return cupy.cuda.runtime.getDeviceProperties(gpu)["name"].decode()
    cpuinfo = Path("/proc/cpuinfo")
    match = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return match[1] if match else platform.processor() or platform.machine()


def describe_machine() -> dict[str, Any]:
    """Return the devices, the number of cores, and the versions of the packages that affect timings."""
    versions = {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}
    return {
        "devices": {device: hardware_name(device) for device in usable_devices()},
        "cores": cpu_count(),
        "versions": {"python": platform.python_version(), **versions},
    }
