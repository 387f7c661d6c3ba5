"""Kernels that split large nodes, of many trees at once.

Kernels over rows give each warp a chunk of one node. Kernels over nodes give each warp a node, whose scratch
memory lasts from launch to launch. The host runs them in the order in which they stand here.
"""

from .._numba.compiling import rule
from ..layout import LEAF
from ..shared.arithmetic import INFINITY, sortable_bits
from ..shared.casts import int64
from ..shared.cuts import ABOVE_ALL_RANKS, bucket_shift, count_buckets, no_split
from ..shared.fast import next_search, search_turn
from ..shared.growing import (
    Bags,
    Draw,
    Route,
    children_of,
    choose_route,
    entries_at,
    first_draw,
    follows_left,
    read_task,
    score_wave,
    split_words,
    wants_more,
)
from ..shared.node_stats import frame_of, may_split, prepare_factors
from ..shared.params import Job, Rows, has_many_classes, is_categorical, is_framed
from ..shared.primitives import Pointer, optional, shifted
from ..shared.storing import Sides, leaf_words, store_node
from ..shared.summaries import clear_ranges, widen_ranges
from ..shared.workspace import FEATURE, TURN, Team, in_wave, span_of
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
    N_IN_WAVE,
    N_LABELS,
    N_MISSING,
    N_TURNS,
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
    read_route,
    read_tally,
    warp_of_chunk,
    warp_of_node,
    write_best,
    write_route,
)
from .looping import long_strided, strided
from .subtrees import report_counters, reset_counters
from .upper_tree import N_BUSY, N_CHUNKS, N_TOPS, TREE, WORDS, Tops, enqueue


@rule
def _own_cells(step: Step, like: Pointer) -> Pointer:
    return viewed_as(shifted(shared_memory(), warp_in_block() * step.shared_bytes), like)


@Kernel
def open_nodes(job: Job, tops: Tops, step: Step) -> None:
    """A warp owns a node. It resets its state, and lists its chunks."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(job, tops, step, index, 0)
        state, n_chunks = warp.state, (read_task(warp.top).n + step.chunk_rows - 1) // step.chunk_rows
        scoring.clear(warp, state, STATE_FIELDS + job.criterion.n_moments())
        scoring.clear(warp, warp.by_class, job.n_classes)
        reset_counters(warp)
        clear_ranges(optional(job.summaries), warp, job)
        first = 0
        if warp.leads():
            state[LOW_BITS], state[HIGH_BITS] = sortable_bits(INFINITY), sortable_bits(-INFINITY)
            state[LOWEST_RIGHT] = ABOVE_ALL_RANKS
            first = atomic_add(tops.counts, N_CHUNKS, n_chunks)
        first = from_lane(first, 0)
        for chunk in warp.lanes(n_chunks):
            step.chunks[first + chunk] = index << 32 | chunk * step.chunk_rows


@Kernel
def tally_chunks(job: Job, bags: Bags, tops: Tops, step: Step) -> None:
    """A warp owns a chunk, and adds to its node's sums."""
    for chunk in long_strided(warp_number(), tops.counts[N_CHUNKS], count_warps()):
        warp, rows = warp_of_chunk(job, bags, tops, step, chunk)
        if not has_many_classes(job) or job.n_classes > step.shared_cells:
            sums = gathering.sum_rows(warp, job, rows, warp.by_class)
        else:
            cells = _own_cells(step, warp.cells)
            scoring.clear(warp, cells, job.n_classes)
            sums = gathering.sum_rows(warp, job, rows, cells)
            _flush(warp, cells, warp.by_class, job.n_classes)
        widen_ranges(optional(job.summaries), warp, job, rows)
        if warp.leads():
            atomic_add(warp.state, SECOND_WEIGHT, sums.n_labels)
            atomic_add(warp.state, WEIGHT, sums.weight)
            atomic_add(warp.state, DRAWS, sums.draws)
            if is_framed(job):
                atomic_min(warp.state, LOW_BITS, sortable_bits(sums.low))
                atomic_max(warp.state, HIGH_BITS, sortable_bits(sums.high))


@rule
def _flush(warp: Team, cells: Pointer, totals: Pointer, n: int) -> None:
    sync_warp()
    for index in warp.lanes(n):
        if cells[index]:
            atomic_add(totals, index, cells[index])


@Kernel
def fix_moments(job: Job, bags: Bags, tops: Tops, step: Step) -> None:
    """A warp owns a chunk. It writes its rows' amounts, and adds them to its node's sums."""
    for chunk in long_strided(warp_number(), tops.counts[N_CHUNKS], count_warps()):
        warp, rows = warp_of_chunk(job, bags, tops, step, chunk)
        for moment in range(job.criterion.n_moments()):
            total, squares = gathering.fix_moment(warp, job, rows, frame_of(read_tally(warp, 1)), moment)
            if warp.leads():
                atomic_add(warp.state, STATE_FIELDS + moment, total)
                atomic_add(warp.state, SQUARES, squares)


@rule
def _start_wave(warp: Team, job: Job, tops: Tops, step: Step, draw: Draw) -> None:
    n_in_wave = 0
    if wants_more(job, draw):
        draw, n_in_wave = gathering.draw_features(
            warp, job, read_task(warp.top).key, draw, step.wave, step.wave
        )
    sync_warp()
    if warp.leads():
        warp.state[DRAWING], warp.state[DRAW_PLACE], warp.state[N_TURNS] = (
            n_in_wave > 0,
            draw.place,
            draw.n_turns,
        )
        if n_in_wave:
            warp.state[N_IN_WAVE] = n_in_wave
            atomic_add(tops.counts, N_BUSY, 1)


@Kernel
def begin_nodes(job: Job, bags: Bags, tops: Tops, step: Step) -> None:
    """A warp owns a node. It completes the node's tally and, unless it is a leaf, draws its first wave."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(job, tops, step, index, 0)
        task = read_task(warp.top)
        tally = gathering.number_labels(warp, job, read_tally(warp, warp.state[SECOND_WEIGHT]), warp.by_class)
        if warp.leads():
            warp.state[N_LABELS] = tally.n_labels
            for moment in range(job.criterion.n_moments()):
                warp.near.totals[1 + moment] = warp.state[STATE_FIELDS + moment]
            if task.depth == 0:
                bags.tree_weights[warp.top[TREE]] = tally.weight
            warp.state[TREE_WEIGHT] = bags.tree_weights[warp.top[TREE]]
        write_best(warp, no_split())
        prepare_factors(warp, job, tally, warp.state[SQUARES])
        sync_warp()
        if may_split(job, tally, task.depth) and not job.criterion.is_settled(read_node(warp, job)):
            _start_wave(warp, job, tops, step, first_draw(job, task.n))


@Kernel
def gather_chunks(job: Job, bags: Bags, tops: Tops, step: Step) -> None:
    """A warp owns a chunk. It writes its rows' ranks for the wave, and widens its node's spans."""
    for chunk in long_strided(warp_number(), tops.counts[N_CHUNKS], count_warps()):
        warp, rows = warp_of_chunk(job, bags, tops, step, chunk)
        if warp.state[DRAWING]:
            gathering.gather(warp, job, rows, warp.state[N_IN_WAVE], read_task(warp.top).n)


@rule
def _shift_for(job: Job, fields: Pointer) -> int:
    return 0 if is_categorical(job.bins, fields[FEATURE]) else bucket_shift(span_of(fields))


@Kernel
def select_features(job: Job, tops: Tops, step: Step) -> None:
    """A warp owns a node. It gives turns to the wave's features that vary, and clears their histograms."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(job, tops, step, index, 0)
        if warp.state[DRAWING]:
            n_in_wave, width = warp.state[N_IN_WAVE], read_node(warp, job).width
            draw = gathering.give_turns(warp, read_draw(warp, job), n_in_wave)
            if warp.leads():
                warp.state[N_TURNS] = draw.n_turns
            for place in range(n_in_wave):
                fields = in_wave(warp, place)
                if fields[TURN] >= 0:
                    n_buckets = count_buckets(span_of(fields), _shift_for(job, fields))
                    scoring.clear(warp, histogram(warp, place), width * n_buckets)


@Kernel
def fill_histograms(job: Job, bags: Bags, tops: Tops, step: Step) -> None:
    """A block owns a chunk, and a warp one feature of it, so the entries are read from memory once. The warp
    adds to its node's histogram: through shared memory, if that fits."""
    for chunk in long_strided(block_number(), tops.counts[N_CHUNKS], count_blocks_in_grid()):
        warp, rows = warp_of_chunk(job, bags, tops, step, chunk)
        for place in strided(
            warp_in_block(), warp.state[N_IN_WAVE] * warp.state[DRAWING], count_block_warps()
        ):
            fields = in_wave(warp, place)
            if fields[TURN] < 0:
                continue
            node, span, shift = read_node(warp, job), span_of(fields), _shift_for(job, fields)
            ranks, n_cells = (
                shifted(warp.ranks, place * read_task(warp.top).n),
                node.width * count_buckets(span, shift),
            )
            if n_cells <= step.shared_cells:
                cells = _own_cells(step, warp.cells)
                scoring.clear(warp, cells, n_cells)
                filling = scoring.filling_of(warp, rows, ranks, cells, span.low, shift)
                scoring.fill_buckets(warp, job, node, filling, rows.n, None)
                _flush(warp, cells, histogram(warp, place), n_cells)
            else:
                filling = scoring.filling_of(warp, rows, ranks, histogram(warp, place), span.low, shift)
                scoring.fill_buckets(warp, job, node, filling, rows.n, None)


@Kernel
def scan_histograms(job: Job, bags: Bags, tops: Tops, step: Step) -> None:
    """A warp owns a node. It scores numeric features, and pools categorical ones and bounds them by ψ. Then
    it draws another wave, if the node wants one."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(job, tops, step, index, 0)
        if warp.state[DRAWING]:
            state, rows = warp.state, Rows(bags.entries, read_task(warp.top).n, warp.top[TREE])
            best, offset = score_wave(
                warp, job, read_node(warp, job), rows, state[N_IN_WAVE], state[LEVELS_USED], read_best(warp)
            )
            write_best(warp, best)
            if warp.leads():
                state[LEVELS_USED] = offset
            _start_wave(warp, job, tops, step, read_draw(warp, job))


@Kernel
def search_round(job: Job, tops: Tops, step: Step) -> None:
    """One round of FAST. A warp owns a node, and searches its waiting feature of highest ψ. It counts the
    node as busy if another's ψ still beats the best score."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(job, tops, step, index, 0)
        state = warp.state
        if state[LEVELS_USED] == 0 or state[SEARCHED]:
            continue
        node, best = read_node(warp, job), read_best(warp)
        turn = next_search(warp, job, node, state[N_TURNS], best)
        if turn >= 0:
            best = search_turn(warp, job, node, turn, best)
            write_best(warp, best)
            turn = next_search(warp, job, node, state[N_TURNS], best)
        sync_warp()
        if warp.leads():
            state[SEARCHED] = turn < 0
            if turn >= 0:
                atomic_add(tops.counts, N_BUSY, 1)


@Kernel
def route_nodes(job: Job, tops: Tops, step: Step) -> None:
    """A warp owns a node, and writes its route, and the record of its levels."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(job, tops, step, index, 0)
        n_turns, tree_weight = warp.state[N_TURNS], warp.state[TREE_WEIGHT]
        route = choose_route(warp, job, read_node(warp, job), n_turns, read_best(warp), tree_weight)
        if warp.leads():
            # Without room for its record the node becomes a leaf, and the host starts again with more.
            write_route(warp, route if route.payload >= 0 else Route(-1, 0, 0, 0))
        report_counters(warp, tops)


@Kernel
def partition_chunks(job: Job, bags: Bags, tops: Tops, step: Step) -> None:
    """A warp owns a chunk. It claims room on each side of its node, and writes its entries there."""
    for chunk in long_strided(warp_number(), tops.counts[N_CHUNKS], count_warps()):
        warp, rows = warp_of_chunk(job, bags, tops, step, chunk)
        state, route, task = warp.state, read_route(warp), read_task(warp.top)
        if route.feature < 0:
            continue
        ranks, n_left = gathering.ranks_for(warp, job, rows, state[N_IN_WAVE], route.feature, task.n), 0
        for index in warp.lanes(rows.n):
            n_left += follows_left(job, route, warp.records, int64(ranks[index]))
        n_left = warp_sum(n_left)
        claim = n_left | (rows.n - n_left) << 32
        claimed = from_lane(atomic_add(state, CLAIMED, claim) if warp.leads() else 0, 0)
        out = entries_at(bags, task.start, task.depth + 1)
        front, back = shifted(out, claimed & 0xFFFFFFFF), shifted(out, task.n - 1 - (claimed >> 32))
        sides = gathering.scatter(warp, job, rows, ranks, route, front, back)
        if warp.leads():
            atomic_add(state, LEFT_WEIGHT, sides.left_weight)
            atomic_max(state, HIGHEST_LEFT, sides.highest_left)
            atomic_min(state, LOWEST_RIGHT, sides.lowest_right)
            atomic_max(state, N_MISSING, sides.n_missing)


@Kernel
def close_nodes(job: Job, tops: Tops, step: Step) -> None:
    """A warp owns a node. It writes its top's words, and queues its children."""
    for index in long_strided(warp_number(), step.n_nodes, count_warps()):
        warp = warp_of_node(job, tops, step, index, 0)
        state, route = warp.state, read_route(warp)
        tally = read_tally(warp, state[N_LABELS])
        link = LEAF | tally.draws
        if route.feature < 0:
            test, payload = leaf_words(warp, job, tally, state[SQUARES])
        else:
            n_left = state[CLAIMED] & 0xFFFFFFFF
            sides = Sides(
                n_left, state[LEFT_WEIGHT], state[HIGHEST_LEFT], state[LOWEST_RIGHT], state[N_MISSING]
            )
            test, payload = split_words(warp, job, route, sides, tally, state[SQUARES])
            if warp.leads():
                link = atomic_add(tops.counts, N_TOPS, 2)
                for child in children_of(read_task(warp.top), n_left, link):
                    enqueue(tops, child.node, warp.top[TREE], child)
        store_node(warp, shifted(warp.top, WORDS), link, test, payload)
