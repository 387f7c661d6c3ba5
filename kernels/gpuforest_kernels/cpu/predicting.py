"""Sends rows down trees.

Many walks advance together, a level at a time, so that their cache misses overlap and no branch depends on
the data. A walk is a (tree, row) pair: many rows share a tree, and a lone row walks all trees at once.
"""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint32

from ..layout import FEATURE_MASK, KIND_SHIFT, LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared.compiling import rule, with_methods
from ..shared.primitives import Pointer, float32_from_bits, pointers, shifted
from ..shared.routing import Trees, Voting, add_leaf, goes_left, passes_threshold, tree_at
from .toolchain import entry_point

_WALKS = 512


@with_methods
class RowTotals(NamedTuple):
    first: Pointer

    def add(self, index: int, amount: int) -> None:
        self.first[index] += amount


@rule
def _walk(nodes: Pointer, records: Pointer, values: Pointer, n_columns: int, walks: Pointer, n: int) -> None:
    """Advances `walks`, each `node << 32 | row`, until all are at leaves. Their order changes."""
    done, n_done = shifted(walks, _WALKS), 0
    while n:
        n_active = 0
        for index in range(n):
            walk = walks[index]
            words, row = shifted(nodes, (walk >> 32) * NODE_WORDS), walk & 0xFFFFFFFF
            link = int64(words[LINK])
            is_split = link < LEAF
            test, payload = int64(words[TEST]) * is_split, int64(words[PAYLOAD])
            value = values[row * n_columns + (test & FEATURE_MASK)]
            left = passes_threshold(test, float32_from_bits(uint32(payload)), value)
            if test >> KIND_SHIFT:
                left = goes_left(test, payload, records, value)
            done[n_done], walks[n_active] = walk, (link + 1 - left) << 32 | row
            n_done, n_active = n_done + 1 - is_split, n_active + is_split
        n = n_active


@entry_point
def add_votes(
    trees: Trees, voting: Voting, values: np.ndarray, in_bag: np.ndarray, totals: np.ndarray
) -> None:
    """Adds to `totals[row]`. If `in_bag[tree, row]` has rows, it says which to leave out."""
    forest, scratch = pointers(trees), np.empty(2 * _WALKS + 1, np.int64)
    for tree in range(trees.n_trees):
        (nodes, records), walks = tree_at(forest, tree), pointers(scratch)
        for start in range(0, len(values), _WALKS):
            n = 0
            for row in range(start, min(start + _WALKS, len(values))):
                walks[n] = row
                n += len(in_bag) == 0 or in_bag[tree, row] == 0
            _walk(nodes, records, pointers(values), values.shape[1], walks, n)
            for index in range(n):
                walk = walks[_WALKS + index]
                words = shifted(nodes, (walk >> 32) * NODE_WORDS)
                row_totals = RowTotals(shifted(pointers(totals), (walk & 0xFFFFFFFF) * voting.n_totals))
                add_leaf(voting, words, records, row_totals)


@entry_point
def find_leaves(trees: Trees, values: np.ndarray, leaves: np.ndarray) -> None:
    """Writes `leaves[row, tree]`."""
    forest, scratch = pointers(trees), np.empty(2 * _WALKS + 1, np.int64)
    for tree in range(trees.n_trees):
        (nodes, records), walks = tree_at(forest, tree), pointers(scratch)
        for start in range(0, len(values), _WALKS):
            n = min(_WALKS, len(values) - start)
            for index in range(n):
                walks[index] = start + index
            _walk(nodes, records, pointers(values), values.shape[1], walks, n)
            for index in range(n):
                leaves[walks[_WALKS + index] & 0xFFFFFFFF, tree] = walks[_WALKS + index] >> 32
