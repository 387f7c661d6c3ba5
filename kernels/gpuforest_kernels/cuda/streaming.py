"""Kernels for out-of-core training: the two passes over a row chunk that `shared.streaming` describes.

Sums go straight to global memory, since the bus delivers rows more slowly than those atomics take them.
"""

from .._numba.compiling import device_function
from .._numba.gpu_launch import Kernel
from ..shared import params as row_data
from ..shared import streaming as passes
from ..shared.arithmetic import sortable_bits
from ..shared.casts import int32, int64, uint16
from ..shared.growing import split_sends_left
from ..shared.node_stats import scaling_of
from ..shared.params import KernelParams, bins_in_row, entry_weight, inputs_of, label_of, make_entry
from ..shared.primitives import Pointer, lowest_bit, ptr_add, ptr_cast
from ..shared.rng import SAMPLE_BLOCK
from ..shared.streaming import (
    FIRST_CELL,
    NOWHERE,
    Histograms,
    PassStats,
    RowChunk,
    UpperSplits,
    blocks_touched,
)
from . import intrinsics as gpu
from .bootstrap import count_row_draws
from .intrinsics import BLOCK_THREADS, LANES, atomic_add, ballot, lane_number, warp_in_block
from .looping import block_items, strided


@device_function
def _draw_rows(chunk: RowChunk, paths: UpperSplits, item: int) -> tuple[int, Pointer, int, int]:
    """Draw the rows of a work item, which is one sample block of one tree. A whole block calls this.

    Return the tree, the draws of each row, and the first and stop row. Rows count from the chunk's first.
    """
    first_block, n_blocks = blocks_touched(chunk)
    # Neighbouring items share their rows, and add to different nodes.
    offset, tree = item // paths.n_trees, item % paths.n_trees
    block, counts = first_block + offset, ptr_cast(gpu.shared_memory(), int32)
    gpu.sync_block()
    sampler, tree_number = passes.sampler_of(chunk), paths.trees[tree]
    n_rows = count_row_draws(sampler, tree_number, block, chunk.block_draws[tree * n_blocks + offset], counts)
    origin = block * SAMPLE_BLOCK - chunk.first_row
    return tree, ptr_add(counts, -origin), max(origin, 0), min(origin + n_rows, chunk.n_rows)


@device_function
def _find_node(params: KernelParams, paths: UpperSplits, tree: int, row: int, draws: int) -> int:
    """Return the node of this pass that a row reaches, or NOWHERE if it reaches none or is out of bag."""
    link = paths.roots[tree] if draws else NOWHERE
    while link >= paths.n_nodes:
        split, links = passes.split_at(paths, link)
        bin = int64(bins_in_row(params, row)[split.feature])
        link = links[1 - split_sends_left(params, split, paths.records, bin)]
    return link


@device_function
def _update_max(values: Pointer, index: int, value: int) -> None:
    """Raise `values[index]` to `value`. Few rows set a new maximum, so reading first spares most atomics."""
    if value > gpu.relaxed_load(ptr_add(values, index)):
        gpu.atomic_max(values, index, value)


@device_function
def _widen_bin_ranges(params: KernelParams, stats: PassStats, node: int, first_row: int, mask: int) -> None:
    """Widen a node's bin ranges over the rows from `first_row` with a bit in `mask`. A lane owns a column."""
    stride = stats.range_stride
    bin_ranges = ptr_add(stats.bin_ranges, node * passes.RANGE_FIELDS * stride)
    for column in strided(lane_number(), params.mapper.n_features, LANES):
        high, negated_low, none_missing, waiting = uint16(0), uint16(0), uint16(1), mask
        while waiting:
            bin = bins_in_row(params, first_row + lowest_bit(waiting))[column]
            waiting &= waiting - 1
            high, negated_low = max(high, bin), max(negated_low, uint16(0 - bin))
            none_missing = min(none_missing, bin)
        _update_max(bin_ranges, passes.HIGHEST * stride + column, int32(high))
        _update_max(bin_ranges, passes.NEGATED_LOWEST * stride + column, int32(negated_low))
        _update_max(bin_ranges, passes.ANY_MISSING * stride + column, int32(none_missing == 0))


@device_function
def _add_row_stats(params: KernelParams, stats: PassStats, tree: int, node: int, entry: int) -> None:
    counts = passes.counts_of(params, stats, node)
    atomic_add(counts, passes.BY_CLASS + label_of(params, entry), entry_weight(params, tree, entry))
    ranges = passes.ranges_of(params, stats.ranges, node)
    for index in range(params.criterion.n_inputs()):
        bits = sortable_bits(inputs_of(params, entry)[index])
        if bits < gpu.relaxed_load(ptr_add(ranges, 2 * index)):
            gpu.atomic_min(ranges, 2 * index, bits)
        _update_max(ranges, 2 * index + 1, bits)


@Kernel
def add_chunk_stats(params: KernelParams, chunk: RowChunk, paths: UpperSplits, stats: PassStats) -> None:
    """Add the chunk's rows to every array of `stats`.

    A block owns one sample block of one tree, and a thread a row. A warp merges the rows that share a node.
    """
    for item in block_items(paths.n_trees * blocks_touched(chunk)[1]):
        tree, row_draws, first, stop = _draw_rows(chunk, paths, item)
        for start in strided(first + warp_in_block() * LANES, stop, BLOCK_THREADS):
            row = start + lane_number()
            draws = int64(row_draws[row]) if row < stop else 0
            node = _find_node(params, paths, tree, row, draws)
            if draws > row_data.max_draws(params):
                stats.overflow[0] = 1
            if node != NOWHERE:
                _add_row_stats(params, stats, tree, node, make_entry(params, row, draws))
            waiting = ballot(node != NOWHERE)
            while waiting:
                chosen = gpu.warp_shuffle(node, lowest_bit(waiting))
                members, all_draws = ballot(node == chosen), gpu.warp_sum(draws * (node == chosen))
                if lane_number() == 0:
                    counts = passes.counts_of(params, stats, chosen)
                    atomic_add(counts, passes.N_ROWS, gpu.count_votes(members))
                    atomic_add(counts, passes.N_DRAWS, all_draws)
                _widen_bin_ranges(params, stats, chosen, start, members)
                waiting ^= members


@device_function
def _add_to_buckets(
    params: KernelParams, histograms: Histograms, fields: Pointer, entry: int, slot: int, amount: int
) -> None:
    """Add `amount` to one slot of the row's bucket, in each histogram of the node with these `fields`."""
    for index in strided(fields[passes.FIRST_FEATURE], fields[passes.STOP_FEATURE], 1):
        feature = ptr_add(histograms.features, index * passes.FEATURE_FIELDS)
        cell = passes.cell_of(params, feature, bins_in_row(params, entry))
        atomic_add(histograms.cells, fields[FIRST_CELL] + cell + slot, amount)


@device_function
def _add_row(params: KernelParams, histograms: Histograms, tree: int, node: int, entry: int) -> None:
    fields = ptr_add(histograms.nodes, node * passes.NODE_FIELDS)
    ranges, weight = passes.ranges_of(params, histograms.ranges, node), entry_weight(params, tree, entry)
    _add_to_buckets(params, histograms, fields, entry, label_of(params, entry), weight)
    for moment in range(params.criterion.n_moments()):
        scaling = scaling_of(passes.stats_with(params, 1, fields[passes.NODE_WEIGHT], 0, ranges))
        amount, square = params.criterion.quantizer(scaling, ranges, moment).quantize(
            inputs_of(params, entry), weight
        )
        atomic_add(histograms.cells, fields[FIRST_CELL] + passes.MOMENTS + moment, amount)
        if square:
            atomic_add(histograms.cells, fields[FIRST_CELL] + passes.SQUARES, square)
        _add_to_buckets(params, histograms, fields, entry, 1 + moment, amount)
    if len(params.counts_draws):
        last_slot = passes.bucket_width(params) - 1
        _add_to_buckets(params, histograms, fields, entry, last_slot, row_data.draws_of(params, entry))


@Kernel
def add_chunk_histograms(
    params: KernelParams, chunk: RowChunk, paths: UpperSplits, histograms: Histograms
) -> None:
    """Add the chunk's rows to `histograms.cells`.

    A block owns one sample block of one tree, and a thread a row.
    """
    for item in block_items(paths.n_trees * blocks_touched(chunk)[1]):
        tree, row_draws, first, stop = _draw_rows(chunk, paths, item)
        for row in strided(first + warp_in_block() * LANES + lane_number(), stop, BLOCK_THREADS):
            draws = int64(row_draws[row])
            node = _find_node(params, paths, tree, row, draws)
            if node != NOWHERE:
                _add_row(params, histograms, tree, node, make_entry(params, row, draws))
