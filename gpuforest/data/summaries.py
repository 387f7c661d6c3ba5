"""Summaries of a table's columns, from which their encoders are built.

Summaries of batches of rows can be merged, so the encoders do not depend on how a table is divided.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuforest._core.types import Array
from gpuforest.data import levels, scales
from gpuforest.data.arrays import on_device_of, to_host
from gpuforest.data.categorical import categorical_indices
from gpuforest.data.columns import (
    BYTES,
    NOTHING,
    NUMBERS,
    TEXT,
    Column,
    PandasCategorical,
    common_type,
    decoded,
    is_all_missing,
    is_categorical_type,
    kind_of,
    to_column,
)
from gpuforest.data.levels import LevelCounts
from gpuforest.data.scales import FLOAT64_MAX_EXACT, PLAIN, Scale
from gpuforest.data.sources import Source, open_source
from gpuforest.data.tables import ColumnEncoder, number_format

# The encoder of a column that had no value in training. No tree uses it, so it may hold anything later.
IGNORED = Scale(NOTHING)


class ColumnSummary(NamedTuple):
    """What some rows show about one column."""

    kind: str = NUMBERS
    is_blank: bool = False  # every value is missing, so it merges with any kind
    counts: tuple[LevelCounts, ...] = ()  # only for a categorical column
    may_collide: bool = False  # two of its values might become the same float64
    values: tuple[Array, ...] = ()  # distinct values, collected by a second pass only if they may collide


_PLAIN_NUMBERS = ColumnSummary()
_NULLS = ColumnSummary(NOTHING, is_blank=True)
_NANS = ColumnSummary(NUMBERS, is_blank=True)


class Summary(NamedTuple):
    """What some rows show about all columns of a table."""

    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None
    # Plain numeric columns have no entry, so that a wide matrix costs nothing per column.
    columns: dict[int, ColumnSummary]


NO_ROWS = Summary(0, 0, None, {})
# Applies a picklable function to every batch of a table, and merges the results.
OverBatches = Callable[[Callable[[Any], Summary]], Summary]


def summarise(batch: Any, categorical_features: Any = "auto") -> Summary:
    """Return the summary of a batch of rows, which may be empty, from any table in memory."""
    if not len(batch):
        return NO_ROWS
    source = open_source(batch)
    chosen, columns = categorical_indices(categorical_features, source), source.columns()
    summary = summarise_whole(source, columns, chosen)
    for index in _blank_columns(source, columns):
        observed = summary.columns.get(index, _PLAIN_NUMBERS)
        summary.columns[index] = _NANS if observed is _PLAIN_NUMBERS else _NULLS
    return summary


def summarise_whole(source: Source, columns: list[Column], chosen: set[int] | None) -> Summary:
    """Return the summary of a whole table. It skips looking for blank columns, so cannot be merged."""
    if source.matrix is not None:
        with on_device_of(source.matrix):
            by_index = _summarise_matrix(source.matrix, chosen or set())
    else:
        by_index = {}
        for index, column in enumerate(columns):
            is_categorical = _holds_categories(column) if chosen is None else index in chosen
            observed = _summarise_column(column, is_categorical, source.label(index))
            if observed is not _PLAIN_NUMBERS:
                by_index[index] = observed
    return Summary(source.n_rows, source.n_columns, source.names, by_index)


def merge(summaries: Iterable[Summary]) -> Summary:
    """Return the summary of all the summaries' rows. Their order and grouping make no difference."""
    return reduce(_merge_two, summaries, NO_ROWS)


def build_encoders(summary: Summary, over_batches: OverBatches) -> dict[int, ColumnEncoder]:
    """Return the encoders of the columns that need one, by column index.

    The batches are visited again only for 64-bit integers or times that might collide as float64.
    """
    colliding = [index for index, observed in summary.columns.items() if observed.may_collide]
    seen = over_batches(partial(_distinct_values, indices=colliding)).columns if colliding else {}
    encoders: dict[int, ColumnEncoder] = {}
    for index, observed in sorted(summary.columns.items()):
        if observed.counts:
            encoder = levels.fit_levels(observed.counts)
            encoders[index] = encoder if encoder.n_levels else IGNORED
        elif observed.may_collide:
            with on_device_of(seen[index].values[0]):
                scale = scales.fit_scale(_concatenate(seen[index].values), observed.kind)
            if scale != PLAIN:
                encoders[index] = scale
        elif observed.kind != NUMBERS:
            encoders[index] = Scale(observed.kind)
    return encoders


def _holds_categories(column: Column) -> bool:
    if isinstance(column, pa.ChunkedArray):
        return is_categorical_type(column.type)
    return isinstance(column, PandasCategorical)


def _summarise_matrix(matrix: Array, categorical: set[int]) -> dict[int, ColumnSummary]:
    by_index = {}
    if matrix.dtype.kind in "iu" and matrix.dtype.itemsize == 8:
        is_large = (matrix.max(axis=0) > FLOAT64_MAX_EXACT) | (
            matrix.min(axis=0).astype(float) <= -FLOAT64_MAX_EXACT
        )
        by_index = dict.fromkeys(np.flatnonzero(to_host(is_large)).tolist(), ColumnSummary(may_collide=True))
    return by_index | {i: ColumnSummary(counts=(levels.count_vector(matrix[:, i]),)) for i in categorical}


def _summarise_column(column: Column, is_categorical: bool, label: str) -> ColumnSummary:
    if isinstance(column, PandasCategorical) and is_categorical:
        return ColumnSummary(kind_of(column.categories.type), counts=(levels.count_categorical(column),))
    if not isinstance(column, np.ndarray) or is_categorical:
        column = to_column(column, label)
        if is_categorical and column.null_count < len(column):
            return ColumnSummary(kind_of(column.type), counts=tuple(map(levels.count_chunk, column.chunks)))
        column = decoded(column)
        if column.null_count == len(column):
            return _NULLS
        if (kind := kind_of(column.type)) in (TEXT, BYTES):
            raise ValueError(
                f"In X, {label} holds {kind}, but categorical_features leaves it out. "
                "List it there, use categorical_features='auto', or convert it to numbers."
            )
        if kind != NUMBERS:
            return ColumnSummary(kind, may_collide=scales.times_may_collide(column.drop_null().to_numpy()))
    is_float, bits = number_format(column)
    is_large = not is_float and bits == 64 and scales.max_abs(column) > FLOAT64_MAX_EXACT
    return ColumnSummary(may_collide=True) if is_large else _PLAIN_NUMBERS


def _blank_columns(source: Source, columns: list[Column]) -> list[int]:
    """Return the indices of the columns in which every value is missing."""
    if (matrix := source.matrix) is not None:
        with on_device_of(matrix):
            suspects = np.flatnonzero(to_host(matrix[0] != matrix[0])).tolist()
            return [index for index in suspects if (matrix[:, index] != matrix[:, index]).all()]
    converted = (to_column(column, source.label(index)) for index, column in enumerate(columns))
    # The first cell settles most columns.
    return [i for i, column in enumerate(converted) if is_all_missing(column[:1]) and is_all_missing(column)]


def _distinct_values(batch: Any, indices: Collection[int]) -> Summary:
    """Return a summary that holds the distinct values of these columns in a batch."""
    if not len(batch):
        return NO_ROWS
    source = open_source(batch)
    by_index = dict.fromkeys(indices, _NULLS)
    for index in indices:
        if source.matrix is not None:
            values = source.matrix[:, index]
        else:
            column = decoded(to_column(source.vectors[index], source.label(index)))
            values = column.drop_null().to_numpy()
        with on_device_of(values):
            if len(values) and (values == values).any():
                by_index[index] = ColumnSummary(values=(scales.distinct(values),))
    return Summary(source.n_rows, source.n_columns, source.names, by_index)


def _concatenate(parts: tuple[Array, ...]) -> Array:
    """Concatenate sorted arrays of distinct values, without rounding large integers."""
    if len(parts) == 1:
        return parts[0]
    parts = tuple(map(to_host, parts))
    # NumPy would make floats of signed and unsigned integers together.
    is_unsigned = all(part.dtype.kind in "iu" and part[0] >= 0 for part in parts)
    return np.concatenate(parts, dtype=np.uint64 if is_unsigned else None, casting="unsafe")


def _merge_two(first: Summary, second: Summary) -> Summary:
    if not first.n_rows or not second.n_rows:
        return first if first.n_rows else second
    if (first.n_columns, first.names) != (second.n_columns, second.names):
        raise ValueError("The parts of X must all have the same columns, in the same order.")
    columns = {}
    for index in first.columns.keys() | second.columns.keys():
        label = f"column {first.names[index]!r}" if first.names else f"column {index}"
        one, other = (summary.columns.get(index, _PLAIN_NUMBERS) for summary in (first, second))
        columns[index] = _merge_columns(one, other, label)
    return Summary(first.n_rows + second.n_rows, first.n_columns, first.names, columns)


def _merge_columns(first: ColumnSummary, second: ColumnSummary, label: str) -> ColumnSummary:
    if first.is_blank or second.is_blank:
        return min(first, second, key=lambda observed: (observed.is_blank, observed.kind == NOTHING))
    if first.kind != second.kind:
        raise ValueError(f"In X, {label} holds {first.kind} in one part and {second.kind} in another.")
    if bool(first.counts) != bool(second.counts):
        raise ValueError(
            f"In X, {label} holds categories in one part and plain {first.kind} in another. "
            "Give it one type, or set categorical_features."
        )
    counts = first.counts + second.counts
    if len({part.values.type for part in counts}) > 1:
        type_ = common_type({part.values.type for part in counts})
        counts = tuple(LevelCounts(part.values.cast(type_), part.counts) for part in counts)
    # Waiting until the other lists outgrow the longest keeps the work linear in the number of levels.
    sizes = [len(part.values) for part in counts]
    if len(sizes) > 1 and sum(sizes) >= 2 * max(sizes):
        counts = (levels.merge_counts(counts),)
    may_collide = first.may_collide or second.may_collide
    return ColumnSummary(first.kind, False, counts, may_collide, first.values + second.values)
