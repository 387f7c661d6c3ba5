"""Opens any `X` as a `Table`. Every fit, prediction and out-of-bag tool gets its rows from here."""

from typing import Any, NamedTuple

from gpuforest._core.dask_internals import is_dask
from gpuforest._core.types import Table
from gpuforest.data.schema import Schema, learn_schema
from gpuforest.distributed import client_for_files
from gpuforest.io.inputs import Vectors, open_inputs, source_kind
from gpuforest.io.npy import is_array_file, load_array


class OpenedTable(NamedTuple):
    schema: Schema
    table: Table
    vectors: Vectors  # in this process's memory


def open_table(
    X: Any,
    vectors: Vectors | None = None,
    *,
    schema: Schema | None = None,
    categorical_features: Any = "auto",
    estimator_name: str = "gpuforest",
) -> OpenedTable:
    """Open a table in memory, in files or on a Dask cluster, with the vectors that go with its rows.

    Without a `schema`, one is learned from the table, and a cluster's rows stay on its workers. With one, the
    rows are encoded with it in this process. Dask and the file readers are slow to import, so only the branch
    that needs them does.
    """
    kind, client, vectors = source_kind(X), None if schema else client_for_files(), vectors or {}
    if kind == "dask" and not schema:
        from gpuforest.distributed.inputs import learn_collection

        return OpenedTable(*learn_collection(X, vectors, categorical_features))
    if vectors:
        X, vectors = open_inputs(X, {name: computed(vector) for name, vector in vectors.items()})

    table: Table
    if kind == "files" and (client or not is_array_file(X)):
        from gpuforest.io.dataset import open_dataset
        from gpuforest.io.file_table import encode_files, learn_files

        if schema:
            table = encode_files(open_dataset(X), schema, estimator_name)
        elif client:
            from gpuforest.distributed.files import learn_on_workers

            schema, table = learn_on_workers(client, open_dataset(X), categorical_features)
        else:
            schema, table = learn_files(open_dataset(X), categorical_features)
    else:
        X = load_array(X) if kind == "files" else X
        if schema:
            table = schema.encode(X, estimator_name)
        else:
            schema, table = learn_schema(X, categorical_features)
    return OpenedTable(schema, table, vectors)


def computed(value: Any) -> Any:
    """Return a Dask collection's value, and anything else as it is."""
    return value.compute() if is_dask(value) else value
