"""Finds the best way to divide one categorical feature's levels in two.

`search_levels` takes the cheapest of four ways that applies:

    sort the levels by their mean, and cut that order       exact, if the criterion `sorts_exactly`
    score all subsets at once                               exact, for up to FEW_LEVELS levels
    branch and bound                                        exact, for up to `max_exact_levels` levels
    sort along the first principal component, and cut       heuristic
"""

from .._numba.compiling import device_function
from . import workspace as ws
from .casts import float64
from .criteria import pair_score
from .node_stats import WORST, Complement, MinSizes, Node, StatsGroup, split_score
from .ordering import key_by_contribution, key_by_mean, key_by_principal_component, sort_levels
from .params import KernelParams
from .workspace import StatsTable, ThreadGroup, add_count, group_at, slot_array


@device_function
def _list_all_subsets(threads: ThreadGroup, node: Node, levels: StatsTable) -> StatsTable:
    """Return a table of every non-empty subset that lacks the last level. A subset's id is its bit mask."""
    n = (1 << (levels.n - 1)) - 1
    subsets = StatsTable(threads.gmem.cuts, n, n)
    for level in range(levels.n - 1):
        singleton = (1 << level) - 1
        for slot in threads.lanes(node.width):
            slot_array(subsets, slot)[singleton] = slot_array(levels, slot)[level]
        for slot in range(node.width):
            sums, level_sum = slot_array(subsets, slot), slot_array(levels, slot)[level]
            for earlier in threads.lanes(singleton):
                sums[singleton + 1 + earlier] = sums[earlier] + level_sum
        threads.sync()
    for index in threads.lanes(n):
        slot_array(subsets, node.width + ws.ID_SLOT)[index] = index + 1
    threads.sync()
    return subsets


@device_function
def _list_prefixes(threads: ThreadGroup, node: Node, levels: StatsTable) -> StatsTable:
    """Sort the levels by `gmem.sort_keys`, and return a table of the first 1, 2, ... of them.

    A prefix's id is its last position. The table also holds the sum of all levels, just past its `n` groups.
    """
    sort_levels(threads, levels.n)
    prefixes = StatsTable(threads.gmem.cuts, levels.n, levels.n - 1)
    for slot in threads.lanes(node.width):
        sums, cells, running = slot_array(prefixes, slot), slot_array(levels, slot), 0.0
        for position in range(levels.n):
            running += cells[threads.gmem.order[position]]
            sums[position] = running
    for position in threads.lanes(levels.n):
        slot_array(prefixes, node.width + ws.ID_SLOT)[position] = position
    threads.sync()
    return prefixes


@device_function
def _add_level(threads: ThreadGroup, node: Node, levels: StatsTable, position: int, sign: float) -> None:
    """Add the level at a position of `gmem.order` to `gmem.group`, or subtract it if `sign` is -1."""
    level = group_at(levels, threads.gmem.order[position])
    for slot in threads.lanes(node.width):
        threads.gmem.group[slot] += sign * level.at(slot)


@device_function
def _search_exactly(
    threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable, score: float, floor: float
) -> float:
    """Branch and bound: return the best score, or `score` if no subset beats it. Marks the sides if one does.

    Levels are assigned to a side one at a time, depth first. With FAST, a partial assignment is dropped when
    its own ψ (the left, the right and each unassigned level as groups apart) is under `floor` or the best so
    far. That drops only what could not have won, so the result is the same.
    """
    key_by_contribution(threads, params, node, levels)
    assigned = _list_prefixes(threads, node, levels)
    order, unassigned_scores, last = threads.gmem.order, threads.gmem.sort_keys, levels.n - 1
    if threads.is_leader():
        unassigned_scores[last] = 0.0
        for position in range(last, 0, -1):
            own_score = slot_array(levels, node.width + ws.SCORE_SLOT)[order[position]]
            unassigned_scores[position - 1] = unassigned_scores[position] + own_score
    for slot in threads.lanes(node.width):
        threads.gmem.group[slot] = 0.0

    # The first level stays on the right. `on_left` has a bit for each later position that went left.
    left = StatsGroup(threads.gmem.group, 1)
    on_left = best_on_left = n_scored = 0
    position, descend = 0, True
    while True:
        threads.sync()
        if descend:
            position += 1
        else:
            # Backtrack to the last level that is still on the right, and move it to the left.
            while position > 0 and (on_left >> (last - position)) & 1:
                _add_level(threads, node, levels, position, -1.0)
                on_left ^= 1 << (last - position)
                position -= 1
            if position == 0:
                break
            _add_level(threads, node, levels, position, 1.0)
            on_left |= 1 << (last - position)
            threads.sync()
        descend = position < last
        if on_left == 0:
            continue
        if not descend:
            n_scored += 1
            found = split_score(params, node, left, node.limits)
            if found > score:
                score, best_on_left = found, on_left
        elif params.fast:
            n_scored += 1
            right = Complement(group_at(assigned, position), left)
            bound = pair_score(params.criterion, left, right, node.info)
            descend = bound + unassigned_scores[position] + node.slack >= max(score, floor)

    add_count(threads, ws.SUBSETS, n_scored)
    if best_on_left:
        for position in threads.lanes(levels.n):
            side = (best_on_left >> (last - position)) & 1
            slot_array(levels, node.width + ws.SIDE_SLOT)[order[position]] = side
    return score


@device_function
def search_levels(
    threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable, psi: float, floor: float
) -> float:
    """Return the best score of a feature with three levels or more, and mark one side with 1 in SIDE_SLOT.

    A result under `floor`, the score to beat, may be less than the true best.
    """
    sides = slot_array(levels, node.width + ws.SIDE_SLOT)
    sorts_exactly = params.criterion.sorts_exactly(node.info.n_present)
    tries_all = not sorts_exactly and levels.n <= min(ws.FEW_LEVELS, params.max_exact_levels)
    if tries_all:
        subsets = _list_all_subsets(threads, node, levels)
    else:
        if sorts_exactly or params.criterion.n_coordinates(node.info) == 1:
            key_by_mean(threads, params, node, levels)
        else:
            key_by_principal_component(threads, params, node, levels)
        subsets = _list_prefixes(threads, node, levels)
    score, winner = threads.best_cut(params, node, subsets, node.limits)
    add_count(threads, ws.SUBSETS, subsets.n)
    for position in threads.lanes(levels.n):
        if tries_all:
            sides[position] = (winner >> position) & 1
        else:
            sides[threads.gmem.order[position]] = float64(position <= winner)

    if sorts_exactly and (max(node.limits.draws, node.limits.weight) > 1.0 or node.limits.total > 0.0):
        # Sorting finds the best split of all, which the minimum leaf size may have ruled out.
        sorts_exactly = threads.best_cut(params, node, subsets, MinSizes(1.0, 1.0, 0.0)).score == score
    # If all levels look alike, every subset ties, and no bound could cut the search short.
    all_alike = score > WORST and psi <= node.score + node.slack
    is_exact = tries_all or sorts_exactly or all_alike
    threads.sync()
    if not is_exact and levels.n <= params.max_exact_levels:
        score, is_exact = _search_exactly(threads, params, node, levels, score, floor), True
    add_count(threads, ws.EXACT if is_exact else ws.HEURISTIC, 1)
    threads.sync()
    return score
