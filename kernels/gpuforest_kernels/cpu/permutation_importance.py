"""Permutation importance on the CPU. A group of rows advances a level at a time, so that their cache misses
overlap and no branch depends on which way they go."""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function
from ..layout import LEAF, LINK, NODE_WORDS
from ..shared.casts import int64
from ..shared.permutation_importance import (
    Case,
    Donors,
    LossTotals,
    RowBlock,
    Scoring,
    add_loss,
    add_own_leaf_loss,
    child_for,
    column_of,
    donor_of,
    loss_at,
    parts_first_at,
    value_in,
)
from ..shared.primitives import Pointer, pointers, shifted
from ..shared.routing import Trees, tree_at
from .intrinsics import cpu_kernel, keep_alive
from .predicting import RowTotals

_GROUP_ROWS = 128
_MAX_DETOURS = 1 << 20


class _Group(NamedTuple):
    """Out-of-bag rows of one tree."""

    nodes: Pointer
    records: Pointer
    cases: Pointer  # _CASE_WORDS each
    detours: Pointer  # _DETOUR_WORDS each: walks that leave a row's path because of one column
    going: Pointer  # the cases, or the detours, that have not reached a leaf


# The offsets of a case's values and of its donor's, its row, its node, and `parted`.
_OWN, _DONOR, _ROW, _NODE, _PARTED = range(5)
_CASE_WORDS = 5
_CASE, _COLUMN, _END = range(3)
_DETOUR_WORDS = 3


@device_function
def _case_at(group: _Group, rows: RowBlock, donors: Donors, index: int) -> Case:
    words = shifted(group.cases, index * _CASE_WORDS)
    own, donor = shifted(rows.values, words[_OWN]), shifted(donors.values, words[_DONOR])
    return Case(group.nodes, group.records, own, donor, words[_ROW])


@device_function
def _follow_paths(group: _Group, rows: RowBlock, donors: Donors, n_going: int) -> int:
    """Takes each case to its own leaf, and returns the number of detours that start on the way."""
    n_detours = 0
    for index in range(n_going):
        group.going[index] = index
    while n_going:
        n_here, n_going = n_going, 0
        for place in range(n_here):
            index = int64(group.going[place])
            case, state = _case_at(group, rows, donors, index), shifted(group.cases, index * _CASE_WORDS)
            node, parted = state[_NODE], state[_PARTED]
            words = shifted(group.nodes, node * NODE_WORDS)
            column = column_of(words)
            child = child_for(words, group.records, case.own[column])
            other = child_for(words, group.records, case.donor[column])
            parts = int64(child != other)
            detour = shifted(group.detours, n_detours * _DETOUR_WORDS)
            detour[_CASE], detour[_COLUMN], detour[_END] = index, column, other
            n_detours += parts & parts_first_at(case, rows.n_columns, column, node, parted)
            state[_NODE], state[_PARTED] = child, parted | parts << (column & 63)
            group.going[n_going] = index
            n_going += group.nodes[child * NODE_WORDS + LINK] < LEAF
    return n_detours


@device_function
def _follow_detours(group: _Group, rows: RowBlock, donors: Donors, n_detours: int) -> None:
    n_going = 0
    for index in range(n_detours):
        group.going[n_going] = index
        n_going += group.nodes[int64(group.detours[index * _DETOUR_WORDS + _END]) * NODE_WORDS + LINK] < LEAF
    while n_going:
        n_here, n_going = n_going, 0
        for place in range(n_here):
            index = int64(group.going[place])
            detour = shifted(group.detours, index * _DETOUR_WORDS)
            case, words = (
                _case_at(group, rows, donors, detour[_CASE]),
                shifted(group.nodes, detour[_END] * NODE_WORDS),
            )
            child = child_for(words, group.records, value_in(case, detour[_COLUMN], column_of(words)))
            detour[_END], group.going[n_going] = child, index
            n_going += group.nodes[child * NODE_WORDS + LINK] < LEAF


@cpu_kernel
def shuffle_columns(
    trees: Trees,
    first_tree: int,
    stop_tree: int,
    block: RowBlock,
    pool: Donors,
    method: Scoring,
    scratch: np.ndarray,
    by_tree: np.ndarray,
    by_batch: np.ndarray,
) -> None:
    """Adds to both tallies, for a run of the trees."""
    rows, donors, scoring = pointers(block), pointers(pool), pointers(method)
    pass_stats = LossTotals(RowTotals(pointers(by_tree)), RowTotals(pointers(by_batch)))
    size = min(max(_MAX_DETOURS // rows.n_columns, 1), _GROUP_ROWS)
    capacity = size * rows.n_columns + 1
    memory = (
        np.empty(size * _CASE_WORDS, np.int64),
        np.empty(capacity * _DETOUR_WORDS, np.int32),
        np.empty(capacity, np.int32),
    )
    (cases, detours, going), losses, spare = pointers(memory), np.empty(size), pointers(scratch)
    for tree in range(first_tree, stop_tree):
        nodes, records = tree_at(pointers(trees), tree)
        group, in_bag, row = (
            _Group(nodes, records, cases, detours, going),
            shifted(rows.in_bag, tree * rows.n_rows),
            0,
        )
        while row < rows.n_rows:
            n_cases = 0
            while row < rows.n_rows and n_cases < size:
                cases[n_cases * _CASE_WORDS + _ROW] = row
                n_cases, row = n_cases + (in_bag[row] == 0), row + 1
            for index in range(n_cases):
                state = shifted(cases, index * _CASE_WORDS)
                state[_OWN], state[_DONOR] = (
                    state[_ROW] * rows.n_columns,
                    donor_of(rows, donors, tree, state[_ROW]),
                )
                state[_NODE] = state[_PARTED] = 0
            n_detours = _follow_paths(group, rows, donors, n_cases if nodes[LINK] < LEAF else 0)
            _follow_detours(group, rows, donors, n_detours)
            for index in range(n_cases):
                case, leaf = _case_at(group, rows, donors, index), cases[index * _CASE_WORDS + _NODE]
                losses[index] = add_own_leaf_loss(rows, scoring, pass_stats, tree, case, leaf, spare)
            for index in range(n_detours):
                detour = shifted(detours, index * _DETOUR_WORDS)
                case, column = _case_at(group, rows, donors, detour[_CASE]), int64(detour[_COLUMN])
                loss = loss_at(rows, scoring, case, column, int64(detour[_END]), spare)
                add_loss(rows, pass_stats, tree, case.row, column, loss - losses[detour[_CASE]])
    keep_alive(memory)
