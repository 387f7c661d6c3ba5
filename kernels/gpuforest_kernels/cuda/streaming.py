"""Passes over a stretch of a streamed table (see `shared.streaming`).

A thread block owns one tree's rows in one block of the bootstrap, and a lane one row at a time. Sums go
straight to global memory: the bus brings rows more slowly than that takes them.
"""

from .._numba.compiling import rule
from ..shared.arithmetic import sortable_bits
from ..shared.casts import int32, int64, uint16
from ..shared.growing import follows_left
from ..shared.node_stats import frame_of
from ..shared.params import (
    Job,
    draws_of,
    entry_weight,
    inputs_of,
    label_of,
    make_entry,
    most_draws,
    ranks_in_row,
)
from ..shared.primitives import Pointer, lowest_bit, shifted, viewed
from ..shared.rng import BAG_BLOCK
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
    Paths,
    Pools,
    Stretch,
    Tallies,
    bagging_of,
    blocks_touched,
    bucket_width,
    cell_of,
    counts_of,
    fork_at,
    ranges_of,
    tally_with,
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


@rule
def _draw_item(stretch: Stretch, paths: Paths, item: int) -> tuple[int, Pointer, int, int]:
    """The item's tree, its rows' draws by their place in the stretch, and its first and stop there."""
    # Neighbouring items share their rows, and add to different nodes.
    (first_block, n_blocks), offset, tree = (
        blocks_touched(stretch),
        item // paths.n_trees,
        item % paths.n_trees,
    )
    block, counts = first_block + offset, viewed(shared_memory(), int32)
    sync_block()
    n_rows = draw_block(
        bagging_of(stretch), paths.trees[tree], block, stretch.block_draws[tree * n_blocks + offset], counts
    )
    origin = block * BAG_BLOCK - stretch.first_row
    return tree, shifted(counts, -origin), max(origin, 0), min(origin + n_rows, stretch.n_rows)


@rule
def _find_node(job: Job, paths: Paths, tree: int, row: int, draws: int) -> int:
    link = paths.roots[tree] if draws else NOWHERE
    while link >= paths.n_nodes:
        route, links = fork_at(paths, link)
        rank = int64(ranks_in_row(job, row)[route.feature])
        link = links[1 - follows_left(job, route, paths.records, rank)]
    return link


@rule
def _raise(values: Pointer, index: int, value: int) -> None:
    """Few rows set a new record, so most need only look."""
    if value > values[index]:
        atomic_max(values, index, value)


@rule
def _widen_spans(job: Job, tallies: Tallies, node: int, first_row: int, members: int) -> None:
    """Over the rows that have a bit in `members`. A lane owns a column."""
    stride = tallies.span_stride
    spans = shifted(tallies.spans, node * SPAN_LINES * stride)
    for column in strided(lane_number(), job.bins.n_features, LANES):
        high, low, least, waiting = uint16(0), uint16(0), uint16(1), members
        while waiting:
            rank, waiting = (
                ranks_in_row(job, first_row + lowest_bit(waiting))[column],
                waiting & (waiting - 1),
            )
            high, low, least = max(high, rank), max(low, uint16(0 - rank)), min(least, rank)
        _raise(spans, HIGHEST * stride + column, int32(high))
        _raise(spans, NEGATED_LOWEST * stride + column, int32(low))
        _raise(spans, ANY_MISSING * stride + column, int32(least == 0))


@rule
def _tally_row(job: Job, tallies: Tallies, tree: int, node: int, entry: int) -> None:
    atomic_add(counts_of(job, tallies, node), BY_CLASS + label_of(job, entry), entry_weight(job, tree, entry))
    ranges = ranges_of(job, tallies.ranges, node)
    for index in range(job.criterion.n_inputs()):
        bits = sortable_bits(inputs_of(job, entry)[index])
        if bits < ranges[2 * index]:
            atomic_min(ranges, 2 * index, bits)
        _raise(ranges, 2 * index + 1, bits)


@Kernel
def tally_stretch(job: Job, stretch: Stretch, paths: Paths, tallies: Tallies) -> None:
    """Adds to all of `tallies`."""
    for item in block_items(paths.n_trees * blocks_touched(stretch)[1]):
        tree, row_draws, first, stop = _draw_item(stretch, paths, item)
        for start in strided(first + warp_in_block() * LANES, stop, BLOCK_THREADS):
            row = start + lane_number()
            draws = int64(row_draws[row]) if row < stop else 0
            node = _find_node(job, paths, tree, row, draws)
            if draws > most_draws(job):
                tallies.too_many[0] = 1
            if node != NOWHERE:
                _tally_row(job, tallies, tree, node, make_entry(job, row, draws))
            waiting = ballot(node != NOWHERE)
            while waiting:
                chosen = from_lane(node, lowest_bit(waiting))
                members, all_draws = ballot(node == chosen), warp_sum(draws * (node == chosen))
                if lane_number() == 0:
                    atomic_add(counts_of(job, tallies, chosen), N_ROWS, count_votes(members))
                    atomic_add(counts_of(job, tallies, chosen), N_DRAWS, all_draws)
                _widen_spans(job, tallies, chosen, start, members)
                waiting ^= members


@rule
def _add_to_buckets(job: Job, pools: Pools, pool: Pointer, entry: int, slot: int, amount: int) -> None:
    for place in strided(pool[FIRST_FEATURE], pool[STOP_FEATURE], 1):
        cell = cell_of(job, shifted(pools.features, place * FEATURE_FIELDS), ranks_in_row(job, entry))
        atomic_add(pools.cells, pool[FIRST_CELL] + cell + slot, amount)


@rule
def _pool_row(job: Job, pools: Pools, tree: int, node: int, entry: int) -> None:
    pool, ranges = shifted(pools.nodes, node * POOL_FIELDS), ranges_of(job, pools.ranges, node)
    weight = entry_weight(job, tree, entry)
    _add_to_buckets(job, pools, pool, entry, label_of(job, entry), weight)
    for moment in range(job.criterion.n_moments()):
        frame = frame_of(tally_with(job, 1, pool[POOL_WEIGHT], 0, ranges))
        amount, square = job.criterion.term(frame, ranges, moment).fixed(inputs_of(job, entry), weight)
        atomic_add(pools.cells, pool[FIRST_CELL] + MOMENTS + moment, amount)
        if square:
            atomic_add(pools.cells, pool[FIRST_CELL] + SQUARES, square)
        _add_to_buckets(job, pools, pool, entry, 1 + moment, amount)
    if len(job.counts_draws):
        _add_to_buckets(job, pools, pool, entry, bucket_width(job) - 1, draws_of(job, entry))


@Kernel
def pool_stretch(job: Job, stretch: Stretch, paths: Paths, pools: Pools) -> None:
    """Adds to `pools.cells`."""
    for item in block_items(paths.n_trees * blocks_touched(stretch)[1]):
        tree, row_draws, first, stop = _draw_item(stretch, paths, item)
        for row in strided(first + warp_in_block() * LANES + lane_number(), stop, BLOCK_THREADS):
            draws = int64(row_draws[row])
            node = _find_node(job, paths, tree, row, draws)
            if node != NOWHERE:
                _pool_row(job, pools, tree, node, make_entry(job, row, draws))
