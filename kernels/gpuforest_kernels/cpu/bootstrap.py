"""Draws a tree's rows."""

import numpy as np

from .._numba.compiling import rule
from ..shared.casts import int64
from ..shared.params import Job, balancing_weight, draws_of, label_of, make_entry, most_draws
from ..shared.primitives import Pointer, optional, pointers, shifted
from ..shared.rng import BAG_BLOCK, Bagging, count_blocks, drawn_block, drawn_row, own_draws
from .intrinsics import entry_point

_DRAWS_TOGETHER = 256
# The length of `row_draws`.
DRAW_ROOM = BAG_BLOCK + _DRAWS_TOGETHER


@rule
def _count_block_draws(bagging: Bagging, tree: int, block_draws: Pointer) -> None:
    n_blocks = count_blocks(bagging.n_rows)
    for block in range(n_blocks):
        block_draws[block] = bagging.n_draws if n_blocks == 1 else 0
    for draw in range(bagging.n_draws if n_blocks > 1 else 0):
        block_draws[drawn_block(bagging, tree, draw)] += 1


@entry_point
def count_block_draws(bagging: Bagging, tree: int, block_draws: np.ndarray) -> None:
    _count_block_draws(pointers(bagging), tree, pointers(block_draws))


@rule
def _balance_classes(weights: Pointer, job: Job, entries: Pointer, n_entries: int) -> None:
    if weights is None:
        return
    if job.weighs_classes:
        for label in range(job.n_classes):
            weights[label] = 0
        for index in range(n_entries):
            weights[label_of(job, entries[index])] += draws_of(job, entries[index])
        for label in range(job.n_classes):
            weights[label] = balancing_weight(job, weights[label])


@rule
def draw_block(bagging: Bagging, tree: int, block: int, n_draws: int, row_draws: Pointer) -> int:
    """Writes the draws of each of the block's rows, and returns their number."""
    first_row = block * BAG_BLOCK
    n_rows = min(BAG_BLOCK, bagging.n_rows - first_row)
    for place in range(n_rows):
        row_draws[place] = 0 if bagging.n_draws else own_draws(bagging, tree, first_row + place)
    # Apart from the counting, the hashes are worked out in vectors.
    drawn = shifted(row_draws, BAG_BLOCK)
    for first in range(0, n_draws, _DRAWS_TOGETHER):
        n = min(_DRAWS_TOGETHER, n_draws - first)
        for index in range(n):
            drawn[index] = drawn_row(bagging, tree, block, first + index)
        for index in range(n):
            row_draws[drawn[index]] += 1
    return n_rows


@rule
def append_entries(
    job: Job, row_draws: Pointer, first_row: int, n_rows: int, out: Pointer
) -> tuple[int, int]:
    """Returns the number of rows that were drawn, and every bit that their draws have."""
    n_entries = most = 0
    for place in range(n_rows):
        draws = int64(row_draws[place])
        out[n_entries] = make_entry(job, first_row + place, draws)
        n_entries, most = n_entries + (draws > 0), most | draws
    return n_entries, most


@rule
def fill_bag(
    job: Job, bagging: Bagging, tree: int, block_draws: Pointer, row_draws: Pointer, entries: Pointer
) -> int:
    """Writes the tree's entries, and returns their number; or -1 if a row's draws do not fit an entry."""
    n_entries = most = 0
    _count_block_draws(bagging, tree, block_draws)
    for block in range(count_blocks(bagging.n_rows)):
        n_rows = draw_block(bagging, tree, block, block_draws[block], row_draws)
        n_new, bits = append_entries(job, row_draws, block * BAG_BLOCK, n_rows, shifted(entries, n_entries))
        n_entries, most = n_entries + n_new, most | bits
    if most > most_draws(job):
        return -1
    _balance_classes(optional(job.weights), job, entries, n_entries)
    return n_entries


@entry_point
def mark_in_bag(
    bagging: Bagging, first_tree: int, block_draws: np.ndarray, first_block: int, in_bag: np.ndarray
) -> None:
    """Sets `in_bag[tree, row]`, for the rows from the start of `first_block`. It must come in as zeros."""
    rules = pointers(bagging)
    for tree in range(len(in_bag)):
        for row in range(0 if rules.n_draws else in_bag.shape[1]):
            in_bag[tree, row] = own_draws(rules, first_tree + tree, first_block * BAG_BLOCK + row) > 0
        for offset in range(count_blocks(in_bag.shape[1])):
            block = first_block + offset
            for draw in range(block_draws[tree, block]):
                in_bag[tree, offset * BAG_BLOCK + drawn_row(rules, first_tree + tree, block, draw)] = 1
