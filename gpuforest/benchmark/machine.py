"""Names the hardware and software that a figure comes from."""

import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from joblib import cpu_count

from gpuforest.backends import count_gpus, select_backend

_PACKAGES = ("gpuforest", "numpy", "numba", "numba-cuda", "scikit-learn", "scikit-learn-intelex", "ydf")


def usable_devices() -> list[str]:
    has_cuda = select_backend("auto", None).gpu is not None
    return ["cpu", *(f"cuda:{number}" for number in range(count_gpus() if has_cuda else 0))]


def hardware_name(device: str) -> str:
    """The model of the card or processor."""
    if (gpu := select_backend(device, None).gpu) is not None:
        import cupy

        return cupy.cuda.runtime.getDeviceProperties(gpu)["name"].decode()
    facts = Path("/proc/cpuinfo")
    named = facts.exists() and re.search(r"model name\s*: (.+)", facts.read_text())
    return named[1] if named else platform.processor() or platform.machine()


def describe_machine() -> dict[str, Any]:
    versions = {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}
    return {
        "devices": {device: hardware_name(device) for device in usable_devices()},
        "cores": cpu_count(),
        "versions": {"python": platform.python_version(), **versions},
    }
