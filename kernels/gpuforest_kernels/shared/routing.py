"""Reads stored nodes (see `layout`): which way a row goes, and what a leaf adds to a prediction.

A row's prediction is summed over trees in int64 totals, so the order of the trees cannot matter. A class
share is scaled by ONE. A regressor's value is cut into limbs, the digits of a long number in base ONE.
"""

from typing import Any, NamedTuple

from .. import layout
from .._numba.compiling import device_function, with_methods
from ..layout import CLASS_SHIFT, KIND_SHIFT, LEAF, LEAF_RECORD, LINK, NODE_WORDS, PAYLOAD, TEST, WEIGHT_MASK
from .casts import float64, int64, uint32
from .primitives import Pointer, float32_from_bits, float64_from_bits, ptr_add

# An int64 can hold the sum of MAX_TREES limbs.
LIMB_BITS = 42
ONE = 1 << LIMB_BITS
MAX_TREES = 1 << 20


class Trees(NamedTuple):
    """The nodes and records of several trees, end to end, and where each tree's begin."""

    nodes: Pointer
    records: Pointer
    node_starts: Pointer
    record_starts: Pointer
    n_trees: int


@device_function
def has_bit(word: int, bit: int) -> bool:
    return (word >> bit) & 1 != 0


@device_function
def is_listed(kind: int, payload: int, records: Pointer, code: int) -> bool:
    """True if a categorical split lists the level `code`, which then goes left."""
    if kind == layout.LEVEL_MASK:
        return has_bit(payload, min(code, 32))
    length, words = records[payload], ptr_add(records, payload + 1)
    if kind == layout.LEVEL_BITS:
        return code >> 6 < length and has_bit(words[code >> 6], code & 63)
    position = 0
    while length > 1:
        half = length >> 1
        position += half * (words[position + half] <= code)
        length -= half
    return words[position] == code


@device_function
def passes_threshold(test: int, threshold: float, value: float) -> bool:
    """True if `value` goes left at a numeric split. It also works on vectors."""
    return (value <= threshold) | ((value != value) & (test & layout.MISSING_LEFT != 0))


@device_function
def goes_left(test: int, payload: int, records: Pointer, value: float) -> bool:
    """True if `value` goes left at a split of any kind."""
    kind = test >> KIND_SHIFT
    if kind == layout.THRESHOLD:
        return passes_threshold(test, float32_from_bits(uint32(payload)), value)
    if kind == layout.WIDE:
        return passes_threshold(test, float64_from_bits(records[payload]), value)
    return is_listed(kind, payload, records, int64(value))


@device_function
def find_leaf(nodes: Pointer, records: Pointer, row: Pointer, stride: int, node: int) -> int:
    """Return the leaf that a row reaches from `node`. The row's values lie `stride` apart."""
    while True:
        words = ptr_add(nodes, node * NODE_WORDS)
        link, test, payload = int64(words[LINK]), int64(words[TEST]), int64(words[PAYLOAD])
        if link >= LEAF:
            return node
        node = link + 1 - goes_left(test, payload, records, row[(test & layout.FEATURE_MASK) * stride])


@device_function
def tree_at(trees: Trees, tree: int) -> tuple[Pointer, Pointer]:
    """Return one tree's nodes and records."""
    nodes = ptr_add(trees.nodes, trees.node_starts[tree] * NODE_WORDS)
    return nodes, ptr_add(trees.records, trees.record_starts[tree])


@device_function
def split_record_length(test: int, payload: int, records: Pointer) -> int:
    """Return the number of words in a split's record, or 0 if it has none."""
    kind = test >> KIND_SHIFT
    if kind <= layout.LEVEL_MASK:
        return 0
    return 1 if kind == layout.WIDE else records[payload] + 1


@device_function
def record_length(words: Pointer, records: Pointer) -> int:
    """Return the number of words in any node's record, or 0 if it has none."""
    test, payload = int64(words[TEST]), int64(words[PAYLOAD])
    return max(test - LEAF_RECORD, 0) if words[LINK] >= LEAF else split_record_length(test, payload, records)


@device_function
def add_limbs(totals: Any, first: int, n_limbs: int, value: float) -> None:
    """Add `value`, at most ONE in size, to a row's totals from `first` on, as `n_limbs` limbs.

    `totals` is any named tuple with a method `add(index, amount)`.
    """
    for limb in range(n_limbs):
        whole = int64(value)
        totals.add(first + limb, whole)
        value = (value - float64(whole)) * ONE


@with_methods
class Voting(NamedTuple):
    """How leaves of classes, or of one value, vote. A row has a total for each class, or for each limb."""

    n_totals: int
    classifies: bool
    hard: bool  # whether a leaf's whole vote goes to its heaviest class
    unit: float  # a factor that brings every target under ONE

    def add_leaf(self, words: Pointer, records: Pointer, row: Pointer, stride: int, totals: Any) -> None:
        add_leaf(self, words, records, totals)


@device_function
def add_leaf(voting: Voting, words: Pointer, records: Pointer, totals: Pointer) -> None:
    """Add the vote of the leaf at `words` to a row's totals."""
    test, payload = int64(words[TEST]), int64(words[PAYLOAD])
    length = test - LEAF_RECORD
    if not voting.classifies:
        bits = records[payload + layout.RECORD_VALUE] if length > 0 else test << 32 | payload
        add_limbs(totals, 0, voting.n_totals, float64_from_bits(bits) * voting.unit)
    elif length <= 0:
        totals.add(test, ONE)
    else:
        shares = ptr_add(records, payload)
        weight, heaviest = 0, shares[0]
        for index in range(length):
            weight += shares[index] & WEIGHT_MASK
            if shares[index] & WEIGHT_MASK > heaviest & WEIGHT_MASK:
                heaviest = shares[index]
        if voting.hard:
            totals.add(heaviest >> CLASS_SHIFT, ONE)
        else:
            scale = ONE / float64(weight)
            for index in range(length):
                totals.add(
                    shares[index] >> CLASS_SHIFT,
                    int64(float64(shares[index] & WEIGHT_MASK) * scale),
                )
