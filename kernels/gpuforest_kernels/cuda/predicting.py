"""Sends rows down trees. The lanes of a warp take neighbouring rows through the same tree."""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, with_methods
from ..layout import NODE_WORDS
from ..shared.casts import int64
from ..shared.primitives import Pointer, optional, shifted, viewed
from ..shared.routing import Trees, Voting, find_leaf, tree_at
from .intrinsics import (
    BLOCK_THREADS,
    Kernel,
    atomic_add,
    count_threads,
    shared_memory,
    thread_number,
    viewed_as,
)
from .looping import long_strided, strided


class Block(NamedTuple):
    values: Pointer  # row-major
    n_rows: int
    n_columns: int
    n_shares: int  # threads to a row. Few rows need several, to fill the GPU


@with_methods
class RowTotals(NamedTuple):
    """In global memory, where other threads may add to them too."""

    first: Pointer

    def add(self, index: int, amount: int) -> None:
        atomic_add(self.first, index, amount)


@with_methods
class OwnTotals(NamedTuple):
    """In shared memory, a thread's own."""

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
    share, row = divmod(item, block.n_rows)
    for tree in strided(share, trees.n_trees, block.n_shares):
        if not _is_marked(in_bag, tree * block.n_rows + row):
            nodes, records = tree_at(trees, tree)
            leaf = find_leaf(nodes, records, values, stride, 0)
            voting.add_leaf(shifted(nodes, leaf * NODE_WORDS), records, values, stride, totals)


@Kernel
def add_votes(
    trees: Trees, voting: Voting, block: Block, in_bag: tuple[Pointer, ...], totals: Pointer
) -> None:
    """A thread owns a row's share of the trees, less those marked `in_bag`, and adds to `totals[row]`."""
    for item in long_strided(thread_number(), block.n_rows * block.n_shares, count_threads()):
        row = item % block.n_rows
        values, row_totals = (
            shifted(block.values, row * block.n_columns),
            shifted(totals, row * voting.n_totals),
        )
        _vote(trees, voting, block, optional(in_bag), item, values, 1, RowTotals(row_totals))


@Kernel
def add_votes_staged(
    trees: Trees, voting: Voting, block: Block, in_bag: tuple[Pointer, ...], totals: Pointer
) -> None:
    """The same, for rows and totals that fit in shared memory. There each thread has a bank to itself, where
    global memory would serve a warp's 32 rows one at a time."""
    own_totals = shifted(viewed(shared_memory(), int64), thread_number() % BLOCK_THREADS)
    after_totals = shifted(shared_memory(), voting.n_totals * BLOCK_THREADS * 8)
    own_values = shifted(viewed_as(after_totals, block.values), thread_number() % BLOCK_THREADS)
    for item in long_strided(thread_number(), block.n_rows * block.n_shares, count_threads()):
        row = item % block.n_rows
        for column in range(block.n_columns):
            own_values[column * BLOCK_THREADS] = block.values[row * block.n_columns + column]
        for index in range(voting.n_totals):
            own_totals[index * BLOCK_THREADS] = 0
        _vote(trees, voting, block, optional(in_bag), item, own_values, BLOCK_THREADS, OwnTotals(own_totals))
        for index in range(voting.n_totals):
            atomic_add(totals, row * voting.n_totals + index, own_totals[index * BLOCK_THREADS])


@Kernel
def find_leaves(trees: Trees, block: Block, leaves: Pointer) -> None:
    """A thread owns a row's share of the trees, and writes `leaves[row, tree]`."""
    for item in long_strided(thread_number(), block.n_rows * block.n_shares, count_threads()):
        share, row = divmod(item, block.n_rows)
        for tree in strided(share, trees.n_trees, block.n_shares):
            nodes, records = tree_at(trees, tree)
            values = shifted(block.values, row * block.n_columns)
            leaves[row * trees.n_trees + tree] = find_leaf(nodes, records, values, 1, 0)
