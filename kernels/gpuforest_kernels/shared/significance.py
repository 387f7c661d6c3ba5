"""Counts a node's candidate splits, for a criterion that tests the best of them.

A team's `count_ranks(job, node, rows, index)` gives the places that a numeric feature's values take: its
distinct ranks in an exact node, else its occupied buckets. Missing values are not counted.
"""

from .._numba.compiling import rule
from .arithmetic import log2, power_of_two, product
from .casts import int64
from .node_stats import Node
from .params import Job, Rows, is_categorical
from .primitives import Pointer
from .workspace import FEATURE, TURN, TURN_FEATURE, TURN_LEVELS, Team, in_turn, in_wave, span_of


@rule
def is_new_rank(ranks: Pointer, row: int) -> bool:
    """Whether the row has a value, and no earlier row has the same."""
    n_earlier = 0
    for earlier in range(row):
        n_earlier += ranks[earlier] == ranks[row]
    return n_earlier == 0 and ranks[row] > 0


@rule
def count_cuts(wanted: int | None, team: Team, job: Job, node: Node, rows: Rows, n_in_wave: int) -> None:
    """Notes each numeric feature's number of cuts, where a categorical one has its number of levels."""
    if wanted is None:
        return
    for index in range(n_in_wave):
        fields = in_wave(team, index)
        if fields[TURN] >= 0 and not is_categorical(job.bins, fields[FEATURE]):
            n_places = team.count_ranks(job, node, rows, index)
            if team.leads():
                in_turn(team, fields[TURN])[TURN_LEVELS] = (n_places << span_of(fields).has_missing) - 1
    team.sync()


@rule
def passes_test(wanted: int | None, team: Team, job: Job, node: Node, n_turns: int, score: float) -> bool:
    if wanted is None:
        return True
    # The count is `total * 2**bits`, since m levels have 2**(m - 1) - 1 splits.
    bits, total = 0, 0.0
    for turn in range(n_turns):
        if is_categorical(job.bins, int64(in_turn(team, turn)[TURN_FEATURE])):
            bits = max(bits, int64(in_turn(team, turn)[TURN_LEVELS]) - 1)
    for turn in range(n_turns):
        count = in_turn(team, turn)[TURN_LEVELS]
        if is_categorical(job.bins, int64(in_turn(team, turn)[TURN_FEATURE])):
            total += power_of_two(int64(count) - 1 - bits) - power_of_two(-bits)
        else:
            total += product(count, power_of_two(-bits))
    return job.criterion.is_significant(node, score, bits + log2(total))
