"""Divides memory among the steps of a streamed fit. They take turns, so each may have most of it."""

from bisect import bisect_right
from typing import NamedTuple

from gpuforest.engine.memory_estimates import MIN_SUBTREE_ROWS, MemoryEstimates
from gpuforest_kernels.layout import MAX_ROWS
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK, count_blocks
from gpuforest_kernels.shared.streaming import FEATURE_FIELDS

_BATCH_TREES = 64
# The rows of a few trees are set aside together, while they take no more than this.
_SPILL_BYTES, _SPILL_TREES = 256 << 20, 16
# This many passes for each tree, over a table in memory or in scratch, cost less than writing its rows out.
_MEMORY_PASSES, _SCRATCH_PASSES = 8, 3
# A thread is not worth having for smaller subtrees.
_MIN_THREAD_ROWS = 4096
# What Python takes to remember a top node, besides its arrays; and what all may take, whatever the limit.
_UPPER_NODE_BYTES, _UPPER_NODES_ALLOWANCE = 2048, 32 << 20


class StreamingBudget(NamedTuple):
    batch_trees: int  # that share passes
    n_threads: int  # on the host
    n_growers: int  # those threads, or 1 for a GPU
    grower_bytes: int
    chunk_rows: int
    sum_bytes: int  # for the nodes of one pass
    dealt_rows: int  # by one thread at a time
    spilled_rows: int  # set aside together; in a scratch file, a whole tree's even if they are more
    spills_to_memory: bool
    subtree_rows: int


def divide_budget(
    sizes: MemoryEstimates, in_scratch: bool, host_budget: int, device_budget: int
) -> StreamingBudget:
    context, least, n_entries = sizes.outline, sizes.min_to_stream(), sizes.outline.likely_entries
    spilled_rows = max(n_entries, min(_SPILL_BYTES // sizes.row, _SPILL_TREES * n_entries))
    rows_in_memory = min(host_budget * 2 // 3, host_budget - least) // sizes.row
    if spills_to_memory := n_entries <= rows_in_memory * (_SCRATCH_PASSES if in_scratch else _MEMORY_PASSES):
        spilled_rows = min(spilled_rows, rows_in_memory)
        host_budget -= spilled_rows * sizes.row

    n_threads = min(max(host_budget // max(least, sizes.subtree(_MIN_THREAD_ROWS)), 1), sizes.host.n_growers)
    n_growers = n_threads if sizes.backend.gpu is None else 1
    useful = max(sizes.subtree(spilled_rows), _UPPER_NODES_ALLOWANCE)
    budget = max(min(min(host_budget, device_budget) // n_growers, useful), least)
    # A CPU thread grows its subtree on the rows where they were set aside, if that is in memory.
    borrowed = 2 * context.params.row_stride * (spills_to_memory and sizes.backend.gpu is None)
    max_rows = max(rows_in_memory, MIN_SUBTREE_ROWS) if borrowed else MAX_ROWS
    subtree_rows = bisect_right(range(1, max_rows + 1), budget, key=lambda n: sizes.subtree(n) - n * borrowed)

    node_bytes = _UPPER_NODE_BYTES + 8 * (context.dims.width + FEATURE_FIELDS * context.params.max_features)
    tree_bytes = (4 * n_entries // subtree_rows + 1) * node_bytes + 8 * count_blocks(context.sampler.n_rows)
    wanted_rows = max(sizes.backend.chunk_bytes // sizes.row, SAMPLE_BLOCK)
    return StreamingBudget(
        batch_trees=min(max(max(host_budget // 4, _UPPER_NODES_ALLOWANCE) // tree_bytes, 1), _BATCH_TREES),
        n_threads=n_threads,
        n_growers=n_growers,
        grower_bytes=budget,
        chunk_rows=min(budget // 4 // sizes.row, wanted_rows),
        sum_bytes=budget // 2,
        dealt_rows=max(host_budget // n_threads, least) // (3 * sizes.row + 24),
        spilled_rows=spilled_rows,
        spills_to_memory=spills_to_memory,
        subtree_rows=subtree_rows,
    )
