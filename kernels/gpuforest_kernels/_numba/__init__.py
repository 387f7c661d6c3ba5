"""Every use of a private interface of Numba, Numba-CUDA or CuPy.

Contract tests in `tests/kernels` fail by name when an upgrade moves one of them.
"""
