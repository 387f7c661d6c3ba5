"""FAST (Klaschka and Antoch): bound each categorical feature by ψ, and search only those that could win.

ψ is the score of giving each level a group of its own. No split of the feature in two can score more.
"""

from .._numba.compiling import rule
from .arithmetic import product
from .casts import int64
from .criteria import group_score
from .cuts import Best, better, make_cut
from .node_stats import WORST, Node, split_score
from .params import Job
from .primitives import shifted
from .subsets import search_levels
from .workspace import (
    DUE,
    SCORE_LINE,
    SIDE_LINE,
    SKIPPED,
    TURN_BOUND,
    TURN_LEVELS,
    TURN_OFFSET,
    TURN_PENALTY,
    TURN_STRIDE,
    Table,
    Team,
    add_count,
    column,
    in_turn,
    line,
)


@rule
def levels_in_turn(team: Team, turn: int) -> Table:
    fields = in_turn(team, turn)
    cells = shifted(team.far.levels, int64(fields[TURN_OFFSET]))
    return Table(cells, int64(fields[TURN_STRIDE]), int64(fields[TURN_LEVELS]))


@rule
def penalty(job: Job, node: Node, n_present: int, n_in_column: int) -> float:
    """Each level beyond two is one more free choice, which gains something even on noise.

    A column of many levels can do that again at node after node, so it pays up to four times as much.
    """
    return product(job.level_penalty * ((n_present - 2) * min(256 + n_in_column, 1024) / 256), node.noise)


@rule
def admit_levels(
    team: Team, job: Job, node: Node, turn: int, offset: int, levels: Table, cost: float, best: Best
) -> Best:
    """Takes in a feature's pooled statistics. Two levels are scored now; more wait under their ψ."""
    scores = line(levels, node.width + SCORE_LINE)
    for level in team.lanes(levels.n):
        scores[level] = group_score(job.criterion, column(levels, level), node.scene)
        line(levels, node.width + SIDE_LINE)[level] = 1.0 if level == 0 else 0.0
    team.sync()
    psi = WORST
    if levels.n == 2:
        score = split_score(job, node, column(levels, 0), node.limits)
        best = better(best, Best(score, make_cut(turn, 0, 0)))
    else:
        add_count(team, DUE, 1)
        psi = 0.0
        for level in range(levels.n):
            psi += scores[level]
    if team.leads():
        fields = in_turn(team, turn)
        fields[TURN_BOUND], fields[TURN_PENALTY], fields[TURN_OFFSET] = psi, cost, offset
        fields[TURN_STRIDE], fields[TURN_LEVELS] = levels.stride, levels.n
    team.sync()
    return best


@rule
def next_search(team: Team, job: Job, node: Node, n_turns: int, best: Best) -> int:
    """The waiting feature with the highest ψ, or -1 once none can beat `best`."""
    chosen, highest, n_waiting = -1, WORST, 0
    for turn in range(n_turns):
        fields = in_turn(team, turn)
        if fields[TURN_BOUND] > WORST:
            n_waiting += 1
            bound = fields[TURN_BOUND] - fields[TURN_PENALTY]
            if bound > highest:
                chosen, highest = turn, bound
    if job.fast and highest + node.slack < best.score:
        add_count(team, SKIPPED, n_waiting)
        return -1
    return chosen


@rule
def search_turn(team: Team, job: Job, node: Node, turn: int, best: Best) -> Best:
    levels, fields = levels_in_turn(team, turn), in_turn(team, turn)
    cost = fields[TURN_PENALTY]
    score = search_levels(team, job, node, levels, fields[TURN_BOUND], best.score + cost)
    if team.leads():
        fields[TURN_BOUND] = WORST
    team.sync()
    return better(best, Best(score - cost, make_cut(turn, 0, 0)))
