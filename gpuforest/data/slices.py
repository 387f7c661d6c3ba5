"""Arrays that are read a slice of rows at a time: sparse matrices, and large memory-mapped files."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from gpuforest._core.types import Table
from gpuforest.data.libraries import is_from
from gpuforest.data.scales import FLOAT64_MAX_EXACT, max_abs
from gpuforest.data.sources import check_shape

BATCH_CELLS = 1 << 22
# A memory-mapped array up to this size is treated like any array in memory.
LARGE_BYTES = 1 << 26


class RowSlicer:
    """Gives dense slices of rows from a sparse matrix or a memory-mapped array."""

    def __init__(self, array: Any) -> None:
        self._is_sparse = not isinstance(array, np.ndarray)
        if self._is_sparse:
            if array.ndim != 2:
                raise ValueError(f"Expected 2D array, got a {array.ndim}D sparse array instead.")
            check_shape(array.shape)
            array = array.tocsr()
        self._array, self.n_rows = array, array.shape[0]

    @property
    def is_plain(self) -> bool:
        """True if it is known, without a pass over the rows, that no numeric column needs an encoder."""
        dtype = self._array.dtype
        if dtype.kind in "iu" and dtype.itemsize == 8:
            # Only a sparse matrix has its values in memory, where they are cheap to check.
            return self._is_sparse and (not self._array.nnz or max_abs(self._array.data) <= FLOAT64_MAX_EXACT)
        return dtype.kind in "biuf"

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Return rows `start:stop` as a dense array."""
        if self._is_sparse:
            return self._array[start:stop].toarray()
        release_pages(self._array)
        return self._array[start:stop]

    def batches(self) -> Iterator[np.ndarray]:
        """Yield all rows, in dense batches of about `BATCH_CELLS` cells."""
        step = max(BATCH_CELLS // (len(self._array.dtype.names or ()) or self._array.shape[1]), 1)
        return (self.rows(start, start + step) for start in range(0, self.n_rows, step))


def open_row_slicer(X: Any) -> RowSlicer | None:
    """Return a `RowSlicer` for a sparse matrix or a large memory-mapped array, and None for any other X."""
    if isinstance(X, np.ndarray):
        return RowSlicer(X) if X.nbytes > LARGE_BYTES and _shared_mapping(X) is not None else None
    is_sparse = is_from("scipy.sparse", "sparray", X) or is_from("scipy.sparse", "spmatrix", X)
    return RowSlicer(X) if is_sparse else None


def release_pages(array: np.ndarray) -> None:
    """Drop a mapped array's pages from this process's memory. They are read again when used."""
    if (mapping := _shared_mapping(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        with suppress(OSError):  # locked pages
            mapping.madvise(mmap.MADV_DONTNEED)


def _shared_mapping(array: np.ndarray) -> mmap.mmap | None:
    """Return the file mapping behind an array, or None if it has none or is copy-on-write."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    # Releasing the pages of a copy-on-write array would lose its changes.
    is_shared = isinstance(array, np.memmap) and array.mode != "c"
    return array.base if is_shared and isinstance(array.base, mmap.mmap) else None


class SlicedTable:
    """A `Table` that takes and encodes each block of rows from a `RowSlicer` when it is asked for."""

    gpu = None
    is_streamed = True

    def __init__(self, slices: RowSlicer, n_levels: np.ndarray, encode: Callable[[Any], Table]) -> None:
        self.n_rows, self.n_levels = slices.n_rows, n_levels
        self._slices, self._encode = slices, encode

    def block(self, start: int, stop: int) -> np.ndarray:
        table = self._encode(self._slices.rows(start, stop))
        return table.block(0, table.n_rows)
