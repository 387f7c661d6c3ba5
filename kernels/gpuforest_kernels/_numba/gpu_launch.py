"""Compiles CUDA kernels with Numba-CUDA, and launches them on CuPy's arrays and streams.

This module and `gpu_arguments` hold every use of those libraries' internals, and
tests/kernels/test_cuda_contract.py has a test for each. Neither may be named `cuda_...`: Numba-CUDA's import
hook captures any module with "numba.cuda" in its dotted name, and then recurses without end.
"""

import os
from array import array
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from .caching import cache_on_disk
from .compiling import share_methods_with
from .gpu_arguments import addresses, marshal

# Numba-CUDA 0.30 registers this alias on import, and NumPy 2.5 removed it. So take `cuda` from this module.
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda  # noqa: E402
from numba.cuda import extending  # noqa: E402
from numba.cuda.typing import templates  # noqa: E402

share_methods_with(extending, templates)

LANES = 32
BLOCK_WARPS = 4


def on_gpu(number: int) -> Any:
    """Return a context manager in which Numba compiles for, and launches on, GPU `number`."""
    return cuda.gpus[number]


class Kernel:
    """Decorator that makes a function a CUDA kernel, launched as `kernel(n_blocks, *arguments)`.

    It runs on CuPy's current stream, in blocks of `n_warps` warps with `shared_bytes` of dynamic shared
    memory. A CuPy array arrives as a pointer. Launches go straight to the driver. Set the environment
    variable GPUFOREST_LAUNCHER=numba to use Numba's slower launcher, which rules out our argument packing as
    the cause of a failure.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.dispatcher = cache_on_disk(cuda.jit(function))
        self._handles: dict[tuple, int] = {}  # the driver's CUfunction, by GPU and argument types

    def __call__(
        self, n_blocks: int, *arguments: Any, shared_bytes: int = 0, n_warps: int = BLOCK_WARPS
    ) -> None:
        n_blocks, n_threads, stream = max(n_blocks, 1), n_warps * LANES, cupy.cuda.get_current_stream().ptr
        launcher = os.environ.get("GPUFOREST_LAUNCHER", "driver")
        if launcher == "driver":
            packed = [marshal(argument) for argument in arguments]
            key = cupy.cuda.runtime.getDevice(), *[argument.type_key for argument in packed]
            if key not in self._handles:
                signature = tuple(map(self.dispatcher.typeof_pyval, addresses(arguments)))
                self._handles[key] = int(self.dispatcher.compile(signature).library.get_cufunc().handle)
            parameters = array("Q", b"".join([argument.slot_addresses for argument in packed]))
            shape = n_blocks, 1, 1, n_threads, 1, 1, shared_bytes
            cupy.cuda.driver.launchKernel(self._handles[key], *shape, stream, parameters.buffer_info()[0], 0)
        elif launcher == "numba":
            cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # small grids are intended
            launch = self.dispatcher[n_blocks, n_threads, cuda.external_stream(stream), shared_bytes]
            launch(*addresses(arguments))
        else:
            raise ValueError(f'GPUFOREST_LAUNCHER must be "driver" or "numba", not {launcher!r}.')
