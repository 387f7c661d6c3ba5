"""Measures the peak memory that a block of code adds, on the host and on a GPU."""

import ctypes
import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa


@dataclass
class Peak:
    """A peak that is filled in when the measured block ends. It stays None where it cannot be measured."""

    bytes: int | None = None


def _resident_peak() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


@contextmanager
def host_peak() -> Iterator[Peak]:
    """Measure peak resident memory, which covers every library. Only Linux can reset that peak."""
    peak = Peak()
    # Release freed memory that allocators still hold, or its reuse would not be counted.
    gc.collect()
    pa.default_memory_pool().release_unused()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident_peak()
    except (OSError, AttributeError, IndexError):
        before = None
    yield peak
    if before is not None:
        peak.bytes = max(_resident_peak() - before, 0)


@contextmanager
def device_peak(gpu: int | None) -> Iterator[Peak]:
    """Measure the largest fall in the GPU's free memory, which is read after each CuPy allocation."""
    peak = Peak()
    if gpu is None:
        yield peak
        return
    import cupy

    with cupy.cuda.Device(gpu):
        cupy.get_default_memory_pool().free_all_blocks()
        allocate, free = cupy.cuda.get_allocator(), [cupy.cuda.runtime.memGetInfo()[0]]

        def allocate_and_record(size: int) -> Any:
            pointer = allocate(size)
            free.append(cupy.cuda.runtime.memGetInfo()[0])
            return pointer

        with cupy.cuda.using_allocator(allocate_and_record):
            yield peak
    peak.bytes = free[0] - min(free)
