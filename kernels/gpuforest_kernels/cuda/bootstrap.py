"""Kernels that draw the bootstrap samples of a batch of trees.

Each draw first picks a sample block of SAMPLE_BLOCK rows, and then a row in it (see `shared.rng`). So one
thread block can count all the draws of a sample block's rows in shared memory.
"""

from collections.abc import Iterable

from .._numba.compiling import device_function
from .._numba.gpu_launch import Kernel
from ..shared.casts import int32, int64
from ..shared.params import KernelParams, balancing_weight, label_of, make_entry, max_draws
from ..shared.primitives import Pointer, optional, ptr_add, ptr_cast
from ..shared.rng import (
    SAMPLE_BLOCK,
    BootstrapSampler,
    count_blocks,
    drawn_block,
    drawn_row,
    independent_draws,
)
from . import intrinsics as gpu
from .intrinsics import BLOCK_THREADS, BLOCK_WARPS, LANES, atomic_add, sync_block
from .looping import block_items, long_strided, strided, thread_items

# The shared memory of `count_block_draws` and of every caller of `count_row_draws`: SAMPLE_BLOCK int32.
COUNTS_BYTES = 4 * SAMPLE_BLOCK
DRAWS_PER_BLOCK = 1 << 16
_WARP_ROWS = SAMPLE_BLOCK // BLOCK_WARPS


@device_function
def _share_of_block(start: int, stop: int) -> Iterable[int]:
    """Return this thread's share of range(start, stop), among the threads of its block."""
    return long_strided(start + gpu.thread_in_block(), stop, BLOCK_THREADS)


@Kernel
def count_block_draws(sampler: BootstrapSampler, first_tree: int, n_trees: int, block_draws: Pointer) -> None:
    """Count the draws that fall in each sample block, adding to `block_draws[tree, sample block]`.

    A block owns a run of DRAWS_PER_BLOCK draws of one tree, and a thread one draw.
    """
    counts, n_blocks = ptr_cast(gpu.shared_memory(), int32), count_blocks(sampler.n_rows)
    n_runs, n_shared = (sampler.n_draws + DRAWS_PER_BLOCK - 1) // DRAWS_PER_BLOCK, min(n_blocks, SAMPLE_BLOCK)
    for item in block_items(n_trees * n_runs):
        tree, first = item // n_runs, item % n_runs * DRAWS_PER_BLOCK
        totals = ptr_add(block_draws, tree * n_blocks)
        for block in _share_of_block(0, n_shared):
            counts[block] = 0
        sync_block()
        for draw in _share_of_block(first, min(first + DRAWS_PER_BLOCK, sampler.n_draws)):
            block = drawn_block(sampler, first_tree + tree, draw)
            if block < n_shared:
                atomic_add(counts, block, 1)
            else:
                atomic_add(totals, block, 1)
        sync_block()
        for block in _share_of_block(0, n_shared):
            atomic_add(totals, block, counts[block])


@device_function
def count_row_draws(sampler: BootstrapSampler, tree: int, block: int, n_draws: int, counts: Pointer) -> int:
    """Write to `counts` how often each row of a sample block is drawn, and return its number of rows.

    All threads of a block call this together.
    """
    first_row = block * SAMPLE_BLOCK
    n_rows = min(SAMPLE_BLOCK, sampler.n_rows - first_row)
    for row in _share_of_block(0, n_rows):
        counts[row] = 0 if sampler.n_draws else independent_draws(sampler, tree, first_row + row)
    sync_block()
    for draw in _share_of_block(0, n_draws):
        atomic_add(counts, drawn_row(sampler, tree, block, draw), 1)
    sync_block()
    return n_rows


@device_function
def _add_class_draws(class_draws: Pointer, params: KernelParams, tree: int, entry: int, draws: int) -> None:
    if class_draws is None:
        return
    if params.weighs_classes:
        atomic_add(class_draws, tree * params.n_classes + label_of(params, entry), draws)


@Kernel
def draw_samples(
    params: KernelParams,
    sampler: BootstrapSampler,
    first_tree: int,
    n_trees: int,
    block_draws: Pointer,
    entries: Pointer,
    sample_capacity: int,
    sample_sizes: Pointer,
    too_many: Pointer,
) -> None:
    """Append an entry for each in-bag row to `entries[tree]`, and count them in `sample_sizes[tree]`.

    A block owns one sample block of one tree, and a warp a run of its rows, so that a sample stays nearly in
    row order. Sets `overflow[0]` if a row's draws overflow an entry. With `params.weighs_classes`, also adds
    each class's draws to `params.weights`.
    """
    counts = ptr_cast(gpu.shared_memory(), int32)
    n_blocks, lane = count_blocks(sampler.n_rows), gpu.lane_number()
    for item in block_items(n_trees * n_blocks):
        tree, block = item // n_blocks, item % n_blocks
        first_row = block * SAMPLE_BLOCK
        n_rows = count_row_draws(sampler, first_tree + tree, block, block_draws[item], counts)
        start = gpu.thread_in_block() // LANES * _WARP_ROWS
        stop, n_in_bag = min(start + _WARP_ROWS, n_rows), 0
        for row in strided(start + lane, stop, LANES):
            n_in_bag += counts[row] > 0
        n_before = gpu.claim(sample_sizes, tree, gpu.warp_sum(n_in_bag))
        out = ptr_add(entries, tree * sample_capacity + n_before)
        for first in strided(start, stop, LANES):
            draws = int64(counts[first + lane]) if first + lane < stop else 0
            votes = gpu.ballot(draws > 0)
            if draws > max_draws(params):
                gpu.atomic_max(too_many, 0, 1)
            if draws:
                entry = make_entry(params, first_row + first + lane, draws)
                out[gpu.votes_before(votes, lane)] = entry
                _add_class_draws(optional(params.weights), params, tree, entry, draws)
            out = ptr_add(out, gpu.count_votes(votes))
        sync_block()


@Kernel
def balance_classes(params: KernelParams, n_weights: int) -> None:
    """Turn the class draws in `params.weights` into class weights. A thread owns one class of one tree."""
    for index in thread_items(0, n_weights):
        params.weights[0][index] = balancing_weight(params, params.weights[0][index])


@Kernel
def mark_in_bag(
    sampler: BootstrapSampler,
    first_tree: int,
    block_draws: Pointer,
    n_trees: int,
    first_block: int,
    n_rows: int,
    in_bag: Pointer,
) -> None:
    """Set `in_bag[tree, row]` for the drawn rows, among `n_rows` that start at sample block `first_block`.

    A block owns one sample block of one tree, and a thread one draw (or one row, if there are no draws).
    """
    n_blocks = count_blocks(n_rows)
    for item in block_items(n_trees * n_blocks):
        tree, offset = item // n_blocks, item % n_blocks
        block = first_block + offset
        marks = ptr_add(in_bag, tree * n_rows + offset * SAMPLE_BLOCK)
        n_to_test = 0 if sampler.n_draws else min(SAMPLE_BLOCK, n_rows - offset * SAMPLE_BLOCK)
        for row in _share_of_block(0, n_to_test):
            marks[row] = independent_draws(sampler, first_tree + tree, block * SAMPLE_BLOCK + row) > 0
        for draw in _share_of_block(0, block_draws[tree * count_blocks(sampler.n_rows) + block]):
            marks[drawn_row(sampler, first_tree + tree, block, draw)] = 1
