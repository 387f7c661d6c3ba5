"""Tables for the engine. Each checks its columns' kinds once, and converts rows only on request."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest._core.types import Array
from gpuforest.data.arrays import is_on_gpu, on_device_of
from gpuforest.data.columns import (
    NOTHING,
    NUMBERS,
    Coded,
    Column,
    decoded,
    is_all_missing,
    kind_of,
    to_column,
)
from gpuforest.data.levels import FEW_VALUES, Levels
from gpuforest.data.scales import FLOAT32_WHOLE, PLAIN, Scale
from gpuforest.data.sources import Source

# Columns that have no coder hold plain numbers.
ColumnEncoder = Scale | Levels

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
# Fills a vector with a column's numbers, from a given row on.
_Writer = Callable[[int, np.ndarray], None]


class MatrixTable:
    """A NumPy or CuPy matrix of numbers. Blocks of a plain float32 or float64 one are views."""

    def __init__(self, source: Source, encoders: Mapping[int, ColumnEncoder], n_levels: np.ndarray) -> None:
        matrix: Array = source.matrix
        self.n_rows = source.n_rows
        self.n_levels = n_levels
        self.gpu: int | None = matrix.device.id if is_on_gpu(matrix) else None
        self._matrix = matrix
        self._encoders: dict[int, ColumnEncoder] = {}
        self._blank_columns: list[int] = []
        with on_device_of(matrix):
            for index, encoder in encoders.items():
                if encoder.kind == NUMBERS:
                    self._encoders[index] = encoder
                elif encoder.kind == NOTHING or bool((matrix[:, index] != matrix[:, index]).all()):
                    self._blank_columns.append(index)
                else:
                    raise _kind_error(source.label(index), encoder.kind, NUMBERS)
            has_offset = any(isinstance(encoder, Scale) for encoder in self._encoders.values())
            self._dtype = _FLOATS[has_offset or not _fits_float32(matrix)]

    def block(self, start: int, stop: int) -> Array:
        rows = self._matrix[start:stop]
        if rows.dtype == self._dtype and not self._encoders and not self._blank_columns:
            return rows
        with on_device_of(rows):
            block = rows.astype(self._dtype)
            for index, encoder in self._encoders.items():
                block[:, index] = encoder.encode(rows[:, index])
            for index in self._blank_columns:
                block[:, index] = missing_value(self.n_levels[index])
            return block


class ColumnTable:
    """Separate columns. Blocks are column-major."""

    gpu = None

    def __init__(
        self,
        source: Source,
        columns: list[Column],
        encoders: Mapping[int, ColumnEncoder],
        n_levels: np.ndarray,
    ) -> None:
        self.n_rows = source.n_rows
        self.n_levels = n_levels
        self._writers: list[_Writer] = []
        is_wide = False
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
            if not is_wide and isinstance(encoder, Scale):
                is_wide = encoder != PLAIN or not _fits_float32(column)
        self.dtype = _FLOATS[is_wide]

    def block(self, start: int, stop: int) -> np.ndarray:
        block = np.empty((min(stop, self.n_rows) - start, len(self._writers)), self.dtype, order="F")
        self.write(start, block)
        return block

    def write(self, start: int, block: np.ndarray) -> None:
        for write, out in zip(self._writers, block.T, strict=True):
            write(start, out)


def largest_size(integers: Array | pa.ChunkedArray) -> int:
    """The greatest absolute value among integers."""
    if isinstance(integers, pa.ChunkedArray):
        return max(abs(bound or 0) for bound in pc.min_max(integers).as_py().values())
    return max(-int(integers.min()), int(integers.max()))


def number_format(numbers: Array | pa.ChunkedArray) -> tuple[bool, int]:
    """Whether numbers are floats, and how many bits each takes."""
    if isinstance(numbers, pa.ChunkedArray):
        return pa.types.is_floating(numbers.type), numbers.type.bit_width
    return numbers.dtype.kind == "f", 8 * numbers.dtype.itemsize


def missing_value(n_levels: int) -> float:
    return 0.0 if n_levels else np.nan


def _direct_writer(column: Column, encoder: ColumnEncoder) -> _Writer | None:
    """A writer that does without Arrow, if the column is of the coder's kind and allows one."""
    if isinstance(column, np.ndarray) and encoder.kind == NUMBERS:
        return partial(_write_vector, column, encoder.encode)
    if isinstance(column, Coded) and isinstance(encoder, Levels):
        places, categories = column
        if kind_of(categories.type) == encoder.kind and len(categories) <= max(len(places), FEW_VALUES):
            return partial(_write_vector, places, encoder.translator(categories))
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
    numbers = decoded(numbers) if isinstance(numbers, pa.ChunkedArray) else numbers
    is_float, bits = number_format(numbers)
    return bits <= 32 if is_float else bits <= 16 or largest_size(numbers) <= FLOAT32_WHOLE


def _kind_error(label: str, state: str, given: str) -> ValueError:
    return ValueError(f"In X, {label} holds {given}, but it held {state} when the model was fitted.")
