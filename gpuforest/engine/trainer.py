"""Trains on one device: bins the table once, then grows ranges of trees and counts out-of-bag votes."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial, reduce
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from gpuforest._core.types import Array, FastStats, Table, Targets, TreeParams
from gpuforest.backends.interface import Backend, GrownTrees, map_arrays
from gpuforest.engine.bin_edges import find_bin_edges_in_passes
from gpuforest.engine.binned_dataset import BinnedDataset
from gpuforest.engine.binned_rows import TableLayout, blocks_to_bin
from gpuforest.engine.bootstrap import BootstrapSamples, collect_votes
from gpuforest.engine.grow_context import check_limits, grow_parts, why_not_streamed
from gpuforest.engine.memory_estimates import MemoryEstimates
from gpuforest.engine.memory_plan import (
    ON_DEVICE,
    MemoryPlan,
    check_edges,
    choose_plan,
    must_find_edges_first,
    plan_streaming,
    with_gpu_budget,
)
from gpuforest.engine.streaming.grower import StreamingGrower
from gpuforest.engine.streaming.store import check_scratch
from gpuforest.tree.forest import Forest, join
from gpuforest.tree.voting import Votes
from gpuforest_kernels.shared.params import BinMapper

logger = logging.getLogger("gpuforest")

# Streamed trees share each pass over the table. With this many, a pass costs little for each tree.
_SHARING_TREES = 16

# A forest as it is grown, a few trees at a time.
Parts = Generator[GrownTrees]


class Resources(NamedTuple):
    """The estimator parameters that say where a fit runs."""

    device: Any
    n_jobs: int | None
    memory_limit: int | None  # bytes
    scratch_dir: str | None


def join_parts(parts: Sequence[GrownTrees]) -> GrownTrees:
    forests, stats = zip(*parts, strict=True)
    return join(forests) if len(forests) > 1 else forests[0], reduce(FastStats.plus, stats)


@contextmanager
def timing(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the block's wall-clock time to `seconds[stage]`."""
    start = perf_counter()
    try:
        yield
    finally:
        seconds[stage] = seconds.get(stage, 0.0) + perf_counter() - start


class Trainer(Protocol):
    """A binned table that is ready to grow trees, on one device, on several, or on a cluster."""

    @property
    def device(self) -> str: ...

    @property
    def seconds(self) -> dict[str, float]:
        """The wall-clock time so far, by stage."""

    @property
    def min_trees(self) -> int:
        """The fewest trees to ask `parts` for without idling devices or wasting passes over the table."""

    def digest(self) -> str:
        """Return a hash of the binned table, the targets and the weights."""

    def parts(self, trees: range) -> Parts:
        """Grow these trees, and yield them in order, a few at a time."""

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        """Return each row's votes from the trees that did not draw it. `forest` starts at `first_tree`."""

    def close(self) -> None:
        """Release scratch files, and memory on other machines."""


class DeviceTrainer:
    """A `Trainer` on one backend.

    Given a `TableLayout` in place of a table, it waits for the binned rows to be `put`. Given another
    trainer's `shared` dataset, it streams that from where it is. If a GPU turns out to have less memory than
    was planned for, the table moves to the host and is streamed.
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
                self._set_plan(with_gpu_budget(self._sizes, shared.plan, backend.memory_budget()))
                self._dataset = shared.share()
            else:
                self._dataset = self._plan_and_bin()

    def _set_plan(self, plan: MemoryPlan) -> None:
        self.plan, self.min_trees = plan, self.backend.min_trees
        if plan.location != ON_DEVICE:
            self.min_trees = min(self.trees_at_once, _SHARING_TREES)
        logger.info("%s", plan)

    @property
    def trees_at_once(self) -> int:
        """A low estimate of the number of trees that fit in one batch."""
        if self.plan.location != ON_DEVICE:
            return self.plan.streaming_budget(self._sizes).batch_trees
        return max(self.plan.device_budget * 4 // 5 // self.backend.tree_bytes(self._sizes.dummy_context), 1)

    def _bin_table(
        self, plan: MemoryPlan, table: Table | TableLayout, mapper: BinMapper | None
    ) -> BinnedDataset:
        self._set_plan(plan)
        if plan.scratch_bytes:
            check_scratch(self._scratch_dir, plan.scratch_bytes)
        backend = (
            self.backend
            if plan.location == ON_DEVICE
            else self._sizes.host.with_memory_limit(plan.host_budget)
        )
        return BinnedDataset(
            plan, backend, table, mapper, self._targets, self._tree_params, self._scratch_dir
        )

    def _known_mapper(self) -> BinMapper | None:
        """Return the bin mapper if it is given, or if the table is so wide that the plan needs its size."""
        table, sizes = self._table, self._sizes
        if isinstance(table, TableLayout):
            return table.mapper
        if not must_find_edges_first(sizes):
            return None
        budget = sizes.host.memory_budget()
        host, check = sizes.host.with_memory_limit(budget), partial(check_edges, sizes, budget)
        return find_bin_edges_in_passes(
            host, partial(blocks_to_bin, table, host), table.n_rows, table.n_levels, check
        )

    def _plan_and_bin(self) -> BinnedDataset:
        if mapper := self._known_mapper():
            self._sizes.edges = mapper.bin_edges.nbytes
        plan = choose_plan(self._sizes, why_not_streamed(self._targets))
        try:
            return self._bin_table(plan, self._table, mapper)
        except MemoryError:
            if plan.location != ON_DEVICE or not self._can_fall_back:
                raise
        return self._bin_table(plan_streaming(self._sizes, self.backend.memory_budget()), self._table, mapper)

    @property
    def table(self) -> Table:
        if isinstance(self._table, TableLayout):
            raise TypeError("Out-of-bag results need the table's values, and this trainer has only bins.")
        return self._table

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        with timing(self.seconds, name), self.backend.stage(name):
            yield

    def put(self, start: int, bins: Array) -> None:
        """Store a block of bins: uint16 (rows, columns), padded or not, from any device, in any order."""
        with self._stage("bin"):
            self._dataset.put(start, bins)

    def _layout_of(self, dataset: BinnedDataset) -> TableLayout:
        mapper = map_arrays(dataset.context.params.mapper, self.backend.to_host)
        return TableLayout(mapper, self._table.n_rows, self._table.n_levels)

    def on(self, backend: Backend) -> "DeviceTrainer":
        """Return a trainer of the same table for another device, without binning again. Close both."""
        dataset, limit = self._dataset, self.backend.memory_limit
        shared = None if dataset.plan.location == ON_DEVICE else dataset
        binned = self._layout_of(dataset)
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

    def _grow(self, trees: range) -> Parts:
        dataset, plan = self._dataset, self.plan
        if plan.location == ON_DEVICE:
            dataset.context = self.backend.prepare_in_memory(dataset.context)
            yield from grow_parts(self.backend, dataset.context, dataset.targets, trees)
            return
        budget = plan.streaming_budget(self._sizes, dataset.n_users)
        criterion = self._sizes.dummy_context.params.criterion
        grower = StreamingGrower(
            self.backend, dataset.context, criterion, dataset.store, budget, self._scratch_dir
        )
        try:
            yield from grower.grow(trees)
        finally:
            self.n_passes += grower.passes.count

    def _use_less_gpu_memory(self) -> None:
        """Switch to streaming, or halve the streaming budget, after the GPU ran out of memory."""
        if self.plan.location != ON_DEVICE:
            self._set_plan(with_gpu_budget(self._sizes, self.plan, self.plan.gpu_bytes // 2))
            return
        on_gpu = self._dataset
        plan = plan_streaming(self._sizes, self.backend.memory_budget(self._sizes.table))
        table = self._layout_of(on_gpu)
        on_host = self._bin_table(plan, table, table.mapper)
        for start, bins in on_gpu.blocks():
            on_host.put(start, bins)
        self._dataset = on_host

    def parts(self, trees: range) -> Parts:
        with self._stage("grow"):
            while trees:
                try:
                    with closing(self._grow(trees)) as parts:
                        for part, stats in parts:
                            finished, trees = self._dataset.complete_trees(part), trees[part.n_trees :]
                            del part
                            yield finished, stats
                            del finished
                except MemoryError:
                    is_minimal = self.plan.gpu_bytes // 2 < self._sizes.min_to_stream()
                    if not self._can_fall_back or (is_minimal and self.plan.location != ON_DEVICE):
                        raise
                # Outside the handler, whose traceback holds the failed batch's memory.
                if trees:
                    self._use_less_gpu_memory()

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        dataset, trees = self._dataset, range(first_tree, first_tree + forest.n_trees)
        # Only the memory that the binned table leaves.
        backend = self.backend.with_memory_limit(self.backend.memory_limit and self.plan.device_budget)
        with self._stage("out_of_bag"):
            samples = BootstrapSamples(dataset.backend, dataset.context.sampler, trees)
            return collect_votes(self.table.n_rows, forest, samples.votes(backend, self.table, forest, hard))

    def close(self) -> None:
        if dataset := vars(self).pop("_dataset", None):
            dataset.release()
