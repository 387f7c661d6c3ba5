"""What `fit` is given: a table, and vectors with an entry for each of its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest.data.columns import decoded, is_from, to_column
from gpuforest.data.labels import NamedColumn
from gpuforest.data.names import listing, match_names
from gpuforest.data.sources import open_source
from gpuforest.io.npy import is_array_file, load_array
from gpuforest.io.options import is_location, is_on_file

# By the name of an argument: the columns that it names, each after its name.
_Found = Mapping[str, Sequence[tuple[str, pa.ChunkedArray]]]


def open_inputs(X: Any, vectors: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The features, and each vector by the name of its argument.

    A vector may be the path of a .npy file, or the name of a column of X, which is then no feature. It
    becomes a `NamedColumn`, and a list of several names for y becomes an Arrow table.
    """
    vectors = {key: load_array(given) if is_array_file(given) else given for key, given in vectors.items()}
    named = {key: [given] for key, given in vectors.items() if isinstance(given, str)}
    for given in vectors.values():
        if is_location(given) and not isinstance(given, str):
            raise ValueError(f"Cannot read {given}: only a .npy file can hold a vector, and this is none.")
    y = vectors.get("y", ())
    may_be_names = isinstance(y, list | tuple) and len(y) > 0 and all(isinstance(item, str) for item in y)
    if not named and not may_be_names:
        return X, vectors
    found: _Found = {}
    if is_on_file(X):
        from gpuforest.io.dataset import open_dataset
        from gpuforest.io.vectors import read_vectors

        X = open_dataset(X)
        if may_be_names and len(set(y)) == len(y) and match_names(y, X.source.names):
            named["y"] = list(y)
        if named:
            X, found = read_vectors(X, named)
    else:
        if may_be_names and hasattr(X, "shape") and len(y) != X.shape[0] and set(y) & set(_names_of(X)):
            named["y"] = list(y)
        if named:
            X, found = _split(X, named)
    for key, columns in found.items():
        is_one = len(columns) == 1
        vectors[key] = NamedColumn(*columns[0]) if is_one else pa.table({n: decoded(c) for n, c in columns})
    return X, vectors


def _names_of(X: Any) -> Sequence[str]:
    if isinstance(X, np.ndarray):
        return X.dtype.names or ()
    is_frame = is_from("pandas", "DataFrame", X) or is_from("polars", "DataFrame", X)
    return list(X.columns) if is_frame else getattr(X, "column_names", ())


def _split(X: Any, named: Mapping[str, list[str]]) -> tuple[Any, _Found]:
    present = _names_of(X)
    for key, names in named.items():
        if missing := [name for name in names if name not in present]:
            has = f"Its columns are {listing(present)}" if present else "It has no column names"
            raise ValueError(f"X has no column {listing(missing)}, which {key} names. {has}.")
    wanted = list(dict.fromkeys(name for names in named.values() for name in names))
    if isinstance(X, np.ndarray):
        features, others = X[[name for name in present if name not in wanted]], X[wanted]
    elif isinstance(X, pa.Table | pa.RecordBatch):
        features, others = X.drop_columns(wanted), X.select(wanted)
    else:
        features, others = (
            X.drop(columns=wanted) if is_from("pandas", "DataFrame", X) else X.drop(wanted),
            X[wanted],
        )
    vectors = open_source(others).select(tuple(wanted)).vectors
    columns = {
        name: to_column(vector, f"column {name!r}") for name, vector in zip(wanted, vectors, strict=True)
    }
    return features, {key: [(name, columns[name]) for name in names] for key, names in named.items()}
