"""Tables for the engine whose rows are not in memory until they are asked for."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa

from gpuforest.data.tables import ColumnTable

if TYPE_CHECKING:
    from gpuforest.io.dataset import FileDataset

Item = TypeVar("Item")


def read_ahead(items: Iterator[Item], depth: int = 2) -> Generator[Item]:
    """The items, none of them None, made on another thread and at most `depth` before they are asked for."""
    thread = ThreadPoolExecutor(1, "gpuforest-reader")
    try:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
    finally:
        # Without waiting, so that Ctrl-C is not held up by a slow store.
        thread.shutdown(wait=False, cancel_futures=True)


class FileTable:
    """Quick for blocks in ascending order. Going back means reading a row group, or a CSV file, afresh."""

    gpu = None
    is_streamed = True

    def __init__(
        self, dataset: "FileDataset", n_levels: np.ndarray, encode: Callable[[pa.Table], ColumnTable]
    ) -> None:
        self.n_rows, self.n_levels = dataset.n_rows, n_levels
        self._dataset, self._encode = dataset, encode
        self._run_starts = np.array([segment.first_row for segment in dataset.segments()])
        self._lock = threading.Lock()
        self._cursor: _Cursor | None = None

    def __reduce__(self) -> tuple:
        return FileTable, (self._dataset, self.n_levels, self._encode)

    def block(self, start: int, stop: int) -> np.ndarray:
        stop = min(stop, self.n_rows)
        with self._lock:
            # If reading fails or is interrupted, the next call starts afresh.
            cursor, self._cursor = self._cursor, None
            run = int(np.searchsorted(self._run_starts, start, "right")) - 1
            if cursor is None or start < cursor.start or self._run_starts[run] > cursor.stop:
                batches = map(self._encode, self._dataset.batches(first_segment=run))
                cursor = _Cursor(read_ahead(batches), int(self._run_starts[run]))
            block = cursor.read(start, stop, len(self.n_levels))
            if stop < self.n_rows:
                self._cursor = cursor
            else:
                cursor.finish()
        return block


class KeptTable:
    """A small table that is dear to read. It is read once, for all the passes of a fit."""

    gpu = None

    def __init__(self, table: FileTable) -> None:
        self.n_rows, self.n_levels, self._table = table.n_rows, table.n_levels, table

    @cached_property
    def _values(self) -> np.ndarray:
        return self._table.block(0, self.n_rows)

    def block(self, start: int, stop: int) -> np.ndarray:
        return self._values[start:stop]


class _Cursor:
    """The latest batch of a pass, which holds rows `start:stop`."""

    def __init__(self, batches: Iterator[ColumnTable], first_row: int) -> None:
        self._batches, self.start, self.stop = batches, first_row, first_row
        self._batch: ColumnTable | None = None

    def read(self, start: int, stop: int, n_columns: int) -> np.ndarray:
        block, row = np.empty((0, n_columns), np.float32), start
        while row < stop:
            if self._batch is None or row >= self.stop:
                self._batch = next(self._batches, None)
                if self._batch is None:
                    raise OSError("The files changed while the table was being read: some rows are gone.")
                self.start, self.stop = self.stop, self.stop + self._batch.n_rows
                continue
            if row == start:
                block = np.empty((stop - start, n_columns), self._batch.dtype, order="F")
            elif self._batch.dtype.itemsize > block.itemsize:
                narrow, block = block, np.empty(block.shape, self._batch.dtype, order="F")
                block[: row - start] = narrow[: row - start]
            end = min(stop, self.stop)
            self._batch.write(row - self.start, block[row - start : end - start])
            row = end
        return block

    def finish(self) -> None:
        """The checks at the end of a file run only if it is read to the end."""
        self._batch = next(self._batches, None)
        pa.default_memory_pool().release_unused()
