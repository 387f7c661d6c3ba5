"""A selection of the columns of a table in files, read a batch of rows at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuforest.data.columns import NUMBERS
from gpuforest.data.scales import PLAIN
from gpuforest.data.schema import Schema
from gpuforest.data.sources import check_shape
from gpuforest.io.csv_cells import CellOrigin, as_trained, as_values, parsers_for
from gpuforest.io.csv_types import Converter
from gpuforest.io.errors import Option
from gpuforest.io.file_set import FileSet, partition_cell
from gpuforest.io.options import Files
from gpuforest.io.read_ahead import read_ahead
from gpuforest.io.readers import CsvFile, RowRange, TableFile


class OutputColumn(NamedTuple):
    """One column of a dataset's batches, and how to make it from a column of the files."""

    title: str  # its name in the batches
    name: str  # its name in the files
    convert: Converter


@dataclass(frozen=True, eq=False)
class FileSegment:
    """Rows that can be read independently, in any process. Calling it yields them as Arrow tables."""

    file: TableFile
    row_range: RowRange
    outputs: Sequence[OutputColumn]
    spelling: Mapping[str, str]  # the file's own name for each column that it has
    unparsed: Collection[str]  # the columns that need parsing
    label: str | None  # the file's name in messages
    skipped: np.ndarray  # rows to leave out, counted within the row range, ascending
    is_for_model: bool
    first_row: int  # in the whole table

    @property
    def n_rows(self) -> int:
        return (self.row_range.n_rows or 0) - len(self.skipped)

    def __call__(self) -> Iterator[pa.Table]:
        in_file = set(self.file.names)
        own_names = [self.spelling.get(output.name) for output in self.outputs]
        # A partition key, or a column that this file lacks, has one value in every row.
        constants = {i: self._constant(i) for i, name in enumerate(own_names) if name not in in_file}
        names = list(dict.fromkeys(name for name in own_names if name in in_file))
        batches, row = self.file.batches(names, self.row_range, self.is_for_model), 0

        def column(batch: pa.Table, origin: CellOrigin, index: int) -> Any:
            if index in constants:
                return pa.repeat(constants[index], len(batch))
            return self.outputs[index].convert(batch[own_names[index]], origin)

        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            is_csv = isinstance(self.file, CsvFile)
            map_columns: Any = threads.map if is_csv else map
            for batch in read_ahead(batches, 1) if is_csv else batches:
                origin = CellOrigin(self.row_range.first_row + row, self.label)
                columns = list(map_columns(partial(column, batch, origin), range(len(own_names))))
                table = pa.table(columns, [output.title for output in self.outputs])
                if len(table := without_rows(table, self.skipped - row)):
                    yield table
                row += len(batch)

    def _constant(self, index: int) -> pa.Scalar:
        """Return the single value of an output that is a partition key, or absent from the file."""
        _, name, convert = self.outputs[index]
        key = self.spelling.get(name)
        cell = partition_cell(self.file, key) if name in self.unparsed else pa.chunked_array([pa.nulls(1)])
        return convert(cell, CellOrigin(None, self.file.entry.shown))[0]


@dataclass(frozen=True, eq=False)
class FileDataset:
    """Some columns of a `FileSet`. It is immutable, and holds no rows: each pass reads the files again."""

    source: FileSet
    names: tuple[str, ...]
    # None until `for_training` or `for_model` has given the columns their types.
    outputs: tuple[OutputColumn, ...] | None = None
    is_for_model: bool = False
    # Blank rows to leave out, counted over all files, ascending.
    skipped: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The column names, or None for a .npy matrix."""
        return self.names if self.source.files[0].has_names else None

    @cached_property
    def n_rows(self) -> int:
        """The number of rows, less those skipped. This takes a pass over CSV files not yet read."""
        n_rows = sum(segment.n_rows for segment in self.segments())
        if not n_rows:
            raise self._no_rows_error()
        check_shape((n_rows, len(self.names)))
        return n_rows

    @property
    def is_csv(self) -> bool:
        """True if the files are CSV."""
        return isinstance(self.source.files[0], CsvFile)

    @property
    def has_row_count(self) -> bool:
        """True if `n_rows` is known without a pass over the files."""
        return all(rows.n_rows is not None for file in self.source.files for rows in file.row_ranges)

    @property
    def types(self) -> list[pa.DataType]:
        """The Arrow type of each column."""
        no_cells, no_values = (pa.chunked_array([pa.nulls(0, type_)]) for type_ in (pa.string(), pa.null()))
        return [
            convert(no_cells if self.source.needs_parsing(name) else no_values, CellOrigin(0)).type
            for _, name, convert in self.for_training().outputs or ()
        ]

    def select(self, names: Sequence[str]) -> "FileDataset":
        """Return a dataset of these columns. If this one is typed, they must be among its own."""
        if self.outputs is None:
            return replace(self, names=tuple(names))
        by_title = {output.title: output for output in self.outputs}
        return self.with_outputs([by_title[name] for name in names])

    def with_outputs(self, outputs: Sequence[OutputColumn]) -> "FileDataset":
        """Return a dataset of the same rows, whose batches have these columns."""
        return replace(self, names=tuple(output.title for output in outputs), outputs=tuple(outputs))

    def for_training(self, categorical: Collection[str] = ()) -> "FileDataset":
        """Return the dataset with each column's type inferred from all of its rows."""
        if self.outputs is not None:
            return self
        source, categorical = self.source, set(categorical)
        source.check(self.names)
        source.infer_types(self.names)
        converters = (source.converter(name, name in categorical) for name in self.names)
        return self.with_outputs(list(map(OutputColumn, self.names, self.names, converters)))

    def for_model(
        self, schema: Schema, keep: Sequence[str] = (), numbers: Sequence[str] = ()
    ) -> "FileDataset":
        """Return a dataset of a model's columns, converted to the kinds that it was trained on.

        After them come the columns in `keep`, unchanged, and then those in `numbers`, parsed as numbers.
        """
        source = self.source
        keep = list(dict.fromkeys(source.resolve(keep, "--keep lists")))
        numbers = source.resolve(numbers, "an option names")
        if schema.names is not None and self.feature_names is not None:
            names = source.resolve(schema.names, "the model needs")
        else:
            others = () if len(self.names) == schema.n_columns else {*keep, *numbers}
            names = [name for name in self.names if name not in others]
            if len(names) != schema.n_columns:
                raise ValueError(
                    f"The model takes {schema.n_columns} columns, and without names on both sides it takes "
                    f"them in order, but {source.shown} has {len(names)}."
                )
        source.check([*names, *keep, *numbers])

        def converter(index: int, name: str) -> Converter:
            if source.needs_parsing(name):
                return partial(as_trained, name, schema.encoders.get(index, PLAIN), source.options)
            return source.converter(name)

        titles = schema.names or names
        outputs = [OutputColumn(titles[i], name, converter(i, name)) for i, name in enumerate(names)]
        outputs += [OutputColumn(name, name, source.copier(name)) for name in keep]
        for name in numbers:
            parse = partial(as_values, name, parsers_for(NUMBERS), "it must hold numbers", source.options)
            convert = parse if source.needs_parsing(name) else source.copier(name)
            outputs.append(OutputColumn(name, name, convert))
        return replace(self.with_outputs(outputs), is_for_model=not len(self.skipped))

    def segments(self) -> list[FileSegment]:
        """Return the segments in row order, with their rows counted."""
        for file in self.source.files:
            file.count_rows()
        return list(self._segments())

    def batches(self, first_segment: int = 0) -> Iterator[pa.Table]:
        """Yield the rows from `first_segment` on as Arrow tables, none of them empty."""
        is_empty = True
        for segment in list(self._segments())[first_segment:]:
            for batch in segment():
                is_empty = False
                yield batch
        if is_empty:
            raise self._no_rows_error()

    def read(self) -> pa.Table:
        """Return the whole dataset as one Arrow table in memory."""
        schema = pa.schema(zip(self.names, self.types, strict=True))
        return pa.concat_tables(batch.cast(schema) for batch in self.batches())

    def _segments(self) -> Iterator[FileSegment]:
        source, outputs, first_row = self.source, self.for_training().outputs or (), 0
        unparsed = {output.name for output in outputs if source.needs_parsing(output.name)}
        for file, spelling in zip(source.files, source.spellings, strict=True):
            label, for_model = source.label(file), self.is_for_model
            for rows in file.row_ranges:
                stop_row = first_row + (rows.n_rows or 0)
                before, until = np.searchsorted(self.skipped, [first_row, stop_row])
                skipped, start = self.skipped[before:until] - first_row, first_row - int(before)
                yield FileSegment(file, rows, outputs, spelling, unparsed, label, skipped, for_model, start)
                first_row = stop_row

    def _no_rows_error(self) -> ValueError:
        return ValueError(f"{self.source.shown} has no rows.")


def open_dataset(X: Any) -> FileDataset:
    """Return the feature columns of a path, a list of paths or `Files`. Only headers are read."""
    if isinstance(X, FileDataset):
        return X
    source = FileSet(X if isinstance(X, Files) else Files(X))
    options = source.options
    left_out = set(source.resolve(options.drop, Option("drop"), " lists"))
    if options.columns is None:
        left_out |= {*source.index_names(), *source.outer_keys()} - {*options.text, *options.numeric}
    names = source.names if options.columns is None else source.resolve(options.columns, "`columns` lists")
    return FileDataset(source, tuple(name for name in names if name not in left_out))


def without_rows(table: Any, rows: np.ndarray) -> Any:
    """Return an Arrow table or column without these rows. Indices outside it are ignored."""
    rows = rows[(rows >= 0) & (rows < len(table))]
    if not len(rows):
        return table
    is_kept = np.ones(len(table), bool)
    is_kept[rows] = False
    return table.filter(is_kept)
