"""For a job with `summaries`: the ranges of a node's inputs, and a record of every node, split or not.

Such a criterion's splits cannot be worked out from their leaves, and pruning and explaining need them. So a
split is grown as the kind SUMMARISED, whose record wraps the real one until `cpu.summaries` parts them:

    | length | weight, impurity, values | TEST | PAYLOAD | the split's own record |

A team's `widen(index, low, high)` takes each lane's range of an input into `smem.ranges`.
"""

from .._numba.compiling import device_function
from ..layout import KIND_SHIFT, RECORD_IMPURITY, RECORD_VALUE, RECORD_WEIGHT, SUMMARISED
from .arithmetic import INFINITY, greater, lesser, sortable_bits
from .casts import float64
from .node_stats import Node, NodeStats, make_node
from .params import KernelParams, NodeRows, inputs_of
from .primitives import Pointer, shifted, viewed
from .routing import split_record_length
from .workspace import ThreadGroup


@device_function
def clear_ranges(length: int | None, threads: ThreadGroup, params: KernelParams) -> None:
    if length is None:
        return
    for index in threads.lanes(params.criterion.n_inputs()):
        threads.smem.ranges[2 * index] = sortable_bits(INFINITY)
        threads.smem.ranges[2 * index + 1] = sortable_bits(-INFINITY)
    threads.sync()


@device_function
def widen_ranges(length: int | None, threads: ThreadGroup, params: KernelParams, rows: NodeRows) -> None:
    if length is None:
        return
    for index in range(params.criterion.n_inputs()):
        low, high = INFINITY, -INFINITY
        for row in threads.lanes(rows.n):
            value = inputs_of(params, rows.entries[row])[index]
            low, high = lesser(value, low), greater(value, high)
        threads.widen(index, low, high)
    threads.sync()


@device_function
def write_summary(params: KernelParams, node: Node, record: Pointer) -> None:
    numbers = viewed(record, float64)
    numbers[RECORD_WEIGHT], numbers[RECORD_IMPURITY] = node.weight, params.criterion.impurity(node)
    params.criterion.write_values(node, shifted(numbers, RECORD_VALUE))


@device_function
def with_summary(
    length: int | None,
    threads: ThreadGroup,
    params: KernelParams,
    stats: NodeStats,
    squares: int,
    test: int,
    payload: int,
) -> tuple[int, int]:
    """A split's words, wrapped if the job has summaries of this `length`."""
    if length is None:
        return test, payload
    if payload < 0:
        return test, payload
    n_own = split_record_length(test, payload, threads.records)
    offset = threads.reserve(length + 3 + n_own)
    if offset >= 0 and threads.leads():
        record = shifted(threads.records, offset)
        record[0], record[length + 1], record[length + 2] = length + 2 + n_own, test, payload
        write_summary(
            params, make_node(params, threads.smem, stats, 1, squares, stats.weight), shifted(record, 1)
        )
        for word in range(n_own):
            record[length + 3 + word] = threads.records[payload + word]
    return SUMMARISED << KIND_SHIFT, offset
