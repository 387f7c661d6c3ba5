"""Predicts quantiles, a block of rows at a time, at levels that are calibrated out of bag."""

from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from gpuforest._core.types import Table, blocks_of
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.postprocess.quantiles.leaf_samples import (
    IN_BAG,
    NODES,
    PROBES,
    RANKS,
    SHARES,
    TARGETS,
    probe_ranks,
    routes_of,
)
from gpuforest.postprocess.quantiles.weighting import Rows, new_pool, weigh_rows
from gpuforest.tree.forest import Forest, read_only

# Less work than this, in walks of a row down a tree, is done sooner than a thread wakes.
_THREAD_WALKS = 1 << 11
# The cells of this many (row, tree) pairs stay in the cache until they are weighed.
_TILE_WALKS = 1 << 17
# Ctrl-C is heard between blocks.
_BLOCK_ROWS = 1 << 18
_ONE_THREAD = CpuBackend(1)
# The uncalibrated levels count as much as this many probes, so that a few probes move them little.
_PRIOR_PROBES = 100
_NO_RANKS, _NO_LEVELS = np.zeros(0, np.int64), np.zeros(0)

_calibrations: WeakKeyDictionary[Forest, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


def has_quantiles(forest: Forest) -> bool:
    return TARGETS in forest.attached and len(forest.attached[TARGETS].values) > 0


def _rows_of(forest: Forest) -> Rows:
    ranks, shares, targets = (read_only(forest.attached[name].values) for name in (RANKS, SHARES, TARGETS))
    nodes, node_starts = map(read_only, forest.attached[NODES])
    return Rows(nodes, node_starts, ranks, shares, len(shares) > 0, targets, len(targets))


def _shared_out(leaves: np.ndarray, forest: Forest, cpu: CpuBackend) -> list[np.ndarray]:
    """Rows for each thread. Those that share a leaf in one tree share many, and find them in the cache."""
    n_threads = min(cpu.n_threads, len(leaves) * forest.n_trees // _THREAD_WALKS + 1)
    return np.array_split(leaves.argsort(), n_threads)


def _calibration(forest: Forest, cpu: CpuBackend) -> tuple[np.ndarray, np.ndarray]:
    """Rising shares of the probes, and the level below which each share lies."""
    rows, cells = _rows_of(forest), forest.attached[PROBES].values.reshape(forest.n_trees, -1).T
    leaves, own_ranks = np.where(cells == IN_BAG, np.int64(-1), cells), probe_ranks(rows.n_ranks)

    def place(part: np.ndarray) -> np.ndarray:
        pool = new_pool(rows.n_ranks, forest.n_trees)
        return weigh_rows(rows, pool, leaves.take(part, 0), _NO_LEVELS, own_ranks[part])

    levels = np.concatenate(cpu.map_parallel(place, _shared_out(leaves[:, 0], forest, cpu)))
    levels = np.sort(levels[np.isfinite(levels)])
    shares = (np.arange(len(levels)) + 0.5 + _PRIOR_PROBES * levels) / (len(levels) + _PRIOR_PROBES)
    return np.concatenate([[0.0], shares, [1.0]]), np.concatenate([[0.0], levels, [1.0]])


def calibrated(forest: Forest, levels: np.ndarray, cpu: CpuBackend) -> np.ndarray:
    """The levels to ask for, so that these shares of the rows out of bag fall below their quantiles.

    Cells mix rows of different means, which makes Meinshausen's bands too wide where the signal is strong.
    """
    if not len(forest.attached[PROBES].values):
        return levels
    if forest not in _calibrations:
        _calibrations[forest] = _calibration(forest, cpu)
    return np.interp(levels, *_calibrations[forest])


def predict_quantiles(forest: Forest, table: Table, levels: np.ndarray, cpu: CpuBackend) -> np.ndarray:
    """float64 (rows, levels), for a forest that `has_quantiles`."""
    rows, routes = _rows_of(forest), routes_of(forest, forest.attached[NODES])
    result, tile_rows = np.empty((table.n_rows, len(levels))), max(_TILE_WALKS // forest.n_trees, 1)

    def predict_rows(start: int, block: np.ndarray, part: np.ndarray) -> None:
        pool = new_pool(rows.n_ranks, forest.n_trees)
        for first in range(0, len(part), tile_rows):
            tile = part[first : first + tile_rows]
            result[start + tile] = weigh_rows(
                rows, pool, _ONE_THREAD.leaves(routes, block[tile]), levels, _NO_RANKS
            )

    for start, block in blocks_of(table, min(cpu.block_cells, _BLOCK_ROWS * len(table.n_levels))):
        block = cpu.to_host(block)
        cpu.map_parallel(
            partial(predict_rows, start, block),
            _shared_out(cpu.leaves(routes.tree(0), block)[:, 0], forest, cpu),
        )
    return result
