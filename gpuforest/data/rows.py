"""A fast path for predicting a few rows of Python objects: encoding cell by cell, without making columns.

It handles only the simplest cells. Anything else, and so every error, is left to `ColumnTable`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuforest.data.columns import NOTHING, NUMBERS, TEXT
from gpuforest.data.levels import FEW_VALUES, Levels
from gpuforest.data.scales import FLOAT64_MAX_EXACT, PLAIN, max_abs
from gpuforest.data.sources import Source
from gpuforest.data.tables import ColumnEncoder, missing_value

_KINDS: dict[type, str] = {
    **dict.fromkeys([bool, int, float, np.int64, np.float64], NUMBERS),
    str: TEXT,
    type(None): NOTHING,
}


class EncodedTable(NamedTuple):
    """A `Table` over a matrix in host memory that is encoded already."""

    matrix: np.ndarray
    n_rows: int
    n_levels: np.ndarray
    gpu: None = None

    def block(self, start: int, stop: int) -> np.ndarray:
        return self.matrix[start:stop]


class RowEncoder:
    """Encodes a few rows of Python objects with a model's column encoders."""

    def __init__(self, encoders: Mapping[int, ColumnEncoder], n_levels: np.ndarray) -> None:
        self._n_levels = n_levels
        # For each column: the kind of cell that is accepted, its levels if any, and its missing value.
        self._columns: list[tuple[str, Levels | None, float]] = []
        for index, count in enumerate(n_levels):
            encoder = encoders.get(index, PLAIN)
            kind = encoder.kind if _has_fast_path(encoder) else NOTHING
            levels = encoder if isinstance(encoder, Levels) else None
            self._columns.append((kind, levels, missing_value(count)))

    def encode(self, source: Source) -> EncodedTable | None:
        """Encode a source for which `is_few_objects` holds. Return None if a cell needs the slow path."""
        numbers: list[Any] = []
        for row in np.transpose(source.vectors).tolist():
            for cell, (kind, levels, missing) in zip(row, self._columns, strict=True):
                given = _KINDS.get(type(cell))
                if given is None:
                    return None
                if cell is None or cell != cell:
                    numbers.append(missing)
                elif given != kind or (type(cell) is int and abs(cell) > FLOAT64_MAX_EXACT):
                    return None
                elif levels is None:
                    numbers.append(cell)
                elif code := levels.code_of.get(cell):
                    numbers.append(code)
                elif given == NUMBERS or cell.isprintable():  # a lone surrogate is an error in Arrow
                    numbers.append(levels.other_code)
                else:
                    return None
        matrix = np.array(numbers, np.float64).reshape(source.n_rows, -1)
        return EncodedTable(matrix, source.n_rows, self._n_levels)


def is_few_objects(source: Source) -> bool:
    """True if the source is an object array with few enough rows for `RowEncoder`."""
    return source.n_rows <= FEW_VALUES and type(source.vectors) is np.ndarray and source.vectors.dtype == "O"


def _has_fast_path(encoder: ColumnEncoder) -> bool:
    """True if Python's own equality and conversion to float give what the encoder would."""
    if not isinstance(encoder, Levels):
        return encoder == PLAIN
    if encoder.values.type == pa.int64():
        return max_abs(encoder.values.to_numpy()) < FLOAT64_MAX_EXACT
    return encoder.kind == TEXT or encoder.values.type == pa.bool_()
