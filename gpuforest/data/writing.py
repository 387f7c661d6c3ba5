"""Arrow tables written to a Parquet or CSV file, a part at a time."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from gpuforest.data.reading import PARQUET_SUFFIXES
from gpuforest.files import atomic_write

SUFFIXES = (".csv", *PARQUET_SUFFIXES)

# A spreadsheet runs a cell that starts with one of =+-@, unless it is a lone sign or a plain number.
_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"^[-+][\d.]*$"


def write_tables(path: Path, parts: Iterator[pa.Table]) -> None:
    """Write at least one table of one schema, in order. `path` changes only if all of them arrive."""
    is_csv = path.suffix.lower() not in PARQUET_SUFFIXES
    if is_csv:
        parts = map(_without_formulas, parts)
    first = next(parts)
    open_writer = csv.CSVWriter if is_csv else parquet.ParquetWriter
    with atomic_write(path) as temporary, open_writer(temporary, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def _without_formulas(table: pa.Table) -> pa.Table:
    for index, column in enumerate(table.columns):
        if column.type in (pa.string(), pa.large_string(), pa.binary()):
            text = column.cast(pa.string())
            is_formula = pc.and_not(*(pc.match_substring_regex(text, rule) for rule in (_FORMULA, _HARMLESS)))
            quoted = pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
            table = table.set_column(index, table.field(index).name, quoted)
    return table
