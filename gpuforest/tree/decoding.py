"""What a tree's words hold, unpacked for all its nodes at once: thresholds, level codes and class weights."""

from typing import NamedTuple

import numpy as np

from gpuforest.data.schema import Schema
from gpuforest.tree.forest import Forest
from gpuforest.tree.model_state import ModelState
from gpuforest.tree.view import TreeView
from gpuforest_kernels import layout


class Codes(NamedTuple):
    """The codes that go left at each categorical split, by node and then by code."""

    nodes: np.ndarray
    codes: np.ndarray


class ClassWeights(NamedTuple):
    """The classes present in each leaf, by node and then by class."""

    nodes: np.ndarray
    classes: np.ndarray
    weights: np.ndarray  # int64


def encoded_view(tree: Forest, state: ModelState) -> TreeView:
    """A view whose thresholds are in the units of encoded rows: adding a column's offset would round them."""
    return TreeView(
        tree, Schema(state.schema.n_columns, None, {}), state.tree_params.criterion, state.root_weight
    )


def _places(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... up to each length in turn."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def _set_bits(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The word and the bit of every 1."""
    return np.divmod(
        np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")), 8 * words.itemsize
    )


def left_codes(tree: Forest) -> Codes:
    link, test, payload = tree.nodes.T
    kind = np.where(link < layout.LEAF, test >> layout.KIND_SHIFT, layout.THRESHOLD)
    masked = np.flatnonzero(kind == layout.LEVEL_MASK)
    mask, mask_bit = _set_bits(payload[masked])

    recorded = np.flatnonzero((kind == layout.LEVEL_BITS) | (kind == layout.LEVEL_LIST))
    lengths = tree.records[payload[recorded]]
    owner, place = np.repeat(recorded, lengths), _places(lengths)
    words, are_bits = tree.records[payload[owner] + 1 + place], kind[owner] == layout.LEVEL_BITS
    word, bit = _set_bits(words[are_bits])

    nodes = np.concatenate([masked[mask], owner[are_bits][word], owner[~are_bits]])
    codes = np.concatenate([mask_bit, 64 * place[are_bits][word] + bit, words[~are_bits]])
    order = np.argsort(nodes, kind="stable")
    return Codes(nodes[order], codes[order])


def class_weights(tree: Forest) -> ClassWeights:
    """Unlike a table of leaves by classes, this is never larger than the tree."""
    leaves = np.flatnonzero(tree.nodes[:, layout.LINK] >= layout.LEAF)
    link, test, payload = tree.nodes[leaves].T.astype(np.int64)
    lengths = np.maximum(test - layout.LEAF_RECORD, 1)
    owner = np.repeat(np.arange(len(leaves)), lengths)
    classes, weights = test[owner], link[owner] - layout.LEAF
    recorded = classes >= layout.LEAF_RECORD
    words = tree.records[(payload[owner] + _places(lengths))[recorded]]
    classes[recorded], weights[recorded] = words >> layout.CLASS_SHIFT, words & layout.WEIGHT_MASK
    return ClassWeights(leaves[owner], classes, weights)
