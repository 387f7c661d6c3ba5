"""Turns a tree into the programs that `shared.shap` runs. A class's program omits subtrees that lack it."""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function, with_methods
from ..layout import FEATURE_MASK, LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared import shap
from ..shared.casts import int64
from ..shared.primitives import Pointer, pointers, ptr_add
from ..shared.routing import ONE, Voting, add_leaf
from .intrinsics import cpu_kernel

# A row's side of a split is read from the sign of its pull, so neither share may round to 0.
_MIN_SHARE = 2.0**-53


class LeafValues(NamedTuple):
    """The values of a tree's leaves as a sparse matrix: `values[i]` is output `outputs[i]` of `leaves[i]`."""

    leaves: np.ndarray
    outputs: np.ndarray
    values: np.ndarray


class Programs(NamedTuple):
    """The steps of one tree's programs, output after output (see `shared.shap.ShapPlan`)."""

    words: np.ndarray
    numbers: np.ndarray
    n_steps: np.ndarray  # by output
    max_columns: np.ndarray  # by output: the most distinct columns on one path


@with_methods
class _EntryWriter(NamedTuple):
    """Takes the place of a row's totals, and appends each vote of one leaf to `entries`."""

    entries: LeafValues
    count: Pointer
    leaf: int

    def add(self, index: int, amount: int) -> None:
        at = self.count[0]
        self.entries.leaves[at], self.entries.outputs[at] = self.leaf, index
        self.entries.values[at] = amount / ONE
        self.count[0] = at + 1


@cpu_kernel
def class_values(voting: Voting, nodes: np.ndarray, records: np.ndarray) -> LeafValues:
    """Return the class shares that each leaf of one tree votes. It writes none of its arguments."""
    capacity, count = len(nodes) + len(records), np.zeros(1, np.int64)
    entries = LeafValues(np.empty(capacity, np.int64), np.empty(capacity, np.uint16), np.empty(capacity))
    for node in range(len(nodes)):
        if nodes[node, LINK] >= LEAF:
            writer = pointers(_EntryWriter(entries, count, node))
            add_leaf(voting, ptr_add(pointers(nodes), node * NODE_WORDS), pointers(records), writer)
    return LeafValues(entries.leaves[: count[0]], entries.outputs[: count[0]], entries.values[: count[0]])


@device_function
def _mark_above(parents: Pointer, node: int, marks: Pointer, mark: int) -> int:
    """Mark a leaf and its ancestors, and return how many of the ancestors were not marked yet."""
    marks[node], n_new = mark, 0
    while node and marks[parents[node]] != mark:
        node = parents[node]
        marks[node], n_new = mark, n_new + 1
    return n_new


@device_function
def _link_to_earlier(words: Pointer, numbers: Pointer) -> bool:
    """Write a step's EARLIER_SLOT and COVER from the last split above on its column. False if none is."""
    words[shap.EARLIER_SLOT], numbers[shap.COVER] = shap.ROOT_SLOT, 1.0
    above, above_numbers = words, numbers
    while above[shap.SLOT] != shap.ROOT_SLOT:
        slot, back = above[shap.SLOT], -int64(above[shap.PARENT_DISTANCE])
        above = ptr_add(above, back * shap.STEP_WORDS)
        above_numbers = ptr_add(above_numbers, back * shap.STEP_NUMBERS)
        if (above[shap.STEP_TEST] ^ words[shap.STEP_TEST]) & FEATURE_MASK == 0:
            share = 1.0 - above_numbers[shap.SHARE] if slot & 1 else above_numbers[shap.SHARE]
            words[shap.EARLIER_SLOT], numbers[shap.COVER] = slot, above_numbers[shap.COVER] * share
            return True
    return False


@cpu_kernel
def plan_tree(
    nodes: np.ndarray, parents: np.ndarray, weights: np.ndarray, entries: LeafValues, starts: np.ndarray
) -> Programs:
    """Return one tree's programs. It writes none of its arguments.

    `entries` are sorted by output, and those of output k begin at `starts[k]`.
    """
    n_outputs, marks = len(starts) - 1, np.zeros(len(nodes), np.int64)
    n_steps, max_columns = np.zeros(n_outputs, np.int64), np.zeros(n_outputs, np.int64)
    for output in range(n_outputs):
        for entry in range(starts[output], starts[output + 1]):
            leaf = entries.leaves[entry]
            n_steps[output] += _mark_above(pointers(parents), leaf, pointers(marks), -1 - output)
    words = np.empty((n_steps.sum(), shap.STEP_WORDS), np.uint32)
    numbers = np.empty((n_steps.sum(), shap.STEP_NUMBERS))
    # Splits still to visit: node, slot, parent's step, and the distinct columns above.
    stack, values, step = np.empty((len(nodes), 4), np.int64), np.empty(len(nodes)), 0
    for output in range(n_outputs):
        for entry in range(starts[output], starts[output + 1]):
            _mark_above(pointers(parents), entries.leaves[entry], pointers(marks), output + 1)
            values[entries.leaves[entry]] = entries.values[entry]
        stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, shap.ROOT_SLOT, step, 0
        n_stacked = min(n_steps[output], 1)
        while n_stacked:
            n_stacked -= 1
            node, slot = stack[n_stacked, 0], stack[n_stacked, 1]
            parent, n_columns = stack[n_stacked, 2], stack[n_stacked, 3]
            left, ints, reals = int64(nodes[node, LINK]), pointers(words[step]), pointers(numbers[step])
            ints[shap.STEP_TEST], ints[shap.STEP_PAYLOAD] = nodes[node, TEST], nodes[node, PAYLOAD]
            ints[shap.SLOT], ints[shap.PARENT_DISTANCE] = slot, step - parent
            share = weights[left] / (weights[left] + weights[left + 1])
            reals[shap.SHARE] = min(max(share, _MIN_SHARE), 1.0 - _MIN_SHARE)
            n_columns += not _link_to_earlier(ints, reals)
            max_columns[output] = max(max_columns[output], n_columns)
            for side in (1, 0):
                child, value = left + side, 0.0
                if marks[child] == output + 1 and nodes[child, LINK] >= LEAF:
                    value = values[child]
                elif marks[child] == output + 1:
                    stack[n_stacked, 0], stack[n_stacked, 1] = child, (slot | 1) + 1 + side
                    stack[n_stacked, 2], stack[n_stacked, 3] = step, n_columns
                    value, n_stacked = np.nan, n_stacked + 1
                reals[shap.LEFT_VALUE + side] = value
            step += 1
    return Programs(words, numbers, n_steps, max_columns)
