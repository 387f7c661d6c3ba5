"""Decides a top node of a streamed tree from what passes added up (see `shared.streaming`), on any device."""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function, with_functions, with_methods
from ..shared.casts import int64
from ..shared.cuts import (
    ABOVE_ALL_BINS,
    BestSplit,
    BinRange,
    better,
    bucket_shift,
    count_buckets,
    last_bin_in,
    make_cut,
    no_split,
    varies,
)
from ..shared.growing import FeatureDraw, NodeTask, Split, children_of, find_split, split_words
from ..shared.node_stats import (
    Node,
    NodeStats,
    StatsGroup,
    is_pure,
    make_node,
    may_split,
    prepare_factors,
    split_score,
)
from ..shared.params import (
    KernelParams,
    NodeRows,
    balancing_weight,
    count_label_slots,
    if_splittable,
    is_categorical,
)
from ..shared.primitives import Pointer, pointers, shifted
from ..shared.rng import count_places, feature_at
from ..shared.storing import Partition, leaf_words
from ..shared.streaming import (
    ANY_MISSING,
    BY_CLASS,
    FEATURE_FIELDS,
    HIGHEST,
    HISTOGRAM,
    MOMENTS,
    N_DRAWS,
    NEGATED_LOWEST,
    SHIFT,
    SQUARES,
    bucket_width,
    stats_with,
)
from ..shared.workspace import (
    BATCH_FIELDS,
    CANDIDATE,
    FEATURE,
    FEATURE_BATCH,
    HAS_MISSING,
    HIGH,
    ID_SLOT,
    LOW,
    GlobalScratch,
    ScratchDims,
    SharedScratch,
    StatsTable,
    in_batch,
    slot_array,
    span_of,
)
from . import scoring
from .growing import Thread, root_task
from .intrinsics import cpu_kernel

# The longest record of levels has a bit for each, and a summary holds a copy of it.
_SPLIT_WORDS = 2 * (ABOVE_ALL_BINS // 64 + 8)


@with_methods
@with_functions(Thread.lanes, Thread.leads, Thread.sync, Thread.reserve, Thread.focus, scoring.best_cut)
class UpperNodeThread(NamedTuple):
    """A team of one (see `shared.workspace`) that has a node's sums in place of its rows."""

    smem: SharedScratch
    gmem: GlobalScratch
    records: Pointer
    record_capacity: Pointer
    counts: Pointer
    ranges: Pointer
    cells: Pointer
    features: Pointer  # all that the node uses, in turn
    n_features: int

    def prepare(self, params: KernelParams, node: Node, rows: NodeRows, depth: int) -> None:
        pass

    def next_batch(
        self, params: KernelParams, rows: NodeRows, key: int, draw: FeatureDraw
    ) -> tuple[FeatureDraw, int]:
        n_candidates = min(draw.n_candidates + FEATURE_BATCH, self.n_features)
        for candidate in range(draw.n_candidates, n_candidates):
            for field in range(BATCH_FIELDS):
                in_batch(self, candidate - draw.n_candidates)[field] = self.features[
                    candidate * FEATURE_FIELDS + field
                ]
        return FeatureDraw(0, n_candidates, self.n_features), n_candidates - draw.n_candidates

    def best_numeric(self, params: KernelParams, node: Node, rows: NodeRows, batch_size: int) -> BestSplit:
        best, left = no_split(), self.gmem.group
        for index in range(batch_size):
            fields, buckets = _histogram(self, index)
            span, shift = span_of(fields), fields[SHIFT]
            for missing_left in range(
                0 if is_categorical(params.mapper, fields[FEATURE]) else 1 + span.has_missing
            ):
                for slot in range(node.width):
                    left[slot] = _amount(self, params, node, buckets, 0, slot) * missing_left
                # An empty bucket repeats the cut before it, and so never wins.
                for bucket in range(1, count_buckets(span, shift)):
                    for slot in range(node.width):
                        left[slot] += _amount(self, params, node, buckets, bucket, slot)
                    cut = make_cut(fields[CANDIDATE], missing_left, last_bin_in(span, shift, bucket))
                    best = better(
                        best, BestSplit(split_score(params, node, StatsGroup(left, 1), node.limits), cut)
                    )
        return best

    def count_bins(self, params: KernelParams, node: Node, rows: NodeRows, index: int) -> int:
        (fields, buckets), n_occupied = _histogram(self, index), 0
        for bucket in range(1, count_buckets(span_of(fields), fields[SHIFT])):
            n_occupied += _is_occupied(self, params, node, buckets, bucket)
        return n_occupied

    def level_histogram(
        self, params: KernelParams, node: Node, rows: NodeRows, index: int, levels: StatsTable
    ) -> int:
        (fields, buckets), n_levels = _histogram(self, index), 0
        for bucket in range(count_buckets(span_of(fields), 0)):
            if _is_occupied(self, params, node, buckets, bucket):
                for slot in range(node.width):
                    slot_array(levels, slot)[n_levels] = _amount(self, params, node, buckets, bucket, slot)
                slot_array(levels, node.width + ID_SLOT)[n_levels] = last_bin_in(span_of(fields), 0, bucket)
                n_levels += 1
        return n_levels


def new_thread(params: KernelParams, dims: ScratchDims, n_rows: int) -> UpperNodeThread:
    """Scratch for nodes of up to `n_rows` entries. Each node brings the fields from `counts` on."""
    n_records, nothing = _SPLIT_WORDS + sum(params.summaries) + params.n_classes, np.zeros(0, np.int64)
    smem, gmem = dims.smem(), dims.gmem(n_rows)
    return UpperNodeThread(
        SharedScratch._make(np.zeros(length, dtype) for dtype, length in smem),
        GlobalScratch._make(np.zeros(length, dtype) for dtype, length in gmem),
        *(np.empty(n_records, np.int64), np.array([0, n_records]), nothing, nothing, nothing, nothing, 0),
    )


@device_function
def span_in(spans: np.ndarray, feature: int) -> BinRange:
    low = ABOVE_ALL_BINS - int64(spans[NEGATED_LOWEST, feature])
    return BinRange(low, int64(spans[HIGHEST, feature]), int64(spans[ANY_MISSING, feature]))


@device_function
def _histogram(threads: UpperNodeThread, index: int) -> tuple[Pointer, Pointer]:
    """The fields and the buckets of a feature in the wave."""
    fields = shifted(threads.features, in_batch(threads, index)[CANDIDATE] * FEATURE_FIELDS)
    return fields, shifted(threads.cells, fields[HISTOGRAM])


@device_function
def _amount(
    threads: UpperNodeThread, params: KernelParams, node: Node, buckets: Pointer, bucket: int, slot: int
) -> int:
    place = (
        int64(threads.smem.classes[slot]) if slot < node.n_labels else slot - node.n_labels + params.n_classes
    )
    return buckets[bucket * bucket_width(params) + place]


@device_function
def _is_occupied(
    threads: UpperNodeThread, params: KernelParams, node: Node, buckets: Pointer, bucket: int
) -> bool:
    weight = 0
    for label in range(node.n_labels):
        weight |= _amount(threads, params, node, buckets, bucket, label)
    return weight != 0


@device_function
def _recall_stats(threads: UpperNodeThread, params: KernelParams) -> NodeStats:
    smem, n_labels, weight = threads.smem, 0, 0
    for label in range(params.n_classes):
        class_weight = threads.counts[BY_CLASS + label]
        smem.classes[n_labels], smem.totals[n_labels] = label, class_weight
        n_labels, weight = n_labels + (class_weight > 0), weight + class_weight
    if len(params.counts_draws):
        smem.totals[count_label_slots(params, n_labels) + params.criterion.n_moments()] = threads.counts[
            N_DRAWS
        ]
    return stats_with(params, n_labels, weight, threads.counts[N_DRAWS], threads.ranges)


@device_function
def _recall(threads: UpperNodeThread, params: KernelParams) -> NodeStats:
    """Fills `smem` as going through the node's rows would have."""
    stats = _recall_stats(threads, params)
    for index in range(2 * params.criterion.n_inputs() * len(params.summaries)):
        threads.smem.ranges[index] = threads.ranges[index]
    for moment in range(params.criterion.n_moments()):
        threads.smem.totals[1 + moment] = threads.cells[MOMENTS + moment]
    prepare_factors(threads, params, stats, threads.cells[SQUARES])
    return stats


@cpu_kernel
def first_task(seed: int, tree: int) -> NodeTask:
    """The first pass over a node counts its entries."""
    return root_task(seed, tree, 0)


@cpu_kernel
def child_tasks(task: NodeTask, left_node: int) -> tuple[NodeTask, NodeTask]:
    return children_of(task, 0, left_node)


@cpu_kernel
def balance_root(params: KernelParams, counts: np.ndarray, weights: np.ndarray) -> None:
    """Turns a root's draws of each class into what one draw weighs, and into what they weigh together."""
    for label in range(params.n_classes):
        weights[label] = balancing_weight(params, counts[BY_CLASS + label])
        counts[BY_CLASS + label] *= weights[label]


@cpu_kernel
def open_node(
    threads: UpperNodeThread, params: KernelParams, task: NodeTask, spans: np.ndarray
) -> tuple[int, int]:
    """Writes `threads.features`. Returns their number, and that of the cells which the node needs filled."""
    own, raw = pointers((threads, params))
    stats, n_features = _recall_stats(own, raw), params.mapper.n_features
    n_candidates, n_cells = 0, MOMENTS + params.criterion.n_moments()
    for place in range(count_places(n_features) if may_split(raw, stats, task.depth) else 0):
        feature = if_splittable(raw, feature_at(task.key, n_features, place))
        if feature < 0 or n_candidates == params.max_features:
            continue
        span = span_in(spans, feature)
        if varies(span):
            fields = shifted(own.features, n_candidates * FEATURE_FIELDS)
            fields[FEATURE], fields[CANDIDATE], fields[HISTOGRAM] = feature, n_candidates, n_cells
            fields[LOW], fields[HIGH], fields[HAS_MISSING] = span
            fields[SHIFT] = 0 if is_categorical(raw.mapper, feature) else bucket_shift(span)
            n_candidates, n_cells = (
                n_candidates + 1,
                n_cells + count_buckets(span, fields[SHIFT]) * bucket_width(raw),
            )
    needs_moments = params.criterion.n_moments() > 0 and not is_pure(raw, stats)
    return n_candidates, n_cells if n_candidates or needs_moments else 0


@cpu_kernel
def split_node(threads: UpperNodeThread, params: KernelParams, task: NodeTask, tree_weight: int) -> Split:
    own, raw = pointers((threads, params))
    stats = _recall(own, raw)
    node = make_node(raw, own.smem, stats, task.n, own.cells[SQUARES], tree_weight)
    if raw.criterion.is_settled(node):
        return Split(-1, 0, 0, 0)
    return find_split(own, raw, node, NodeRows(own.cells, task.n, 0), task, tree_weight)[0]


@cpu_kernel
def close_node(
    threads: UpperNodeThread, params: KernelParams, split: Split, sides: Partition
) -> tuple[int, int]:
    """Its TEST and PAYLOAD."""
    own, raw = pointers((threads, params))
    stats = _recall(own, raw)
    if split.feature < 0:
        return leaf_words(own, raw, stats, own.cells[SQUARES])
    return split_words(own, raw, split, sides, stats, own.cells[SQUARES])
