"""A GPU's properties, the size of grids to launch on it, and ranges for its profilers."""

from collections.abc import Iterator
from contextlib import contextmanager

import cupy

from gpuforest._core.cancellation import check_cancelled
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, LANES

_MIN_CAPABILITY = (7, 5)
# A grid has up to this many times the threads that run at once, which evens out blocks that take longer.
_OVERSUBSCRIPTION = 4


@contextmanager
def nvtx_range(name: str) -> Iterator[None]:
    """Mark a stage as an NVTX range for profilers. Raises first if the work has been cancelled."""
    check_cancelled()
    cupy.cuda.nvtx.RangePush(f"gpuforest {name}")
    try:
        yield
    finally:
        cupy.cuda.nvtx.RangePop()


class Gpu:
    """The properties of one GPU. `n_threads` is how many threads it can run at once."""

    def __init__(self, number: int) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(number)
        major, minor = properties["major"], properties["minor"]
        if (major, minor) < _MIN_CAPABILITY:
            raise RuntimeError(f"cuda:{number} has compute capability {major}.{minor}; 7.5 is needed.")
        self.number = number
        self.total_bytes: int = properties["totalGlobalMem"]
        self.n_multiprocessors: int = properties["multiProcessorCount"]
        self.n_threads: int = self.n_multiprocessors * properties["maxThreadsPerMultiProcessor"]

    def free_bytes(self) -> int:
        """Return the free memory, including what CuPy's pool holds unused."""
        return cupy.cuda.Device(self.number).mem_info[0] + cupy.get_default_memory_pool().free_bytes()

    def blocks_for(self, n_threads: int) -> int:
        """Return the number of blocks for a grid-stride loop that gives each of `n_threads` an item."""
        return -(-min(n_threads, _OVERSUBSCRIPTION * self.n_threads) // BLOCK_THREADS)

    def blocks_for_warps(self, n_warps: int) -> int:
        """Return the number of blocks for a grid-stride loop that gives each of `n_warps` an item."""
        return self.blocks_for(n_warps * LANES)
