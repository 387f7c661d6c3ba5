"""Reading one Parquet, CSV or .npy file as batches of Arrow columns."""

import re
import shutil
import tempfile
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, reduce
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from gpuforest.data.columns import to_column
from gpuforest.data.scales import FLOAT64_MAX_EXACT
from gpuforest.data.slices import release_pages
from gpuforest.io.discovery import FileEntry
from gpuforest.io.errors import Message, Option, OptionError
from gpuforest.io.npy import load_array
from gpuforest.io.options import Files
from gpuforest.io.urls import redacted

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

BATCH_CELLS = 1 << 22  # in a batch of a Parquet or .npy file
# Arrow needs the header of a CSV file, and each row, to fit in one block.
BLOCK_BYTES = 1 << 23
# Row groups are fetched together up to this size. A larger one is read through buffers that add up to it.
SEGMENT_BYTES = 1 << 26
_STORE_ERROR = re.compile("AWS Error|google::cloud::Status|Azure Error|HDFS")


class RowRange(NamedTuple):
    """Consecutive rows of one file that can be read without reading those before them."""

    first_row: int = 0
    n_rows: int | None = None  # None for a CSV file that has not been read yet
    groups: range = range(0)  # Parquet's row groups
    n_bytes: int = 0  # their size, uncompressed


class TableFile(ABC):
    """One file of a table. Its header is read on construction, and its rows by `batches`."""

    names: list[str]
    row_ranges: list[RowRange]
    advice: Message = ()  # appended to errors that may come from a wrong layout

    def __init__(self, entry: FileEntry, options: Files) -> None:
        self.entry, self.options = entry, options
        self.has_names = True  # False for a .npy matrix
        # Where pandas or R saved a table's index. As features, these would leak the order of the rows.
        self.index_names: list[str] = []
        # The columns that the file stores with a type, and those of them that it declares categorical.
        self.types: dict[str, pa.DataType] = {}
        self.categories: set[str] = set()
        # What the header tells without reading any rows:
        self.plain: set[str] = set()  # columns of numbers that need no encoder, not all null
        self.empty: set[str] = set()  # columns that are all null
        with self._naming_the_file():
            self._read_header()

    def batches(self, names: list[str], rows: RowRange, is_for_model: bool = False) -> Iterator[pa.Table]:
        """Yield these columns of a row range. A batch has its true length even with no columns.

        `is_for_model` is set for prediction, where blank CSV rows get a warning.
        """
        self._check_unchanged()
        with self._naming_the_file():
            yield from self._batches(names, rows, is_for_model)
        self._check_unchanged()

    def count_rows(self) -> None:
        """Read through the file if its number of rows is not known yet."""
        if self.row_ranges and self.row_ranges[0].n_rows is None:
            deque(self.batches([], self.row_ranges[0]), maxlen=0)

    @abstractmethod
    def _read_header(self) -> None: ...

    @abstractmethod
    def _batches(self, names: list[str], rows: RowRange, is_for_model: bool) -> Iterator[pa.Table]: ...

    def _check_unchanged(self) -> None:
        if self.entry.has_changed():
            raise OSError(f"{self.entry.shown} changed while the table was being read.")

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        """Reword read errors to name the file, as ValueError if its contents are at fault."""
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeError, EOFError) as error:
            message = redacted(f"Cannot read {self.entry.shown}: {str(error)[:300].rstrip('.')}.")
            # Arrow raises a bare OSError for damaged contents too, which no retry would cure.
            if isinstance(error, OSError) and (error.errno or _STORE_ERROR.search(str(error))):
                raise type(error)(message) from error
            raise OptionError(message, *self.advice) from error


class ParquetFile(TableFile):
    """A Parquet file. Each row range is one or more whole row groups."""

    def _read_header(self) -> None:
        metadata = _footer(self)
        schema = metadata.schema.to_arrow_schema()
        from_pandas = schema.pandas_metadata or {}
        self.names, self.types = schema.names, dict(zip(schema.names, schema.types, strict=True))
        self.index_names = [name for name in self.names if name in from_pandas.get("index_columns", [])]
        # Parquet itself remembers that a column held categories only if they are strings.
        self.categories = {name for name, type_ in self.types.items() if pa.types.is_dictionary(type_)}
        for column in from_pandas.get("columns", []):
            if column.get("pandas_type") == "categorical":
                self.categories.add(column.get("field_name"))
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.row_ranges = _row_ranges(groups)
        non_empty = [group for group in groups if group.num_rows]
        for leaf in range(metadata.num_columns):
            name = metadata.schema.column(leaf).path
            if name in self.types and not pa.types.is_nested(self.types[name]):
                self._read_statistics(name, leaf, non_empty)

    def _read_statistics(self, name: str, leaf: int, groups: list[Any]) -> None:
        """Add a column to `plain` or `empty`, if its row groups' statistics justify that."""
        type_, has_values = self.types[name], False
        for group in groups:
            stats = group.column(leaf).statistics
            if stats is not None and stats.has_null_count and stats.null_count == group.num_rows:
                continue
            if stats is None or not stats.has_min_max:
                return
            has_values = True
            if not pa.types.is_integer(type_) or type_.bit_width < 64:
                break
            if max(-stats.min, stats.max) > FLOAT64_MAX_EXACT:
                return
        if not has_values:
            self.empty.add(name)
        elif pa.types.is_integer(type_) or pa.types.is_floating(type_) or type_ == pa.bool_():
            self.plain.add(name)

    def _batches(self, names: list[str], rows: RowRange, is_for_model: bool) -> Iterator[pa.Table]:
        is_small = rows.n_bytes <= SEGMENT_BYTES
        # Read as a dictionary, a level's text is looked up once in a batch, not once in each row.
        strings = [name for name in names if self.types[name] in (pa.string(), pa.large_string())]
        with self.entry.filesystem.open_input_file(self.entry.path) as source:
            file = parquet.ParquetFile(
                source,
                metadata=_footer(self),
                read_dictionary=strings,
                pre_buffer=is_small and self.entry.filesystem.type_name != "local",
                buffer_size=0 if is_small else max(SEGMENT_BYTES // max(len(names), 8), 1 << 14),
                page_checksum_verification=True,
            )
            for batch in file.iter_batches(_batch_rows(names), list(rows.groups), names):
                yield pa.Table.from_batches([batch.select(names)])


class CsvFile(TableFile):
    """A CSV file, as one row range. Its batches hold text, which `csv_cells` parses."""

    advice = (
        " If the file is laid out differently, set ", Option("delimiter"), ", ", Option("encoding"),
        ", ", Option("skip_rows"), " or ", Option("format"), ".",
    )  # fmt: skip

    def _read_header(self) -> None:
        # Given the file itself, Arrow would read far ahead. It parses one block, which may reach the next.
        with self._as_utf8() as text:
            start = text.read_buffer(3 * BLOCK_BYTES)
        with csv.open_csv(start, *self._arrow_options(skips_empty_lines=True)) as reader:
            self._header = reader.schema.names
        self.names = [name.strip() for name in self._header]
        self.index_names = [name for name in self.names if name in ("", "Unnamed: 0")]
        # As in "age, town, plan", where the space belongs to the separator and not to the next cell.
        self._is_spaced = len(self._header) > 1 and all(name[:1] == " " for name in self._header[1:])
        self.row_ranges = [RowRange()]

    def _batches(self, names: list[str], rows: RowRange, is_for_model: bool) -> Iterator[pa.Table]:
        spelling = dict(zip(self.names, self._header, strict=True))
        header = [spelling[name] for name in names]
        reads_all = len(self._header) > 1 and (is_for_model or self.options.skip_blank_rows)
        # Blank rows are found from all columns, and an unclosed quote from the last. Columns that were not
        # asked for are read as bytes, so that bad encoding in them is no error.
        types = dict.fromkeys(self._header if reads_all else self._header[-1:], pa.binary())
        types |= dict.fromkeys(header, pa.string())
        conversion = csv.ConvertOptions(
            include_columns=[] if reads_all else list(types),
            column_types=types,
            null_values=[""],
            strings_can_be_null=True,
        )
        n_rows, n_blank, last_cell = 0, 0, b""
        with ExitStack() as stack:
            # In a file of one column, an empty line is a row whose value is missing.
            layout = self._arrow_options(len(self._header) > 1 or self.options.skip_blank_rows)
            for batch in stack.enter_context(csv.open_csv(self._open(stack), *layout, conversion)):
                if len(batch):
                    last_cell = batch.column(-1 if reads_all else 0)[-1].cast(pa.binary()).as_py() or b""
                if reads_all and all(column.null_count for column in batch.columns):
                    is_filled = reduce(pc.or_, (column.is_valid() for column in batch.columns))
                    n_blank += is_filled.false_count
                    batch = batch.filter(is_filled) if self.options.skip_blank_rows else batch
                n_rows += len(batch)
                cells = batch.select(header).columns
                yield _table(list(map(_lstrip, cells)) if self._is_spaced else cells, names, len(batch))
        # Arrow lets a quote that never closes swallow the rest of the file into the last cell.
        if layout[1].delimiter.encode() in last_cell.partition(b"\n")[2] and last_cell.endswith(b"\n"):
            raise ValueError(f"{self.entry.shown} has a quote that is never closed, in data row {n_rows:,}.")
        if n_blank and not self.options.skip_blank_rows:
            warnings.warn(
                f"{self.entry.shown} has {n_blank:,} rows with every cell empty, and each gets a result. "
                "If they are not records, pass --skip-blank-rows (an option of gpuforest.Files too).",
                stacklevel=1,
            )
        self.row_ranges = [RowRange(n_rows=n_rows)]

    def _arrow_options(self, skips_empty_lines: bool) -> tuple[csv.ReadOptions, csv.ParseOptions]:
        is_tsv = ".tsv" in PurePosixPath(self.entry.path.lower()).suffixes
        return (
            csv.ReadOptions(use_threads=False, skip_rows=self.options.skip_rows, block_size=BLOCK_BYTES),
            csv.ParseOptions(
                delimiter=self.options.delimiter or ("\t" if is_tsv else ","),
                newlines_in_values=True,
                ignore_empty_lines=skips_empty_lines,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
        )

    def _as_utf8(self) -> pa.NativeFile:
        stream = self.entry.filesystem.open_input_stream(self.entry.path)
        return pa.transcoding_input_stream(stream, self.options.encoding, "utf-8")

    def _open(self, stack: ExitStack) -> pa.NativeFile:
        """Open the file as UTF-8. Any other encoding is first copied to a file that `stack` removes."""
        if self.options.encoding == "utf-8":
            return self._as_utf8()
        # Transcoding calls Python, which on Arrow's read-ahead threads can hang the process at exit.
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        with self._as_utf8() as text, Path(folder, "utf8").open("wb") as copy:
            shutil.copyfileobj(text, copy)
        return pa.OSFile(copy.name)


class NpyFile(TableFile):
    """A local .npy file: a structured array, or a matrix with columns called "0", "1" and so on."""

    def _read_header(self) -> None:
        if self.entry.filesystem.type_name != "local":
            raise ValueError(f"Cannot map {self.entry.shown} into memory. Copy it to a disk, or use Parquet.")
        array = load_array(self.entry.path)
        self.has_names = array.dtype.names is not None
        if array.ndim != 2 - self.has_names:
            raise ValueError(f"{self.entry.shown} holds an array of shape {array.shape}, which is no table.")
        self.names = list(array.dtype.names or map(str, range(array.shape[1])))
        self.types = {name: self._column(array[:1], name).type for name in self.names}
        self.plain = {name for name, type_ in self.types.items() if pa.types.is_floating(type_)}
        n_rows, step = len(array), max(SEGMENT_BYTES // max(array[:1].nbytes, 1), 1)
        self.row_ranges = [RowRange(first, min(step, n_rows - first)) for first in range(0, n_rows, step)]

    def _column(self, rows: Any, name: str) -> pa.ChunkedArray:
        return to_column(rows[name] if self.has_names else rows[:, int(name)], f"column {name!r}")

    def _batches(self, names: list[str], rows: RowRange, is_for_model: bool) -> Iterator[pa.Table]:
        array, step = load_array(self.entry.path)[rows.first_row :][: rows.n_rows], _batch_rows(names)
        for first in range(0, len(array), step):
            batch = array[first : first + step]
            yield _table([self._column(batch, name) for name in names], names, len(batch))
            release_pages(array)


def file_class(path: str, options: Files) -> type[TableFile]:
    """Return the class that reads a file, by `options.format` or else by its suffix."""
    suffix = PurePosixPath(path).suffix.lower()
    by_suffix = "parquet" if suffix in PARQUET_SUFFIXES else "npy" if suffix == ".npy" else "csv"
    classes: dict[str, type[TableFile]] = {"parquet": ParquetFile, "npy": NpyFile, "csv": CsvFile}
    return classes[options.format or by_suffix]


def _table(columns: list[Any], names: list[str], n_rows: int) -> pa.Table:
    """Return a table of `n_rows` rows, even if there are no columns."""
    return pa.table(columns, names) if names else pa.table({"": pa.nulls(n_rows)}).select([])


def _lstrip(cells: pa.Array) -> pa.Array:
    """Return the cells without leading spaces, and null where nothing is left."""
    cells = pc.utf8_ltrim(cells, " ")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _batch_rows(names: Sequence[str]) -> int:
    return max(BATCH_CELLS // max(len(names), 8), 1)


@lru_cache(maxsize=2)
def _footer(file: ParquetFile) -> parquet.FileMetaData:
    """Return a file's metadata. Each row range needs it, but thousands of them would fill the memory."""
    with file.entry.filesystem.open_input_file(file.entry.path) as source:
        return parquet.read_metadata(source)


def _row_ranges(groups: list[Any]) -> list[RowRange]:
    """Join consecutive row groups into row ranges of up to `SEGMENT_BYTES`, or of one larger group."""
    row_ranges: list[RowRange] = []
    first_group = first_row = n_rows = n_bytes = 0
    for stop, group in enumerate(groups, 1):
        n_rows, n_bytes = n_rows + group.num_rows, n_bytes + group.total_byte_size
        if n_rows and (stop == len(groups) or n_bytes + groups[stop].total_byte_size > SEGMENT_BYTES):
            row_ranges.append(RowRange(first_row, n_rows, range(first_group, stop), n_bytes))
            first_group, first_row, n_rows, n_bytes = stop, first_row + n_rows, 0, 0
    return row_ranges
