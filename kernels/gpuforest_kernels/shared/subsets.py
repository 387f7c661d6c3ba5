"""Finds the best way to divide one categorical feature's levels in two.

Each search returns its score, and marks one side's levels with 1 in the table's SIDE_LINE.
"""

from .._numba.compiling import device_function
from .casts import float64
from .criteria import pair_score
from .node_stats import WORST, Limits, Node, Rest, StatsGroup, split_score
from .ordering import key_by_contribution, key_by_mean, key_by_principal_component, sort_levels
from .params import KernelParams
from .workspace import (
    EXACT,
    FEW_LEVELS,
    HEURISTIC,
    ID_SLOT,
    SCORE_SLOT,
    SIDE_SLOT,
    SUBSETS,
    StatsTable,
    ThreadGroup,
    add_count,
    group_at,
    slot_array,
)


@device_function
def _list_all_subsets(threads: ThreadGroup, node: Node, levels: StatsTable) -> StatsTable:
    """Every subset without the last level, named by its bit mask."""
    n = (1 << (levels.n - 1)) - 1
    subsets = StatsTable(threads.gmem.cuts, n, n)
    for level in range(levels.n - 1):
        alone = (1 << level) - 1
        for slot in threads.lanes(node.width):
            slot_array(subsets, slot)[alone] = slot_array(levels, slot)[level]
        for slot in range(node.width):
            sums, more = slot_array(subsets, slot), slot_array(levels, slot)[level]
            for earlier in threads.lanes(alone):
                sums[alone + 1 + earlier] = sums[earlier] + more
        threads.sync()
    for index in threads.lanes(n):
        slot_array(subsets, node.width + ID_SLOT)[index] = index + 1
    threads.sync()
    return subsets


@device_function
def _list_prefixes(threads: ThreadGroup, node: Node, levels: StatsTable) -> StatsTable:
    """Sorts the levels by their keys, and lists the first 1, 2, ... of them, named by the last place."""
    sort_levels(threads, levels.n)
    prefixes = StatsTable(threads.gmem.cuts, levels.n, levels.n - 1)
    for slot in threads.lanes(node.width):
        sums, cells, running = slot_array(prefixes, slot), slot_array(levels, slot), 0.0
        for place in range(levels.n):
            running += cells[threads.gmem.order[place]]
            sums[place] = running
    for place in threads.lanes(levels.n):
        slot_array(prefixes, node.width + ID_SLOT)[place] = place
    threads.sync()
    return prefixes


@device_function
def _add_level(threads: ThreadGroup, node: Node, levels: StatsTable, place: int, sign: float) -> None:
    level = group_at(levels, threads.gmem.order[place])
    for slot in threads.lanes(node.width):
        threads.gmem.group[slot] += sign * level.at(slot)


@device_function
def _search_exactly(
    threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable, score: float, floor: float
) -> float:
    """Tries to beat `score` by assigning levels to a side one at a time, depth first.

    With FAST, a partial assignment is dropped when its own ψ (left, right and each open level apart) is
    under `floor` or the best so far. That drops only what could not have won, so the result is the same.
    """
    key_by_contribution(threads, params, node, levels)
    assigned = _list_prefixes(threads, node, levels)
    order, open_scores, last = threads.gmem.order, threads.gmem.sort_keys, levels.n - 1
    if threads.leads():
        open_scores[last] = 0.0
        for place in range(last, 0, -1):
            open_scores[place - 1] = (
                open_scores[place] + slot_array(levels, node.width + SCORE_SLOT)[order[place]]
            )
    for slot in threads.lanes(node.width):
        threads.gmem.group[slot] = 0.0

    # The first level stays on the right. `on_left` has a bit for each later place that went left.
    left = StatsGroup(threads.gmem.group, 1)
    on_left = best_on_left = n_scored = 0
    place, descend = 0, True
    while True:
        threads.sync()
        if descend:
            place += 1
        else:
            # Back up to the deepest level that is still on the right, and move it over.
            while place > 0 and (on_left >> (last - place)) & 1:
                _add_level(threads, node, levels, place, -1.0)
                on_left ^= 1 << (last - place)
                place -= 1
            if place == 0:
                break
            _add_level(threads, node, levels, place, 1.0)
            on_left |= 1 << (last - place)
            threads.sync()
        descend = place < last
        if on_left == 0:
            continue
        if not descend:
            n_scored += 1
            found = split_score(params, node, left, node.limits)
            if found > score:
                score, best_on_left = found, on_left
        elif params.fast:
            n_scored += 1
            right = Rest(group_at(assigned, place), left)
            bound = pair_score(params.criterion, left, right, node.info)
            descend = bound + open_scores[place] + node.slack >= max(score, floor)

    add_count(threads, SUBSETS, n_scored)
    if best_on_left:
        for place in threads.lanes(levels.n):
            slot_array(levels, node.width + SIDE_SLOT)[order[place]] = (best_on_left >> (last - place)) & 1
    return score


@device_function
def search_levels(
    threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable, psi: float, floor: float
) -> float:
    """The best score, for three levels or more. One that is under `floor` may be less than the best."""
    sides = slot_array(levels, node.width + SIDE_SLOT)
    sorts_exactly = params.criterion.sorts_exactly(node.info.n_present)
    tries_all = not sorts_exactly and levels.n <= min(FEW_LEVELS, params.max_exact_levels)
    if tries_all:
        candidates = _list_all_subsets(threads, node, levels)
    else:
        if sorts_exactly or params.criterion.n_coordinates(node.info) == 1:
            key_by_mean(threads, params, node, levels)
        else:
            key_by_principal_component(threads, params, node, levels)
        candidates = _list_prefixes(threads, node, levels)
    score, name = threads.best_cut(params, node, candidates, node.limits)
    add_count(threads, SUBSETS, candidates.n)
    for place in threads.lanes(levels.n):
        if tries_all:
            sides[place] = (name >> place) & 1
        else:
            sides[threads.gmem.order[place]] = float64(place <= name)

    if sorts_exactly and (max(node.limits.draws, node.limits.weight) > 1.0 or node.limits.total > 0.0):
        # Sorting finds the best split of all, which the limit on leaves may have ruled out.
        sorts_exactly = threads.best_cut(params, node, candidates, Limits(1.0, 1.0, 0.0)).score == score
    # If all levels look alike, every subset ties, and no bound could cut the search short.
    all_alike = score > WORST and psi <= node.score + node.slack
    is_exact = tries_all or sorts_exactly or all_alike
    threads.sync()
    if not is_exact and levels.n <= params.max_exact_levels:
        score, is_exact = _search_exactly(threads, params, node, levels, score, floor), True
    add_count(threads, EXACT if is_exact else HEURISTIC, 1)
    threads.sync()
    return score
