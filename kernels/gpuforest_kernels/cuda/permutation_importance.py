"""The kernel of out-of-bag permutation importance. `shared.permutation_importance` has the method."""

from typing import NamedTuple

from .._numba.compiling import device_function, with_methods
from .._numba.gpu_launch import Kernel
from ..layout import LEAF, NODE_WORDS
from ..shared import permutation_importance as shared
from ..shared.permutation_importance import Case, Donors, LossTotals, RowBlock, Scoring, child_for
from ..shared.primitives import Pointer, ptr_add
from ..shared.routing import Trees, find_leaf, tree_at
from .intrinsics import LANES, atomic_add_float, lane_number, thread_number, warp_number
from .looping import long_strided

# The rows of one work item: enough that the lanes of a warp find about equally many out of bag.
RUN_ROWS = 32 * LANES


@with_methods
class _Sums(NamedTuple):
    """An array of float64 that many threads add to."""

    first: Pointer

    def add(self, index: int, amount: float) -> None:
        atomic_add_float(ptr_add(self.first, index), amount)


@device_function
def _permute_row(
    rows: RowBlock, scoring: Scoring, totals: LossTotals, tree: int, case: Case, scratch: Pointer
) -> None:
    """Add one row's change in loss, for each column whose donor value sends it off its path in the tree."""
    leaf = find_leaf(case.nodes, case.records, case.own, 1, 0)
    own_loss, node, diverted = (
        shared.add_own_leaf_loss(rows, scoring, totals, tree, case, leaf, scratch),
        0,
        0,
    )
    while node != leaf:
        words = ptr_add(case.nodes, node * NODE_WORDS)
        column = shared.column_of(words)
        child = child_for(words, case.records, case.own[column])
        other = child_for(words, case.records, case.donor[column])
        if child != other and shared.parts_first_at(case, rows.n_columns, column, node, diverted):
            diverted |= 1 << (column & 63)
            other_leaf = shared.walk_swapped(case, column, other, LEAF)
            loss = shared.loss_at(rows, scoring, case, column, other_leaf, scratch)
            shared.add_loss(rows, totals, tree, case.row, column, loss - own_loss)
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
    """Add to `by_tree` and `by_batch` the change in loss when each column is permuted.

    A warp owns RUN_ROWS rows in one tree, and a thread one out-of-bag row at a time and `scratch_each` items
    of `scratch`. Neighbouring warps take different trees, so that they seldom add to the same address.
    """
    totals = LossTotals(_Sums(by_tree), _Sums(by_batch))
    own_scratch = ptr_add(scratch, thread_number() * scratch_each)
    n_items = (rows.n_rows + RUN_ROWS - 1) // RUN_ROWS * trees.n_trees if warp_number() < n_warps else 0
    for item in long_strided(warp_number(), n_items, n_warps):
        run, tree = divmod(item, trees.n_trees)
        (nodes, records), in_bag = tree_at(trees, tree), ptr_add(rows.in_bag, tree * rows.n_rows)
        row, stop = run * RUN_ROWS + lane_number(), min((run + 1) * RUN_ROWS, rows.n_rows)
        while True:
            while row < stop and in_bag[row]:
                row += LANES
            if row >= stop:
                break
            own = ptr_add(rows.values, row * rows.n_columns)
            donor = ptr_add(donors.values, shared.donor_of(rows, donors, tree, row))
            _permute_row(rows, scoring, totals, tree, Case(nodes, records, own, donor, row), own_scratch)
            row += LANES
