"""The levels of a categorical column: counting them, and encoding values as their integer codes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuforest._core.types import Array
from gpuforest.data.arrays import array_module, to_host
from gpuforest.data.columns import BYTES, NUMBERS, TEXT, PandasCategorical, decoded, kind_of, to_numpy
from gpuforest_kernels.layout import MAX_BIN

_STORED_AS = {TEXT: pa.large_string(), BYTES: pa.large_binary()}
# Python handles up to this many values in less time than one call to Arrow takes.
FEW_VALUES = 64


class LevelCounts(NamedTuple):
    """How often values occur in some rows. A value may be listed twice, be missing, or have a count of 0."""

    values: pa.Array
    counts: np.ndarray


@dataclass(frozen=True)
class Levels:
    """The encoder of a categorical column.

    Code 0 is a missing value, code `i + 1` is `values[i]`, and the next code is any other value. That last
    code is a level of the model if rare levels were pooled into it, and otherwise means unseen.
    """

    values: pa.Array  # ascending
    n_pooled: int = 0  # how many rare levels were left out of `values`, to share the last code

    def __reduce__(self) -> tuple:
        return Levels, (self.values, self.n_pooled)  # without the cached properties

    @cached_property
    def kind(self) -> str:
        return kind_of(self.values.type)

    @property
    def n_levels(self) -> int:
        """The number of levels, counting the pooled ones as one."""
        return len(self.values) + (self.n_pooled > 0)

    @cached_property
    def code_of(self) -> dict[Any, int]:
        """The code of each level as a Python object, and of None."""
        return {level: code for code, level in enumerate([None, *self.values.to_pylist()])}

    @cached_property
    def other_code(self) -> int:
        """The code of a value that is not among `values`."""
        return len(self.values) + 1

    def encode(self, values: Array) -> Array:
        """Return the codes of a NumPy or CuPy vector of numbers or times, of any type of the same kind."""
        xp = array_module(values)
        known = xp.asarray(self.values.to_numpy(zero_copy_only=False))
        with np.errstate(invalid="ignore", over="ignore"):
            if values.dtype.kind == known.dtype.kind == "f":
                # 0.1 is one level in both widths.
                narrower = min(values.dtype, known.dtype, key=lambda dtype: dtype.itemsize)
                values, known = values.astype(narrower, copy=False), known.astype(narrower, copy=False)
            cast = values.astype(known.dtype, copy=False)
        positions = xp.minimum(xp.searchsorted(known, cast), len(known) - 1)
        nearest = known[positions]
        codes = xp.where((nearest == cast) & (nearest == values), positions + 1, self.other_code)
        return xp.where(xp.isnan(values), 0, codes) if values.dtype.kind == "f" else codes

    def index_encoder(self, categories: pa.Array) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that maps indices into `categories`, or -1 for missing, to codes."""
        if categories.equals(self.values):
            return lambda indices: indices + 1
        codes = np.zeros(len(categories) + 1, np.float32)
        if len(categories):
            codes[:-1] = self._codes(categories)
        return codes.take

    def write(self, chunk: pa.Array, out: np.ndarray) -> None:
        """Write the codes of an Arrow chunk into `out`."""
        if not isinstance(chunk, pa.DictionaryArray) or len(chunk.dictionary) > len(chunk):
            out[:] = self._codes(decoded(chunk))
            return
        indices, is_null = to_numpy(chunk.indices)
        # Unlike pandas, Arrow may use the highest index of a narrow type, which would overflow.
        out[:] = self.index_encoder(chunk.dictionary)(indices.astype(np.int32, copy=False))
        if is_null is not None:
            out[is_null] = 0

    def _codes(self, chunk: pa.Array) -> np.ndarray:
        if self.kind in _STORED_AS:
            if len(chunk) <= FEW_VALUES:
                return np.array([self.code_of.get(cell, self.other_code) for cell in chunk.to_pylist()])
            positions, is_other = to_numpy(pc.index_in(chunk, self.values))
            codes = positions + 1
            if is_other is not None:
                codes[is_other] = self.other_code
        else:
            codes = self.encode(to_numpy(chunk)[0])
        if chunk.null_count:
            codes[chunk.is_null().to_numpy(zero_copy_only=False)] = 0
        return codes


def count_chunk(chunk: pa.Array) -> LevelCounts:
    """Count the values of an Arrow chunk."""
    if not isinstance(chunk, pa.DictionaryArray):
        values, counts = chunk.value_counts().flatten()
        return LevelCounts(values, counts.to_numpy())
    indices = chunk.indices.drop_null() if chunk.null_count else chunk.indices
    dictionary = chunk.dictionary
    return LevelCounts(dictionary, np.bincount(indices.to_numpy().astype(np.intp), minlength=len(dictionary)))


def count_categorical(column: PandasCategorical) -> LevelCounts:
    """Count the values of a pandas categorical."""
    indices, categories = column
    return LevelCounts(categories, np.bincount(indices + 1, minlength=len(categories) + 1)[1:])


def count_vector(values: Array) -> LevelCounts:
    """Count the values of a NumPy or CuPy vector of numbers. Only the distinct ones leave the GPU."""
    xp = array_module(values)
    if values.dtype.kind == "f":
        values = values[~xp.isnan(values)].astype(np.promote_types(values.dtype, np.float32), copy=False)
    distinct, counts = map(to_host, xp.unique(values, return_counts=True))
    return LevelCounts(pa.array(distinct.astype(distinct.dtype.newbyteorder("="))), counts)


def merge_counts(parts: Sequence[LevelCounts]) -> LevelCounts:
    """Return the summed counts, with each value that occurs listed once, in no particular order."""
    values, counts = parts[0]
    if len(parts) > 1:
        values = pa.concat_arrays([part.values for part in parts])
        counts = np.concatenate([part.counts for part in parts])
    is_float = pa.types.is_floating(values.type)
    if is_float or values.null_count or not counts.all():
        is_present = (counts > 0) & ~values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        values, counts = values.filter(is_present), counts[is_present]
    if is_float:
        values = pa.array(values.to_numpy() + 0.0)  # Arrow tells -0.0 from 0.0
    encoded = values.dictionary_encode()
    if len(encoded.dictionary) == len(values):
        return LevelCounts(values, counts)
    return LevelCounts(encoded.dictionary, np.bincount(encoded.indices.to_numpy(), counts).astype(np.int64))


def fit_levels(parts: Sequence[LevelCounts]) -> Levels:
    """Return the levels of the counted rows, however those were batched, ordered or typed.

    With more than `MAX_BIN` levels, the rarest are pooled into one.
    """
    values, counts = parts[0]
    if len(parts) == 1 and len(values) <= FEW_VALUES and (type_ := _STORED_AS.get(kind_of(values.type))):
        # Python orders strings as Arrow orders their UTF-8.
        present = set(compress(values.to_pylist(), counts.tolist())) - {None}
        return Levels(pa.array(sorted(present), type_))
    values, counts = merge_counts(parts)
    order = pc.array_sort_indices(values)
    n_pooled = 0
    if len(values) > MAX_BIN:
        # Among equally rare levels, those that sort last are pooled.
        most_common = np.argsort(-counts[order.to_numpy()], kind="stable")[: MAX_BIN - 1]
        order, n_pooled = order.take(np.sort(most_common)), len(values) - len(most_common)
    return Levels(_in_stored_type(values.take(order)), n_pooled)


def _in_stored_type(values: pa.Array) -> pa.Array:
    """Return levels in their canonical type: large strings or bytes, or int64 for whole numbers."""
    kind = kind_of(values.type)
    if kind in _STORED_AS:
        return values if values.type == _STORED_AS[kind] else values.cast(_STORED_AS[kind])
    if kind == NUMBERS and values.type != pa.bool_():
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
    return values
