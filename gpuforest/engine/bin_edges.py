"""Chooses what each column's 16-bit ranks stand for, from blocks of rows, on NumPy or CuPy arrays.

A column of up to 65,535 distinct values gives each its own rank. Any other is cut at quantiles of a sample,
chosen by a hash of the row's number. Neither depends on how the rows are divided into blocks.
"""

from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType

import numpy as np

from gpuforest._core.types import Array
from gpuforest.backends.interface import Backend
from gpuforest_kernels.layout import MAX_BIN
from gpuforest_kernels.shared.params import BinMapper

SAMPLE_ROWS = 1 << 17


def sampled_rows(start: int, stop: int, n_rows: int) -> np.ndarray:
    """The sample's rows from `start` up to `stop`, counted from `start`: one from each run of rows."""
    run = max(n_rows // SAMPLE_ROWS, 1)
    runs = np.arange(start // run, -(-stop // run), dtype=np.uint64)
    mixed = runs * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)
    rows = (runs * np.uint64(run) + mixed % np.uint64(run)).astype(np.int64)
    return rows[(rows >= start) & (rows < stop)] - start


def _first_of_each(ordered: Array) -> Array:
    """For sorted lines: where a value that is not NaN first appears."""
    is_first = ordered == ordered
    is_first[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return is_first


class ColumnSummary:
    """The distinct values and the sample of some numeric columns. Lines of its matrices are columns."""

    def __init__(self, backend: Backend, columns: np.ndarray) -> None:
        self._backend = backend
        self.columns = columns
        self._few = np.arange(len(columns))  # lines that may still have few enough distinct values
        self._distinct = self._xp.empty((len(columns), 0), np.float32)  # of those: sorted, then NaN
        self._sampled = self._few  # lines that the samples have
        self._samples: list[Array] = []

    @property
    def _xp(self) -> ModuleType:
        return self._backend.xp

    @property
    def needs_every_row(self) -> bool:
        return len(self._few) > 0

    def add_rows(self, block: Array) -> None:
        if self.needs_every_row:
            self._add_values(self._backend.lines(block, self.columns[self._few]))

    def merge(self, other: "ColumnSummary") -> None:
        self._samples += other._samples
        self._few, mine, theirs = np.intersect1d(self._few, other._few, return_indices=True)
        self._distinct = self._distinct[self._xp.asarray(mine)]
        if self.needs_every_row:
            self._add_values(other._distinct[self._xp.asarray(theirs)])

    def _add_values(self, lines: Array) -> None:
        xp = self._xp
        values = xp.concatenate([self._distinct, lines], axis=1)
        values.sort(axis=1)
        is_first = _first_of_each(values)
        counts = is_first.sum(axis=1)
        fits = counts <= MAX_BIN
        is_first &= fits[:, None]
        counts = counts[fits]
        self._few = self._few[np.asarray(fits.tolist())]
        width = int(counts.max()) if len(counts) else 0
        self._distinct = xp.full((len(counts), width), np.nan, values.dtype)
        self._distinct[xp.arange(width) < counts[:, None]] = values[is_first]

    def add_sample(self, sample: Array) -> None:
        self._samples.append(sample.T[self._xp.asarray(self.columns[self._sampled])])

    def spare_exact_columns(self) -> int:
        """Once all values are in, and no sample is. Returns the number of columns that still need one."""
        self._sampled = np.setdiff1d(self._sampled, self._few)
        return len(self._sampled)

    def min_edges(self) -> int:
        return self._distinct.size + (len(self.columns) - len(self._few)) * MAX_BIN

    def _quantile_edges(self, lines: np.ndarray) -> Array:
        """MAX_RANK edges a line, some of them equal. The last is infinite."""
        xp = self._xp
        places = xp.asarray(np.searchsorted(self._sampled, lines))
        sample = xp.concatenate([part[places] for part in self._samples], axis=1)
        sample.sort(axis=1)
        last = xp.maximum((sample == sample).sum(axis=1) - 1, 0)[:, None]
        places = xp.arange(1, MAX_BIN + 1) * last // MAX_BIN
        edges = xp.take_along_axis(sample, places, axis=1).astype(np.float64)
        if sample.dtype != np.float32:
            # An edge becomes a threshold, which is stored in less room if it is a float32.
            following = xp.take_along_axis(sample, xp.minimum(places + 1, last), axis=1)
            largest = float(np.finfo(np.float32).max)
            narrow = xp.clip(edges, -largest, largest).astype(np.float32)
            narrow = xp.where(narrow < edges, xp.nextafter(narrow, np.float32(largest)), narrow)
            edges = xp.where((edges <= narrow) & (narrow < following), narrow, edges)
            edges.sort(axis=1)
        edges[:, -1] = np.inf
        edges[edges != edges] = np.inf
        return edges

    def finish(self) -> tuple[Array, Array, np.ndarray]:
        """Each rank's highest value, column after column; how many each has; and which columns are exact."""
        xp = self._xp
        is_exact = np.zeros(len(self.columns), bool)
        is_exact[self._few] = True
        edges = self._distinct.astype(np.float64)
        if not is_exact.all():
            edges = xp.full((len(self.columns), MAX_BIN), np.nan)
            edges[xp.asarray(self._few), : self._distinct.shape[1]] = self._distinct
            edges[xp.asarray(np.flatnonzero(~is_exact))] = self._quantile_edges(np.flatnonzero(~is_exact))
        is_first = _first_of_each(edges)
        return edges[is_first] + 0.0, is_first.sum(axis=1), is_exact


class TableSummary:
    """What the edges need to know of some rows of a table of `n_rows` in all.

    Summaries of different rows merge in any order. Those made on the CPU backend can be pickled.
    """

    def __init__(self, backend: Backend, n_rows: int, n_levels: np.ndarray) -> None:
        self._backend, self._n_rows, self._n_levels = backend, n_rows, n_levels
        numeric, size = np.flatnonzero(n_levels == 0), max(backend.sort_cells // min(n_rows, SAMPLE_ROWS), 1)
        self._groups = [
            ColumnSummary(backend, numeric[at : at + size]) for at in range(0, len(numeric), size)
        ]

    def add(self, start: int, block: Array) -> None:
        """`start` is the number of the block's first row in the whole table."""
        self.add_values(block)
        self.add_sample(start, block)

    @property
    def needs_every_row(self) -> bool:
        return any(group.needs_every_row for group in self._groups)

    def add_values(self, block: Array) -> None:
        if len(block) and self.needs_every_row:
            self._backend.map_parallel(
                partial(ColumnSummary.add_rows, block=self._backend.view_on_device(block)), self._groups
            )

    def add_sample(self, start: int, block: Array) -> None:
        if len(block) and self._n_rows > MAX_BIN:
            sample = self._backend.view_on_device(
                block[sampled_rows(start, start + len(block), self._n_rows)]
            )
            self._backend.map_parallel(partial(ColumnSummary.add_sample, sample=sample), self._groups)

    def spare_exact_columns(self) -> int:
        return sum(group.spare_exact_columns() for group in self._groups)

    def edge_bytes(self) -> int:
        """About what the edges will take, if the rows to come have no new values."""
        return 8 * sum(group.min_edges() for group in self._groups)

    def merge(self, other: "TableSummary") -> None:
        """Takes in the rows of a summary that was made on the same kind of backend."""
        for mine, theirs in zip(self._groups, other._groups, strict=True):
            mine.merge(theirs)

    def mapper(self) -> BinMapper:
        xp, n_levels, numeric = self._backend.xp, self._n_levels, np.flatnonzero(self._n_levels == 0)
        finished = self._backend.map_parallel(ColumnSummary.finish, self._groups)
        counts, is_exact = xp.zeros(len(n_levels) + 1, np.int64), np.zeros(len(n_levels), np.uint8)
        if finished:
            counts[xp.asarray(numeric + 1)] = xp.concatenate([part[1] for part in finished])
            is_exact[numeric] = np.concatenate([part[2] for part in finished])
        return BinMapper(
            n_features=len(n_levels),
            n_levels=(xp.array(n_levels, np.int32),) if n_levels.any() else (),
            bin_edges=xp.concatenate([xp.empty(0), *(part[0] for part in finished)]),
            edge_starts=counts.cumsum(),
            is_exact=xp.asarray(is_exact),
        )


def find_bin_edges(
    backend: Backend, blocks: Iterable[tuple[int, Array]], n_rows: int, n_levels: np.ndarray
) -> BinMapper:
    """`blocks` yields each block after its first row's number."""
    summary = TableSummary(backend, n_rows, n_levels)
    for start, block in blocks:
        summary.add(start, block)
    return summary.mapper()


def find_bin_edges_in_passes(
    backend: Backend,
    read_blocks: Callable[[], Iterable[tuple[int, Array]]],
    n_rows: int,
    n_levels: np.ndarray,
    check: Callable[[int], None],
) -> BinMapper:
    """The same edges, for a table so wide that a sample of all its columns would be large.

    A second pass samples only the columns that need it. `check` is told the size of the edges as it grows.
    """
    summary = TableSummary(backend, n_rows, n_levels)
    for _, block in read_blocks():
        summary.add_values(block)
        check(summary.edge_bytes())
        if not summary.needs_every_row:
            break
    for start, block in read_blocks() if summary.spare_exact_columns() else ():
        summary.add_sample(start, block)
    return summary.mapper()
