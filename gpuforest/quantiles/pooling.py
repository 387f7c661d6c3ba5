"""Meinshausen's quantiles: each tree gives a row one unit of weight, shared among its cell's training rows.

Weights are integers, so the order of trees cannot matter. The rows of small cells are pooled into one sorted
list. Large cells are sorted already, and are only searched.
"""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.cpu.toolchain import entry_point, prefetch, take_flags
from gpuforest_kernels.layout import LEAF, LINK, NODE_WORDS, PAYLOAD
from gpuforest_kernels.shared.casts import int64
from gpuforest_kernels.shared.compiling import rule
from gpuforest_kernels.shared.primitives import Pointer, lowest_bit, pointers, shifted

LARGEST_POOLED = 256
_UNIT = 1 << 40
_BITS_AT_A_TIME = 6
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
    """One thread's memory. The first three are zeros between rows."""

    weights: Pointer  # by rank
    flags: Pointer  # a byte for each rank: 1 if it is in the pool
    run_flags: Pointer  # the same for each run of 64 ranks
    ranks: Pointer  # in ascending order
    totals: Pointer  # the weight before each of them, then of all
    cells: Pointer  # the fields of each large cell


class _Found(NamedTuple):
    n_listed: int
    n_large: int
    total: int
    typical: float  # the weight of a row: the total over Kish's effective number of rows


def new_pool(n_ranks: int, n_trees: int) -> Pool:
    """Pages that are never written take no memory, so this is quick for any number of ranks."""
    most_listed = min(n_trees * LARGEST_POOLED, n_ranks)
    return Pool(
        np.zeros(n_ranks, np.int64),
        np.zeros(n_ranks + 64, np.uint8),
        np.zeros((n_ranks >> 6) + 64, np.uint8),
        np.zeros(most_listed + 1, np.uint32),
        np.zeros(most_listed + 1, np.int64),
        np.zeros(n_trees * _CELL_FIELDS, np.int64),
    )


@rule
def _weight_before(rows: Rows, cell: Pointer, place: int) -> int:
    if not rows.is_weighted:
        return place * (_UNIT // cell[_SIZE])
    return int64(rows.shares[cell[_START] + place - 1] * _UNIT) if place else 0


@rule
def _pour(rows: Rows, cell: Pointer, pool: Pool) -> None:
    ranks, weight = shifted(rows.ranks, cell[_START]), int64(_UNIT / cell[_SIZE])
    for place in range(cell[_SIZE]):
        if rows.is_weighted:
            weight = _weight_before(rows, cell, place + 1) - _weight_before(rows, cell, place)
        rank = int64(ranks[place])
        pool.weights[rank] += weight
        pool.flags[rank] = pool.run_flags[rank >> 6] = 1


@rule
def _drain(pool: Pool, n_ranks: int) -> tuple[int, float]:
    """Lists the pooled rows. Returns their number, and the sum of their squared weights."""
    n_listed, total, squares = 0, 0, 0.0
    for first in range(0, (n_ranks >> 6) + 1, 64):
        runs = take_flags(shifted(pool.run_flags, first))
        while runs:
            start, runs = (first + lowest_bit(runs)) << 6, runs & (runs - 1)
            bits = take_flags(shifted(pool.flags, start))
            while bits:
                # Several at a time, set or not, since no processor can guess when they run out.
                for _ in range(_BITS_AT_A_TIME):
                    pool.ranks[n_listed] = start + lowest_bit(bits)
                    n_listed, bits = n_listed + (bits != 0), bits & (bits - 1)
    for index in range(n_listed):
        weight, pool.weights[pool.ranks[index]] = pool.weights[pool.ranks[index]], 0
        pool.totals[index + 1] = total = total + weight
        squares += float(weight) * weight
    return n_listed, squares


@rule
def _count_up_to(items: Pointer, low: int, high: int, limit: int) -> int:
    """How many of the ascending items are at most `limit`, given that it is from `low` to `high`."""
    while low < high:
        middle = (low + high) >> 1
        is_within = items[middle] <= limit
        low, high = middle + 1 if is_within else low, high if is_within else middle
    return low


@rule
def _weight_up_to(rows: Rows, pool: Pool, found: _Found, rank: int) -> int:
    """Of the ranks up to this one, which must be within each large cell's bounds."""
    weight = pool.totals[_count_up_to(pool.ranks, 0, found.n_listed, rank)]
    for index in range(found.n_large):
        cell = shifted(pool.cells, index * _CELL_FIELDS)
        cell[_MIDDLE] = _count_up_to(shifted(rows.ranks, cell[_START]), cell[_LOW], cell[_HIGH], rank)
        weight += _weight_before(rows, cell, cell[_MIDDLE])
    return weight


@rule
def _search(rows: Rows, pool: Pool, found: _Found, wanted: int) -> int:
    """The lowest rank with the weight `wanted` at or below it."""
    if not found.n_large:
        return int64(pool.ranks[_count_up_to(shifted(pool.totals, 1), 0, found.n_listed - 1, wanted - 1)])
    low, high, cells = 0, rows.n_ranks - 1, range(0, found.n_large * _CELL_FIELDS, _CELL_FIELDS)
    for cell in cells:
        pool.cells[cell + _LOW], pool.cells[cell + _HIGH] = 0, pool.cells[cell + _SIZE]
    while low < high:
        middle = (low + high) >> 1
        is_enough = _weight_up_to(rows, pool, found, middle) >= wanted
        low, high, bound = (low, middle, _HIGH) if is_enough else (middle + 1, high, _LOW)
        for cell in cells:
            pool.cells[cell + bound] = pool.cells[cell + _MIDDLE]
    return low


@rule
def _gather(rows: Rows, leaves: Pointer, n_trees: int, own_rank: int, pool: Pool) -> _Found:
    """Pools a row's small cells, less any rank of its own, and lists its large ones."""
    n_cells = n_large = total = 0
    # All cells are found before any is read, so that their cache misses overlap.
    for tree in range(n_trees):
        if leaves[tree] >= 0:
            words = shifted(rows.nodes, rows.node_starts[tree] + leaves[tree] * NODE_WORDS)
            cell, n_cells = shifted(pool.cells, n_cells * _CELL_FIELDS), n_cells + 1
            cell[_START], cell[_SIZE] = tree * rows.n_ranks + words[PAYLOAD], int64(words[LINK]) - LEAF
            prefetch(shifted(rows.ranks, cell[_START]))
    for index in range(n_cells):
        cell, large = shifted(pool.cells, index * _CELL_FIELDS), shifted(pool.cells, n_large * _CELL_FIELDS)
        if cell[_SIZE] <= LARGEST_POOLED:
            _pour(rows, cell, pool)
        else:
            large[_START], large[_SIZE], large[_LOW], large[_HIGH] = cell[_START], cell[_SIZE], 0, cell[_SIZE]
            n_large, total = n_large + 1, total + _weight_before(rows, cell, cell[_SIZE])
    if own_rank >= 0:
        pool.weights[own_rank] = 0
    n_listed, squares = _drain(pool, rows.n_ranks)
    total += pool.totals[n_listed]
    return _Found(n_listed, n_large, total, squares / total)


@entry_point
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
        found = _gather(rows, shifted(pointers(leaves), row * n_trees), n_trees, own_rank, pool)
        # A new value falls below the k-th of n with probability k / (n + 1), not k / n. So levels span the
        # weight of one more row, half at each end.
        span, overhang = found.total + found.typical, found.typical / 2
        for index, level in enumerate(levels):
            wanted = found.total if level == 1 else min(max(int64(level * span - overhang), 1), found.total)
            out[row, index] = rows.targets[_search(rows, pool, found, wanted)]
        if own_rank >= 0:
            below = _weight_up_to(rows, pool, found, own_rank - 1)
            out[row, 0] = (below + overhang) / (span - (_weight_up_to(rows, pool, found, own_rank) - below))
    return out
