"""Reads stored nodes (see `layout`): which way a row goes, and what a leaf adds to a prediction."""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, with_methods
from ..layout import (
    CLASS_SHIFT,
    FEATURE_MASK,
    KIND_SHIFT,
    LEAF,
    LEAF_RECORD,
    LEVEL_BITS,
    LEVEL_MASK,
    LINK,
    MISSING_LEFT,
    NODE_WORDS,
    PAYLOAD,
    RECORD_VALUE,
    TEST,
    THRESHOLD,
    WEIGHT_MASK,
    WIDE,
)
from .casts import float64, int64, uint32
from .primitives import Pointer, float32_from_bits, float64_from_bits, shifted

# Predictions add up as integers, so the order of trees cannot matter. This leaves room for 2**20 trees.
LIMB_BITS = 42
ONE = 1 << LIMB_BITS
MAX_TREES = 1 << 20


class Trees(NamedTuple):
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
    if kind == LEVEL_MASK:
        return has_bit(payload, min(code, 32))
    length, words = records[payload], shifted(records, payload + 1)
    if kind == LEVEL_BITS:
        return code >> 6 < length and has_bit(words[code >> 6], code & 63)
    place = 0
    while length > 1:
        half = length >> 1
        place += half * (words[place + half] <= code)
        length -= half
    return words[place] == code


@device_function
def passes_threshold(test: int, threshold: float, value: float) -> bool:
    return (value <= threshold) | ((value != value) & (test & MISSING_LEFT != 0))


@device_function
def goes_left(test: int, payload: int, records: Pointer, value: float) -> bool:
    kind = test >> KIND_SHIFT
    if kind == THRESHOLD:
        return passes_threshold(test, float32_from_bits(uint32(payload)), value)
    if kind == WIDE:
        return passes_threshold(test, float64_from_bits(records[payload]), value)
    return is_listed(kind, payload, records, int64(value))


@device_function
def find_leaf(nodes: Pointer, records: Pointer, row: Pointer, stride: int, node: int) -> int:
    """The leaf that a row reaches from `node`. Its values lie `stride` apart."""
    while True:
        words = shifted(nodes, node * NODE_WORDS)
        link, test, payload = int64(words[LINK]), int64(words[TEST]), int64(words[PAYLOAD])
        if link >= LEAF:
            return node
        node = link + 1 - goes_left(test, payload, records, row[(test & FEATURE_MASK) * stride])


@device_function
def tree_at(trees: Trees, tree: int) -> tuple[Pointer, Pointer]:
    """Its nodes and its records."""
    return shifted(trees.nodes, trees.node_starts[tree] * NODE_WORDS), shifted(
        trees.records, trees.record_starts[tree]
    )


@device_function
def split_record_length(test: int, payload: int, records: Pointer) -> int:
    kind = test >> KIND_SHIFT
    if kind <= LEVEL_MASK:
        return 0
    return 1 if kind == WIDE else records[payload] + 1


@device_function
def record_length(words: Pointer, records: Pointer) -> int:
    test, payload = int64(words[TEST]), int64(words[PAYLOAD])
    return max(test - LEAF_RECORD, 0) if words[LINK] >= LEAF else split_record_length(test, payload, records)


@device_function
def add_limbs(totals: Any, first: int, n_limbs: int, rest: float) -> None:
    """`totals.add(index, amount)` adds to one row's totals. `rest` is at most ONE in size."""
    for limb in range(n_limbs):
        whole = int64(rest)
        totals.add(first + limb, whole)
        rest = (rest - float64(whole)) * ONE


@with_methods
class Voting(NamedTuple):
    """What a row's totals are: one for each class, or the limbs of a long fixed-point number."""

    n_totals: int
    classifies: bool
    hard: bool
    unit: float  # brings every target under ONE

    def add_leaf(self, words: Pointer, records: Pointer, row: Pointer, stride: int, totals: Any) -> None:
        add_leaf(self, words, records, totals)


@device_function
def add_leaf(voting: Voting, words: Pointer, records: Pointer, totals: Pointer) -> None:
    test, payload = int64(words[TEST]), int64(words[PAYLOAD])
    length = test - LEAF_RECORD
    if not voting.classifies:
        bits = records[payload + RECORD_VALUE] if length > 0 else test << 32 | payload
        add_limbs(totals, 0, voting.n_totals, float64_from_bits(bits) * voting.unit)
    elif length <= 0:
        totals.add(test, ONE)
    else:
        shares = shifted(records, payload)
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
                totals.add(shares[index] >> CLASS_SHIFT, int64(float64(shares[index] & WEIGHT_MASK) * scale))
