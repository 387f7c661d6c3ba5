"""Orders the levels of a categorical feature, for the subset search."""

from .._numba.compiling import rule
from .arithmetic import product
from .casts import int64
from .criteria import group_score, weight_of
from .node_stats import Node, Rest
from .params import Job
from .primitives import bit_length
from .workspace import SCORE_LINE, Table, Team, column, line

_SORT_BY_COUNTING = 96
_POWER_STEPS = 3


@rule
def _sort_by_network(team: Team, n: int) -> None:
    """A bitonic network whose comparisons all point one way, so any length works."""
    order, keys = team.far.order, team.far.sort_keys
    for level in team.lanes(n):
        order[level] = level
    n_stages = bit_length(n - 1)
    for stage in range(n_stages):
        for step in range(stage, -1, -1):
            team.sync()
            flip = (2 << step) - 1 if step == stage else 1 << step
            for pair in team.lanes(1 << (n_stages - 1)):
                first = (pair >> step << (step + 1)) | (pair & ((1 << step) - 1))
                second = first ^ flip
                if second < n:
                    a, b = order[first], order[second]
                    swap = (keys[b] < keys[a]) | ((keys[b] == keys[a]) & (b < a))
                    order[first], order[second] = (b if swap else a), (a if swap else b)


@rule
def sort_levels(team: Team, n: int) -> None:
    """Fills `far.order` by ascending `far.sort_keys`, then by code."""
    keys = team.far.sort_keys
    team.sync()
    if n > _SORT_BY_COUNTING:
        _sort_by_network(team, n)
    else:
        for level in team.lanes(n):
            key, place = keys[level], 0
            for other in range(n):
                place += int64((keys[other] < key) | ((keys[other] == key) & (other < level)))
            team.far.order[place] = level
    team.sync()


@rule
def key_by_mean(team: Team, job: Job, node: Node, levels: Table) -> None:
    for level in team.lanes(levels.n):
        team.far.sort_keys[level] = job.criterion.mean(column(levels, level), node.scene)


@rule
def key_by_contribution(team: Team, job: Job, node: Node, levels: Table) -> None:
    """First comes the level that gains most by standing alone."""
    for level in team.lanes(levels.n):
        others = group_score(job.criterion, Rest(node.total, column(levels, level)), node.scene)
        team.far.sort_keys[level] = -(line(levels, node.width + SCORE_LINE)[level] + others)


@rule
def key_by_principal_component(team: Team, job: Job, node: Node, levels: Table) -> None:
    """Projects each level's mean on the direction in which the means spread most, by power iteration.

    Each sum is taken by one lane in a fixed order, so that it rounds alike on every device.
    """
    keys, direction = team.far.sort_keys, team.far.group
    criterion, scene = job.criterion, node.scene
    n_slots = criterion.n_coordinates(scene)
    key_by_contribution(team, job, node, levels)
    team.sync()
    outlier = 0
    for level in range(1, levels.n):
        if keys[level] < keys[outlier]:
            outlier = level
    start = column(levels, outlier)
    for slot in team.lanes(n_slots):
        mean = criterion.coordinate(start, scene, slot) / weight_of(start, node.n_labels)
        direction[slot] = mean - criterion.coordinate(node.total, scene, slot) / node.weight
    for step in range(_POWER_STEPS):
        team.sync()
        centre = 0.0
        for slot in range(n_slots):
            centre += product(criterion.coordinate(node.total, scene, slot), direction[slot])
        centre /= node.weight
        for level in team.lanes(levels.n):
            group, along = column(levels, level), 0.0
            for slot in range(n_slots):
                along += product(criterion.coordinate(group, scene, slot), direction[slot])
            keys[level] = along / weight_of(group, node.n_labels) - centre
        team.sync()
        if step + 1 < _POWER_STEPS:
            for slot in team.lanes(n_slots):
                pull = 0.0
                for level in range(levels.n):
                    pull += product(criterion.coordinate(column(levels, level), scene, slot), keys[level])
                direction[slot] = pull / node.weight
