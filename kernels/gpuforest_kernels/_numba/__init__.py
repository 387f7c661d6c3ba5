"""Every use of a private interface of Numba, Numba-CUDA or CuPy."""
