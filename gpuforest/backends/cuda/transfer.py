"""Copies large host arrays to the GPU at the speed of the bus, which one thread cannot feed."""

from concurrent.futures import ThreadPoolExecutor

import cupy
import cupyx
import numpy as np

_PIECE_BYTES = 32 << 20
_THREADS = 4


def upload(array: np.ndarray, piece_bytes: int = _PIECE_BYTES) -> cupy.ndarray:
    """Return a C-ordered copy on the current GPU. Threads fill one pinned buffer while the other is sent."""
    if array.nbytes <= piece_bytes:
        return cupy.ascontiguousarray(cupy.asarray(array))
    if array.ndim == 2 and array.strides[0] < array.strides[1]:
        return cupy.ascontiguousarray(upload(array.T, piece_bytes).T)
    result, stream = cupy.empty(array.shape, array.dtype), cupy.cuda.get_current_stream()
    n_rows = max(piece_bytes // array[0].nbytes, 1)
    shape = n_rows, *array.shape[1:]
    buffers = [(cupyx.empty_pinned(shape, array.dtype), cupy.cuda.Event()) for _ in range(2)]
    try:
        with ThreadPoolExecutor(_THREADS, "gpuforest") as pool:
            for index, start in enumerate(range(0, len(array), n_rows)):
                (buffer, sent), piece = buffers[index % 2], array[start : start + n_rows]
                staged = buffer[: len(piece)]
                sent.synchronize()
                list(pool.map(np.copyto, np.array_split(staged, _THREADS), np.array_split(piece, _THREADS)))
                result[start : start + len(piece)].set(staged, stream)
                sent.record(stream)
    finally:
        # The buffers go back to CuPy's pool, where another thread may take them.
        stream.synchronize()
    return result
