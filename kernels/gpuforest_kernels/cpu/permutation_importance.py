"""Permutation importance on the CPU (see `shared.permutation_importance`).

Many rows advance together, one depth at a time, so that their cache misses overlap and no branch depends on
which way they go. Each row first follows its own path. Where a swapped column would leave that path, a detour
starts, and all detours are then followed to their leaves.
"""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function
from ..layout import LEAF, LINK, NODE_WORDS
from ..shared import permutation_importance as shared
from ..shared.casts import int64
from ..shared.permutation_importance import Case, Donors, LossTotals, RowBlock, Scoring
from ..shared.primitives import Pointer, pointers, ptr_add
from ..shared.routing import Trees, tree_at
from .intrinsics import cpu_kernel, keep_alive
from .predicting import RowTotals

_MAX_CASES = 128
_MAX_DETOURS = 1 << 20


class _Walks(NamedTuple):
    """Some out-of-bag rows of one tree, with their walks."""

    nodes: Pointer
    records: Pointer
    cases: Pointer  # _CASE_WORDS each
    detours: Pointer  # _DETOUR_WORDS each: walks that leave a row's path because of one column
    active: Pointer  # the cases, or the detours, that have not reached a leaf


# Fields of a case: the offsets of its values and its donor's, its row, its node, and the mask `parted`.
_OWN, _DONOR, _ROW, _NODE, _PARTED = range(5)
_CASE_WORDS = 5
# Fields of a detour: its case, the swapped column, and the node that it has reached.
_CASE, _COLUMN, _END = range(3)
_DETOUR_WORDS = 3


@device_function
def _case_at(walks: _Walks, rows: RowBlock, donors: Donors, index: int) -> Case:
    words = ptr_add(walks.cases, index * _CASE_WORDS)
    own, donor = ptr_add(rows.values, words[_OWN]), ptr_add(donors.values, words[_DONOR])
    return Case(walks.nodes, walks.records, own, donor, words[_ROW])


@device_function
def _follow_paths(walks: _Walks, rows: RowBlock, donors: Donors, n_active: int) -> int:
    """Take each case to its own leaf, and return the number of detours that start on the way."""
    n_detours = 0
    for index in range(n_active):
        walks.active[index] = index
    while n_active:
        n_here, n_active = n_active, 0
        for position in range(n_here):
            index = int64(walks.active[position])
            case, fields = _case_at(walks, rows, donors, index), ptr_add(walks.cases, index * _CASE_WORDS)
            node, parted = fields[_NODE], fields[_PARTED]
            words = ptr_add(walks.nodes, node * NODE_WORDS)
            column = shared.column_of(words)
            child = shared.child_for(words, walks.records, case.own[column])
            other = shared.child_for(words, walks.records, case.donor[column])
            diverges = int64(child != other)
            detour = ptr_add(walks.detours, n_detours * _DETOUR_WORDS)
            detour[_CASE], detour[_COLUMN], detour[_END] = index, column, other
            n_detours += diverges & shared.parts_first_at(case, rows.n_columns, column, node, parted)
            fields[_NODE], fields[_PARTED] = child, parted | diverges << (column & 63)
            walks.active[n_active] = index
            n_active += walks.nodes[child * NODE_WORDS + LINK] < LEAF
    return n_detours


@device_function
def _follow_detours(walks: _Walks, rows: RowBlock, donors: Donors, n_detours: int) -> None:
    """Take each detour to its leaf."""
    n_active = 0
    for index in range(n_detours):
        walks.active[n_active] = index
        n_active += walks.nodes[int64(walks.detours[index * _DETOUR_WORDS + _END]) * NODE_WORDS + LINK] < LEAF
    while n_active:
        n_here, n_active = n_active, 0
        for position in range(n_here):
            index = int64(walks.active[position])
            detour = ptr_add(walks.detours, index * _DETOUR_WORDS)
            case = _case_at(walks, rows, donors, detour[_CASE])
            words = ptr_add(walks.nodes, detour[_END] * NODE_WORDS)
            value = shared.value_in(case, detour[_COLUMN], shared.column_of(words))
            child = shared.child_for(words, walks.records, value)
            detour[_END], walks.active[n_active] = child, index
            n_active += walks.nodes[child * NODE_WORDS + LINK] < LEAF


@cpu_kernel
def shuffle_columns(
    trees: Trees,
    first_tree: int,
    stop_tree: int,
    block: RowBlock,
    donor_sample: Donors,
    method: Scoring,
    scratch: np.ndarray,
    by_tree: np.ndarray,
    by_batch: np.ndarray,
) -> None:
    """Add each column's rise in loss on a block of rows to `by_tree` and `by_batch`.

    One call owns the trees from `first_tree` up to `stop_tree`, and their rows of `by_tree`. It needs a
    `by_batch` and a `scratch` of its own.
    """
    rows, donors, scoring = pointers((block, donor_sample, method))
    totals = LossTotals(RowTotals(pointers(by_tree)), RowTotals(pointers(by_batch)))
    size = min(max(_MAX_DETOURS // rows.n_columns, 1), _MAX_CASES)
    capacity = size * rows.n_columns + 1
    memory = (
        np.empty(size * _CASE_WORDS, np.int64),
        np.empty(capacity * _DETOUR_WORDS, np.int32),
        np.empty(capacity, np.int32),
    )
    (cases, detours, active), losses, spare = pointers(memory), np.empty(size), pointers(scratch)
    for tree in range(first_tree, stop_tree):
        nodes, records = tree_at(pointers(trees), tree)
        walks = _Walks(nodes, records, cases, detours, active)
        in_bag, row = ptr_add(rows.in_bag, tree * rows.n_rows), 0
        while row < rows.n_rows:
            n_cases = 0
            while row < rows.n_rows and n_cases < size:
                cases[n_cases * _CASE_WORDS + _ROW] = row
                n_cases, row = n_cases + (in_bag[row] == 0), row + 1
            for index in range(n_cases):
                fields = ptr_add(cases, index * _CASE_WORDS)
                donor = shared.donor_of(rows, donors, tree, fields[_ROW])
                fields[_OWN], fields[_DONOR] = fields[_ROW] * rows.n_columns, donor
                fields[_NODE] = fields[_PARTED] = 0
            n_detours = _follow_paths(walks, rows, donors, n_cases if nodes[LINK] < LEAF else 0)
            _follow_detours(walks, rows, donors, n_detours)
            for index in range(n_cases):
                case, leaf = _case_at(walks, rows, donors, index), cases[index * _CASE_WORDS + _NODE]
                losses[index] = shared.add_own_leaf_loss(rows, scoring, totals, tree, case, leaf, spare)
            for index in range(n_detours):
                detour = ptr_add(detours, index * _DETOUR_WORDS)
                case, column = _case_at(walks, rows, donors, detour[_CASE]), int64(detour[_COLUMN])
                loss = shared.loss_at(rows, scoring, case, column, int64(detour[_END]), spare)
                shared.add_loss(rows, totals, tree, case.row, column, loss - losses[detour[_CASE]])
    keep_alive(memory)
