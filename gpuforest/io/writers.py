"""Writing Arrow tables to one Parquet or CSV file, a batch at a time."""

import os
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from gpuforest.data.columns import decoded
from gpuforest.io.atomic import atomic_write
from gpuforest.io.readers import PARQUET_SUFFIXES
from gpuforest.io.urls import Location, is_url

SUFFIXES = (".csv", *PARQUET_SUFFIXES)

# A spreadsheet runs a cell that starts with one of =+-@, unless it is a lone sign or a plain number.
_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"^[-+]([\d.,]*|[\d.,]+[eE][-+]?\d+)$"
_TEXT_TYPES = {
    type_().id
    for type_ in (pa.string, pa.large_string, pa.string_view, pa.binary, pa.large_binary, pa.binary_view)
} | {pa.binary(1).id}


def suffix_of(path: Location) -> str:
    """Return the lower-case suffix of a path or URL, ignoring a URL's query."""
    return PurePath(os.fspath(path).partition("?")[0] if is_url(path) else path).suffix.lower()


def write_tables(
    path: Location, batches: Iterator[pa.Table], advance: Callable[[int], object] | None = None
) -> int:
    """Write one or more tables of one schema to a file, in order, and return the number of rows.

    `path` changes only if all are written. `advance` is called with each table's number of rows.
    """
    is_csv = suffix_of(path) not in PARQUET_SUFFIXES
    if is_csv:
        batches = map(_escape_formulas, batches)
    first, n_rows = next(batches), 0
    open_writer = csv.CSVWriter if is_csv else parquet.ParquetWriter
    with atomic_write(path) as temporary, open_writer(temporary, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)
            n_rows += len(batch)
            if advance:
                advance(len(batch))
    return n_rows


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Return the table ready for CSV, with no cell or name that a spreadsheet would run."""
    columns = []
    for name, column in zip(table.column_names, map(decoded, table.columns), strict=True):
        if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
            raise ValueError(f"A CSV file cannot hold column {name!r}, of type {column.type}. Write Parquet.")
        columns.append(_escape_strings(column.cast(pa.string())) if column.type.id in _TEXT_TYPES else column)
    return pa.table(columns, _escape_strings(pa.array(table.column_names)).to_pylist())


def _escape_strings(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the strings, with a `'` before each that a spreadsheet would take for a formula."""
    is_formula = pc.and_not(*(pc.match_substring_regex(text, pattern) for pattern in (_FORMULA, _HARMLESS)))
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
