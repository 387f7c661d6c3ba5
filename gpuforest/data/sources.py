"""Opening a feature table in memory, from any library, as a numeric matrix or as separate columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest._core.dask_internals import is_dask
from gpuforest._core.types import Array
from gpuforest.data.arrays import as_array
from gpuforest.data.columns import Column, open_column
from gpuforest.data.libraries import is_from
from gpuforest_kernels.layout import MAX_COLUMNS, MAX_ROWS


@dataclass(slots=True)
class Source:
    """A user's table before any value is converted. Exactly one of `matrix` and `vectors` is set."""

    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None
    matrix: Array | None = None  # NumPy or CuPy; bools, integers or floats
    vectors: Sequence[Any] | np.ndarray = ()  # one for each column; if an array, the transposed table

    def label(self, index: int) -> str:
        """Return a column's description for messages, such as "column 'age'"."""
        return f"column {index}" if self.names is None else f"column {self.names[index]!r}"

    def columns(self) -> list[Column]:
        """Return the vectors, each opened as a `Column`. The list is empty for a matrix."""
        return [open_column(vector, self.label(index)) for index, vector in enumerate(self.vectors)]

    def select(self, names: tuple[str, ...]) -> "Source":
        """Return a source of the named columns, in this order."""
        position = {name: index for index, name in enumerate(self.names or ())}
        vectors = self.vectors if self.matrix is None else self.matrix.T
        return Source(self.n_rows, len(names), names, vectors=[vectors[position[name]] for name in names])


def open_source(X: Any) -> Source:
    """Return the shape, names and values of `X`, unconverted. Raise if no model can take it."""
    if isinstance(X, np.ndarray):
        return _from_array(X)
    if is_from("pandas", "DataFrame", X):
        return _from_pandas(X)
    if is_from("polars", "DataFrame", X):
        return _from_vectors(X.shape, X.columns, X.get_columns())
    if isinstance(X, pa.Table | pa.RecordBatch):
        return _from_vectors(X.shape, X.schema.names, X.columns)
    if is_from("polars", "LazyFrame", X):
        raise TypeError("X is a Polars LazyFrame. Pass X.collect().")
    if is_dask(X) and hasattr(X, "columns"):
        raise TypeError("X is a Dask DataFrame, which this cannot take in partitions. Pass X.compute().")
    return _from_array(X)


def check_unique_names(names: Sequence[str]) -> None:
    """Raise if any column name is repeated."""
    if len(set(names)) < len(names):
        repeated = ", ".join(repr(name) for name, count in Counter(names).items() if count > 1)
        raise ValueError(f"Column names must be unique, but these are repeated: {repeated}.")


def _from_array(X: Any) -> Source:
    array = as_array(X)
    if array.ndim == 1 and array.dtype.names:
        names = array.dtype.names
        return _from_vectors((len(array), len(names)), names, [array[name] for name in names])
    if array.ndim != 2:
        found = f"{array.ndim}D array" if array.ndim else type(X).__name__
        raise ValueError(
            f"Expected 2D array, got {found} instead. Reshape your data with array.reshape(-1, 1) "
            "if it has a single feature, or array.reshape(1, -1) if it is a single sample."
        )
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    check_shape(array.shape)
    if _is_plain_number(array.dtype) and not isinstance(array, np.ma.MaskedArray):
        return Source(array.shape[0], array.shape[1], None, matrix=array)
    return Source(array.shape[0], array.shape[1], None, vectors=array.T)


def _from_pandas(frame: Any) -> Source:
    source = _from_vectors(frame.shape, frame.columns.tolist(), ())
    dtypes = frame.dtypes.tolist()
    if all(_is_plain_number(dtype) and dtype == dtypes[0] for dtype in dtypes):
        # Two conversions share memory only if pandas holds one matrix, and so can hand it over uncopied.
        first_row = frame.iloc[:1]
        if np.may_share_memory(first_row.to_numpy(), first_row.to_numpy()):
            source.matrix = frame.to_numpy()
            return source
    # The public way makes a Series for each column, which takes longer than encoding a small table.
    arrays = getattr(frame, "_iter_column_arrays", None)
    source.vectors = list(arrays()) if arrays else [series for _, series in frame.items()]
    return source


def _from_vectors(shape: tuple[int, int], labels: Sequence[Any], vectors: Sequence[Any]) -> Source:
    check_shape(shape)
    n_strings = sum(isinstance(label, str) for label in labels)
    if 0 < n_strings < len(labels):
        raise TypeError(
            "Feature names are only supported if all input features have string names. "
            "Convert them with X.columns = X.columns.astype(str)."
        )
    check_unique_names(labels)
    return Source(*shape, tuple(map(str, labels)) if n_strings else None, vectors=vectors)


def _is_plain_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise if a table has no rows or columns, or more than the engine can index."""
    for size, what, limit in ((shape[0], "sample", MAX_ROWS), (shape[1], "feature", MAX_COLUMNS)):
        if size == 0:
            raise ValueError(
                f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required."
            )
        if size > limit:
            raise ValueError(f"X has {size:,} {what}s, and the limit is {limit:,}.")
