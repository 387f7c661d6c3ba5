"""Validates a regressor's targets, and prepares the inputs of each built-in criterion."""

from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest._core.types import MAX_VALUES, Array, LeafSpec, Targets
from gpuforest.backends.cpu.criteria import poisson_inputs
from gpuforest.data.arrays import array_module, on_device_of, to_host
from gpuforest.data.labels import as_vector, encode_values, shape_of
from gpuforest.tree.forest import exponents_of
from gpuforest_kernels.criteria.outputs import ManyOutputs
from gpuforest_kernels.criteria.poisson import EXPOSURE, Poisson
from gpuforest_kernels.row_criteria.absolute import AbsoluteError
from gpuforest_kernels.row_criteria.buffers import buffer_capacity

# A leaf's rate may be 2**this times lower than the lowest positive rate of any one row.
_RATE_BITS = 32


def columns_of(y: Any) -> list[Any] | None:
    """Return the columns of a table, a matrix or a record array, or None if `y` has fewer than two."""
    if y is None or hasattr(y, "tocsr"):
        return None
    if isinstance(y, pa.Table | pa.RecordBatch):
        columns = y.columns
    elif hasattr(y, "columns") and len(shape_of(y)) == 2:
        columns = y.get_columns() if hasattr(y, "get_columns") else [series for _, series in y.items()]
    elif getattr(getattr(y := as_vector(y), "dtype", None), "names", None):
        columns = [y[name] for name in y.dtype.names]
    else:
        columns = list(y.T) if len(shape_of(y)) == 2 else []
    return columns if len(columns) > 1 else None


def encode_outputs(y: Any, n_rows: int) -> Array:
    """Return `y` as finite float64: a vector, or a matrix if it has several columns."""
    if (columns := columns_of(y)) is None:
        return encode_values(y, n_rows)
    if len(columns) > MAX_VALUES:
        raise ValueError(f"y has {len(columns):,} columns, and the limit is {MAX_VALUES:,}.")
    vectors = [encode_values(column, n_rows) for column in columns]
    with on_device_of(vectors[0]):
        return array_module(vectors[0]).stack(vectors, axis=1)


def encode_exposure(exposure: Any, n_rows: int, allows_zero: bool = False) -> np.ndarray:
    """Return `exposure` as one positive float64 for each row, on the host. A scalar applies to every row."""
    try:
        exposure = np.full(n_rows, exposure) if np.isscalar(exposure) else exposure
        values = to_host(encode_values(exposure, n_rows))
    except ValueError as error:
        raise ValueError(f"exposure must have a finite number for each of the {n_rows:,} rows.") from error
    if (is_bad := values < 0 if allows_zero else values <= 0).any():
        wanted = "not be negative" if allows_zero else "be positive"
        raise ValueError(f"exposure must {wanted}, but row {is_bad.argmax()} has {values[is_bad.argmax()]}.")
    return values


def _poisson_targets(targets: Targets) -> Targets:
    counts = to_host(targets.values)
    if (is_bad := counts < 0).any():
        raise ValueError(f"criterion='poisson' needs counts, but y is negative in row {is_bad.argmax()}.")
    if not counts.any():
        raise ValueError("criterion='poisson' needs some y above 0, but all are 0.")
    inputs = poisson_inputs(counts, 1.0 if targets.exposure is None else targets.exposure)
    with np.errstate(over="ignore"):
        rates = counts / inputs[:, EXPOSURE]
    if not (np.isfinite(inputs).all() and np.isfinite(rates).all()):
        raise ValueError("y is too large, or exposure too small, for a Poisson deviance to be finite.")
    top, bottom = exponents_of(rates)
    return targets._replace(inputs=inputs, criterion=Poisson((0,)), exponents=(top + 1, bottom - _RATE_BITS))


def regression_targets(criterion: str, targets: Targets) -> Targets:
    """Return the targets with the inputs and kernel criterion that the built-in `criterion` needs, if any."""
    values = targets.values
    if values.ndim == 2:
        width = values.shape[1]
        if criterion != "squared_error":
            raise ValueError(f"y has {width} columns, but criterion={criterion!r} takes one.")
        return targets._replace(inputs=values, criterion=ManyOutputs((0,), width), leaves=LeafSpec(width))
    if criterion == "poisson":
        return _poisson_targets(targets)
    if criterion == "absolute_error":
        capacity = buffer_capacity(len(values))
        return targets._replace(inputs=values[:, None], criterion=AbsoluteError((0,), capacity))
    return targets
