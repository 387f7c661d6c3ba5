"""Checks a tree from a file against `layout`, since other kernels trust every index in it.

One thread checks one tree, and writes to none of its arguments.
"""

import math

import numpy as np

from .. import layout
from .._numba.compiling import device_function
from ..layout import LEAF, LEAF_RECORD, LEVEL_LIST, LEVEL_MASK, LINK, PAYLOAD, RECORD_VALUE, THRESHOLD, WIDE
from ..shared.casts import int64
from ..shared.primitives import float64_from_bits
from .intrinsics import cpu_kernel

_INVALID = -1


@cpu_kernel
def are_links_valid(nodes: np.ndarray) -> bool:
    """True if a depth-first walk meets every node once, and the sibling pairs in numerical order."""
    stack = np.zeros(len(nodes), np.int64)
    n_pending, next_pair = 1, 1
    while n_pending:
        n_pending -= 1
        link = nodes[stack[n_pending], LINK]
        if link < LEAF:
            if link != next_pair or next_pair + 2 > len(nodes):
                return False
            stack[n_pending], stack[n_pending + 1] = next_pair + 1, next_pair
            n_pending, next_pair = n_pending + 2, next_pair + 2
    return next_pair == len(nodes)


@device_function
def _has_bit_above(word: int, bit: int) -> bool:
    return bit < 63 and word >> max(bit + 1, 0) != 0


@device_function
def _check_split(test: int, payload: int, records: np.ndarray, at: int, n_levels: np.ndarray) -> int:
    """Return the end of a split's record, which must start at `at`, or _INVALID."""
    kind, feature = test >> layout.KIND_SHIFT, test & layout.FEATURE_MASK
    if kind > WIDE or feature >= len(n_levels):
        return _INVALID
    max_code = int64(n_levels[feature])
    if (max_code > 0) == (kind in (THRESHOLD, WIDE)):
        return _INVALID
    if kind in (THRESHOLD, LEVEL_MASK):
        return _INVALID if kind == LEVEL_MASK and _has_bit_above(payload, max_code) else at
    if payload != at or at >= len(records):
        return _INVALID
    if kind == WIDE:
        return at + 1
    if not 0 < records[at] < len(records) - at:
        return _INVALID
    previous = -1
    for index in range(records[at]):
        word = records[at + 1 + index]
        if kind == LEVEL_LIST and not previous < word <= max_code:
            return _INVALID
        if kind == layout.LEVEL_BITS and _has_bit_above(word, max_code - 64 * index):
            return _INVALID
        previous = word
    return at + 1 + records[at]


@device_function
def _check_leaf(
    test: int, payload: int, records: np.ndarray, at: int, n_classes: int, n_values: int, max_value: float
) -> int:
    """Return the end of a leaf's record, which must start at `at`, or _INVALID."""
    if test < LEAF_RECORD:
        if n_classes or n_values:
            return at if test < n_classes and payload == 0 else _INVALID
        return at if abs(float64_from_bits(test << 32 | payload)) <= max_value else _INVALID
    end = at + test - LEAF_RECORD
    if payload != at or end > len(records):
        return _INVALID
    if n_classes:
        previous, total = -1, 0
        for index in range(at, end):
            label = records[index] >> layout.CLASS_SHIFT
            if not previous < label < n_classes:
                return _INVALID
            previous, total = label, total + (records[index] & layout.WEIGHT_MASK)
        return end if total > 0 else _INVALID
    if end - at != RECORD_VALUE + max(n_values, 1):
        return _INVALID
    weight = float64_from_bits(records[at + layout.RECORD_WEIGHT])
    impurity = float64_from_bits(records[at + layout.RECORD_IMPURITY])
    is_in_range = abs(float64_from_bits(records[at + RECORD_VALUE])) <= max_value
    return end if n_values or (0 < weight < math.inf and not impurity < 0 and is_in_range) else _INVALID


@cpu_kernel
def are_words_valid(
    nodes: np.ndarray,
    records: np.ndarray,
    n_levels: np.ndarray,
    n_classes: int,
    n_values: int,
    max_value: float,
) -> bool:
    """True if every feature, level, class and value is in range, and the records lie in order without gaps.

    `n_values` is 0 unless every node stores a summary, whose numbers the caller must check.
    """
    at = int64(0)
    for node in range(len(nodes)):
        link, test, payload = nodes[node, LINK], int64(nodes[node, layout.TEST]), int64(nodes[node, PAYLOAD])
        if link < LEAF:
            at = _check_split(test, payload, records, at, n_levels)
        else:
            at = _check_leaf(test, payload, records, at, n_classes, n_values, max_value)
        if at == _INVALID or link == LEAF:  # the second is a leaf with no draws
            return False
    return at == len(records)


@cpu_kernel
def are_leaf_samples_valid(nodes: np.ndarray, ranks: np.ndarray, shares: np.ndarray) -> bool:
    """True if a quantile tree's leaves hold each rank once, in order, with shares that rise to 1."""
    is_seen, start = np.zeros(len(ranks), np.bool_), 0
    for node in range(len(nodes)):
        if nodes[node, LINK] < LEAF:
            continue
        stop = start + int64(nodes[node, LINK]) - LEAF
        if nodes[node, PAYLOAD] != start or not start < stop <= len(ranks):
            return False
        for at in range(start, stop):
            rank = ranks[at]
            if rank >= len(ranks) or is_seen[rank] or (at > start and rank < ranks[at - 1]):
                return False
            if len(shares) and not shares[at] >= (shares[at - 1] if at > start else 0.0):
                return False
            is_seen[rank] = True
        if len(shares) and shares[stop - 1] != 1.0:
            return False
        start = stop
    return start == len(ranks)
