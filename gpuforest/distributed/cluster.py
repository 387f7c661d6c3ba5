"""Trains on a Dask cluster: workers bin their partitions, then each grows whole trees on all the ranks."""

import logging
import time
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from distributed import Future, as_completed

from gpuforest._core.types import Targets, TreeParams
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend, map_arrays
from gpuforest.data.arrays import to_host
from gpuforest.data.rows import EncodedTable
from gpuforest.distributed.client import send, worker_device
from gpuforest.distributed.out_of_bag import count_block_draws, draws_for, sampler_on_host
from gpuforest.distributed.table import ClusterTable, reduced
from gpuforest.distributed.tree_scheduler import WATCH_SECONDS, Part, TreeScheduler, divide, timing
from gpuforest.distributed.worker_pool import Load, WorkerPool
from gpuforest.distributed.worker_state import Settings, worker_memory
from gpuforest.engine.bin_edges import TableSummary
from gpuforest.engine.binned_rows import TableLayout, bin_rows, blocks_to_bin
from gpuforest.engine.grow_context import check_limits
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import Votes, voting_of
from gpuforest_kernels.shared.rng import BootstrapSampler

logger = logging.getLogger("gpuforest")

# Small blocks of ranks go to a worker together, up to about this many cells.
_DELIVERY_CELLS = 1 << 24


class ClusterTrainer:
    """A `Trainer`."""

    def __init__(
        self, table: ClusterTable, targets: Targets, tree_params: TreeParams, settings: Settings
    ) -> None:
        check_limits(table.n_levels, targets, tree_params)
        self.seconds: dict[str, float] = {}
        self._table, self._client, self._settings = (
            table,
            table.client,
            settings._replace(device=worker_device(settings.device)),
        )
        logger.info("Binning %s rows in %d partitions, on a cluster.", f"{table.n_rows:,}", len(table.starts))
        with timing(self.seconds, "bin"), ExitStack() as on_failure:
            self._pool = WorkerPool(self._client, self._bin(targets, tree_params))
            on_failure.callback(self.close)
            while not self._pool.ready():
                time.sleep(WATCH_SECONDS)
            on_failure.pop_all()
        self._take_stock()

    def _bin(self, targets: Targets, tree_params: TreeParams) -> Load:
        client, table, settings = self._client, self._table, self._settings
        shape = table.n_rows, table.n_levels
        summary = reduced(client, _merge_summaries, table.map(_summarise, *shape), *shape)
        binned = client.submit(_find_bins, summary, *shape, pure=False)
        deliveries: dict[int, dict[int, Future]] = {}
        for start, bins in zip(table.starts, table.map(_bin_partition, binned, settings), strict=True):
            deliveries.setdefault(start * len(table.n_levels) // _DELIVERY_CELLS, {})[start] = bins
        sent = send(client, targets.with_arrays(to_host))
        return Load(binned, sent, tree_params, settings, list(deliveries.values()))

    def _take_stock(self) -> None:
        """Workers come and go."""
        reports = self._pool.reports
        self.device = f"dask ({', '.join(sorted({report.device for report in reports}))})"
        self.min_trees = max(report.min_trees for report in reports) * self._pool.n_workers

    def digest(self) -> str:
        return self._pool.reports[0].digest

    def parts(self, trees: range) -> Generator[Part]:
        self._pool.begin(len(trees))
        with timing(self.seconds, "grow"):
            yield from TreeScheduler(trees).parts(self._pool.ready)
        self._take_stock()

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        client, load, settings, n_rows = self._client, self._pool.load, self._settings, self._table.n_rows
        trees = range(first_tree, first_tree + forest.n_trees)
        votes = Votes(
            np.empty((n_rows, voting_of(forest, hard).n_totals), np.int64), np.empty(n_rows, np.int32)
        )
        with timing(self.seconds, "out_of_bag"):
            sampler = client.submit(sampler_on_host, load.targets, load.tree_params, pure=False)
            shares = divide(trees, self._pool.n_workers)
            counts = [client.submit(_count_draws, sampler, share, settings, pure=False) for share in shares]
            block_draws = client.submit(np.concatenate, counts, pure=False)
            sent = send(client, replace(forest, attached={}))
            common = self._table.n_levels, sent, hard, sampler, trees, block_draws, settings
            for task in as_completed(self._table.map(_vote, *common), loop=client.loop):
                start, part = task.result()
                rows = slice(start, start + len(part.totals))
                votes.totals[rows], votes.n_voters[rows] = part
        return votes

    def close(self) -> None:
        self._pool.close()


# The rest runs on the workers.


def _backend(settings: Settings) -> Backend:
    backend = select_backend(settings.device, settings.n_jobs)
    return backend.with_memory_limit(worker_memory(settings.memory_limit))


def _summarise(start: int, values: np.ndarray, n_rows: int, n_levels: np.ndarray) -> TableSummary:
    # Summaries travel only if they were made on the CPU, and merge only if made within the same limits.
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


def _bin_partition(start: int, values: np.ndarray, table: TableLayout, settings: Settings) -> np.ndarray:
    backend = _backend(settings)
    bins: np.ndarray = np.empty(values.shape, np.uint16)
    with backend.stage("bin"):
        mapper = map_arrays(table.mapper, backend.to_device)
        for first, block in blocks_to_bin(EncodedTable(values, len(values), table.n_levels), backend):
            padded = backend.to_host(bin_rows(backend, mapper, block))
            bins[first : first + len(block)] = padded[:, : bins.shape[1]]
    return bins


def _count_draws(sampler: BootstrapSampler, trees: range, settings: Settings) -> np.ndarray:
    return count_block_draws(_backend(settings), sampler, trees)


def _vote(
    start: int,
    values: np.ndarray,
    n_levels: np.ndarray,
    forest: Forest,
    hard: bool,
    sampler: BootstrapSampler,
    trees: range,
    block_draws: np.ndarray,
    settings: Settings,
) -> tuple[int, Votes]:
    backend = _backend(settings)
    with backend.stage("out_of_bag"):
        draws = draws_for(backend, sampler, trees, block_draws)
        return start, draws.votes(backend, EncodedTable(values, len(values), n_levels), forest, hard, start)
