"""Trains trees on any backend: bins the table once, then grows ranges of trees and scores them out of bag."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from time import perf_counter
from typing import Protocol

from gpuforest._core.types import Array, FastStats, Table, Targets, TreeParams
from gpuforest.backends.interface import Backend, map_arrays
from gpuforest.engine.bin_edges import find_bin_edges_in_passes
from gpuforest.engine.binned_dataset import BinnedDataset
from gpuforest.engine.binned_rows import TableLayout, blocks_to_bin
from gpuforest.engine.bootstrap import BootstrapSamples
from gpuforest.engine.grow_context import check_limits, grow_parts, why_not_streamed
from gpuforest.engine.memory_estimates import MemoryEstimates
from gpuforest.engine.memory_plan import (
    ON_DEVICE,
    MemoryPlan,
    check_edges,
    choose_plan,
    needs_real_edges,
    plan_streaming,
    with_gpu_budget,
)
from gpuforest.engine.streaming.grower import StreamingGrower
from gpuforest.engine.streaming.store import check_scratch
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import Votes
from gpuforest_kernels.shared.params import BinMapper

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
    def min_trees(self) -> int:
        """A call of `parts` for fewer would leave devices idle, or waste passes over the table."""

    def digest(self) -> str:
        """A hash of the table, the targets and the weights, as the trees see them."""

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        """The trees in order, a few at a time."""

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        """Each row's votes from the trees that never drew it. The forest starts with tree `first_tree`."""

    def close(self) -> None:
        """Gives back scratch files, and memory on other machines."""


class DeviceTrainer:
    """A `Trainer` on one backend. Given a `TableLayout`, it waits for each row to be `put`.

    If a GPU turns out to have less memory than was planned for, the table moves to the host and is streamed.
    """

    def __init__(
        self,
        table: Table | TableLayout,
        targets: Targets,
        tree_params: TreeParams,
        backend: Backend,
        memory_limit: int | None = None,
        scratch_dir: str | None = None,
        shared: BinnedDataset | None = None,
    ) -> None:
        """`shared` is another training's table, to be streamed from where it is."""
        check_limits(table.n_levels, targets, tree_params)
        self.seconds: dict[str, float] = {}
        self.n_passes = 0  # over a streamed table, to grow trees
        self.backend = backend = backend.with_memory_limit(memory_limit)
        self.device, self._table, self._scratch_dir = backend.name, table, scratch_dir
        self._targets, self._tree_params = targets, tree_params
        self._sizes = MemoryEstimates(backend, table.n_rows, table.n_levels, targets, tree_params)
        self._can_fall_back = backend.gpu is not None and not why_not_streamed(targets)
        with self._stage("bin"):
            if shared:
                self._follow(with_gpu_budget(self._sizes, shared.plan, backend.memory_budget()))
                self._dataset = shared.share()
            else:
                self._dataset = self._first_dataset()

    def _follow(self, plan: MemoryPlan) -> None:
        self.plan, self.min_trees = plan, self.backend.min_trees
        if plan.place != ON_DEVICE:
            self.min_trees = min(self.trees_at_once, _SHARING_TREES)
        logger.info("%s", plan)

    @property
    def trees_at_once(self) -> int:
        """In one batch, if there are enough. It errs low."""
        if self.plan.place != ON_DEVICE:
            return self.plan.shares(self._sizes).batch_trees
        return max(self.plan.device_budget * 4 // 5 // self.backend.tree_bytes(self._sizes.outline), 1)

    def _new_dataset(
        self, plan: MemoryPlan, table: Table | TableLayout, mapper: BinMapper | None
    ) -> BinnedDataset:
        self._follow(plan)
        if plan.scratch_bytes:
            check_scratch(self._scratch_dir, plan.scratch_bytes)
        home = (
            self.backend if plan.place == ON_DEVICE else self._sizes.host.with_memory_limit(plan.host_budget)
        )
        return BinnedDataset(plan, home, table, mapper, self._targets, self._tree_params, self._scratch_dir)

    def _known_mapper(self) -> BinMapper | None:
        """A wide table's are found before it is planned for."""
        table, sizes = self._table, self._sizes
        if isinstance(table, TableLayout):
            return table.mapper
        if not needs_real_edges(sizes):
            return None
        budget = sizes.host.memory_budget()
        host, check = sizes.host.with_memory_limit(budget), partial(check_edges, sizes, budget)
        return find_bin_edges_in_passes(
            host, partial(blocks_to_bin, table, host), table.n_rows, table.n_levels, check
        )

    def _first_dataset(self) -> BinnedDataset:
        if mapper := self._known_mapper():
            self._sizes.edges = mapper.bin_edges.nbytes
        plan = choose_plan(self._sizes, why_not_streamed(self._targets))
        try:
            return self._new_dataset(plan, self._table, mapper)
        except MemoryError:
            if plan.place != ON_DEVICE or not self._can_fall_back:
                raise
        return self._new_dataset(
            plan_streaming(self._sizes, self.backend.memory_budget()), self._table, mapper
        )

    @property
    def table(self) -> Table:
        if isinstance(self._table, TableLayout):
            raise TypeError("Out-of-bag results need the table's values, and this training has only ranks.")
        return self._table

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = perf_counter()
        with self.backend.stage(name):
            yield
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - start

    def put(self, start: int, bins: Array) -> None:
        """Takes uint16 (rows, columns), padded or not, from any device. Blocks may come in any order."""
        with self._stage("bin"):
            self._dataset.put(start, bins)

    def _binned(self, dataset: BinnedDataset) -> TableLayout:
        mapper = map_arrays(dataset.context.params.mapper, self.backend.to_host)
        return TableLayout(mapper, self._table.n_rows, self._table.n_levels)

    def on(self, backend: Backend) -> "DeviceTrainer":
        """The same training for another device, without binning again. Close each of the two."""
        dataset, limit = self._dataset, self.backend.memory_limit
        shared = None if dataset.plan.place == ON_DEVICE else dataset
        binned = self._binned(dataset)
        other = DeviceTrainer(
            binned, self._targets, self._tree_params, backend, limit, self._scratch_dir, shared
        )
        other._table = self._table
        for start, bins in () if shared else dataset.blocks():
            other.put(start, bins)
        return other

    def digest(self) -> str:
        with self._stage("digest"):
            return self._dataset.digest()

    def _grow(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        dataset, plan = self._dataset, self.plan
        if plan.place == ON_DEVICE:
            dataset.context = self.backend.ready(dataset.context)
            yield from grow_parts(self.backend, dataset.context, dataset.targets, trees)
            return
        shares = plan.shares(self._sizes, dataset.n_users)
        criterion = self._sizes.outline.params.criterion
        grower = StreamingGrower(
            self.backend, dataset.context, criterion, dataset.store, shares, self._scratch_dir
        )
        try:
            yield from grower.grow(trees)
        finally:
            self.n_passes += grower.passes.count

    def _shrink(self) -> None:
        """After the GPU ran out of memory."""
        if self.plan.place != ON_DEVICE:
            self._follow(with_gpu_budget(self._sizes, self.plan, self.plan.gpu_bytes // 2))
            return
        on_gpu, plan = (
            self._dataset,
            plan_streaming(self._sizes, self.backend.memory_budget(self._sizes.table)),
        )
        table = self._binned(on_gpu)
        on_host = self._new_dataset(plan, table, table.mapper)
        for start, bins in on_gpu.blocks():
            on_host.put(start, bins)
        self._dataset = on_host

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        with self._stage("grow"):
            while trees:
                try:
                    with closing(self._grow(trees)) as parts:
                        for part, stats in parts:
                            finished, trees = self._dataset.finish(part), trees[part.n_trees :]
                            del part
                            yield finished, stats
                            del finished
                except MemoryError:
                    is_least = self.plan.gpu_bytes // 2 < self._sizes.min_to_stream()
                    if not self._can_fall_back or (is_least and self.plan.place != ON_DEVICE):
                        raise
                # Outside the handler, whose traceback holds the failed batch's memory.
                if trees:
                    self._shrink()

    def _draws(self, trees: range) -> tuple[BootstrapSamples, Backend]:
        """And the backend, with only the memory that the table leaves."""
        dataset, plan = self._dataset, self.plan
        backend = self.backend.with_memory_limit(self.backend.memory_limit and plan.device_budget)
        return BootstrapSamples(dataset.home, dataset.context.sampler, trees), backend

    def blocks_with_in_bag(self, trees: range) -> Iterator[tuple[int, Array, Array]]:
        """Each block of the table after its first row's number, and uint8 (trees, rows): 1 where drawn."""
        with self._stage("out_of_bag"):
            draws, backend = self._draws(trees)
            yield from draws.blocks_with_in_bag(backend, self.table)

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        with self._stage("out_of_bag"):
            draws, backend = self._draws(range(first_tree, first_tree + forest.n_trees))
            return draws.votes(backend, self.table, forest, hard)

    def close(self) -> None:
        if dataset := vars(self).pop("_dataset", None):
            dataset.release()
