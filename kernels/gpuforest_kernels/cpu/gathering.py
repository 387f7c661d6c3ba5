"""Passes over a node's rows: their targets, their ranks, and their partition."""

from typing import Any

from numpy import int64, uint16

from ..shared.compiling import rule
from ..shared.cuts import ABOVE_ALL_RANKS, Span, rank_goes_left, varies
from ..shared.growing import Draw, Route, follows_left, is_numeric, wants_more
from ..shared.job import Job, Rows, draws_of, entry_weight, label_of, moment_of, row_of
from ..shared.node import Frame, Tally, fixed_moment
from ..shared.primitives import Pointer, shifted
from ..shared.rng import count_places, feature_at
from ..shared.storing import INFINITY, Sides
from ..shared.workspace import FEATURE, HAS_MISSING, HIGH, LOW, TURN, WAVE, in_wave
from .toolchain import prefetch

Thread = Any

# Rows whose cache lines stay in L1 while each feature of a wave is read from them.
_CHUNK_ROWS = 128
# A smaller node's rows are still in cache from its parent.
_CACHED_ROWS = 2048


@rule
def amounts_of(thread: Thread, rows: Rows, term: int) -> Pointer:
    """What each row adds: term 0 to its label's slot, and the others to the slots after the labels."""
    return shifted(thread.amounts, term * rows.n)


@rule
def ranks_of(thread: Thread, rows: Rows, index: int) -> Pointer:
    return shifted(thread.ranks, index * rows.n)


@rule
def tally(thread: Thread, job: Job, rows: Rows) -> Tally:
    near, weights = thread.near, amounts_of(thread, rows, 0)
    weight = draws = first_label = last_label = label_sum = 0
    first_label = job.n_classes
    for index in range(rows.n):
        entry = rows.entries[index]
        label, row_weight = label_of(job, entry), entry_weight(job, rows.tree, entry)
        weights[index], thread.slots[index] = row_weight, label
        weight, draws, label_sum = (
            weight + row_weight,
            draws + draws_of(job, entry),
            label_sum + label * row_weight,
        )
        first_label, last_label = min(first_label, label), max(last_label, label)

    n_labels = 1
    near.classes[0], near.totals[0] = first_label, weight
    if len(job.criterion.fixed_labels) == 2:
        if first_label < last_label:
            n_labels, near.classes[1], near.totals[0], near.totals[1] = 2, 1, weight - label_sum, label_sum
    elif first_label < last_label:
        n_labels = _number_labels(thread, rows, first_label, last_label)

    low, high = INFINITY, -INFINITY
    for moment in range(job.criterion.n_moments()):
        for index in range(rows.n):
            value = moment_of(job, rows.entries[index], moment)
            low, high = min(low, value), max(high, value)
    if len(job.counts_draws):
        near.totals[n_labels + job.criterion.n_moments()] = draws
        row_draws = amounts_of(thread, rows, 1 + job.criterion.n_moments())
        for index in range(rows.n):
            row_draws[index] = draws_of(job, rows.entries[index])
    return Tally(n_labels, weight, draws, low, high)


@rule
def _number_labels(thread: Thread, rows: Rows, first_label: int, last_label: int) -> int:
    """Gives slots only to the classes that are present, so deep nodes pay for few."""
    near, weights, by_class = thread.near, amounts_of(thread, rows, 0), thread.cells
    for index in range(rows.n):
        by_class[thread.slots[index]] += weights[index]
    n_labels = 0
    for label in range(first_label, last_label + 1):
        near.slots[label], near.classes[n_labels], near.totals[n_labels] = n_labels, label, by_class[label]
        n_labels += by_class[label] > 0
        by_class[label] = 0
    for index in range(rows.n):
        thread.slots[index] = near.slots[thread.slots[index]]
    return n_labels


@rule
def add_moments(thread: Thread, job: Job, rows: Rows, frame: Frame) -> int:
    weights, squares = amounts_of(thread, rows, 0), 0
    for moment in range(job.criterion.n_moments()):
        amounts, total = amounts_of(thread, rows, 1 + moment), 0
        for index in range(rows.n):
            amount, square = fixed_moment(frame, moment_of(job, rows.entries[index], moment), weights[index])
            amounts[index] = amount
            total, squares = total + amount, squares + square
        thread.near.totals[1 + moment] = total
    return squares


@rule
def forget_constants(thread: Thread, depth: int) -> None:
    """Keeps only what this node's ancestors found."""
    n_known = thread.n_constants[0]
    while n_known and thread.constants[2 * n_known - 1] >= depth:
        n_known -= 1
        thread.is_constant[thread.constants[2 * n_known]] = 0
    thread.n_constants[0], thread.depth[0] = n_known, depth


@rule
def _gather(thread: Thread, job: Job, rows: Rows, first: int, stop: int) -> None:
    """Copies the ranks of the wave's features from `first` up to `stop`."""
    n_features = job.bins.n_features
    for start in range(0, rows.n, _CHUNK_ROWS):
        end = min(start + _CHUNK_ROWS, rows.n)
        for index in range(first, stop):
            source, out = shifted(job.ranks, in_wave(thread, index)[FEATURE]), ranks_of(thread, rows, index)
            if rows.n > _CACHED_ROWS and end + _CHUNK_ROWS <= rows.n:
                for row in range(start, end):
                    prefetch(shifted(source, row_of(rows.entries[row + _CHUNK_ROWS]) * n_features))
                    out[row] = source[row_of(rows.entries[row]) * n_features]
            else:
                for row in range(start, end):
                    out[row] = source[row_of(rows.entries[row]) * n_features]


@rule
def _measure(ranks: Pointer, n: int) -> Span:
    least, below_low, high = uint16(0xFFFF), uint16(0xFFFF), uint16(0)
    for row in range(n):
        rank = ranks[row]
        # Subtracting 1 wraps a missing value to the top.
        least, below_low, high = min(least, rank), min(below_low, uint16(rank - 1)), max(high, rank)
    return Span(int64(below_low) + 1, int64(high), int64(least == 0))


@rule
def next_wave(thread: Thread, job: Job, rows: Rows, key: int, draw: Draw) -> tuple[Draw, int]:
    n_features = job.bins.n_features
    room = WAVE if WAVE * rows.n <= thread.rank_capacity else thread.rank_capacity // rows.n
    n_kept, n_wanted = 0, min(draw.n_wanted - draw.n_turns, room)
    while n_kept < n_wanted and wants_more(job, draw):
        n_drawn, place = n_kept, draw.place
        while n_drawn < n_wanted and place < count_places(n_features):
            feature = feature_at(key, n_features, place)
            in_wave(thread, n_drawn)[FEATURE] = feature
            n_drawn += (feature >= 0) & (thread.is_constant[max(feature, 0)] == 0)
            place += 1
        _gather(thread, job, rows, n_kept, n_drawn)
        n_turns = draw.n_turns
        for index in range(n_kept, n_drawn):
            feature, ranks = in_wave(thread, index)[FEATURE], ranks_of(thread, rows, index)
            span = _measure(ranks, rows.n)
            if varies(span):
                if index != n_kept:
                    for row in range(rows.n):
                        ranks_of(thread, rows, n_kept)[row] = ranks[row]
                fields = in_wave(thread, n_kept)
                fields[FEATURE], fields[TURN] = feature, n_turns
                fields[LOW], fields[HIGH], fields[HAS_MISSING] = span
                n_kept, n_turns = n_kept + 1, n_turns + 1
            else:
                n_known = thread.n_constants[0]
                thread.constants[2 * n_known], thread.constants[2 * n_known + 1] = feature, thread.depth[0]
                thread.is_constant[feature], thread.n_constants[0] = 1, n_known + 1
        draw = Draw(place, n_turns, draw.n_wanted)
    return draw, n_kept


@rule
def partition(thread: Thread, job: Job, rows: Rows, n_in_wave: int, route: Route, out: Pointer) -> Sides:
    found = -1
    for index in range(n_in_wave):
        found = index if in_wave(thread, index)[FEATURE] == route.feature else found
    if found < 0:
        found, in_wave(thread, 0)[FEATURE] = 0, route.feature
        _gather(thread, job, rows, 0, 1)
    ranks, n_left = ranks_of(thread, rows, found), 0
    # Writing each entry to both ends avoids a branch. Later entries overwrite the wrong copies.
    for row in range(rows.n):
        out[n_left] = out[rows.n - 1 - row + n_left] = rows.entries[row]
        n_left += follows_left(job, route, thread.records, int64(ranks[row]))
    if not is_numeric(route):
        return Sides(n_left, 0, 0, 0, 0)

    weights = amounts_of(thread, rows, 0)
    left_weight = highest_left = n_missing = 0
    lowest_right = ABOVE_ALL_RANKS
    for row in range(rows.n):
        rank = int64(ranks[row])
        left = rank_goes_left(route.cut, rank)
        left_weight += weights[row] * left
        highest_left = max(highest_left, rank * left)
        lowest_right = min(lowest_right, ABOVE_ALL_RANKS if left | (rank == 0) else rank)
        n_missing += rank == 0
    return Sides(n_left, left_weight, highest_left, lowest_right, n_missing)
