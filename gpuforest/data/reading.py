"""Parquet and CSV files as Arrow tables."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from gpuforest.data.cells import Cells, CsvOptions, infer_column, parse_column
from gpuforest.data.scales import PLAIN
from gpuforest.data.schema import Schema
from gpuforest.data.sources import refuse_repeated

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

# Arrow needs the header, and each row, to fit in one block.
_BLOCK_BYTES = 1 << 23
_NAMES_SHOWN = 8


class TableFile(ABC):
    """A file whose header has been read."""

    path: Path
    names: list[str]
    # Where pandas or R saved a table's index. As features, these would leak the order of the rows.
    index_names: list[str]
    advice = ""

    @abstractmethod
    def read_for_training(self, names: Sequence[str], categorical: Collection[str]) -> pa.Table: ...

    @abstractmethod
    def _read_as(self, names: Sequence[str], schema: Schema) -> list[pa.ChunkedArray]: ...

    def read_for_model(self, schema: Schema) -> pa.Table:
        """The columns that the model takes, in the types that it learnt."""
        present = set(self.names)
        if schema.names is not None:
            names = [name if name in present else name.strip() for name in schema.names]
            self.require(names, "the model needs")
        elif len(names := [name for name in self.names if name not in self.index_names]) != schema.n_columns:
            raise ValueError(
                f"The model was trained on {schema.n_columns} unnamed columns, so it takes a file's "
                f"columns in order, but {self.path} has {len(names)}."
            )
        return pa.table(self._read_as(names, schema), schema.names or names)

    def require(self, names: Collection[str], needed_by: str) -> None:
        if missing := set(names) - set(self.names):
            raise ValueError(
                f"{self.path} has no column {listing(sorted(missing))}, which {needed_by}. "
                f"Its columns are {listing(self.names)}.{self.advice}"
            )

    @contextmanager
    def _reading(self, names: Sequence[str] = ()) -> Iterator[None]:
        wanted = set(names)
        refuse_repeated([name for name in self.names if name in wanted] if names else [])
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise ValueError(
                f"Cannot read {self.path}: {str(error)[:300].rstrip('.')}.{self.advice}"
            ) from error

    def _columns(self, table: pa.Table) -> list[pa.ChunkedArray]:
        if not table.num_rows:
            raise ValueError(f"{self.path} has no rows.")
        return table.columns


class ParquetFile(TableFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            schema = parquet.read_schema(path)
        from_pandas = schema.pandas_metadata or {}
        self.names = schema.names
        self.index_names = [name for name in self.names if name in from_pandas.get("index_columns", [])]
        # Parquet itself remembers that a column held categories only if they are strings.
        self._categories = {
            column.get("field_name")
            for column in from_pandas.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }

    def read_for_training(self, names: Sequence[str], categorical: Collection[str]) -> pa.Table:
        columns = self._read_as(names)
        for index, name in enumerate(names):
            if name in self._categories and pa.types.is_primitive(columns[index].type):
                columns[index] = columns[index].dictionary_encode()
        return pa.table(columns, names)

    def _read_as(self, names: Sequence[str], schema: Schema | None = None) -> list[pa.ChunkedArray]:
        with self._reading(names), parquet.ParquetFile(self.path) as file:
            table = file.read(names).select(names)
        return self._columns(table)


class CsvFile(TableFile):
    """Arrow splits the file into text cells, and `cells` gives them types."""

    advice = " If the file is laid out differently, set --delimiter, --encoding or --skip-rows."

    def __init__(self, path: Path, options: CsvOptions) -> None:
        self.path = path
        self._options = options
        self._read_options = csv.ReadOptions(skip_rows=options.skip_rows, block_size=_BLOCK_BYTES)
        is_tsv = ".tsv" in map(str.lower, path.suffixes)
        self._parse_options = csv.ParseOptions(
            delimiter=options.delimiter or ("\t" if is_tsv else ","), newlines_in_values=True
        )
        with self._reading():
            self._source = path if options.encoding == "utf-8" else _as_utf8(path, options.encoding)
            with csv.open_csv(self._source, self._read_options, self._parse_options) as reader:
                header = reader.schema.names
        self.names = [name.strip() for name in header]
        self._header_by_name = dict(zip(self.names, header, strict=True))
        self.index_names = [name for name in self.names if name in ("", "Unnamed: 0")]
        # In a file of one column, an empty line is a row whose value is missing.
        self._parse_options.ignore_empty_lines = len(header) > 1

    def read_for_training(self, names: Sequence[str], categorical: Collection[str]) -> pa.Table:
        def infer(index: int, cells: Cells) -> Cells:
            return infer_column(cells, names[index], self._options, names[index] in categorical)

        return pa.table(self._read(names, infer), names)

    def _read_as(self, names: Sequence[str], schema: Schema) -> list[pa.ChunkedArray]:
        def parse(index: int, cells: Cells) -> Cells:
            return parse_column(cells, names[index], self._options, schema.coders.get(index, PLAIN))

        return self._read(names, parse)

    def _read(self, names: Sequence[str], convert: Callable[[int, Cells], Cells]) -> list[pa.ChunkedArray]:
        header = [self._header_by_name[name] for name in names]
        last = self._header_by_name[self.names[-1]]
        types = dict.fromkeys([*header, last], pa.string())
        as_text = csv.ConvertOptions(
            include_columns=list(types),
            column_types=types,
            null_values=["", *self._options.missing],
            strings_can_be_null=True,
        )
        with self._reading(names):
            table = csv.read_csv(self._source, self._read_options, self._parse_options, as_text)
        columns = self._columns(table.select(header))
        # Arrow lets a quote that never closes swallow the rest of the file into the last cell.
        last_cell = table[last][-1].as_py() or ""
        if self._parse_options.delimiter in last_cell.partition("\n")[2] and last_cell.endswith("\n"):
            raise ValueError(f"{self.path} has a quote that is never closed, in data row {len(table):,}.")
        del table

        def replace(index: int) -> None:
            columns[index] = convert(index, columns[index])  # in place, to free each column's text early

        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            list(threads.map(replace, range(len(names))))
        return columns


def _as_utf8(path: Path, encoding: str) -> pa.Buffer:
    # The reader's own `encoding` calls Python from threads that read ahead, and can hang the process at exit.
    utf8 = pa.BufferOutputStream()
    with pa.transcoding_input_stream(pa.input_stream(path), encoding, "utf-8") as decoded:
        shutil.copyfileobj(decoded, utf8)
    return utf8.getvalue()


def open_table(path: Path, options: CsvOptions) -> TableFile:
    if not path.is_file():
        raise FileNotFoundError(f"Cannot read {path}: {'it is not a' if path.exists() else 'no such'} file.")
    return ParquetFile(path) if path.suffix.lower() in PARQUET_SUFFIXES else CsvFile(path, options)


def listing(names: Sequence[object]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
