"""Sends rows down trees.

Many rows advance together, a level at a time, so that their cache misses overlap and no branch depends on
which way they go. A walk is `node << 32 | row`, with the row counted within its group.
"""

from typing import NamedTuple

import numpy as np
from numpy import int32, int64, uint32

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
from ..shared.compiling import rule, with_methods
from ..shared.primitives import Pointer, float32_from_bits, pointers, shifted
from ..shared.routing import Trees, Voting, add_leaf, goes_left, has_bit, in_bits, passes_threshold, tree_at
from .toolchain import as_code, entry_point, keep_alive, select

_GROUP_ROWS = 256
# Rows go through all trees in tiles that stay in cache, unless the trees are larger still.
_TILE_CELLS = 1 << 16


class Group(NamedTuple):
    values: Pointer  # row-major
    n_columns: int
    walks: Pointer
    ends: Pointer  # each row's last node
    no_record: Pointer  # zeros


@with_methods
class RowTotals(NamedTuple):
    first: Pointer

    def add(self, index: int, amount: int) -> None:
        self.first[index] += amount


@rule
def _advance_plain(nodes: Pointer, records: Pointer, group: Group, n: int) -> tuple[int, int]:
    """Quickest if nearly all tests are thresholds on values that are there. Counts the others."""
    n_active = n_odd = 0
    for index in range(n):
        row, node = group.walks[index] & 0xFFFFFFFF, group.walks[index] >> 32
        words = shifted(nodes, node * NODE_WORDS)
        link = int64(int32(words[LINK]))
        at_leaf = link >> 63
        test = int64(words[TEST]) & ~at_leaf
        value = group.values[row * group.n_columns + (test & FEATURE_MASK)]
        right = value > float32_from_bits(words[PAYLOAD])
        if test >> KIND_SHIFT or value != value:
            right, n_odd = (
                not at_leaf and not goes_left(test, int64(words[PAYLOAD]), records, value),
                n_odd + 1,
            )
        group.ends[row], group.walks[n_active] = node, (link + right) << 32 | row
        n_active += 1 + at_leaf
    return n_active, n_odd


@rule
def _advance_mixed(nodes: Pointer, records: Pointer, group: Group, n: int) -> int:
    """Works out both a threshold's answer and a set's, and picks one."""
    n_active = 0
    for index in range(n):
        row, node = group.walks[index] & 0xFFFFFFFF, group.walks[index] >> 32
        words = shifted(nodes, node * NODE_WORDS)
        link = int64(int32(words[LINK]))
        at_leaf = link >> 63
        test, payload = int64(words[TEST]) & ~at_leaf, int64(words[PAYLOAD])
        value, kind = group.values[row * group.n_columns + (test & FEATURE_MASK)], test >> KIND_SHIFT
        code = as_code(value)
        record = select(kind == LEVEL_BITS, shifted(records, payload), group.no_record)
        listed = select(kind == LEVEL_MASK, has_bit(payload, min(code, 32)), in_bits(record, code))
        left = select(
            kind == THRESHOLD, passes_threshold(test, float32_from_bits(uint32(payload)), value), listed
        )
        if kind > LEVEL_BITS:
            left = goes_left(test, payload, records, value)
        group.ends[row], group.walks[n_active] = node, (link + 1 - left) << 32 | row
        n_active += 1 + at_leaf
    return n_active


@entry_point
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
    scratch, no_record = np.empty((2, _GROUP_ROWS), np.int64), np.zeros(1, np.int64)
    walks, ends, forest = pointers(scratch[0]), pointers(scratch[1]), pointers(trees)
    n_rows, n_columns = values.shape
    tile_rows = max(_TILE_CELLS // n_columns, len(trees.nodes) // trees.n_trees, _GROUP_ROWS)
    n_steps = n_odd = 0
    for tile in range(0, n_rows, tile_rows):
        for tree in range(trees.n_trees):
            nodes, records = tree_at(forest, tree)
            for start in range(tile, min(tile + tile_rows, n_rows), _GROUP_ROWS):
                group = Group(
                    shifted(pointers(values), start * n_columns), n_columns, walks, ends, pointers(no_record)
                )
                size, n = min(_GROUP_ROWS, tile + tile_rows - start, n_rows - start), 0
                for row in range(size):
                    walks[n], ends[row] = row, -1
                    n += len(in_bag) == 0 or in_bag[tree, start + row] == 0
                while n:
                    if n_odd * 24 > n_steps + 1024:
                        n = _advance_mixed(nodes, records, group, n)
                    else:
                        n_steps += n
                        n, more_odd = _advance_plain(nodes, records, group, n)
                        n_odd += more_odd
                for row in range(size if len(leaves) else 0):
                    leaves[start + row, tree] = ends[row]
                for row in range(size if len(totals) else 0):
                    if ends[row] >= 0:
                        row_totals = RowTotals(shifted(pointers(totals), (start + row) * voting.n_totals))
                        add_leaf(voting, shifted(nodes, ends[row] * NODE_WORDS), records, row_totals)
    keep_alive((scratch, no_record))
