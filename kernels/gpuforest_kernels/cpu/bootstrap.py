"""Draws a tree's rows."""

import numpy as np

from .._numba.compiling import device_function
from ..shared.casts import int64
from ..shared.params import KernelParams, balancing_weight, draws_of, label_of, make_entry, max_draws
from ..shared.primitives import Pointer, optional, pointers, shifted
from ..shared.rng import SAMPLE_BLOCK, BootstrapSampler, count_blocks, drawn_block, drawn_row, own_draws
from .intrinsics import cpu_kernel

_DRAWS_TOGETHER = 256
# The length of `row_draws`.
DRAW_CAPACITY = SAMPLE_BLOCK + _DRAWS_TOGETHER


@device_function
def _count_block_draws(sampler: BootstrapSampler, tree: int, block_draws: Pointer) -> None:
    n_blocks = count_blocks(sampler.n_rows)
    for block in range(n_blocks):
        block_draws[block] = sampler.n_draws if n_blocks == 1 else 0
    for draw in range(sampler.n_draws if n_blocks > 1 else 0):
        block_draws[drawn_block(sampler, tree, draw)] += 1


@cpu_kernel
def count_block_draws(sampler: BootstrapSampler, tree: int, block_draws: np.ndarray) -> None:
    _count_block_draws(pointers(sampler), tree, pointers(block_draws))


@device_function
def _balance_classes(weights: Pointer, params: KernelParams, entries: Pointer, n_entries: int) -> None:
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
    """Writes the draws of each of the block's rows, and returns their number."""
    first_row = block * SAMPLE_BLOCK
    n_rows = min(SAMPLE_BLOCK, sampler.n_rows - first_row)
    for place in range(n_rows):
        row_draws[place] = 0 if sampler.n_draws else own_draws(sampler, tree, first_row + place)
    # Apart from the counting, the hashes are worked out in vectors.
    drawn = shifted(row_draws, SAMPLE_BLOCK)
    for first in range(0, n_draws, _DRAWS_TOGETHER):
        n = min(_DRAWS_TOGETHER, n_draws - first)
        for index in range(n):
            drawn[index] = drawn_row(sampler, tree, block, first + index)
        for index in range(n):
            row_draws[drawn[index]] += 1
    return n_rows


@device_function
def append_entries(
    params: KernelParams, row_draws: Pointer, first_row: int, n_rows: int, out: Pointer
) -> tuple[int, int]:
    """Returns the number of rows that were drawn, and every bit that their draws have."""
    n_entries = most = 0
    for place in range(n_rows):
        draws = int64(row_draws[place])
        out[n_entries] = make_entry(params, first_row + place, draws)
        n_entries, most = n_entries + (draws > 0), most | draws
    return n_entries, most


@device_function
def draw_sample(
    params: KernelParams,
    sampler: BootstrapSampler,
    tree: int,
    block_draws: Pointer,
    row_draws: Pointer,
    entries: Pointer,
) -> int:
    """Writes the tree's entries, and returns their number; or -1 if a row's draws do not fit an entry."""
    n_entries = most = 0
    _count_block_draws(sampler, tree, block_draws)
    for block in range(count_blocks(sampler.n_rows)):
        n_rows = draw_block(sampler, tree, block, block_draws[block], row_draws)
        n_new, bits = append_entries(
            params, row_draws, block * SAMPLE_BLOCK, n_rows, shifted(entries, n_entries)
        )
        n_entries, most = n_entries + n_new, most | bits
    if most > max_draws(params):
        return -1
    _balance_classes(optional(params.weights), params, entries, n_entries)
    return n_entries


@cpu_kernel
def mark_in_bag(
    sampler: BootstrapSampler, first_tree: int, block_draws: np.ndarray, first_block: int, in_bag: np.ndarray
) -> None:
    """Sets `in_bag[tree, row]`, for the rows from the start of `first_block`. It must come in as zeros."""
    raw = pointers(sampler)
    for tree in range(len(in_bag)):
        for row in range(0 if raw.n_draws else in_bag.shape[1]):
            in_bag[tree, row] = own_draws(raw, first_tree + tree, first_block * SAMPLE_BLOCK + row) > 0
        for offset in range(count_blocks(in_bag.shape[1])):
            block = first_block + offset
            for draw in range(block_draws[tree, block]):
                in_bag[tree, offset * SAMPLE_BLOCK + drawn_row(raw, first_tree + tree, block, draw)] = 1
