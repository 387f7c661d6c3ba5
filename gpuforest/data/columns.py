"""Converting a column from any library to one of a few Arrow types, and the kinds that those fall into."""

import datetime
import decimal
import numbers
import sys
from collections.abc import Collection
from functools import partial
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.libraries import is_from

# The kinds of column. A column may change its type between fit and predict, but not its kind.
# The values appear in messages and in model files.
NUMBERS = "numbers"
TEXT = "text"
BYTES = "bytes"
DATES = "dates"
ZONED_DATES = "dates with a time zone"
DURATIONS = "durations"
NOTHING = "nothing"  # all null

_UNITS = ["s", "ms", "us", "ns"]
_KINDS = {
    **dict.fromkeys(map(pa.type_for_alias, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]), NUMBERS),
    **dict.fromkeys([pa.bool_(), pa.float32(), pa.float64()], NUMBERS),
    **dict.fromkeys([pa.string(), pa.large_string()], TEXT),
    **dict.fromkeys([pa.binary(), pa.large_binary()], BYTES),
    **dict.fromkeys(map(pa.duration, _UNITS), DURATIONS),
    pa.timestamp("s"): DATES,
    pa.null(): NOTHING,
}
# Looking up an id is many times quicker than hashing a type.
_KIND_BY_ID = {type_.id: kind for type_, kind in _KINDS.items()}

# Types that have no kind, and the nearest that has one.
_CASTS = {
    pa.string_view().id: pa.large_string(),
    pa.binary_view().id: pa.large_binary(),
    pa.binary(1).id: pa.large_binary(),
    pa.float16().id: pa.float32(),
    pa.date32().id: pa.timestamp("s"),
    pa.date64().id: pa.timestamp("ms"),
}

_PLAIN_DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))


class PandasCategorical(NamedTuple):
    """A pandas categorical: each row's index into `categories`, or -1 if it is missing."""

    indices: np.ndarray
    categories: pa.Array


# Conversion to Arrow costs tens of microseconds a column, so the two most common types skip it.
Column: TypeAlias = np.ndarray | PandasCategorical | pa.ChunkedArray


def value_type(type_: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or any other type unchanged."""
    return type_.value_type if isinstance(type_, pa.DictionaryType) else type_


def kind_of(type_: pa.DataType) -> str:
    """Return the kind of a type that `to_column` gives. A dictionary has the kind of its values."""
    type_ = value_type(type_)
    kind = _KIND_BY_ID[type_.id]
    return ZONED_DATES if kind == DATES and type_.tz else kind


def is_categorical_type(type_: pa.DataType) -> bool:
    """True if a column of this type is categorical by default: a dictionary, text or bytes."""
    return isinstance(type_, pa.DictionaryType) or kind_of(type_) in (TEXT, BYTES)


def common_type(types: Collection[pa.DataType]) -> pa.DataType:
    """Return the type that holds all of these, which must have one kind and not be dictionaries."""
    first = min(types, key=str)
    if len(set(types)) == 1:
        return first
    if (kind := kind_of(first)) in (TEXT, BYTES):
        return pa.large_string() if kind == TEXT else pa.large_binary()
    if kind != NUMBERS:
        return max(sorted(types, key=str), key=lambda type_: _UNITS.index(type_.unit))
    if pa.uint64() in types and not any(map(pa.types.is_floating, types)):
        return pa.uint64()
    return pa.from_numpy_dtype(np.result_type(*(type_.to_pandas_dtype() for type_ in types)))


def open_column(data: Any, label: str) -> Column:
    """Like `to_column`, but NumPy numbers stay as they are, and a pandas categorical is not converted."""
    if type(data) is np.ndarray and data.dtype in _PLAIN_DTYPES:
        return data
    is_categorical = is_from("pandas", "Categorical", data)
    return _open_categorical(data, label) if is_categorical else to_column(data, label)


def to_column(data: Any, label: str) -> pa.ChunkedArray:
    """Return a NumPy, pandas, Polars or Arrow vector as an Arrow column whose type has a kind.

    It shares the vector's memory where it can. `label` names the column in errors.
    """
    column = _to_arrow(data, label)
    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    type_ = column.type
    if value_type(type_).id in _KIND_BY_ID:
        return column
    if isinstance(type_, pa.DictionaryType):
        return pa.chunked_array(
            pa.DictionaryArray.from_arrays(chunk.indices, _simplify(chunk.dictionary, label))
            for chunk in column.chunks or [pa.array([], type_)]
        )
    return _simplify(column, label)


def to_numpy(chunk: pa.Array) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values of a chunk of numbers or times, and a mask of its nulls (None if it has none)."""
    if not chunk.null_count:
        return chunk.to_numpy(zero_copy_only=False), None
    is_null = chunk.is_null().to_numpy(zero_copy_only=False)
    if pa.types.is_integer(chunk.type) or pa.types.is_boolean(chunk.type):
        # Arrow would go through float64, or Python objects, to mark the nulls.
        chunk = chunk.fill_null(pa.scalar(0).cast(chunk.type))
    return chunk.to_numpy(zero_copy_only=False), is_null


def decoded(column: pa.Array | pa.ChunkedArray) -> Any:
    """Return a dictionary column as its plain values, and any other column unchanged."""
    return column.cast(column.type.value_type) if isinstance(column.type, pa.DictionaryType) else column


def compacted(chunk: pa.Array) -> pa.DictionaryArray:
    """Return the chunk dictionary-encoded, with only the values in use and the narrowest indices."""
    if isinstance(chunk, pa.DictionaryArray) and not chunk.dictionary.null_count:
        encoded = chunk.indices.dictionary_encode()
        values = chunk.dictionary.take(encoded.dictionary)
    else:
        encoded = decoded(chunk).dictionary_encode()
        values = encoded.dictionary
    narrow = pa.from_numpy_dtype(np.min_scalar_type(-max(len(values), 1)))
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(narrow), values, safe=False)


def is_all_missing(column: pa.ChunkedArray) -> bool:
    """True if every value is null or NaN."""
    return pc.all(decoded(column).is_null(nan_is_null=True), min_count=0).as_py()


def _to_arrow(data: Any, label: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(data, np.ndarray):
        return _from_numpy(data, label)
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return data
    if isinstance(data, PandasCategorical):
        is_missing = data.indices < 0
        indices = pa.array(data.indices, mask=is_missing if is_missing.any() else None)
        return pa.DictionaryArray.from_arrays(indices, data.categories, safe=False)
    if is_from("polars", "Series", data):
        # Arrow has no type for these two, and would be handed addresses or an unknown format.
        if str(data.dtype) in ("Object", "Int128", "UInt128"):
            return _from_objects(np.fromiter(data, dtype=object), label)
        return data.to_arrow()
    return _from_pandas(getattr(data, "array", data), label)


def _open_categorical(categorical: Any, label: str) -> PandasCategorical:
    categories = _from_pandas(categorical.categories.array, label)
    if isinstance(categories, pa.ChunkedArray):
        categories = categories.chunk(0) if categories.num_chunks == 1 else categories.combine_chunks()
    return PandasCategorical(categorical.codes, _simplify(categories, label))


def _from_pandas(array: Any, label: str) -> pa.Array | pa.ChunkedArray:
    pandas = sys.modules["pandas"]
    if isinstance(array, pandas.Categorical):
        return _to_arrow(_open_categorical(array, label), label)
    if hasattr(array, "__arrow_array__"):
        return array.__arrow_array__()
    if getattr(array, "tz", None) is not None:
        return pa.array(pandas.Series(array))
    return _from_numpy(np.asarray(array), label)


def _from_numpy(values: np.ndarray, label: str) -> pa.Array | pa.ChunkedArray:
    dtype = values.dtype
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported, and {label} is complex.")
    if dtype.kind in "OTV":
        return _from_objects(values.astype(object, copy=False), label)
    if dtype.kind in "mM" and np.datetime_data(dtype) not in [("ms", 1), ("us", 1), ("ns", 1)]:
        values = values.astype(f"{dtype.kind}8[s]")
    elif dtype.kind == "f" and dtype.itemsize > 8:
        values = values.astype(np.float64)
    elif not dtype.isnative:
        values = values.astype(dtype.newbyteorder("="))
    return pa.array(values)


def _from_objects(values: np.ndarray, label: str) -> pa.Array | pa.ChunkedArray:
    """Convert an array of Python objects, in which None, NaN and pandas's NA mean missing."""
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        column = None
    # Arrow reads a number among dates as a date, and drops the time of day if a plain date came first.
    if column is None or (pa.types.is_temporal(column.type) and len(set(map(type, values)) - {NoneType}) > 1):
        try:
            column = _from_mixed_objects(values, label)
        except (OverflowError, UnicodeError) as error:
            raise ValueError(f"Cannot use {label}: {error}.") from error
    is_time = pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type)
    return _repair_times(column, values[np.asarray(column.is_valid())], label) if is_time else column


def _repair_times(times: pa.Array, cells: np.ndarray, label: str) -> pa.Array:
    """Repair Arrow's conversion of the non-null `cells` to `times`.

    Arrow drops pandas's nanoseconds, which are put back. It also takes a date without a zone for UTC if
    others have a zone, which is an error here.
    """
    if len({getattr(cell, "tzinfo", None) is None for cell in cells}) > 1:
        raise ValueError(f"Cannot use {label}: only some of its dates have a time zone.")
    extra_nanoseconds = [getattr(cell, "nanosecond", 0) or getattr(cell, "nanoseconds", 0) for cell in cells]
    if times.type.unit != "us" or not any(extra_nanoseconds):
        return times
    nanoseconds = np.zeros(len(times), "m8[ns]")
    nanoseconds[np.asarray(times.is_valid())] = extra_nanoseconds
    return pc.add_checked(times, pa.array(nanoseconds))


def _from_mixed_objects(values: np.ndarray, label: str) -> pa.Array:
    """Convert, cell by cell, a mixture of types that Arrow rejects but that has one meaning."""
    nulls = (None, np.ma.masked, getattr(sys.modules.get("pandas"), "NA", None))
    cells = [None if any(cell is null for null in nulls) or cell != cell else cell for cell in values]
    types = set(map(type, cells)) - {NoneType}

    def all_are(*bases: type) -> bool:
        return all(issubclass(type_, bases) for type_ in types)

    def converted(convert: Any, type_: pa.DataType | None = None) -> pa.Array:
        return pa.array([None if cell is None else convert(cell) for cell in cells], type_)

    if np.timedelta64 in types:  # which counts as an integer
        if all_are(np.timedelta64):
            return _from_numpy(np.array(cells, "m8"), label)
    elif all_are(numbers.Integral) and all(cell is None or 0 <= cell < 2**64 for cell in cells):
        return converted(int, pa.uint64())
    elif all_are(numbers.Real, decimal.Decimal, np.bool_):
        return converted(float)
    if all_are(datetime.date):
        at_midnight = partial(datetime.datetime.combine, time=datetime.time())
        return converted(lambda day: day if hasattr(day, "hour") else at_midnight(day))
    if all_are(np.datetime64):
        return _from_numpy(np.array(cells, "M8"), label)
    if all_are(str) or all_are(datetime.timedelta) or all_are(datetime.time):
        return pa.array(cells)
    raise _type_error(label, ", ".join(sorted(type_.__name__ for type_ in types)))


def _simplify(column: Any, label: str) -> Any:
    """Return an array or chunked array in the nearest type that has a kind."""
    type_ = column.type
    if type_.id in _KIND_BY_ID:
        return column
    if type_.id in _CASTS:
        return column.cast(_CASTS[type_.id])
    if pa.types.is_time(type_):
        ticks = column.cast(pa.int32() if type_.bit_width == 32 else pa.int64())
        return ticks.cast(pa.int64()).cast(pa.duration(type_.unit))
    if pa.types.is_decimal(type_):
        try:
            return column.cast(pa.int64())
        except pa.ArrowInvalid:
            # Arrow's direct cast can miss the nearest float, which the same digits in a CSV file would give.
            return column.cast(pa.large_string()).cast(pa.float64())
    if pa.types.is_run_end_encoded(type_):
        return _simplify(pc.run_end_decode(column), label)
    if isinstance(type_, pa.BaseExtensionType):
        return _simplify(_from_extension(column), label)
    raise _type_error(label, str(type_))


def _from_extension(column: Any) -> Any:
    """Unwrap an extension type: pandas periods become timestamps, and intervals become text."""
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([_from_extension(column.combine_chunks())])
    if column.type.extension_name == "pandas.period":
        return pa.array(column.to_pandas().dt.to_timestamp())
    if column.type.extension_name == "pandas.interval":
        bounds = [_simplify(bound, "an interval").cast(pa.string()) for bound in column.storage.flatten()]
        return pc.binary_join_element_wise(*bounds, " to ")
    return column.storage


def _type_error(label: str, types: str) -> TypeError:
    # scikit-learn's checks look for "argument must be ... string ... number".
    return TypeError(
        f"Cannot use {label}, whose values have type {types}: "
        "each column of the argument must be all strings, all numbers or all dates."
    )
