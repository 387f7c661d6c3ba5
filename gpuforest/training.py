"""Trains trees on any backend: bins the table once, then grows ranges of trees and scores them out of bag."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from time import perf_counter
from typing import Protocol

from gpuforest.backends.interface import Backend, moved
from gpuforest.binned import BinnedTable, blocks_to_bin, digest_of, new_ranks
from gpuforest.data.binning import find_bins
from gpuforest.draws import Draws
from gpuforest.forest import Forest
from gpuforest.problem import Array, FastStats, Growth, Table, Targets
from gpuforest.voting import Votes
from gpuforest.work import Finisher, integer_weights, make_work, refuse_past_limits


class Trainer(Protocol):
    """A table that is ready to grow trees on: one device, several, or a cluster."""

    device: str
    seconds: dict[str, float]  # by stage, so far

    def digest(self) -> str:
        """A hash of the table, the targets and the weights, as the trees see them."""

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        """The trees in order, a few at a time."""

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        """Each row's votes from the trees that never drew it. The forest starts with tree `first_tree`."""

    def close(self) -> None:
        """Gives back scratch files, and memory on other machines."""


class Training:
    """A `Trainer` on one backend. Out-of-bag results need `table`; all else can do with `binned` instead."""

    def __init__(
        self,
        table: Table | None,
        targets: Targets,
        growth: Growth,
        backend: Backend,
        memory_limit: int | None = None,
        scratch_dir: str | None = None,
        binned: BinnedTable | None = None,
    ) -> None:
        source = binned or table
        if source is None:
            raise TypeError("Training needs a table, raw or binned.")
        refuse_past_limits(source.n_levels, targets, growth)
        self.seconds: dict[str, float] = {}
        self.device, self._table, self.backend = backend.name, table, backend.within(memory_limit)
        self._n_levels = source.n_levels
        with self._stage("bin"):
            brought = targets.with_arrays(backend.bring)
            self._finish = Finisher(brought, growth)
            self._targets = brought._replace(weights=integer_weights(backend.xp, brought.weights))
            ranks = new_ranks(backend.xp, source.n_rows, len(source.n_levels))
            if binned is None:
                bins = find_bins(
                    self.backend, blocks_to_bin(self.table, self.backend), source.n_rows, source.n_levels
                )
                for start, block in blocks_to_bin(self.table, self.backend):
                    backend.rank(bins, block, ranks[start : start + len(block)])
            else:
                bins = moved(binned.bins, backend.bring)
                for start, block in binned.blocks:
                    ranks[start : start + len(block), : block.shape[1]] = backend.near(block)
            self._work = make_work(
                backend.xp, backend.most_fixed_labels, bins, ranks, source.n_levels, self._targets, growth
            )

    @property
    def table(self) -> Table:
        if self._table is None:
            raise ValueError("Out-of-bag results need the table's values, and this training has only ranks.")
        return self._table

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = perf_counter()
        with self.backend.stage(name):
            yield
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - start

    def binned(self) -> BinnedTable:
        """For another `Training`, which reads it once."""
        job, step = self._work.job, max(self.backend.block_cells // self._work.job.row_stride, 1)
        blocks = ((start, job.ranks[start : start + step]) for start in range(0, len(job.ranks), step))
        with self.backend.stage("share"):
            return BinnedTable(moved(job.bins, self.backend.to_host), len(job.ranks), self._n_levels, blocks)

    def digest(self) -> str:
        job = self._work.job
        with self._stage("digest"):
            return digest_of(self.backend, job.bins, self.backend.checksum(job.ranks), self._targets)

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        with self._stage("grow"), closing(self.backend.grow(self._work, trees)) as parts:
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
