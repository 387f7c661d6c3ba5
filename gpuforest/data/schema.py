"""What a model knows of its columns: their names, dictionaries and scales."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest.data.categorical import chosen_columns
from gpuforest.data.columns import Column
from gpuforest.data.levels import Levels
from gpuforest.data.rows import RowEncoder, is_few_objects
from gpuforest.data.scales import Scale
from gpuforest.data.sources import Source, check_shape, open_source
from gpuforest.data.summaries import OverPieces, finish, summarise, summarise_whole
from gpuforest.data.tables import Coder, ColumnTable, MatrixTable
from gpuforest.problem import Table
from gpuforest_kernels.layout import MAX_RANK

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Schema:
    n_columns: int
    names: tuple[str, ...] | None
    # Plain numeric columns have no entry, so that a wide matrix costs nothing per column.
    coders: dict[int, Coder]

    def __reduce__(self) -> tuple:
        return Schema, (self.n_columns, self.names, self.coders)  # without the cached properties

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
        """For each column that had too many levels: how many rare ones share its last code."""
        return {index: levels.n_pooled for index, levels in self._dictionaries().items() if levels.n_pooled}

    def levels(self, column: int) -> np.ndarray:
        """The levels that codes 1, 2, ... stand for. The code of a column's pooled levels has no entry."""
        coder = self.coders.get(column)
        if not isinstance(coder, Levels):
            raise ValueError(f"Column {column} is not categorical.")
        return coder.values.to_numpy(zero_copy_only=False)

    def encode(self, X: Any, estimator_name: str = "gpuforest") -> Table:
        """New rows in the terms of the training table. `estimator_name` is for messages."""
        source = open_source(X)
        if source.names != self.names:
            source = self._match_names(source, estimator_name)
        if source.n_columns != self.n_columns:
            raise ValueError(
                f"X has {source.n_columns} features, "
                f"but {estimator_name} is expecting {self.n_columns} features as input."
            )
        table = self._row_encoder.encode(source) if is_few_objects(source) else None
        return table or self._table(source, source.columns())

    def to_parts(self) -> tuple[dict, dict[str, pa.Array]]:
        """The schema as JSON values and Arrow arrays."""
        dictionaries = self._dictionaries()
        json_part = {
            "n_columns": self.n_columns,
            "names": None if self.names is None else list(self.names),
            "scales": [
                {"column": index, "kind": coder.kind, "offset": coder.offset}
                for index, coder in self.coders.items()
                if isinstance(coder, Scale)
            ],
            "levels": [
                {"column": index, "pooled": levels.n_pooled} for index, levels in dictionaries.items()
            ],
        }
        return json_part, {f"levels.{index}": levels.values for index, levels in dictionaries.items()}

    @classmethod
    def from_parts(cls, json_part: dict, arrays: dict[str, pa.Array]) -> "Schema":
        n_columns, names = json_part["n_columns"], json_part["names"]
        coders: dict[int, Coder] = {
            entry["column"]: Scale(entry["kind"], entry["offset"]) for entry in json_part["scales"]
        }
        for entry in json_part["levels"]:
            levels = Levels(arrays[f"levels.{entry['column']}"], entry["pooled"])
            if not len(levels.values) or levels.n_levels > MAX_RANK:
                raise ValueError(f"Column {entry['column']} has an impossible number of levels.")
            coders[entry["column"]] = levels
        if not all(0 <= index < n_columns for index in coders) or (names and len(names) != n_columns):
            raise ValueError("The columns described do not match the number of columns.")
        return cls(n_columns, None if names is None else tuple(names), coders)

    @cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self.coders, self.n_levels)

    def _dictionaries(self) -> dict[int, Levels]:
        return {index: coder for index, coder in self.coders.items() if isinstance(coder, Levels)}

    def _table(self, source: Source, columns: list[Column]) -> Table:
        if source.matrix is not None:
            return MatrixTable(source, self.coders, self.n_levels)
        return ColumnTable(source, columns, self.coders, self.n_levels)

    def _match_names(self, source: Source, estimator_name: str) -> Source:
        if self.names is None or source.names is None:
            has, fitted = ("has", "without") if self.names is None else ("does not have valid", "with")
            message = f"X {has} feature names, but {estimator_name} was fitted {fitted} feature names"
            warnings.warn(message, stacklevel=4)
            return source
        if missing := set(self.names) - set(source.names):
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                + _listing("Feature names unseen at fit time:", set(source.names) - set(self.names))
                + _listing("Feature names seen at fit time, yet now missing:", missing)
            )
        return source.select(self.names)


def learn_schema(X: Any, categorical_features: Any = "auto") -> tuple[Schema, Table]:
    """The schema of a training table, and the table in its terms."""
    source = open_source(X)
    columns = source.columns()
    summary = summarise_whole(source, columns, chosen_columns(categorical_features, source))
    schema = Schema(source.n_columns, source.names, finish(summary, lambda visit: visit(X)))
    return schema, schema._table(source, columns)


def learn_schema_in_pieces(over_pieces: OverPieces, categorical_features: Any = "auto") -> Schema:
    """The schema that `learn_schema` would give for all the pieces together."""
    summary = over_pieces(partial(summarise, categorical_features=categorical_features))
    if not summary.n_rows:
        raise ValueError("X has no rows.")
    check_shape((summary.n_rows, summary.n_columns))
    return Schema(summary.n_columns, summary.names, finish(summary, over_pieces))


def _listing(title: str, names: set[str]) -> str:
    shown = sorted(names)[:_NAMES_SHOWN] + ["..."] * (len(names) > _NAMES_SHOWN)
    return title + "\n" + "".join(f"- {name}\n" for name in shown) if names else ""
