"""The files of one table: which columns they have between them, and the type that each has in all."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gpuforest.data.columns import BYTES, TEXT, common_type, decoded, kind_of, to_column
from gpuforest.data.names import listing, match_names
from gpuforest.data.sources import check_unique_names
from gpuforest.io.csv_cells import Cells, Place, as_written
from gpuforest.io.csv_types import Converter, Survey
from gpuforest.io.discovery import find_files
from gpuforest.io.errors import Option, OptionError
from gpuforest.io.options import Files
from gpuforest.io.readers import CsvFile, TableFile, file_class
from gpuforest.io.tables import read_ahead
from gpuforest.io.urls import redacted

_OPENED_AT_ONCE = 8
_OR_DROP_IT = ", or leave it out with ", Option("drop"), "."


class FileSet:
    """A column is *written* if its cells are text to be parsed: in a CSV file, or in a folder's name."""

    def __init__(self, options: Files) -> None:
        self.shown = ", ".join(map(redacted, options.locations[:2])) + ", ..." * (len(options.locations) > 2)
        self.files = _open_all(options)
        # Each is spelled as in the first file that has it.
        self.names: list[str] = []
        self.spellings = [self._learn_names(file) for file in self.files]
        keys = {key for file in self.files for key in file.found.keys}
        self.names.sort(key=lambda name: name in keys and name not in self.files[0].names)
        text = self.resolve(options.text, Option("text"), " lists")
        numeric = self.resolve(options.numeric, Option("numeric"), " lists")
        self.options = replace(options, text=text, numeric=numeric)
        self._surveys: dict[str, Survey] = {}

    def resolve(self, names: Sequence[str], *needed_by: str | Option) -> list[str]:
        """The names as the files spell them."""
        matches = match_names(names, self.names)
        if missing := sorted(set(names) - matches.keys()):
            problem = f"{self.shown} has no column {listing(missing)}, which ", *needed_by
            raise OptionError(*problem, f". Its columns are {listing(self.names)}.", *self.files[0].advice)
        return [matches[name] for name in names]

    def index_names(self) -> list[str]:
        return [name for name in self.names if any(own in f.index_names for f, own in self._holders(name))]

    def outer_keys(self) -> list[str]:
        first = self.files[0]
        return [name for name in first.found.outer if name not in first.names]

    def check(self, names: Sequence[str]) -> None:
        """Refuse columns that some file lacks, or has twice."""
        for file, spelling in zip(self.files, self.spellings, strict=True):
            absent = [name for name in names if name not in spelling]
            if absent and not self.options.absent_as_missing:
                other = next(self._holders(absent[0]))[0]
                problem = f"{file.found.shown} has no column {listing(absent)}, unlike {other.found.shown}. "
                drop = "Leave such columns out with ", Option("drop")
                allow = ", or count them as missing there with ", Option("absent_as_missing", True)
                raise OptionError(problem, *drop, *allow, ".")
            wanted = set(map(spelling.get, names))
            check_unique_names([name for name in file.names if name in wanted])

    def is_written(self, name: str) -> bool:
        ways = {own not in file.types for file, own in self._holders(name)}
        if len(ways) > 1:
            problem = f"is a column in some files of {self.shown}, and only a folder's name for others"
            raise OptionError(f"{name!r} {problem}. Write them alike", *_OR_DROP_IT)
        return ways.pop()

    def is_plain(self, name: str) -> bool:
        """Whether the column is known to hold numbers that need no coder."""
        if self.is_written(name):
            return name in self._surveys and self._surveys[name].is_plain
        filled = [(file, own) for file, own in self._holders(name) if own not in file.empty]
        return bool(filled) and all(own in file.plain and own not in file.categories for file, own in filled)

    def survey(self, names: Sequence[str]) -> None:
        """Find the types of the written columns among these, in one pass."""
        new = (name for name in names if name not in self._surveys and name not in self.options.text)
        surveys = {name: Survey(name, self.options) for name in new if self.is_written(name)}
        if surveys:
            with ThreadPoolExecutor(pa.cpu_count()) as threads:
                for cells, _ in read_ahead(self._written_cells(list(surveys))):
                    list(threads.map(Survey.add, map(surveys.get, cells), cells.values()))
            self._surveys |= surveys

    def converter(self, name: str, is_categorical: bool = False) -> Converter:
        """To the type that the column has in the whole table. A written one must have been surveyed."""
        if not self.is_written(name):
            is_declared = any(own in file.categories for file, own in self._holders(name))
            return partial(_as_feature, name, self._stored_type(name), is_declared)
        if name in self.options.text:
            return partial(as_written, self.options)
        return self._surveys[name].converter(
            is_categorical, lambda: ((cells[name], place) for cells, place in self._written_cells([name]))
        )

    def copier(self, name: str) -> Converter:
        """Changes a column no more than its files need to agree."""
        return _as_it_is if self.is_written(name) else partial(_conform, name, self._stored_type(name))

    def label(self, file: TableFile) -> str | None:
        return file.found.shown if len(self.files) > 1 else None

    def _learn_names(self, file: TableFile) -> dict[str, str]:
        own = list(dict.fromkeys([*file.names, *file.found.keys]))
        spelling = match_names(self.names, own)
        matched = set(spelling.values())
        new = [name for name in own if name not in matched]
        self.names += new
        return spelling | {name: name for name in new}

    def _holders(self, name: str) -> Iterator[tuple[TableFile, str]]:
        """Each file that has the column, and its name there."""
        pairs = zip(self.files, self.spellings, strict=True)
        return ((file, spelling[name]) for file, spelling in pairs if name in spelling)

    def _written_cells(self, names: list[str]) -> Iterator[tuple[dict[str, Cells], Place]]:
        for file, spelling in zip(self.files, self.spellings, strict=True):
            own, in_file = {name: spelling[name] for name in names if name in spelling}, set(file.names)
            if keys := {name: key_cell(file, key) for name, key in own.items() if key not in in_file}:
                yield keys, Place(None, file.found.shown)
            if own := {name: own[name] for name in own if name not in keys}:
                first_row = 0
                for batch in file.batches(list(own.values()), file.runs[0]):
                    yield dict(zip(own, batch.columns, strict=True)), Place(first_row, self.label(file))
                    first_row += len(batch)

    def _stored_type(self, name: str) -> pa.DataType:
        holders = list(self._holders(name))
        filled = [
            (file, own) for file, own in holders if own not in file.empty and file.types[own] != pa.null()
        ]
        by_type = {_of_values(file.types[own]): file.found.shown for file, own in filled or holders[:1]}
        if len(by_type) == 1:
            return next(iter(by_type))
        simple = {_simple_type(name, type_): shown for type_, shown in by_type.items()}
        if len(by_kind := {kind_of(type_): shown for type_, shown in simple.items()}) > 1:
            where = " but ".join(f"{kind} in {shown}" for kind, shown in by_kind.items())
            raise OptionError(f"Column {name!r} holds {where}. Write it with one type", *_OR_DROP_IT)
        return common_type(simple)


def key_cell(file: TableFile, key: str | None) -> Cells:
    return pa.chunked_array([[None if key is None else file.found.keys[key]]], pa.string())


def _open_all(options: Files) -> list[TableFile]:
    found = find_files(options.locations)
    classes = {file_class(file.path, options): file.shown for file in found}
    if len(classes) > 1:
        problem = f"The files of a table must have one format, but {' and '.join(classes.values())} differ. "
        fix = "Choose among them with a glob, such as FOLDER/**/*.parquet, or set ", Option("format"), "."
        raise OptionError(problem, *fix)
    (kind,) = classes
    if kind is CsvFile:
        found = [file for file in found if file.size] or found[:1]  # Spark writes empty parts
    with ThreadPoolExecutor(_OPENED_AT_ONCE) as threads:
        files = list(threads.map(lambda file: kind(file, options), found))
    return [file for file in files if file.runs] or files[:1]


def _of_values(type_: pa.DataType) -> pa.DataType:
    return type_.value_type if pa.types.is_dictionary(type_) else type_


def _simple_type(name: str, type_: pa.DataType) -> pa.DataType:
    return (
        pa.float64() if pa.types.is_decimal(type_) else to_column(pa.nulls(0, type_), f"column {name!r}").type
    )


def _as_it_is(column: pa.ChunkedArray, place: Place) -> pa.ChunkedArray:
    return column


def _conform(name: str, type_: pa.DataType, column: pa.ChunkedArray, place: Place) -> pa.ChunkedArray:
    if (column := decoded(column)).type == type_:
        return column
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), type_)])
    try:
        return to_column(column, f"column {name!r}").cast(type_)
    except pa.ArrowInvalid as error:
        problem = f"is {column.type} in {place.file}, and the {type_} that suits its other files cannot hold"
        raise OptionError(
            f"Column {name!r} {problem} that: {error}. Write it with one type", *_OR_DROP_IT
        ) from error


def _as_feature(
    name: str, type_: pa.DataType, is_declared: bool, column: pa.ChunkedArray, place: Place
) -> pa.ChunkedArray:
    if (
        pa.types.is_dictionary(column.type)
        and kind_of(column.type) in (TEXT, BYTES)
        and column.null_count < len(column)
    ):
        return column
    column = _conform(name, type_, column, place)
    return column.dictionary_encode() if is_declared and pa.types.is_primitive(type_) else column
