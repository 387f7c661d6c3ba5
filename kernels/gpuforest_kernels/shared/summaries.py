"""For a job with `summaries`: the ranges of a node's inputs, and a record of every node, split or not.

Such a criterion's splits cannot be worked out from their leaves, and pruning and explaining need them. So a
split is grown as the kind SUMMARISED, whose record wraps the real one until `cpu.summaries` parts them:

    | length | weight, impurity, values | TEST | PAYLOAD | the split's own record |

A team's `widen(index, low, high)` takes each lane's range of an input into `near.ranges`.
"""

from .._numba.compiling import rule
from ..layout import KIND_SHIFT, RECORD_IMPURITY, RECORD_VALUE, RECORD_WEIGHT, SUMMARISED
from .arithmetic import INFINITY, greater, lesser, sortable_bits
from .casts import float64
from .node_stats import Node, Tally, describe
from .params import Job, Rows, inputs_of
from .primitives import Pointer, shifted, viewed
from .routing import split_record_length
from .workspace import Team


@rule
def clear_ranges(length: int | None, team: Team, job: Job) -> None:
    if length is None:
        return
    for index in team.lanes(job.criterion.n_inputs()):
        team.near.ranges[2 * index] = sortable_bits(INFINITY)
        team.near.ranges[2 * index + 1] = sortable_bits(-INFINITY)
    team.sync()


@rule
def widen_ranges(length: int | None, team: Team, job: Job, rows: Rows) -> None:
    if length is None:
        return
    for index in range(job.criterion.n_inputs()):
        low, high = INFINITY, -INFINITY
        for row in team.lanes(rows.n):
            value = inputs_of(job, rows.entries[row])[index]
            low, high = lesser(value, low), greater(value, high)
        team.widen(index, low, high)
    team.sync()


@rule
def write_summary(job: Job, node: Node, record: Pointer) -> None:
    numbers = viewed(record, float64)
    numbers[RECORD_WEIGHT], numbers[RECORD_IMPURITY] = node.weight, job.criterion.impurity(node)
    job.criterion.write_values(node, shifted(numbers, RECORD_VALUE))


@rule
def with_summary(
    length: int | None, team: Team, job: Job, tally: Tally, squares: int, test: int, payload: int
) -> tuple[int, int]:
    """A split's words, wrapped if the job has summaries of this `length`."""
    if length is None:
        return test, payload
    if payload < 0:
        return test, payload
    n_own = split_record_length(test, payload, team.records)
    offset = team.reserve(length + 3 + n_own)
    if offset >= 0 and team.leads():
        record = shifted(team.records, offset)
        record[0], record[length + 1], record[length + 2] = length + 2 + n_own, test, payload
        write_summary(job, describe(job, team.near, tally, 1, squares, tally.weight), shifted(record, 1))
        for word in range(n_own):
            record[length + 3 + word] = team.records[payload + word]
    return SUMMARISED << KIND_SHIFT, offset
