"""Turns leaves and chosen splits into stored words (see `layout`).

Each function returns (TEST, PAYLOAD). A PAYLOAD of -1 says that the team has no room for the record.
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from ..layout import (
    CLASS_SHIFT,
    KIND_SHIFT,
    LEAF_RECORD,
    LEVEL_BITS,
    LEVEL_LIST,
    LEVEL_MASK,
    LINK,
    MISSING_LEFT,
    PAYLOAD,
    RECORD_IMPURITY,
    RECORD_VALUE,
    RECORD_WEIGHT,
    TEST,
    THRESHOLD,
    WIDE,
)
from .arithmetic import INFINITY, product
from .casts import float32, float64, int64
from .criteria import weight_of
from .cuts import ABOVE_ALL_BINS, CUT_MISSING_LEFT
from .node_stats import Node, NodeStats, is_pure, make_node
from .params import BinMapper, KernelParams
from .primitives import Pointer, float32_bits, float64_bits, optional, shifted
from .summaries import write_summary
from .workspace import ID_SLOT, SIDE_SLOT, StatsTable, ThreadGroup, group_at, slot_array

Words = tuple[int, int]
# A bit for each code is quicker to test than a list, and worth a few more words.
_SPARE_WORDS = 4


class Partition(NamedTuple):
    """What a partition finds."""

    n_left: int
    left_weight: int
    highest_left: int  # ranks
    lowest_right: int  # ABOVE_ALL_RANKS if only missing values went right
    n_missing: int  # only whether it is 0 matters


@device_function
def store_node(threads: ThreadGroup, words: Pointer, link: int, test: int, payload: int) -> None:
    if threads.leads():
        words[LINK], words[TEST], words[PAYLOAD] = link, test, payload


@device_function
def _record_words(length: int | None, params: KernelParams, stats: NodeStats) -> int:
    if length is None:
        return RECORD_VALUE + 1 if params.criterion.n_moments() else stats.n_labels
    return int64(length)


@device_function
def leaf_words(threads: ThreadGroup, params: KernelParams, stats: NodeStats, squares: int) -> Words:
    classifies = params.criterion.n_moments() == 0
    if is_pure(params, stats) and stats.weight == stats.draws:
        if classifies:
            return int64(threads.smem.classes[0]), 0
        bits = float64_bits(stats.low + 0.0)  # adding zero removes the sign of -0.0
        return (bits >> 32) & 0xFFFFFFFF, bits & 0xFFFFFFFF

    length = _record_words(optional(params.summaries), params, stats)
    offset = threads.reserve(length)
    record = shifted(threads.records, offset)
    if offset >= 0 and classifies:
        for label in threads.lanes(length):
            record[label] = int64(threads.smem.classes[label]) << CLASS_SHIFT | int64(
                threads.smem.totals[label]
            )
    elif offset >= 0 and threads.leads():
        if is_pure(params, stats):
            record[RECORD_WEIGHT], record[RECORD_IMPURITY] = float64_bits(float64(stats.weight)), 0
            record[RECORD_VALUE] = float64_bits(stats.low + 0.0)
        else:
            write_summary(params, make_node(params, threads.smem, stats, 1, squares, stats.weight), record)
    return LEAF_RECORD | length, offset


@device_function
def level_words(threads: ThreadGroup, node: Node, feature: int, levels: StatsTable) -> Words:
    """Lists the lighter side's levels, so that a level the node never saw joins the heavier."""
    codes, sides = slot_array(levels, node.width + ID_SLOT), slot_array(levels, node.width + SIDE_SLOT)
    marked_weight = 0.0
    for level in range(levels.n):
        marked_weight += sides[level] * weight_of(group_at(levels, level), node.n_labels)
    listed_side = 1.0 if marked_weight <= node.weight - marked_weight else 0.0
    n_listed = highest = mask = 0
    for level in range(levels.n):
        listed, code = int64(sides[level] == listed_side), int64(codes[level])
        n_listed += listed
        highest = max(highest, code * listed)
        mask |= listed << (code & 31)
    if highest < 32:
        return LEVEL_MASK << KIND_SHIFT | feature, mask

    n_words = (highest >> 6) + 1
    as_bits = n_words <= n_listed + _SPARE_WORDS
    length = n_words if as_bits else n_listed
    offset = threads.reserve(length + 1)
    if offset >= 0 and threads.leads():
        threads.records[offset] = length
        words, n_written = shifted(threads.records, offset + 1), 0
        for word in range(length):
            words[word] = 0
        for level in range(levels.n):
            if sides[level] == listed_side:
                code = int64(codes[level])
                words[code >> 6 if as_bits else n_written] |= 1 << (code & 63) if as_bits else code
                n_written += 1
    threads.sync()
    return (LEVEL_BITS if as_bits else LEVEL_LIST) << KIND_SHIFT | feature, offset


@device_function
def threshold_between(left: float, right: float) -> float:
    """A number from `left` up to but not including `right`: near the middle, and a float32 if possible."""
    middle = product(left, 0.5) + product(right, 0.5)
    narrow = float64(float32(middle))
    if left <= narrow < right:
        return narrow + 0.0
    return middle if left <= middle < right and float64(float32(left)) != left else left + 0.0


@device_function
def _threshold(mapper: BinMapper, feature: int, sides: Partition) -> float:
    if sides.lowest_right == ABOVE_ALL_BINS:
        return INFINITY
    bin_edges = shifted(mapper.bin_edges, mapper.edge_starts[feature] - 1)
    # Where a rank covers many values, all that is known of the right side is the edge below it.
    right = bin_edges[sides.lowest_right if mapper.is_exact[feature] else sides.lowest_right - 1]
    return threshold_between(bin_edges[sides.highest_left], right)


@device_function
def threshold_words(
    threads: ThreadGroup, params: KernelParams, feature: int, cut: int, sides: Partition, weight: int
) -> Words:
    missing_left = cut & CUT_MISSING_LEFT != 0 if sides.n_missing else 2 * sides.left_weight > weight
    test = MISSING_LEFT * missing_left | feature
    threshold = _threshold(params.mapper, feature, sides)
    if float64(float32(threshold)) == threshold:
        return THRESHOLD << KIND_SHIFT | test, int64(float32_bits(float32(threshold)))
    offset = threads.reserve(1)
    if offset >= 0 and threads.leads():
        threads.records[offset] = float64_bits(threshold)
    return WIDE << KIND_SHIFT | test, offset
