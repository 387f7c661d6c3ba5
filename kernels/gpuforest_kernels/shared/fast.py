"""FAST (Klaschka and Antoch): bound each categorical feature by ψ, and search only those that could win.

ψ is the score of giving each level a group of its own. No split of the feature in two can score more.
"""

from .._numba.compiling import device_function
from .arithmetic import product
from .casts import int64
from .criteria import group_score
from .cuts import BestSplit, better, make_cut
from .node_stats import WORST, Node, split_score
from .params import KernelParams
from .primitives import shifted
from .subsets import search_levels
from .workspace import (
    CANDIDATE_BOUND,
    CANDIDATE_LEVELS,
    CANDIDATE_OFFSET,
    CANDIDATE_PENALTY,
    CANDIDATE_STRIDE,
    DUE,
    SCORE_SLOT,
    SIDE_SLOT,
    SKIPPED,
    StatsTable,
    ThreadGroup,
    add_count,
    candidate_at,
    group_at,
    slot_array,
)


@device_function
def candidate_levels(threads: ThreadGroup, candidate: int) -> StatsTable:
    fields = candidate_at(threads, candidate)
    cells = shifted(threads.gmem.levels, int64(fields[CANDIDATE_OFFSET]))
    return StatsTable(cells, int64(fields[CANDIDATE_STRIDE]), int64(fields[CANDIDATE_LEVELS]))


@device_function
def penalty(params: KernelParams, node: Node, n_present: int, n_in_column: int) -> float:
    """Each level beyond two is one more free choice, which gains something even on noise.

    A column of many levels can do that again at node after node, so it pays up to four times as much.
    """
    return product(params.level_penalty * ((n_present - 2) * min(256 + n_in_column, 1024) / 256), node.noise)


@device_function
def admit_levels(
    threads: ThreadGroup,
    params: KernelParams,
    node: Node,
    candidate: int,
    offset: int,
    levels: StatsTable,
    cost: float,
    best: BestSplit,
) -> BestSplit:
    """Takes in a feature's pooled statistics. Two levels are scored now; more wait under their ψ."""
    scores = slot_array(levels, node.width + SCORE_SLOT)
    for level in threads.lanes(levels.n):
        scores[level] = group_score(params.criterion, group_at(levels, level), node.info)
        slot_array(levels, node.width + SIDE_SLOT)[level] = 1.0 if level == 0 else 0.0
    threads.sync()
    psi = WORST
    if levels.n == 2:
        score = split_score(params, node, group_at(levels, 0), node.limits)
        best = better(best, BestSplit(score, make_cut(candidate, 0, 0)))
    else:
        add_count(threads, DUE, 1)
        psi = 0.0
        for level in range(levels.n):
            psi += scores[level]
    if threads.leads():
        fields = candidate_at(threads, candidate)
        fields[CANDIDATE_BOUND], fields[CANDIDATE_PENALTY], fields[CANDIDATE_OFFSET] = psi, cost, offset
        fields[CANDIDATE_STRIDE], fields[CANDIDATE_LEVELS] = levels.stride, levels.n
    threads.sync()
    return best


@device_function
def next_search(
    threads: ThreadGroup, params: KernelParams, node: Node, n_candidates: int, best: BestSplit
) -> int:
    """The waiting feature with the highest ψ, or -1 once none can beat `best`."""
    chosen, highest, n_waiting = -1, WORST, 0
    for candidate in range(n_candidates):
        fields = candidate_at(threads, candidate)
        if fields[CANDIDATE_BOUND] > WORST:
            n_waiting += 1
            bound = fields[CANDIDATE_BOUND] - fields[CANDIDATE_PENALTY]
            if bound > highest:
                chosen, highest = candidate, bound
    if params.fast and highest + node.slack < best.score:
        add_count(threads, SKIPPED, n_waiting)
        return -1
    return chosen


@device_function
def search_candidate(
    threads: ThreadGroup, params: KernelParams, node: Node, candidate: int, best: BestSplit
) -> BestSplit:
    levels, fields = candidate_levels(threads, candidate), candidate_at(threads, candidate)
    cost = fields[CANDIDATE_PENALTY]
    score = search_levels(threads, params, node, levels, fields[CANDIDATE_BOUND], best.score + cost)
    if threads.leads():
        fields[CANDIDATE_BOUND] = WORST
    threads.sync()
    return better(best, BestSplit(score - cost, make_cut(candidate, 0, 0)))
