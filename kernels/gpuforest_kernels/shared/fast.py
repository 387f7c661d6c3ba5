"""FAST: skip the subset search of each categorical feature that cannot give the node's best split.

A feature's ψ (psi) is the sum of its levels' scores, as if the node were split into one child for each level.
Dividing a group never lowers the sum of scores, so no split of that feature into two can score above ψ. And ψ
takes one pass over the feature's histogram, while m levels have 2**(m - 1) - 1 splits.

So a node first scores its numeric and two-level features. It then searches the others in order of falling ψ,
and stops when no ψ that is left can beat the best split so far. That changes the time taken, never the split.
The algorithm is Mola and Siciliano's, as generalised by Klaschka and Antoch.
"""

from .._numba.compiling import device_function
from . import workspace as ws
from .arithmetic import product
from .casts import int64
from .criteria import group_score
from .cuts import BestSplit, best_of, make_cut
from .node_stats import WORST, Node, split_score
from .params import KernelParams
from .primitives import ptr_add
from .subsets import search_levels
from .workspace import StatsTable, ThreadGroup, add_count, candidate_at, group_at, slot_array


@device_function
def candidate_levels(threads: ThreadGroup, candidate: int) -> StatsTable:
    """Return the histogram of a categorical candidate."""
    fields = candidate_at(threads, candidate)
    cells = ptr_add(threads.gmem.levels, int64(fields[ws.CANDIDATE_OFFSET]))
    return StatsTable(cells, int64(fields[ws.CANDIDATE_STRIDE]), int64(fields[ws.CANDIDATE_LEVELS]))


@device_function
def penalty(params: KernelParams, node: Node, n_present: int, n_in_column: int) -> float:
    """Return the level penalty, which is subtracted from a categorical feature's score.

    Each level beyond two is one more degree of freedom, which gains something even on noise. A
    high-cardinality column can gain that again at node after node, so it pays up to four times as much.
    """
    return product(params.level_penalty * ((n_present - 2) * min(256 + n_in_column, 1024) / 256), node.noise)


@device_function
def bound_levels(
    threads: ThreadGroup,
    params: KernelParams,
    node: Node,
    candidate: int,
    offset: int,
    levels: StatsTable,
    cost: float,
    best: BestSplit,
) -> BestSplit:
    """Record a categorical candidate, given its histogram and its penalty, and return the best split so far.

    With two levels its only split is scored at once. With more it gets its ψ, and waits for `next_search`.
    """
    scores = slot_array(levels, node.width + ws.SCORE_SLOT)
    for level in threads.lanes(levels.n):
        scores[level] = group_score(params.criterion, group_at(levels, level), node.info)
        slot_array(levels, node.width + ws.SIDE_SLOT)[level] = 1.0 if level == 0 else 0.0
    threads.sync()
    psi = WORST
    if levels.n == 2:
        score = split_score(params, node, group_at(levels, 0), node.limits)
        best = best_of(best, BestSplit(score, make_cut(candidate, 0, 0)))
    else:
        add_count(threads, ws.DUE, 1)
        psi = 0.0
        for level in range(levels.n):
            psi += scores[level]
    if threads.is_leader():
        fields = candidate_at(threads, candidate)
        fields[ws.CANDIDATE_BOUND], fields[ws.CANDIDATE_PENALTY] = psi, cost
        fields[ws.CANDIDATE_OFFSET] = offset
        fields[ws.CANDIDATE_STRIDE], fields[ws.CANDIDATE_LEVELS] = levels.stride, levels.n
    threads.sync()
    return best


@device_function
def next_search(
    threads: ThreadGroup, params: KernelParams, node: Node, n_candidates: int, best: BestSplit
) -> int:
    """Return the waiting candidate with the highest ψ less penalty, or -1 once none can beat `best`."""
    chosen, highest, n_waiting = -1, WORST, 0
    for candidate in range(n_candidates):
        fields = candidate_at(threads, candidate)
        if fields[ws.CANDIDATE_BOUND] > WORST:
            n_waiting += 1
            bound = fields[ws.CANDIDATE_BOUND] - fields[ws.CANDIDATE_PENALTY]
            if bound > highest:
                chosen, highest = candidate, bound
    if params.fast and highest + node.slack < best.score:
        add_count(threads, ws.SKIPPED, n_waiting)
        return -1
    return chosen


@device_function
def search_candidate(
    threads: ThreadGroup, params: KernelParams, node: Node, candidate: int, best: BestSplit
) -> BestSplit:
    """Search a waiting candidate's subsets, and return the best split so far."""
    levels, fields = candidate_levels(threads, candidate), candidate_at(threads, candidate)
    cost = fields[ws.CANDIDATE_PENALTY]
    score = search_levels(threads, params, node, levels, fields[ws.CANDIDATE_BOUND], best.score + cost)
    if threads.is_leader():
        fields[ws.CANDIDATE_BOUND] = WORST
    threads.sync()
    return best_of(best, BestSplit(score - cost, make_cut(candidate, 0, 0)))
