"""The CUDA backend: CuPy owns memory and streams, and Numba-CUDA kernels do the work."""

from gpuforest.backends.cuda.backend import backend_for

__all__ = ["backend_for"]
