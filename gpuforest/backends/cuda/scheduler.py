"""Launches the kernels that split a batch's large nodes, breadth first and across all its trees at once.

The host reads a few counters after each feature batch, round of FAST and frontier, and nothing about any one
node.
"""

import cupy
import numpy as np

from gpuforest.backends.cuda.device import Gpu, nvtx_range
from gpuforest.backends.cuda.memory import BatchPlan
from gpuforest_kernels._numba.gpu_arguments import addresses
from gpuforest_kernels.cuda import large_nodes
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, BLOCK_WARPS, SHARED_BYTES
from gpuforest_kernels.cuda.large_state import Frontier
from gpuforest_kernels.cuda.upper_tree import N_BUSY, N_CHUNKS, N_LARGE, N_UPPER, UpperNodes
from gpuforest_kernels.shared.growing import EntryBuffers
from gpuforest_kernels.shared.params import KernelParams


def _with_capacity(upper: UpperNodes, n_nodes: int) -> UpperNodes:
    """Return `upper` if it can hold `n_nodes`, or else a copy that can hold twice as many."""
    if n_nodes <= len(upper.fields):
        return upper

    def longer(array: cupy.ndarray) -> cupy.ndarray:
        result = cupy.empty((2 * n_nodes, *array.shape[1:]), array.dtype)
        result[: len(array)] = array
        return result

    return upper._replace(fields=longer(upper.fields), large=longer(upper.large), small=longer(upper.small))


def split_large_nodes(
    gpu: Gpu, plan: BatchPlan, params: KernelParams, buffers: EntryBuffers, upper: UpperNodes
) -> tuple[UpperNodes, list[range]]:
    """Split the nodes queued in `upper.large`, and their large children, until only small nodes remain.

    Return the enlarged table, and the frontiers in the order of splitting, as ranges of `upper.large`.
    """
    counts, n_entries = upper.counts.get(), buffers.half
    if not counts[N_LARGE]:
        return upper, []
    frontier = Frontier(
        buffers=buffers,
        upper=upper,
        first=0,
        n_nodes=0,
        layout=plan.node.offsets,
        node_bytes=plan.node.n_bytes,
        memory=cupy.empty(plan.frontier_nodes * plan.node.n_bytes, np.uint8),
        histogram_cells=plan.histogram_cells,
        max_batch_size=plan.feature_batch,
        chunk_rows=plan.chunk_rows,
        chunks=cupy.empty(n_entries // plan.chunk_rows + plan.frontier_nodes, np.int64),
        bins=cupy.empty(n_entries * plan.feature_batch, np.uint16),
        row_stats=cupy.empty(n_entries * params.criterion.n_moments(), np.int64),
        shared_cells=plan.shared_cells,
        shared_bytes=plan.shared_cells * plan.cell_bytes,
    )
    # A tuple of addresses is packed once for all its launches, which a tuple of arrays is not.
    params, first, ranges = addresses(params), 0, []
    while n_nodes := min(int(counts[N_LARGE]) - first, plan.frontier_nodes):
        upper = _with_capacity(upper, int(counts[N_UPPER]) + 2 * n_nodes)
        frontier = frontier._replace(upper=upper, first=first, n_nodes=n_nodes)
        _split_frontier(gpu, params, addresses(frontier), upper.counts, counts[N_BUSY])
        ranges.append(range(first, first + n_nodes))
        first, counts = first + n_nodes, upper.counts.get()
    return upper, ranges


def _split_frontier(
    gpu: Gpu, params: KernelParams, frontier: Frontier, counts: cupy.ndarray, n_busy: int
) -> None:
    """Split each node of the frontier once. `n_busy` is the value that `counts[N_BUSY]` has at the start."""

    def any_busy() -> bool:
        """True if the last kernel left a node with more to do."""
        nonlocal n_busy
        before, n_busy = n_busy, counts.get()[N_BUSY]
        return n_busy > before

    max_chunks = frontier.buffers.half // frontier.chunk_rows + frontier.n_nodes
    by_node, by_chunk = gpu.blocks_for_warps(frontier.n_nodes), gpu.blocks_for_warps(max_chunks)
    with nvtx_range("node statistics"):
        counts[N_CHUNKS] = 0
        large_nodes.init_nodes(by_node, params, frontier)
        large_nodes.sum_chunks(by_chunk, params, frontier, shared_bytes=BLOCK_WARPS * frontier.shared_bytes)
        if params.criterion.n_moments():
            large_nodes.quantize_moments(by_chunk, params, frontier)
        large_nodes.finish_stats(by_node, params, frontier)
    with nvtx_range("histograms"):
        n_warps = min(params.max_features, frontier.max_batch_size, SHARED_BYTES // frontier.shared_bytes)
        n_blocks, shared_bytes = gpu.blocks_for(max_chunks * BLOCK_THREADS), n_warps * frontier.shared_bytes
        while any_busy():
            large_nodes.gather_chunks(by_chunk, params, frontier)
            large_nodes.select_features(by_node, params, frontier)
            large_nodes.fill_histograms(
                n_blocks, params, frontier, n_warps=n_warps, shared_bytes=shared_bytes
            )
            large_nodes.scan_histograms(by_node, params, frontier)
    with nvtx_range("FAST"):
        searching = bool(params.mapper.n_levels)
        while searching:
            large_nodes.search_round(by_node, params, frontier)
            searching = any_busy()
    with nvtx_range("partition"):
        large_nodes.choose_splits(by_node, params, frontier)
        large_nodes.partition_chunks(by_chunk, params, frontier)
        large_nodes.finish_nodes(by_node, params, frontier)
