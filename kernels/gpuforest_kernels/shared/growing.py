"""Grows a subtree depth first: a whole tree on a CPU thread, or what is below a small node on a warp.

A node goes through features in its own random order, a batch at a time, until `max_features` of them have
proved not to be constant in it. Those are its candidates, numbered from 0. Numeric ones are scored at once,
and categorical ones are then searched by FAST (see `shared.fast`). The best split partitions the node's
entries.

The decisions are all here. The loops over rows are methods of the thread group (see `shared.workspace`):

    compute_stats(params, rows)               returns `NodeStats`; fills `smem.totals`, `classes`, `slots`
    add_moments(params, rows, scaling)        writes the moments to `smem.totals`; returns the squares
    prepare(params, node, rows, depth)        runs once before a node's feature batches
    next_batch(params, rows, key, draw)       fills `smem.feature_batch`, and gathers those features' bins
    best_numeric(params, node, rows, n)       returns the best cut of the batch's numeric features
    level_histogram(params, node, rows, index, table)
                                              fills a categorical feature's table; returns its levels
    begin_search(params, rows, candidate)     runs before a categorical feature's subset search
    partition(params, rows, n, split, out)    writes left entries to the front of `out`, right to the back
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from ..layout import KIND_SHIFT, LEAF, NODE_WORDS, THRESHOLD
from . import node_stats
from . import workspace as ws
from .casts import int64
from .cuts import CANDIDATE_SHIFT, BestSplit, best_of, bin_goes_left, no_split
from .fast import bound_levels, candidate_levels, next_search, penalty, search_candidate
from .node_stats import WORST, Node, NodeStats
from .params import KernelParams, NodeRows, is_categorical
from .primitives import Pointer, optional, ptr_add
from .rng import LEFT, RIGHT, fold_in, order_length
from .routing import is_listed
from .significance import count_cuts, passes_test
from .storing import NodeWords, Partition, leaf_words, level_words, store_node, threshold_words
from .summaries import clear_ranges, extend_ranges, with_summary
from .workspace import StatsTable, ThreadGroup, batch_fields, bin_range_of, candidate_at

OUT_OF_RECORDS = -1
TASK_FIELDS = 5


class NodeTask(NamedTuple):
    """A node that is waiting to be grown."""

    start: int  # of its entries
    n: int  # entries
    depth: int
    key: int  # see `shared.rng`
    node: int  # its number in the tree


class EntryBuffers(NamedTuple):
    """The entries of a batch of trees, in two halves. A partition moves a node's from one to the other.

    So a node at an even depth has its entries in the first half, and one at an odd depth in the second.
    """

    entries: Pointer
    half: int  # the length of each
    tree_weights: Pointer  # int64, each tree's total weight


class FeatureDraw(NamedTuple):
    """A node's progress through its random order of features."""

    position: int  # the next position in the order
    n_candidates: int  # features tried so far, not counting those that are constant in the node
    n_wanted: int


class Split(NamedTuple):
    """A chosen split, in the form that a partition needs."""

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
    """Return the tasks of a node's left and right child."""
    depth = task.depth + 1
    left = NodeTask(task.start, n_left, depth, fold_in(task.key, LEFT), left_node)
    return left, NodeTask(
        task.start + n_left, task.n - n_left, depth, fold_in(task.key, RIGHT), left_node + 1
    )


@device_function
def entries_at(buffers: EntryBuffers, start: int, depth: int) -> Pointer:
    return ptr_add(buffers.entries, (depth & 1) * buffers.half + start)


@device_function
def first_draw(params: KernelParams, n_rows: int) -> FeatureDraw:
    """Return the state of a node that has tried no feature yet."""
    # Every feature that separates two rows scores the same, and the first wins ties.
    return FeatureDraw(0, 0, 1 if n_rows == 2 else params.max_features)


@device_function
def wants_more(params: KernelParams, draw: FeatureDraw) -> bool:
    """True if the node needs more candidates, and has features left to try."""
    return draw.n_candidates < draw.n_wanted and draw.position < order_length(params.mapper.n_features)


@device_function
def _bound_categorical(
    n_levels: Pointer,
    threads: ThreadGroup,
    params: KernelParams,
    node: Node,
    rows: NodeRows,
    index: int,
    offset: int,
    best: BestSplit,
) -> tuple[BestSplit, int]:
    """Build a categorical feature's histogram at `offset` in `gmem.levels`, and hand it to FAST.

    Returns the best split so far, and the offset after the histogram.
    """
    if n_levels is None:
        return best, offset
    fields = batch_fields(threads, index)
    codes = bin_range_of(fields)
    empty = StatsTable(ptr_add(threads.gmem.levels, offset), min(codes.high - codes.low + 2, rows.n), 0)
    levels = StatsTable(empty.cells, empty.stride, threads.level_histogram(params, node, rows, index, empty))
    cost = penalty(params, node, levels.n, n_levels[fields[ws.FEATURE]])
    best = bound_levels(threads, params, node, int64(fields[ws.CANDIDATE]), offset, levels, cost, best)
    return best, offset + levels.stride * (node.width + ws.LEVEL_SLOTS)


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
    """Score a batch's numeric features, and compute the bound ψ of its categorical ones.

    `offset` is where the free part of `gmem.levels` begins. Returns the best split so far, and the new
    offset.
    """
    count_cuts(optional(params.counts_cuts), threads, params, node, rows, batch_size)
    best = best_of(best, threads.best_numeric(params, node, rows, batch_size))
    for index in threads.lanes(batch_size):
        feature, candidate = (
            batch_fields(threads, index)[ws.FEATURE],
            batch_fields(threads, index)[ws.CANDIDATE],
        )
        if candidate >= 0:
            tried = candidate_at(threads, candidate)
            tried[ws.CANDIDATE_FEATURE], tried[ws.CANDIDATE_BOUND] = feature, WORST
    threads.sync()
    for index in range(batch_size if len(params.mapper.n_levels) else 0):
        fields, n_levels = batch_fields(threads, index), optional(params.mapper.n_levels)
        if fields[ws.CANDIDATE] >= 0 and is_categorical(params.mapper, fields[ws.FEATURE]):
            best, offset = _bound_categorical(n_levels, threads, params, node, rows, index, offset, best)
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
    """Search the categorical candidates that could still win, and return the best split of all."""
    if n_levels is None:
        return best
    while True:
        candidate = next_search(threads, params, node, n_candidates, best)
        if candidate < 0:
            return best
        threads.begin_search(params, rows, candidate)
        best = search_candidate(threads, params, node, candidate, best)


@device_function
def _level_words(
    n_levels: Pointer, threads: ThreadGroup, node: Node, feature: int, candidate: int
) -> NodeWords:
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
    """Return `best` as a `Split`; or one of feature -1 if there is none, or it is too weak to be made."""
    if best.score == WORST:
        return Split(-1, 0, 0, 0)
    candidate = best.cut >> CANDIDATE_SHIFT
    feature = int64(candidate_at(threads, candidate)[ws.CANDIDATE_FEATURE])
    has_levels = is_categorical(params.mapper, feature)
    score = best.score + candidate_at(threads, candidate)[ws.CANDIDATE_PENALTY] if has_levels else best.score
    is_significant = passes_test(optional(params.counts_cuts), threads, params, node, n_candidates, score)
    if not (is_significant and node_stats.gains_enough(params, node, score, tree_weight)):
        return Split(-1, 0, 0, 0)
    if not has_levels:
        return Split(feature, best.cut, 0, 0)
    test, payload = _level_words(optional(params.mapper.n_levels), threads, node, feature, candidate)
    return Split(feature, best.cut, test, payload)


@device_function
def is_numeric(split: Split) -> bool:
    return split.test >> KIND_SHIFT == THRESHOLD


@device_function
def split_sends_left(params: KernelParams, split: Split, records: Pointer, bin: int) -> bool:
    """True if a row with this bin goes left at a split of either kind."""
    if len(params.mapper.n_levels) == 0 or is_numeric(split):
        return bin_goes_left(split.cut, bin)
    return is_listed(split.test >> KIND_SHIFT, split.payload, records, bin)


@device_function
def split_words(
    threads: ThreadGroup, params: KernelParams, split: Split, sides: Partition, stats: NodeStats, squares: int
) -> NodeWords:
    """Encode a split node as (TEST, PAYLOAD), once its rows have been partitioned."""
    test, payload = split.test, split.payload
    if is_numeric(split):
        test, payload = threshold_words(threads, params, split.feature, split.cut, sides, stats.weight)
    return with_summary(optional(params.summary_words), threads, params, stats, squares, test, payload)


@device_function
def find_split(
    threads: ThreadGroup, params: KernelParams, node: Node, rows: NodeRows, task: NodeTask, tree_weight: int
) -> tuple[Split, int]:
    """Return a node's best split, and the size of its last feature batch, which a partition can reuse."""
    threads.prepare(params, node, rows, task.depth)
    best, draw, offset, batch_size = no_split(), first_draw(params, rows.n), 0, 0
    while wants_more(params, draw):
        draw, batch_size = threads.next_batch(params, rows, task.key, draw)
        best, offset = score_batch(threads, params, node, rows, batch_size, offset, best)
    if offset:
        n_levels = optional(params.mapper.n_levels)
        best = _run_fast(n_levels, threads, params, node, rows, draw.n_candidates, best)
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
    """Grow the subtree under `task` into `nodes`. Return its number of nodes, or OUT_OF_RECORDS.

    The subtree's root is node 0. A left child is grown next, while its sibling waits on `threads.stack`.
    """
    n_nodes, n_waiting = 1, 0
    tree_weight = buffers.tree_weights[tree]
    while True:
        rows = NodeRows(entries_at(buffers, task.start, task.depth), task.n, tree)
        stats, squares = threads.compute_stats(params, rows), 0
        if task.depth == 0:
            tree_weight = stats.weight
        clear_ranges(optional(params.summary_words), threads, params)
        extend_ranges(optional(params.summary_words), threads, params, rows)
        if params.criterion.n_moments() and not node_stats.is_pure(params, stats):
            squares = threads.add_moments(params, rows, node_stats.scaling_of(stats))
        node_stats.prepare_factors(threads, params, stats, squares)
        split, batch_size = Split(-1, 0, 0, 0), 0
        if node_stats.may_split(params, stats, task.depth):
            node = node_stats.make_node(params, threads.smem, stats, rows.n, squares, tree_weight)
            if not params.criterion.is_settled(node):
                split, batch_size = find_split(threads, params, node, rows, task, tree_weight)
        if split.payload < 0:
            return OUT_OF_RECORDS

        words = ptr_add(nodes, task.node * NODE_WORDS)
        if split.feature < 0:
            link = LEAF | stats.draws
            test, payload = leaf_words(threads, params, stats, squares)
        else:
            out = entries_at(buffers, task.start, task.depth + 1)
            sides = threads.partition(params, rows, batch_size, split, out)
            link = n_nodes
            test, payload = split_words(threads, params, split, sides, stats, squares)
            task, right = children_of(task, sides.n_left, n_nodes)
            if threads.is_leader():
                write_task(ptr_add(threads.stack, n_waiting * TASK_FIELDS), right)
            n_nodes, n_waiting = n_nodes + 2, n_waiting + 1
        if payload < 0:
            return OUT_OF_RECORDS
        store_node(threads, words, link, test, payload)
        threads.sync()
        if split.feature < 0:
            if n_waiting == 0:
                return n_nodes
            n_waiting -= 1
            task = read_task(ptr_add(threads.stack, n_waiting * TASK_FIELDS))
