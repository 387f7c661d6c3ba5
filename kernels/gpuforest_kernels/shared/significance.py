"""Counts a node's candidate splits, so that a criterion can test the best of them for significance.

A thread group's `count_bins(params, node, rows, index)` returns a numeric feature's number of distinct bins
in a node of up to EXACT_ROWS rows, or else of occupied buckets. Missing values are not counted.
"""

from typing import Any

from .._numba.compiling import device_function
from . import workspace as ws
from .arithmetic import log2, power_of_two, product
from .casts import int64
from .node_stats import Node
from .params import KernelParams, NodeRows, is_categorical
from .primitives import Pointer
from .workspace import ThreadGroup, batch_fields, bin_range_of, candidate_at


@device_function
def is_new_bin(bins: Pointer, row: int) -> bool:
    """True if the row's value is not missing, and no earlier row has the same bin."""
    n_earlier = 0
    for earlier in range(row):
        n_earlier += bins[earlier] == bins[row]
    return n_earlier == 0 and bins[row] > 0


@device_function
def count_cuts(
    wanted: Any, threads: ThreadGroup, params: KernelParams, node: Node, rows: NodeRows, batch_size: int
) -> None:
    """Write each numeric feature's number of cuts to its CANDIDATE_LEVELS field, if `wanted`."""
    if wanted is None:
        return
    for index in range(batch_size):
        fields = batch_fields(threads, index)
        if fields[ws.CANDIDATE] >= 0 and not is_categorical(params.mapper, fields[ws.FEATURE]):
            n_bins = threads.count_bins(params, node, rows, index)
            if threads.is_leader():
                n_cuts = (n_bins << bin_range_of(fields).has_missing) - 1
                candidate_at(threads, fields[ws.CANDIDATE])[ws.CANDIDATE_LEVELS] = n_cuts
    threads.sync()


@device_function
def passes_test(
    wanted: Any, threads: ThreadGroup, params: KernelParams, node: Node, n_candidates: int, score: float
) -> bool:
    """True if the best split is significant, given how many splits were tried; or if no test is `wanted`."""
    if wanted is None:
        return True
    # The count is `total * 2**bits`, since m levels have 2**(m - 1) - 1 splits.
    bits, total = 0, 0.0
    for candidate in range(n_candidates):
        fields = candidate_at(threads, candidate)
        if is_categorical(params.mapper, int64(fields[ws.CANDIDATE_FEATURE])):
            bits = max(bits, int64(fields[ws.CANDIDATE_LEVELS]) - 1)
    for candidate in range(n_candidates):
        count = candidate_at(threads, candidate)[ws.CANDIDATE_LEVELS]
        if is_categorical(params.mapper, int64(candidate_at(threads, candidate)[ws.CANDIDATE_FEATURE])):
            total += power_of_two(int64(count) - 1 - bits) - power_of_two(-bits)
        else:
            total += product(count, power_of_two(-bits))
    return params.criterion.is_significant(node, score, bits + log2(total))
