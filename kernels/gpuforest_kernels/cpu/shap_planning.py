"""Turns a tree into the programs that `shap` runs. A class's program leaves out subtrees that lack it."""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function, with_methods
from ..layout import FEATURE_MASK, LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared.casts import int64
from ..shared.primitives import Pointer, pointers, shifted
from ..shared.routing import ONE, Voting, add_leaf
from ..shared.shap import (
    COVER,
    EARLIER_SLOT,
    LEFT_VALUE,
    PARENT_DISTANCE,
    ROOT_SLOT,
    SHARE,
    SLOT,
    STEP_NUMBERS,
    STEP_PAYLOAD,
    STEP_TEST,
    STEP_WORDS,
)
from .intrinsics import cpu_kernel

# A row's side of a split is read from the sign of its pull, so neither share may round to 0.
_MIN_SHARE = 2.0**-53


class Entries(NamedTuple):
    """Leaves' values, one output of one leaf at a time."""

    leaves: np.ndarray
    outputs: np.ndarray
    values: np.ndarray


class Programs(NamedTuple):
    words: np.ndarray
    numbers: np.ndarray
    n_steps: np.ndarray  # by output
    max_columns: np.ndarray  # by output: the most distinct ones on a path


@with_methods
class _EntryWriter(NamedTuple):
    entries: Entries
    count: Pointer
    leaf: int

    def add(self, index: int, amount: int) -> None:
        at = self.count[0]
        self.entries.leaves[at], self.entries.outputs[at] = self.leaf, index
        self.entries.values[at] = amount / ONE
        self.count[0] = at + 1


@cpu_kernel
def class_entries(voting: Voting, nodes: np.ndarray, records: np.ndarray) -> Entries:
    """The votes that a prediction takes from each leaf."""
    capacity, count = len(nodes) + len(records), np.zeros(1, np.int64)
    entries = Entries(np.empty(capacity, np.int64), np.empty(capacity, np.uint16), np.empty(capacity))
    for node in range(len(nodes)):
        if nodes[node, LINK] >= LEAF:
            writer = pointers(_EntryWriter(entries, count, node))
            add_leaf(voting, shifted(pointers(nodes), node * NODE_WORDS), pointers(records), writer)
    return Entries(entries.leaves[: count[0]], entries.outputs[: count[0]], entries.values[: count[0]])


@device_function
def _mark_above(parents: Pointer, node: int, marks: Pointer, mark: int) -> int:
    """Marks a leaf and its ancestors, and returns how many of those were not marked yet."""
    marks[node], n_new = mark, 0
    while node and marks[parents[node]] != mark:
        node = parents[node]
        marks[node], n_new = mark, n_new + 1
    return n_new


@device_function
def _link_to_earlier(words: Pointer, numbers: Pointer) -> bool:
    """Fills in what a step takes from the last split above it on the same column. False if there is none."""
    words[EARLIER_SLOT], numbers[COVER] = ROOT_SLOT, 1.0
    above, above_numbers = words, numbers
    while above[SLOT] != ROOT_SLOT:
        slot, back = above[SLOT], -int64(above[PARENT_DISTANCE])
        above, above_numbers = shifted(above, back * STEP_WORDS), shifted(above_numbers, back * STEP_NUMBERS)
        if (above[STEP_TEST] ^ words[STEP_TEST]) & FEATURE_MASK == 0:
            share = 1.0 - above_numbers[SHARE] if slot & 1 else above_numbers[SHARE]
            words[EARLIER_SLOT], numbers[COVER] = slot, above_numbers[COVER] * share
            return True
    return False


@cpu_kernel
def plan_tree(
    nodes: np.ndarray, parents: np.ndarray, weights: np.ndarray, entries: Entries, starts: np.ndarray
) -> Programs:
    """`entries` are ordered by output, and each output's begin at its place in `starts`."""
    n_outputs, marks = len(starts) - 1, np.zeros(len(nodes), np.int64)
    n_steps, max_columns = np.zeros(n_outputs, np.int64), np.zeros(n_outputs, np.int64)
    for output in range(n_outputs):
        for entry in range(starts[output], starts[output + 1]):
            n_steps[output] += _mark_above(
                pointers(parents), entries.leaves[entry], pointers(marks), -1 - output
            )
    words, numbers = np.empty((n_steps.sum(), STEP_WORDS), np.uint32), np.empty((n_steps.sum(), STEP_NUMBERS))
    # Splits that wait for their turn: node, slot, parent's step, and the distinct columns above.
    waiting, values, step = np.empty((len(nodes), 4), np.int64), np.empty(len(nodes)), 0
    for output in range(n_outputs):
        for entry in range(starts[output], starts[output + 1]):
            _mark_above(pointers(parents), entries.leaves[entry], pointers(marks), output + 1)
            values[entries.leaves[entry]] = entries.values[entry]
        waiting[0, 0], waiting[0, 1], waiting[0, 2], waiting[0, 3] = 0, ROOT_SLOT, step, 0
        n_waiting = min(n_steps[output], 1)
        while n_waiting:
            n_waiting -= 1
            node, slot = waiting[n_waiting, 0], waiting[n_waiting, 1]
            parent, n_columns = waiting[n_waiting, 2], waiting[n_waiting, 3]
            left, own, own_numbers = int64(nodes[node, LINK]), pointers(words[step]), pointers(numbers[step])
            own[STEP_TEST], own[STEP_PAYLOAD] = nodes[node, TEST], nodes[node, PAYLOAD]
            own[SLOT], own[PARENT_DISTANCE] = slot, step - parent
            share = weights[left] / (weights[left] + weights[left + 1])
            own_numbers[SHARE] = min(max(share, _MIN_SHARE), 1.0 - _MIN_SHARE)
            n_columns += not _link_to_earlier(own, own_numbers)
            max_columns[output] = max(max_columns[output], n_columns)
            for side in (1, 0):
                child, value = left + side, 0.0
                if marks[child] == output + 1 and nodes[child, LINK] >= LEAF:
                    value = values[child]
                elif marks[child] == output + 1:
                    waiting[n_waiting, 0], waiting[n_waiting, 1] = child, (slot | 1) + 1 + side
                    waiting[n_waiting, 2], waiting[n_waiting, 3] = step, n_columns
                    value, n_waiting = np.nan, n_waiting + 1
                own_numbers[LEFT_VALUE + side] = value
            step += 1
    return Programs(words, numbers, n_steps, max_columns)
