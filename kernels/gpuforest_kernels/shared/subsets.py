"""Finds the best way to divide one categorical feature's levels in two.

Each search returns its score, and marks one side's levels with 1 in the table's SIDE_LINE.
"""

from .._numba.compiling import rule
from .casts import float64
from .criteria import pair_score
from .node_stats import WORST, Column, Limits, Node, Rest, split_score
from .ordering import key_by_contribution, key_by_mean, key_by_principal_component, sort_levels
from .params import Job
from .workspace import (
    EXACT,
    FEW_LEVELS,
    HEURISTIC,
    NAME_LINE,
    SCORE_LINE,
    SIDE_LINE,
    SUBSETS,
    Table,
    Team,
    add_count,
    column,
    line,
)


@rule
def _list_all_subsets(team: Team, node: Node, levels: Table) -> Table:
    """Every subset without the last level, named by its bit mask."""
    n = (1 << (levels.n - 1)) - 1
    subsets = Table(team.far.cuts, n, n)
    for level in range(levels.n - 1):
        alone = (1 << level) - 1
        for slot in team.lanes(node.width):
            line(subsets, slot)[alone] = line(levels, slot)[level]
        for slot in range(node.width):
            sums, more = line(subsets, slot), line(levels, slot)[level]
            for earlier in team.lanes(alone):
                sums[alone + 1 + earlier] = sums[earlier] + more
        team.sync()
    for index in team.lanes(n):
        line(subsets, node.width + NAME_LINE)[index] = index + 1
    team.sync()
    return subsets


@rule
def _list_prefixes(team: Team, node: Node, levels: Table) -> Table:
    """Sorts the levels by their keys, and lists the first 1, 2, ... of them, named by the last place."""
    sort_levels(team, levels.n)
    prefixes = Table(team.far.cuts, levels.n, levels.n - 1)
    for slot in team.lanes(node.width):
        sums, cells, running = line(prefixes, slot), line(levels, slot), 0.0
        for place in range(levels.n):
            running += cells[team.far.order[place]]
            sums[place] = running
    for place in team.lanes(levels.n):
        line(prefixes, node.width + NAME_LINE)[place] = place
    team.sync()
    return prefixes


@rule
def _add_level(team: Team, node: Node, levels: Table, place: int, sign: float) -> None:
    level = column(levels, team.far.order[place])
    for slot in team.lanes(node.width):
        team.far.group[slot] += sign * level.at(slot)


@rule
def _search_exactly(team: Team, job: Job, node: Node, levels: Table, score: float, floor: float) -> float:
    """Tries to beat `score` by assigning levels to a side one at a time, depth first.

    With FAST, a partial assignment is dropped when its own ψ (left, right and each open level apart) is
    under `floor` or the best so far. That drops only what could not have won, so the result is the same.
    """
    key_by_contribution(team, job, node, levels)
    assigned = _list_prefixes(team, node, levels)
    order, open_scores, last = team.far.order, team.far.sort_keys, levels.n - 1
    if team.leads():
        open_scores[last] = 0.0
        for place in range(last, 0, -1):
            open_scores[place - 1] = open_scores[place] + line(levels, node.width + SCORE_LINE)[order[place]]
    for slot in team.lanes(node.width):
        team.far.group[slot] = 0.0

    # The first level stays on the right. `on_left` has a bit for each later place that went left.
    left = Column(team.far.group, 1)
    on_left = best_on_left = n_scored = 0
    place, descend = 0, True
    while True:
        team.sync()
        if descend:
            place += 1
        else:
            # Back up to the deepest level that is still on the right, and move it over.
            while place > 0 and (on_left >> (last - place)) & 1:
                _add_level(team, node, levels, place, -1.0)
                on_left ^= 1 << (last - place)
                place -= 1
            if place == 0:
                break
            _add_level(team, node, levels, place, 1.0)
            on_left |= 1 << (last - place)
            team.sync()
        descend = place < last
        if on_left == 0:
            continue
        if not descend:
            n_scored += 1
            found = split_score(job, node, left, node.limits)
            if found > score:
                score, best_on_left = found, on_left
        elif job.fast:
            n_scored += 1
            right = Rest(column(assigned, place), left)
            bound = pair_score(job.criterion, left, right, node.scene)
            descend = bound + open_scores[place] + node.slack >= max(score, floor)

    add_count(team, SUBSETS, n_scored)
    if best_on_left:
        for place in team.lanes(levels.n):
            line(levels, node.width + SIDE_LINE)[order[place]] = (best_on_left >> (last - place)) & 1
    return score


@rule
def search_levels(team: Team, job: Job, node: Node, levels: Table, psi: float, floor: float) -> float:
    """The best score, for three levels or more. One that is under `floor` may be less than the best."""
    sides = line(levels, node.width + SIDE_LINE)
    sorts_exactly = job.criterion.sorts_exactly(node.scene.n_present)
    tries_all = not sorts_exactly and levels.n <= min(FEW_LEVELS, job.max_exact_levels)
    if tries_all:
        candidates = _list_all_subsets(team, node, levels)
    else:
        if sorts_exactly or job.criterion.n_coordinates(node.scene) == 1:
            key_by_mean(team, job, node, levels)
        else:
            key_by_principal_component(team, job, node, levels)
        candidates = _list_prefixes(team, node, levels)
    score, name = team.best_cut(job, node, candidates, node.limits)
    add_count(team, SUBSETS, candidates.n)
    for place in team.lanes(levels.n):
        if tries_all:
            sides[place] = (name >> place) & 1
        else:
            sides[team.far.order[place]] = float64(place <= name)

    if sorts_exactly and (max(node.limits.draws, node.limits.weight) > 1.0 or node.limits.total > 0.0):
        # Sorting finds the best split of all, which the limit on leaves may have ruled out.
        sorts_exactly = team.best_cut(job, node, candidates, Limits(1.0, 1.0, 0.0)).score == score
    # If all levels look alike, every subset ties, and no bound could cut the search short.
    all_alike = score > WORST and psi <= node.score + node.slack
    is_exact = tries_all or sorts_exactly or all_alike
    team.sync()
    if not is_exact and levels.n <= job.max_exact_levels:
        score, is_exact = _search_exactly(team, job, node, levels, score, floor), True
    add_count(team, EXACT if is_exact else HEURISTIC, 1)
    team.sync()
    return score
