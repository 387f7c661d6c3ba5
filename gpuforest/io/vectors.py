"""Reading the columns of files that are targets, weights or groups. They stay in memory, so are compacted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.columns import compacted, decoded
from gpuforest.io.csv_cells import CellOrigin, cleaned, missing_word
from gpuforest.io.dataset import FileDataset, OutputColumn, without_rows
from gpuforest.io.errors import Option, OptionError
from gpuforest.io.options import Files
from gpuforest.io.read_ahead import read_ahead

_MAX_LABELS = 127  # so that an int8 can index them


class _ColumnCollector:
    """Collects one column's batches, dictionary-encoded if they hold categories or a few whole numbers."""

    def __init__(self, type_: pa.DataType) -> None:
        self._type = getattr(type_, "value_type", type_)
        is_text = self._type in (pa.string(), pa.large_string())
        self._holds_categories = is_text or pa.types.is_dictionary(type_)
        is_number = pa.types.is_integer(self._type) or pa.types.is_floating(self._type)
        self._is_encoded = self._holds_categories or (is_number and self._type.bit_width > 16)
        self._chunks: list[pa.Array] = []

    def add(self, column: pa.ChunkedArray) -> None:
        for chunk in column.chunks:
            encoded = compacted(chunk) if self._is_encoded else None
            if encoded is not None and not (self._holds_categories or _are_labels(encoded.dictionary)):
                self._is_encoded, self._chunks = False, list(map(decoded, self._chunks))
            self._chunks.append(encoded if self._is_encoded else chunk)

    def column(self) -> pa.ChunkedArray:
        """Return all the batches that were added, as one column."""
        if not self._is_encoded:
            return pa.chunked_array(self._chunks, self._type)
        widest = max((chunk.type.index_type for chunk in self._chunks), key=lambda type_: type_.bit_width)
        return pa.chunked_array(chunk.cast(pa.dictionary(widest, self._type)) for chunk in self._chunks)


def read_vectors(
    dataset: FileDataset, named: Mapping[str, Sequence[str]]
) -> tuple[FileDataset, dict[str, list[tuple[str, pa.ChunkedArray]]]]:
    """Return the remaining features, and for each argument of `fit` the (name, column) pairs it names.

    Blank rows, which spreadsheets leave, are dropped from both. Any other row must have a target.
    """
    source = dataset.source
    named = {argument: source.resolve(names, f"{argument} names") for argument, names in named.items()}
    targets = named.get("y", [])
    wanted = list(dict.fromkeys(name for names in named.values() for name in names))
    # A column of weights or groups stays a feature if `columns` lists it. A target never does.
    left_out = {*targets, *set(wanted).difference(source.resolve(source.options.columns or ()))}
    features = dataset.select([name for name in dataset.names if name not in left_out])
    if not features.names:
        raise ValueError(f"{source.shown} has no feature columns besides {', '.join(map(repr, wanted))}.")
    source.check(all_names := list(dict.fromkeys([*features.names, *wanted])))
    source.infer_types(all_names if targets else wanted)

    vectors = replace(dataset, names=tuple(wanted), outputs=None).for_training(named.get("groups", ()))
    collectors = list(map(_ColumnCollector, vectors.types))
    for batch in read_ahead(vectors.batches()):
        for collector, column in zip(collectors, batch.columns, strict=True):
            collector.add(column)
    columns = {name: collector.column() for name, collector in zip(wanted, collectors, strict=True)}

    if any(_has_missing(columns[name]) for name in targets):
        skipped = _blank_rows(dataset, all_names, {name: columns[name] for name in targets})
        features = replace(features, skipped=skipped)
        columns = {name: without_rows(column, skipped) for name, column in columns.items()}
    for name in targets:
        if source.needs_parsing(name) and name not in source.options.text:
            _check_no_missing_words(columns[name], name, source.options)
    return features, {key: [(name, columns[name]) for name in names] for key, names in named.items()}


def _are_labels(numbers: pa.Array) -> bool:
    """True if the numbers are few and whole. Fractions stay plain: as categories they would be classes."""
    if len(numbers) > _MAX_LABELS:
        return False
    values = numbers.to_numpy()
    return bool((values == np.floor(values)).all())


def _has_missing(column: pa.ChunkedArray) -> bool:
    """True if any value is null or NaN."""
    values = (getattr(chunk, "dictionary", chunk) for chunk in column.chunks)
    return column.null_count > 0 or any(part.is_null(nan_is_null=True).true_count for part in values)


def _are_missing(column: pa.ChunkedArray, origin: CellOrigin | None = None) -> pa.ChunkedArray:
    return pa.chunked_array((decoded(chunk).is_null(nan_is_null=True) for chunk in column.chunks), pa.bool_())


def _are_empty(options: Files, cells: pa.ChunkedArray, origin: CellOrigin) -> pa.ChunkedArray:
    return cleaned(cells, options).is_null()


def _blank_rows(
    dataset: FileDataset, names: Sequence[str], targets: Mapping[str, pa.ChunkedArray]
) -> np.ndarray:
    """Return the rows that are empty in all these columns. Raise if any other row lacks a target."""
    source, are_empty = dataset.source, partial(_are_empty, dataset.source.options)
    tests = [OutputColumn(n, n, are_empty if source.needs_parsing(n) else _are_missing) for n in names]
    batches = (dataset := dataset.with_outputs(tests)).batches()
    is_blank = pa.chunked_array(chunk for batch in batches for chunk in reduce(pc.and_, batch.columns).chunks)
    # A row with a label such as NA does not count as blank: it gets its own error later.
    is_blank = reduce(pc.and_, map(_are_missing, targets.values()), is_blank)
    for name, column in targets.items():
        if len(rows := pc.indices_nonzero(pc.and_not(_are_missing(column), is_blank))):
            raise ValueError(
                f"The target {name!r} is missing in {len(rows):,} of {len(column):,} rows, first in "
                f"{_describe_row(dataset, rows[0].as_py())}. Remove those rows, or fill them in."
            )
    return pc.indices_nonzero(is_blank).to_numpy().astype(np.int64)


def _describe_row(dataset: FileDataset, row: int) -> str:
    """Return a row's position in its file, in words."""
    segment = next(segment for segment in dataset.segments() if row < segment.first_row + segment.n_rows)
    return CellOrigin(segment.row_range.first_row, segment.label).describe(row - segment.first_row)


def _check_no_missing_words(labels: pa.ChunkedArray, target: str, options: Files) -> None:
    """Raise if a CSV target has a label such as NA, which is more often a gap than a class."""
    if getattr(labels.type, "value_type", None) != pa.string():
        return
    if word := missing_word(pa.chunked_array(chunk.dictionary for chunk in labels.chunks), options):
        problem = f"The target {target!r} holds {word!r}. If that marks a missing label, remove those rows."
        raise OptionError(problem, " If it is a class, pass ", Option("text", [target]), ".")
