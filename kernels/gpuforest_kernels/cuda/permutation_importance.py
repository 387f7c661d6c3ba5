"""Permutation importance on a GPU. The lanes of a warp take neighbouring rows through the same tree."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from .._numba.compiling import device_function, with_methods
from ..layout import LEAF, NODE_WORDS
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
    walk_swapped,
)
from ..shared.primitives import Pointer, shifted
from ..shared.routing import Trees, find_leaf, tree_at
from .intrinsics import LANES, Kernel, intrinsic, lane_number, thread_number, warp_number
from .looping import long_strided

# Enough that the lanes of a warp find about equally many out-of-bag rows.
RUN_ROWS = 32 * LANES


@intrinsic
def _add_atomically(_: Any, pointer: Any, amount: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        given = builder.ptrtoint(arguments[0], ir.IntType(64)), arguments[1]
        signature = ir.FunctionType(ir.DoubleType(), [argument.type for argument in given])
        return builder.asm(signature, "atom.add.f64 $0, [$1], $2;", "=d,l,d", given, side_effect=True)

    return types.float64(pointer, types.float64), generate


@with_methods
class _Sums(NamedTuple):
    first: Pointer

    def add(self, index: int, amount: float) -> None:
        _add_atomically(shifted(self.first, index), amount)


@device_function
def _shuffle_row(
    rows: RowBlock, scoring: Scoring, pass_stats: LossTotals, tree: int, case: Case, scratch: Pointer
) -> None:
    leaf = find_leaf(case.nodes, case.records, case.own, 1, 0)
    own_loss, node, parted = add_own_leaf_loss(rows, scoring, pass_stats, tree, case, leaf, scratch), 0, 0
    while node != leaf:
        words = shifted(case.nodes, node * NODE_WORDS)
        column = column_of(words)
        child = child_for(words, case.records, case.own[column])
        other = child_for(words, case.records, case.donor[column])
        if child != other and parts_first_at(case, rows.n_columns, column, node, parted):
            parted |= 1 << (column & 63)
            loss = loss_at(rows, scoring, case, column, walk_swapped(case, column, other, LEAF), scratch)
            add_loss(rows, pass_stats, tree, case.row, column, loss - own_loss)
        node = child


@Kernel
def shuffle_columns(
    trees: Trees,
    rows: RowBlock,
    donors: Donors,
    scoring: Scoring,
    scratch: Pointer,
    scratch_each: int,
    n_warps: int,
    by_tree: Pointer,
    by_batch: Pointer,
) -> None:
    """A warp owns a run of rows in one tree, and a thread its share of `scratch`. They add to both tallies.

    Neighbouring warps take different trees, so that they seldom add to the same address.
    """
    pass_stats, own_scratch = (
        LossTotals(_Sums(by_tree), _Sums(by_batch)),
        shifted(scratch, thread_number() * scratch_each),
    )
    n_items = (rows.n_rows + RUN_ROWS - 1) // RUN_ROWS * trees.n_trees if warp_number() < n_warps else 0
    for item in long_strided(warp_number(), n_items, n_warps):
        run, tree = divmod(item, trees.n_trees)
        (nodes, records), in_bag = tree_at(trees, tree), shifted(rows.in_bag, tree * rows.n_rows)
        row, stop = run * RUN_ROWS + lane_number(), min((run + 1) * RUN_ROWS, rows.n_rows)
        while True:
            while row < stop and in_bag[row]:
                row += LANES
            if row >= stop:
                break
            own = shifted(rows.values, row * rows.n_columns)
            case = Case(nodes, records, own, shifted(donors.values, donor_of(rows, donors, tree, row)), row)
            _shuffle_row(rows, scoring, pass_stats, tree, case, own_scratch)
            row += LANES
