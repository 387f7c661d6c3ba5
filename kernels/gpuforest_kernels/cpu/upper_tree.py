"""Splits an upper node of an out-of-core tree, from the sums of its two passes (see `shared.streaming`).

This runs on the host whichever device made the passes, and goes through the same `find_split` as any node.
"""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function, with_functions, with_methods
from ..shared import cuts, node_stats, streaming
from ..shared import workspace as ws
from ..shared.casts import int64
from ..shared.cuts import BestSplit, BinRange, count_buckets, last_bin_in
from ..shared.growing import FeatureDraw, NodeTask, Split, children_of, find_split, split_words
from ..shared.node_stats import Node, NodeStats, StatsGroup, split_score
from ..shared.params import (
    KernelParams,
    NodeRows,
    balancing_weight,
    count_label_slots,
    if_splittable,
    is_categorical,
)
from ..shared.primitives import Pointer, pointers, ptr_add
from ..shared.rng import feature_at, order_length
from ..shared.storing import Partition, leaf_words
from ..shared.streaming import bucket_width, stats_with
from ..shared.workspace import ScratchDims, StatsTable, batch_fields, bin_range_of, slot_array
from . import scoring
from .growing import Thread, allocate, root_task
from .intrinsics import cpu_kernel

# The longest record of a split has a bit for each level, and a node summary holds a second copy of it.
_SPLIT_WORDS = 2 * (cuts.ABOVE_ALL_BINS // 64 + 8)


@with_methods
@with_functions(
    Thread.lanes, Thread.is_leader, Thread.sync, Thread.reserve, Thread.begin_search, scoring.best_cut
)
class UpperNodeThread(NamedTuple):
    """A thread group of one (see `shared.workspace`) that has a node's histograms in place of its rows."""

    smem: ws.SharedScratch
    gmem: ws.GlobalScratch
    records: Pointer
    record_capacity: Pointer
    # The node's own sums, laid out as in `shared.streaming`:
    counts: Pointer
    ranges: Pointer
    cells: Pointer
    features: Pointer  # int64 (candidates, FEATURE_FIELDS)
    n_features: int

    def prepare(self, params: KernelParams, node: Node, rows: NodeRows, depth: int) -> None:
        pass

    def next_batch(
        self, params: KernelParams, rows: NodeRows, key: int, draw: FeatureDraw
    ) -> tuple[FeatureDraw, int]:
        n_candidates = min(draw.n_candidates + ws.FEATURE_BATCH, self.n_features)
        for candidate in range(draw.n_candidates, n_candidates):
            fields = batch_fields(self, candidate - draw.n_candidates)
            for field in range(ws.BATCH_FIELDS):
                fields[field] = self.features[candidate * streaming.FEATURE_FIELDS + field]
        return FeatureDraw(0, n_candidates, self.n_features), n_candidates - draw.n_candidates

    def best_numeric(self, params: KernelParams, node: Node, rows: NodeRows, batch_size: int) -> BestSplit:
        best, left = cuts.no_split(), self.gmem.group
        for index in range(batch_size):
            fields, buckets = _histogram(self, index)
            span, shift = bin_range_of(fields), fields[streaming.SHIFT]
            has_levels = is_categorical(params.mapper, fields[ws.FEATURE])
            for missing_left in range(0 if has_levels else 1 + span.has_missing):
                for slot in range(node.width):
                    left[slot] = _cell(self, params, node, buckets, 0, slot) * missing_left
                # An empty bucket repeats the cut before it, and so never wins.
                for bucket in range(1, count_buckets(span, shift)):
                    for slot in range(node.width):
                        left[slot] += _cell(self, params, node, buckets, bucket, slot)
                    cut = cuts.make_cut(fields[ws.CANDIDATE], missing_left, last_bin_in(span, shift, bucket))
                    score = split_score(params, node, StatsGroup(left, 1), node.limits)
                    best = cuts.best_of(best, BestSplit(score, cut))
        return best

    def count_bins(self, params: KernelParams, node: Node, rows: NodeRows, index: int) -> int:
        (fields, buckets), n_occupied = _histogram(self, index), 0
        for bucket in range(1, count_buckets(bin_range_of(fields), fields[streaming.SHIFT])):
            n_occupied += _is_occupied(self, params, node, buckets, bucket)
        return n_occupied

    def level_histogram(
        self, params: KernelParams, node: Node, rows: NodeRows, index: int, levels: StatsTable
    ) -> int:
        (fields, buckets), n_levels = _histogram(self, index), 0
        for bucket in range(count_buckets(bin_range_of(fields), 0)):
            if _is_occupied(self, params, node, buckets, bucket):
                for slot in range(node.width):
                    slot_array(levels, slot)[n_levels] = _cell(self, params, node, buckets, bucket, slot)
                code = last_bin_in(bin_range_of(fields), 0, bucket)
                slot_array(levels, node.width + ws.ID_SLOT)[n_levels] = code
                n_levels += 1
        return n_levels


def new_thread(params: KernelParams, dims: ScratchDims, n_rows: int) -> UpperNodeThread:
    """Allocate scratch for nodes of up to `n_rows` entries. A node supplies the fields from `counts` on."""
    n_records, empty = _SPLIT_WORDS + sum(params.summary_words) + params.n_classes, np.zeros(0, np.int64)
    smem, gmem, records = allocate(dims.smem()), allocate(dims.gmem(n_rows)), np.empty(n_records, np.int64)
    return UpperNodeThread(smem, gmem, records, np.array([0, n_records]), empty, empty, empty, empty, 0)


@device_function
def bin_range_in(bin_ranges: np.ndarray, feature: int) -> BinRange:
    """Return a feature's range of bins, from one node's part of `PassStats.bin_ranges`."""
    low = cuts.ABOVE_ALL_BINS - int64(bin_ranges[streaming.NEGATED_LOWEST, feature])
    high = int64(bin_ranges[streaming.HIGHEST, feature])
    return BinRange(low, high, int64(bin_ranges[streaming.ANY_MISSING, feature]))


@device_function
def _histogram(threads: UpperNodeThread, index: int) -> tuple[Pointer, Pointer]:
    """Return the fields and the buckets of the feature at `index` in the current batch."""
    fields = ptr_add(threads.features, batch_fields(threads, index)[ws.CANDIDATE] * streaming.FEATURE_FIELDS)
    return fields, ptr_add(threads.cells, fields[streaming.HISTOGRAM])


@device_function
def _cell(
    threads: UpperNodeThread, params: KernelParams, node: Node, buckets: Pointer, bucket: int, slot: int
) -> int:
    """Return one slot of a bucket. The node's label slots skip absent classes, but a bucket has them all."""
    is_label = slot < node.n_labels
    offset = int64(threads.smem.classes[slot]) if is_label else slot - node.n_labels + params.n_classes
    return buckets[bucket * bucket_width(params) + offset]


@device_function
def _is_occupied(
    threads: UpperNodeThread, params: KernelParams, node: Node, buckets: Pointer, bucket: int
) -> bool:
    weight = 0
    for label in range(node.n_labels):
        weight |= _cell(threads, params, node, buckets, bucket, label)
    return weight != 0


@device_function
def _load_counts(threads: UpperNodeThread, params: KernelParams) -> NodeStats:
    """Return the node's statistics from its first pass, and write its class weights and draws to `smem`."""
    smem, n_labels, weight = threads.smem, 0, 0
    for label in range(params.n_classes):
        class_weight = threads.counts[streaming.BY_CLASS + label]
        smem.classes[n_labels], smem.totals[n_labels] = label, class_weight
        n_labels, weight = n_labels + (class_weight > 0), weight + class_weight
    if len(params.counts_draws):
        slot = count_label_slots(params, n_labels) + params.criterion.n_moments()
        smem.totals[slot] = threads.counts[streaming.N_DRAWS]
    return stats_with(params, n_labels, weight, threads.counts[streaming.N_DRAWS], threads.ranges)


@device_function
def _load_stats(threads: UpperNodeThread, params: KernelParams) -> NodeStats:
    """Return the node's statistics from both passes, and fill `smem` as a pass over its rows would have."""
    stats = _load_counts(threads, params)
    for index in range(2 * params.criterion.n_inputs() * len(params.summary_words)):
        threads.smem.ranges[index] = threads.ranges[index]
    for moment in range(params.criterion.n_moments()):
        threads.smem.totals[1 + moment] = threads.cells[streaming.MOMENTS + moment]
    node_stats.prepare_factors(threads, params, stats, threads.cells[streaming.SQUARES])
    return stats


@cpu_kernel
def first_task(seed: int, tree: int) -> NodeTask:
    """Return the task for a tree's root. Its number of entries is 0 until the first pass counts them."""
    return root_task(seed, tree, 0)


@cpu_kernel
def child_tasks(task: NodeTask, left_node: int) -> tuple[NodeTask, NodeTask]:
    """Return the tasks for a node's children, whose entries are not yet counted."""
    return children_of(task, 0, left_node)


@cpu_kernel
def balance_root(params: KernelParams, counts: np.ndarray, weights: np.ndarray) -> None:
    """Write the class weights that balance a tree to `weights`, and apply them to its root's `counts`."""
    for label in range(params.n_classes):
        weights[label] = balancing_weight(params, counts[streaming.BY_CLASS + label])
        counts[streaming.BY_CLASS + label] *= weights[label]


@cpu_kernel
def open_node(
    threads: UpperNodeThread, params: KernelParams, task: NodeTask, bin_ranges: np.ndarray
) -> tuple[int, int]:
    """Choose one node's candidate features after its first pass, and write them to `threads.features`.

    Returns their number, and the number of cells that the second pass must fill (0 if none is needed).
    """
    thread, raw = pointers((threads, params))
    stats, n_features = _load_counts(thread, raw), params.mapper.n_features
    n_candidates, n_cells = 0, streaming.MOMENTS + params.criterion.n_moments()
    for position in range(order_length(n_features) if node_stats.may_split(raw, stats, task.depth) else 0):
        feature = if_splittable(raw, feature_at(task.key, n_features, position))
        if feature < 0 or n_candidates == params.max_features:
            continue
        span = bin_range_in(bin_ranges, feature)
        if cuts.is_varying(span):
            fields = ptr_add(thread.features, n_candidates * streaming.FEATURE_FIELDS)
            fields[ws.FEATURE], fields[ws.CANDIDATE] = feature, n_candidates
            fields[streaming.HISTOGRAM] = n_cells
            fields[ws.LOW], fields[ws.HIGH], fields[ws.HAS_MISSING] = span
            fields[streaming.SHIFT] = 0 if is_categorical(raw.mapper, feature) else cuts.bucket_shift(span)
            n_candidates += 1
            n_cells += count_buckets(span, fields[streaming.SHIFT]) * bucket_width(raw)
    needs_moments = params.criterion.n_moments() > 0 and not node_stats.is_pure(raw, stats)
    return n_candidates, n_cells if n_candidates or needs_moments else 0


@cpu_kernel
def split_node(threads: UpperNodeThread, params: KernelParams, task: NodeTask, tree_weight: int) -> Split:
    """Return one node's best split after its second pass. It writes the scratch and records of `threads`."""
    thread, raw = pointers((threads, params))
    stats = _load_stats(thread, raw)
    node = node_stats.make_node(raw, thread.smem, stats, task.n, thread.cells[streaming.SQUARES], tree_weight)
    if raw.criterion.is_settled(node):
        return Split(-1, 0, 0, 0)
    return find_split(thread, raw, node, NodeRows(thread.cells, task.n, 0), task, tree_weight)[0]


@cpu_kernel
def close_node(
    threads: UpperNodeThread, params: KernelParams, split: Split, sides: Partition
) -> tuple[int, int]:
    """Return one node's (TEST, PAYLOAD), as a leaf or a split. Its record goes to `threads.records`."""
    thread, raw = pointers((threads, params))
    stats = _load_stats(thread, raw)
    if split.feature < 0:
        return leaf_words(thread, raw, stats, thread.cells[streaming.SQUARES])
    return split_words(thread, raw, split, sides, stats, thread.cells[streaming.SQUARES])
