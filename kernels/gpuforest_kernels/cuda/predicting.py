"""Kernels that predict. The lanes of a warp take neighbouring rows through the same tree."""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, with_methods
from .._numba.gpu_launch import Kernel
from ..layout import NODE_WORDS
from ..shared.casts import int64
from ..shared.primitives import Pointer, optional, ptr_add, ptr_cast
from ..shared.routing import Trees, Voting, find_leaf, tree_at
from .intrinsics import BLOCK_THREADS, atomic_add, ptr_cast_like, shared_memory, thread_in_block
from .looping import strided, thread_items


class Block(NamedTuple):
    """Rows to predict."""

    values: Pointer  # row-major
    n_rows: int
    n_columns: int
    n_shares: int  # threads that share a row's trees; few rows need several, to fill the GPU


@with_methods
class _GlobalTotals(NamedTuple):
    """A row's vote totals in global memory, where other threads may add to them too."""

    first: Pointer

    def add(self, index: int, amount: int) -> None:
        atomic_add(self.first, index, amount)


@with_methods
class _SharedTotals(NamedTuple):
    """One thread's vote totals in shared memory, interleaved with those of the block's other threads."""

    first: Pointer

    def add(self, index: int, amount: int) -> None:
        self.first[index * BLOCK_THREADS] += amount


@device_function
def _is_marked(marks: Pointer, index: int) -> bool:
    if marks is None:
        return False
    return marks[index] != 0


@device_function
def _vote(
    trees: Trees,
    voting: Voting,
    block: Block,
    in_bag: Pointer,
    item: int,
    values: Pointer,
    stride: int,
    totals: Any,
) -> None:
    """Add to `totals` the votes of one share of the trees, for the row in `values[::stride]`."""
    share, row = divmod(item, block.n_rows)
    for tree in strided(share, trees.n_trees, block.n_shares):
        if not _is_marked(in_bag, tree * block.n_rows + row):
            nodes, records = tree_at(trees, tree)
            leaf = find_leaf(nodes, records, values, stride, 0)
            voting.add_leaf(ptr_add(nodes, leaf * NODE_WORDS), records, values, stride, totals)


@Kernel
def add_votes(
    trees: Trees, voting: Voting, block: Block, in_bag: tuple[Pointer, ...], totals: Pointer
) -> None:
    """Add the trees' votes to `totals[row]`, leaving out those that `in_bag[tree, row]` marks.

    A thread owns one row's share of the trees.
    """
    for item in thread_items(0, block.n_rows * block.n_shares):
        row = item % block.n_rows
        values = ptr_add(block.values, row * block.n_columns)
        row_totals = _GlobalTotals(ptr_add(totals, row * voting.n_totals))
        _vote(trees, voting, block, optional(in_bag), item, values, 1, row_totals)


@Kernel
def add_votes_staged(
    trees: Trees, voting: Voting, block: Block, in_bag: tuple[Pointer, ...], totals: Pointer
) -> None:
    """Add to `totals[row]` as `add_votes` does, for rows and totals that fit in shared memory.

    A thread owns one row's share of the trees, and a column of its block's shared memory:

        | int64 (totals, BLOCK_THREADS) | values (columns, BLOCK_THREADS) |

    There each lane has a bank to itself, whereas global memory would serve a warp's 32 rows one at a time.
    """
    own_totals = ptr_add(ptr_cast(shared_memory(), int64), thread_in_block())
    after_totals = ptr_add(shared_memory(), voting.n_totals * BLOCK_THREADS * 8)
    own_values = ptr_add(ptr_cast_like(after_totals, block.values), thread_in_block())
    for item in thread_items(0, block.n_rows * block.n_shares):
        row = item % block.n_rows
        for column in range(block.n_columns):
            own_values[column * BLOCK_THREADS] = block.values[row * block.n_columns + column]
        for index in range(voting.n_totals):
            own_totals[index * BLOCK_THREADS] = 0
        staged = _SharedTotals(own_totals)
        _vote(trees, voting, block, optional(in_bag), item, own_values, BLOCK_THREADS, staged)
        for index in range(voting.n_totals):
            atomic_add(totals, row * voting.n_totals + index, own_totals[index * BLOCK_THREADS])


@Kernel
def find_leaves(trees: Trees, block: Block, leaves: Pointer) -> None:
    """Write each row's leaf to `leaves[row, tree]`. A thread owns one row's share of the trees."""
    for item in thread_items(0, block.n_rows * block.n_shares):
        share, row = divmod(item, block.n_rows)
        for tree in strided(share, trees.n_trees, block.n_shares):
            nodes, records = tree_at(trees, tree)
            values = ptr_add(block.values, row * block.n_columns)
            leaves[row * trees.n_trees + tree] = find_leaf(nodes, records, values, 1, 0)
