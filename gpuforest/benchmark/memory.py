"""The most memory that a piece of work adds, on the host and on a GPU."""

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
    """Filled in when the block ends. None where it cannot be measured."""

    bytes: int | None = None


def _resident_peak() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


@contextmanager
def host_peak() -> Iterator[Peak]:
    """Resident memory, which counts every library's allocations. Only Linux can restart its peak."""
    peak = Peak()
    # Freed memory that an allocator still holds would be used again unseen.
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
    """The fall in the card's free memory, read after each allocation."""
    peak = Peak()
    if gpu is None:
        yield peak
        return
    import cupy

    with cupy.cuda.Device(gpu):
        cupy.get_default_memory_pool().free_all_blocks()
        allocate, free = cupy.cuda.get_allocator(), [cupy.cuda.runtime.memGetInfo()[0]]

        def allocate_and_look(size: int) -> Any:
            pointer = allocate(size)
            free.append(cupy.cuda.runtime.memGetInfo()[0])
            return pointer

        with cupy.cuda.using_allocator(allocate_and_look):
            yield peak
    peak.bytes = free[0] - min(free)
