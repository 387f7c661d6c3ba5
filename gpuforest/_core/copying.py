"""Multithreaded copies of host arrays. One thread copies trees more slowly than several GPUs grow them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import cpu_count

# Beyond this many threads, memory bandwidth is the limit.
MAX_THREADS = 16
_THREAD_BYTES = 1 << 25


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """Do `target[...] = source`, on several threads if the arrays are large."""
    n_threads = min(source.nbytes // _THREAD_BYTES, MAX_THREADS)
    if n_threads < 2:
        target[...] = source
        return
    with ThreadPoolExecutor(min(n_threads, cpu_count()), "gpuforest copy") as threads:
        list(threads.map(np.copyto, np.array_split(target, n_threads), np.array_split(source, n_threads)))
