"""Tells what kind of source `X` is, and takes out the columns that stand for `y`, weights and the like."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from gpuforest._core.dask_internals import is_dask
from gpuforest.data.columns import decoded, to_column
from gpuforest.data.labels import NamedColumn
from gpuforest.data.libraries import is_from
from gpuforest.data.names import format_names, match_names
from gpuforest.data.sources import open_source
from gpuforest.io.npy import is_array_file, load_array
from gpuforest.io.options import Files, is_location

# The arguments of `fit` that have an entry for each row, by name: y, sample_weight, groups and exposure.
Vectors = Mapping[str, Any]


def source_kind(X: Any) -> Literal["memory", "files", "dask"]:
    """Return where the rows of `X` are: in this process, in files, or in a Dask collection."""
    if isinstance(X, np.ndarray):  # first, since predicting one row leaves no time for the other tests
        return "memory"
    if isinstance(X, list | tuple):
        return "files" if X and all(map(is_location, X)) else "memory"
    if isinstance(X, Files) or is_location(X) or is_from("gpuforest.io.dataset", "FileDataset", X):
        return "files"
    return "dask" if is_dask(X) else "memory"


def open_inputs(X: Any, vectors: Vectors) -> tuple[Any, dict[str, Any]]:
    """Return the features, and the vectors with their paths and column names resolved.

    A vector may be the path of a .npy file, or the name of a column of `X`, which is then no feature; `y` may
    be a list of names. One name becomes a `NamedColumn` and several an Arrow table, or else Dask columns.
    """
    vectors = {key: load_array(given) if is_array_file(given) else given for key, given in vectors.items()}
    named = {key: [given] for key, given in vectors.items() if isinstance(given, str)}
    for given in vectors.values():
        if is_location(given) and not isinstance(given, str):
            raise ValueError(f"Cannot read {given}: only a .npy file can hold a vector, and this is none.")
    # A list of strings is either column names or labels, and only the table can tell which.
    y = vectors.get("y")
    words = list(y) if isinstance(y, list | tuple) and all(isinstance(item, str) for item in y) else []
    if not named and not words:
        return X, vectors

    if (kind := source_kind(X)) == "files":
        from gpuforest.io.dataset import open_dataset
        from gpuforest.io.vectors import read_vectors

        X = open_dataset(X)
        if words and len(set(words)) == len(words) and match_names(words, X.source.names):
            named["y"] = words
        X, columns = read_vectors(X, named) if named else (X, {})
        return X, vectors | {key: _as_vector(found) for key, found in columns.items()}

    present = _column_names(X)
    if kind == "dask":  # whose number of rows is not known
        are_names = len(words) < len(present) and set(words) <= set(present)
    else:
        are_names = bool(set(words) & set(present)) and hasattr(X, "shape") and len(words) != X.shape[0]
    if words and are_names:
        named["y"] = words
    for key, names in named.items():
        if missing := [name for name in names if name not in present]:
            has = f"Its columns are {format_names(present)}" if present else "It has no column names"
            raise ValueError(f"X has no column {format_names(missing)}, which {key} names. {has}.")
    if not (wanted := list(dict.fromkeys(name for names in named.values() for name in names))):
        return X, vectors
    if kind == "dask":
        return X.drop(columns=wanted), vectors | {
            key: X[names[0] if len(names) == 1 else names] for key, names in named.items()
        }
    X, taken = _take_columns(X, wanted)
    return X, vectors | {key: _as_vector([(n, taken[n]) for n in names]) for key, names in named.items()}


def _as_vector(columns: Sequence[tuple[str, pa.ChunkedArray]]) -> NamedColumn | pa.Table:
    if len(columns) == 1:
        return NamedColumn(*columns[0])
    return pa.table({name: decoded(column) for name, column in columns})


def _column_names(X: Any) -> Sequence[str]:
    if isinstance(X, np.ndarray):
        return X.dtype.names or ()
    is_frame = is_from("pandas", "DataFrame", X) or is_from("polars", "DataFrame", X) or is_dask(X)
    return list(getattr(X, "columns" if is_frame else "column_names", ()))


def _take_columns(X: Any, names: list[str]) -> tuple[Any, dict[str, pa.ChunkedArray]]:
    """Return a table in memory without the named columns, and those columns."""
    if isinstance(X, np.ndarray):
        features, taken = X[[name for name in _column_names(X) if name not in names]], X[names]
    elif isinstance(X, pa.Table | pa.RecordBatch):
        features, taken = X.drop_columns(names), X.select(names)
    else:
        features = X.drop(columns=names) if is_from("pandas", "DataFrame", X) else X.drop(names)
        taken = X[names]
    pairs = zip(names, open_source(taken).select(tuple(names)).vectors, strict=True)
    return features, {name: to_column(vector, f"column {name!r}") for name, vector in pairs}
