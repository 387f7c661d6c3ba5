"""Counts a node's candidate splits, for a criterion that tests the best of them.

A team's `count_bins(params, node, rows, index)` gives the places that a numeric feature's values take: its
distinct ranks in an exact node, else its occupied buckets. Missing values are not counted.
"""

from .._numba.compiling import device_function
from .arithmetic import log2, power_of_two, product
from .casts import int64
from .node_stats import Node
from .params import KernelParams, NodeRows, is_categorical
from .primitives import Pointer
from .workspace import (
    CANDIDATE,
    CANDIDATE_FEATURE,
    CANDIDATE_LEVELS,
    FEATURE,
    ThreadGroup,
    candidate_at,
    in_batch,
    span_of,
)


@device_function
def is_new_bin(bins: Pointer, row: int) -> bool:
    """Whether the row has a value, and no earlier row has the same."""
    n_earlier = 0
    for earlier in range(row):
        n_earlier += bins[earlier] == bins[row]
    return n_earlier == 0 and bins[row] > 0


@device_function
def count_cuts(
    wanted: int | None,
    threads: ThreadGroup,
    params: KernelParams,
    node: Node,
    rows: NodeRows,
    batch_size: int,
) -> None:
    """Notes each numeric feature's number of cuts, where a categorical one has its number of levels."""
    if wanted is None:
        return
    for index in range(batch_size):
        fields = in_batch(threads, index)
        if fields[CANDIDATE] >= 0 and not is_categorical(params.mapper, fields[FEATURE]):
            n_places = threads.count_bins(params, node, rows, index)
            if threads.leads():
                candidate_at(threads, fields[CANDIDATE])[CANDIDATE_LEVELS] = (
                    n_places << span_of(fields).has_missing
                ) - 1
    threads.sync()


@device_function
def passes_test(
    wanted: int | None,
    threads: ThreadGroup,
    params: KernelParams,
    node: Node,
    n_candidates: int,
    score: float,
) -> bool:
    if wanted is None:
        return True
    # The count is `total * 2**bits`, since m levels have 2**(m - 1) - 1 splits.
    bits, total = 0, 0.0
    for candidate in range(n_candidates):
        if is_categorical(params.mapper, int64(candidate_at(threads, candidate)[CANDIDATE_FEATURE])):
            bits = max(bits, int64(candidate_at(threads, candidate)[CANDIDATE_LEVELS]) - 1)
    for candidate in range(n_candidates):
        count = candidate_at(threads, candidate)[CANDIDATE_LEVELS]
        if is_categorical(params.mapper, int64(candidate_at(threads, candidate)[CANDIDATE_FEATURE])):
            total += power_of_two(int64(count) - 1 - bits) - power_of_two(-bits)
        else:
            total += product(count, power_of_two(-bits))
    return params.criterion.is_significant(node, score, bits + log2(total))
