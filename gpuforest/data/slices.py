"""Arrays that are only looked at some rows at a time: sparse matrices, and large memory-mapped files."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from gpuforest._core.types import Table
from gpuforest.data.libraries import is_from
from gpuforest.data.scales import FLOAT64_WHOLE
from gpuforest.data.sources import check_shape
from gpuforest.data.tables import largest_size

PIECE_CELLS = 1 << 22
# A smaller mapped array may as well stay in memory.
LARGE_BYTES = 1 << 26


class Slices:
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
        """Whether it is known, without a pass over the rows, that no numeric column needs a coder."""
        dtype = self._array.dtype
        if dtype.kind in "iu" and dtype.itemsize == 8:
            return self._is_sparse and (
                not self._array.nnz or largest_size(self._array.data) <= FLOAT64_WHOLE
            )
        return dtype.kind in "biuf"

    def rows(self, start: int, stop: int) -> np.ndarray:
        if self._is_sparse:
            return self._array[start:stop].toarray()
        release_pages(self._array)
        return self._array[start:stop]

    def segments(self) -> Iterator[np.ndarray]:
        step = max(PIECE_CELLS // (len(self._array.dtype.names or ()) or self._array.shape[1]), 1)
        return (self.rows(start, start + step) for start in range(0, self.n_rows, step))


def open_slices(X: Any) -> Slices | None:
    """None for any other table."""
    if isinstance(X, np.ndarray):
        return Slices(X) if X.nbytes > LARGE_BYTES and _shared_mapping(X) is not None else None
    is_sparse = is_from("scipy.sparse", "sparray", X) or is_from("scipy.sparse", "spmatrix", X)
    return Slices(X) if is_sparse else None


def release_pages(array: np.ndarray) -> None:
    """Stop counting a mapped file's pages as this process's memory. They come back when they are used."""
    if (mapping := _shared_mapping(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        with suppress(OSError):  # locked pages
            mapping.madvise(mmap.MADV_DONTNEED)


def _shared_mapping(array: np.ndarray) -> mmap.mmap | None:
    while isinstance(array.base, np.ndarray):
        array = array.base
    # The changes made to a copy-on-write array live only in its pages.
    is_shared = isinstance(array, np.memmap) and array.mode != "c"
    return array.base if is_shared and isinstance(array.base, mmap.mmap) else None


class SlicedTable:
    gpu = None
    is_streamed = True

    def __init__(self, slices: Slices, n_levels: np.ndarray, encode: Callable[[Any], Table]) -> None:
        self.n_rows, self.n_levels = slices.n_rows, n_levels
        self._slices, self._encode = slices, encode

    def block(self, start: int, stop: int) -> np.ndarray:
        table = self._encode(self._slices.rows(start, stop))
        return table.block(0, table.n_rows)
