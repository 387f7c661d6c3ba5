"""The files of one table: the columns that they have between them, and one type for each column."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gpuforest.data.columns import BYTES, TEXT, common_type, decoded, kind_of, to_column, value_type
from gpuforest.data.names import format_names, match_names
from gpuforest.data.sources import check_unique_names
from gpuforest.io.csv_cells import CellOrigin, Cells, as_raw_text
from gpuforest.io.csv_types import Converter, TypeInference
from gpuforest.io.discovery import find_files
from gpuforest.io.errors import Option, OptionError
from gpuforest.io.options import Files
from gpuforest.io.read_ahead import read_ahead
from gpuforest.io.readers import CsvFile, TableFile, file_class
from gpuforest.io.urls import redacted

_OPENED_AT_ONCE = 8
_OR_DROP_IT = ", or leave it out with ", Option("drop"), "."


class FileSet:
    """The opened files of one table, with their columns matched by name."""

    def __init__(self, options: Files) -> None:
        self.shown = ", ".join(map(redacted, options.locations[:2])) + ", ..." * (len(options.locations) > 2)
        self.files = _open_all(options)
        self.names: list[str] = []  # each as spelled in the first file that has it
        # For each file: {the table's name of a column: the file's own spelling}.
        self.spellings = [self._add_names(file) for file in self.files]
        # Partition keys come after the files' own columns.
        keys = {key for file in self.files for key in file.entry.partitions}
        self.names.sort(key=lambda name: name in keys and name not in self.files[0].names)
        text = self.resolve(options.text, Option("text"), " lists")
        numeric = self.resolve(options.numeric, Option("numeric"), " lists")
        self.options = replace(options, text=text, numeric=numeric)
        self._inferences: dict[str, TypeInference] = {}

    def resolve(self, names: Sequence[str], *needed_by: str | Option) -> list[str]:
        """Return the names as the table spells them.

        An unknown name is an error, which says "no column 'x', which " and then `needed_by`.
        """
        matches = match_names(names, self.names)
        if missing := sorted(set(names) - matches.keys()):
            problem = f"{self.shown} has no column {format_names(missing)}, which ", *needed_by
            raise OptionError(
                *problem, f". Its columns are {format_names(self.names)}.", *self.files[0].advice
            )
        return [matches[name] for name in names]

    def index_names(self) -> list[str]:
        """Return the columns that are unnamed or a saved index in any file."""
        return [name for name in self.names if any(own in f.index_names for f, own in self._files_with(name))]

    def outer_keys(self) -> list[str]:
        """Return the partition keys whose folders hold the whole table."""
        first = self.files[0]
        return [name for name in first.entry.outer_keys if name not in first.names]

    def check(self, names: Sequence[str]) -> None:
        """Raise if a file has one of these columns twice, or lacks one without `absent_as_missing`."""
        for file, spelling in zip(self.files, self.spellings, strict=True):
            absent = [name for name in names if name not in spelling]
            if absent and not self.options.absent_as_missing:
                other = next(self._files_with(absent[0]))[0]
                problem = (
                    f"{file.entry.shown} has no column {format_names(absent)}, unlike {other.entry.shown}. "
                )
                drop = "Leave such columns out with ", Option("drop")
                allow = ", or count them as missing there with ", Option("absent_as_missing", True)
                raise OptionError(problem, *drop, *allow, ".")
            wanted = set(map(spelling.get, names))
            check_unique_names([name for name in file.names if name in wanted])

    def needs_parsing(self, name: str) -> bool:
        """True if the column's cells are untyped text, from CSV files or KEY=VALUE folder names."""
        answers = {own not in file.types for file, own in self._files_with(name)}
        if len(answers) > 1:
            problem = f"is a column in some files of {self.shown}, and only a folder's name for others"
            raise OptionError(f"{name!r} {problem}. Write them alike", *_OR_DROP_IT)
        return answers.pop()

    def is_plain(self, name: str) -> bool:
        """True if the column is known to hold numbers that need no encoder."""
        if self.needs_parsing(name):
            return name in self._inferences and self._inferences[name].is_plain
        files = [(file, own) for file, own in self._files_with(name) if own not in file.empty]
        return bool(files) and all(own in file.plain and own not in file.categories for file, own in files)

    def infer_types(self, names: Sequence[str]) -> None:
        """Infer, in one pass, the types of those of these columns that need parsing."""
        new = (name for name in names if name not in self._inferences and name not in self.options.text)
        inferences = {name: TypeInference(name, self.options) for name in new if self.needs_parsing(name)}
        if inferences:
            with ThreadPoolExecutor(pa.cpu_count()) as threads:
                for cells, _ in read_ahead(self._unparsed_cells(list(inferences))):
                    list(threads.map(TypeInference.add, map(inferences.get, cells), cells.values()))
            self._inferences |= inferences

    def converter(self, name: str, is_categorical: bool = False) -> Converter:
        """Return the converter to a column's type in the whole table. Call `infer_types` first."""
        if not self.needs_parsing(name):
            is_declared = any(own in file.categories for file, own in self._files_with(name))
            return partial(_as_feature, name, self._stored_type(name), is_declared)
        if name in self.options.text:
            return partial(as_raw_text, self.options)
        return self._inferences[name].converter(
            is_categorical, lambda: ((cells[name], origin) for cells, origin in self._unparsed_cells([name]))
        )

    def copier(self, name: str) -> Converter:
        """Return a converter that changes a column only as far as its files need to agree on a type."""
        return _unchanged if self.needs_parsing(name) else partial(_cast, name, self._stored_type(name))

    def label(self, file: TableFile) -> str | None:
        """Return the file's name for messages, or None if it is the table's only file."""
        return file.entry.shown if len(self.files) > 1 else None

    def _add_names(self, file: TableFile) -> dict[str, str]:
        """Add a file's new columns to `names`, and return its spelling of each that it has."""
        own = list(dict.fromkeys([*file.names, *file.entry.partitions]))
        spelling = match_names(self.names, own)
        matched = set(spelling.values())
        new = [name for name in own if name not in matched]
        self.names += new
        return spelling | {name: name for name in new}

    def _files_with(self, name: str) -> Iterator[tuple[TableFile, str]]:
        """Yield each file that has the column, with the column's name in that file."""
        pairs = zip(self.files, self.spellings, strict=True)
        return ((file, spelling[name]) for file, spelling in pairs if name in spelling)

    def _unparsed_cells(self, names: list[str]) -> Iterator[tuple[dict[str, Cells], CellOrigin]]:
        """Yield the unparsed cells of these columns, by name, a batch at a time."""
        for file, spelling in zip(self.files, self.spellings, strict=True):
            own, in_file = {name: spelling[name] for name in names if name in spelling}, set(file.names)
            if keys := {name: partition_cell(file, key) for name, key in own.items() if key not in in_file}:
                yield keys, CellOrigin(None, file.entry.shown)
            if own := {name: own[name] for name in own if name not in keys}:
                first_row = 0
                for batch in file.batches(list(own.values()), file.row_ranges[0]):
                    yield dict(zip(own, batch.columns, strict=True)), CellOrigin(first_row, self.label(file))
                    first_row += len(batch)

    def _stored_type(self, name: str) -> pa.DataType:
        """Return the type that holds a typed column's values in all files."""
        files = list(self._files_with(name))
        non_empty = [(f, own) for f, own in files if own not in f.empty and f.types[own] != pa.null()]
        by_type = {value_type(file.types[own]): file.entry.shown for file, own in non_empty or files[:1]}
        if len(by_type) == 1:
            return next(iter(by_type))
        simple = {_simple_type(name, type_): shown for type_, shown in by_type.items()}
        if len(by_kind := {kind_of(type_): shown for type_, shown in simple.items()}) > 1:
            where = " but ".join(f"{kind} in {shown}" for kind, shown in by_kind.items())
            raise OptionError(f"Column {name!r} holds {where}. Write it with one type", *_OR_DROP_IT)
        return common_type(simple)


def partition_cell(file: TableFile, key: str | None) -> Cells:
    """Return the value of a file's partition key as a column of one cell, which is null for no key."""
    return pa.chunked_array([[None if key is None else file.entry.partitions[key]]], pa.string())


def _open_all(options: Files) -> list[TableFile]:
    """Read the headers of a table's files, and return those that may have rows, or else the first."""
    entries = find_files(options.locations)
    classes = {file_class(entry.path, options): entry.shown for entry in entries}
    if len(classes) > 1:
        problem = f"The files of a table must have one format, but {' and '.join(classes.values())} differ. "
        fix = "Choose among them with a glob, such as FOLDER/**/*.parquet, or set ", Option("format"), "."
        raise OptionError(problem, *fix)
    (open_file,) = classes
    if open_file is CsvFile:
        entries = [entry for entry in entries if entry.size] or entries[:1]  # Spark writes empty parts
    with ThreadPoolExecutor(_OPENED_AT_ONCE) as threads:
        files = list(threads.map(lambda entry: open_file(entry, options), entries))
    return [file for file in files if file.row_ranges] or files[:1]


def _simple_type(name: str, type_: pa.DataType) -> pa.DataType:
    """Return the type that stands for a stored type when files differ."""
    if pa.types.is_decimal(type_):
        return pa.float64()
    return to_column(pa.nulls(0, type_), f"column {name!r}").type


def _unchanged(column: pa.ChunkedArray, origin: CellOrigin) -> pa.ChunkedArray:
    return column


def _cast(name: str, type_: pa.DataType, column: pa.ChunkedArray, origin: CellOrigin) -> pa.ChunkedArray:
    """Convert a batch of a typed column to `type_`, the type that holds it in all files."""
    if (column := decoded(column)).type == type_:
        return column
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), type_)])
    try:
        return to_column(column, f"column {name!r}").cast(type_)
    except pa.ArrowInvalid as error:
        where = f"Column {name!r} is {column.type} in {origin.file}"
        problem = f"{where}, and the {type_} that suits its other files cannot hold that: {error}."
        raise OptionError(problem, " Write it with one type", *_OR_DROP_IT) from error


def _as_feature(
    name: str, type_: pa.DataType, is_declared: bool, column: pa.ChunkedArray, origin: CellOrigin
) -> pa.ChunkedArray:
    """Convert a batch like `_cast`, but keep text dictionaries, and encode declared categories."""
    is_text_dictionary = pa.types.is_dictionary(column.type) and kind_of(column.type) in (TEXT, BYTES)
    if is_text_dictionary and column.null_count < len(column):
        return column
    column = _cast(name, type_, column, origin)
    return column.dictionary_encode() if is_declared and pa.types.is_primitive(type_) else column
