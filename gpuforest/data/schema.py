"""The schema: a model's column names, and how each column is encoded as numbers."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest._core.types import Table
from gpuforest.data.categorical import categorical_indices
from gpuforest.data.columns import Column
from gpuforest.data.levels import Levels
from gpuforest.data.rows import RowEncoder, is_few_objects
from gpuforest.data.scales import Scale
from gpuforest.data.slices import RowSlicer, SlicedTable, open_row_slicer
from gpuforest.data.sources import Source, check_shape, open_source
from gpuforest.data.summaries import OverBatches, build_encoders, merge, summarise, summarise_whole
from gpuforest.data.tables import ColumnEncoder, ColumnTable, MatrixTable
from gpuforest_kernels.layout import MAX_BIN

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on, as its `schema_` attribute holds them.

    Attributes
    ----------
    n_columns : int
        Number of feature columns.
    names : tuple of str or None
        Column names, if the training table had any.
    pooled : dict of int to int
        For each column that had too many levels, the number of rare levels that were merged into one.

    Examples
    --------
    >>> from gpuforest import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([["red"], ["blue"], ["red"]], [0, 1, 0])
    >>> model.schema_.levels(0).tolist()
    ['blue', 'red']
    """

    n_columns: int
    names: tuple[str, ...] | None
    # Plain numeric columns have no entry, so that a wide matrix costs nothing per column.
    encoders: dict[int, ColumnEncoder]

    def __reduce__(self) -> tuple:
        return Schema, (self.n_columns, self.names, self.encoders)  # without the cached properties

    @cached_property
    def n_levels(self) -> np.ndarray:
        n_levels = np.zeros(self.n_columns, np.int32)
        for index, levels in self._dictionaries().items():
            n_levels[index] = levels.n_levels
        return n_levels

    @property
    def is_categorical(self) -> np.ndarray:
        return self.n_levels > 0

    @property
    def pooled(self) -> dict[int, int]:
        """The number of rare levels that share the last code, for each column that had too many levels."""
        return {index: levels.n_pooled for index, levels in self._dictionaries().items() if levels.n_pooled}

    def levels(self, column: int) -> np.ndarray:
        """Return the levels of a categorical column, in the order of their codes 1, 2, ...

        Pooled rare levels are left out.
        """
        encoder = self.encoders.get(column)
        if not isinstance(encoder, Levels):
            raise ValueError(f"Column {column} is not categorical.")
        return encoder.values.to_numpy(zero_copy_only=False)

    def encode(self, X: Any, estimator_name: str = "gpuforest") -> Table:
        """Return a table in memory, encoded as the training table was. `estimator_name` is for messages."""
        slices = open_row_slicer(X)
        source = open_source(slices.rows(0, 1) if slices else X)
        if source.names != self.names:
            source = self._match_names(source, estimator_name)
        if source.n_columns != self.n_columns:
            raise ValueError(
                f"X has {source.n_columns} features, "
                f"but {estimator_name} is expecting {self.n_columns} features as input."
            )
        if slices:
            return SlicedTable(slices, self.n_levels, self.encode_batch)
        table = self._row_encoder.encode(source) if is_few_objects(source) else None
        return table or self._table(source, source.columns())

    def to_parts(self) -> tuple[dict, dict[str, pa.Array]]:
        """Return the schema as JSON values and Arrow arrays, for the model file."""
        dictionaries = self._dictionaries()
        json_part = {
            "n_columns": self.n_columns,
            "names": None if self.names is None else list(self.names),
            "scales": [
                {"column": index, "kind": encoder.kind, "offset": encoder.offset}
                for index, encoder in self.encoders.items()
                if isinstance(encoder, Scale)
            ],
            "levels": [
                {"column": index, "pooled": levels.n_pooled} for index, levels in dictionaries.items()
            ],
        }
        return json_part, {f"levels.{index}": levels.values for index, levels in dictionaries.items()}

    @classmethod
    def from_parts(cls, json_part: dict, arrays: dict[str, pa.Array]) -> "Schema":
        n_columns, names = json_part["n_columns"], json_part["names"]
        encoders: dict[int, ColumnEncoder] = {
            entry["column"]: Scale(entry["kind"], entry["offset"]) for entry in json_part["scales"]
        }
        for entry in json_part["levels"]:
            levels = Levels(arrays[f"levels.{entry['column']}"], entry["pooled"])
            if not len(levels.values) or levels.n_levels > MAX_BIN:
                raise ValueError(f"Column {entry['column']} has an impossible number of levels.")
            encoders[entry["column"]] = levels
        if not all(0 <= index < n_columns for index in encoders) or (names and len(names) != n_columns):
            raise ValueError("The columns described do not match the number of columns.")
        return cls(n_columns, None if names is None else tuple(names), encoders)

    @cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self.encoders, self.n_levels)

    def _dictionaries(self) -> dict[int, Levels]:
        return {index: encoder for index, encoder in self.encoders.items() if isinstance(encoder, Levels)}

    def _table(self, source: Source, columns: list[Column]) -> Table:
        if source.matrix is not None:
            return MatrixTable(source, self.encoders, self.n_levels)
        return ColumnTable(source, columns, self.encoders, self.n_levels)

    def encode_batch(self, batch: Any) -> Any:
        """Encode one batch of a table whose column names have already been checked."""
        source = open_source(batch)
        if self.names and source.names and source.names != self.names:
            source = source.select(self.names)
        return self._table(source, source.columns())

    def warn_if_names_differ(self, names: tuple[str, ...] | None, estimator_name: str) -> None:
        """Warn, as scikit-learn does, if only one of the schema and a new table has column names."""
        if (self.names is None) != (names is None):
            has, fitted = ("has", "without") if self.names is None else ("does not have valid", "with")
            message = f"X {has} feature names, but {estimator_name} was fitted {fitted} feature names"
            warnings.warn(message, stacklevel=6)

    def _match_names(self, source: Source, estimator_name: str) -> Source:
        if self.names is None or source.names is None:
            self.warn_if_names_differ(source.names, estimator_name)
            return source
        if missing := set(self.names) - set(source.names):
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                + _listing("Feature names unseen at fit time:", set(source.names) - set(self.names))
                + _listing("Feature names seen at fit time, yet now missing:", missing)
            )
        return source.select(self.names)


def learn_schema(X: Any, categorical_features: Any = "auto") -> tuple[Schema, Table]:
    """Return the schema of a training table in memory, and the table encoded with it."""
    if slices := open_row_slicer(X):
        return _learn_slices(slices, categorical_features)
    source = open_source(X)
    columns = source.columns()
    summary = summarise_whole(source, columns, categorical_indices(categorical_features, source))
    schema = Schema(source.n_columns, source.names, build_encoders(summary, lambda visit: visit(X)))
    return schema, schema._table(source, columns)


def learn_schema_in_batches(over_batches: OverBatches, categorical_features: Any = "auto") -> Schema:
    """Return the schema that `learn_schema` would give for all the batches together."""
    summary = over_batches(partial(summarise, categorical_features=categorical_features))
    if not summary.n_rows:
        raise ValueError("X has no rows.")
    check_shape((summary.n_rows, summary.n_columns))
    return Schema(summary.n_columns, summary.names, build_encoders(summary, over_batches))


def _learn_slices(slices: RowSlicer, categorical_features: Any) -> tuple[Schema, Table]:
    header = open_source(slices.rows(0, 1))
    check_shape((slices.n_rows, header.n_columns))
    chosen = categorical_indices(categorical_features, header)
    if slices.is_plain and not chosen:
        schema = Schema(header.n_columns, header.names, {})
    else:
        listed = "auto" if chosen is None else sorted(chosen)
        schema = learn_schema_in_batches(lambda visit: merge(map(visit, slices.batches())), listed)
    return schema, SlicedTable(slices, schema.n_levels, schema.encode_batch)


def _listing(title: str, names: set[str]) -> str:
    shown = sorted(names)[:_NAMES_SHOWN] + ["..."] * (len(names) > _NAMES_SHOWN)
    return title + "\n" + "".join(f"- {name}\n" for name in shown) if names else ""
