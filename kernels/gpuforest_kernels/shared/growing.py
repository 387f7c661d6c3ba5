"""Grows a subtree depth first. A CPU thread grows whole trees with it, and a warp finishes small nodes.

The decisions are here. The loops over rows are methods of the team:

    tally(job, rows)                              fills `near.totals`, `classes` and `slots` for the labels
    add_moments(job, rows, frame)                 adds the moments to `near.totals`; returns the squares
    prepare(job, node, rows, depth)               readies a node for its waves
    next_wave(job, rows, key, draw)               fills `near.wave`, and gathers those features' ranks
    best_numeric(job, node, rows, n_in_wave)      the best cut of the wave's numeric features
    pool(job, node, rows, index, table)           pools a categorical feature; returns its number of levels
    focus(job, rows, turn)                        comes before a categorical feature's search
    partition(job, rows, n_in_wave, route, out)   left rows to the front of `out`, right rows to the back
"""

from typing import NamedTuple

from .._numba.compiling import rule
from ..layout import KIND_SHIFT, LEAF, NODE_WORDS, THRESHOLD
from .casts import int64
from .cuts import TURN_SHIFT, Best, better, no_split, rank_goes_left
from .fast import admit_levels, levels_in_turn, next_search, penalty, search_turn
from .node_stats import (
    WORST,
    Node,
    Tally,
    describe,
    frame_of,
    gains_enough,
    is_pure,
    may_split,
    prepare_factors,
)
from .params import Job, Rows, is_categorical
from .primitives import Pointer, optional, shifted
from .rng import LEFT, RIGHT, count_places, derive
from .routing import is_listed
from .significance import count_cuts, passes_test
from .storing import Sides, Words, leaf_words, level_words, store_node, threshold_words
from .summaries import clear_ranges, widen_ranges, with_summary
from .workspace import (
    FEATURE,
    LEVEL_LINES,
    TURN,
    TURN_BOUND,
    TURN_FEATURE,
    TURN_PENALTY,
    Table,
    Team,
    in_turn,
    in_wave,
    span_of,
)

OUT_OF_RECORDS = -1
TASK_FIELDS = 5


class Task(NamedTuple):
    """A node that waits to be grown."""

    start: int  # of its entries
    n: int
    depth: int
    key: int
    node: int


class Bags(NamedTuple):
    """The entries of a batch of trees. A node's lie in the half that its depth's parity picks."""

    entries: Pointer
    half: int
    tree_weights: Pointer  # int64, written at each root


class Draw(NamedTuple):
    """How far a node has come in its random order of features."""

    place: int
    n_turns: int  # features used; those that are constant in the node take no turn
    n_wanted: int


class Route(NamedTuple):
    """A chosen split, as a partition needs it."""

    feature: int  # -1 for no split
    cut: int
    test: int  # with `payload`, the stored words, if the feature is categorical
    payload: int


@rule
def read_task(fields: Pointer) -> Task:
    return Task(fields[0], fields[1], fields[2], fields[3], fields[4])


@rule
def write_task(fields: Pointer, task: Task) -> None:
    fields[0], fields[1], fields[2], fields[3], fields[4] = task


@rule
def children_of(task: Task, n_left: int, left_node: int) -> tuple[Task, Task]:
    return (
        Task(task.start, n_left, task.depth + 1, derive(task.key, LEFT), left_node),
        Task(task.start + n_left, task.n - n_left, task.depth + 1, derive(task.key, RIGHT), left_node + 1),
    )


@rule
def entries_at(bags: Bags, start: int, depth: int) -> Pointer:
    return shifted(bags.entries, (depth & 1) * bags.half + start)


@rule
def first_draw(job: Job, n_rows: int) -> Draw:
    # Every feature that parts two rows scores the same, and the first wins ties.
    return Draw(0, 0, 1 if n_rows == 2 else job.max_features)


@rule
def wants_more(job: Job, draw: Draw) -> bool:
    return draw.n_turns < draw.n_wanted and draw.place < count_places(job.bins.n_features)


@rule
def _pool_feature(
    n_levels: Pointer, team: Team, job: Job, node: Node, rows: Rows, index: int, offset: int, best: Best
) -> tuple[Best, int]:
    if n_levels is None:
        return best, offset
    fields = in_wave(team, index)
    span = span_of(fields)
    levels = Table(shifted(team.far.levels, offset), min(span.high - span.low + 2, rows.n), 0)
    levels = Table(levels.cells, levels.stride, team.pool(job, node, rows, index, levels))
    cost = penalty(job, node, levels.n, n_levels[fields[FEATURE]])
    best = admit_levels(team, job, node, int64(fields[TURN]), offset, levels, cost, best)
    return best, offset + levels.stride * (node.width + LEVEL_LINES)


@rule
def score_wave(
    team: Team, job: Job, node: Node, rows: Rows, n_in_wave: int, offset: int, best: Best
) -> tuple[Best, int]:
    """Scores numeric features and bounds categorical ones. `offset` is the free part of `far.levels`."""
    count_cuts(optional(job.counts_cuts), team, job, node, rows, n_in_wave)
    best = better(best, team.best_numeric(job, node, rows, n_in_wave))
    for index in team.lanes(n_in_wave):
        feature, turn = in_wave(team, index)[FEATURE], in_wave(team, index)[TURN]
        if turn >= 0:
            in_turn(team, turn)[TURN_FEATURE], in_turn(team, turn)[TURN_BOUND] = feature, WORST
    team.sync()
    for index in range(n_in_wave if len(job.bins.n_levels) else 0):
        if in_wave(team, index)[TURN] >= 0 and is_categorical(job.bins, in_wave(team, index)[FEATURE]):
            best, offset = _pool_feature(
                optional(job.bins.n_levels), team, job, node, rows, index, offset, best
            )
    return best, offset


@rule
def _run_fast(
    n_levels: Pointer, team: Team, job: Job, node: Node, rows: Rows, n_turns: int, best: Best
) -> Best:
    if n_levels is None:
        return best
    while True:
        turn = next_search(team, job, node, n_turns, best)
        if turn < 0:
            return best
        team.focus(job, rows, turn)
        best = search_turn(team, job, node, turn, best)


@rule
def _level_words(n_levels: Pointer, team: Team, node: Node, feature: int, turn: int) -> Words:
    if n_levels is None:
        return 0, 0
    return level_words(team, node, feature, levels_in_turn(team, turn))


@rule
def choose_route(team: Team, job: Job, node: Node, n_turns: int, best: Best, tree_weight: int) -> Route:
    if best.score == WORST:
        return Route(-1, 0, 0, 0)
    turn = best.cut >> TURN_SHIFT
    feature = int64(in_turn(team, turn)[TURN_FEATURE])
    by_level = is_categorical(job.bins, feature)
    score = best.score + in_turn(team, turn)[TURN_PENALTY] if by_level else best.score
    is_significant = passes_test(optional(job.counts_cuts), team, job, node, n_turns, score)
    if not (is_significant and gains_enough(job, node, score, tree_weight)):
        return Route(-1, 0, 0, 0)
    if not by_level:
        return Route(feature, best.cut, 0, 0)
    test, payload = _level_words(optional(job.bins.n_levels), team, node, feature, turn)
    return Route(feature, best.cut, test, payload)


@rule
def is_numeric(route: Route) -> bool:
    return route.test >> KIND_SHIFT == THRESHOLD


@rule
def follows_left(job: Job, route: Route, records: Pointer, rank: int) -> bool:
    if len(job.bins.n_levels) == 0 or is_numeric(route):
        return rank_goes_left(route.cut, rank)
    return is_listed(route.test >> KIND_SHIFT, route.payload, records, rank)


@rule
def split_words(team: Team, job: Job, route: Route, sides: Sides, tally: Tally, squares: int) -> Words:
    test, payload = route.test, route.payload
    if is_numeric(route):
        test, payload = threshold_words(team, job, route.feature, route.cut, sides, tally.weight)
    return with_summary(optional(job.summaries), team, job, tally, squares, test, payload)


@rule
def find_route(
    team: Team, job: Job, node: Node, rows: Rows, task: Task, tree_weight: int
) -> tuple[Route, int]:
    team.prepare(job, node, rows, task.depth)
    best, draw, offset, n_in_wave = no_split(), first_draw(job, rows.n), 0, 0
    while wants_more(job, draw):
        draw, n_in_wave = team.next_wave(job, rows, task.key, draw)
        best, offset = score_wave(team, job, node, rows, n_in_wave, offset, best)
    if offset:
        best = _run_fast(optional(job.bins.n_levels), team, job, node, rows, draw.n_turns, best)
    return choose_route(team, job, node, draw.n_turns, best, tree_weight), n_in_wave


@rule
def grow_subtree(team: Team, job: Job, bags: Bags, tree: int, task: Task, nodes: Pointer) -> int:
    """Writes `nodes`, with `task` as node 0, and returns their number or OUT_OF_RECORDS."""
    n_nodes, n_waiting = 1, 0
    tree_weight = bags.tree_weights[tree]
    while True:
        rows = Rows(entries_at(bags, task.start, task.depth), task.n, tree)
        tally, squares = team.tally(job, rows), 0
        if task.depth == 0:
            tree_weight = tally.weight
        clear_ranges(optional(job.summaries), team, job)
        widen_ranges(optional(job.summaries), team, job, rows)
        if job.criterion.n_moments() and not is_pure(job, tally):
            squares = team.add_moments(job, rows, frame_of(tally))
        prepare_factors(team, job, tally, squares)
        route, n_in_wave = Route(-1, 0, 0, 0), 0
        if may_split(job, tally, task.depth):
            node = describe(job, team.near, tally, rows.n, squares, tree_weight)
            if not job.criterion.is_settled(node):
                route, n_in_wave = find_route(team, job, node, rows, task, tree_weight)
        if route.payload < 0:
            return OUT_OF_RECORDS

        words = shifted(nodes, task.node * NODE_WORDS)
        if route.feature < 0:
            link = LEAF | tally.draws
            test, payload = leaf_words(team, job, tally, squares)
        else:
            sides = team.partition(job, rows, n_in_wave, route, entries_at(bags, task.start, task.depth + 1))
            link = n_nodes
            test, payload = split_words(team, job, route, sides, tally, squares)
            task, right = children_of(task, sides.n_left, n_nodes)
            if team.leads():
                write_task(shifted(team.stack, n_waiting * TASK_FIELDS), right)
            n_nodes, n_waiting = n_nodes + 2, n_waiting + 1
        if payload < 0:
            return OUT_OF_RECORDS
        store_node(team, words, link, test, payload)
        team.sync()
        if route.feature < 0:
            if n_waiting == 0:
                return n_nodes
            n_waiting -= 1
            task = read_task(shifted(team.stack, n_waiting * TASK_FIELDS))
