"""One Parquet, CSV or .npy file, as batches of Arrow columns."""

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
from gpuforest.data.scales import FLOAT64_WHOLE
from gpuforest.data.slices import release_pages
from gpuforest.io.discovery import Found
from gpuforest.io.errors import Message, Option, OptionError
from gpuforest.io.npy import load_array
from gpuforest.io.options import Files
from gpuforest.io.urls import redacted

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

BATCH_CELLS = 1 << 22
# Arrow needs the header of a CSV file, and each row, to fit in one block.
BLOCK_BYTES = 1 << 23
# Row groups are fetched together up to this size. A larger one is read through buffers that add up to it.
RUN_BYTES = 1 << 26
_STORE_ERROR = re.compile("AWS Error|google::cloud::Status|Azure Error|HDFS")


class Run(NamedTuple):
    """Rows that can be read without those before them."""

    first_row: int = 0
    n_rows: int | None = None  # a CSV file's are unknown until it has been read
    groups: range = range(0)
    n_bytes: int = 0


class TableFile(ABC):
    """A file whose header has been read."""

    names: list[str]
    runs: list[Run]
    advice: Message = ()  # appended to errors that may come from a wrong layout

    def __init__(self, found: Found, options: Files) -> None:
        self.found, self.options = found, options
        self.has_names = True
        # Where pandas or R saved a table's index. As features, these would leak the order of the rows.
        self.index_names: list[str] = []
        # Of the columns that have types, and are not text to be parsed.
        self.types: dict[str, pa.DataType] = {}
        self.categories: set[str] = set()
        # Columns that are known, unread, to hold some numbers that need no coder; and only nulls.
        self.plain: set[str] = set()
        self.empty: set[str] = set()
        with self._blaming_the_file():
            self._read_header()

    def batches(self, names: Sequence[str], run: Run, is_for_model: bool = False) -> Iterator[pa.Table]:
        """They have the right number of rows even if no names are given."""
        self._refuse_change()
        with self._blaming_the_file():
            yield from self._batches(list(names), run, is_for_model)
        self._refuse_change()

    def count_rows(self) -> None:
        """Make sure that the runs know their rows."""
        if self.runs and self.runs[0].n_rows is None:
            deque(self.batches([], self.runs[0]), maxlen=0)

    @abstractmethod
    def _read_header(self) -> None: ...

    @abstractmethod
    def _batches(self, names: list[str], run: Run, is_for_model: bool) -> Iterator[pa.Table]: ...

    def _refuse_change(self) -> None:
        if self.found.has_changed():
            raise OSError(f"{self.found.shown} changed while the table was being read.")

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeError, EOFError) as error:
            message = redacted(f"Cannot read {self.found.shown}: {str(error)[:300].rstrip('.')}.")
            # Arrow raises a bare OSError for damaged contents too, which no second try would cure.
            if isinstance(error, OSError) and (error.errno or _STORE_ERROR.search(str(error))):
                raise type(error)(message) from error
            raise OptionError(message, *self.advice) from error


class ParquetFile(TableFile):
    def _read_header(self) -> None:
        metadata = _footer(self)
        schema = metadata.schema.to_arrow_schema()
        from_pandas = schema.pandas_metadata or {}
        self.names, self.types = schema.names, dict(zip(schema.names, schema.types, strict=True))
        self.index_names = [name for name in self.names if name in from_pandas.get("index_columns", [])]
        # Parquet itself remembers that a column held categories only if they are strings.
        self.categories = {name for name, type_ in self.types.items() if pa.types.is_dictionary(type_)} | {
            column.get("field_name")
            for column in from_pandas.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.runs = _runs(groups)
        filled = [group for group in groups if group.num_rows]
        for leaf in range(metadata.num_columns):
            name = metadata.schema.column(leaf).path
            if name in self.types and not pa.types.is_nested(self.types[name]):
                self._read_statistics(name, leaf, filled)

    def _read_statistics(self, name: str, leaf: int, groups: list[Any]) -> None:
        type_, has_values = self.types[name], False
        for group in groups:
            known = group.column(leaf).statistics
            if known is not None and known.has_null_count and known.null_count == group.num_rows:
                continue
            if known is None or not known.has_min_max:
                return
            has_values = True
            if not pa.types.is_integer(type_) or type_.bit_width < 64:
                break
            if max(-known.min, known.max) > FLOAT64_WHOLE:
                return
        if not has_values:
            self.empty.add(name)
        elif pa.types.is_integer(type_) or pa.types.is_floating(type_) or type_ == pa.bool_():
            self.plain.add(name)

    def _batches(self, names: list[str], run: Run, is_for_model: bool) -> Iterator[pa.Table]:
        is_small = run.n_bytes <= RUN_BYTES
        with self.found.filesystem.open_input_file(self.found.path) as source:
            file = parquet.ParquetFile(
                source,
                metadata=_footer(self),
                # A level's text is then looked up once in a batch, not once in each row.
                read_dictionary=[
                    name for name in names if self.types[name] in (pa.string(), pa.large_string())
                ],
                pre_buffer=is_small and self.found.filesystem.type_name != "local",
                buffer_size=0 if is_small else max(RUN_BYTES // max(len(names), 8), 1 << 14),
                page_checksum_verification=True,
            )
            for batch in file.iter_batches(_batch_rows(names), list(run.groups), names):
                yield pa.Table.from_batches([batch.select(names)])


class CsvFile(TableFile):
    """Arrow splits the file into text cells, and `cells` gives them types."""

    advice = (
        " If the file is laid out differently, set ", Option("delimiter"), ", ", Option("encoding"),
        ", ", Option("skip_rows"), " or ", Option("format"), ".",
    )  # fmt: skip

    def _read_header(self) -> None:
        # A reader of the file itself would run far ahead. It parses one block, which may reach into the next.
        with self._as_utf8() as text:
            start = text.read_buffer(3 * BLOCK_BYTES)
        with csv.open_csv(start, *self._layout(skips_empty_lines=True)) as reader:
            self._header = reader.schema.names
        self.names = [name.strip() for name in self._header]
        self.index_names = [name for name in self.names if name in ("", "Unnamed: 0")]
        # As in "age, town, plan", where the space belongs to the separator and not to the next cell.
        self._is_spaced = len(self._header) > 1 and all(name[:1] == " " for name in self._header[1:])
        self.runs = [Run()]

    def _batches(self, names: list[str], run: Run, is_for_model: bool) -> Iterator[pa.Table]:
        spelling = dict(zip(self.names, self._header, strict=True))
        header = [spelling[name] for name in names]
        reads_all = len(self._header) > 1 and (is_for_model or self.options.skip_blank_rows)
        # Other columns are bytes, so that no encoding can be wrong there.
        types = dict.fromkeys(self._header if reads_all else self._header[-1:], pa.binary())
        types |= dict.fromkeys(header, pa.string())
        as_text = csv.ConvertOptions(
            include_columns=[] if reads_all else list(types),
            column_types=types,
            null_values=[""],
            strings_can_be_null=True,
        )
        n_rows, n_blank, last_cell = 0, 0, b""
        with ExitStack() as stack:
            # In a file of one column, an empty line is a row whose value is missing.
            layout = self._layout(skips_empty_lines=len(self._header) > 1 or self.options.skip_blank_rows)
            for batch in stack.enter_context(csv.open_csv(self._open(stack), *layout, as_text)):
                if len(batch):
                    last_cell = batch.column(-1 if reads_all else 0)[-1].cast(pa.binary()).as_py() or b""
                if reads_all and all(column.null_count for column in batch.columns):
                    is_filled = reduce(pc.or_, (column.is_valid() for column in batch.columns))
                    n_blank += is_filled.false_count
                    batch = batch.filter(is_filled) if self.options.skip_blank_rows else batch
                n_rows += len(batch)
                cells = batch.select(header).columns
                yield _table(list(map(_unspaced, cells)) if self._is_spaced else cells, names, len(batch))
        # Arrow lets a quote that never closes swallow the rest of the file into the last cell.
        if layout[1].delimiter.encode() in last_cell.partition(b"\n")[2] and last_cell.endswith(b"\n"):
            raise ValueError(f"{self.found.shown} has a quote that is never closed, in data row {n_rows:,}.")
        if n_blank and not self.options.skip_blank_rows:
            warnings.warn(
                f"{self.found.shown} has {n_blank:,} rows with every cell empty, and each gets a result. "
                "If they are no records, pass --skip-blank-rows (an option of gpuforest.Files too).",
                stacklevel=1,
            )
        self.runs = [Run(n_rows=n_rows)]

    def _layout(self, skips_empty_lines: bool) -> tuple[csv.ReadOptions, csv.ParseOptions]:
        is_tsv = ".tsv" in PurePosixPath(self.found.path.lower()).suffixes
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
        stream = self.found.filesystem.open_input_stream(self.found.path)
        return pa.transcoding_input_stream(stream, self.options.encoding, "utf-8")

    def _open(self, stack: ExitStack) -> pa.NativeFile:
        if self.options.encoding == "utf-8":
            return self._as_utf8()
        # Transcoding calls Python, which from the threads that read ahead can hang the process at exit.
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        with self._as_utf8() as text, Path(folder, "utf8").open("wb") as copy:
            shutil.copyfileobj(text, copy)
        return pa.OSFile(copy.name)


class NpyFile(TableFile):
    """The columns of a matrix are called 0, 1, and so on."""

    def _read_header(self) -> None:
        if self.found.filesystem.type_name != "local":
            raise ValueError(f"Cannot map {self.found.shown} into memory. Copy it to a disk, or use Parquet.")
        array = load_array(self.found.path)
        self.has_names = array.dtype.names is not None
        if array.ndim != 2 - self.has_names:
            raise ValueError(f"{self.found.shown} holds an array of shape {array.shape}, which is no table.")
        self.names = list(array.dtype.names or map(str, range(array.shape[1])))
        self.types = {name: self._column(array[:1], name).type for name in self.names}
        self.plain = {name for name, type_ in self.types.items() if pa.types.is_floating(type_)}
        step = max(RUN_BYTES // max(array[:1].nbytes, 1), 1)
        self.runs = [Run(first, min(step, len(array) - first)) for first in range(0, len(array), step)]

    def _column(self, rows: Any, name: str) -> pa.ChunkedArray:
        return to_column(rows[name] if self.has_names else rows[:, int(name)], f"column {name!r}")

    def _batches(self, names: list[str], run: Run, is_for_model: bool) -> Iterator[pa.Table]:
        array, step = load_array(self.found.path)[run.first_row :][: run.n_rows], _batch_rows(names)
        for first in range(0, len(array), step):
            rows = array[first : first + step]
            yield _table([self._column(rows, name) for name in names], names, len(rows))
            release_pages(array)


def file_class(path: str, options: Files) -> type[TableFile]:
    suffix = PurePosixPath(path).suffix.lower()
    by_suffix = "parquet" if suffix in PARQUET_SUFFIXES else "npy" if suffix == ".npy" else "csv"
    classes: dict[str, type[TableFile]] = {"parquet": ParquetFile, "npy": NpyFile, "csv": CsvFile}
    return classes[options.format or by_suffix]


def _table(columns: list[Any], names: list[str], n_rows: int) -> pa.Table:
    return pa.table(columns, names) if names else pa.table({"": pa.nulls(n_rows)}).select([])


def _unspaced(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_ltrim(cells, " ")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _batch_rows(names: Sequence[str]) -> int:
    return max(BATCH_CELLS // max(len(names), 8), 1)


@lru_cache(maxsize=2)
def _footer(file: ParquetFile) -> parquet.FileMetaData:
    """Each run needs its file's, but those of thousands of files would fill the memory."""
    with file.found.filesystem.open_input_file(file.found.path) as source:
        return parquet.read_metadata(source)


def _runs(groups: list[Any]) -> list[Run]:
    runs: list[Run] = []
    first_group = first_row = n_rows = n_bytes = 0
    for after, group in enumerate(groups, 1):
        n_rows, n_bytes = n_rows + group.num_rows, n_bytes + group.total_byte_size
        if n_rows and (after == len(groups) or n_bytes + groups[after].total_byte_size > RUN_BYTES):
            runs.append(Run(first_row, n_rows, range(first_group, after), n_bytes))
            first_group, first_row, n_rows, n_bytes = after, first_row + n_rows, 0, 0
    return runs
