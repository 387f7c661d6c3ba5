"""The CPU's passes over one row chunk of out-of-core training (see `shared.streaming`).

All trees visit one bootstrap block while it is in cache. A tree's entries in the block are first partitioned
by the splits made so far, into a run of entries for each node. The loops that sum them then serve one node at
a time.
"""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function
from ..shared import streaming
from ..shared.arithmetic import INFINITY, fmax, fmin, sortable_bits
from ..shared.casts import int64
from ..shared.cuts import bucket_of
from ..shared.growing import Split, is_numeric, split_sends_left
from ..shared.node_stats import scaling_of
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
from ..shared.primitives import Pointer, narrow_shift, pointers, ptr_add
from ..shared.rng import SAMPLE_BLOCK
from ..shared.streaming import Histograms, PassStats, RowChunk, UpperSplits
from ..shared.workspace import FEATURE, LOW
from . import simd
from .bootstrap import DRAW_CAPACITY, append_entries, draw_block
from .intrinsics import copy_items, cpu_kernel, store

_RUN_FIELDS = 3


class Scratch(NamedTuple):
    """One thread's scratch for a pass."""

    row_draws: Pointer
    entries: Pointer  # two halves: a partition moves a run from one to the other
    runs: Pointer  # int64 (runs, _RUN_FIELDS): a link, where the run's entries start, and their number
    row_stats: Pointer  # each row's moments, as integers


def new_scratch(paths: UpperSplits, n_moments: int) -> Scratch:
    """Allocate one thread's scratch for a pass that follows `paths`."""
    return Scratch(
        np.empty(DRAW_CAPACITY, np.int32),
        np.empty(2 * SAMPLE_BLOCK + 1, np.int64),
        np.empty(_RUN_FIELDS * (2 * len(paths.splits) + 1), np.int64),
        np.empty(n_moments * SAMPLE_BLOCK, np.int64),
    )


@device_function
def _partition(
    params: KernelParams, split: Split, records: Pointer, entries: Pointer, n: int, out: Pointer
) -> int:
    """Write left entries to the front of `out`, and right ones to its back. Return the left count."""
    n_left, back, bins = 0, ptr_add(out, n - 1), ptr_add(params.bins, split.feature)
    for index in range(n):
        entry = entries[index]
        out[n_left] = back[n_left - index] = entry
        n_left += split_sends_left(params, split, records, int64(bins[row_of(entry) * params.row_stride]))
    return n_left


@device_function
def _find_runs(
    params: KernelParams, chunk: RowChunk, paths: UpperSplits, buffers: Scratch, offset: int, tree: int
) -> int:
    """Draw a tree's entries in block `offset` of the chunk, and partition them into `buffers.runs`.

    Returns the number of runs, those at splits included; or -1 if a row's draws do not fit in an entry.
    """
    first_block, n_blocks = streaming.blocks_touched(chunk)
    block, n_draws = first_block + offset, chunk.block_draws[tree * n_blocks + offset]
    n_rows = draw_block(streaming.sampler_of(chunk), paths.trees[tree], block, n_draws, buffers.row_draws)
    origin = block * SAMPLE_BLOCK - chunk.first_row
    first, stop = max(origin, 0), min(origin + n_rows, chunk.n_rows)
    row_draws = ptr_add(buffers.row_draws, first - origin)
    n, draw_bits = append_entries(params, row_draws, first, stop - first, buffers.entries)
    if draw_bits > max_draws(params):
        return -1
    runs, n_runs, index = buffers.runs, 1, 0
    runs[0], runs[1], runs[2] = paths.roots[tree], 0, n
    while index < n_runs:
        run, index = ptr_add(runs, index * _RUN_FIELDS), index + 1
        if run[0] < paths.n_nodes or run[2] == 0:
            continue
        (split, links), start, n = streaming.split_at(paths, run[0]), run[1] ^ SAMPLE_BLOCK, run[2]
        entries, out = ptr_add(buffers.entries, run[1]), ptr_add(buffers.entries, start)
        if is_numeric(split):
            # A copy of the loop that does not test the kind of split at every row.
            n_left = _partition(params, Split(split.feature, split.cut, 0, 0), paths.records, entries, n, out)
        else:
            n_left = _partition(params, split, paths.records, entries, n, out)
        left, right = ptr_add(runs, n_runs * _RUN_FIELDS), ptr_add(runs, (n_runs + 1) * _RUN_FIELDS)
        left[0], left[1], left[2] = links[0], start, n_left
        right[0], right[1], right[2] = links[1], start + n_left, n - n_left
        n_runs += 2
    return n_runs


@device_function
def _run_at(paths: UpperSplits, buffers: Scratch, index: int, tree: int) -> tuple[int, NodeRows]:
    """Return a run's link and rows. It has no rows unless the link is to a node of the pass."""
    run = ptr_add(buffers.runs, index * _RUN_FIELDS)
    is_node = streaming.NOWHERE < run[0] < paths.n_nodes
    return run[0], NodeRows(ptr_add(buffers.entries, run[1]), run[2] * is_node, tree)


@device_function
def _add_stats(params: KernelParams, rows: NodeRows, counts: Pointer, ranges: Pointer) -> None:
    """Add rows to a node's `counts`, and extend its `ranges` of the inputs."""
    draws = weight = second_weight = 0
    for index in range(rows.n):
        entry = rows.entries[index]
        label, row_weight = label_of(params, entry), entry_weight(params, rows.tree, entry)
        draws += draws_of(params, entry)
        if has_many_classes(params):
            counts[streaming.BY_CLASS + label] += row_weight
        else:
            weight, second_weight = weight + row_weight, second_weight + label * row_weight
    counts[streaming.N_ROWS] += rows.n
    counts[streaming.N_DRAWS] += draws
    counts[streaming.BY_CLASS] += weight - second_weight
    if second_weight:
        counts[streaming.BY_CLASS + 1] += second_weight
    for column in range(params.criterion.n_inputs()):
        low, high, ends = INFINITY, -INFINITY, ptr_add(ranges, 2 * column)
        for index in range(rows.n):
            value = inputs_of(params, rows.entries[index])[column]
            low, high = fmin(value, low), fmax(value, high)
        ends[0], ends[1] = min(ends[0], sortable_bits(low)), max(ends[1], sortable_bits(high))


@device_function
def _maximum(a: Pointer, b: Pointer) -> Pointer:
    """Return the lane-wise maximum of two vectors."""
    return a + narrow_shift(b - a, 0)


@device_function
def _extend_bin_ranges(params: KernelParams, rows: NodeRows, bin_ranges: Pointer, stride: int) -> None:
    """Extend a node's ranges of bins in all columns. In vectors that beats a loop over the few it may try."""
    for first in range(0, params.mapper.n_features, simd.WIDTH):
        highs = ptr_add(bin_ranges, streaming.HIGHEST * stride + first)
        lows = ptr_add(bin_ranges, streaming.NEGATED_LOWEST * stride + first)
        flags = ptr_add(bin_ranges, streaming.ANY_MISSING * stride + first)
        high, low, missing = simd.load(highs), simd.load(lows), simd.load(flags)
        for index in range(rows.n):
            bins = simd.load(ptr_add(bins_in_row(params, rows.entries[index]), first))
            high, low = _maximum(high, bins), _maximum(low, (0 - bins) & 0xFFFF)
            missing = missing | simd.ones(bins == 0)
        store(highs, high)
        store(lows, low)
        store(flags, missing)


@cpu_kernel
def add_chunk_stats(
    params: KernelParams, chunk: RowChunk, paths: UpperSplits, scratch: Scratch, out: PassStats
) -> None:
    """Make the first pass over one chunk. One call owns `out`, to which it adds, and `scratch`.

    It reads up to `simd.WIDTH` bins past the end of the last row.
    """
    raw, part, upper, buffers, sums = pointers((params, chunk, paths, scratch, out))
    for offset in range(streaming.blocks_touched(part)[1]):
        for tree in range(upper.n_trees):
            n_runs = _find_runs(raw, part, upper, buffers, offset, tree)
            sums.overflow[0] |= n_runs < 0
            for index in range(n_runs):
                node, rows = _run_at(upper, buffers, index, tree)
                if rows.n:
                    counts = streaming.counts_of(raw, sums, node)
                    _add_stats(raw, rows, counts, streaming.ranges_of(raw, sums.ranges, node))
                    bin_ranges = ptr_add(sums.bin_ranges, node * streaming.RANGE_FIELDS * sums.range_stride)
                    _extend_bin_ranges(raw, rows, bin_ranges, sums.range_stride)


@device_function
def _add_histograms(
    params: KernelParams, rows: NodeRows, histograms: Histograms, node: int, row_stats: Pointer
) -> None:
    """Add rows to one node's moments and histograms. `row_stats` is scratch."""
    header = ptr_add(histograms.nodes, node * streaming.NODE_FIELDS)
    ranges = streaming.ranges_of(params, histograms.ranges, node)
    cells, n_moments = ptr_add(histograms.cells, header[streaming.FIRST_CELL]), params.criterion.n_moments()
    for moment in range(n_moments):
        scaling = scaling_of(streaming.stats_with(params, 1, header[streaming.NODE_WEIGHT], 0, ranges))
        quantizer, total, squares = params.criterion.quantizer(scaling, ranges, moment), 0, 0
        for index in range(rows.n):
            entry = rows.entries[index]
            amount, square = quantizer.quantize(
                inputs_of(params, entry), entry_weight(params, rows.tree, entry)
            )
            row_stats[index * n_moments + moment] = amount
            total, squares = total + amount, squares + square
        cells[streaming.MOMENTS + moment] += total
        cells[streaming.SQUARES] += squares
    for position in range(header[streaming.FIRST_FEATURE], header[streaming.STOP_FEATURE]):
        fields = ptr_add(histograms.features, position * streaming.FEATURE_FIELDS)
        bins, low, shift = ptr_add(params.bins, fields[FEATURE]), fields[LOW], fields[streaming.SHIFT]
        histogram, width = ptr_add(cells, fields[streaming.HISTOGRAM]), streaming.bucket_width(params)
        for index in range(rows.n):
            entry = rows.entries[index]
            bin = int64(bins[row_of(entry) * params.row_stride])
            bucket = ptr_add(histogram, bucket_of(bin, low, shift) * width)
            bucket[label_of(params, entry)] += entry_weight(params, rows.tree, entry)
            for moment in range(n_moments):
                bucket[1 + moment] += row_stats[index * n_moments + moment]
            if len(params.counts_draws):
                bucket[width - 1] += draws_of(params, entry)


@cpu_kernel
def add_chunk_histograms(
    params: KernelParams, chunk: RowChunk, paths: UpperSplits, scratch: Scratch, out: Histograms
) -> None:
    """Make the second pass over one chunk. One call owns `out.cells`, to which it adds, and `scratch`."""
    raw, part, upper, buffers, sums = pointers((params, chunk, paths, scratch, out))
    for offset in range(streaming.blocks_touched(part)[1]):
        for tree in range(upper.n_trees):
            for index in range(_find_runs(raw, part, upper, buffers, offset, tree)):
                node, rows = _run_at(upper, buffers, index, tree)
                if rows.n:
                    _add_histograms(raw, rows, sums, node, buffers.row_stats)


@cpu_kernel
def list_chunk(
    params: KernelParams,
    chunk: RowChunk,
    paths: UpperSplits,
    scratch: Scratch,
    tree: int,
    entries: np.ndarray,
    nodes: np.ndarray,
) -> int:
    """Write to `entries` one tree's entries in the chunk that reach a node, and to `nodes` the node of each.

    Returns their number. One call owns both arrays and `scratch`.
    """
    raw, part, upper, buffers = pointers((params, chunk, paths, scratch))
    n_listed = 0
    for offset in range(streaming.blocks_touched(part)[1]):
        for index in range(_find_runs(raw, part, upper, buffers, offset, tree)):
            node, rows = _run_at(upper, buffers, index, tree)
            copy_items(rows.entries, ptr_add(pointers(entries), n_listed), rows.n)
            for position in range(rows.n):
                pointers(nodes)[n_listed + position] = node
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
    """Copy entries and their rows' bins to the two arrays of `out`, sorted by node.

    One call owns `out` and `ends`, which is given as zeros and receives where each node's rows end.
    """
    stride, (out_entries, out_bins), cursors = bins.shape[1], pointers(out), pointers(ends)
    for node in nodes:
        cursors[node] += 1
    start = 0
    for node in range(len(ends)):
        cursors[node], start = start, start + cursors[node]
    for index in range(len(entries)):
        entry, row = entries[index], cursors[nodes[index]]
        cursors[nodes[index]], out_entries[row] = row + 1, entry
        copy_items(ptr_add(pointers(bins), row_of(entry) * stride), ptr_add(out_bins, row * stride), stride)
