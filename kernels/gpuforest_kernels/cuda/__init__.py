"""CUDA kernels, and the loops of one warp."""
