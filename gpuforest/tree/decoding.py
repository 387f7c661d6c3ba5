"""Decodes all of a tree's categorical splits at once, from any of their three stored forms."""

from typing import NamedTuple

import numpy as np

from gpuforest.tree.forest import Forest
from gpuforest_kernels import layout


class LeftCodes(NamedTuple):
    """Each level code that goes left at each categorical split, sorted by node and then by code."""

    nodes: np.ndarray
    codes: np.ndarray


def _set_bits(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the word index and the bit position of every bit that is 1."""
    bits = np.unpackbits(words.view(np.uint8), bitorder="little")
    return np.divmod(np.flatnonzero(bits), 8 * words.itemsize)


def left_codes(tree: Forest) -> LeftCodes:
    """Return the level codes that go left in a forest of one tree. Code 0 is a missing value."""
    link, test, payload = tree.nodes.T
    kind = np.where(link < layout.LEAF, test >> layout.KIND_SHIFT, layout.THRESHOLD)
    masked = np.flatnonzero(kind == layout.LEVEL_MASK)
    mask, mask_bit = _set_bits(payload[masked])

    # For each word of the other splits' records: its node, and its position in its record.
    recorded = np.flatnonzero((kind == layout.LEVEL_BITS) | (kind == layout.LEVEL_LIST))
    lengths = tree.records[payload[recorded]]
    owner = np.repeat(recorded, lengths)
    position = np.arange(len(owner)) - np.repeat(lengths.cumsum() - lengths, lengths)
    words, are_bits = tree.records[payload[owner] + 1 + position], kind[owner] == layout.LEVEL_BITS
    word, bit = _set_bits(words[are_bits])

    nodes = np.concatenate([masked[mask], owner[are_bits][word], owner[~are_bits]])
    codes = np.concatenate([mask_bit, 64 * position[are_bits][word] + bit, words[~are_bits]])
    order = np.argsort(nodes, kind="stable")
    return LeftCodes(nodes[order], codes[order])
