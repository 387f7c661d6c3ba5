"""Passes over a stretch of a streamed table (see `shared.streaming`).

Every tree takes its turn at one block of the bootstrap while that is in cache. A tree's entries are first
parted into a run for each node, so that the loops which add them up are those of one node.
"""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function
from ..shared.arithmetic import INFINITY, greater, lesser, sortable_bits
from ..shared.casts import int64
from ..shared.cuts import bucket_of
from ..shared.growing import Split, bin_follows_left, is_numeric
from ..shared.node_stats import frame_of
from ..shared.params import (
    KernelParams,
    NodeRows,
    bins_in_row,
    draws_of,
    entry_weight,
    has_many_classes,
    inputs_of,
    label_of,
    max_draws,
    row_of,
)
from ..shared.primitives import Pointer, narrow_shift, pointers, shifted
from ..shared.rng import SAMPLE_BLOCK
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
    Histograms,
    PassStats,
    Paths,
    RowChunk,
    blocks_touched,
    bucket_width,
    counts_of,
    fork_at,
    ranges_of,
    sampler_of,
    stats_with,
)
from ..shared.workspace import FEATURE, LOW
from . import simd
from .bootstrap import DRAW_CAPACITY, append_entries, draw_block
from .intrinsics import copy_items, cpu_kernel

_RUN_FIELDS = 3


class Scratch(NamedTuple):
    row_draws: Pointer
    entries: Pointer  # two halves, which a run's descendants use in turn
    runs: Pointer  # of each: a link, where its entries start, and their number
    amounts: Pointer  # each row's moments, as integers


def new_scratch(paths: Paths, n_moments: int) -> Scratch:
    return Scratch(
        np.empty(DRAW_CAPACITY, np.int32),
        np.empty(2 * SAMPLE_BLOCK + 1, np.int64),
        np.empty(_RUN_FIELDS * (2 * len(paths.forks) + 1), np.int64),
        np.empty(n_moments * SAMPLE_BLOCK, np.int64),
    )


@device_function
def _part(
    params: KernelParams, split: Split, records: Pointer, entries: Pointer, n: int, out: Pointer
) -> int:
    n_left, back, bins = 0, shifted(out, n - 1), shifted(params.bins, split.feature)
    for index in range(n):
        entry = entries[index]
        out[n_left] = back[n_left - index] = entry
        n_left += bin_follows_left(params, split, records, int64(bins[row_of(entry) * params.row_stride]))
    return n_left


@device_function
def _find_runs(
    params: KernelParams, chunk: RowChunk, paths: Paths, own: Scratch, offset: int, tree: int
) -> int:
    """Parts a tree's entries in one of the stretch's blocks. Returns the number of runs, forks' included;
    or -1 if a row's draws do not fit an entry."""
    first_block, n_blocks = blocks_touched(chunk)
    block, n_draws = first_block + offset, chunk.block_draws[tree * n_blocks + offset]
    n_rows = draw_block(sampler_of(chunk), paths.trees[tree], block, n_draws, own.row_draws)
    origin = block * SAMPLE_BLOCK - chunk.first_row
    first, stop = max(origin, 0), min(origin + n_rows, chunk.n_rows)
    n, most = append_entries(params, shifted(own.row_draws, first - origin), first, stop - first, own.entries)
    if most > max_draws(params):
        return -1
    runs, n_runs, index = own.runs, 1, 0
    runs[0], runs[1], runs[2] = paths.roots[tree], 0, n
    while index < n_runs:
        run, index = shifted(runs, index * _RUN_FIELDS), index + 1
        if run[0] < paths.n_nodes or run[2] == 0:
            continue
        (split, links), start, n = fork_at(paths, run[0]), run[1] ^ SAMPLE_BLOCK, run[2]
        entries, out = shifted(own.entries, run[1]), shifted(own.entries, start)
        if is_numeric(split):
            # A copy of the loop that does not ask for the kind of split at every row.
            n_left = _part(params, Split(split.feature, split.cut, 0, 0), paths.records, entries, n, out)
        else:
            n_left = _part(params, split, paths.records, entries, n, out)
        left, right = shifted(runs, n_runs * _RUN_FIELDS), shifted(runs, (n_runs + 1) * _RUN_FIELDS)
        left[0], left[1], left[2] = links[0], start, n_left
        right[0], right[1], right[2] = links[1], start + n_left, n - n_left
        n_runs += 2
    return n_runs


@device_function
def _run_at(paths: Paths, own: Scratch, index: int, tree: int) -> tuple[int, NodeRows]:
    """Its node and its rows, of which it has none unless it ends at a node."""
    run = shifted(own.runs, index * _RUN_FIELDS)
    return run[0], NodeRows(shifted(own.entries, run[1]), run[2] * (NOWHERE < run[0] < paths.n_nodes), tree)


@device_function
def _count(params: KernelParams, rows: NodeRows, counts: Pointer, ranges: Pointer) -> None:
    draws = weight = second_weight = 0
    for index in range(rows.n):
        entry = rows.entries[index]
        label, row_weight = label_of(params, entry), entry_weight(params, rows.tree, entry)
        draws += draws_of(params, entry)
        if has_many_classes(params):
            counts[BY_CLASS + label] += row_weight
        else:
            weight, second_weight = weight + row_weight, second_weight + label * row_weight
    counts[N_ROWS] += rows.n
    counts[N_DRAWS] += draws
    counts[BY_CLASS] += weight - second_weight
    if second_weight:
        counts[BY_CLASS + 1] += second_weight
    for column in range(params.criterion.n_inputs()):
        low, high, ends = INFINITY, -INFINITY, shifted(ranges, 2 * column)
        for index in range(rows.n):
            value = inputs_of(params, rows.entries[index])[column]
            low, high = lesser(value, low), greater(value, high)
        ends[0], ends[1] = min(ends[0], sortable_bits(low)), max(ends[1], sortable_bits(high))


@device_function
def _higher(a: Pointer, b: Pointer) -> Pointer:
    """Of vectors."""
    return a + narrow_shift(b - a, 0)


@device_function
def _widen_spans(params: KernelParams, rows: NodeRows, spans: Pointer, stride: int) -> None:
    """Of all columns, which vectors do sooner than plain loops would the few that the node may draw."""
    for first in range(0, params.mapper.n_features, simd.WIDTH):
        highs, lows = (
            shifted(spans, HIGHEST * stride + first),
            shifted(spans, NEGATED_LOWEST * stride + first),
        )
        flags = shifted(spans, ANY_MISSING * stride + first)
        high, low, missing = simd.load(highs), simd.load(lows), simd.load(flags)
        for index in range(rows.n):
            bins = simd.load(shifted(bins_in_row(params, rows.entries[index]), first))
            high, low = _higher(high, bins), _higher(low, (0 - bins) & 0xFFFF)
            missing = missing | simd.ones(bins == 0)
        simd.store(highs, high)
        simd.store(lows, low)
        simd.store(flags, missing)


@cpu_kernel
def add_chunk_stats(
    params: KernelParams, chunk: RowChunk, paths: Paths, scratch: Scratch, out: PassStats
) -> None:
    """It reads up to `wide.WIDTH` ranks past the last row's."""
    raw, rows_here, ways, own, sums = pointers((params, chunk, paths, scratch, out))
    for offset in range(blocks_touched(rows_here)[1]):
        for tree in range(ways.n_trees):
            n_runs = _find_runs(raw, rows_here, ways, own, offset, tree)
            sums.too_many[0] |= n_runs < 0
            for index in range(n_runs):
                node, rows = _run_at(ways, own, index, tree)
                if rows.n:
                    _count(raw, rows, counts_of(raw, sums, node), ranges_of(raw, sums.ranges, node))
                    spans = shifted(sums.spans, node * SPAN_LINES * sums.span_stride)
                    _widen_spans(raw, rows, spans, sums.span_stride)


@device_function
def _pool(params: KernelParams, rows: NodeRows, histograms: Histograms, node: int, amounts: Pointer) -> None:
    pool, ranges = shifted(histograms.nodes, node * POOL_FIELDS), ranges_of(params, histograms.ranges, node)
    cells, n_moments = shifted(histograms.cells, pool[FIRST_CELL]), params.criterion.n_moments()
    for moment in range(n_moments):
        frame = frame_of(stats_with(params, 1, pool[POOL_WEIGHT], 0, ranges))
        term, total, squares = params.criterion.term(frame, ranges, moment), 0, 0
        for index in range(rows.n):
            entry = rows.entries[index]
            amount, square = term.fixed(inputs_of(params, entry), entry_weight(params, rows.tree, entry))
            amounts[index * n_moments + moment] = amount
            total, squares = total + amount, squares + square
        cells[MOMENTS + moment] += total
        cells[SQUARES] += squares
    for place in range(pool[FIRST_FEATURE], pool[STOP_FEATURE]):
        fields = shifted(histograms.features, place * FEATURE_FIELDS)
        bins, low, shift = shifted(params.bins, fields[FEATURE]), fields[LOW], fields[SHIFT]
        histogram, width = shifted(cells, fields[HISTOGRAM]), bucket_width(params)
        for index in range(rows.n):
            entry = rows.entries[index]
            bucket = shifted(
                histogram, bucket_of(int64(bins[row_of(entry) * params.row_stride]), low, shift) * width
            )
            bucket[label_of(params, entry)] += entry_weight(params, rows.tree, entry)
            for moment in range(n_moments):
                bucket[1 + moment] += amounts[index * n_moments + moment]
            if len(params.counts_draws):
                bucket[width - 1] += draws_of(params, entry)


@cpu_kernel
def add_chunk_histograms(
    params: KernelParams, chunk: RowChunk, paths: Paths, scratch: Scratch, out: Histograms
) -> None:
    raw, rows_here, ways, own, sums = pointers((params, chunk, paths, scratch, out))
    for offset in range(blocks_touched(rows_here)[1]):
        for tree in range(ways.n_trees):
            for index in range(_find_runs(raw, rows_here, ways, own, offset, tree)):
                node, rows = _run_at(ways, own, index, tree)
                if rows.n:
                    _pool(raw, rows, sums, node, own.amounts)


@cpu_kernel
def list_chunk(
    params: KernelParams,
    chunk: RowChunk,
    paths: Paths,
    scratch: Scratch,
    tree: int,
    entries: np.ndarray,
    nodes: np.ndarray,
) -> int:
    """Writes the tree's entries that reach a node, and the node of each. Returns their number."""
    raw, rows_here, ways, own = pointers((params, chunk, paths, scratch))
    n_listed = 0
    for offset in range(blocks_touched(rows_here)[1]):
        for index in range(_find_runs(raw, rows_here, ways, own, offset, tree)):
            node, rows = _run_at(ways, own, index, tree)
            copy_items(rows.entries, shifted(pointers(entries), n_listed), rows.n)
            for place in range(rows.n):
                pointers(nodes)[n_listed + place] = node
            n_listed += rows.n
    return n_listed


@cpu_kernel
def group_rows(
    bins: np.ndarray,
    entries: np.ndarray,
    nodes: np.ndarray,
    ends: np.ndarray,
    out: tuple[np.ndarray, np.ndarray],
) -> None:
    """Copies entries and their rows' ranks to `out`, node by node. `ends` comes in as zeros."""
    stride, (out_entries, out_bins), cursors = bins.shape[1], pointers(out), pointers(ends)
    for node in nodes:
        cursors[node] += 1
    start = 0
    for node in range(len(ends)):
        cursors[node], start = start, start + cursors[node]
    for index in range(len(entries)):
        entry, place = entries[index], cursors[nodes[index]]
        cursors[nodes[index]], out_entries[place] = place + 1, entry
        copy_items(shifted(pointers(bins), row_of(entry) * stride), shifted(out_bins, place * stride), stride)
