"""Draws bootstrap samples on the CPU, a block of rows at a time (see `shared.rng.BootstrapSampler`)."""

import numpy as np

from .._numba.compiling import device_function
from ..shared.casts import int64
from ..shared.params import KernelParams, balancing_weight, draws_of, label_of, make_entry, max_draws
from ..shared.primitives import Pointer, optional, pointers, ptr_add
from ..shared.rng import (
    SAMPLE_BLOCK,
    BootstrapSampler,
    count_blocks,
    drawn_block,
    drawn_row,
    independent_draws,
)
from .intrinsics import cpu_kernel

_DRAW_BATCH = 256
# The length of `row_draws`: a count for each row of a block, and then scratch for the draws in progress.
DRAW_CAPACITY = SAMPLE_BLOCK + _DRAW_BATCH


@device_function
def _count_block_draws(sampler: BootstrapSampler, tree: int, block_draws: Pointer) -> None:
    n_blocks = count_blocks(sampler.n_rows)
    for block in range(n_blocks):
        block_draws[block] = sampler.n_draws if n_blocks == 1 else 0
    for draw in range(sampler.n_draws if n_blocks > 1 else 0):
        block_draws[drawn_block(sampler, tree, draw)] += 1


@cpu_kernel
def count_block_draws(sampler: BootstrapSampler, tree: int, block_draws: np.ndarray) -> None:
    """Write to `block_draws` how many of one tree's draws fall in each block of rows."""
    _count_block_draws(pointers(sampler), tree, pointers(block_draws))


@device_function
def _balance_classes(weights: Pointer, params: KernelParams, entries: Pointer, n_entries: int) -> None:
    """With `weighs_classes`, write the class weights that balance this sample to `weights`."""
    if weights is None:
        return
    if params.weighs_classes:
        for label in range(params.n_classes):
            weights[label] = 0
        for index in range(n_entries):
            weights[label_of(params, entries[index])] += draws_of(params, entries[index])
        for label in range(params.n_classes):
            weights[label] = balancing_weight(params, weights[label])


@device_function
def draw_block(sampler: BootstrapSampler, tree: int, block: int, n_draws: int, row_draws: Pointer) -> int:
    """Write to `row_draws` how often each row of a block is drawn, and return its number of rows."""
    first_row = block * SAMPLE_BLOCK
    n_rows = min(SAMPLE_BLOCK, sampler.n_rows - first_row)
    for row in range(n_rows):
        row_draws[row] = 0 if sampler.n_draws else independent_draws(sampler, tree, first_row + row)
    # Hashing has a loop of its own, apart from counting, so that it is vectorized.
    drawn = ptr_add(row_draws, SAMPLE_BLOCK)
    for first in range(0, n_draws, _DRAW_BATCH):
        n = min(_DRAW_BATCH, n_draws - first)
        for index in range(n):
            drawn[index] = drawn_row(sampler, tree, block, first + index)
        for index in range(n):
            row_draws[drawn[index]] += 1
    return n_rows


@device_function
def append_entries(
    params: KernelParams, row_draws: Pointer, first_row: int, n_rows: int, out: Pointer
) -> tuple[int, int]:
    """Write an entry to `out` for each row that was drawn. Return their number, and the OR of their draws."""
    n_entries = draw_bits = 0
    for row in range(n_rows):
        draws = int64(row_draws[row])
        out[n_entries] = make_entry(params, first_row + row, draws)
        n_entries, draw_bits = n_entries + (draws > 0), draw_bits | draws
    return n_entries, draw_bits


@device_function
def draw_sample(
    params: KernelParams,
    sampler: BootstrapSampler,
    tree: int,
    block_draws: Pointer,
    row_draws: Pointer,
    entries: Pointer,
) -> int:
    """Write a tree's entries and return their number, or -1 if a row's draws do not fit in an entry."""
    n_entries = draw_bits = 0
    _count_block_draws(sampler, tree, block_draws)
    for block in range(count_blocks(sampler.n_rows)):
        n_rows = draw_block(sampler, tree, block, block_draws[block], row_draws)
        out = ptr_add(entries, n_entries)
        n_new, bits = append_entries(params, row_draws, block * SAMPLE_BLOCK, n_rows, out)
        n_entries, draw_bits = n_entries + n_new, draw_bits | bits
    if draw_bits > max_draws(params):
        return -1
    _balance_classes(optional(params.weights), params, entries, n_entries)
    return n_entries


@cpu_kernel
def mark_in_bag(
    sampler: BootstrapSampler, first_tree: int, block_draws: np.ndarray, first_block: int, in_bag: np.ndarray
) -> None:
    """Set `in_bag[tree, row]` where the tree drew the row. One call owns all of `in_bag`, given as zeros.

    Its trees count from `first_tree`, and its rows from the start of `first_block`.
    """
    source = pointers(sampler)
    for tree in range(len(in_bag)):
        for row in range(0 if source.n_draws else in_bag.shape[1]):
            in_bag[tree, row] = (
                independent_draws(source, first_tree + tree, first_block * SAMPLE_BLOCK + row) > 0
            )
        for offset in range(count_blocks(in_bag.shape[1])):
            block = first_block + offset
            for draw in range(block_draws[tree, block]):
                in_bag[tree, offset * SAMPLE_BLOCK + drawn_row(source, first_tree + tree, block, draw)] = 1
