"""Finds the bin edges of each numeric column from blocks of rows, with NumPy or CuPy.

A bin's edge is the highest value in it. A column of up to 65,535 distinct values is exact: each value has its
own bin. Any other column is cut at the quantiles of a sample, chosen by a hash of the row's number. Neither
depends on how the rows are divided into blocks.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from gpuforest._core.types import Array, Blocks
from gpuforest.backends.interface import Backend
from gpuforest_kernels.layout import MAX_BIN
from gpuforest_kernels.shared.params import BinMapper

# The sample has all rows, or between this many and twice as many.
SAMPLE_ROWS = 1 << 17


def _sampled_rows(start: int, stop: int, n_rows: int) -> np.ndarray:
    """Return the sampled rows in `start:stop`, counted from `start`: one from each stratum of the table."""
    size = max(n_rows // SAMPLE_ROWS, 1)
    strata = np.arange(start // size, -(-stop // size), dtype=np.uint64)
    hashes = strata * np.uint64(0x9E3779B97F4A7C15)
    hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)
    rows = (strata * np.uint64(size) + hashes % np.uint64(size)).astype(np.int64)
    return rows[(rows >= start) & (rows < stop)] - start


def _is_first_occurrence(values: Array) -> Array:
    """Return a mask of the first occurrence of each value but NaN, in each sorted row of a matrix."""
    is_first = values == values
    is_first[:, 1:] &= values[:, 1:] != values[:, :-1]
    return is_first


class _ColumnGroup:
    """The distinct values and the sample of some numeric columns, which are sorted together.

    Its matrices are transposed: each of their rows holds the values of one column of the table.
    """

    def __init__(self, backend: Backend, columns: np.ndarray) -> None:
        self._backend, self._columns = backend, columns
        # Indices into `columns`: those with few enough distinct values so far, and those being sampled.
        self.exact = self._sampled = np.arange(len(columns))
        # The distinct values of each exact column: sorted, then padded with NaN.
        self._distinct = backend.xp.empty((len(columns), 0), np.float32)
        self._samples: list[Array] = []

    def add_values(self, block: Array) -> None:
        if len(self.exact):
            self._add_distinct(self._backend.column_values(block, self._columns[self.exact]))

    def add_sample(self, sample: Array) -> None:
        self._samples.append(sample.T[self._backend.xp.asarray(self._columns[self._sampled])])

    def merge(self, other: "_ColumnGroup") -> None:
        self._samples += other._samples
        self.exact, mine, theirs = np.intersect1d(self.exact, other.exact, return_indices=True)
        self._distinct = self._distinct[self._backend.xp.asarray(mine)]
        if len(self.exact):
            self._add_distinct(other._distinct[self._backend.xp.asarray(theirs)])

    def _add_distinct(self, values: Array) -> None:
        """Merge in more values of the exact columns, and drop any column that then has too many."""
        xp = self._backend.xp
        values = xp.concatenate([self._distinct, values], axis=1)
        values.sort(axis=1)
        is_first = _is_first_occurrence(values)
        counts = is_first.sum(axis=1)
        fits = counts <= MAX_BIN
        is_first &= fits[:, None]
        counts = counts[fits]
        self.exact = self.exact[np.asarray(fits.tolist())]
        width = int(counts.max()) if len(counts) else 0
        self._distinct = xp.full((len(counts), width), np.nan, values.dtype)
        self._distinct[xp.arange(width) < counts[:, None]] = values[is_first]

    def skip_exact_columns(self) -> int:
        """Stop sampling the exact columns, and return the number of others.

        Call it after the last `add_values` and before the first `add_sample`.
        """
        self._sampled = np.setdiff1d(self._sampled, self.exact)
        return len(self._sampled)

    def count_edges(self) -> int:
        """Return about how many edges there will be, if the remaining rows have no new values."""
        return self._distinct.size + (len(self._columns) - len(self.exact)) * MAX_BIN

    def _quantile_edges(self, indices: np.ndarray) -> Array:
        """Return `MAX_BIN` sorted edges for each of these columns. Some may repeat; the last is inf."""
        xp = self._backend.xp
        in_samples = xp.asarray(np.searchsorted(self._sampled, indices))
        sample = xp.concatenate([part[in_samples] for part in self._samples], axis=1)
        sample.sort(axis=1)
        last = xp.maximum((sample == sample).sum(axis=1) - 1, 0)[:, None]
        positions = xp.arange(1, MAX_BIN + 1) * last // MAX_BIN
        edges = xp.take_along_axis(sample, positions, axis=1).astype(np.float64)
        if sample.dtype != np.float32:
            # Edges become thresholds, and a float32 threshold makes a smaller node. So each is rounded up to
            # a float32, unless that would reach the next sampled value.
            following = xp.take_along_axis(sample, xp.minimum(positions + 1, last), axis=1)
            largest = float(np.finfo(np.float32).max)
            rounded = xp.clip(edges, -largest, largest).astype(np.float32)
            rounded = xp.where(rounded < edges, xp.nextafter(rounded, np.float32(largest)), rounded)
            edges = xp.where((edges <= rounded) & (rounded < following), rounded, edges)
            edges.sort(axis=1)
        edges[:, -1] = np.inf
        edges[edges != edges] = np.inf
        return edges

    def find_edges(self) -> tuple[Array, Array, np.ndarray]:
        """Return the columns' edges end to end, the number in each column, and which columns are exact."""
        xp = self._backend.xp
        is_exact = np.zeros(len(self._columns), bool)
        is_exact[self.exact] = True
        edges = self._distinct.astype(np.float64)
        if len(inexact := np.flatnonzero(~is_exact)):
            edges = xp.full((len(self._columns), MAX_BIN), np.nan)
            edges[xp.asarray(self.exact), : self._distinct.shape[1]] = self._distinct
            edges[xp.asarray(inexact)] = self._quantile_edges(inexact)
        is_first = _is_first_occurrence(edges)
        return edges[is_first] + 0.0, is_first.sum(axis=1), is_exact  # adding 0.0 turns -0.0 into 0.0


class TableSummary:
    """The distinct values and the sample of the rows seen so far, of a table with `n_rows` in all.

    Summaries of different rows merge in any order. Those made on the CPU backend can be pickled.
    """

    def __init__(self, backend: Backend, n_rows: int, n_levels: np.ndarray) -> None:
        self._backend, self._n_rows, self._n_levels = backend, n_rows, n_levels
        numeric, step = np.flatnonzero(n_levels == 0), max(backend.sort_cells // min(n_rows, SAMPLE_ROWS), 1)
        self.groups = [_ColumnGroup(backend, numeric[at : at + step]) for at in range(0, len(numeric), step)]

    @property
    def has_exact_columns(self) -> bool:
        """True while some column has few enough distinct values that every further row must be read."""
        return any(len(group.exact) for group in self.groups)

    def add(self, start: int, block: Array) -> None:
        """Add a block whose first row is row `start` of the whole table."""
        self.add_values(block)
        self.add_sample(start, block)

    def add_values(self, block: Array) -> None:
        """Add the block's distinct values only."""
        if len(block) and self.has_exact_columns:
            block = self._backend.view_on_device(block)
            self._backend.map_parallel(partial(_ColumnGroup.add_values, block=block), self.groups)

    def add_sample(self, start: int, block: Array) -> None:
        """Add the block's sampled rows only. A table too short for an inexact column needs none."""
        if len(block) and self._n_rows > MAX_BIN:
            rows = _sampled_rows(start, start + len(block), self._n_rows)
            sample = self._backend.view_on_device(block[rows])
            self._backend.map_parallel(partial(_ColumnGroup.add_sample, sample=sample), self.groups)

    def merge(self, other: "TableSummary") -> None:
        """Add the rows of another summary, made on the same kind of backend."""
        for mine, theirs in zip(self.groups, other.groups, strict=True):
            mine.merge(theirs)

    def mapper(self) -> BinMapper:
        """Return the bin edges on the backend's device. Every row must have been added."""
        xp, n_levels, numeric = self._backend.xp, self._n_levels, np.flatnonzero(self._n_levels == 0)
        found = self._backend.map_parallel(_ColumnGroup.find_edges, self.groups)
        counts, is_exact = xp.zeros(len(n_levels) + 1, np.int64), np.zeros(len(n_levels), np.uint8)
        if found:
            counts[xp.asarray(numeric + 1)] = xp.concatenate([n_edges for _, n_edges, _ in found])
            is_exact[numeric] = np.concatenate([flags for _, _, flags in found])
        return BinMapper(
            n_features=len(n_levels),
            n_levels=(xp.array(n_levels, np.int32),) if n_levels.any() else (),
            bin_edges=xp.concatenate([xp.empty(0), *(edges for edges, _, _ in found)]),
            edge_starts=counts.cumsum(),
            is_exact=xp.asarray(is_exact),
        )


def find_bin_edges(backend: Backend, blocks: Iterable[tuple], n_rows: int, n_levels: np.ndarray) -> BinMapper:
    """Return a table's bin edges, from one pass over pairs of a first row's number and a block."""
    summary = TableSummary(backend, n_rows, n_levels)
    for start, block in blocks:
        summary.add(start, block)
    return summary.mapper()


def find_bin_edges_in_passes(
    backend: Backend, read_blocks: Callable[[], Blocks], n_rows: int, n_levels: np.ndarray, check: Callable
) -> BinMapper:
    """Return the same edges as `find_bin_edges`, for a table too wide to sample every column.

    The first pass finds the exact columns, and a second samples only the others. After each block of the
    first, `check` is called with the bytes that the edges need so far, and may raise.
    """
    summary = TableSummary(backend, n_rows, n_levels)
    for _, block in read_blocks():
        summary.add_values(block)
        check(8 * sum(group.count_edges() for group in summary.groups))
        if not summary.has_exact_columns:
            break
    if sum(group.skip_exact_columns() for group in summary.groups):
        for start, block in read_blocks():
            summary.add_sample(start, block)
    return summary.mapper()
