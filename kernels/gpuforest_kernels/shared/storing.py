"""Encodes leaves and chosen splits as stored words (see `layout`).

Each `*_words` function returns (TEST, PAYLOAD), and writes the node's record if it needs one. A PAYLOAD of -1
means that the thread group's buffer of records is full.
"""

from typing import NamedTuple

from .. import layout
from .._numba.compiling import device_function
from .arithmetic import INFINITY, product
from .casts import float32, float64, int64
from .criteria import weight_of
from .cuts import ABOVE_ALL_BINS, CUT_MISSING_LEFT
from .node_stats import Node, NodeStats, is_pure, make_node
from .params import BinMapper, KernelParams
from .primitives import Pointer, float32_bits, float64_bits, optional, ptr_add
from .summaries import write_summary
from .workspace import ID_SLOT, SIDE_SLOT, StatsTable, ThreadGroup, group_at, slot_array

NodeWords = tuple[int, int]
# A bitset of levels is quicker to test than a list, and worth this many more words.
_SPARE_WORDS = 4


class Partition(NamedTuple):
    """What partitioning a node's rows finds out about its two sides."""

    n_left: int
    left_weight: int
    highest_left: int  # a bin
    lowest_right: int  # a bin, or ABOVE_ALL_BINS if only missing values went right
    n_missing: int  # only whether it is 0 matters


@device_function
def store_node(threads: ThreadGroup, words: Pointer, link: int, test: int, payload: int) -> None:
    if threads.is_leader():
        words[layout.LINK], words[layout.TEST], words[layout.PAYLOAD] = link, test, payload


@device_function
def _record_words(length: int | None, params: KernelParams, stats: NodeStats) -> int:
    """Return the length of a leaf's record. `length` is that of a node summary, or None."""
    if length is None:
        return layout.RECORD_VALUE + 1 if params.criterion.n_moments() else stats.n_labels
    return int64(length)


@device_function
def leaf_words(threads: ThreadGroup, params: KernelParams, stats: NodeStats, squares: int) -> NodeWords:
    """Encode a leaf. A pure leaf whose weight equals its draws needs no record."""
    classifies = params.criterion.n_moments() == 0
    if is_pure(params, stats) and stats.weight == stats.draws:
        if classifies:
            return int64(threads.smem.classes[0]), 0
        bits = float64_bits(stats.low + 0.0)  # adding zero removes the sign of -0.0
        return (bits >> 32) & 0xFFFFFFFF, bits & 0xFFFFFFFF

    length = _record_words(optional(params.summary_words), params, stats)
    offset = threads.reserve(length)
    record = ptr_add(threads.records, offset)
    if offset >= 0 and classifies:
        for label in threads.lanes(length):
            class_bits = int64(threads.smem.classes[label]) << layout.CLASS_SHIFT
            record[label] = class_bits | int64(threads.smem.totals[label])
    elif offset >= 0 and threads.is_leader():
        if is_pure(params, stats):
            record[layout.RECORD_WEIGHT] = float64_bits(float64(stats.weight))
            record[layout.RECORD_IMPURITY], record[layout.RECORD_VALUE] = 0, float64_bits(stats.low + 0.0)
        else:
            write_summary(params, make_node(params, threads.smem, stats, 1, squares, stats.weight), record)
    return layout.LEAF_RECORD | length, offset


@device_function
def level_words(threads: ThreadGroup, node: Node, feature: int, levels: StatsTable) -> NodeWords:
    """Encode a categorical split. It lists the lighter side's levels, so unseen levels join the heavier."""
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
        return layout.LEVEL_MASK << layout.KIND_SHIFT | feature, mask

    n_words = (highest >> 6) + 1
    as_bits = n_words <= n_listed + _SPARE_WORDS
    length = n_words if as_bits else n_listed
    offset = threads.reserve(length + 1)
    if offset >= 0 and threads.is_leader():
        threads.records[offset] = length
        words, n_written = ptr_add(threads.records, offset + 1), 0
        for word in range(length):
            words[word] = 0
        for level in range(levels.n):
            if sides[level] == listed_side:
                code = int64(codes[level])
                words[code >> 6 if as_bits else n_written] |= 1 << (code & 63) if as_bits else code
                n_written += 1
    threads.sync()
    return (layout.LEVEL_BITS if as_bits else layout.LEVEL_LIST) << layout.KIND_SHIFT | feature, offset


@device_function
def threshold_between(left: float, right: float) -> float:
    """Return a number in [left, right): near the middle, and exactly a float32 if possible."""
    middle = product(left, 0.5) + product(right, 0.5)
    narrow = float64(float32(middle))
    if left <= narrow < right:
        return narrow + 0.0
    return middle if left <= middle < right and float64(float32(left)) != left else left + 0.0


@device_function
def _threshold(mapper: BinMapper, feature: int, sides: Partition) -> float:
    """Return the threshold between the two sides of a partition, as a value of the feature."""
    if sides.lowest_right == ABOVE_ALL_BINS:
        return INFINITY
    bin_edges = ptr_add(mapper.bin_edges, mapper.edge_starts[feature] - 1)
    # Where a bin covers many values, all that is known of the right side is the edge below it.
    right = bin_edges[sides.lowest_right if mapper.is_exact[feature] else sides.lowest_right - 1]
    return threshold_between(bin_edges[sides.highest_left], right)


@device_function
def threshold_words(
    threads: ThreadGroup, params: KernelParams, feature: int, cut: int, sides: Partition, weight: int
) -> NodeWords:
    """Encode a numeric split. If the node had no missing values, they will go to the heavier side."""
    missing_left = cut & CUT_MISSING_LEFT != 0 if sides.n_missing else 2 * sides.left_weight > weight
    test = layout.MISSING_LEFT * missing_left | feature
    threshold = _threshold(params.mapper, feature, sides)
    if float64(float32(threshold)) == threshold:
        return layout.THRESHOLD << layout.KIND_SHIFT | test, int64(float32_bits(float32(threshold)))
    offset = threads.reserve(1)
    if offset >= 0 and threads.is_leader():
        threads.records[offset] = float64_bits(threshold)
    return layout.WIDE << layout.KIND_SHIFT | test, offset
