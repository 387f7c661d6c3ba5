"""Targets, weights and groups that are columns of files. They stay in memory, so they are kept small."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.columns import compacted, decoded
from gpuforest.io.csv_cells import Place, cleaned, missing_word
from gpuforest.io.dataset import FileDataset, Output, without_rows
from gpuforest.io.errors import Option, OptionError
from gpuforest.io.options import Files
from gpuforest.io.tables import read_ahead

_FEW_NUMBERS = 127  # an int8 tells them apart


class _Collector:
    """Gathers a column as places in small dictionaries, if it holds categories or a few whole numbers."""

    def __init__(self, type_: pa.DataType) -> None:
        self._type = getattr(type_, "value_type", type_)
        is_text = self._type in (pa.string(), pa.large_string())
        self._holds_categories = is_text or pa.types.is_dictionary(type_)
        is_number = pa.types.is_integer(self._type) or pa.types.is_floating(self._type)
        self._is_coded = self._holds_categories or (is_number and self._type.bit_width > 16)
        self._chunks: list[pa.Array] = []

    def add(self, column: pa.ChunkedArray) -> None:
        for chunk in column.chunks:
            coded = compacted(chunk) if self._is_coded else None
            if coded is not None and not (self._holds_categories or _are_labels(coded.dictionary)):
                self._is_coded, self._chunks = False, list(map(decoded, self._chunks))
            self._chunks.append(coded if self._is_coded else chunk)

    def column(self) -> pa.ChunkedArray:
        if not self._is_coded:
            return pa.chunked_array(self._chunks, self._type)
        widest = max((chunk.type.index_type for chunk in self._chunks), key=lambda type_: type_.bit_width)
        return pa.chunked_array(chunk.cast(pa.dictionary(widest, self._type)) for chunk in self._chunks)


def read_vectors(
    dataset: FileDataset, named: Mapping[str, Sequence[str]]
) -> tuple[FileDataset, dict[str, list[tuple[str, pa.ChunkedArray]]]]:
    """The remaining features, and for each argument of `fit` the columns that it names.

    Blank rows, which spreadsheets leave, are dropped from both. Any other row must have a target.
    """
    source = dataset.source
    named = {argument: source.resolve(names, f"{argument} names") for argument, names in named.items()}
    targets = named.get("y", [])
    wanted = list(dict.fromkeys(name for names in named.values() for name in names))
    left_out = {*targets, *set(wanted).difference(source.resolve(source.options.columns or ()))}
    features = dataset.select([name for name in dataset.names if name not in left_out])
    if not features.names:
        raise ValueError(f"{source.shown} has no feature columns besides {', '.join(map(repr, wanted))}.")
    source.check(everything := list(dict.fromkeys([*features.names, *wanted])))
    source.survey(everything if targets else wanted)

    vectors = replace(dataset, names=tuple(wanted), outputs=None).for_training(named.get("groups", ()))
    collectors = list(map(_Collector, vectors.types))
    for batch in read_ahead(vectors.batches()):
        for collector, column in zip(collectors, batch.columns, strict=True):
            collector.add(column)
    columns = {name: collector.column() for name, collector in zip(wanted, collectors, strict=True)}

    if any(_is_unlabelled(columns[name]) for name in targets):
        skipped = _blank_rows(dataset, everything, {name: columns[name] for name in targets})
        features = replace(features, skipped=skipped)
        columns = {name: without_rows(column, skipped) for name, column in columns.items()}
    for name in targets:
        if source.is_written(name) and name not in source.options.text:
            _refuse_missing_words(columns[name], name, source.options)
    return features, {
        argument: [(name, columns[name]) for name in names] for argument, names in named.items()
    }


def _are_labels(numbers: pa.Array) -> bool:
    """Fractions stay plain, since as categories they would pass for classes."""
    if len(numbers) > _FEW_NUMBERS:
        return False
    values = numbers.to_numpy()
    return bool((values == np.floor(values)).all())


def _is_unlabelled(column: pa.ChunkedArray) -> bool:
    values = (getattr(chunk, "dictionary", chunk) for chunk in column.chunks)
    return column.null_count > 0 or any(part.is_null(nan_is_null=True).true_count for part in values)


def _are_missing(column: pa.ChunkedArray, place: Place | None = None) -> pa.ChunkedArray:
    return pa.chunked_array((decoded(chunk).is_null(nan_is_null=True) for chunk in column.chunks), pa.bool_())


def _are_empty(options: Files, cells: pa.ChunkedArray, place: Place) -> pa.ChunkedArray:
    return cleaned(cells, options).is_null()


def _blank_rows(
    dataset: FileDataset, names: Sequence[str], targets: Mapping[str, pa.ChunkedArray]
) -> np.ndarray:
    source = dataset.source
    tests = [
        Output(name, name, partial(_are_empty, source.options) if source.is_written(name) else _are_missing)
        for name in names
    ]
    batches = dataset.with_outputs(tests).batches()
    is_blank = pa.chunked_array(chunk for batch in batches for chunk in reduce(pc.and_, batch.columns).chunks)
    # A label such as NA is refused later, with its own advice.
    is_blank = reduce(pc.and_, map(_are_missing, targets.values()), is_blank)
    for name, column in targets.items():
        if len(rows := pc.indices_nonzero(pc.and_not(_are_missing(column), is_blank))):
            raise ValueError(
                f"The target {name!r} is missing in {len(rows):,} of {len(column):,} rows, first in "
                f"{_place(dataset.with_outputs(tests), rows[0].as_py())}. Remove those rows, or fill them in."
            )
    return pc.indices_nonzero(is_blank).to_numpy().astype(np.int64)


def _place(dataset: FileDataset, row: int) -> str:
    segment = next(segment for segment in dataset.segments() if row < segment.first_row + segment.n_rows)
    return Place(segment.run.first_row, segment.label).of(row - segment.first_row)


def _refuse_missing_words(labels: pa.ChunkedArray, target: str, options: Files) -> None:
    """In a CSV file a label such as NA is more often a gap than a class."""
    if getattr(labels.type, "value_type", None) != pa.string():
        return
    if word := missing_word(pa.chunked_array(chunk.dictionary for chunk in labels.chunks), options):
        problem = f"The target {target!r} holds {word!r}. If that marks a missing label, remove those rows."
        raise OptionError(problem, " If it is a class, pass ", Option("text", [target]), ".")
