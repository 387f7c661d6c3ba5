"""Prediction on the CPU: sends rows down trees.

A batch of rows advances one depth at a time, in vectors, so that their cache misses overlap and no branch
depends on which way they go. Rare kinds of split, and batches too small to fill a vector, go row by row.
"""

from typing import Any, NamedTuple

import numpy as np

from .. import layout
from .._numba.compiling import device_function, with_methods
from ..layout import FEATURE_MASK, KIND_SHIFT, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared.casts import int64, uint32
from ..shared.primitives import Pointer, pointers, ptr_add, ptr_cast
from ..shared.routing import Trees, Voting, find_leaf, has_bit, passes_threshold, tree_at
from .intrinsics import cpu_kernel, keep_alive, prefetch, store
from .simd import WIDTH, as_codes, as_thresholds, count, gather, lane_indexes, load, ones, packed

_BATCH_ROWS = 256
_MIN_ROWS = 4
# Rows go through all trees in tiles that stay in cache, unless the trees are larger still.
_TILE_CELLS = 1 << 16
# Trees and rows up to these sizes are prefetched whole, in order, since most of them will be read.
_CACHED_NODES, _CACHED_COLUMNS = 1 << 16, 128
# Vectors hold offsets of 32 bits.
_MAX_OFFSET = 1 << 29


class _Walks(NamedTuple):
    """Rows on their way down a tree, and the node that each has reached."""

    rows: Pointer  # int32, counted within the batch
    nodes: Pointer


class _Fetched(NamedTuple):
    """The words of each walk's node, and the offset and value of the cell that the node tests."""

    links: Pointer
    tests: Pointer
    payloads: Pointer
    cells: Pointer
    values: Pointer


@with_methods
class RowTotals(NamedTuple):
    """One row's totals, to which votes are added."""

    first: Pointer

    def add(self, index: int, amount: int) -> None:
        self.first[index] += amount


@device_function
def _are_listed(records: Pointer, kinds: Any, payloads: Any, codes: Any, wanted: Any) -> Any:
    """Return `routing.is_listed` for a vector of LEVEL_MASK and LEVEL_BITS splits, using 32-bit words."""
    listed = (kinds == layout.LEVEL_MASK) & (codes < 32) & has_bit(payloads, codes & 31)
    has_record = wanted & (kinds == layout.LEVEL_BITS)
    if count(has_record):
        halves = ptr_cast(records, uint32)
        inside = has_record & (codes >> 6 < gather(halves, payloads * 2, has_record))
        listed = listed | has_bit(gather(halves, payloads * 2 + 2 + (codes >> 5), inside), codes & 31)
    return listed


@device_function
def _prefetch_all(items: Pointer, n: int) -> None:
    for index in range(0, n, 16):
        prefetch(ptr_add(items, index))


@device_function
def _fetch(nodes: Pointer, values: Pointer, n_columns: int, walks: _Walks, n: int, fetched: _Fetched) -> None:
    """Fill `fetched` with plain loads. Gathers are slower on most processors, and overlap fewer misses."""
    for index in range(n):
        words = ptr_add(nodes, walks.nodes[index] * NODE_WORDS)
        link, test, payload = words[LINK], words[TEST], words[PAYLOAD]
        fetched.links[index], fetched.tests[index], fetched.payloads[index] = link, test, payload
    for start in range(0, n, WIDTH):
        links, tests = load(ptr_add(fetched.links, start)), load(ptr_add(fetched.tests, start))
        features = tests & FEATURE_MASK & (0 - ones(links > 0))  # 0 at a leaf
        store(ptr_add(fetched.cells, start), load(ptr_add(walks.rows, start)) * n_columns + features)
    for index in range(n):
        fetched.values[index] = values[fetched.cells[index]]


@device_function
def _descend(
    nodes: Pointer,
    records: Pointer,
    values: Pointer,
    n_columns: int,
    walks: _Walks,
    n: int,
    ends: _Walks,
    fetched: _Fetched,
) -> None:
    """Advance `n` walks until each is at a leaf or at a rare kind of split, and write them to `ends`."""
    n_ended = 0
    while n:
        _fetch(nodes, values, n_columns, walks, n, fetched)
        n_active = 0
        for start in range(0, n, WIDTH):
            rows, at = load(ptr_add(walks.rows, start)), load(ptr_add(walks.nodes, start))
            links, tests = load(ptr_add(fetched.links, start)), load(ptr_add(fetched.tests, start))
            payloads, tested = load(ptr_add(fetched.payloads, start)), load(ptr_add(fetched.values, start))
            present, kinds = lane_indexes() < n - start, tests >> KIND_SHIFT
            active = present & (links > 0) & (kinds <= layout.LEVEL_BITS)
            thresholds = as_thresholds(payloads, tested)
            left = (kinds == layout.THRESHOLD) & passes_threshold(tests, thresholds, tested)
            left = left | _are_listed(records, kinds, payloads, as_codes(tested), active)
            store(ptr_add(walks.rows, n_active), packed(rows, active))
            store(ptr_add(walks.nodes, n_active), packed(links + 1 - ones(left), active))
            store(ptr_add(ends.rows, n_ended), packed(rows, present ^ active))
            store(ptr_add(ends.nodes, n_ended), packed(at, present ^ active))
            n_active, n_ended = n_active + count(active), n_ended + count(present ^ active)
        n = n_active


@cpu_kernel
def walk_trees(
    trees: Trees,
    voting: Voting,
    values: np.ndarray,
    in_bag: np.ndarray,
    totals: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Send the rows of `values` down all trees, adding to `totals[row]` and writing `leaves[row, tree]`.

    One call owns all these rows. A tree skips a row where `in_bag[tree, row]` is set. Any of `in_bag`,
    `totals` and `leaves` may be empty, and is then ignored.
    """
    scratch, forest = np.zeros((8, _BATCH_ROWS + WIDTH), np.int32), pointers(trees)
    tested = np.zeros(_BATCH_ROWS, values.dtype)
    fetched = pointers(_Fetched(scratch[4], scratch[5], scratch[6], scratch[7], tested))
    walks, ends = pointers(_Walks(scratch[0], scratch[1])), pointers(_Walks(scratch[2], scratch[3]))
    n_rows, n_columns = values.shape
    tile_rows = max(_TILE_CELLS // n_columns, forest.node_starts[1] // 4, _BATCH_ROWS)
    for tile in range(0, n_rows, tile_rows):
        for tree in range(trees.n_trees):
            nodes, records = tree_at(forest, tree)
            n_records = forest.record_starts[tree + 1] - forest.record_starts[tree]
            n_nodes = forest.node_starts[tree + 1] - forest.node_starts[tree]
            if n_nodes <= min(_CACHED_NODES, 16 * n_rows) and n_rows <= tile_rows:
                _prefetch_all(nodes, n_nodes * NODE_WORDS)
            fits = max(n_records, n_columns * _BATCH_ROWS) < _MAX_OFFSET
            for start in range(tile, min(tile + tile_rows, n_rows), _BATCH_ROWS):
                n = min(_BATCH_ROWS, tile + tile_rows - start, n_rows - start)
                for row in range(n):
                    walks.rows[row], walks.nodes[row] = row, 0
                if len(in_bag):
                    size, n = n, 0
                    for row in range(size):
                        walks.rows[n] = row
                        n += in_bag[tree, start + row] == 0
                batch, reached = ptr_add(pointers(values), start * n_columns), walks
                if fits and n >= _MIN_ROWS:
                    if n_columns <= _CACHED_COLUMNS and min(n_rows, tile_rows) * n_columns > 2 * _TILE_CELLS:
                        _prefetch_all(batch, n * n_columns)
                    _descend(nodes, records, batch, n_columns, walks, n, ends, fetched)
                    reached = ends
                for index in range(n):
                    row = int64(reached.rows[index])
                    cells = ptr_add(batch, row * n_columns)
                    leaf = find_leaf(nodes, records, cells, 1, int64(reached.nodes[index]))
                    if len(leaves):
                        leaves[start + row, tree] = leaf
                    if len(totals):
                        row_totals = RowTotals(ptr_add(pointers(totals), (start + row) * voting.n_totals))
                        voting.add_leaf(ptr_add(nodes, leaf * NODE_WORDS), records, cells, 1, row_totals)
    keep_alive((scratch, tested))
