"""Divides a GPU's free memory among trees, large nodes and warps. None of this changes a tree."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cuda.device import Gpu
from gpuforest.backends.interface import GrowContext
from gpuforest_kernels._numba.gpu_arguments import address
from gpuforest_kernels.cuda.gathering import UNROLL
from gpuforest_kernels.cuda.intrinsics import BLOCK_WARPS, SHARED_BYTES
from gpuforest_kernels.cuda.large_state import STATE_FIELDS, NodeMemory
from gpuforest_kernels.cuda.subtrees import WarpGlobalMemory, WarpSharedMemory
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.cuts import MAX_BUCKETS, VALUE_BUCKETS
from gpuforest_kernels.shared.growing import TASK_FIELDS
from gpuforest_kernels.shared.workspace import FEATURE_BATCH

# One warp grows the whole subtree of a node with up to this many entries. Larger ones are split in chunks.
SMALL_ROWS = 1024
CHUNK_ROWS = 2048
# More warps than can be resident, given the registers that the subtree kernel takes.
_WARPS_PER_MULTIPROCESSOR = 24
# A record's offset is 32 bits.
_MAX_RECORDS = (1 << 32) - 1
_ALIGNMENT = 16


class Packed(NamedTuple):
    """The layout of arrays that lie end to end: their offsets in bytes, as pointers, and their total size."""

    offsets: Any
    n_bytes: int


def pack(sizes: Any) -> Packed:
    """Lay out the arrays that nested named tuples describe as (dtype, length), each aligned to 16 bytes."""
    end = 0

    def place(item: Any) -> Any:
        nonlocal end
        if hasattr(item, "_make"):
            return item._make(map(place, item))
        dtype, length = item
        start, end = end, end - (-np.dtype(dtype).itemsize * length // _ALIGNMENT) * _ALIGNMENT
        return address(dtype, start)

    offsets = place(sizes)
    return Packed(offsets, end)


class BatchPlan(NamedTuple):
    """How many trees, nodes and warps work at once, and the memory of each."""

    batch_trees: int
    tree_records: int  # the capacity of each tree's records, in words
    # For large nodes (see `large_state.Frontier`):
    frontier_nodes: int  # the most that are split together
    node: Packed  # a NodeMemory
    histogram_cells: int
    feature_batch: int  # the most features in a batch
    chunk_rows: int
    shared_cells: int
    cell_bytes: int
    # For small nodes (see `subtrees.Scratch`):
    small_rows: int
    n_warps: int
    warp_smem: Packed  # a WarpSharedMemory
    warp_gmem: Packed  # a WarpGlobalMemory

    @property
    def fits_shared_memory(self) -> bool:
        """True if a block's shared memory holds the `warp_smem` of all its warps."""
        return BLOCK_WARPS * self.warp_smem.n_bytes <= SHARED_BYTES

    def halved(self, n_trees: int) -> "BatchPlan":
        """Return a plan of half the size, for when a batch of `n_trees` ran out of memory."""
        frontier_nodes, n_warps = -(-self.frontier_nodes // 2), -(-self.n_warps // 2)
        return self._replace(batch_trees=n_trees // 2, frontier_nodes=frontier_nodes, n_warps=n_warps)

    def with_more_records(self) -> "BatchPlan":
        """Return a plan with four times the capacity for records, for when a batch ran out of them."""
        if self.tree_records == _MAX_RECORDS:
            raise MemoryError("A tree needs more than 32 GB of records. Limit its depth or its leaves.")
        tree_records = min(4 * self.tree_records, _MAX_RECORDS)
        batch_trees = min(self.batch_trees, _MAX_RECORDS // tree_records)
        return self._replace(tree_records=tree_records, batch_trees=batch_trees)


def _minimal_plan(context: GrowContext, n_entries: int, small_rows: int) -> BatchPlan:
    """Return the plan for one tree, one large node and one warp at a time."""
    params, dims = context.params, context.dims
    n_moments = params.criterion.n_moments()
    cell = np.dtype(np.int64 if n_moments or params.weights else np.int32)
    feature_batch = min(max(params.max_features, FEATURE_BATCH // 2), FEATURE_BATCH, params.mapper.n_features)
    histogram_cells = -(-dims.width * dims.max_buckets() // 4) * 4  # whole multiples of 16 bytes
    occupied = (np.uint16, MAX_BUCKETS)
    state = (np.int64, STATE_FIELDS + n_moments)
    by_class, histograms = (cell, dims.n_classes), (cell, feature_batch * histogram_cells)
    node = pack(NodeMemory(state, dims.smem(), dims.gmem(n_entries), by_class, occupied, histograms))
    cells, seen = (cell, dims.width * MAX_BUCKETS), (np.uint8, VALUE_BUCKETS)
    warp_smem = pack(WarpSharedMemory(dims.smem(), cells, occupied, (np.uint8, 1), seen))
    bins, row_stats = (np.uint16, FEATURE_BATCH * small_rows + UNROLL), (np.int64, n_moments * small_rows)
    stack = (np.int64, TASK_FIELDS * small_rows)
    warp_gmem = pack(WarpGlobalMemory(dims.gmem(small_rows), bins, row_stats, stack))
    # A guess: weighted and impure leaves have records. If it falls short, `with_more_records` raises it.
    tree_records = n_entries * max(3 if params.weights else 1, dims.record_words) + 1024
    return BatchPlan(
        batch_trees=1,
        tree_records=min(tree_records, _MAX_RECORDS),
        frontier_nodes=1,
        node=node,
        histogram_cells=histogram_cells,
        feature_batch=feature_batch,
        chunk_rows=CHUNK_ROWS,
        shared_cells=min(histogram_cells, SHARED_BYTES // BLOCK_WARPS // cell.itemsize),
        cell_bytes=cell.itemsize,
        small_rows=small_rows,
        n_warps=1,
        warp_smem=warp_smem,
        warp_gmem=warp_gmem,
    )


def _tree_bytes(context: GrowContext, plan: BatchPlan, n_entries: int) -> int:
    """Return the peak bytes that one tree of a batch takes, scratch memory aside."""
    splitting = 2 * plan.feature_batch + 8 * context.params.criterion.n_moments()  # bins and amounts
    assembling = 2 * (2 * 4 * NODE_WORDS + 8)  # two nodes, each as grown and as assembled, with its offset
    # Entries and records are each held twice.
    return n_entries * (16 + max(splitting, assembling)) + 16 * plan.tree_records


def min_bytes(context: GrowContext, n_entries: int) -> int:
    """Return the free bytes that `plan_memory` needs for one tree of `n_entries` in-bag rows."""
    plan = _minimal_plan(context, n_entries, SMALL_ROWS)
    scratch = plan.node.n_bytes + plan.warp_smem.n_bytes + plan.warp_gmem.n_bytes
    return _tree_bytes(context, plan, n_entries) * 4 // 3 + scratch


def plan_memory(gpu: Gpu, context: GrowContext, n_trees: int, small_rows: int = SMALL_ROWS) -> BatchPlan:
    """Plan even batches of `n_trees` trees.

    Trees may take 5/8 of the free memory, and the scratch memory of large nodes and of warps 1/8 each.
    """
    n_entries, free = context.max_entries, gpu.free_bytes()
    plan, free = _minimal_plan(context, n_entries, small_rows), min(free, context.memory_budget or free)
    n_fitting = free * 5 // 8 // _tree_bytes(context, plan, n_entries)
    max_trees = max(min(n_fitting, _MAX_RECORDS // plan.tree_records), 1)
    n_batches = -(-n_trees // max_trees)
    batch_trees = -(-n_trees // n_batches)
    warp_bytes = plan.warp_smem.n_bytes + plan.warp_gmem.n_bytes
    return plan._replace(
        batch_trees=batch_trees,
        frontier_nodes=max(min(free // 8 // plan.node.n_bytes, batch_trees * n_entries // small_rows), 1),
        n_warps=max(min(gpu.n_multiprocessors * _WARPS_PER_MULTIPROCESSOR, free // 8 // warp_bytes), 1),
    )
