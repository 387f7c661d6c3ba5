"""A table in files as the engine reads it: learning its schema, and serving its rows in blocks."""

import threading
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest.data.categorical import categorical_indices
from gpuforest.data.schema import Schema, learn_schema_in_batches
from gpuforest.data.sources import Source, check_shape
from gpuforest.data.summaries import Summary, merge
from gpuforest.data.tables import ColumnTable
from gpuforest.io.dataset import FileDataset
from gpuforest.io.read_ahead import read_ahead

# Parsing a CSV file again for each pass would take longer than a small fit. This many cells take about as
# much memory as the reader does.
_MAX_CACHED_CELLS = 1 << 25


def learn_file_schema(
    dataset: FileDataset, categorical_features: Any, over_batches: Callable[[FileDataset, Callable], Summary]
) -> tuple[Schema, FileDataset]:
    """Return the schema of a training table in files, and the dataset with its columns typed.

    `over_batches(dataset, visit)` returns the merged results of `visit` on each batch.
    """
    names = dataset.names
    chosen = categorical_indices(categorical_features, Source(0, len(names), dataset.feature_names))
    categorical = {names[index] for index in chosen or ()}
    dataset = dataset.for_training(categorical)
    check_shape((dataset.n_rows, len(names)))
    # Only these are read: Parquet's statistics, or the survey of a CSV file, show that the others are plain.
    unknown = [
        at for at, name in enumerate(names) if name in categorical or not dataset.source.is_plain(name)
    ]
    encoders = {}
    if unknown:
        some = dataset.select([names[index] for index in unknown])
        listed = "auto" if chosen is None else sorted(categorical)
        learned = learn_schema_in_batches(partial(over_batches, some), listed)
        encoders = {unknown[index]: encoder for index, encoder in learned.encoders.items()}
    return Schema(len(names), dataset.feature_names, encoders), dataset


def learn_files(dataset: FileDataset, categorical_features: Any) -> tuple[Schema, "FileTable | CachedTable"]:
    """Return the schema of a training table in files, and the table, to be read in this process."""
    schema, dataset = learn_file_schema(
        dataset, categorical_features, lambda some, visit: merge(map(visit, read_ahead(some.batches())))
    )
    table = FileTable(dataset, schema.n_levels, schema.encode_batch)
    is_cached = dataset.is_csv and table.n_rows * schema.n_columns <= _MAX_CACHED_CELLS
    return schema, CachedTable(table) if is_cached else table


def encode_files(dataset: FileDataset, schema: Schema, estimator_name: str) -> "FileTable":
    """Return a table in files, encoded with a fitted model's schema."""
    schema.warn_if_names_differ(dataset.feature_names, estimator_name)
    return FileTable(dataset.for_model(schema), schema.n_levels, schema.encode_batch)


class FileTable:
    """A `Table` that reads files on demand.

    Blocks are quick in ascending order. Going back means reading a row group, or a CSV file, afresh.
    """

    gpu = None
    is_streamed = True

    def __init__(
        self, dataset: FileDataset, n_levels: np.ndarray, encode: Callable[[pa.Table], ColumnTable]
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


class CachedTable:
    """A `FileTable` that is read once and kept in memory, for all the passes of a fit."""

    gpu = None

    def __init__(self, table: FileTable) -> None:
        self.n_rows, self.n_levels, self._table = table.n_rows, table.n_levels, table

    @cached_property
    def _values(self) -> np.ndarray:
        return self._table.block(0, self.n_rows)

    def block(self, start: int, stop: int) -> np.ndarray:
        return self._values[start:stop]


class _Cursor:
    """A position in one pass over the files. Its current batch holds the rows `start:stop`."""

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
        """Read past the last row, since a file is checked only at its end."""
        self._batch = next(self._batches, None)
        pa.default_memory_pool().release_unused()
