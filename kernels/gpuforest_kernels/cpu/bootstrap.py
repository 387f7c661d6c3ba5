"""Draws a tree's rows."""

import numpy as np

from ..shared.compiling import rule
from ..shared.job import Job, make_entry, most_draws
from ..shared.primitives import pointers
from ..shared.rng import BAG_BLOCK, Bagging, count_blocks, drawn_block, drawn_row, draws_without_bootstrap
from .toolchain import entry_point


@entry_point
def count_block_draws(bagging: Bagging, tree: int) -> np.ndarray:
    block_draws = np.zeros(count_blocks(bagging.n_rows), np.int64)
    rules = pointers(bagging)
    if len(block_draws) == 1:
        block_draws[0] = bagging.n_draws
    else:
        for draw in range(bagging.n_draws):
            block_draws[np.uint64(drawn_block(rules, tree, draw))] += 1
    return block_draws


@rule
def _count_row_draws(bagging: Bagging, tree: int, block: int, n_draws: int, row_draws: np.ndarray) -> int:
    first_row = block * BAG_BLOCK
    n_rows = min(BAG_BLOCK, bagging.n_rows - first_row)
    for place in range(n_rows):
        row_draws[place] = 0 if bagging.n_draws else draws_without_bootstrap(bagging, first_row + place)
    for draw in range(n_draws):
        row_draws[drawn_row(bagging, tree, block, draw)] += 1
    return n_rows


@entry_point
def fill_bag(job: Job, bagging: Bagging, tree: int, block_draws: np.ndarray, entries: np.ndarray) -> int:
    """Writes the tree's entries, and returns their number; or -1 if a row's draws do not fit an entry."""
    scratch = np.empty(BAG_BLOCK, np.int64)
    job, out, n_entries, most = pointers(job), pointers(entries), 0, 0
    for block in range(len(block_draws)):
        row_draws = pointers(scratch)
        for place in range(_count_row_draws(pointers(bagging), tree, block, block_draws[block], row_draws)):
            out[n_entries] = make_entry(job, block * BAG_BLOCK + place, row_draws[place])
            n_entries += row_draws[place] > 0
            most = max(most, row_draws[place])
    return n_entries if most <= most_draws(job) else -1


@entry_point
def mark_in_bag(bagging: Bagging, block_draws: np.ndarray, first_block: int, in_bag: np.ndarray) -> None:
    """Sets `in_bag[tree, row]`, for the rows from the start of `first_block`. It must come in as zeros."""
    rules = pointers(bagging)
    for tree in range(len(in_bag)):
        for offset in range(count_blocks(in_bag.shape[1])):
            block = first_block + offset
            for draw in range(block_draws[tree, block]):
                in_bag[tree, offset * BAG_BLOCK + drawn_row(rules, tree, block, draw)] = 1
