"""Decides a top node of a streamed tree from what passes added up (see `shared.streaming`), on any device."""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import borrowing, rule, with_methods
from ..shared.casts import int64
from ..shared.cuts import (
    ABOVE_ALL_RANKS,
    Best,
    Span,
    better,
    bucket_shift,
    count_buckets,
    last_rank_in,
    make_cut,
    no_split,
    varies,
)
from ..shared.growing import Draw, Route, Task, children_of, find_route, split_words
from ..shared.node_stats import (
    Column,
    Node,
    Tally,
    describe,
    is_pure,
    may_split,
    prepare_factors,
    split_score,
)
from ..shared.params import Job, Rows, balancing_weight, count_label_slots, if_splittable, is_categorical
from ..shared.primitives import Pointer, pointers, shifted
from ..shared.rng import count_places, feature_at
from ..shared.storing import Sides, leaf_words
from ..shared.streaming import (
    ANY_MISSING,
    BY_CLASS,
    FEATURE_FIELDS,
    HIGHEST,
    HISTOGRAM,
    MOMENTS,
    N_DRAWS,
    NEGATED_LOWEST,
    SHIFT,
    SQUARES,
    bucket_width,
    tally_with,
)
from ..shared.workspace import (
    FEATURE,
    HAS_MISSING,
    HIGH,
    LOW,
    NAME_LINE,
    TURN,
    WAVE,
    WAVE_FIELDS,
    Extent,
    Far,
    Near,
    Table,
    in_wave,
    line,
    span_of,
)
from . import scoring
from .growing import Thread, root_task
from .intrinsics import entry_point

# The longest record of levels has a bit for each, and a summary holds a copy of it.
_SPLIT_WORDS = 2 * (ABOVE_ALL_RANKS // 64 + 8)


@with_methods
@borrowing(Thread.lanes, Thread.leads, Thread.sync, Thread.reserve, Thread.focus, scoring.best_cut)
class TopTeam(NamedTuple):
    """A team of one (see `shared.workspace`) that has a node's sums in place of its rows."""

    near: Near
    far: Far
    records: Pointer
    record_room: Pointer
    counts: Pointer
    ranges: Pointer
    cells: Pointer
    features: Pointer  # all that the node uses, in turn
    n_features: int

    def prepare(self, job: Job, node: Node, rows: Rows, depth: int) -> None:
        pass

    def next_wave(self, job: Job, rows: Rows, key: int, draw: Draw) -> tuple[Draw, int]:
        n_turns = min(draw.n_turns + WAVE, self.n_features)
        for turn in range(draw.n_turns, n_turns):
            for field in range(WAVE_FIELDS):
                in_wave(self, turn - draw.n_turns)[field] = self.features[turn * FEATURE_FIELDS + field]
        return Draw(0, n_turns, self.n_features), n_turns - draw.n_turns

    def best_numeric(self, job: Job, node: Node, rows: Rows, n_in_wave: int) -> Best:
        best, left = no_split(), self.far.group
        for index in range(n_in_wave):
            fields, buckets = _histogram(self, index)
            span, shift = span_of(fields), fields[SHIFT]
            for missing_left in range(
                0 if is_categorical(job.bins, fields[FEATURE]) else 1 + span.has_missing
            ):
                for slot in range(node.width):
                    left[slot] = _amount(self, job, node, buckets, 0, slot) * missing_left
                # An empty bucket repeats the cut before it, and so never wins.
                for bucket in range(1, count_buckets(span, shift)):
                    for slot in range(node.width):
                        left[slot] += _amount(self, job, node, buckets, bucket, slot)
                    cut = make_cut(fields[TURN], missing_left, last_rank_in(span, shift, bucket))
                    best = better(best, Best(split_score(job, node, Column(left, 1), node.limits), cut))
        return best

    def count_ranks(self, job: Job, node: Node, rows: Rows, index: int) -> int:
        (fields, buckets), n_occupied = _histogram(self, index), 0
        for bucket in range(1, count_buckets(span_of(fields), fields[SHIFT])):
            n_occupied += _is_occupied(self, job, node, buckets, bucket)
        return n_occupied

    def pool(self, job: Job, node: Node, rows: Rows, index: int, levels: Table) -> int:
        (fields, buckets), n_levels = _histogram(self, index), 0
        for bucket in range(count_buckets(span_of(fields), 0)):
            if _is_occupied(self, job, node, buckets, bucket):
                for slot in range(node.width):
                    line(levels, slot)[n_levels] = _amount(self, job, node, buckets, bucket, slot)
                line(levels, node.width + NAME_LINE)[n_levels] = last_rank_in(span_of(fields), 0, bucket)
                n_levels += 1
        return n_levels


def new_team(job: Job, extent: Extent, n_rows: int) -> TopTeam:
    """Scratch for nodes of up to `n_rows` entries. Each node brings the fields from `counts` on."""
    n_records, nothing = _SPLIT_WORDS + sum(job.summaries) + job.n_classes, np.zeros(0, np.int64)
    near, far = extent.near(), extent.far(n_rows)
    return TopTeam(
        Near._make(np.zeros(length, dtype) for dtype, length in near),
        Far._make(np.zeros(length, dtype) for dtype, length in far),
        *(np.empty(n_records, np.int64), np.array([0, n_records]), nothing, nothing, nothing, nothing, 0),
    )


@rule
def span_in(spans: np.ndarray, feature: int) -> Span:
    low = ABOVE_ALL_RANKS - int64(spans[NEGATED_LOWEST, feature])
    return Span(low, int64(spans[HIGHEST, feature]), int64(spans[ANY_MISSING, feature]))


@rule
def _histogram(team: TopTeam, index: int) -> tuple[Pointer, Pointer]:
    """The fields and the buckets of a feature in the wave."""
    fields = shifted(team.features, in_wave(team, index)[TURN] * FEATURE_FIELDS)
    return fields, shifted(team.cells, fields[HISTOGRAM])


@rule
def _amount(team: TopTeam, job: Job, node: Node, buckets: Pointer, bucket: int, slot: int) -> int:
    place = int64(team.near.classes[slot]) if slot < node.n_labels else slot - node.n_labels + job.n_classes
    return buckets[bucket * bucket_width(job) + place]


@rule
def _is_occupied(team: TopTeam, job: Job, node: Node, buckets: Pointer, bucket: int) -> bool:
    weight = 0
    for label in range(node.n_labels):
        weight |= _amount(team, job, node, buckets, bucket, label)
    return weight != 0


@rule
def _recall_tally(team: TopTeam, job: Job) -> Tally:
    near, n_labels, weight = team.near, 0, 0
    for label in range(job.n_classes):
        class_weight = team.counts[BY_CLASS + label]
        near.classes[n_labels], near.totals[n_labels] = label, class_weight
        n_labels, weight = n_labels + (class_weight > 0), weight + class_weight
    if len(job.counts_draws):
        near.totals[count_label_slots(job, n_labels) + job.criterion.n_moments()] = team.counts[N_DRAWS]
    return tally_with(job, n_labels, weight, team.counts[N_DRAWS], team.ranges)


@rule
def _recall(team: TopTeam, job: Job) -> Tally:
    """Fills `near` as going through the node's rows would have."""
    tally = _recall_tally(team, job)
    for index in range(2 * job.criterion.n_inputs() * len(job.summaries)):
        team.near.ranges[index] = team.ranges[index]
    for moment in range(job.criterion.n_moments()):
        team.near.totals[1 + moment] = team.cells[MOMENTS + moment]
    prepare_factors(team, job, tally, team.cells[SQUARES])
    return tally


@entry_point
def first_task(seed: int, tree: int) -> Task:
    """The first pass over a node counts its entries."""
    return root_task(seed, tree, 0)


@entry_point
def child_tasks(task: Task, left_node: int) -> tuple[Task, Task]:
    return children_of(task, 0, left_node)


@entry_point
def balance_root(job: Job, counts: np.ndarray, weights: np.ndarray) -> None:
    """Turns a root's draws of each class into what one draw weighs, and into what they weigh together."""
    for label in range(job.n_classes):
        weights[label] = balancing_weight(job, counts[BY_CLASS + label])
        counts[BY_CLASS + label] *= weights[label]


@entry_point
def open_node(team: TopTeam, job: Job, task: Task, spans: np.ndarray) -> tuple[int, int]:
    """Writes `team.features`. Returns their number, and that of the cells which the node needs filled."""
    own, rules = pointers((team, job))
    tally, n_features = _recall_tally(own, rules), job.bins.n_features
    n_turns, n_cells = 0, MOMENTS + job.criterion.n_moments()
    for place in range(count_places(n_features) if may_split(rules, tally, task.depth) else 0):
        feature = if_splittable(rules, feature_at(task.key, n_features, place))
        if feature < 0 or n_turns == job.max_features:
            continue
        span = span_in(spans, feature)
        if varies(span):
            fields = shifted(own.features, n_turns * FEATURE_FIELDS)
            fields[FEATURE], fields[TURN], fields[HISTOGRAM] = feature, n_turns, n_cells
            fields[LOW], fields[HIGH], fields[HAS_MISSING] = span
            fields[SHIFT] = 0 if is_categorical(rules.bins, feature) else bucket_shift(span)
            n_turns, n_cells = n_turns + 1, n_cells + count_buckets(span, fields[SHIFT]) * bucket_width(rules)
    needs_moments = job.criterion.n_moments() > 0 and not is_pure(rules, tally)
    return n_turns, n_cells if n_turns or needs_moments else 0


@entry_point
def route_node(team: TopTeam, job: Job, task: Task, tree_weight: int) -> Route:
    own, rules = pointers((team, job))
    tally = _recall(own, rules)
    node = describe(rules, own.near, tally, task.n, own.cells[SQUARES], tree_weight)
    if rules.criterion.is_settled(node):
        return Route(-1, 0, 0, 0)
    return find_route(own, rules, node, Rows(own.cells, task.n, 0), task, tree_weight)[0]


@entry_point
def close_node(team: TopTeam, job: Job, route: Route, sides: Sides) -> tuple[int, int]:
    """Its TEST and PAYLOAD."""
    own, rules = pointers((team, job))
    tally = _recall(own, rules)
    if route.feature < 0:
        return leaf_words(own, rules, tally, own.cells[SQUARES])
    return split_words(own, rules, route, sides, tally, own.cells[SQUARES])
