"""Node summaries: a record of the weight, impurity and values of every node, split or leaf.

Pruning and explanation need these for split nodes. Most criteria can recompute them from the leaves. For the
others `KernelParams.summary_words` is set, and a split is stored as the kind SUMMARISED. Its record wraps the
real split, until `cpu.summaries` separates the two:

    | length | weight, impurity, values | TEST | PAYLOAD | the split's own record |

Such a job also tracks the range of every input in a node (see `shared.fixed_point`). A thread group's
`extend_range(index, low, high)` merges each lane's range of one input into `smem.ranges`.

`length` is the number of words in a summary, or None for a job without them.
"""

from .._numba.compiling import device_function
from ..layout import KIND_SHIFT, RECORD_IMPURITY, RECORD_VALUE, RECORD_WEIGHT, SUMMARISED
from .arithmetic import INFINITY, fmax, fmin, sortable_bits
from .casts import float64
from .node_stats import Node, NodeStats, make_node
from .params import KernelParams, NodeRows, inputs_of
from .primitives import Pointer, ptr_add, ptr_cast
from .routing import split_record_length
from .workspace import ThreadGroup


@device_function
def clear_ranges(length: int | None, threads: ThreadGroup, params: KernelParams) -> None:
    """Reset `smem.ranges` to empty ranges."""
    if length is None:
        return
    for index in threads.lanes(params.criterion.n_inputs()):
        threads.smem.ranges[2 * index] = sortable_bits(INFINITY)
        threads.smem.ranges[2 * index + 1] = sortable_bits(-INFINITY)
    threads.sync()


@device_function
def extend_ranges(length: int | None, threads: ThreadGroup, params: KernelParams, rows: NodeRows) -> None:
    """Extend `smem.ranges` to cover the inputs of `rows`."""
    if length is None:
        return
    for index in range(params.criterion.n_inputs()):
        low, high = INFINITY, -INFINITY
        for row in threads.lanes(rows.n):
            value = inputs_of(params, rows.entries[row])[index]
            low, high = fmin(value, low), fmax(value, high)
        threads.extend_range(index, low, high)
    threads.sync()


@device_function
def write_summary(params: KernelParams, node: Node, record: Pointer) -> None:
    """Write a node's weight, impurity and values to `record`."""
    numbers = ptr_cast(record, float64)
    numbers[RECORD_WEIGHT], numbers[RECORD_IMPURITY] = node.weight, params.criterion.impurity(node)
    params.criterion.write_values(node, ptr_add(numbers, RECORD_VALUE))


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
    """Return a split's (TEST, PAYLOAD), wrapped in a SUMMARISED record if the job has summaries."""
    if length is None:
        return test, payload
    if payload < 0:
        return test, payload
    n_own = split_record_length(test, payload, threads.records)
    offset = threads.reserve(length + 3 + n_own)
    if offset >= 0 and threads.is_leader():
        record = ptr_add(threads.records, offset)
        record[0], record[length + 1], record[length + 2] = length + 2 + n_own, test, payload
        node = make_node(params, threads.smem, stats, 1, squares, stats.weight)
        write_summary(params, node, ptr_add(record, 1))
        for word in range(n_own):
            record[length + 3 + word] = threads.records[payload + word]
    return SUMMARISED << KIND_SHIFT, offset
