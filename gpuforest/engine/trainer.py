"""Trains trees on any backend: bins the table once, then grows ranges of trees and scores them out of bag."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from time import perf_counter
from typing import Protocol

from gpuforest._core.types import Array, FastStats, Growth, Table, Targets
from gpuforest.backends.interface import Backend, moved
from gpuforest.engine.bin_edges import find_bins_sparingly
from gpuforest.engine.binned_dataset import Holding
from gpuforest.engine.binned_rows import BinnedTable, blocks_to_bin
from gpuforest.engine.bootstrap import Draws
from gpuforest.engine.grow_context import grow_parts, refuse_past_limits, why_not_streamed
from gpuforest.engine.memory_estimates import Sizes
from gpuforest.engine.memory_plan import (
    ON_DEVICE,
    Plan,
    check_edges,
    choose_plan,
    needs_real_edges,
    plan_streaming,
    with_gpu_room,
)
from gpuforest.engine.streaming.grower import Grower
from gpuforest.engine.streaming.store import check_scratch
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import Votes
from gpuforest_kernels.shared.params import Bins

logger = logging.getLogger("gpuforest")

# So many streamed trees repay the passes that they share.
_SHARING_TREES = 16


class Trainer(Protocol):
    """A table that is ready to grow trees on: one device, several, or a cluster."""

    @property
    def device(self) -> str: ...

    @property
    def seconds(self) -> dict[str, float]:
        """By stage, so far."""

    @property
    def least_trees(self) -> int:
        """A call of `parts` for fewer would leave devices idle, or waste passes over the table."""

    def digest(self) -> str:
        """A hash of the table, the targets and the weights, as the trees see them."""

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        """The trees in order, a few at a time."""

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        """Each row's votes from the trees that never drew it. The forest starts with tree `first_tree`."""

    def close(self) -> None:
        """Gives back scratch files, and memory on other machines."""


class Training:
    """A `Trainer` on one backend. Given a `BinnedTable`, it waits for each row to be `put`.

    If a GPU turns out to have less memory than was planned for, the table moves to the host and is streamed.
    """

    def __init__(
        self,
        table: Table | BinnedTable,
        targets: Targets,
        growth: Growth,
        backend: Backend,
        memory_limit: int | None = None,
        scratch_dir: str | None = None,
        shared: Holding | None = None,
    ) -> None:
        """`shared` is another training's table, to be streamed from where it is."""
        refuse_past_limits(table.n_levels, targets, growth)
        self.seconds: dict[str, float] = {}
        self.n_passes = 0  # over a streamed table, to grow trees
        self.backend = backend = backend.within(memory_limit)
        self.device, self._table, self._scratch_dir = backend.name, table, scratch_dir
        self._targets, self._growth = targets, growth
        self._sizes = Sizes(backend, table.n_rows, table.n_levels, targets, growth)
        self._can_fall_back = backend.gpu is not None and not why_not_streamed(targets)
        with self._stage("bin"):
            if shared:
                self._follow(with_gpu_room(self._sizes, shared.plan, backend.room()))
                self._holding = shared.share()
            else:
                self._holding = self._first_holding()

    def _follow(self, plan: Plan) -> None:
        self.plan, self.least_trees = plan, self.backend.least_trees
        if plan.place != ON_DEVICE:
            self.least_trees = min(self.trees_at_once, _SHARING_TREES)
        logger.info("%s", plan)

    @property
    def trees_at_once(self) -> int:
        """In one batch, if there are enough. It errs low."""
        if self.plan.place != ON_DEVICE:
            return self.plan.shares(self._sizes).batch_trees
        return max(self.plan.device_room * 4 // 5 // self.backend.tree_bytes(self._sizes.outline), 1)

    def _new_holding(self, plan: Plan, table: Table | BinnedTable, bins: Bins | None) -> Holding:
        self._follow(plan)
        if plan.scratch_bytes:
            check_scratch(self._scratch_dir, plan.scratch_bytes)
        home = self.backend if plan.place == ON_DEVICE else self._sizes.host.within(plan.host_room)
        return Holding(plan, home, table, bins, self._targets, self._growth, self._scratch_dir)

    def _known_bins(self) -> Bins | None:
        """A wide table's are found before it is planned for."""
        table, sizes = self._table, self._sizes
        if isinstance(table, BinnedTable):
            return table.bins
        if not needs_real_edges(sizes):
            return None
        room = sizes.host.room()
        host, check = sizes.host.within(room), partial(check_edges, sizes, room)
        return find_bins_sparingly(
            host, partial(blocks_to_bin, table, host), table.n_rows, table.n_levels, check
        )

    def _first_holding(self) -> Holding:
        if bins := self._known_bins():
            self._sizes.edges = bins.uppers.nbytes
        plan = choose_plan(self._sizes, why_not_streamed(self._targets))
        try:
            return self._new_holding(plan, self._table, bins)
        except MemoryError:
            if plan.place != ON_DEVICE or not self._can_fall_back:
                raise
        return self._new_holding(plan_streaming(self._sizes, self.backend.room()), self._table, bins)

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
            self._holding.put(start, ranks)

    def _binned(self, holding: Holding) -> BinnedTable:
        bins = moved(holding.work.job.bins, self.backend.to_host)
        return BinnedTable(bins, self._table.n_rows, self._table.n_levels)

    def on(self, backend: Backend) -> "Training":
        """The same training for another device, without binning again. Close each of the two."""
        holding, limit = self._holding, self.backend.memory_limit
        shared = None if holding.plan.place == ON_DEVICE else holding
        binned = self._binned(holding)
        other = Training(binned, self._targets, self._growth, backend, limit, self._scratch_dir, shared)
        other._table = self._table
        for start, ranks in () if shared else holding.blocks():
            other.put(start, ranks)
        return other

    def digest(self) -> str:
        with self._stage("digest"):
            return self._holding.digest()

    def _grow(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        holding, plan = self._holding, self.plan
        if plan.place == ON_DEVICE:
            holding.work = self.backend.ready(holding.work)
            yield from grow_parts(self.backend, holding.work, holding.targets, trees)
            return
        shares = plan.shares(self._sizes, holding.n_users)
        criterion = self._sizes.outline.job.criterion
        grower = Grower(self.backend, holding.work, criterion, holding.store, shares, self._scratch_dir)
        try:
            yield from grower.grow(trees)
        finally:
            self.n_passes += grower.passes.count

    def _shrink(self) -> None:
        """After the GPU ran out of memory."""
        if self.plan.place != ON_DEVICE:
            self._follow(with_gpu_room(self._sizes, self.plan, self.plan.gpu_bytes // 2))
            return
        on_gpu, plan = self._holding, plan_streaming(self._sizes, self.backend.room(self._sizes.table))
        table = self._binned(on_gpu)
        on_host = self._new_holding(plan, table, table.bins)
        for start, ranks in on_gpu.blocks():
            on_host.put(start, ranks)
        self._holding = on_host

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        with self._stage("grow"):
            while trees:
                try:
                    with closing(self._grow(trees)) as parts:
                        for part, stats in parts:
                            finished, trees = self._holding.finish(part), trees[part.n_trees :]
                            del part
                            yield finished, stats
                            del finished
                except MemoryError:
                    is_least = self.plan.gpu_bytes // 2 < self._sizes.least_to_stream()
                    if not self._can_fall_back or (is_least and self.plan.place != ON_DEVICE):
                        raise
                # Outside the handler, whose traceback holds the failed batch's memory.
                if trees:
                    self._shrink()

    def _draws(self, trees: range) -> tuple[Draws, Backend]:
        """And the backend, with only the memory that the table leaves."""
        holding, plan = self._holding, self.plan
        backend = self.backend.within(self.backend.memory_limit and plan.device_room)
        return Draws(holding.home, holding.work.bagging, trees), backend

    def marked_blocks(self, trees: range) -> Iterator[tuple[int, Array, Array]]:
        """Each block of the table after its first row's number, and uint8 (trees, rows): 1 where drawn."""
        with self._stage("out_of_bag"):
            draws, backend = self._draws(trees)
            yield from draws.marked_blocks(backend, self.table)

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        with self._stage("out_of_bag"):
            draws, backend = self._draws(range(first_tree, first_tree + forest.n_trees))
            return draws.votes(backend, self.table, forest, hard)

    def close(self) -> None:
        if holding := vars(self).pop("_holding", None):
            holding.release()
