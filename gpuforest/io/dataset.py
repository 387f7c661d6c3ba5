"""Some columns of a table in files, read a batch of rows at a time."""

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
from gpuforest.io.csv_cells import Place, as_learnt, as_values, readers_of
from gpuforest.io.csv_types import Converter
from gpuforest.io.errors import Option
from gpuforest.io.file_set import FileSet, key_cell
from gpuforest.io.options import Files
from gpuforest.io.readers import CsvFile, Run, TableFile
from gpuforest.io.tables import read_ahead

_NO_ROWS = np.empty(0, np.int64)


class Output(NamedTuple):
    """A column of the batches."""

    title: str
    name: str  # in the files
    convert: Converter


@dataclass(frozen=True, eq=False)
class FileSegment:
    """Rows that can be read on their own, in any process. Calling it yields them as Arrow tables."""

    file: TableFile
    run: Run
    outputs: Sequence[Output]
    spelling: Mapping[str, str]
    written: Collection[str]
    label: str | None
    skipped: np.ndarray  # rows of the run, ascending
    is_for_model: bool
    first_row: int = 0  # in the whole table

    @property
    def n_rows(self) -> int:
        return (self.run.n_rows or 0) - len(self.skipped)

    def __call__(self) -> Iterator[pa.Table]:
        in_file = set(self.file.names)
        own = [self.spelling.get(output.name) for output in self.outputs]
        # A folder's name, or nothing at all, stands for every row.
        constants = {
            index: output.convert(self._only_cell(output.name), Place(None, self.file.found.shown))[0]
            for index, output in enumerate(self.outputs)
            if own[index] not in in_file
        }
        names = list(dict.fromkeys(name for name in own if name in in_file))
        batches, row = self.file.batches(names, self.run, self.is_for_model), 0

        def column(batch: pa.Table, place: Place, index: int) -> Any:
            if index in constants:
                return pa.repeat(constants[index], len(batch))
            return self.outputs[index].convert(batch[own[index]], place)

        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            is_parsed = isinstance(self.file, CsvFile)
            each: Any = threads.map if is_parsed else map
            for batch in read_ahead(batches, 1) if is_parsed else batches:
                place = Place(self.run.first_row + row, self.label)
                columns = list(each(partial(column, batch, place), range(len(own))))
                table = pa.table(columns, [output.title for output in self.outputs])
                if len(table := without_rows(table, self.skipped - row)):
                    yield table
                row += len(batch)

    def _only_cell(self, name: str) -> pa.ChunkedArray:
        if name in self.written:
            return key_cell(self.file, self.spelling.get(name))
        return pa.chunked_array([pa.nulls(1)])


@dataclass(frozen=True, eq=False)
class FileDataset:
    source: FileSet
    names: tuple[str, ...]
    # None until the columns have been given their types, for training or for a model.
    outputs: tuple[Output, ...] | None = None
    is_for_model: bool = False
    skipped: np.ndarray = field(default_factory=lambda: _NO_ROWS)  # among the rows of all files, ascending

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.names if self.source.files[0].has_names else None

    @cached_property
    def n_rows(self) -> int:
        n_rows = sum(segment.n_rows for segment in self.segments())
        if not n_rows:
            raise self._no_rows()
        check_shape((n_rows, len(self.names)))
        return n_rows

    @property
    def is_text(self) -> bool:
        return isinstance(self.source.files[0], CsvFile)

    @property
    def is_counted(self) -> bool:
        """Whether `n_rows` is known without a pass over the files."""
        return all(run.n_rows is not None for file in self.source.files for run in file.runs)

    @property
    def types(self) -> list[pa.DataType]:
        no_cells, no_values = (pa.chunked_array([pa.nulls(0, type_)]) for type_ in (pa.string(), pa.null()))
        return [
            output.convert(no_cells if self.source.is_written(output.name) else no_values, Place(0)).type
            for output in self._outputs()
        ]

    def select(self, names: Sequence[str]) -> "FileDataset":
        """Any columns of the files; but once the types are given, only columns that have them."""
        if self.outputs is None:
            return replace(self, names=tuple(names))
        by_title = {output.title: output for output in self.outputs}
        return self.with_outputs([by_title[name] for name in names])

    def with_outputs(self, outputs: Sequence[Output]) -> "FileDataset":
        return replace(self, names=tuple(output.title for output in outputs), outputs=tuple(outputs))

    def for_training(self, categorical: Collection[str] = ()) -> "FileDataset":
        """With each column typed from all of its rows."""
        if self.outputs is not None:
            return self
        source, categorical = self.source, set(categorical)
        source.check(self.names)
        source.survey(self.names)
        return self.with_outputs(
            [Output(name, name, source.converter(name, name in categorical)) for name in self.names]
        )

    def for_model(
        self, schema: Schema, keep: Sequence[str] = (), numbers: Sequence[str] = ()
    ) -> "FileDataset":
        """A model's columns, as it learnt them; those to `keep`, as they are; and further `numbers`."""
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
            if source.is_written(name):
                return partial(as_learnt, name, schema.encoders.get(index, PLAIN), source.options)
            return source.converter(name)

        titles = schema.names or names
        outputs = [Output(titles[index], name, converter(index, name)) for index, name in enumerate(names)]
        outputs += [Output(name, name, source.copier(name)) for name in keep]
        for name in numbers:
            parse = partial(as_values, name, readers_of(NUMBERS), "it must hold numbers", source.options)
            outputs.append(Output(name, name, parse if source.is_written(name) else source.copier(name)))
        return replace(self.with_outputs(outputs), is_for_model=not len(self.skipped))

    def segments(self) -> list[FileSegment]:
        """In the order of their rows."""
        for file in self.source.files:
            file.count_rows()
        return list(self._segments())

    def batches(self, first_segment: int = 0) -> Iterator[pa.Table]:
        """One pass. No batch is empty."""
        is_empty = True
        for segment in list(self._segments())[first_segment:]:
            for batch in segment():
                is_empty = False
                yield batch
        if is_empty:
            raise self._no_rows()

    def read(self) -> pa.Table:
        """All of it, in memory."""
        schema = pa.schema(zip(self.names, self.types, strict=True))
        return pa.concat_tables(batch.cast(schema) for batch in self.batches())

    def _outputs(self) -> tuple[Output, ...]:
        return self.for_training().outputs or ()

    def _segments(self) -> Iterator[FileSegment]:
        source, outputs, first_row = self.source, self._outputs(), 0
        written = {output.name for output in outputs if source.is_written(output.name)}
        for file, spelling in zip(source.files, source.spellings, strict=True):
            for run in file.runs:
                before, until = np.searchsorted(self.skipped, [first_row, first_row + (run.n_rows or 0)])
                skipped = self.skipped[before:until] - first_row
                yield FileSegment(
                    *(file, run, outputs, spelling, written, source.label(file), skipped),
                    is_for_model=self.is_for_model,
                    first_row=first_row - int(before),
                )
                first_row += run.n_rows or 0

    def _no_rows(self) -> ValueError:
        return ValueError(f"{self.source.shown} has no rows.")


def open_dataset(X: Any) -> FileDataset:
    """The columns that are features unless something else is said. Only headers are read."""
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
    """An Arrow table or column without those of the rows that it has."""
    rows = rows[(rows >= 0) & (rows < len(table))]
    if not len(rows):
        return table
    is_kept = np.ones(len(table), bool)
    is_kept[rows] = False
    return table.filter(is_kept)
