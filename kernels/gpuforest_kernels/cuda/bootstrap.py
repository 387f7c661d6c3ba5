"""Draws the rows of a batch of trees."""

from collections.abc import Iterable

from .._numba.compiling import device_function
from ..shared.casts import int32, int64
from ..shared.params import KernelParams, balancing_weight, label_of, make_entry, max_draws
from ..shared.primitives import Pointer, optional, shifted, viewed
from ..shared.rng import SAMPLE_BLOCK, BootstrapSampler, count_blocks, drawn_block, drawn_row, own_draws
from .intrinsics import (
    BLOCK_THREADS,
    BLOCK_WARPS,
    LANES,
    Kernel,
    atomic_add,
    atomic_max,
    ballot,
    block_number,
    count_blocks_in_grid,
    count_threads,
    count_votes,
    from_lane,
    lane_number,
    shared_memory,
    sync_block,
    thread_number,
    votes_before,
    warp_sum,
)
from .looping import long_strided, strided

# `count_block_draws` and `draw_samples` keep BAG_BLOCK int32 in shared memory.
COUNTS_BYTES = 4 * SAMPLE_BLOCK
DRAWS_PER_BLOCK = 1 << 16


@device_function
def block_items(n: int) -> Iterable[int]:
    """This thread block's share of range(n)."""
    return long_strided(block_number(), n, count_blocks_in_grid())


@device_function
def _thread_items(start: int, stop: int) -> Iterable[int]:
    """This thread's share of what its block does."""
    return long_strided(start + thread_number() % BLOCK_THREADS, stop, BLOCK_THREADS)


@Kernel
def count_block_draws(sampler: BootstrapSampler, first_tree: int, n_trees: int, block_draws: Pointer) -> None:
    """A thread block owns a run of one tree's draws, and adds to `block_draws[tree]`."""
    counts, n_blocks = viewed(shared_memory(), int32), count_blocks(sampler.n_rows)
    n_runs, n_shared = (sampler.n_draws + DRAWS_PER_BLOCK - 1) // DRAWS_PER_BLOCK, min(n_blocks, SAMPLE_BLOCK)
    for item in block_items(n_trees * n_runs):
        tree, first = item // n_runs, item % n_runs * DRAWS_PER_BLOCK
        totals = shifted(block_draws, tree * n_blocks)
        for block in _thread_items(0, n_shared):
            counts[block] = 0
        sync_block()
        for draw in _thread_items(first, min(first + DRAWS_PER_BLOCK, sampler.n_draws)):
            block = drawn_block(sampler, first_tree + tree, draw)
            if block < n_shared:
                atomic_add(counts, block, 1)
            else:
                atomic_add(totals, block, 1)
        sync_block()
        for block in _thread_items(0, n_shared):
            atomic_add(totals, block, counts[block])


@device_function
def draw_block(sampler: BootstrapSampler, tree: int, block: int, n_draws: int, counts: Pointer) -> int:
    """A whole thread block writes the draws of each of the block's rows. Returns their number."""
    first_row = block * SAMPLE_BLOCK
    n_rows = min(SAMPLE_BLOCK, sampler.n_rows - first_row)
    for place in _thread_items(0, n_rows):
        counts[place] = 0 if sampler.n_draws else own_draws(sampler, tree, first_row + place)
    sync_block()
    for draw in _thread_items(0, n_draws):
        atomic_add(counts, drawn_row(sampler, tree, block, draw), 1)
    sync_block()
    return n_rows


@device_function
def _count_class(class_draws: Pointer, params: KernelParams, tree: int, entry: int, draws: int) -> None:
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
    """A thread block owns one block of one tree's rows, and appends their entries to the tree's bag. If
    classes are to be weighed, it adds their draws to `params.weights`."""
    counts, n_blocks, lane = viewed(shared_memory(), int32), count_blocks(sampler.n_rows), lane_number()
    for item in block_items(n_trees * n_blocks):
        tree, block = item // n_blocks, item % n_blocks
        first_row = block * SAMPLE_BLOCK
        n_rows = draw_block(sampler, first_tree + tree, block, block_draws[item], counts)

        # Each warp takes a run of rows, so that a bag stays nearly in row order.
        start = thread_number() % BLOCK_THREADS // LANES * (SAMPLE_BLOCK // BLOCK_WARPS)
        stop, n_drawn = min(start + SAMPLE_BLOCK // BLOCK_WARPS, n_rows), 0
        for place in strided(start + lane, stop, LANES):
            n_drawn += counts[place] > 0
        n_drawn = warp_sum(n_drawn)
        n_before = from_lane(atomic_add(sample_sizes, tree, n_drawn) if lane_number() == 0 else 0, 0)
        out = shifted(entries, tree * sample_capacity + n_before)
        for first in strided(start, stop, LANES):
            draws = int64(counts[first + lane]) if first + lane < stop else 0
            votes = ballot(draws > 0)
            if draws > max_draws(params):
                atomic_max(too_many, 0, 1)
            if draws:
                entry = make_entry(params, first_row + first + lane, draws)
                out[votes_before(votes, lane)] = entry
                _count_class(optional(params.weights), params, tree, entry, draws)
            out = shifted(out, count_votes(votes))
        sync_block()


@Kernel
def balance_classes(params: KernelParams, n_weights: int) -> None:
    """A thread owns one class of one tree, and turns its draws in `params.weights` into its weight."""
    for index in long_strided(thread_number(), n_weights, count_threads()):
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
    """A thread block owns one block of one tree's rows, and sets `in_bag[tree, row]` for those drawn."""
    n_blocks = count_blocks(n_rows)
    for item in block_items(n_trees * n_blocks):
        tree, offset = item // n_blocks, item % n_blocks
        block = first_block + offset
        marks = shifted(in_bag, tree * n_rows + offset * SAMPLE_BLOCK)
        for place in _thread_items(
            0, 0 if sampler.n_draws else min(SAMPLE_BLOCK, n_rows - offset * SAMPLE_BLOCK)
        ):
            marks[place] = own_draws(sampler, first_tree + tree, block * SAMPLE_BLOCK + place) > 0
        for draw in _thread_items(0, block_draws[tree * count_blocks(sampler.n_rows) + block]):
            marks[drawn_row(sampler, first_tree + tree, block, draw)] = 1
