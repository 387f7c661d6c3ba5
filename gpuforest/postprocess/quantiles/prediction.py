"""Predicts quantiles a block of rows at a time, and calibrates them out of bag."""

from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from gpuforest._core.ranges import even_slices
from gpuforest._core.types import Table, blocks_of
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.quantiles import locate_ranks, predict_rows
from gpuforest.tree.forest import Forest
from gpuforest.tree.quantile_trees import IN_BAG, NODES, PROBES, TARGETS, probe_ranks, quantile_forest

# Fewer (row, tree) pairs than this take less time than waking a thread.
_MIN_THREAD_PAIRS = 1 << 11
# Ctrl-C takes effect between blocks.
_BLOCK_ROWS = 1 << 18
# The uncalibrated quantiles count as much as this many probes, so that a few probes move them little.
_PRIOR_PROBES = 100

_calibrations: WeakKeyDictionary[Forest, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


def has_quantiles(forest: Forest) -> bool:
    """True if the forest was fitted with `quantiles=True`, and has tree 0, which holds the targets."""
    return TARGETS in forest.attached and len(forest.attached[TARGETS].values) > 0


def _rows_by_thread(leaves: np.ndarray, forest: Forest, cpu: CpuBackend) -> list[np.ndarray]:
    """Return the row numbers for each thread, sorted by their `leaves` in one tree.

    Rows that share a leaf in one tree share many, and so find them in the processor's cache.
    """
    n_threads = min(cpu.n_threads, len(leaves) * forest.n_trees // _MIN_THREAD_PAIRS + 1)
    order = leaves.argsort()
    return [order[part] for part in even_slices(len(order), n_threads)]


def _fit_calibration(forest: Forest, cpu: CpuBackend) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending out-of-bag coverages, and the uncalibrated quantile that reaches each."""
    probes = forest.attached[PROBES].values.reshape(forest.n_trees, -1).T
    leaves = np.where(probes == IN_BAG, np.int64(-1), probes)
    ranks = probe_ranks(len(forest.attached[TARGETS].values))
    parts = _rows_by_thread(leaves[:, 0], forest, cpu)
    found = cpu.map_parallel(lambda rows: locate_ranks(forest, leaves.take(rows, 0), ranks[rows]), parts)
    quantiles = np.concatenate(found)
    quantiles = np.sort(quantiles[np.isfinite(quantiles)])
    n_probes = len(quantiles)
    coverages = (np.arange(n_probes) + 0.5 + _PRIOR_PROBES * quantiles) / (n_probes + _PRIOR_PROBES)
    return np.r_[0.0, coverages, 1.0], np.r_[0.0, quantiles, 1.0]


def calibrate_quantiles(forest: Forest, quantiles: np.ndarray, cpu: CpuBackend) -> np.ndarray:
    """Return the quantiles to ask for, so that out of bag the shares `quantiles` of the rows fall below them.

    Leaves mix rows of different means, so uncalibrated intervals are too wide where the signal is strong.
    """
    if not len(forest.attached[PROBES].values):
        return quantiles
    if forest not in _calibrations:
        _calibrations[forest] = _fit_calibration(forest, cpu)
    return np.interp(quantiles, *_calibrations[forest])


def predict_quantiles(forest: Forest, table: Table, quantiles: np.ndarray, cpu: CpuBackend) -> np.ndarray:
    """Return the predictions, shaped (rows, quantiles), of a forest that `has_quantiles`."""
    first_tree = quantile_forest(forest, forest.attached[NODES]).tree(0)
    result = np.empty((table.n_rows, len(quantiles)))
    for start, block in blocks_of(table, min(cpu.block_cells, _BLOCK_ROWS * len(table.n_levels))):
        block = cpu.to_host(block)
        parts = _rows_by_thread(cpu.leaves(first_tree, block)[:, 0], forest, cpu)
        cpu.map_parallel(partial(predict_rows, forest, quantiles, block, result[start:]), parts)
    return result
