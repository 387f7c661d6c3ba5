"""Checks that a forest from outside follows the layout, since the kernels trust every index in it."""

import math

import numpy as np

from gpuforest._core.types import MAX_REGRESSORS, MAX_VALUES, LeafSpec
from gpuforest.backends.cpu.node_stats import summaries_of
from gpuforest.tree.forest import SPLITS, Forest
from gpuforest_kernels.cpu.intrinsics import cpu_kernel
from gpuforest_kernels.layout import (
    CLASS_SHIFT,
    FEATURE_MASK,
    KIND_SHIFT,
    LEAF,
    LEAF_RECORD,
    LEVEL_BITS,
    LEVEL_LIST,
    LEVEL_MASK,
    LINK,
    MAX_CLASSES,
    PAYLOAD,
    RECORD_IMPURITY,
    RECORD_VALUE,
    RECORD_WEIGHT,
    TEST,
    THRESHOLD,
    WEIGHT_MASK,
    WIDE,
)
from gpuforest_kernels.shared.casts import int64
from gpuforest_kernels.shared.routing import MAX_TREES
from gpuforest_kernels.shared.voting import LINKS

_KINDS = (THRESHOLD, WIDE, LEVEL_MASK, LEVEL_BITS, LEVEL_LIST)
_UNSOUND = -1
# Wide enough for every float64, with room to round.
_LARGEST_EXPONENT = 1200


@cpu_kernel
def _links_are_sound(nodes: np.ndarray) -> bool:
    """Whether a depth-first walk meets every node once, and the pairs in the order of their numbers."""
    waiting = np.zeros(len(nodes), np.int64)
    n_waiting, next_pair = 1, 1
    while n_waiting:
        n_waiting -= 1
        link = nodes[waiting[n_waiting], LINK]
        if link < LEAF:
            if link != next_pair or next_pair + 2 > len(nodes):
                return False
            waiting[n_waiting], waiting[n_waiting + 1] = next_pair + 1, next_pair
            n_waiting, next_pair = n_waiting + 2, next_pair + 2
    return next_pair == len(nodes)


@cpu_kernel
def _has_bit_above(word: int, place: int) -> bool:
    return place < 63 and word >> max(place + 1, 0) != 0


@cpu_kernel
def _after_split(test: int, payload: int, records: np.ndarray, at: int, n_levels: np.ndarray) -> int:
    """The end of a split's record, which must start at `at`, or _UNSOUND."""
    kind, column = test >> KIND_SHIFT, test & FEATURE_MASK
    if kind not in _KINDS or column >= len(n_levels):
        return _UNSOUND
    top_code = int64(n_levels[column])
    if (top_code > 0) == (kind in (THRESHOLD, WIDE)):
        return _UNSOUND
    if kind == LEVEL_MASK and _has_bit_above(payload, top_code):
        return _UNSOUND
    if kind in (THRESHOLD, LEVEL_MASK):
        return at
    if payload != at or at >= len(records):
        return _UNSOUND
    if kind == WIDE:
        return at + 1
    if not 0 < records[at] < len(records) - at:
        return _UNSOUND
    end = at + 1 + records[at]
    if kind == LEVEL_LIST:
        previous = -1
        for code in records[at + 1 : end]:
            if not previous < code <= top_code:
                return _UNSOUND
            previous = code
    else:
        for word in range(records[at]):
            if _has_bit_above(records[at + 1 + word], top_code - 64 * word):
                return _UNSOUND
    return end


@cpu_kernel
def _after_leaf(
    test: int, payload: int, records: np.ndarray, at: int, n_classes: int, n_values: int, top: float
) -> int:
    """The end of a leaf's record, which must start at `at`, or _UNSOUND.

    `n_values` is 0 unless every node has a summary, whose numbers are checked elsewhere.
    """
    if test < LEAF_RECORD:
        if n_classes or n_values:
            return at if test < n_classes and payload == 0 else _UNSOUND
        return at if abs(np.int64(test << 32 | payload).view(np.float64)) <= top else _UNSOUND
    end = at + test - LEAF_RECORD
    if payload != at or end > len(records):
        return _UNSOUND
    if n_classes:
        previous, weight = -1, 0
        for word in records[at:end]:
            if not previous < word >> CLASS_SHIFT < n_classes:
                return _UNSOUND
            previous, weight = word >> CLASS_SHIFT, weight + (word & WEIGHT_MASK)
        return end if weight > 0 else _UNSOUND
    if end - at != RECORD_VALUE + max(n_values, 1):
        return _UNSOUND
    if n_values:
        return end
    record = records[at:end].view(np.float64)
    is_sound = 0 < record[RECORD_WEIGHT] < math.inf and not record[RECORD_IMPURITY] < 0
    return end if is_sound and abs(record[RECORD_VALUE]) <= top else _UNSOUND


@cpu_kernel
def _words_are_sound(
    nodes: np.ndarray,
    records: np.ndarray,
    n_levels: np.ndarray,
    n_classes: int,
    n_values: int,
    top: float,
) -> bool:
    at = int64(0)
    for node in range(len(nodes)):
        link, test, payload = nodes[node, LINK], int64(nodes[node, TEST]), int64(nodes[node, PAYLOAD])
        if link < LEAF:
            at = _after_split(test, payload, records, at, n_levels)
        else:
            at = _after_leaf(test, payload, records, at, n_classes, n_values, top)
        if at == _UNSOUND or link == LEAF:
            return False
    return at == len(records)


def _divides(starts: np.ndarray, total: int, min_step: int) -> bool:
    in_range = starts[0] == 0 and starts[-1] == total and starts.min() >= 0
    return bool(in_range and np.diff(starts).min() >= min_step)


def _largest_value(forest: Forest) -> float:
    with np.errstate(over="ignore"):
        return float(min(np.ldexp(1.0, forest.top_exponent), np.finfo(np.float64).max))


def _leaves_are_sound(forest: Forest, n_levels: np.ndarray) -> bool:
    leaves = forest.leaves
    if SPLITS not in forest.attached:
        return leaves == LeafSpec()
    if forest.n_classes or not 0 < leaves.n_values <= MAX_VALUES:
        return False
    values, starts = forest.attached[SPLITS]
    expected = (forest.node_starts - np.arange(forest.n_trees + 1)) // 2 * (RECORD_VALUE + leaves.n_values)
    if values.dtype != np.float64 or len(values) != expected[-1] or not np.array_equal(starts, expected):
        return False
    if leaves.link is None:
        return leaves == LeafSpec(leaves.n_values)
    return (
        leaves.link in LINKS
        and len(leaves.regressors) == len(leaves.fills) == leaves.n_values - 1 <= MAX_REGRESSORS
        and all(0 <= at < len(n_levels) and not n_levels[at] for at in leaves.regressors)
        and all(map(math.isfinite, leaves.fills))
    )


def find_value_error(forest: Forest) -> str | None:
    """What is wrong with the numbers of a forest whose nodes all have summaries, if anything."""
    largest = np.finfo(np.float64).max if forest.leaves.link else _largest_value(forest)
    for tree in map(forest.tree, range(forest.n_trees)):
        summaries = summaries_of(tree)
        weights, values = summaries[:, RECORD_WEIGHT], summaries[:, RECORD_VALUE:]
        if (
            not (weights.min() > 0 and weights.max() < math.inf)
            or np.isnan(summaries[:, RECORD_IMPURITY]).any()
        ):
            return "a node a weight or an impurity that is impossible"
        if not -largest <= values.min() <= values.max() <= largest:
            return f"a node the value {values[~(abs(values) <= largest)][0]}, which is out of range"
    return None


def find_error(forest: Forest, n_levels: np.ndarray) -> str | None:
    """What is wrong with a forest for a table with these columns, or None if it is safe to use."""
    if not 0 <= forest.n_classes <= MAX_CLASSES:
        return "the number of classes is out of range"
    if max(abs(forest.top_exponent), abs(forest.bottom_exponent)) > _LARGEST_EXPONENT:
        return "the scale of the targets is out of range"
    if not (
        0 < forest.n_trees <= MAX_TREES
        and len(forest.node_starts) == len(forest.record_starts)
        and _divides(forest.node_starts, len(forest.nodes), min_step=1)
        and _divides(forest.record_starts, len(forest.records), min_step=0)
    ):
        return "the trees' offsets do not match their arrays"
    if not _leaves_are_sound(forest, n_levels):
        return "its leaves' description does not match its trees"
    top, n_values = _largest_value(forest), forest.leaves.n_values * (SPLITS in forest.attached)
    n_levels = np.array(n_levels, np.int32)
    for index in range(forest.n_trees):
        nodes, records = forest.tree(index).arrays[:2]
        if not _links_are_sound(nodes):
            return f"the nodes of tree {index} do not form a tree"
        if not _words_are_sound(nodes, records, n_levels, forest.n_classes, n_values, top):
            return f"tree {index} has a column, class, value or record that is out of range"
    fault = find_value_error(forest) if n_values else None
    return fault and f"it gives {fault}"
