"""The two kinds of `problem.Table`. Each checks its values once, and converts rows only on request."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.arrays import array_module, is_on_gpu, on_device_of
from gpuforest.data.columns import NOTHING, NUMBERS, decoded, is_all_missing, kind_of
from gpuforest.data.levels import Levels
from gpuforest.data.scales import FLOAT32_WHOLE, PLAIN, Scale
from gpuforest.data.sources import Source
from gpuforest.problem import Array

# Columns that have no coder hold plain numbers.
Coder = Scale | Levels

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
# Checks go this many cells at a time, so that their temporaries stay in cache, or at least small on a GPU.
_CHECKED_CELLS = 1 << 18
_CHECKED_GPU_CELLS = 1 << 26


class MatrixTable:
    """A NumPy or CuPy matrix of numbers. Blocks of a plain float32 or float64 one are views."""

    def __init__(self, source: Source, coders: Mapping[int, Coder], n_levels: np.ndarray) -> None:
        matrix: Array = source.matrix
        self.n_rows = source.n_rows
        self.n_levels = n_levels
        self.gpu: int | None = matrix.device.id if is_on_gpu(matrix) else None
        self._matrix = matrix
        self._coders: dict[int, Coder] = {}
        self._blank_columns: list[int] = []
        with on_device_of(matrix):
            if matrix.dtype.kind == "f" and (infinite := _find_infinite_column(matrix)) is not None:
                raise _infinity_error(source.label(infinite))
            for index, coder in coders.items():
                if coder.kind == NUMBERS:
                    self._coders[index] = coder
                elif coder.kind == NOTHING or bool((matrix[:, index] != matrix[:, index]).all()):
                    self._blank_columns.append(index)
                else:
                    raise _kind_error(source.label(index), coder.kind, NUMBERS)
            has_offset = any(isinstance(coder, Scale) for coder in self._coders.values())
            self._dtype = _FLOATS[has_offset or not _matrix_fits_float32(matrix)]

    def block(self, start: int, stop: int) -> Array:
        rows = self._matrix[start:stop]
        if rows.dtype == self._dtype and not self._coders and not self._blank_columns:
            return rows
        with on_device_of(rows):
            block = rows.astype(self._dtype)
            for index, coder in self._coders.items():
                block[:, index] = coder.encode(rows[:, index])
            for index in self._blank_columns:
                block[:, index] = _missing_value(self.n_levels[index])
            return block


class ColumnTable:
    """Arrow columns. Blocks are column-major."""

    gpu = None

    def __init__(
        self,
        source: Source,
        columns: list[pa.ChunkedArray],
        coders: Mapping[int, Coder],
        n_levels: np.ndarray,
    ) -> None:
        self.n_rows = source.n_rows
        self.n_levels = n_levels
        # A column without a coder here is all missing, or was so in training.
        self._columns: list[tuple[pa.ChunkedArray, Coder | None]] = []
        is_wide = False
        for index, column in enumerate(columns):
            coder, kind = coders.get(index, PLAIN), kind_of(column.type)
            if coder.kind == NOTHING or (kind != coder.kind and is_all_missing(column)):
                self._columns.append((column, None))
                continue
            if kind != coder.kind:
                raise _kind_error(source.label(index), coder.kind, kind)
            if kind == NUMBERS and _has_infinity(column):
                raise _infinity_error(source.label(index))
            self._columns.append((column, coder))
            if isinstance(coder, Scale) and not is_wide:
                is_wide = coder != PLAIN or not _column_fits_float32(column)
        self._dtype = _FLOATS[is_wide]

    def block(self, start: int, stop: int) -> np.ndarray:
        n_rows = min(stop, self.n_rows) - start
        block = np.empty((n_rows, len(self._columns)), self._dtype, order="F")
        for (column, coder), out, n_levels in zip(self._columns, block.T, self.n_levels, strict=True):
            if coder is None:
                out[:] = _missing_value(n_levels)
                continue
            row = 0
            for chunk in (column if n_rows == self.n_rows else column.slice(start, n_rows)).chunks:
                coder.write(chunk, out[row : row + len(chunk)])
                row += len(chunk)
        return block


def largest_size(integers: pa.ChunkedArray) -> int:
    """The greatest absolute value in a column of integers."""
    return max(abs(bound or 0) for bound in pc.min_max(integers).as_py().values())


def _missing_value(n_levels: int) -> float:
    return 0.0 if n_levels else np.nan


def _matrix_fits_float32(matrix: Array) -> bool:
    if matrix.dtype.kind == "f":
        return matrix.dtype.itemsize <= 4
    return matrix.dtype.itemsize <= 2 or max(-int(matrix.min()), int(matrix.max())) <= FLOAT32_WHOLE


def _column_fits_float32(column: pa.ChunkedArray) -> bool:
    column = decoded(column)
    if pa.types.is_floating(column.type):
        return column.type.bit_width == 32
    return column.type.bit_width <= 16 or largest_size(column) <= FLOAT32_WHOLE


def _find_infinite_column(matrix: Array) -> int | None:
    xp = array_module(matrix)
    # Follow the order in memory.
    lines = matrix.T if abs(matrix.strides[0]) < abs(matrix.strides[1]) else matrix
    step = max(1, (_CHECKED_CELLS if xp is np else _CHECKED_GPU_CELLS) // lines.shape[1])
    for start in range(0, len(lines), step):
        is_infinite = xp.isinf(lines[start : start + step])
        if is_infinite.any():
            line, place = divmod(int(is_infinite.argmax()), lines.shape[1])
            return place if lines is matrix else start + line
    return None


def _has_infinity(column: pa.ChunkedArray) -> bool:
    type_ = column.type
    if not pa.types.is_floating(type_.value_type if isinstance(type_, pa.DictionaryType) else type_):
        return False
    return any(np.isinf(decoded(chunk).to_numpy(zero_copy_only=False)).any() for chunk in column.chunks)


def _infinity_error(label: str) -> ValueError:
    return ValueError(f"Input X contains infinity, in {label}. Replace it with a finite number, or with NaN.")


def _kind_error(label: str, fitted: str, given: str) -> ValueError:
    return ValueError(f"In X, {label} holds {given}, but it held {fitted} when the model was fitted.")
