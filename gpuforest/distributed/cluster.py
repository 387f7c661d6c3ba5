"""Trains on a Dask cluster: workers bin their partitions, then each grows whole trees on all the rows."""

import logging
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from distributed import Future, as_completed

from gpuforest._core.ranges import even_slices
from gpuforest._core.types import Targets, TreeParams
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend, map_arrays
from gpuforest.data.arrays import to_host
from gpuforest.data.rows import EncodedTable
from gpuforest.distributed.client import send, worker_device
from gpuforest.distributed.out_of_bag import OutOfBagVoter, count_block_draws, sampler_on_host
from gpuforest.distributed.table import ClusterTable, reduced
from gpuforest.distributed.tree_scheduler import POLL_SECONDS, TreeScheduler
from gpuforest.distributed.worker_pool import WorkerInputs, WorkerPool
from gpuforest.distributed.worker_state import worker_memory
from gpuforest.engine.bin_edges import TableSummary
from gpuforest.engine.binned_rows import TableLayout, bin_rows, blocks_to_bin
from gpuforest.engine.bootstrap import collect_votes
from gpuforest.engine.grow_context import check_limits
from gpuforest.engine.trainer import Parts, Resources, timing
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import Votes
from gpuforest_kernels.shared.rng import BootstrapSampler

logger = logging.getLogger("gpuforest")

# Small blocks of bins go to a worker together, up to about this many cells.
_DELIVERY_CELLS = 1 << 24


class ClusterTrainer:
    """A `Trainer` on a Dask cluster."""

    def __init__(
        self, table: ClusterTable, targets: Targets, tree_params: TreeParams, resources: Resources
    ) -> None:
        check_limits(table.n_levels, targets, tree_params)
        self.seconds: dict[str, float] = {}
        self._table, self._client = table, table.client
        self._resources = resources._replace(device=worker_device(resources.device))
        logger.info("Binning %s rows in %d partitions, on a cluster.", f"{table.n_rows:,}", len(table.starts))
        with timing(self.seconds, "bin"), ExitStack() as on_failure:
            self._pool = WorkerPool(self._client, self._bin(targets, tree_params))
            on_failure.callback(self.close)
            while not self._pool.ready():
                time.sleep(POLL_SECONDS)
            on_failure.pop_all()
        self._update_from_workers()

    def _bin(self, targets: Targets, tree_params: TreeParams) -> WorkerInputs:
        """Submit the tasks that find the bin edges and bin each partition."""
        client, table, resources = self._client, self._table, self._resources
        shape = table.n_rows, table.n_levels
        summary = reduced(client, _merge_summaries, table.map(_summarise, *shape), *shape)
        binned = client.submit(_find_bins, summary, *shape, pure=False)
        deliveries: dict[int, dict[int, Future]] = {}
        for start, bins in zip(table.starts, table.map(_bin_partition, binned, resources), strict=True):
            deliveries.setdefault(start * len(table.n_levels) // _DELIVERY_CELLS, {})[start] = bins
        sent = send(client, targets.with_arrays(to_host))
        return WorkerInputs(binned, sent, tree_params, resources, list(deliveries.values()))

    def _update_from_workers(self) -> None:
        """Refresh `device` and `min_trees`, since workers come and go."""
        reports = self._pool.reports
        self.device = f"dask ({', '.join(sorted({report.device for report in reports}))})"
        self.min_trees = max(report.min_trees for report in reports) * self._pool.n_workers

    def digest(self) -> str:
        return self._pool.reports[0].digest

    def parts(self, trees: range) -> Parts:
        self._pool.begin(len(trees))
        with timing(self.seconds, "grow"):
            yield from TreeScheduler(trees).parts(self._pool.ready)
        self._update_from_workers()

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        client, table, inputs = self._client, self._table, self._pool.inputs
        trees, submit = range(first_tree, first_tree + forest.n_trees), partial(client.submit, pure=False)
        with timing(self.seconds, "out_of_bag"):
            sampler = submit(sampler_on_host, inputs.targets, inputs.tree_params)
            shares = even_slices(len(trees), self._pool.n_workers)
            counts = [submit(_count_draws, sampler, trees[share], self._resources) for share in shares]
            sent, block_draws = send(client, replace(forest, attached={})), submit(np.concatenate, counts)
            tasks = table.map(_vote, self._resources, sent, hard, trees, table.n_levels, sampler, block_draws)
            results = (task.result() for task in as_completed(tasks, loop=client.loop))
            del tasks  # so that workers free each result once it is read
            return collect_votes(table.n_rows, forest, chain.from_iterable(results))

    def close(self) -> None:
        self._pool.close()


# The functions below run on the workers.


def _backend(resources: Resources) -> Backend:
    backend = select_backend(resources.device, resources.n_jobs)
    return backend.with_memory_limit(worker_memory(resources.memory_limit))


def _summarise(start: int, values: np.ndarray, n_rows: int, n_levels: np.ndarray) -> TableSummary:
    # Only the CPU's summaries can be pickled, and only those with the same limits can be merged.
    backend = select_backend("cpu", None)
    summary = TableSummary(backend, n_rows, n_levels)
    for first, block in blocks_to_bin(EncodedTable(values, len(values), n_levels), backend):
        summary.add(start + first, block)
    return summary


def _merge_summaries(n_rows: int, n_levels: np.ndarray, summaries: list[TableSummary]) -> TableSummary:
    merged = TableSummary(select_backend("cpu", None), n_rows, n_levels)
    for summary in summaries:
        merged.merge(summary)
    return merged


def _find_bins(summary: TableSummary, n_rows: int, n_levels: np.ndarray) -> TableLayout:
    return TableLayout(summary.mapper(), n_rows, n_levels)


def _bin_partition(start: int, values: np.ndarray, table: TableLayout, resources: Resources) -> np.ndarray:
    backend = _backend(resources)
    bins: np.ndarray = np.empty(values.shape, np.uint16)
    with backend.stage("bin"):
        mapper = map_arrays(table.mapper, backend.to_device)
        for first, block in blocks_to_bin(EncodedTable(values, len(values), table.n_levels), backend):
            padded = backend.to_host(bin_rows(backend, mapper, block))
            bins[first : first + len(block)] = padded[:, : bins.shape[1]]
    return bins


def _count_draws(sampler: BootstrapSampler, trees: range, resources: Resources) -> np.ndarray:
    return count_block_draws(_backend(resources), sampler, trees)


def _vote(start: int, values: np.ndarray, resources: Resources, *fields: Any) -> list[tuple[int, Votes]]:
    return OutOfBagVoter(*fields).votes(_backend(resources), iter([(start, values)]))
