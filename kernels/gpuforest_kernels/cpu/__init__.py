"""Kernels for the CPU. Each call runs on one thread without the GIL, and callers divide the work."""
