"""What a piece of a table says about its columns. Summaries merge, so a table can be learnt in any pieces."""

from collections.abc import Callable, Collection, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuforest._core.types import Array
from gpuforest.data.arrays import on_device_of, to_host
from gpuforest.data.categorical import chosen_columns
from gpuforest.data.columns import (
    BYTES,
    NOTHING,
    NUMBERS,
    TEXT,
    Coded,
    Column,
    common_type,
    decoded,
    is_all_missing,
    is_categorical_type,
    kind_of,
    to_column,
)
from gpuforest.data.levels import (
    LevelCounts,
    count_chunk,
    count_coded,
    count_vector,
    learn_levels,
    merge_counts,
)
from gpuforest.data.scales import FLOAT64_WHOLE, PLAIN, Scale, distinct, learn_scale, times_may_merge
from gpuforest.data.sources import Source, open_source
from gpuforest.data.tables import ColumnEncoder, largest_size, number_format

# For a column with no value in training. No tree can use it, so it may hold anything later.
IGNORED = Scale(NOTHING)


class Facts(NamedTuple):
    """About one column."""

    kind: str = NUMBERS
    is_blank: bool = False  # if so, it goes with any kind
    counts: tuple[LevelCounts, ...] = ()  # of a categorical column
    may_merge: bool = False  # whether float64 might fail to tell two of its values apart
    values: tuple[Array, ...] = ()  # only on request


_PLAIN_NUMBERS = Facts()
_NULLS = Facts(NOTHING, is_blank=True)
_NANS = Facts(NUMBERS, is_blank=True)


class Summary(NamedTuple):
    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None
    # Plain numeric columns have no entry, so that a wide matrix costs nothing per column.
    columns: dict[int, Facts]


NO_ROWS = Summary(0, 0, None, {})
# Applies a picklable function to every piece of a table, and merges the results.
OverBatches = Callable[[Callable[[Any], Summary]], Summary]


def summarise(piece: Any, categorical_features: Any = "auto") -> Summary:
    """The summary of some rows, perhaps none, of any table in memory."""
    if not len(piece):
        return NO_ROWS
    source = open_source(piece)
    chosen, columns = chosen_columns(categorical_features, source), source.columns()
    summary = summarise_whole(source, columns, chosen)
    for index in _blank_columns(source, columns):
        facts = summary.columns.get(index, _PLAIN_NUMBERS)
        summary.columns[index] = _NANS if facts is _PLAIN_NUMBERS else _NULLS
    return summary


def summarise_whole(source: Source, columns: list[Column], chosen: set[int] | None) -> Summary:
    """Quicker than `summarise`, for a summary that is never merged."""
    if source.matrix is not None:
        with on_device_of(source.matrix):
            found = _matrix_facts(source.matrix, chosen or set())
    else:
        found = {}
        for index, column in enumerate(columns):
            is_categorical = _holds_categories(column) if chosen is None else index in chosen
            if (facts := _column_facts(column, is_categorical, source.label(index))) is not _PLAIN_NUMBERS:
                found[index] = facts
    return Summary(source.n_rows, source.n_columns, source.names, found)


def merge(summaries: Iterable[Summary]) -> Summary:
    """The summary of all their rows. Order and grouping make no difference."""
    return reduce(_merge_two, summaries, NO_ROWS)


def finish(summary: Summary, over_pieces: OverBatches) -> dict[int, ColumnEncoder]:
    """The coders of the columns that need one.

    The pieces are visited again only for 64-bit integers or times that float64 might merge.
    """
    crowded = [index for index, facts in summary.columns.items() if facts.may_merge]
    seen = over_pieces(partial(_distinct_values, indices=crowded)).columns if crowded else {}
    encoders: dict[int, ColumnEncoder] = {}
    for index, facts in sorted(summary.columns.items()):
        if facts.counts:
            levels = learn_levels(facts.counts)
            encoders[index] = levels if levels.n_levels else IGNORED
        elif facts.may_merge:
            with on_device_of(seen[index].values[0]):
                scale = learn_scale(_joined(seen[index].values), facts.kind)
            if scale != PLAIN:
                encoders[index] = scale
        elif facts.kind != NUMBERS:
            encoders[index] = Scale(facts.kind)
    return encoders


def _holds_categories(column: Column) -> bool:
    return (
        is_categorical_type(column.type) if isinstance(column, pa.ChunkedArray) else isinstance(column, Coded)
    )


def _matrix_facts(matrix: Array, categorical: set[int]) -> dict[int, Facts]:
    found = {}
    if matrix.dtype.kind in "iu" and matrix.dtype.itemsize == 8:
        is_large = (matrix.max(axis=0) > FLOAT64_WHOLE) | (matrix.min(axis=0).astype(float) <= -FLOAT64_WHOLE)
        found = dict.fromkeys(np.flatnonzero(to_host(is_large)).tolist(), Facts(may_merge=True))
    return found | {index: Facts(counts=(count_vector(matrix[:, index]),)) for index in categorical}


def _column_facts(column: Column, is_categorical: bool, label: str) -> Facts:
    if isinstance(column, Coded) and is_categorical:
        return Facts(kind_of(column.categories.type), counts=(count_coded(column),))
    if not isinstance(column, np.ndarray) or is_categorical:
        column = to_column(column, label)
        if is_categorical and column.null_count < len(column):
            return Facts(kind_of(column.type), counts=tuple(map(count_chunk, column.chunks)))
        column = decoded(column)
        if column.null_count == len(column):
            return _NULLS
        if (kind := kind_of(column.type)) in (TEXT, BYTES):
            raise ValueError(
                f"In X, {label} holds {kind}, but categorical_features leaves it out. "
                "List it there, use categorical_features='auto', or convert it to numbers."
            )
        if kind != NUMBERS:
            return Facts(kind, may_merge=times_may_merge(column.drop_null().to_numpy()))
    is_float, bits = number_format(column)
    is_large = not is_float and bits == 64 and largest_size(column) > FLOAT64_WHOLE
    return Facts(may_merge=True) if is_large else _PLAIN_NUMBERS


def _blank_columns(source: Source, columns: list[Column]) -> list[int]:
    if (matrix := source.matrix) is not None:
        with on_device_of(matrix):
            suspects = np.flatnonzero(to_host(matrix[0] != matrix[0])).tolist()
            return [index for index in suspects if (matrix[:, index] != matrix[:, index]).all()]
    converted = (to_column(column, source.label(index)) for index, column in enumerate(columns))
    return [
        at for at, column in enumerate(converted) if is_all_missing(column[:1]) and is_all_missing(column)
    ]


def _distinct_values(piece: Any, indices: Collection[int]) -> Summary:
    if not len(piece):
        return NO_ROWS
    source = open_source(piece)
    found = dict.fromkeys(indices, _NULLS)
    for index in indices:
        if source.matrix is not None:
            values = source.matrix[:, index]
        else:
            column = decoded(to_column(source.vectors[index], source.label(index)))
            values = column.drop_null().to_numpy()
        with on_device_of(values):
            if len(values) and (values == values).any():
                found[index] = Facts(values=(distinct(values),))
    return Summary(source.n_rows, source.n_columns, source.names, found)


def _joined(parts: tuple[Array, ...]) -> Array:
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
        columns[index] = _merge_facts(one, other, label)
    return Summary(first.n_rows + second.n_rows, first.n_columns, first.names, columns)


def _merge_facts(first: Facts, second: Facts, label: str) -> Facts:
    if first.is_blank or second.is_blank:
        return min(first, second, key=lambda facts: (facts.is_blank, facts.kind == NOTHING))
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
        counts = (merge_counts(counts),)
    return Facts(first.kind, False, counts, first.may_merge or second.may_merge, first.values + second.values)
