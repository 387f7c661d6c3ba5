"""Sends rows down trees.

A group of rows advances a level at a time, in vectors, so that their cache misses overlap and no branch
depends on which way they go. What is rare, or too few to fill a vector, goes row by row.
"""

from typing import Any, NamedTuple

import numpy as np

from .._numba.compiling import device_function, with_methods
from ..layout import (
    FEATURE_MASK,
    KIND_SHIFT,
    LEVEL_BITS,
    LEVEL_MASK,
    LINK,
    NODE_WORDS,
    PAYLOAD,
    TEST,
    THRESHOLD,
)
from ..shared.casts import int64, uint32
from ..shared.primitives import Pointer, pointers, shifted, viewed
from ..shared.routing import Trees, Voting, find_leaf, has_bit, passes_threshold, tree_at
from .intrinsics import cpu_kernel, keep_alive, prefetch
from .simd import WIDTH, as_codes, as_thresholds, count, gather, load, ones, packed, places, store

_GROUP_ROWS = 256
_MIN_ROWS = 4
# Rows go through all trees in tiles that stay in cache, unless the trees are larger still.
_TILE_CELLS = 1 << 16
# Memory that is this small, and will mostly be read, is quicker to fetch in order beforehand.
_CACHED_NODES, _CACHED_COLUMNS = 1 << 16, 128
# Vectors hold offsets of 32 bits.
_LARGEST_OFFSET = 1 << 29


class Walks(NamedTuple):
    rows: Pointer  # int32, counted within the group
    nodes: Pointer


class Fetched(NamedTuple):
    """Each walk's node, and the value that it tests."""

    links: Pointer
    tests: Pointer
    payloads: Pointer
    cells: Pointer
    values: Pointer


@with_methods
class RowTotals(NamedTuple):
    first: Pointer

    def add(self, index: int, amount: int) -> None:
        self.first[index] += amount


@device_function
def _are_listed(records: Pointer, kinds: Any, payloads: Any, codes: Any, wanted: Any) -> Any:
    """`routing.is_listed` for masks and bits, in 32-bit words."""
    listed = (kinds == LEVEL_MASK) & (codes < 32) & has_bit(payloads, codes & 31)
    has_record = wanted & (kinds == LEVEL_BITS)
    if count(has_record):
        halves = viewed(records, uint32)
        inside = has_record & (codes >> 6 < gather(halves, payloads * 2, has_record))
        listed = listed | has_bit(gather(halves, payloads * 2 + 2 + (codes >> 5), inside), codes & 31)
    return listed


@device_function
def _warm(items: Pointer, n: int) -> None:
    for index in range(0, n, 16):
        prefetch(shifted(items, index))


@device_function
def _fetch(nodes: Pointer, values: Pointer, n_columns: int, walks: Walks, n: int, fetched: Fetched) -> None:
    """Plain loads. Gather instructions are slower on most processors, and overlap fewer misses."""
    for index in range(n):
        words = shifted(nodes, walks.nodes[index] * NODE_WORDS)
        fetched.links[index], fetched.tests[index], fetched.payloads[index] = (
            words[LINK],
            words[TEST],
            words[PAYLOAD],
        )
    for start in range(0, n, WIDTH):
        links, tests = load(shifted(fetched.links, start)), load(shifted(fetched.tests, start))
        features = tests & FEATURE_MASK & (0 - ones(links > 0))  # 0 at a leaf
        store(shifted(fetched.cells, start), load(shifted(walks.rows, start)) * n_columns + features)
    for index in range(n):
        fetched.values[index] = values[fetched.cells[index]]


@device_function
def _descend(
    nodes: Pointer,
    records: Pointer,
    values: Pointer,
    n_columns: int,
    walks: Walks,
    n: int,
    ends: Walks,
    fetched: Fetched,
) -> None:
    """Moves the walks to `ends`, each at a leaf or at a rare kind of split."""
    n_ended = 0
    while n:
        _fetch(nodes, values, n_columns, walks, n, fetched)
        n_going = 0
        for start in range(0, n, WIDTH):
            rows, at = load(shifted(walks.rows, start)), load(shifted(walks.nodes, start))
            links, tests = load(shifted(fetched.links, start)), load(shifted(fetched.tests, start))
            payloads, seen = load(shifted(fetched.payloads, start)), load(shifted(fetched.values, start))
            present, kinds = places() < n - start, tests >> KIND_SHIFT
            going = present & (links > 0) & (kinds <= LEVEL_BITS)
            left = (kinds == THRESHOLD) & passes_threshold(tests, as_thresholds(payloads, seen), seen)
            left = left | _are_listed(records, kinds, payloads, as_codes(seen), going)
            store(shifted(walks.rows, n_going), packed(rows, going))
            store(shifted(walks.nodes, n_going), packed(links + 1 - ones(left), going))
            store(shifted(ends.rows, n_ended), packed(rows, present ^ going))
            store(shifted(ends.nodes, n_ended), packed(at, present ^ going))
            n_going, n_ended = n_going + count(going), n_ended + count(present ^ going)
        n = n_going


@cpu_kernel
def walk_trees(
    trees: Trees,
    voting: Voting,
    values: np.ndarray,
    in_bag: np.ndarray,
    totals: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Adds to `totals[row]`, and writes `leaves[row, tree]`, leaving out where `in_bag[tree, row]`.

    Each of the three may be empty.
    """
    scratch, forest = np.zeros((8, _GROUP_ROWS + WIDTH), np.int32), pointers(trees)
    seen = np.zeros(_GROUP_ROWS, values.dtype)
    fetched = pointers(Fetched(scratch[4], scratch[5], scratch[6], scratch[7], seen))
    walks, ends = pointers(Walks(scratch[0], scratch[1])), pointers(Walks(scratch[2], scratch[3]))
    n_rows, n_columns = values.shape
    tile_rows = max(_TILE_CELLS // n_columns, forest.node_starts[1] // 4, _GROUP_ROWS)
    for tile in range(0, n_rows, tile_rows):
        for tree in range(trees.n_trees):
            nodes, records = tree_at(forest, tree)
            n_records = forest.record_starts[tree + 1] - forest.record_starts[tree]
            n_nodes = forest.node_starts[tree + 1] - forest.node_starts[tree]
            if n_nodes <= min(_CACHED_NODES, 16 * n_rows) and n_rows <= tile_rows:
                _warm(nodes, n_nodes * NODE_WORDS)
            fits = max(n_records, n_columns * _GROUP_ROWS) < _LARGEST_OFFSET
            for start in range(tile, min(tile + tile_rows, n_rows), _GROUP_ROWS):
                n = min(_GROUP_ROWS, tile + tile_rows - start, n_rows - start)
                for row in range(n):
                    walks.rows[row], walks.nodes[row] = row, 0
                if len(in_bag):
                    size, n = n, 0
                    for row in range(size):
                        walks.rows[n] = row
                        n += in_bag[tree, start + row] == 0
                group, reached = shifted(pointers(values), start * n_columns), walks
                if fits and n >= _MIN_ROWS:
                    if n_columns <= _CACHED_COLUMNS and min(n_rows, tile_rows) * n_columns > 2 * _TILE_CELLS:
                        _warm(group, n * n_columns)
                    _descend(nodes, records, group, n_columns, walks, n, ends, fetched)
                    reached = ends
                for index in range(n):
                    row = int64(reached.rows[index])
                    cells = shifted(group, row * n_columns)
                    leaf = find_leaf(nodes, records, cells, 1, int64(reached.nodes[index]))
                    if len(leaves):
                        leaves[start + row, tree] = leaf
                    if len(totals):
                        row_totals = RowTotals(shifted(pointers(totals), (start + row) * voting.n_totals))
                        voting.add_leaf(shifted(nodes, leaf * NODE_WORDS), records, cells, 1, row_totals)
    keep_alive((scratch, seen))
