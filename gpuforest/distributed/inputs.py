"""What `fit` is given, as partitions on the workers and vectors on the client."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask import is_dask_collection
from distributed import Client

from gpuforest.data.schema import Schema
from gpuforest.distributed.client import current_client
from gpuforest.distributed.table import ClusterTable, learn_partitions
from gpuforest.io.npy import is_array_file, load_array


def in_whole_rows(X: Any) -> Any:
    """A Dask DataFrame, or an array whose chunks have all the columns."""
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a Dask DataFrame or a 2D Dask array, but is {X!r:.200}.")
    if not isinstance(X, da.Array) or X.numblocks[1] == 1:
        return X
    return (X.copy().compute_chunk_sizes() if np.isnan(X.shape[1]) else X).rechunk({1: -1})


def _persisted(client: Client, items: dict[str, Any]) -> dict[str, Any]:
    """Dask collections are started together, so that they share any shuffle, and so their order of rows."""
    for wants_arrays in (False, True):
        lazy = {
            name: item
            for name, item in items.items()
            if is_dask_collection(item) and isinstance(item, da.Array) == wants_arrays
        }
        items = items | dict(zip(lazy, client.persist(list(lazy.values())) if lazy else (), strict=True))
    return items


def _named_columns(X: Any, argument: str, vector: Any) -> list[str]:
    """The columns of X that a vector is the name of. A list of other words is a list of labels."""
    columns = set(getattr(X, "columns", ()))
    if isinstance(vector, str):
        if vector not in columns:
            raise ValueError(f"X has no column {vector!r}, which {argument} names.")
        return [vector]
    is_names = isinstance(vector, list | tuple) and len(vector) < len(columns)
    return list(vector) if is_names and all(isinstance(x, str) and x in columns for x in vector) else []


def learn_collection(
    X: Any, vectors: Mapping[str, Any], categorical_features: Any
) -> tuple[Schema, ClusterTable, dict[str, Any]]:
    client, X = current_client(), in_whole_rows(X)
    vectors = {name: load_array(given) if is_array_file(given) else given for name, given in vectors.items()}
    named = {
        name: columns for name, vector in vectors.items() if (columns := _named_columns(X, name, vector))
    }
    vectors = _persisted(client, {**vectors, "X": X})
    X = vectors.pop("X")
    if named:
        vectors |= {
            name: X[vectors[name] if isinstance(vectors[name], str) else named[name]] for name in named
        }
        X = X.drop(columns=list({column for columns in named.values() for column in columns}))
    partitions = client.compute(np.ravel(X.to_delayed()).tolist())
    schema, table = learn_partitions(client, partitions, categorical_features)
    # After the table has noted its rows: if a partition is made again in another order, it will notice.
    lazy = {name: client.compute(vector) for name, vector in vectors.items() if is_dask_collection(vector)}
    return schema, table, vectors | client.gather(lazy)
