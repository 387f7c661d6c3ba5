"""Encodes a few rows of Python objects cell by cell, which is far quicker than making columns of them.

Only the plainest cells are read here. Anything else, and so every error, is left to `ColumnTable`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuforest.data.columns import NOTHING, NUMBERS, TEXT
from gpuforest.data.levels import FEW_VALUES, Levels
from gpuforest.data.scales import FLOAT64_WHOLE, PLAIN
from gpuforest.data.sources import Source
from gpuforest.data.tables import ColumnEncoder, largest_size, missing_value

_KINDS: dict[type, str] = {
    **dict.fromkeys([bool, int, float, np.int64, np.float64], NUMBERS),
    str: TEXT,
    type(None): NOTHING,
}


class EncodedTable(NamedTuple):
    matrix: np.ndarray
    n_rows: int
    n_levels: np.ndarray
    gpu: None = None

    def block(self, start: int, stop: int) -> np.ndarray:
        return self.matrix[start:stop]


class RowEncoder:
    def __init__(self, encoders: Mapping[int, ColumnEncoder], n_levels: np.ndarray) -> None:
        self._n_levels = n_levels
        # For each column: the kind of cell that is read here, its levels if any, and what missing becomes.
        self._columns: list[tuple[str, Levels | None, float]] = []
        for index, count in enumerate(n_levels):
            encoder = encoders.get(index, PLAIN)
            kind = encoder.kind if _is_plain(encoder) else NOTHING
            self._columns.append(
                (kind, encoder if isinstance(encoder, Levels) else None, missing_value(count))
            )

    def encode(self, source: Source) -> EncodedTable | None:
        """The table of a source that `is_few_objects`, or None if some cell needs more care."""
        numbers: list[Any] = []
        for row in np.transpose(source.vectors).tolist():
            for cell, (kind, levels, missing) in zip(row, self._columns, strict=True):
                given = _KINDS.get(type(cell))
                if given is None:
                    return None
                if cell is None or cell != cell:
                    numbers.append(missing)
                elif given != kind or (type(cell) is int and abs(cell) > FLOAT64_WHOLE):
                    return None
                elif levels is None:
                    numbers.append(cell)
                elif code := levels.code_of.get(cell):
                    numbers.append(code)
                elif given == NUMBERS or cell.isprintable():  # Arrow refuses half of a surrogate pair
                    numbers.append(levels.other_code)
                else:
                    return None
        matrix = np.array(numbers, np.float64).reshape(source.n_rows, -1)
        return EncodedTable(matrix, source.n_rows, self._n_levels)


def is_few_objects(source: Source) -> bool:
    return source.n_rows <= FEW_VALUES and type(source.vectors) is np.ndarray and source.vectors.dtype == "O"


def _is_plain(encoder: ColumnEncoder) -> bool:
    """Whether Python's own equality and conversion give what the coder would."""
    if not isinstance(encoder, Levels):
        return encoder == PLAIN
    if encoder.values.type == pa.int64():
        return largest_size(encoder.values.to_numpy()) < FLOAT64_WHOLE
    return encoder.kind == TEXT or encoder.values.type == pa.bool_()
