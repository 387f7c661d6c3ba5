"""Opens a Dask collection for `fit`: its partitions stay on the workers, and vectors come to the client."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask import is_dask_collection
from distributed import Client

from gpuforest.data.schema import Schema
from gpuforest.distributed.client import current_client
from gpuforest.distributed.table import ClusterTable, learn_partitions
from gpuforest.io.inputs import open_inputs


def in_whole_rows(X: Any) -> Any:
    """Return a Dask DataFrame as it is, or a Dask array rechunked so that each chunk has all the columns."""
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a Dask DataFrame or a 2D Dask array, but is {X!r:.200}.")
    if not isinstance(X, da.Array) or X.numblocks[1] == 1:
        return X
    return (X.copy().compute_chunk_sizes() if np.isnan(X.shape[1]) else X).rechunk({1: -1})


def _persisted(client: Client, items: dict[str, Any]) -> dict[str, Any]:
    """Persist the Dask collections together, so that they share any shuffle, and so their order of rows."""
    for wants_arrays in (False, True):
        lazy = {
            name: item
            for name, item in items.items()
            if is_dask_collection(item) and isinstance(item, da.Array) == wants_arrays
        }
        items = items | dict(zip(lazy, client.persist(list(lazy.values())) if lazy else (), strict=True))
    return items


def learn_collection(
    X: Any, vectors: Mapping[str, Any], categorical_features: Any
) -> tuple[Schema, ClusterTable, dict[str, Any]]:
    """Return a training collection's schema, its table on the cluster, and the computed vectors."""
    client, X = current_client(), in_whole_rows(X)
    # Named columns are taken out only now, so that they keep the order of X's rows.
    vectors = _persisted(client, {**vectors, "X": X})
    X, vectors = open_inputs(vectors.pop("X"), vectors)
    partitions = client.compute(np.ravel(X.to_delayed()).tolist())
    schema, table = learn_partitions(client, partitions, categorical_features)
    # This comes last, so that the table notices if a lost partition is recomputed in another order.
    lazy = {name: client.compute(vector) for name, vector in vectors.items() if is_dask_collection(vector)}
    return schema, table, vectors | client.gather(lazy)
