"""Predictions for a Dask collection, as a lazy collection."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask import delayed, is_dask_collection

from gpuforest._core.dask_internals import empty_index
from gpuforest.data.arrays import to_host
from gpuforest.distributed.client import current_client, send, worker_device
from gpuforest.distributed.inputs import in_whole_rows
from gpuforest.tree.model_state import state_of

# These are as long as the training table, and no prediction reads them.
_NOT_SENT = ("oob_decision_function_", "oob_prediction_")


def portable(model: Any) -> Any:
    """Return a shallow copy of the estimator with the device and attributes that workers need."""
    state_of(model)  # raises here, and not on a worker, if it is not fitted
    light = copy(model)
    for name in _NOT_SENT:
        vars(light).pop(name, None)
    light.device, light._is_for_workers = worker_device(model.device), True
    return light


@dataclass(frozen=True)
class Call:
    """A row-wise method, with those of its arguments that are the same for all rows."""

    method: Callable
    arguments: dict[str, Any]

    def on(self, model: Any, rows: Any, exposure: Any) -> np.ndarray:
        per_row = {} if exposure is None else {"exposure": exposure}
        return to_host(self.method(model, rows, **self.arguments, **per_row))

    def on_no_rows(self, model: Any, has_exposure: bool) -> np.ndarray:
        """Return an empty array with the results' dtype and shape, found from a row of missing values."""
        names = model.schema_.names
        row = (
            pa.table([pa.nulls(1)] * len(names), names)
            if names
            else np.full((1, model.n_features_in_), np.nan)
        )
        return self.on(model, row, np.ones(1) if has_exposure else None)[:0]


def _as_array(rows: Any, model: Any, call: Call, empty: np.ndarray, exposure: Any = None) -> np.ndarray:
    return call.on(model, rows, exposure) if len(rows) else empty


def _as_pandas(rows: Any, model: Any, call: Call, empty: np.ndarray, exposure: Any = None) -> Any:
    return _indexed(_as_array(rows, model, call, empty, exposure), rows.index, model, call)


def _indexed(result: np.ndarray, index: Any, model: Any, call: Call) -> Any:
    if result.ndim == 1:
        return pd.Series(result, index)
    is_by_class = call.method.__name__.endswith("_proba") and hasattr(model, "classes_")
    return pd.DataFrame(result, index, model.classes_ if is_by_class else None)


def _in_known_chunks(collection: Any) -> Any:
    if not isinstance(collection, da.Array):
        return collection.to_dask_array(lengths=True)
    return collection.copy().compute_chunk_sizes() if np.isnan(collection.shape[0]) else collection


def _partition_like(X: Any, exposure: Any) -> Any:
    """Return `exposure` as a Dask vector with X's partitions. Unless both are indexed, this counts rows."""
    if isinstance(X, dd.DataFrame) and isinstance(exposure, dd.Series):
        return exposure
    lengths = _in_known_chunks(X.index if isinstance(X, dd.DataFrame) else X).chunks[0]
    vector = (
        _in_known_chunks(exposure) if is_dask_collection(exposure) else da.from_array(np.asarray(exposure))
    )
    if vector.shape != (sum(lengths),):
        raise ValueError(f"exposure.shape == {vector.shape}, expected {(sum(lengths),)}: one for each row.")
    vector = vector.rechunk((lengths,))
    return dd.from_dask_array(vector, index=X.index) if isinstance(X, dd.DataFrame) else vector


def call_lazily(method: Callable, model: Any, X: Any, arguments: dict[str, Any]) -> Any:
    """Return `method(model, X, **arguments)` as a Dask array, or if possible with a DataFrame's index."""
    client, X = current_client(), in_whole_rows(X)
    per_row = [_partition_like(X, arguments.pop("exposure"))] if is_vector(arguments.get("exposure")) else []
    call, sent = Call(method, arguments), send(client, portable(model))
    empty = client.submit(Call.on_no_rows, call, sent, bool(per_row), pure=False).result()
    if isinstance(X, dd.DataFrame) and empty.ndim < 3:
        meta = _indexed(empty, empty_index(X), model, call)
        return X.map_partitions(
            _as_pandas, delayed(sent), call, empty, *per_row, meta=meta, enforce_metadata=False
        )
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * X.npartitions
    partitions = zip(lengths, *(np.ravel(item.to_delayed()) for item in (X, *per_row)), strict=True)
    return da.concatenate(
        [
            da.from_delayed(
                delayed(_as_array)(rows, sent, call, empty, *rest), (length, *empty.shape[1:]), meta=empty
            )
            for length, rows, *rest in partitions
        ]
    )


def is_vector(exposure: Any) -> bool:
    """True if `exposure` has one value per row, and is not one number or the name of a column."""
    return exposure is not None and not np.isscalar(exposure)
