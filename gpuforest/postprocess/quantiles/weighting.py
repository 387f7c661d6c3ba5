"""Meinshausen's quantiles: each tree gives a row one unit of weight, shared among its cell's training rows.

Weights are integers, so the order of trees cannot matter. Those of small cells are pooled by rank, and by
runs of ranks, so that nothing needs sorting. Large cells are sorted already, and are only searched.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels._numba.compiling import device_function
from gpuforest_kernels.cpu.intrinsics import cpu_kernel, prefetch
from gpuforest_kernels.layout import LEAF, LINK, NODE_WORDS, PAYLOAD
from gpuforest_kernels.shared.casts import int64
from gpuforest_kernels.shared.primitives import Pointer, pointers, shifted

LARGEST_POOLED = 256
# What all trees together give a row, at most.
_WHOLE = 1 << 44
_HIGHEST_FLOOR = 1 << 62
# The fields of a cell: its rows' place and number, and how far a search has narrowed them down.
_START, _SIZE, _LOW, _HIGH, _MIDDLE = range(5)
_CELL_FIELDS = 5


class Rows(NamedTuple):
    """The attachments of `cells`."""

    nodes: Pointer
    node_starts: Pointer  # in words
    ranks: Pointer
    shares: Pointer
    is_weighted: bool
    targets: Pointer
    n_ranks: int


class Pool(NamedTuple):
    """One thread's memory."""

    # By rank, what lies above the floor. Raising the floor for each row is quicker than clearing them.
    weights: Pointer
    floor: Pointer  # one number
    totals: Pointer  # the weight before each run of ranks, then of all
    cells: Pointer  # the fields of each large cell
    run_bits: int
    n_runs: int
    unit: int  # what one tree gives a row


class _Found(NamedTuple):
    n_large: int
    total: int
    typical: float  # the weight of a row: the total over Kish's effective number of rows


def new_pool(n_ranks: int, n_trees: int) -> Pool:
    """Pages that are never written take no memory, so this is quick for any number of ranks."""
    run_bits = (n_ranks.bit_length() - 1) // 2
    n_runs = (n_ranks >> run_bits) + 1
    weights, floor, totals, cells = (
        np.zeros(length, np.int64) for length in (n_ranks, 1, n_runs + 1, n_trees * _CELL_FIELDS)
    )
    return Pool(weights, floor, totals, cells, run_bits, n_runs, _WHOLE // n_trees)


@device_function
def _weight_before(rows: Rows, unit: int, cell: Pointer, place: int) -> int:
    if not rows.is_weighted:
        return place * (unit // cell[_SIZE])
    return int64(float(rows.shares[cell[_START] + place - 1]) * unit) if place else 0


@device_function
def _pooled(pool: Pool, floor: int, rank: int) -> int:
    return max(pool.weights[rank], floor) - floor


@device_function
def _add(pool: Pool, floor: int, rank: int, weight: int) -> int:
    """Returns what the rank had before."""
    earlier = max(pool.weights[rank], floor)
    pool.weights[rank] = earlier + weight
    pool.totals[(rank >> pool.run_bits) + 1] += weight
    return earlier - floor


@device_function
def _pour(rows: Rows, cell: Pointer, pool: Pool, floor: int) -> float:
    """Returns the rise in the sum of the pool's squared weights."""
    ranks, size = shifted(rows.ranks, cell[_START]), cell[_SIZE]
    if not rows.is_weighted:
        weight, earlier = int64(pool.unit / size), 0
        for place in range(size):
            earlier += _add(pool, floor, int64(ranks[place]), weight)
        return float(weight) * (2 * earlier + weight * size)
    rise, before = 0.0, 0
    for place in range(size):
        weight = _weight_before(rows, pool.unit, cell, place + 1) - before
        rise += float(weight) * (2 * _add(pool, floor, int64(ranks[place]), weight) + weight)
        before += weight
    return rise


@device_function
def _count_up_to(items: Pointer, low: int, high: int, limit: int) -> int:
    """How many of the ascending items are at most `limit`, given that it is from `low` to `high`."""
    while low < high:
        middle = (low + high) >> 1
        is_within = items[middle] <= limit
        low, high = middle + 1 if is_within else low, high if is_within else middle
    return low


@device_function
def _weight_below(rows: Rows, pool: Pool, n_large: int, rank: int) -> int:
    """Of the ranks under this one, which must be within each large cell's bounds."""
    run, floor = rank >> pool.run_bits, pool.floor[0]
    weight = pool.totals[run]
    for other in range(run << pool.run_bits, rank):
        weight += _pooled(pool, floor, other)
    for index in range(n_large):
        cell = shifted(pool.cells, index * _CELL_FIELDS)
        cell[_MIDDLE] = _count_up_to(shifted(rows.ranks, cell[_START]), cell[_LOW], cell[_HIGH], rank - 1)
        weight += _weight_before(rows, pool.unit, cell, cell[_MIDDLE])
    return weight


@device_function
def _search(rows: Rows, pool: Pool, n_large: int, wanted: int) -> int:
    """The lowest rank with the weight `wanted` at or below it."""
    if not n_large:
        run = _count_up_to(shifted(pool.totals, 1), 0, pool.n_runs - 1, wanted - 1)
        weight, floor = pool.totals[run], pool.floor[0]
        for rank in range(run << pool.run_bits, rows.n_ranks):
            weight += _pooled(pool, floor, rank)
            if weight >= wanted:
                return rank
    low, high, cells = 0, rows.n_ranks - 1, range(0, n_large * _CELL_FIELDS, _CELL_FIELDS)
    for cell in cells:
        pool.cells[cell + _LOW], pool.cells[cell + _HIGH] = 0, pool.cells[cell + _SIZE]
    while low < high:
        middle = (low + high) >> 1
        is_enough = _weight_below(rows, pool, n_large, middle + 1) >= wanted
        low, high, bound = (low, middle, _HIGH) if is_enough else (middle + 1, high, _LOW)
        for cell in cells:
            pool.cells[cell + bound] = pool.cells[cell + _MIDDLE]
    return low


@device_function
def _empty(pool: Pool, n_ranks: int) -> int:
    """Returns the new floor."""
    pool.floor[0] = (pool.floor[0] + _WHOLE) % _HIGHEST_FLOOR
    for rank in range(0 if pool.floor[0] else n_ranks):
        pool.weights[rank] = 0
    for run in range(pool.n_runs + 1):
        pool.totals[run] = 0
    return pool.floor[0]


@device_function
def _gather(rows: Rows, leaves: Pointer, n_trees: int, own_rank: int, pool: Pool) -> _Found:
    """Pools a row's small cells, less any rank of its own, and lists its large ones."""
    n_cells = n_large = total = pooled = 0
    # All cells are found before any is read, so that their cache misses overlap.
    for tree in range(n_trees):
        if leaves[tree] >= 0:
            words = shifted(rows.nodes, rows.node_starts[tree] + leaves[tree] * NODE_WORDS)
            cell, n_cells = shifted(pool.cells, n_cells * _CELL_FIELDS), n_cells + 1
            cell[_START], cell[_SIZE] = tree * rows.n_ranks + words[PAYLOAD], int64(words[LINK]) - LEAF
            prefetch(shifted(rows.ranks, cell[_START]))
            prefetch(shifted(rows.ranks, cell[_START] + cell[_SIZE] - 1))
    floor, squares = _empty(pool, rows.n_ranks), 0.0
    for index in range(n_cells):
        cell, large = shifted(pool.cells, index * _CELL_FIELDS), shifted(pool.cells, n_large * _CELL_FIELDS)
        if cell[_SIZE] <= LARGEST_POOLED:
            squares += _pour(rows, cell, pool, floor)
        else:
            large[_START], large[_SIZE], large[_LOW], large[_HIGH] = cell[_START], cell[_SIZE], 0, cell[_SIZE]
            n_large, total = n_large + 1, total + _weight_before(rows, pool.unit, cell, cell[_SIZE])
    if own_rank >= 0:
        squares -= float(_add(pool, floor, own_rank, -_pooled(pool, floor, own_rank))) ** 2
    for run in range(pool.n_runs):
        pool.totals[run + 1] = pooled = pooled + pool.totals[run + 1]
    return _Found(n_large, total + pooled, squares / (total + pooled))


@cpu_kernel
def weigh_rows(
    arrays: Rows, scratch: Pool, leaves: np.ndarray, levels: np.ndarray, own_ranks: np.ndarray
) -> np.ndarray:
    """Each row's quantiles. A tree has no say where its leaf is negative.

    Or, given no levels but training rows' `own_ranks`, the level at which each lies among the other rows.
    """
    rows, pool, n_trees = pointers(arrays), pointers(scratch), leaves.shape[1]
    out = np.empty((len(leaves), max(len(levels), 1)))
    for row in range(len(leaves)):
        own_rank = own_ranks[row] if len(own_ranks) else -1
        n_large, total, typical = _gather(
            rows, shifted(pointers(leaves), row * n_trees), n_trees, own_rank, pool
        )
        # A new value falls below the k-th of n with probability k / (n + 1), not k / n. So levels span the
        # weight of one more row, half at each end.
        span, overhang = total + typical, typical / 2
        for index, level in enumerate(levels):
            wanted = total if level == 1 else min(max(int64(level * span - overhang), 1), total)
            out[row, index] = rows.targets[_search(rows, pool, n_large, wanted)]
        if own_rank >= 0:
            below = _weight_below(rows, pool, n_large, own_rank)
            own = _weight_below(rows, pool, n_large, own_rank + 1) - below
            out[row, 0] = (below + overhang) / (span - own)
    return out
