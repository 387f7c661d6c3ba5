"""Random forests for very large tables, on CUDA GPUs and CPUs."""
