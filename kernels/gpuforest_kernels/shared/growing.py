"""Grows a subtree depth first. A CPU thread grows whole trees with it, and a warp finishes small nodes.

The decisions are here. The loops over rows are methods of the team:

    tally(job, rows)                              fills `smem.totals`, `classes` and `slots` for the labels
    add_moments(job, rows, frame)                 adds the moments to `smem.totals`; returns the squares
    prepare(job, node, rows, depth)               readies a node for its waves
    next_wave(job, rows, key, draw)               fills `smem.feature_batch`, and gathers those features' ranks
    best_numeric(job, node, rows, n_in_wave)      the best cut of the wave's numeric features
    pool(job, node, rows, index, table)           pools a categorical feature; returns its number of levels
    focus(job, rows, turn)                        comes before a categorical feature's search
    partition(job, rows, n_in_wave, route, out)   left rows to the front of `out`, right rows to the back
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from ..layout import KIND_SHIFT, LEAF, NODE_WORDS, THRESHOLD
from .casts import int64
from .cuts import CANDIDATE_SHIFT, BestSplit, better, bin_goes_left, no_split
from .fast import admit_levels, candidate_levels, next_search, penalty, search_candidate
from .node_stats import (
    WORST,
    Node,
    NodeStats,
    frame_of,
    gains_enough,
    is_pure,
    make_node,
    may_split,
    prepare_factors,
)
from .params import KernelParams, NodeRows, is_categorical
from .primitives import Pointer, optional, shifted
from .rng import LEFT, RIGHT, count_places, derive
from .routing import is_listed
from .significance import count_cuts, passes_test
from .storing import Partition, Words, leaf_words, level_words, store_node, threshold_words
from .summaries import clear_ranges, widen_ranges, with_summary
from .workspace import (
    CANDIDATE,
    CANDIDATE_BOUND,
    CANDIDATE_FEATURE,
    CANDIDATE_PENALTY,
    FEATURE,
    LEVEL_SLOTS,
    StatsTable,
    ThreadGroup,
    candidate_at,
    in_batch,
    span_of,
)

OUT_OF_RECORDS = -1
TASK_FIELDS = 5


class NodeTask(NamedTuple):
    """A node that waits to be grown."""

    start: int  # of its entries
    n: int
    depth: int
    key: int
    node: int


class EntryBuffers(NamedTuple):
    """The entries of a batch of trees. A node's lie in the half that its depth's parity picks."""

    entries: Pointer
    half: int
    tree_weights: Pointer  # int64, written at each root


class FeatureDraw(NamedTuple):
    """How far a node has come in its random order of features."""

    place: int
    n_candidates: int  # features used; those that are constant in the node take no turn
    n_wanted: int


class Split(NamedTuple):
    """A chosen split, as a partition needs it."""

    feature: int  # -1 for no split
    cut: int
    test: int  # with `payload`, the stored words, if the feature is categorical
    payload: int


@device_function
def read_task(fields: Pointer) -> NodeTask:
    return NodeTask(fields[0], fields[1], fields[2], fields[3], fields[4])


@device_function
def write_task(fields: Pointer, task: NodeTask) -> None:
    fields[0], fields[1], fields[2], fields[3], fields[4] = task


@device_function
def children_of(task: NodeTask, n_left: int, left_node: int) -> tuple[NodeTask, NodeTask]:
    return (
        NodeTask(task.start, n_left, task.depth + 1, derive(task.key, LEFT), left_node),
        NodeTask(
            task.start + n_left, task.n - n_left, task.depth + 1, derive(task.key, RIGHT), left_node + 1
        ),
    )


@device_function
def entries_at(buffers: EntryBuffers, start: int, depth: int) -> Pointer:
    return shifted(buffers.entries, (depth & 1) * buffers.half + start)


@device_function
def first_draw(params: KernelParams, n_rows: int) -> FeatureDraw:
    # Every feature that parts two rows scores the same, and the first wins ties.
    return FeatureDraw(0, 0, 1 if n_rows == 2 else params.max_features)


@device_function
def wants_more(params: KernelParams, draw: FeatureDraw) -> bool:
    return draw.n_candidates < draw.n_wanted and draw.place < count_places(params.mapper.n_features)


@device_function
def _pool_feature(
    n_levels: Pointer,
    threads: ThreadGroup,
    params: KernelParams,
    node: Node,
    rows: NodeRows,
    index: int,
    offset: int,
    best: BestSplit,
) -> tuple[BestSplit, int]:
    if n_levels is None:
        return best, offset
    fields = in_batch(threads, index)
    span = span_of(fields)
    levels = StatsTable(shifted(threads.gmem.levels, offset), min(span.high - span.low + 2, rows.n), 0)
    levels = StatsTable(
        levels.cells, levels.stride, threads.level_histogram(params, node, rows, index, levels)
    )
    cost = penalty(params, node, levels.n, n_levels[fields[FEATURE]])
    best = admit_levels(threads, params, node, int64(fields[CANDIDATE]), offset, levels, cost, best)
    return best, offset + levels.stride * (node.width + LEVEL_SLOTS)


@device_function
def score_batch(
    threads: ThreadGroup,
    params: KernelParams,
    node: Node,
    rows: NodeRows,
    batch_size: int,
    offset: int,
    best: BestSplit,
) -> tuple[BestSplit, int]:
    """Scores numeric features and bounds categorical ones. `offset` is the free part of `gmem.levels`."""
    count_cuts(optional(params.counts_cuts), threads, params, node, rows, batch_size)
    best = better(best, threads.best_numeric(params, node, rows, batch_size))
    for index in threads.lanes(batch_size):
        feature, candidate = in_batch(threads, index)[FEATURE], in_batch(threads, index)[CANDIDATE]
        if candidate >= 0:
            (
                candidate_at(threads, candidate)[CANDIDATE_FEATURE],
                candidate_at(threads, candidate)[CANDIDATE_BOUND],
            ) = feature, WORST
    threads.sync()
    for index in range(batch_size if len(params.mapper.n_levels) else 0):
        if in_batch(threads, index)[CANDIDATE] >= 0 and is_categorical(
            params.mapper, in_batch(threads, index)[FEATURE]
        ):
            best, offset = _pool_feature(
                optional(params.mapper.n_levels), threads, params, node, rows, index, offset, best
            )
    return best, offset


@device_function
def _run_fast(
    n_levels: Pointer,
    threads: ThreadGroup,
    params: KernelParams,
    node: Node,
    rows: NodeRows,
    n_candidates: int,
    best: BestSplit,
) -> BestSplit:
    if n_levels is None:
        return best
    while True:
        candidate = next_search(threads, params, node, n_candidates, best)
        if candidate < 0:
            return best
        threads.focus(params, rows, candidate)
        best = search_candidate(threads, params, node, candidate, best)


@device_function
def _level_words(n_levels: Pointer, threads: ThreadGroup, node: Node, feature: int, candidate: int) -> Words:
    if n_levels is None:
        return 0, 0
    return level_words(threads, node, feature, candidate_levels(threads, candidate))


@device_function
def choose_split(
    threads: ThreadGroup,
    params: KernelParams,
    node: Node,
    n_candidates: int,
    best: BestSplit,
    tree_weight: int,
) -> Split:
    if best.score == WORST:
        return Split(-1, 0, 0, 0)
    candidate = best.cut >> CANDIDATE_SHIFT
    feature = int64(candidate_at(threads, candidate)[CANDIDATE_FEATURE])
    by_level = is_categorical(params.mapper, feature)
    score = best.score + candidate_at(threads, candidate)[CANDIDATE_PENALTY] if by_level else best.score
    is_significant = passes_test(optional(params.counts_cuts), threads, params, node, n_candidates, score)
    if not (is_significant and gains_enough(params, node, score, tree_weight)):
        return Split(-1, 0, 0, 0)
    if not by_level:
        return Split(feature, best.cut, 0, 0)
    test, payload = _level_words(optional(params.mapper.n_levels), threads, node, feature, candidate)
    return Split(feature, best.cut, test, payload)


@device_function
def is_numeric(split: Split) -> bool:
    return split.test >> KIND_SHIFT == THRESHOLD


@device_function
def bin_follows_left(params: KernelParams, split: Split, records: Pointer, bin: int) -> bool:
    if len(params.mapper.n_levels) == 0 or is_numeric(split):
        return bin_goes_left(split.cut, bin)
    return is_listed(split.test >> KIND_SHIFT, split.payload, records, bin)


@device_function
def split_words(
    threads: ThreadGroup, params: KernelParams, split: Split, sides: Partition, stats: NodeStats, squares: int
) -> Words:
    test, payload = split.test, split.payload
    if is_numeric(split):
        test, payload = threshold_words(threads, params, split.feature, split.cut, sides, stats.weight)
    return with_summary(optional(params.summaries), threads, params, stats, squares, test, payload)


@device_function
def find_split(
    threads: ThreadGroup, params: KernelParams, node: Node, rows: NodeRows, task: NodeTask, tree_weight: int
) -> tuple[Split, int]:
    threads.prepare(params, node, rows, task.depth)
    best, draw, offset, batch_size = no_split(), first_draw(params, rows.n), 0, 0
    while wants_more(params, draw):
        draw, batch_size = threads.next_batch(params, rows, task.key, draw)
        best, offset = score_batch(threads, params, node, rows, batch_size, offset, best)
    if offset:
        best = _run_fast(
            optional(params.mapper.n_levels), threads, params, node, rows, draw.n_candidates, best
        )
    return choose_split(threads, params, node, draw.n_candidates, best, tree_weight), batch_size


@device_function
def grow_subtree(
    threads: ThreadGroup,
    params: KernelParams,
    buffers: EntryBuffers,
    tree: int,
    task: NodeTask,
    nodes: Pointer,
) -> int:
    """Writes `nodes`, with `task` as node 0, and returns their number or OUT_OF_RECORDS."""
    n_nodes, n_waiting = 1, 0
    tree_weight = buffers.tree_weights[tree]
    while True:
        rows = NodeRows(entries_at(buffers, task.start, task.depth), task.n, tree)
        stats, squares = threads.compute_stats(params, rows), 0
        if task.depth == 0:
            tree_weight = stats.weight
        clear_ranges(optional(params.summaries), threads, params)
        widen_ranges(optional(params.summaries), threads, params, rows)
        if params.criterion.n_moments() and not is_pure(params, stats):
            squares = threads.add_moments(params, rows, frame_of(stats))
        prepare_factors(threads, params, stats, squares)
        split, batch_size = Split(-1, 0, 0, 0), 0
        if may_split(params, stats, task.depth):
            node = make_node(params, threads.smem, stats, rows.n, squares, tree_weight)
            if not params.criterion.is_settled(node):
                split, batch_size = find_split(threads, params, node, rows, task, tree_weight)
        if split.payload < 0:
            return OUT_OF_RECORDS

        words = shifted(nodes, task.node * NODE_WORDS)
        if split.feature < 0:
            link = LEAF | stats.draws
            test, payload = leaf_words(threads, params, stats, squares)
        else:
            sides = threads.partition(
                params, rows, batch_size, split, entries_at(buffers, task.start, task.depth + 1)
            )
            link = n_nodes
            test, payload = split_words(threads, params, split, sides, stats, squares)
            task, right = children_of(task, sides.n_left, n_nodes)
            if threads.leads():
                write_task(shifted(threads.stack, n_waiting * TASK_FIELDS), right)
            n_nodes, n_waiting = n_nodes + 2, n_waiting + 1
        if payload < 0:
            return OUT_OF_RECORDS
        store_node(threads, words, link, test, payload)
        threads.sync()
        if split.feature < 0:
            if n_waiting == 0:
                return n_nodes
            n_waiting -= 1
            task = read_task(shifted(threads.stack, n_waiting * TASK_FIELDS))
