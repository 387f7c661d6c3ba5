"""The CUDA backend: CuPy owns memory and streams, and Numba-CUDA kernels do the work."""
