"""Grows one batch of trees on a GPU: draws the samples, splits large nodes, grows subtrees, and assembles."""

import cupy
import numpy as np

from gpuforest._core.types import Array, FastStats
from gpuforest.backends.cuda.device import Gpu, nvtx_range
from gpuforest.backends.cuda.memory import BatchPlan
from gpuforest.backends.cuda.scheduler import split_large_nodes
from gpuforest.backends.cuda.transfer import upload
from gpuforest.backends.interface import GrowContext, GrownTrees, SubtreeBatch, map_arrays, too_many_draws
from gpuforest.tree.forest import Forest
from gpuforest_kernels.cuda import bootstrap, subtrees, upper_tree
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, BLOCK_WARPS
from gpuforest_kernels.cuda.upper_tree import RECORD_CAPACITY, RECORDS_USED, TOO_MANY_DRAWS, UpperNodes
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.growing import EntryBuffers
from gpuforest_kernels.shared.params import KernelParams
from gpuforest_kernels.shared.rng import BootstrapSampler, count_blocks

# A batch whose roots are queued.
_Started = tuple[KernelParams, EntryBuffers, UpperNodes]


class OutOfRecords(Exception):
    """The batch's records did not fit, so it must be grown again with `BatchPlan.with_more_records`."""


def count_block_draws(gpu: Gpu, sampler: BootstrapSampler, trees: range) -> Array:
    """Return how many of each tree's draws fall in each sample block, shaped (trees, sample blocks)."""
    block_draws = cupy.zeros((len(trees), count_blocks(sampler.n_rows)), np.int64)
    n_runs = -(-sampler.n_draws // bootstrap.DRAWS_PER_BLOCK)
    n_blocks = gpu.blocks_for(len(trees) * n_runs * BLOCK_THREADS)
    bootstrap.count_block_draws(
        n_blocks, sampler, trees.start, len(trees), block_draws, shared_bytes=bootstrap.COUNTS_BYTES
    )
    return block_draws


def _new_upper_nodes(plan: BatchPlan, n_roots: int, n_records: int) -> UpperNodes:
    counts = np.zeros(upper_tree.N_COUNTS, np.int64)
    counts[RECORD_CAPACITY], counts[upper_tree.N_UPPER] = n_records, n_roots
    return UpperNodes(
        fields=cupy.empty((n_roots, upper_tree.UPPER_FIELDS), np.int64),
        large=cupy.empty(n_roots, np.int64),
        small=cupy.empty(n_roots, np.int64),
        small_rows=plan.small_rows,
        counts=cupy.asarray(counts),
        records=cupy.empty(n_records, np.int64),
    )


def _start_subtrees(gpu: Gpu, context: GrowContext, plan: BatchPlan, batch: SubtreeBatch) -> _Started:
    """Upload the rows of out-of-core subtrees, and queue each subtree as if it were a tree."""
    n_entries, n_roots = len(batch.entries), len(batch.tasks)
    buffers = EntryBuffers(cupy.empty(2 * n_entries, np.int64), n_entries, upload(batch.tree_weights))
    # A node reads the half that its depth's parity picks, and these roots may have any depth.
    buffers.entries[:n_entries] = upload(batch.entries)
    buffers.entries[n_entries:] = buffers.entries[:n_entries]
    upper = _new_upper_nodes(plan, n_roots, plan.tree_records)
    upper_tree.enqueue_tasks(gpu.blocks_for(n_roots), upper, upload(batch.tasks), n_roots)
    return context.with_rows(map_arrays(batch.rows, upload)).params, buffers, upper


def _start_trees(gpu: Gpu, context: GrowContext, plan: BatchPlan, trees: range) -> _Started:
    """Draw the trees' bootstrap samples, and queue their roots."""
    params, sampler, n_trees, capacity = context.params, context.sampler, len(trees), context.max_entries
    n_entries = n_trees * capacity
    buffers = EntryBuffers(cupy.empty(2 * n_entries, np.int64), n_entries, cupy.zeros(n_trees, np.int64))
    upper = _new_upper_nodes(plan, n_trees, n_trees * plan.tree_records)
    if params.weighs_classes:
        params = params._replace(weights=(cupy.zeros((n_trees, params.n_classes), np.int64),))
    block_draws, sizes = count_block_draws(gpu, sampler, trees), cupy.zeros(n_trees, np.int64)
    bootstrap.draw_samples(
        gpu.blocks_for(block_draws.size * BLOCK_THREADS),
        *(params, sampler, trees.start, n_trees, block_draws),
        *(buffers.entries, capacity, sizes, upper.counts[TOO_MANY_DRAWS:]),
        shared_bytes=bootstrap.COUNTS_BYTES,
    )
    if upper.counts[TOO_MANY_DRAWS]:
        raise too_many_draws(params)
    if params.weighs_classes:
        bootstrap.balance_classes(gpu.blocks_for(params.weights[0].size), params, params.weights[0].size)
    n_blocks = gpu.blocks_for(n_trees)
    upper_tree.enqueue_roots(n_blocks, upper, sampler.seed, trees.start, n_trees, capacity, sizes)
    return params, buffers, upper


def _grow_subtrees(plan: BatchPlan, params: KernelParams, buffers: EntryBuffers, upper: UpperNodes) -> Array:
    """Grow the subtree of every small node, and return the array that `subtrees.grow_subtrees` writes."""
    grown = cupy.empty((2 * buffers.half, NODE_WORDS), np.uint32)
    n_warps = max(min(plan.n_warps, int(upper.counts[upper_tree.N_SMALL])), 1)
    smem, gmem = plan.warp_smem, plan.warp_gmem
    fallback = () if plan.fits_shared_memory else (cupy.empty(n_warps * smem.n_bytes, np.uint8),)
    scratch = subtrees.Scratch(*smem, fallback, *gmem, cupy.empty(n_warps * gmem.n_bytes, np.uint8), n_warps)
    n_blocks, shared_bytes = -(-n_warps // BLOCK_WARPS), 0 if fallback else BLOCK_WARPS * smem.n_bytes
    subtrees.grow_subtrees(n_blocks, params, buffers, upper, scratch, grown, shared_bytes=shared_bytes)
    return grown


def _assemble_nodes(
    gpu: Gpu, upper: UpperNodes, frontiers: list[range], grown: Array, n_trees: int
) -> tuple[Array, Array]:
    """Return all the batch's nodes in the order that the CPU writes them, and where each tree starts."""
    for run in reversed(frontiers):
        upper_tree.measure_upper_nodes(gpu.blocks_for(len(run)), upper, run.start, run.stop)
    starts = cupy.concatenate([cupy.zeros(1, np.int64), upper.fields[:n_trees, upper_tree.SIZE]]).cumsum()
    nodes = cupy.empty((int(starts[-1]), NODE_WORDS), np.uint32)
    for run in frontiers:
        upper_tree.write_upper_nodes(gpu.blocks_for(len(run)), upper, run.start, run.stop, starts, nodes)
    upper_tree.write_subtrees(gpu.blocks_for_warps(len(upper.small)), upper, grown, starts, nodes)
    return nodes, starts


def _order_records(gpu: Gpu, nodes: Array, node_starts: Array, records: Array) -> tuple[Array, Array]:
    """Return the records in the order of their nodes, and where each tree's start. Updates `nodes`."""
    ordered = cupy.empty_like(records)
    if not len(records):
        return ordered, cupy.zeros_like(node_starts)
    n_blocks, offsets = gpu.blocks_for(len(nodes)), cupy.zeros(len(nodes) + 1, np.int64)
    upper_tree.measure_records(n_blocks, nodes, len(nodes), records, offsets[1:])
    offsets = offsets.cumsum()
    upper_tree.order_records(n_blocks, nodes, node_starts, len(node_starts) - 1, records, offsets, ordered)
    return ordered, offsets[node_starts]


def grow_batch(gpu: Gpu, context: GrowContext, plan: BatchPlan, trees: range | SubtreeBatch) -> GrownTrees:
    """Grow the trees with these numbers, or out-of-core subtrees. The nodes and records stay on the GPU."""
    with nvtx_range("bootstrap"):
        if isinstance(trees, range):
            params, buffers, upper = _start_trees(gpu, context, plan, trees)
        else:
            params, buffers, upper = _start_subtrees(gpu, context, plan, trees)
    with nvtx_range("large nodes"):
        upper, frontiers = split_large_nodes(gpu, plan, params, buffers, upper)
    with nvtx_range("subtrees"):
        grown = _grow_subtrees(plan, params, buffers, upper)
        counts = upper.counts.get()
    if counts[RECORDS_USED] > counts[RECORD_CAPACITY]:
        raise OutOfRecords
    with nvtx_range("assemble"):
        nodes, node_starts = _assemble_nodes(gpu, upper, frontiers, grown, len(buffers.tree_weights))
        del grown, buffers
        records, record_starts = _order_records(
            gpu, nodes, node_starts, upper.records[: counts[RECORDS_USED]]
        )
        forest = Forest(nodes, records, node_starts.get(), record_starts.get(), context.n_classes)
    return forest, FastStats(*counts[upper_tree.COUNTERS :].tolist())
