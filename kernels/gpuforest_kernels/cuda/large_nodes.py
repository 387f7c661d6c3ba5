"""Kernels that split large nodes, of many trees at once.

Kernels over rows give each warp a chunk of one node. Kernels over nodes give each warp a node, whose scratch
memory lasts from launch to launch. The host runs them in the order in which they stand here.
"""

from .._numba.compiling import device_function
from ..layout import LEAF
from ..shared.arithmetic import INFINITY, sortable_bits
from ..shared.casts import int64
from ..shared.cuts import ABOVE_ALL_BINS, bucket_shift, count_buckets, no_split
from ..shared.fast import next_search, search_candidate
from ..shared.growing import (
    EntryBuffers,
    FeatureDraw,
    Split,
    bin_follows_left,
    children_of,
    choose_split,
    entries_at,
    first_draw,
    read_task,
    score_batch,
    split_words,
    wants_more,
)
from ..shared.node_stats import frame_of, may_split, prepare_factors
from ..shared.params import KernelParams, NodeRows, has_many_classes, is_categorical, is_framed
from ..shared.primitives import Pointer, optional, shifted
from ..shared.storing import Partition, leaf_words, store_node
from ..shared.summaries import clear_ranges, widen_ranges
from ..shared.workspace import CANDIDATE, FEATURE, ThreadGroup, in_batch, span_of
from . import gathering, scoring
from .intrinsics import (
    Kernel,
    atomic_add,
    atomic_max,
    atomic_min,
    block_number,
    count_block_warps,
    count_blocks_in_grid,
    count_warps,
    from_lane,
    shared_memory,
    sync_warp,
    viewed_as,
    warp_in_block,
    warp_number,
    warp_sum,
)
from .large_state import (
    BATCH_SIZE,
    CLAIMED,
    DRAW_PLACE,
    DRAWING,
    DRAWS,
    HIGH_BITS,
    HIGHEST_LEFT,
    LEFT_WEIGHT,
    LEVELS_USED,
    LOW_BITS,
    LOWEST_RIGHT,
    N_CANDIDATES,
    N_LABELS,
    N_MISSING,
    SEARCHED,
    SECOND_WEIGHT,
    SQUARES,
    STATE_FIELDS,
    TREE_WEIGHT,
    WEIGHT,
    Step,
    histogram,
    read_best,
    read_draw,
    read_node,
    read_split,
    read_stats,
    warp_of_chunk,
    warp_of_node,
    write_best,
    write_split,
)
from .looping import long_strided, strided
from .subtrees import report_counters, reset_counters
from .upper_tree import N_BUSY, N_CHUNKS, N_UPPER, TREE, WORDS, UpperNodes, enqueue


@device_function
def _own_cells(step: Step, like: Pointer) -> Pointer:
    return viewed_as(shifted(shared_memory(), warp_in_block() * step.shared_bytes), like)


@Kernel
def open_nodes(params: KernelParams, upper_nodes: UpperNodes, step: Step) -> None:
    """A warp owns a node. It resets its state, and lists its chunks."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(params, upper_nodes, step, index, 0)
        state, n_chunks = warp.state, (read_task(warp.upper).n + step.chunk_rows - 1) // step.chunk_rows
        scoring.clear(warp, state, STATE_FIELDS + params.criterion.n_moments())
        scoring.clear(warp, warp.by_class, params.n_classes)
        reset_counters(warp)
        clear_ranges(optional(params.summaries), warp, params)
        first = 0
        if warp.leads():
            state[LOW_BITS], state[HIGH_BITS] = sortable_bits(INFINITY), sortable_bits(-INFINITY)
            state[LOWEST_RIGHT] = ABOVE_ALL_BINS
            first = atomic_add(upper_nodes.counts, N_CHUNKS, n_chunks)
        first = from_lane(first, 0)
        for chunk in warp.lanes(n_chunks):
            step.chunks[first + chunk] = index << 32 | chunk * step.chunk_rows


@Kernel
def add_chunk_stats(params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes, step: Step) -> None:
    """A warp owns a chunk, and adds to its node's sums."""
    for chunk in long_strided(warp_number(), upper_nodes.counts[N_CHUNKS], count_warps()):
        warp, rows = warp_of_chunk(params, buffers, upper_nodes, step, chunk)
        if not has_many_classes(params) or params.n_classes > step.shared_cells:
            sums = gathering.sum_rows(warp, params, rows, warp.by_class)
        else:
            cells = _own_cells(step, warp.cells)
            scoring.clear(warp, cells, params.n_classes)
            sums = gathering.sum_rows(warp, params, rows, cells)
            _flush(warp, cells, warp.by_class, params.n_classes)
        widen_ranges(optional(params.summaries), warp, params, rows)
        if warp.leads():
            atomic_add(warp.state, SECOND_WEIGHT, sums.n_labels)
            atomic_add(warp.state, WEIGHT, sums.weight)
            atomic_add(warp.state, DRAWS, sums.draws)
            if is_framed(params):
                atomic_min(warp.state, LOW_BITS, sortable_bits(sums.low))
                atomic_max(warp.state, HIGH_BITS, sortable_bits(sums.high))


@device_function
def _flush(warp: ThreadGroup, cells: Pointer, totals: Pointer, n: int) -> None:
    sync_warp()
    for index in warp.lanes(n):
        if cells[index]:
            atomic_add(totals, index, cells[index])


@Kernel
def fix_moments(params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes, step: Step) -> None:
    """A warp owns a chunk. It writes its rows' amounts, and adds them to its node's sums."""
    for chunk in long_strided(warp_number(), upper_nodes.counts[N_CHUNKS], count_warps()):
        warp, rows = warp_of_chunk(params, buffers, upper_nodes, step, chunk)
        for moment in range(params.criterion.n_moments()):
            total, squares = gathering.fix_moment(warp, params, rows, frame_of(read_stats(warp, 1)), moment)
            if warp.leads():
                atomic_add(warp.state, STATE_FIELDS + moment, total)
                atomic_add(warp.state, SQUARES, squares)


@device_function
def _start_batch(
    warp: ThreadGroup, params: KernelParams, upper_nodes: UpperNodes, step: Step, draw: FeatureDraw
) -> None:
    batch_size = 0
    if wants_more(params, draw):
        draw, batch_size = gathering.draw_features(
            warp, params, read_task(warp.upper).key, draw, step.feature_batch, step.feature_batch
        )
    sync_warp()
    if warp.leads():
        warp.state[DRAWING], warp.state[DRAW_PLACE], warp.state[N_CANDIDATES] = (
            batch_size > 0,
            draw.place,
            draw.n_candidates,
        )
        if batch_size:
            warp.state[BATCH_SIZE] = batch_size
            atomic_add(upper_nodes.counts, N_BUSY, 1)


@Kernel
def begin_nodes(params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes, step: Step) -> None:
    """A warp owns a node. It completes the node's tally and, unless it is a leaf, draws its first wave."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(params, upper_nodes, step, index, 0)
        task = read_task(warp.upper)
        stats = gathering.number_labels(
            warp, params, read_stats(warp, warp.state[SECOND_WEIGHT]), warp.by_class
        )
        if warp.leads():
            warp.state[N_LABELS] = stats.n_labels
            for moment in range(params.criterion.n_moments()):
                warp.smem.totals[1 + moment] = warp.state[STATE_FIELDS + moment]
            if task.depth == 0:
                buffers.tree_weights[warp.upper[TREE]] = stats.weight
            warp.state[TREE_WEIGHT] = buffers.tree_weights[warp.upper[TREE]]
        write_best(warp, no_split())
        prepare_factors(warp, params, stats, warp.state[SQUARES])
        sync_warp()
        if may_split(params, stats, task.depth) and not params.criterion.is_settled(read_node(warp, params)):
            _start_batch(warp, params, upper_nodes, step, first_draw(params, task.n))


@Kernel
def gather_chunks(params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes, step: Step) -> None:
    """A warp owns a chunk. It writes its rows' ranks for the wave, and widens its node's spans."""
    for chunk in long_strided(warp_number(), upper_nodes.counts[N_CHUNKS], count_warps()):
        warp, rows = warp_of_chunk(params, buffers, upper_nodes, step, chunk)
        if warp.state[DRAWING]:
            gathering.gather(warp, params, rows, warp.state[BATCH_SIZE], read_task(warp.upper).n)


@device_function
def _shift_for(params: KernelParams, fields: Pointer) -> int:
    return 0 if is_categorical(params.mapper, fields[FEATURE]) else bucket_shift(span_of(fields))


@Kernel
def select_features(params: KernelParams, upper_nodes: UpperNodes, step: Step) -> None:
    """A warp owns a node. It gives turns to the wave's features that vary, and clears their histograms."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(params, upper_nodes, step, index, 0)
        if warp.state[DRAWING]:
            batch_size, width = warp.state[BATCH_SIZE], read_node(warp, params).width
            draw = gathering.number_candidates(warp, read_draw(warp, params), batch_size)
            if warp.leads():
                warp.state[N_CANDIDATES] = draw.n_candidates
            for place in range(batch_size):
                fields = in_batch(warp, place)
                if fields[CANDIDATE] >= 0:
                    n_buckets = count_buckets(span_of(fields), _shift_for(params, fields))
                    scoring.clear(warp, histogram(warp, place), width * n_buckets)


@Kernel
def fill_histograms(params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes, step: Step) -> None:
    """A block owns a chunk, and a warp one feature of it, so the entries are read from memory once. The warp
    adds to its node's histogram: through shared memory, if that fits."""
    for chunk in long_strided(block_number(), upper_nodes.counts[N_CHUNKS], count_blocks_in_grid()):
        warp, rows = warp_of_chunk(params, buffers, upper_nodes, step, chunk)
        for place in strided(
            warp_in_block(), warp.state[BATCH_SIZE] * warp.state[DRAWING], count_block_warps()
        ):
            fields = in_batch(warp, place)
            if fields[CANDIDATE] < 0:
                continue
            node, span, shift = read_node(warp, params), span_of(fields), _shift_for(params, fields)
            bins, n_cells = (
                shifted(warp.bins, place * read_task(warp.upper).n),
                node.width * count_buckets(span, shift),
            )
            if n_cells <= step.shared_cells:
                cells = _own_cells(step, warp.cells)
                scoring.clear(warp, cells, n_cells)
                filling = scoring.filling_of(warp, rows, bins, cells, span.low, shift)
                scoring.fill_buckets(warp, params, node, filling, rows.n, None)
                _flush(warp, cells, histogram(warp, place), n_cells)
            else:
                filling = scoring.filling_of(warp, rows, bins, histogram(warp, place), span.low, shift)
                scoring.fill_buckets(warp, params, node, filling, rows.n, None)


@Kernel
def scan_histograms(params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes, step: Step) -> None:
    """A warp owns a node. It scores numeric features, and pools categorical ones and bounds them by ψ. Then
    it draws another wave, if the node wants one."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(params, upper_nodes, step, index, 0)
        if warp.state[DRAWING]:
            state, rows = warp.state, NodeRows(buffers.entries, read_task(warp.upper).n, warp.upper[TREE])
            best, offset = score_batch(
                warp,
                params,
                read_node(warp, params),
                rows,
                state[BATCH_SIZE],
                state[LEVELS_USED],
                read_best(warp),
            )
            write_best(warp, best)
            if warp.leads():
                state[LEVELS_USED] = offset
            _start_batch(warp, params, upper_nodes, step, read_draw(warp, params))


@Kernel
def search_round(params: KernelParams, upper_nodes: UpperNodes, step: Step) -> None:
    """One round of FAST. A warp owns a node, and searches its waiting feature of highest ψ. It counts the
    node as busy if another's ψ still beats the best score."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(params, upper_nodes, step, index, 0)
        state = warp.state
        if state[LEVELS_USED] == 0 or state[SEARCHED]:
            continue
        node, best = read_node(warp, params), read_best(warp)
        candidate = next_search(warp, params, node, state[N_CANDIDATES], best)
        if candidate >= 0:
            best = search_candidate(warp, params, node, candidate, best)
            write_best(warp, best)
            candidate = next_search(warp, params, node, state[N_CANDIDATES], best)
        sync_warp()
        if warp.leads():
            state[SEARCHED] = candidate < 0
            if candidate >= 0:
                atomic_add(upper_nodes.counts, N_BUSY, 1)


@Kernel
def choose_splits(params: KernelParams, upper_nodes: UpperNodes, step: Step) -> None:
    """A warp owns a node, and writes its route, and the record of its levels."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(params, upper_nodes, step, index, 0)
        n_candidates, tree_weight = warp.state[N_CANDIDATES], warp.state[TREE_WEIGHT]
        split = choose_split(
            warp, params, read_node(warp, params), n_candidates, read_best(warp), tree_weight
        )
        if warp.leads():
            # Without room for its record the node becomes a leaf, and the host starts again with more.
            write_split(warp, split if split.payload >= 0 else Split(-1, 0, 0, 0))
        report_counters(warp, upper_nodes)


@Kernel
def partition_chunks(
    params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes, step: Step
) -> None:
    """A warp owns a chunk. It claims room on each side of its node, and writes its entries there."""
    for chunk in long_strided(warp_number(), upper_nodes.counts[N_CHUNKS], count_warps()):
        warp, rows = warp_of_chunk(params, buffers, upper_nodes, step, chunk)
        state, split, task = warp.state, read_split(warp), read_task(warp.upper)
        if split.feature < 0:
            continue
        bins, n_left = gathering.bins_for(warp, params, rows, state[BATCH_SIZE], split.feature, task.n), 0
        for index in warp.lanes(rows.n):
            n_left += bin_follows_left(params, split, warp.records, int64(bins[index]))
        n_left = warp_sum(n_left)
        claim = n_left | (rows.n - n_left) << 32
        claimed = from_lane(atomic_add(state, CLAIMED, claim) if warp.leads() else 0, 0)
        out = entries_at(buffers, task.start, task.depth + 1)
        front, back = shifted(out, claimed & 0xFFFFFFFF), shifted(out, task.n - 1 - (claimed >> 32))
        sides = gathering.scatter(warp, params, rows, bins, split, front, back)
        if warp.leads():
            atomic_add(state, LEFT_WEIGHT, sides.left_weight)
            atomic_max(state, HIGHEST_LEFT, sides.highest_left)
            atomic_min(state, LOWEST_RIGHT, sides.lowest_right)
            atomic_max(state, N_MISSING, sides.n_missing)


@Kernel
def close_nodes(params: KernelParams, upper_nodes: UpperNodes, step: Step) -> None:
    """A warp owns a node. It writes its top's words, and queues its children."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(params, upper_nodes, step, index, 0)
        state, split = warp.state, read_split(warp)
        stats = read_stats(warp, state[N_LABELS])
        link = LEAF | stats.draws
        if split.feature < 0:
            test, payload = leaf_words(warp, params, stats, state[SQUARES])
        else:
            n_left = state[CLAIMED] & 0xFFFFFFFF
            sides = Partition(
                n_left, state[LEFT_WEIGHT], state[HIGHEST_LEFT], state[LOWEST_RIGHT], state[N_MISSING]
            )
            test, payload = split_words(warp, params, split, sides, stats, state[SQUARES])
            if warp.leads():
                link = atomic_add(upper_nodes.counts, N_UPPER, 2)
                for child in children_of(read_task(warp.upper), n_left, link):
                    enqueue(upper_nodes, child.node, warp.upper[TREE], child)
        store_node(warp, shifted(warp.upper, WORDS), link, test, payload)
