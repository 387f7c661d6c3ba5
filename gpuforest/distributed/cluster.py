"""Trains on a Dask cluster: workers bin their partitions, then each grows whole trees on all the ranks."""

import logging
import time
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from distributed import Future, as_completed

from gpuforest._core.types import Growth, Targets
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend, moved
from gpuforest.data.arrays import to_host
from gpuforest.data.rows import EncodedTable
from gpuforest.distributed.client import send, worker_device
from gpuforest.distributed.out_of_bag import bagging_on_host, count_block_draws, draws_for
from gpuforest.distributed.table import ClusterTable, reduced
from gpuforest.distributed.tree_scheduler import WATCH_SECONDS, Dealer, Part, divide, timing
from gpuforest.distributed.worker_pool import Crew, Load
from gpuforest.distributed.worker_state import Settings, worker_memory
from gpuforest.engine.bin_edges import TableSummary
from gpuforest.engine.binned_rows import BinnedTable, blocks_to_bin, rank_rows
from gpuforest.engine.grow_context import refuse_past_limits
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import Votes, voting_of
from gpuforest_kernels.shared.rng import Bagging

logger = logging.getLogger("gpuforest")

# Small blocks of ranks go to a worker together, up to about this many cells.
_DELIVERY_CELLS = 1 << 24


class ClusterTraining:
    """A `Trainer`."""

    def __init__(self, table: ClusterTable, targets: Targets, growth: Growth, settings: Settings) -> None:
        refuse_past_limits(table.n_levels, targets, growth)
        self.seconds: dict[str, float] = {}
        self._table, self._client, self._settings = (
            table,
            table.client,
            settings._replace(device=worker_device(settings.device)),
        )
        logger.info("Binning %s rows in %d partitions, on a cluster.", f"{table.n_rows:,}", len(table.starts))
        with timing(self.seconds, "bin"), ExitStack() as on_failure:
            self._crew = Crew(self._client, self._bin(targets, growth))
            on_failure.callback(self.close)
            while not self._crew.ready():
                time.sleep(WATCH_SECONDS)
            on_failure.pop_all()
        self._take_stock()

    def _bin(self, targets: Targets, growth: Growth) -> Load:
        client, table, settings = self._client, self._table, self._settings
        shape = table.n_rows, table.n_levels
        summary = reduced(client, _merge_summaries, table.map(_summarise, *shape), *shape)
        binned = client.submit(_find_bins, summary, *shape, pure=False)
        deliveries: dict[int, dict[int, Future]] = {}
        for start, ranks in zip(table.starts, table.map(_rank, binned, settings), strict=True):
            deliveries.setdefault(start * len(table.n_levels) // _DELIVERY_CELLS, {})[start] = ranks
        sent = send(client, targets.with_arrays(to_host))
        return Load(binned, sent, growth, settings, list(deliveries.values()))

    def _take_stock(self) -> None:
        """Workers come and go."""
        reports = self._crew.reports
        self.device = f"dask ({', '.join(sorted({report.device for report in reports}))})"
        self.least_trees = max(report.least_trees for report in reports) * self._crew.n_workers

    def digest(self) -> str:
        return self._crew.reports[0].digest

    def parts(self, trees: range) -> Generator[Part]:
        self._crew.begin(len(trees))
        with timing(self.seconds, "grow"):
            yield from Dealer(trees).parts(self._crew.ready)
        self._take_stock()

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        client, load, settings, n_rows = self._client, self._crew.load, self._settings, self._table.n_rows
        trees = range(first_tree, first_tree + forest.n_trees)
        votes = Votes(
            np.empty((n_rows, voting_of(forest, hard).n_totals), np.int64), np.empty(n_rows, np.int32)
        )
        with timing(self.seconds, "out_of_bag"):
            bagging = client.submit(bagging_on_host, load.targets, load.growth, pure=False)
            shares = divide(trees, self._crew.n_workers)
            counts = [client.submit(_count_draws, bagging, share, settings, pure=False) for share in shares]
            block_draws = client.submit(np.concatenate, counts, pure=False)
            sent = send(client, replace(forest, attached={}))
            common = self._table.n_levels, sent, hard, bagging, trees, block_draws, settings
            for task in as_completed(self._table.map(_vote, *common), loop=client.loop):
                start, part = task.result()
                rows = slice(start, start + len(part.totals))
                votes.totals[rows], votes.n_voters[rows] = part
        return votes

    def close(self) -> None:
        self._crew.close()


# The rest runs on the workers.


def _backend(settings: Settings) -> Backend:
    backend = select_backend(settings.device, settings.n_jobs)
    return backend.within(worker_memory(settings.memory_limit))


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


def _find_bins(summary: TableSummary, n_rows: int, n_levels: np.ndarray) -> BinnedTable:
    return BinnedTable(summary.bins(), n_rows, n_levels)


def _rank(start: int, values: np.ndarray, table: BinnedTable, settings: Settings) -> np.ndarray:
    backend = _backend(settings)
    ranks: np.ndarray = np.empty(values.shape, np.uint16)
    with backend.stage("bin"):
        bins = moved(table.bins, backend.bring)
        for first, block in blocks_to_bin(EncodedTable(values, len(values), table.n_levels), backend):
            padded = backend.to_host(rank_rows(backend, bins, block))
            ranks[first : first + len(block)] = padded[:, : ranks.shape[1]]
    return ranks


def _count_draws(bagging: Bagging, trees: range, settings: Settings) -> np.ndarray:
    return count_block_draws(_backend(settings), bagging, trees)


def _vote(
    start: int,
    values: np.ndarray,
    n_levels: np.ndarray,
    forest: Forest,
    hard: bool,
    bagging: Bagging,
    trees: range,
    block_draws: np.ndarray,
    settings: Settings,
) -> tuple[int, Votes]:
    backend = _backend(settings)
    with backend.stage("out_of_bag"):
        draws = draws_for(backend, bagging, trees, block_draws)
        return start, draws.votes(backend, EncodedTable(values, len(values), n_levels), forest, hard, start)
