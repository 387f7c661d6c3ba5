"""The engine's `Table` for data in memory. Column kinds are checked once, and rows encoded on request."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from gpuforest._core.types import Array
from gpuforest.data.arrays import is_on_gpu, on_device_of
from gpuforest.data.columns import (
    NOTHING,
    NUMBERS,
    Column,
    PandasCategorical,
    decoded,
    is_all_missing,
    kind_of,
    to_column,
)
from gpuforest.data.levels import FEW_VALUES, Levels
from gpuforest.data.scales import FLOAT32_MAX_EXACT, PLAIN, Scale, max_abs
from gpuforest.data.sources import Source

# A column that has no encoder holds plain numbers.
ColumnEncoder = Scale | Levels

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
# writer(start, out) fills the vector `out` with a column's encoded values, from row `start` on.
_Writer = Callable[[int, np.ndarray], None]


class MatrixTable:
    """A `Table` over a NumPy or CuPy matrix. Blocks are views if it is float32 or float64, unencoded."""

    def __init__(self, source: Source, encoders: Mapping[int, ColumnEncoder], n_levels: np.ndarray) -> None:
        matrix: Array = source.matrix
        self.n_rows, self.n_levels = source.n_rows, n_levels
        self.gpu: int | None = matrix.device.id if is_on_gpu(matrix) else None
        self._matrix = matrix
        self._encoders: dict[int, ColumnEncoder] = {}
        self._missing_columns: list[int] = []
        with on_device_of(matrix):
            for index, encoder in encoders.items():
                if encoder.kind == NUMBERS:
                    self._encoders[index] = encoder
                elif encoder.kind == NOTHING or bool((matrix[:, index] != matrix[:, index]).all()):
                    self._missing_columns.append(index)
                else:
                    raise _kind_error(source.label(index), encoder.kind, NUMBERS)
            has_offset = any(isinstance(encoder, Scale) for encoder in self._encoders.values())
            self._dtype = _FLOATS[has_offset or not _fits_float32(matrix)]

    def block(self, start: int, stop: int) -> Array:
        rows = self._matrix[start:stop]
        if rows.dtype == self._dtype and not self._encoders and not self._missing_columns:
            return rows
        with on_device_of(rows):
            block = rows.astype(self._dtype)
            for index, encoder in self._encoders.items():
                block[:, index] = encoder.encode(rows[:, index])
            for index in self._missing_columns:
                block[:, index] = missing_value(self.n_levels[index])
            return block


class ColumnTable:
    """A `Table` over separate columns. Blocks are column-major, and float32 if that loses nothing."""

    gpu = None

    def __init__(
        self, source: Source, columns: list[Column], encoders: Mapping[int, ColumnEncoder], n_levels: Array
    ) -> None:
        self.n_rows, self.n_levels = source.n_rows, n_levels
        self._writers: list[_Writer] = []
        needs_float64 = False
        for index, column in enumerate(columns):
            encoder = encoders.get(index, PLAIN)
            writer = _direct_writer(column, encoder)
            if writer is None:
                column = to_column(column, source.label(index))
                kind = kind_of(column.type)
                if encoder.kind == NOTHING or (kind != encoder.kind and is_all_missing(column)):
                    self._writers.append(partial(_write_constant, missing_value(n_levels[index])))
                    continue
                if kind != encoder.kind:
                    raise _kind_error(source.label(index), encoder.kind, kind)
                writer = partial(_write_chunks, column, encoder)
            self._writers.append(writer)
            if not needs_float64 and isinstance(encoder, Scale):
                needs_float64 = encoder != PLAIN or not _fits_float32(column)
        self.dtype = _FLOATS[needs_float64]

    def block(self, start: int, stop: int) -> np.ndarray:
        block = np.empty((min(stop, self.n_rows) - start, len(self._writers)), self.dtype, order="F")
        self.write(start, block)
        return block

    def write(self, start: int, block: np.ndarray) -> None:
        """Fill `block` with the encoded rows from `start` on."""
        for write, out in zip(self._writers, block.T, strict=True):
            write(start, out)


def number_format(numbers: Array | pa.ChunkedArray) -> tuple[bool, int]:
    """Return whether the numbers are floats, and their width in bits."""
    if isinstance(numbers, pa.ChunkedArray):
        return pa.types.is_floating(numbers.type), numbers.type.bit_width
    return numbers.dtype.kind == "f", 8 * numbers.dtype.itemsize


def missing_value(n_levels: int) -> float:
    """Return how a missing value is encoded: code 0 in a categorical column, and otherwise NaN."""
    return 0.0 if n_levels else np.nan


def _direct_writer(column: Column, encoder: ColumnEncoder) -> _Writer | None:
    """Return a writer that bypasses Arrow, or None if the column's type or kind rules that out."""
    if isinstance(column, np.ndarray) and encoder.kind == NUMBERS:
        return partial(_write_vector, column, encoder.encode)
    if isinstance(column, PandasCategorical) and isinstance(encoder, Levels):
        indices, categories = column
        if kind_of(categories.type) == encoder.kind and len(categories) <= max(len(indices), FEW_VALUES):
            return partial(_write_vector, indices, encoder.index_encoder(categories))
    return None


def _write_vector(values: np.ndarray, convert: Callable, start: int, out: np.ndarray) -> None:
    out[:] = convert(values[start : start + len(out)])


def _write_chunks(column: pa.ChunkedArray, encoder: ColumnEncoder, start: int, out: np.ndarray) -> None:
    row = 0
    for chunk in (column if len(out) == len(column) else column.slice(start, len(out))).chunks:
        encoder.write(chunk, out[row : row + len(chunk)])
        row += len(chunk)


def _write_constant(value: float, start: int, out: np.ndarray) -> None:
    out[:] = value


def _fits_float32(numbers: Array | pa.ChunkedArray) -> bool:
    """True if the numbers are sure to be exact as float32."""
    numbers = decoded(numbers) if isinstance(numbers, pa.ChunkedArray) else numbers
    is_float, bits = number_format(numbers)
    return bits <= 32 if is_float else bits <= 16 or max_abs(numbers) <= FLOAT32_MAX_EXACT


def _kind_error(label: str, expected: str, given: str) -> ValueError:
    return ValueError(f"In X, {label} holds {given}, but it held {expected} when the model was fitted.")
