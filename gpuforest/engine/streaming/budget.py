"""Divides memory among the steps of a streamed fit. They take turns, so each may have most of it."""

from bisect import bisect_right
from typing import NamedTuple

from gpuforest.engine.memory_estimates import FEWEST_SUBTREE_ROWS, Sizes
from gpuforest_kernels.layout import MAX_ROWS
from gpuforest_kernels.shared.rng import BAG_BLOCK, count_blocks
from gpuforest_kernels.shared.streaming import FEATURE_FIELDS

_BATCH_TREES = 64
# The rows of a few trees are set aside together, while they take no more than this.
_SPILL_BYTES, _SPILL_TREES = 256 << 20, 16
# This many passes for each tree, over a table in memory or in scratch, cost less than writing its rows out.
_MEMORY_PASSES, _SCRATCH_PASSES = 8, 3
# A thread is not worth having for smaller subtrees.
_FEWEST_THREAD_ROWS = 4096
# What Python takes to remember a top node, besides its arrays; and what all may take, whatever the limit.
_TOP_BYTES, _TOPS_ALLOWANCE = 2048, 32 << 20


class Shares(NamedTuple):
    batch_trees: int  # that share passes
    n_threads: int  # on the host
    n_growers: int  # those threads, or 1 for a GPU
    grower_bytes: int
    stretch_rows: int
    sum_bytes: int  # for the nodes of one pass
    dealt_rows: int  # by one thread at a time
    spilled_rows: int  # set aside together; in a scratch file, a whole tree's even if they are more
    spills_to_memory: bool
    subtree_rows: int


def divide(sizes: Sizes, in_scratch: bool, host_room: int, device_room: int) -> Shares:
    work, least, n_entries = sizes.outline, sizes.least_to_stream(), sizes.outline.likely_entries
    spilled_rows = max(n_entries, min(_SPILL_BYTES // sizes.row, _SPILL_TREES * n_entries))
    rows_in_memory = min(host_room * 2 // 3, host_room - least) // sizes.row
    if spills_to_memory := n_entries <= rows_in_memory * (_SCRATCH_PASSES if in_scratch else _MEMORY_PASSES):
        spilled_rows = min(spilled_rows, rows_in_memory)
        host_room -= spilled_rows * sizes.row

    n_threads = min(max(host_room // max(least, sizes.subtree(_FEWEST_THREAD_ROWS)), 1), sizes.host.n_growers)
    n_growers = n_threads if sizes.backend.gpu is None else 1
    useful = max(sizes.subtree(spilled_rows), _TOPS_ALLOWANCE)
    room = max(min(min(host_room, device_room) // n_growers, useful), least)
    # A CPU thread grows its subtree on the rows where they were set aside, if that is in memory.
    borrowed = 2 * work.job.row_stride * (spills_to_memory and sizes.backend.gpu is None)
    most_rows = max(rows_in_memory, FEWEST_SUBTREE_ROWS) if borrowed else MAX_ROWS
    subtree_rows = bisect_right(range(1, most_rows + 1), room, key=lambda n: sizes.subtree(n) - n * borrowed)

    top_bytes = _TOP_BYTES + 8 * (work.extent.width + FEATURE_FIELDS * work.job.max_features)
    tree_bytes = (4 * n_entries // subtree_rows + 1) * top_bytes + 8 * count_blocks(work.bagging.n_rows)
    wanted_rows = max(sizes.backend.stretch_bytes // sizes.row, BAG_BLOCK)
    return Shares(
        batch_trees=min(max(max(host_room // 4, _TOPS_ALLOWANCE) // tree_bytes, 1), _BATCH_TREES),
        n_threads=n_threads,
        n_growers=n_growers,
        grower_bytes=room,
        stretch_rows=min(room // 4 // sizes.row, wanted_rows),
        sum_bytes=room // 2,
        dealt_rows=max(host_room // n_threads, least) // (3 * sizes.row + 24),
        spilled_rows=spilled_rows,
        spills_to_memory=spills_to_memory,
        subtree_rows=subtree_rows,
    )
