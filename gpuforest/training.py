"""Trains trees on any backend: bins the table once, then grows ranges of trees and scores them out of bag."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from time import perf_counter
from typing import Protocol

from gpuforest.backends.interface import Backend, moved
from gpuforest.bags import Draws
from gpuforest.binned import BinnedTable, blocks_to_bin, digest_of, new_ranks
from gpuforest.data.binning import find_bins
from gpuforest.forest import Forest
from gpuforest.problem import Array, FastStats, Growth, Table, Targets
from gpuforest.voting import Votes
from gpuforest.work import Finisher, grow_parts, integer_weights, make_work, refuse_past_limits


class Trainer(Protocol):
    """A table that is ready to grow trees on: one device, several, or a cluster."""

    device: str
    seconds: dict[str, float]  # by stage, so far
    least_trees: int  # a call of `parts` for fewer would leave devices idle, or waste passes over the table

    def digest(self) -> str:
        """A hash of the table, the targets and the weights, as the trees see them."""

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        """The trees in order, a few at a time."""

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        """Each row's votes from the trees that never drew it. The forest starts with tree `first_tree`."""

    def close(self) -> None:
        """Gives back scratch files, and memory on other machines."""


class Training:
    """A `Trainer` on one backend. Given a `BinnedTable`, it waits for each row to be `put`."""

    def __init__(
        self,
        table: Table | BinnedTable,
        targets: Targets,
        growth: Growth,
        backend: Backend,
        memory_limit: int | None = None,
        scratch_dir: str | None = None,
    ) -> None:
        refuse_past_limits(table.n_levels, targets, growth)
        self.seconds: dict[str, float] = {}
        self.backend = backend = backend.within(memory_limit)
        self.least_trees = backend.least_trees
        self.device, self._table, self._given = backend.name, table, (targets, growth)
        with self._stage("bin"):
            brought = targets.with_arrays(backend.bring)
            self._finish = Finisher(brought, growth)
            self._targets = brought._replace(weights=integer_weights(backend.xp, brought.weights))
            ranks = new_ranks(backend.xp, table.n_rows, len(table.n_levels))
            if isinstance(table, BinnedTable):
                bins = moved(table.bins, backend.bring)
            else:
                bins = find_bins(backend, blocks_to_bin(table, backend), table.n_rows, table.n_levels)
                for start, block in blocks_to_bin(table, backend):
                    backend.rank(bins, block, ranks[start : start + len(block)])
            self._work = make_work(
                backend.xp, backend.most_fixed_labels, bins, ranks, table.n_levels, self._targets, growth
            )

    @property
    def table(self) -> Table:
        if isinstance(self._table, BinnedTable):
            raise TypeError("Out-of-bag results need the table's values, and this training has only ranks.")
        return self._table

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = perf_counter()
        with self.backend.stage(name):
            yield
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - start

    def put(self, start: int, ranks: Array) -> None:
        """Takes uint16 (rows, columns), padded or not, from any device. Blocks may come in any order."""
        with self._stage("bin"):
            self._work.job.ranks[start : start + len(ranks), : ranks.shape[1]] = self.backend.near(ranks)

    def on(self, backend: Backend) -> "Training":
        """The same training for another device, without binning again. Close each of the two."""
        job = self._work.job
        table = BinnedTable(moved(job.bins, self.backend.to_host), len(job.ranks), self._table.n_levels)
        other = Training(table, *self._given, backend, self.backend.memory_limit)
        step = max(other.backend.block_cells // job.row_stride, 1)
        for start in range(0, table.n_rows, step):
            other.put(start, job.ranks[start : start + step])
        other._table = self._table
        return other

    def digest(self) -> str:
        job = self._work.job
        with self._stage("digest"):
            return digest_of(self.backend, job.bins, self.backend.checksum(job.ranks), self._targets)

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        with (
            self._stage("grow"),
            closing(grow_parts(self.backend, self._work, self._targets, trees)) as parts,
        ):
            for part, stats in parts:
                yield self._finish(part), stats

    def marked_blocks(self, trees: range) -> Iterator[tuple[int, Array, Array]]:
        """Each block of the table after its first row's number, and uint8 (trees, rows): 1 where drawn."""
        with self._stage("out_of_bag"):
            yield from Draws(self.backend, self._work.bagging, trees).marked_blocks(self.backend, self.table)

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        with self._stage("out_of_bag"):
            draws = Draws(self.backend, self._work.bagging, range(first_tree, first_tree + forest.n_trees))
            return draws.votes(self.backend, self.table, forest, hard)

    def close(self) -> None:
        pass
