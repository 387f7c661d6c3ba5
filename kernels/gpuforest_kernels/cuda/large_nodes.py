"""Kernels that split a frontier of large nodes, from many trees at once.

A node's rows are divided into chunks of `frontier.chunk_rows`. Kernels over rows give a warp a chunk, and add
to the node's memory atomically. Kernels over nodes give a warp a node. `large_state` has the layout of that
memory. `backends.cuda.scheduler` launches the kernels in the order in which they stand here:

    statistics    init_nodes, sum_chunks, quantize_moments, finish_stats
    histograms    gather_chunks, select_features, fill_histograms, scan_histograms   once a feature batch
    FAST          search_round                                                       until no node is busy
    partition     choose_splits, partition_chunks, finish_nodes
"""

from .._numba.compiling import device_function
from .._numba.gpu_launch import Kernel
from ..layout import LEAF
from ..shared import growing
from ..shared.arithmetic import INFINITY, sortable_bits
from ..shared.casts import int64
from ..shared.cuts import ABOVE_ALL_BINS, bucket_shift, count_buckets, no_split
from ..shared.fast import next_search, search_candidate
from ..shared.growing import FeatureDraw, Split, read_task
from ..shared.node_stats import may_split, prepare_factors, scaling_of
from ..shared.params import KernelParams, NodeRows, has_many_classes, has_y_range, is_categorical
from ..shared.primitives import Pointer, optional, ptr_add
from ..shared.storing import Partition, leaf_words, store_node
from ..shared.summaries import clear_ranges, extend_ranges
from ..shared.workspace import CANDIDATE, FEATURE, N_COUNTERS, batch_fields, bin_range_of
from . import gathering, scoring
from . import intrinsics as gpu
from . import large_state as large
from .gathering import Warp
from .intrinsics import atomic_add, atomic_max, atomic_min, sync_warp
from .large_state import Frontier, histogram, read_best, read_node, warp_of_chunk, warp_of_node
from .looping import block_items, strided, warp_items
from .subtrees import report_counters
from .upper_tree import N_BUSY, N_CHUNKS, N_UPPER, TREE, WORDS, enqueue


@device_function
def _shared_cells(warp: Warp, frontier: Frontier) -> Pointer:
    """Return this warp's part of shared memory, as histogram cells."""
    start = ptr_add(gpu.shared_memory(), gpu.warp_in_block() * frontier.shared_bytes)
    return gpu.ptr_cast_like(start, warp.cells)


@device_function
def _flush(warp: Warp, cells: Pointer, totals: Pointer, n: int) -> None:
    """Add the warp's own `cells` to the node's `totals`."""
    sync_warp()
    for index in warp.lanes(n):
        if cells[index]:
            atomic_add(totals, index, cells[index])


@Kernel
def init_nodes(params: KernelParams, frontier: Frontier) -> None:
    """Reset each node's memory, and append its chunks to `frontier.chunks`. A warp owns a node."""
    for index in warp_items(frontier.n_nodes):
        warp = warp_of_node(params, frontier, index, 0)
        state, n_chunks = (
            warp.state,
            (read_task(warp.fields).n + frontier.chunk_rows - 1) // frontier.chunk_rows,
        )
        scoring.clear(warp, state, large.STATE_FIELDS + params.criterion.n_moments())
        scoring.clear(warp, warp.by_class, params.n_classes)
        scoring.clear(warp, warp.gmem.counters, N_COUNTERS)
        clear_ranges(optional(params.summary_words), warp, params)
        first = 0
        if warp.is_leader():
            state[large.LOW_BITS], state[large.HIGH_BITS] = sortable_bits(INFINITY), sortable_bits(-INFINITY)
            state[large.LOWEST_RIGHT] = ABOVE_ALL_BINS
            first = atomic_add(frontier.upper.counts, N_CHUNKS, n_chunks)
        first = gpu.warp_shuffle(first, 0)
        for chunk in warp.lanes(n_chunks):
            frontier.chunks[first + chunk] = index << 32 | chunk * frontier.chunk_rows


@Kernel
def sum_chunks(params: KernelParams, frontier: Frontier) -> None:
    """Sum the rows into their node's `state`, `by_class` and `smem.ranges`. A warp owns a chunk."""
    for chunk in warp_items(frontier.upper.counts[N_CHUNKS]):
        warp, rows = warp_of_chunk(params, frontier, chunk)
        if not has_many_classes(params) or params.n_classes > frontier.shared_cells:
            sums = gathering.sum_rows(warp, params, rows, warp.by_class)
        else:
            cells = _shared_cells(warp, frontier)
            scoring.clear(warp, cells, params.n_classes)
            sums = gathering.sum_rows(warp, params, rows, cells)
            _flush(warp, cells, warp.by_class, params.n_classes)
        extend_ranges(optional(params.summary_words), warp, params, rows)
        if warp.is_leader():
            atomic_add(warp.state, large.SECOND_WEIGHT, sums.n_labels)
            atomic_add(warp.state, large.WEIGHT, sums.weight)
            atomic_add(warp.state, large.DRAWS, sums.draws)
            if has_y_range(params):
                atomic_min(warp.state, large.LOW_BITS, sortable_bits(sums.low))
                atomic_max(warp.state, large.HIGH_BITS, sortable_bits(sums.high))


@Kernel
def quantize_moments(params: KernelParams, frontier: Frontier) -> None:
    """Write rows' moments to `frontier.row_stats`, and sum them in the node `state`. A warp owns a chunk."""
    for chunk in warp_items(frontier.upper.counts[N_CHUNKS]):
        warp, rows = warp_of_chunk(params, frontier, chunk)
        for moment in range(params.criterion.n_moments()):
            scaling = scaling_of(large.read_stats(warp, 1))
            total, squares = gathering.quantize_moment(warp, params, rows, scaling, moment)
            if warp.is_leader():
                atomic_add(warp.state, large.STATE_FIELDS + moment, total)
                atomic_add(warp.state, large.SQUARES, squares)


@device_function
def _start_batch(warp: Warp, params: KernelParams, frontier: Frontier, draw: FeatureDraw) -> None:
    """Draw the node's next feature batch if it wants more candidates, and then count it as busy."""
    state, size, max_size = warp.state, 0, frontier.max_batch_size
    if growing.wants_more(params, draw):
        draw, size = gathering.draw_features(
            warp, params, read_task(warp.fields).key, draw, max_size, max_size
        )
    sync_warp()
    if warp.is_leader():
        state[large.HAS_BATCH] = size > 0
        state[large.DRAW_POSITION], state[large.N_CANDIDATES] = draw.position, draw.n_candidates
        if size:
            state[large.BATCH_SIZE] = size
            atomic_add(frontier.upper.counts, N_BUSY, 1)


@Kernel
def finish_stats(params: KernelParams, frontier: Frontier) -> None:
    """Complete each node's statistics and, unless it is a leaf, draw its first feature batch.

    A warp owns a node, and writes its `state` and `smem`; for a root, `buffers.tree_weights` too.
    """
    for index in warp_items(frontier.n_nodes):
        warp = warp_of_node(params, frontier, index, 0)
        state, task, tree_weights = warp.state, read_task(warp.fields), frontier.buffers.tree_weights
        sums = large.read_stats(warp, state[large.SECOND_WEIGHT])
        stats = gathering.assign_slots(warp, params, sums, warp.by_class)
        if warp.is_leader():
            state[large.N_LABELS] = stats.n_labels
            for moment in range(params.criterion.n_moments()):
                warp.smem.totals[1 + moment] = state[large.STATE_FIELDS + moment]
            if task.depth == 0:
                tree_weights[warp.fields[TREE]] = stats.weight
            state[large.TREE_WEIGHT] = tree_weights[warp.fields[TREE]]
        large.write_best(warp, no_split())
        prepare_factors(warp, params, stats, state[large.SQUARES])
        sync_warp()
        if may_split(params, stats, task.depth) and not params.criterion.is_settled(read_node(warp, params)):
            _start_batch(warp, params, frontier, growing.first_draw(params, task.n))


@Kernel
def gather_chunks(params: KernelParams, frontier: Frontier) -> None:
    """Copy the feature batch's bins to `frontier.bins`, and their ranges to `smem`. A warp owns a chunk."""
    for chunk in warp_items(frontier.upper.counts[N_CHUNKS]):
        warp, rows = warp_of_chunk(params, frontier, chunk)
        if warp.state[large.HAS_BATCH]:
            gathering.gather(warp, params, rows, warp.state[large.BATCH_SIZE], read_task(warp.fields).n)


@device_function
def _bucket_shift(params: KernelParams, fields: Pointer) -> int:
    """Return log2 of the bins in each bucket of a batch's feature. Every level has a bucket of its own."""
    return 0 if is_categorical(params.mapper, fields[FEATURE]) else bucket_shift(bin_range_of(fields))


@Kernel
def select_features(params: KernelParams, frontier: Frontier) -> None:
    """Make candidates of the batch's features that vary, and clear their histograms.

    A warp owns a node, and writes its `state`, `smem.feature_batch` and `cells`.
    """
    for index in warp_items(frontier.n_nodes):
        warp = warp_of_node(params, frontier, index, 0)
        if warp.state[large.HAS_BATCH]:
            batch_size, width = warp.state[large.BATCH_SIZE], read_node(warp, params).width
            draw = gathering.number_candidates(warp, large.read_draw(warp, params), batch_size)
            if warp.is_leader():
                warp.state[large.N_CANDIDATES] = draw.n_candidates
            for position in range(batch_size):
                fields = batch_fields(warp, position)
                if fields[CANDIDATE] >= 0:
                    n_buckets = count_buckets(bin_range_of(fields), _bucket_shift(params, fields))
                    scoring.clear(warp, histogram(warp, position), width * n_buckets)


@Kernel
def fill_histograms(params: KernelParams, frontier: Frontier) -> None:
    """Add the rows to their node's histograms in `cells`, by way of shared memory if a histogram fits there.

    A block, of any number of warps, owns a chunk, so its entries are read from memory once. A warp owns one
    feature of that chunk.
    """
    for chunk in block_items(frontier.upper.counts[N_CHUNKS]):
        warp, rows = warp_of_chunk(params, frontier, chunk)
        batch_size = warp.state[large.BATCH_SIZE] * warp.state[large.HAS_BATCH]
        for position in strided(gpu.warp_in_block(), batch_size, gpu.count_block_warps()):
            fields = batch_fields(warp, position)
            if fields[CANDIDATE] < 0:
                continue
            node, span, shift = read_node(warp, params), bin_range_of(fields), _bucket_shift(params, fields)
            bins = ptr_add(warp.bins, position * read_task(warp.fields).n)
            n_cells = node.width * count_buckets(span, shift)
            if n_cells <= frontier.shared_cells:
                cells = _shared_cells(warp, frontier)
                scoring.clear(warp, cells, n_cells)
                fill = scoring.fill_of(warp, rows, bins, cells, span.low, shift)
                scoring.add_rows(warp, params, node, fill, rows.n, None)
                _flush(warp, cells, histogram(warp, position), n_cells)
            else:
                fill = scoring.fill_of(warp, rows, bins, histogram(warp, position), span.low, shift)
                scoring.add_rows(warp, params, node, fill, rows.n, None)


@Kernel
def scan_histograms(params: KernelParams, frontier: Frontier) -> None:
    """Score numeric candidates, bound categorical ones for FAST, and draw another batch if one is wanted.

    A warp owns a node, and writes its `state`, `smem`, `gmem` and `cells`.
    """
    for index in warp_items(frontier.n_nodes):
        warp = warp_of_node(params, frontier, index, 0)
        state = warp.state
        if state[large.HAS_BATCH]:
            rows = NodeRows(frontier.buffers.entries, read_task(warp.fields).n, warp.fields[TREE])
            node, batch_size, n_used = (
                read_node(warp, params),
                state[large.BATCH_SIZE],
                state[large.LEVELS_USED],
            )
            best, n_used = growing.score_batch(warp, params, node, rows, batch_size, n_used, read_best(warp))
            large.write_best(warp, best)
            if warp.is_leader():
                state[large.LEVELS_USED] = n_used
            _start_batch(warp, params, frontier, large.read_draw(warp, params))


@Kernel
def search_round(params: KernelParams, frontier: Frontier) -> None:
    """Run one round of FAST: search the subsets of each node's categorical candidate of highest bound ψ.

    A warp owns a node, and writes its `state` and `gmem`. It counts the node as busy if another candidate's
    bound still beats the best score.
    """
    for index in warp_items(frontier.n_nodes):
        warp = warp_of_node(params, frontier, index, 0)
        state = warp.state
        if state[large.LEVELS_USED] == 0 or state[large.SEARCHED]:
            continue
        node, best = read_node(warp, params), read_best(warp)
        candidate = next_search(warp, params, node, state[large.N_CANDIDATES], best)
        if candidate >= 0:
            best = search_candidate(warp, params, node, candidate, best)
            large.write_best(warp, best)
            candidate = next_search(warp, params, node, state[large.N_CANDIDATES], best)
        sync_warp()
        if warp.is_leader():
            state[large.SEARCHED] = candidate < 0
            if candidate >= 0:
                atomic_add(frontier.upper.counts, N_BUSY, 1)


@Kernel
def choose_splits(params: KernelParams, frontier: Frontier) -> None:
    """Write each node's split to its `state`, and any level set to `upper.records`. A warp owns a node."""
    for index in warp_items(frontier.n_nodes):
        warp = warp_of_node(params, frontier, index, 0)
        n_candidates, tree_weight = warp.state[large.N_CANDIDATES], warp.state[large.TREE_WEIGHT]
        node = read_node(warp, params)
        split = growing.choose_split(warp, params, node, n_candidates, read_best(warp), tree_weight)
        if warp.is_leader():
            # If its record did not fit, the node becomes a leaf, and the host retries with more capacity.
            large.write_split(warp, split if split.payload >= 0 else Split(-1, 0, 0, 0))
        report_counters(warp, frontier.upper)


@Kernel
def partition_chunks(params: KernelParams, frontier: Frontier) -> None:
    """Partition each node's entries into the other half of `buffers.entries`, and sum the sides in `state`.

    A warp owns a chunk. It counts the rows that go each way, claims that many slots, and then fills them.
    """
    for chunk in warp_items(frontier.upper.counts[N_CHUNKS]):
        warp, rows = warp_of_chunk(params, frontier, chunk)
        state, split, task = warp.state, large.read_split(warp), read_task(warp.fields)
        if split.feature < 0:
            continue
        bins, n_left = (
            gathering.bins_for(warp, params, rows, state[large.BATCH_SIZE], split.feature, task.n),
            0,
        )
        for index in warp.lanes(rows.n):
            n_left += growing.split_sends_left(params, split, warp.records, int64(bins[index]))
        n_left = gpu.warp_sum(n_left)
        claimed = gpu.claim(state, large.CLAIMED, n_left | (rows.n - n_left) << 32)
        out = growing.entries_at(frontier.buffers, task.start, task.depth + 1)
        front, back = ptr_add(out, claimed & 0xFFFFFFFF), ptr_add(out, task.n - 1 - (claimed >> 32))
        sides = gathering.scatter(warp, params, rows, bins, split, front, back)
        if warp.is_leader():
            atomic_add(state, large.LEFT_WEIGHT, sides.left_weight)
            atomic_max(state, large.HIGHEST_LEFT, sides.highest_left)
            atomic_min(state, large.LOWEST_RIGHT, sides.lowest_right)
            atomic_max(state, large.N_MISSING, sides.n_missing)


@Kernel
def finish_nodes(params: KernelParams, frontier: Frontier) -> None:
    """Write each node's WORDS and record to `upper`, and queue its children there. A warp owns a node."""
    for index in warp_items(frontier.n_nodes):
        warp = warp_of_node(params, frontier, index, 0)
        state, split = warp.state, large.read_split(warp)
        stats = large.read_stats(warp, state[large.N_LABELS])
        link = LEAF | stats.draws
        if split.feature < 0:
            test, payload = leaf_words(warp, params, stats, state[large.SQUARES])
        else:
            n_left, left_weight = state[large.CLAIMED] & 0xFFFFFFFF, state[large.LEFT_WEIGHT]
            highest_left, lowest_right = state[large.HIGHEST_LEFT], state[large.LOWEST_RIGHT]
            sides = Partition(n_left, left_weight, highest_left, lowest_right, state[large.N_MISSING])
            test, payload = growing.split_words(warp, params, split, sides, stats, state[large.SQUARES])
            if warp.is_leader():
                link = atomic_add(frontier.upper.counts, N_UPPER, 2)
                for child in growing.children_of(read_task(warp.fields), n_left, link):
                    enqueue(frontier.upper, child.node, warp.fields[TREE], child)
        store_node(warp, ptr_add(warp.fields, WORDS), link, test, payload)
