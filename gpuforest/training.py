"""Trains trees on any backend: bins the table once, then grows ranges of trees and scores them out of bag."""

import hashlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from time import perf_counter
from types import ModuleType
from typing import Protocol

import numpy as np

from gpuforest.backends.interface import Backend, Work
from gpuforest.data.binning import find_bins
from gpuforest.forest import Forest
from gpuforest.prediction import blocks_of
from gpuforest.problem import Array, FastStats, Growth, Table, Targets
from gpuforest.voting import Votes, voting_of
from gpuforest.work import Finisher, integer_weights, make_work, refuse_past_limits
from gpuforest_kernels.layout import MAX_RANK
from gpuforest_kernels.shared.rng import BAG_BLOCK

# Out-of-bag rows are marked for this many (tree, row) pairs at a time.
_MARKED_PAIRS = 1 << 27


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


def _new_ranks(xp: ModuleType, n_rows: int, n_columns: int) -> Array:
    """Zeros, with rows padded to whole cache lines or halves of them, unless that wastes much."""
    padded = -(-n_columns // 32) * 32 if n_columns > 16 else 1 << (n_columns - 1).bit_length()
    stride = padded if 3 * padded <= 4 * n_columns else n_columns
    memory = xp.zeros(n_rows * stride + 32, np.uint16)
    start = -memory.ctypes.data % 64 // 2 if xp is np else 0
    return memory[start : start + n_rows * stride].reshape(n_rows, stride)


class Training:
    """A `Trainer` on one backend."""

    def __init__(
        self,
        table: Table,
        targets: Targets,
        growth: Growth,
        backend: Backend,
        memory_limit: int | None = None,
        scratch_dir: str | None = None,
    ) -> None:
        refuse_past_limits(table.n_levels, targets, growth)
        self.seconds: dict[str, float] = {}
        self.device, self.table, self.backend = backend.name, table, backend
        with self._stage("bin"):
            brought = targets.with_arrays(backend.bring)
            self._finish = Finisher(brought, growth)
            self._targets = brought._replace(weights=integer_weights(backend.xp, brought.weights))
            self._work = self._plan(growth)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = perf_counter()
        with self.backend.stage(name):
            yield
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - start

    def _plan(self, growth: Growth) -> Work:
        backend, xp, table = self.backend, self.backend.xp, self.table
        n_levels = table.n_levels
        # Each block goes through all of a column's edges, which is wasteful if it has far fewer rows.
        cells = min(max(MAX_RANK * len(n_levels), backend.block_cells), backend.most_block_cells)
        bins = find_bins(backend, blocks_of(table, cells), table.n_rows, n_levels)
        ranks = _new_ranks(xp, table.n_rows, len(n_levels))
        for start, block in blocks_of(table, cells):
            backend.rank(bins, block, ranks[start : start + len(block)])
        return make_work(xp, backend.most_fixed_labels, bins, ranks, n_levels, self._targets, growth)

    def digest(self) -> str:
        job, digest = self._work.job, hashlib.sha256()
        with self._stage("digest"):
            for array in (job.bins.upper_starts, job.bins.uppers, job.ranks, *self._targets.arrays):
                digest.update(self.backend.checksum(array))
        return digest.hexdigest()

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        with self._stage("grow"), closing(self.backend.grow(self._work, trees)) as parts:
            for part, stats in parts:
                yield self._finish(part), stats

    def marked_blocks(self, trees: range) -> Iterator[tuple[int, Array, Array]]:
        """Each block of the table after its first row's number, and uint8 (trees, rows): 1 where drawn."""
        backend, bagging = self.backend, self._work.bagging
        cells = min(backend.block_cells, _MARKED_PAIRS * len(self.table.n_levels) // len(trees))
        with self._stage("out_of_bag"):
            block_draws = backend.block_draws(bagging, trees)
            for start, block in blocks_of(self.table, cells, BAG_BLOCK):
                yield (
                    start,
                    block,
                    backend.in_bag(bagging, trees, block_draws, start // BAG_BLOCK, len(block)),
                )

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        backend, voting, n_rows = self.backend, voting_of(forest, hard), self.table.n_rows
        votes = Votes(np.empty((n_rows, voting.n_totals), np.int64), np.empty(n_rows, np.int32))
        for start, block, in_bag in self.marked_blocks(range(first_tree, first_tree + forest.n_trees)):
            rows = slice(start, start + len(block))
            votes.totals[rows] = backend.to_host(backend.vote(forest, voting, block, in_bag))
            votes.n_voters[rows] = backend.to_host(forest.n_trees - in_bag.sum(axis=0, dtype=np.int32))
        return votes

    def close(self) -> None:
        pass
