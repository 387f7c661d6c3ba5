"""Divides a GPU's free memory among trees, large nodes and warps. None of this changes a tree."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cuda.device import Gpu
from gpuforest.backends.interface import GrowContext
from gpuforest_kernels.cuda.gathering import UNROLL
from gpuforest_kernels.cuda.intrinsics import BLOCK_WARPS, SHARED_BYTES, address
from gpuforest_kernels.cuda.large_state import STATE_FIELDS, NodeMemory
from gpuforest_kernels.cuda.subtrees import WarpGlobalMemory, WarpSharedMemory
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.cuts import MAX_BUCKETS, VALUE_BUCKETS
from gpuforest_kernels.shared.growing import TASK_FIELDS
from gpuforest_kernels.shared.workspace import FEATURE_BATCH

SMALL_ROWS = 1024
CHUNK_ROWS = 2048
# More than fit at once, given the registers that the subtree kernel takes.
_WARPS_PER_MULTIPROCESSOR = 24
# A record's offset is 32 bits.
_MAX_RECORDS = (1 << 32) - 1
_ALIGNMENT = 16


class Packed(NamedTuple):
    """Arrays that lie end to end."""

    offsets: Any
    n_bytes: int


def pack(sizes: Any) -> Packed:
    """Replaces each (dtype, length) in nested named tuples by its offset."""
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
    batch_trees: int
    tree_records: int  # words of room for each tree
    # Large nodes:
    step_nodes: int
    node: Packed
    histogram_cells: int
    feature_batch: int
    chunk_rows: int
    shared_cells: int
    cell_bytes: int
    # Small ones:
    small_rows: int
    n_warps: int
    warp_smem: Packed
    warp_gmem: Packed

    @property
    def fits_shared_memory(self) -> bool:
        return BLOCK_WARPS * self.warp_smem.n_bytes <= SHARED_BYTES

    def halved(self, n_trees: int) -> "BatchPlan":
        """After a batch of `n_trees` ran out of memory."""
        return self._replace(
            batch_trees=n_trees // 2, step_nodes=-(-self.step_nodes // 2), n_warps=-(-self.n_warps // 2)
        )

    def with_more_records(self) -> "BatchPlan":
        if self.tree_records == _MAX_RECORDS:
            raise MemoryError("A tree needs more than 32 GB of records. Limit its depth or its leaves.")
        tree_records = min(4 * self.tree_records, _MAX_RECORDS)
        return self._replace(
            tree_records=tree_records, batch_trees=min(self.batch_trees, _MAX_RECORDS // tree_records)
        )


def _layouts(context: GrowContext, n_entries: int, small_rows: int) -> BatchPlan:
    """The least that will do: one tree, one large node and one warp at a time."""
    params, dims = context.params, context.dims
    n_moments = params.criterion.n_moments()
    cell = np.dtype(np.int64 if n_moments or params.weights else np.int32)
    feature_batch = min(max(params.max_features, FEATURE_BATCH // 2), FEATURE_BATCH, params.mapper.n_features)
    histogram_cells = -(-dims.width * dims.max_buckets() // 4) * 4  # whole multiples of 16 bytes
    occupied = (np.uint16, MAX_BUCKETS)
    state = (np.int64, STATE_FIELDS + n_moments)
    by_class, histograms = (cell, dims.n_classes), (cell, feature_batch * histogram_cells)
    node = pack(NodeMemory(state, dims.smem(), dims.gmem(n_entries), by_class, occupied, histograms))
    warp_smem = pack(
        WarpSharedMemory(
            dims.smem(),
            (cell, dims.width * MAX_BUCKETS),
            occupied,
            (np.uint8, 1),
            (np.uint8, VALUE_BUCKETS),
        )
    )
    bins, amounts = (np.uint16, FEATURE_BATCH * small_rows + UNROLL), (np.int64, n_moments * small_rows)
    warp_gmem = pack(
        WarpGlobalMemory(dims.gmem(small_rows), bins, amounts, (np.int64, TASK_FIELDS * small_rows))
    )

    # A leaf that is weighted, or cut short, has a record. Where that guess falls short, it grows.
    tree_records = n_entries * max(3 if params.weights else 1, dims.record_words) + 1024
    return BatchPlan(
        batch_trees=1,
        tree_records=min(tree_records, _MAX_RECORDS),
        step_nodes=1,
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
    # Entries twice over; then either ranks and amounts, or nodes as grown and as placed, with their offsets.
    entry_bytes = 16 + max(
        2 * plan.feature_batch + 8 * context.params.criterion.n_moments(), 2 * (2 * 4 * NODE_WORDS + 8)
    )
    return n_entries * entry_bytes + 16 * plan.tree_records


def min_bytes(context: GrowContext, n_entries: int) -> int:
    """With this much free, `plan_memory` has room for a tree."""
    plan = _layouts(context, n_entries, SMALL_ROWS)
    scratch = plan.node.n_bytes + plan.warp_smem.n_bytes + plan.warp_gmem.n_bytes
    return _tree_bytes(context, plan, n_entries) * 4 // 3 + scratch


def plan_memory(gpu: Gpu, context: GrowContext, n_trees: int, small_rows: int = SMALL_ROWS) -> BatchPlan:
    n_entries, free = context.max_entries, gpu.free_bytes()
    plan, free = _layouts(context, n_entries, small_rows), min(free, context.memory_budget or free)
    max_trees = max(
        min(free * 5 // 8 // _tree_bytes(context, plan, n_entries), _MAX_RECORDS // plan.tree_records), 1
    )
    n_batches = -(-n_trees // max_trees)
    batch_trees = -(-n_trees // n_batches)
    warp_bytes = plan.warp_smem.n_bytes + plan.warp_gmem.n_bytes
    return plan._replace(
        batch_trees=batch_trees,
        step_nodes=max(min(free // 8 // plan.node.n_bytes, batch_trees * n_entries // small_rows), 1),
        n_warps=max(min(gpu.n_multiprocessors * _WARPS_PER_MULTIPROCESSOR, free // 8 // warp_bytes), 1),
    )
