"""What the host needs to know about a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import cupy

from gpuforest._core.cancellation import check_cancelled
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, LANES

_OLDEST_CAPABILITY = (7, 5)
# Grids are a few times what runs at once, which evens out blocks that take longer.
_ROUNDS = 4


@contextmanager
def nvtx_range(name: str) -> Iterator[None]:
    """An NVTX range, for profilers; and a place to stop."""
    check_cancelled()
    cupy.cuda.nvtx.RangePush(f"gpuforest {name}")
    try:
        yield
    finally:
        cupy.cuda.nvtx.RangePop()


class Gpu:
    def __init__(self, number: int) -> None:
        facts = cupy.cuda.runtime.getDeviceProperties(number)
        if (facts["major"], facts["minor"]) < _OLDEST_CAPABILITY:
            raise RuntimeError(
                f"cuda:{number} has compute capability {facts['major']}.{facts['minor']}; 7.5 is needed."
            )
        self.number = number
        self.total_bytes: int = facts["totalGlobalMem"]
        self.n_multiprocessors: int = facts["multiProcessorCount"]
        self.n_threads: int = self.n_multiprocessors * facts["maxThreadsPerMultiProcessor"]

    def free_bytes(self) -> int:
        return cupy.cuda.Device(self.number).mem_info[0] + cupy.get_default_memory_pool().free_bytes()

    def blocks_for(self, n_threads: int) -> int:
        return -(-min(n_threads, _ROUNDS * self.n_threads) // BLOCK_THREADS)

    def blocks_for_warps(self, n_warps: int) -> int:
        return self.blocks_for(n_warps * LANES)
