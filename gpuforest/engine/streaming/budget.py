"""Sizes the steps of an out-of-core fit. They run one after another, so each may use most of the memory."""

from bisect import bisect_right
from typing import NamedTuple

from gpuforest.engine.memory_estimates import MIN_SUBTREE_ROWS, MemoryEstimates
from gpuforest_kernels.layout import MAX_ROWS
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK, count_blocks
from gpuforest_kernels.shared.streaming import FEATURE_FIELDS

_MAX_BATCH_TREES = 64
# One pass spills the rows of several trees, up to these limits.
_MAX_SPILL_BYTES, _MAX_SPILL_TREES = 256 << 20, 16
# Spilling a tree's rows to disk costs about this many passes over a table in memory, or in a scratch file.
_MEMORY_PASSES, _SCRATCH_PASSES = 8, 3
# A thread is worth having only if its share of the memory can grow a subtree of this many rows.
_MIN_THREAD_ROWS = 4096
# The Python objects of one upper node, besides its arrays.
_UPPER_NODE_BYTES = 2048
# The upper nodes of a batch may take this much, whatever the limit.
_UPPER_NODES_ALLOWANCE = 32 << 20


class StreamingBudget(NamedTuple):
    """How much each step of an out-of-core fit handles at a time."""

    batch_trees: int  # trees that share each pass
    n_threads: int  # on the host
    n_growers: int  # batches of subtrees that grow at once: `n_threads` on the CPU, 1 on a GPU
    grower_bytes: int  # the memory budget of each of those
    chunk_rows: int  # rows read at a time in a statistics or histogram pass
    sum_bytes: int  # for the statistics or histograms of all nodes in one pass
    spill_chunk_rows: int  # the most rows that one thread reads at a time while spilling
    spilled_rows: int  # rows spilled by one pass; a scratch file takes a whole tree's even if they are more
    spills_to_memory: bool  # False: to a scratch file
    subtree_rows: int  # the most rows in a batch of subtrees, and so in a node that is spilled


def divide_budget(
    sizes: MemoryEstimates, in_scratch: bool, host_bytes: int, device_bytes: int
) -> StreamingBudget:
    """Return the step sizes for these budgets. `in_scratch` is True if the table is in a scratch file."""
    context, min_bytes, on_cpu = sizes.dummy_context, sizes.min_to_stream(), sizes.backend.gpu is None
    n_entries = context.likely_entries
    spilled_rows = max(n_entries, min(_MAX_SPILL_BYTES // sizes.row, _MAX_SPILL_TREES * n_entries))
    rows_in_memory = min(host_bytes * 2 // 3, host_bytes - min_bytes) // sizes.row
    if spills_to_memory := n_entries <= rows_in_memory * (_SCRATCH_PASSES if in_scratch else _MEMORY_PASSES):
        spilled_rows = min(spilled_rows, rows_in_memory)
        host_bytes -= spilled_rows * sizes.row

    thread_bytes = max(min_bytes, sizes.subtree(_MIN_THREAD_ROWS))
    n_threads = min(max(host_bytes // thread_bytes, 1), sizes.host.n_parallel_trees)
    n_growers = n_threads if on_cpu else 1
    max_useful = max(sizes.subtree(spilled_rows), _UPPER_NODES_ALLOWANCE)
    budget = max(min(min(host_bytes, device_bytes) // n_growers, max_useful), min_bytes)
    # A CPU thread reads bins that were spilled to memory in place, which saves this many bytes a row.
    saved = 2 * context.params.row_stride * (spills_to_memory and on_cpu)
    max_rows = max(rows_in_memory, MIN_SUBTREE_ROWS) if saved else MAX_ROWS
    subtree_rows = bisect_right(range(1, max_rows + 1), budget, key=lambda n: sizes.subtree(n) - n * saved)

    node_bytes = _UPPER_NODE_BYTES + 8 * (context.dims.width + FEATURE_FIELDS * context.params.max_features)
    tree_bytes = (4 * n_entries // subtree_rows + 1) * node_bytes + 8 * count_blocks(context.sampler.n_rows)
    return StreamingBudget(
        batch_trees=min(max(max(host_bytes // 4, _UPPER_NODES_ALLOWANCE) // tree_bytes, 1), _MAX_BATCH_TREES),
        n_threads=n_threads,
        n_growers=n_growers,
        grower_bytes=budget,
        chunk_rows=min(budget // 4 // sizes.row, max(sizes.backend.chunk_bytes // sizes.row, SAMPLE_BLOCK)),
        sum_bytes=budget // 2,
        spill_chunk_rows=max(host_bytes // n_threads, min_bytes) // (3 * sizes.row + 24),
        spilled_rows=spilled_rows,
        spills_to_memory=spills_to_memory,
        subtree_rows=subtree_rows,
    )
