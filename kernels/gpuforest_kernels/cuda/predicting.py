"""Sends rows down trees. The lanes of a warp take neighbouring rows through the same tree."""

from typing import NamedTuple

from numpy import int64

from ..layout import FEATURE_MASK, LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared.compiling import rule, with_methods
from ..shared.primitives import Pointer, optional, shifted
from ..shared.routing import Trees, Voting, add_leaf, goes_left, tree_at
from .looping import long_strided
from .toolchain import Kernel, atomic_add, count_threads, thread_number


class Block(NamedTuple):
    values: Pointer  # row-major
    n_rows: int
    n_columns: int
    n_shares: int  # threads to a row. Few rows need several, to fill the GPU


@with_methods
class RowTotals(NamedTuple):
    first: Pointer

    def add(self, index: int, amount: int) -> None:
        atomic_add(self.first, index, amount)


@rule
def _find_leaf(nodes: Pointer, records: Pointer, row: Pointer) -> int:
    node = 0
    while True:
        words = shifted(nodes, node * NODE_WORDS)
        link, test, payload = int64(words[LINK]), int64(words[TEST]), int64(words[PAYLOAD])
        if link >= LEAF:
            return node
        node = link + 1 - goes_left(test, payload, records, row[test & FEATURE_MASK])


@rule
def _is_marked(marks: Pointer, index: int) -> bool:
    if marks is None:
        return False
    return marks[index] != 0


@Kernel
def add_votes(
    trees: Trees, voting: Voting, block: Block, in_bag: tuple[Pointer, ...], totals: Pointer
) -> None:
    """A thread owns a row's share of the trees, less those marked `in_bag`, and adds to `totals[row]`."""
    for item in long_strided(thread_number(), block.n_rows * block.n_shares, count_threads()):
        share, row = divmod(item, block.n_rows)
        for tree in range(share, trees.n_trees, block.n_shares):
            if not _is_marked(optional(in_bag), tree * block.n_rows + row):
                nodes, records = tree_at(trees, tree)
                leaf = _find_leaf(nodes, records, shifted(block.values, row * block.n_columns))
                row_totals = RowTotals(shifted(totals, row * voting.n_totals))
                add_leaf(voting, shifted(nodes, leaf * NODE_WORDS), records, row_totals)


@Kernel
def find_leaves(trees: Trees, block: Block, leaves: Pointer) -> None:
    """A thread owns a row's share of the trees, and writes `leaves[row, tree]`."""
    for item in long_strided(thread_number(), block.n_rows * block.n_shares, count_threads()):
        share, row = divmod(item, block.n_rows)
        for tree in range(share, trees.n_trees, block.n_shares):
            nodes, records = tree_at(trees, tree)
            leaves[row * trees.n_trees + tree] = _find_leaf(
                nodes, records, shifted(block.values, row * block.n_columns)
            )
