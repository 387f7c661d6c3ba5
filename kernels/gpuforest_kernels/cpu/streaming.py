"""Passes over a stretch of a streamed table (see `shared.streaming`).

Every tree takes its turn at one block of the bootstrap while that is in cache. A tree's entries are first
parted into a run for each node, so that the loops which add them up are those of one node.
"""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import rule
from ..shared.arithmetic import INFINITY, greater, lesser, sortable_bits
from ..shared.casts import int64
from ..shared.cuts import bucket_of
from ..shared.growing import Route, follows_left, is_numeric
from ..shared.node_stats import frame_of
from ..shared.params import (
    Job,
    Rows,
    draws_of,
    entry_weight,
    has_many_classes,
    inputs_of,
    label_of,
    most_draws,
    ranks_in_row,
    row_of,
)
from ..shared.primitives import Pointer, narrow_shift, pointers, shifted
from ..shared.rng import BAG_BLOCK
from ..shared.streaming import (
    ANY_MISSING,
    BY_CLASS,
    FEATURE_FIELDS,
    FIRST_CELL,
    FIRST_FEATURE,
    HIGHEST,
    HISTOGRAM,
    MOMENTS,
    N_DRAWS,
    N_ROWS,
    NEGATED_LOWEST,
    NOWHERE,
    POOL_FIELDS,
    POOL_WEIGHT,
    SHIFT,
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
    counts_of,
    fork_at,
    ranges_of,
    tally_with,
)
from ..shared.workspace import FEATURE, LOW
from . import simd
from .bootstrap import DRAW_ROOM, append_entries, draw_block
from .intrinsics import copy_items, entry_point

_RUN_FIELDS = 3


class Scratch(NamedTuple):
    row_draws: Pointer
    entries: Pointer  # two halves, which a run's descendants use in turn
    runs: Pointer  # of each: a link, where its entries start, and their number
    amounts: Pointer  # each row's moments, as integers


def new_scratch(paths: Paths, n_moments: int) -> Scratch:
    return Scratch(
        np.empty(DRAW_ROOM, np.int32),
        np.empty(2 * BAG_BLOCK + 1, np.int64),
        np.empty(_RUN_FIELDS * (2 * len(paths.forks) + 1), np.int64),
        np.empty(n_moments * BAG_BLOCK, np.int64),
    )


@rule
def _part(job: Job, route: Route, records: Pointer, entries: Pointer, n: int, out: Pointer) -> int:
    n_left, back, ranks = 0, shifted(out, n - 1), shifted(job.ranks, route.feature)
    for index in range(n):
        entry = entries[index]
        out[n_left] = back[n_left - index] = entry
        n_left += follows_left(job, route, records, int64(ranks[row_of(entry) * job.row_stride]))
    return n_left


@rule
def _find_runs(job: Job, stretch: Stretch, paths: Paths, own: Scratch, offset: int, tree: int) -> int:
    """Parts a tree's entries in one of the stretch's blocks. Returns the number of runs, forks' included;
    or -1 if a row's draws do not fit an entry."""
    first_block, n_blocks = blocks_touched(stretch)
    block, n_draws = first_block + offset, stretch.block_draws[tree * n_blocks + offset]
    n_rows = draw_block(bagging_of(stretch), paths.trees[tree], block, n_draws, own.row_draws)
    origin = block * BAG_BLOCK - stretch.first_row
    first, stop = max(origin, 0), min(origin + n_rows, stretch.n_rows)
    n, most = append_entries(job, shifted(own.row_draws, first - origin), first, stop - first, own.entries)
    if most > most_draws(job):
        return -1
    runs, n_runs, index = own.runs, 1, 0
    runs[0], runs[1], runs[2] = paths.roots[tree], 0, n
    while index < n_runs:
        run, index = shifted(runs, index * _RUN_FIELDS), index + 1
        if run[0] < paths.n_nodes or run[2] == 0:
            continue
        (route, links), start, n = fork_at(paths, run[0]), run[1] ^ BAG_BLOCK, run[2]
        entries, out = shifted(own.entries, run[1]), shifted(own.entries, start)
        if is_numeric(route):
            # A copy of the loop that does not ask for the kind of split at every row.
            n_left = _part(job, Route(route.feature, route.cut, 0, 0), paths.records, entries, n, out)
        else:
            n_left = _part(job, route, paths.records, entries, n, out)
        left, right = shifted(runs, n_runs * _RUN_FIELDS), shifted(runs, (n_runs + 1) * _RUN_FIELDS)
        left[0], left[1], left[2] = links[0], start, n_left
        right[0], right[1], right[2] = links[1], start + n_left, n - n_left
        n_runs += 2
    return n_runs


@rule
def _run_at(paths: Paths, own: Scratch, index: int, tree: int) -> tuple[int, Rows]:
    """Its node and its rows, of which it has none unless it ends at a node."""
    run = shifted(own.runs, index * _RUN_FIELDS)
    return run[0], Rows(shifted(own.entries, run[1]), run[2] * (NOWHERE < run[0] < paths.n_nodes), tree)


@rule
def _count(job: Job, rows: Rows, counts: Pointer, ranges: Pointer) -> None:
    draws = weight = second_weight = 0
    for index in range(rows.n):
        entry = rows.entries[index]
        label, row_weight = label_of(job, entry), entry_weight(job, rows.tree, entry)
        draws += draws_of(job, entry)
        if has_many_classes(job):
            counts[BY_CLASS + label] += row_weight
        else:
            weight, second_weight = weight + row_weight, second_weight + label * row_weight
    counts[N_ROWS] += rows.n
    counts[N_DRAWS] += draws
    counts[BY_CLASS] += weight - second_weight
    if second_weight:
        counts[BY_CLASS + 1] += second_weight
    for column in range(job.criterion.n_inputs()):
        low, high, ends = INFINITY, -INFINITY, shifted(ranges, 2 * column)
        for index in range(rows.n):
            value = inputs_of(job, rows.entries[index])[column]
            low, high = lesser(value, low), greater(value, high)
        ends[0], ends[1] = min(ends[0], sortable_bits(low)), max(ends[1], sortable_bits(high))


@rule
def _higher(a: Pointer, b: Pointer) -> Pointer:
    """Of vectors."""
    return a + narrow_shift(b - a, 0)


@rule
def _widen_spans(job: Job, rows: Rows, spans: Pointer, stride: int) -> None:
    """Of all columns, which vectors do sooner than plain loops would the few that the node may draw."""
    for first in range(0, job.bins.n_features, simd.WIDTH):
        highs, lows = (
            shifted(spans, HIGHEST * stride + first),
            shifted(spans, NEGATED_LOWEST * stride + first),
        )
        flags = shifted(spans, ANY_MISSING * stride + first)
        high, low, missing = simd.load(highs), simd.load(lows), simd.load(flags)
        for index in range(rows.n):
            ranks = simd.load(shifted(ranks_in_row(job, rows.entries[index]), first))
            high, low = _higher(high, ranks), _higher(low, (0 - ranks) & 0xFFFF)
            missing = missing | simd.ones(ranks == 0)
        simd.store(highs, high)
        simd.store(lows, low)
        simd.store(flags, missing)


@entry_point
def tally_stretch(job: Job, stretch: Stretch, paths: Paths, scratch: Scratch, out: Tallies) -> None:
    """It reads up to `wide.WIDTH` ranks past the last row's."""
    rules, rows_here, ways, own, sums = pointers((job, stretch, paths, scratch, out))
    for offset in range(blocks_touched(rows_here)[1]):
        for tree in range(ways.n_trees):
            n_runs = _find_runs(rules, rows_here, ways, own, offset, tree)
            sums.too_many[0] |= n_runs < 0
            for index in range(n_runs):
                node, rows = _run_at(ways, own, index, tree)
                if rows.n:
                    _count(rules, rows, counts_of(rules, sums, node), ranges_of(rules, sums.ranges, node))
                    spans = shifted(sums.spans, node * SPAN_LINES * sums.span_stride)
                    _widen_spans(rules, rows, spans, sums.span_stride)


@rule
def _pool(job: Job, rows: Rows, pools: Pools, node: int, amounts: Pointer) -> None:
    pool, ranges = shifted(pools.nodes, node * POOL_FIELDS), ranges_of(job, pools.ranges, node)
    cells, n_moments = shifted(pools.cells, pool[FIRST_CELL]), job.criterion.n_moments()
    for moment in range(n_moments):
        frame = frame_of(tally_with(job, 1, pool[POOL_WEIGHT], 0, ranges))
        term, total, squares = job.criterion.term(frame, ranges, moment), 0, 0
        for index in range(rows.n):
            entry = rows.entries[index]
            amount, square = term.fixed(inputs_of(job, entry), entry_weight(job, rows.tree, entry))
            amounts[index * n_moments + moment] = amount
            total, squares = total + amount, squares + square
        cells[MOMENTS + moment] += total
        cells[SQUARES] += squares
    for place in range(pool[FIRST_FEATURE], pool[STOP_FEATURE]):
        fields = shifted(pools.features, place * FEATURE_FIELDS)
        ranks, low, shift = shifted(job.ranks, fields[FEATURE]), fields[LOW], fields[SHIFT]
        histogram, width = shifted(cells, fields[HISTOGRAM]), bucket_width(job)
        for index in range(rows.n):
            entry = rows.entries[index]
            bucket = shifted(
                histogram, bucket_of(int64(ranks[row_of(entry) * job.row_stride]), low, shift) * width
            )
            bucket[label_of(job, entry)] += entry_weight(job, rows.tree, entry)
            for moment in range(n_moments):
                bucket[1 + moment] += amounts[index * n_moments + moment]
            if len(job.counts_draws):
                bucket[width - 1] += draws_of(job, entry)


@entry_point
def pool_stretch(job: Job, stretch: Stretch, paths: Paths, scratch: Scratch, out: Pools) -> None:
    rules, rows_here, ways, own, sums = pointers((job, stretch, paths, scratch, out))
    for offset in range(blocks_touched(rows_here)[1]):
        for tree in range(ways.n_trees):
            for index in range(_find_runs(rules, rows_here, ways, own, offset, tree)):
                node, rows = _run_at(ways, own, index, tree)
                if rows.n:
                    _pool(rules, rows, sums, node, own.amounts)


@entry_point
def list_stretch(
    job: Job,
    stretch: Stretch,
    paths: Paths,
    scratch: Scratch,
    tree: int,
    entries: np.ndarray,
    nodes: np.ndarray,
) -> int:
    """Writes the tree's entries that reach a node, and the node of each. Returns their number."""
    rules, rows_here, ways, own = pointers((job, stretch, paths, scratch))
    n_listed = 0
    for offset in range(blocks_touched(rows_here)[1]):
        for index in range(_find_runs(rules, rows_here, ways, own, offset, tree)):
            node, rows = _run_at(ways, own, index, tree)
            copy_items(rows.entries, shifted(pointers(entries), n_listed), rows.n)
            for place in range(rows.n):
                pointers(nodes)[n_listed + place] = node
            n_listed += rows.n
    return n_listed


@entry_point
def group_rows(
    ranks: np.ndarray,
    entries: np.ndarray,
    nodes: np.ndarray,
    ends: np.ndarray,
    out: tuple[np.ndarray, np.ndarray],
) -> None:
    """Copies entries and their rows' ranks to `out`, node by node. `ends` comes in as zeros."""
    stride, (out_entries, out_ranks), cursors = ranks.shape[1], pointers(out), pointers(ends)
    for node in nodes:
        cursors[node] += 1
    start = 0
    for node in range(len(ends)):
        cursors[node], start = start, start + cursors[node]
    for index in range(len(entries)):
        entry, place = entries[index], cursors[nodes[index]]
        cursors[nodes[index]], out_entries[place] = place + 1, entry
        copy_items(
            shifted(pointers(ranks), row_of(entry) * stride), shifted(out_ranks, place * stride), stride
        )
