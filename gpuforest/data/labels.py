"""Validating targets and sample weights, encoding them as numbers, and decoding predicted classes."""

import numbers
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuforest._core.types import Array
from gpuforest.data.arrays import array_module, as_array, is_on_gpu, on_device_of, to_host
from gpuforest.data.columns import NOTHING, NUMBERS, compacted, decoded, kind_of, to_column
from gpuforest.data.libraries import is_from
from gpuforest_kernels.layout import MAX_CLASSES

_ROWS_AT_ONCE = 1 << 20


class NamedColumn(NamedTuple):
    """An Arrow column with a name, like a pandas or Polars series, so that a model can record the name."""

    name: str
    values: pa.ChunkedArray


def encode_classes(y: Any, n_rows: int) -> tuple[np.ndarray, Array]:
    """Return the sorted distinct labels, in their given type, and each row's class index (int32)."""
    vector = _target_vector(y, n_rows)
    if _is_numeric_array(vector):
        with on_device_of(vector):
            return _classes_of_numbers(vector)
    column = to_column(vector, "y")
    is_declared = isinstance(column.type, pa.DictionaryType)
    present, positions, example_rows = _factorize(column)
    if not is_declared and pa.types.is_floating(present.type):
        _check_discrete(present.to_numpy())
    _check_n_classes(len(present))
    # Taking one row of each class from the user's own vector keeps types that Arrow would change.
    classes, indices = np.unique(_take_as_given(vector, example_rows), return_inverse=True)
    for start in range(0, n_rows, _ROWS_AT_ONCE):
        batch = positions[start : start + _ROWS_AT_ONCE]
        batch[:] = indices[batch]
    return classes, positions


def decode_classes(classes: np.ndarray, class_indices: Array) -> Array:
    """Return the label of each class index. They stay on the GPU if CuPy can hold them."""
    if is_on_gpu(class_indices) and classes.dtype.kind in "biuf":
        with on_device_of(class_indices):
            return array_module(class_indices).asarray(classes)[class_indices]
    return classes[to_host(class_indices)]


def encode_values(y: Any, n_rows: int) -> Array:
    """Return a regression target as finite float64 values."""
    return _finite_floats(_target_vector(y, n_rows), "y")


def encode_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Return weights as float64, or None for none. They must be finite, not negative and not all 0."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n_rows, sample_weight)
    vector = as_vector(sample_weight)
    if (shape := shape_of(vector)) != (n_rows,):
        raise ValueError(f"sample_weight.shape == {shape}, expected {(n_rows,)}: one weight for each row.")
    weights = _finite_floats(vector, "sample_weight")
    with on_device_of(weights):
        if weights.min() < 0:
            raise ValueError(f"Negative values in sample_weight, the first in row {_first(weights < 0)}.")
        if weights.max() == 0:
            raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def classes_to_arrow(classes: np.ndarray) -> pa.Array:
    """Return the classes as an Arrow array, as text if Arrow cannot hold them (such as intervals)."""
    try:
        return pa.array(classes)
    except (pa.ArrowException, OverflowError):
        return pa.array(map(str, classes))


def classes_to_parts(classes: np.ndarray) -> tuple[dict, pa.Array]:
    """Return the classes for saving: their dtype as JSON, and their values as an Arrow array."""
    kind = classes.dtype.kind
    # Arrow lacks some of NumPy's time units, string types and byte orders.
    stored = classes.astype({"m": "i8", "M": "i8", "u": "u8"}.get(kind, "O"))
    return {"dtype": "O" if kind == "T" else classes.dtype.str}, classes_to_arrow(stored)


def classes_from_parts(json_part: dict, array: pa.Array) -> np.ndarray:
    """Return the classes that `classes_to_parts` saved."""
    return np.array(array.to_pylist(), dtype=json_part["dtype"])


def as_vector(data: Any) -> Any:
    """Return `data` as an array, unless it is an Arrow or Polars vector or has a pandas extension type."""
    if isinstance(data, NamedColumn):
        return data.values
    if isinstance(data, pa.Array | pa.ChunkedArray) or is_from("polars", "Series", data):
        return data
    if is_from("pandas", "Series", data) or is_from("pandas", "Index", data):
        return data.to_numpy() if isinstance(data.dtype, np.dtype) else data
    if is_from("pandas.api.extensions", "ExtensionArray", data):
        import pandas

        return as_vector(pandas.Series(data))
    return as_array(data)


def shape_of(vector: Any) -> tuple[int, ...]:
    """Return the shape of any vector, including Arrow's, which have no `shape`."""
    return vector.shape if hasattr(vector, "shape") else (len(vector),)


def _target_vector(y: Any, n_rows: int) -> Any:
    """Return `y` as a vector of `n_rows` values, with scikit-learn's errors and warnings."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if hasattr(y, "tocsr"):
        raise TypeError("Sparse data was passed for y, but dense data is required.")
    is_frame = hasattr(y, "columns") and len(shape_of(y)) == 2
    vector = y if is_frame else as_vector(y)
    shape = shape_of(vector)
    if shape[1:] == (1,):
        from sklearn.exceptions import DataConversionWarning

        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. "
            "Please change the shape of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        is_arrow = isinstance(y, pa.Table | pa.RecordBatch)
        vector = as_vector(y.column(0) if is_arrow else y[y.columns[0]] if is_frame else vector[:, 0])
    elif len(shape) != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {shape} instead.")
    if shape[0] != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {n_rows} in X, {shape[0]} in y."
        )
    return vector


def _is_numeric_array(vector: Any) -> bool:
    """True for a plain NumPy or CuPy array of real numbers or booleans. Complex ones raise."""
    if type(vector) is not np.ndarray and not is_on_gpu(vector):
        return False
    if vector.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    return vector.dtype.kind in "biuf"


def _finite_floats(vector: Any, name: str) -> Array:
    if not _is_numeric_array(vector):
        column = to_column(vector, name)
        if (kind := kind_of(column.type)) not in (NUMBERS, NOTHING):
            raise ValueError(f"{name} must hold numbers, but it holds {kind}.")
        vector = np.empty(len(column))
        for rows, batch in _batches(column):
            vector[rows] = decoded(batch).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    with on_device_of(vector):
        values = array_module(vector).ascontiguousarray(vector, dtype=np.float64)
        _check_finite(values, name)
    return values


def _classes_of_numbers(labels: Array) -> tuple[np.ndarray, Array]:
    """Return the result of `encode_classes` for a numeric array, on the array's own device."""
    xp = array_module(labels)
    if labels.dtype.kind == "f":
        _check_finite(labels, "y")
    elif labels.min() >= 0 and int(labels.max()) < MAX_CLASSES:
        # The usual labels, small whole numbers, need no sort.
        small = labels.astype(np.int32)
        is_present = xp.zeros(int(labels.max()) + 1, bool)
        is_present[small] = True
        classes = np.flatnonzero(to_host(is_present)).astype(labels.dtype)
        if len(classes) == len(is_present):
            return classes, small
        return classes, (xp.cumsum(is_present, dtype=np.int32) - 1)[small]
    distinct = xp.unique(labels)
    classes = to_host(distinct)
    if labels.dtype.kind == "f":
        _check_discrete(classes)
    _check_n_classes(len(classes))
    return classes, xp.searchsorted(distinct, labels).astype(np.int32)


def _batches(column: pa.ChunkedArray) -> Iterator[tuple[slice, pa.Array]]:
    """Yield (rows, values) for short slices of a column, so that no step copies all of a long one."""
    start = 0
    for chunk in column.chunks:
        for first in range(0, len(chunk), _ROWS_AT_ONCE):
            batch = chunk[first : first + _ROWS_AT_ONCE]
            yield slice(start, start := start + len(batch)), batch


def _factorize(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the distinct values in any order, each row's index among them, and one row that has each."""
    present, example_rows = decoded(pa.nulls(0, column.type)), np.empty(0, np.int64)
    positions = np.empty(len(column), np.int32)
    for rows, batch in _batches(column):
        encoded = compacted(batch)
        values = encoded.dictionary
        if encoded.null_count:
            raise _missing_error("y", np.asarray(decoded(column).is_null()))
        if pa.types.is_floating(values.type) and not np.isfinite(values.to_numpy()).all():
            _check_finite(decoded(column).to_numpy(), "y")
        known = pa.concat_arrays([present, values]).dictionary_encode()
        positions[rows] = known.indices.to_numpy()[len(present) :][encoded.indices.to_numpy()]
        if len(known.dictionary) > len(present):
            present, example_rows = known.dictionary, np.resize(example_rows, len(known.dictionary))
            example_rows[positions[rows]] = np.arange(rows.start, rows.stop)
        if len(present) > _ROWS_AT_ONCE:
            break  # far too many to be classes
    return present, positions, example_rows


def _take_as_given(vector: Any, rows: np.ndarray) -> np.ndarray:
    """Return the labels in these rows as a NumPy array, in the type that the user gave them."""
    if is_from("polars", "Series", vector):
        vector, rows = vector.gather(rows).to_arrow(), np.arange(len(rows))
    if not isinstance(vector, pa.Array | pa.ChunkedArray):
        return np.asarray(vector.take(rows))
    value_type = getattr(vector.type, "value_type", vector.type)
    labels = pa.array([vector[int(row)].as_py() for row in rows], value_type)
    if getattr(labels.type, "tz", None):
        return np.array(labels.to_pylist(), dtype=object)
    return labels.to_numpy(zero_copy_only=False, writable=True)


def _first(mask: Array) -> int:
    """Return the index of the first True."""
    return int(mask.argmax())


def _missing_error(name: str, is_missing: Array) -> ValueError:
    return ValueError(
        f"Input {name} contains NaN. It is missing in {int(is_missing.sum()):,} of {len(is_missing):,} rows, "
        f"first in row {_first(is_missing)} (counting from 0). Drop those rows, or fill them in."
    )


def _check_finite(values: Array, name: str) -> None:
    xp = array_module(values)
    if xp.isfinite(values).all():
        return
    if xp.isnan(values).any():
        raise _missing_error(name, xp.isnan(values))
    raise ValueError(f"Input {name} contains infinity, first in row {_first(xp.isinf(values))}.")


def _check_discrete(labels: np.ndarray) -> None:
    if (is_fraction := labels != np.floor(labels)).any():
        raise ValueError(
            f"Unknown label type: continuous. y holds values such as {labels[_first(is_fraction)]}, "
            "but a classifier needs classes. Use a regressor, or pass the labels as strings or categories."
        )


def _check_n_classes(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        count = f"over {_ROWS_AT_ONCE:,}" if n_classes > _ROWS_AT_ONCE else f"{n_classes:,}"
        raise ValueError(f"y has {count} classes, and the limit is {MAX_CLASSES:,}. Is it a regression?")
