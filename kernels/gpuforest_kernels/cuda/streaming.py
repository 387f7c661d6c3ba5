"""Passes over a stretch of a streamed table (see `shared.streaming`).

A thread block owns one tree's rows in one block of the bootstrap, and a lane one row at a time. Sums go
straight to global memory: the bus brings rows more slowly than that takes them.
"""

from .._numba.compiling import device_function
from ..shared.arithmetic import sortable_bits
from ..shared.casts import int32, int64, uint16
from ..shared.growing import bin_follows_left
from ..shared.node_stats import frame_of
from ..shared.params import (
    KernelParams,
    bins_in_row,
    draws_of,
    entry_weight,
    inputs_of,
    label_of,
    make_entry,
    max_draws,
)
from ..shared.primitives import Pointer, lowest_bit, shifted, viewed
from ..shared.rng import SAMPLE_BLOCK
from ..shared.streaming import (
    ANY_MISSING,
    BY_CLASS,
    FEATURE_FIELDS,
    FIRST_CELL,
    FIRST_FEATURE,
    HIGHEST,
    MOMENTS,
    N_DRAWS,
    N_ROWS,
    NEGATED_LOWEST,
    NOWHERE,
    POOL_FIELDS,
    POOL_WEIGHT,
    SPAN_LINES,
    SQUARES,
    STOP_FEATURE,
    Histograms,
    PassStats,
    Paths,
    RowChunk,
    blocks_touched,
    bucket_width,
    cell_of,
    counts_of,
    fork_at,
    ranges_of,
    sampler_of,
    stats_with,
)
from .bootstrap import block_items, draw_block
from .intrinsics import (
    BLOCK_THREADS,
    LANES,
    Kernel,
    atomic_add,
    atomic_max,
    atomic_min,
    ballot,
    count_votes,
    from_lane,
    lane_number,
    shared_memory,
    sync_block,
    warp_in_block,
    warp_sum,
)
from .looping import strided


@device_function
def _draw_item(chunk: RowChunk, paths: Paths, item: int) -> tuple[int, Pointer, int, int]:
    """The item's tree, its rows' draws by their place in the stretch, and its first and stop there."""
    # Neighbouring items share their rows, and add to different nodes.
    (first_block, n_blocks), offset, tree = (
        blocks_touched(chunk),
        item // paths.n_trees,
        item % paths.n_trees,
    )
    block, counts = first_block + offset, viewed(shared_memory(), int32)
    sync_block()
    n_rows = draw_block(
        sampler_of(chunk), paths.trees[tree], block, chunk.block_draws[tree * n_blocks + offset], counts
    )
    origin = block * SAMPLE_BLOCK - chunk.first_row
    return tree, shifted(counts, -origin), max(origin, 0), min(origin + n_rows, chunk.n_rows)


@device_function
def _find_node(params: KernelParams, paths: Paths, tree: int, row: int, draws: int) -> int:
    link = paths.roots[tree] if draws else NOWHERE
    while link >= paths.n_nodes:
        split, links = fork_at(paths, link)
        bin = int64(bins_in_row(params, row)[split.feature])
        link = links[1 - bin_follows_left(params, split, paths.records, bin)]
    return link


@device_function
def _raise(values: Pointer, index: int, value: int) -> None:
    """Few rows set a new record, so most need only look."""
    if value > values[index]:
        atomic_max(values, index, value)


@device_function
def _widen_spans(
    params: KernelParams, pass_stats: PassStats, node: int, first_row: int, members: int
) -> None:
    """Over the rows that have a bit in `members`. A lane owns a column."""
    stride = pass_stats.span_stride
    spans = shifted(pass_stats.spans, node * SPAN_LINES * stride)
    for column in strided(lane_number(), params.mapper.n_features, LANES):
        high, low, least, waiting = uint16(0), uint16(0), uint16(1), members
        while waiting:
            bin, waiting = (
                bins_in_row(params, first_row + lowest_bit(waiting))[column],
                waiting & (waiting - 1),
            )
            high, low, least = max(high, bin), max(low, uint16(0 - bin)), min(least, bin)
        _raise(spans, HIGHEST * stride + column, int32(high))
        _raise(spans, NEGATED_LOWEST * stride + column, int32(low))
        _raise(spans, ANY_MISSING * stride + column, int32(least == 0))


@device_function
def _stats_row(params: KernelParams, pass_stats: PassStats, tree: int, node: int, entry: int) -> None:
    atomic_add(
        counts_of(params, pass_stats, node),
        BY_CLASS + label_of(params, entry),
        entry_weight(params, tree, entry),
    )
    ranges = ranges_of(params, pass_stats.ranges, node)
    for index in range(params.criterion.n_inputs()):
        bits = sortable_bits(inputs_of(params, entry)[index])
        if bits < ranges[2 * index]:
            atomic_min(ranges, 2 * index, bits)
        _raise(ranges, 2 * index + 1, bits)


@Kernel
def add_chunk_stats(params: KernelParams, chunk: RowChunk, paths: Paths, pass_stats: PassStats) -> None:
    """Adds to all of `pass_stats`."""
    for item in block_items(paths.n_trees * blocks_touched(chunk)[1]):
        tree, row_draws, first, stop = _draw_item(chunk, paths, item)
        for start in strided(first + warp_in_block() * LANES, stop, BLOCK_THREADS):
            row = start + lane_number()
            draws = int64(row_draws[row]) if row < stop else 0
            node = _find_node(params, paths, tree, row, draws)
            if draws > max_draws(params):
                pass_stats.too_many[0] = 1
            if node != NOWHERE:
                _stats_row(params, pass_stats, tree, node, make_entry(params, row, draws))
            waiting = ballot(node != NOWHERE)
            while waiting:
                chosen = from_lane(node, lowest_bit(waiting))
                members, all_draws = ballot(node == chosen), warp_sum(draws * (node == chosen))
                if lane_number() == 0:
                    atomic_add(counts_of(params, pass_stats, chosen), N_ROWS, count_votes(members))
                    atomic_add(counts_of(params, pass_stats, chosen), N_DRAWS, all_draws)
                _widen_spans(params, pass_stats, chosen, start, members)
                waiting ^= members


@device_function
def _add_to_buckets(
    params: KernelParams, histograms: Histograms, pool: Pointer, entry: int, slot: int, amount: int
) -> None:
    for place in strided(pool[FIRST_FEATURE], pool[STOP_FEATURE], 1):
        cell = cell_of(
            params, shifted(histograms.features, place * FEATURE_FIELDS), bins_in_row(params, entry)
        )
        atomic_add(histograms.cells, pool[FIRST_CELL] + cell + slot, amount)


@device_function
def _pool_row(params: KernelParams, histograms: Histograms, tree: int, node: int, entry: int) -> None:
    pool, ranges = shifted(histograms.nodes, node * POOL_FIELDS), ranges_of(params, histograms.ranges, node)
    weight = entry_weight(params, tree, entry)
    _add_to_buckets(params, histograms, pool, entry, label_of(params, entry), weight)
    for moment in range(params.criterion.n_moments()):
        frame = frame_of(stats_with(params, 1, pool[POOL_WEIGHT], 0, ranges))
        amount, square = params.criterion.term(frame, ranges, moment).fixed(inputs_of(params, entry), weight)
        atomic_add(histograms.cells, pool[FIRST_CELL] + MOMENTS + moment, amount)
        if square:
            atomic_add(histograms.cells, pool[FIRST_CELL] + SQUARES, square)
        _add_to_buckets(params, histograms, pool, entry, 1 + moment, amount)
    if len(params.counts_draws):
        _add_to_buckets(params, histograms, pool, entry, bucket_width(params) - 1, draws_of(params, entry))


@Kernel
def add_chunk_histograms(params: KernelParams, chunk: RowChunk, paths: Paths, histograms: Histograms) -> None:
    """Adds to `histograms.cells`."""
    for item in block_items(paths.n_trees * blocks_touched(chunk)[1]):
        tree, row_draws, first, stop = _draw_item(chunk, paths, item)
        for row in strided(first + warp_in_block() * LANES + lane_number(), stop, BLOCK_THREADS):
            draws = int64(row_draws[row])
            node = _find_node(params, paths, tree, row, draws)
            if node != NOWHERE:
                _pool_row(params, histograms, tree, node, make_entry(params, row, draws))
