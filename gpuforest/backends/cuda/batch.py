"""Grows one batch of trees: bootstrap, large nodes, small subtrees, and the canonical order."""

import cupy
import numpy as np

from gpuforest._core.types import Array, FastStats
from gpuforest.backends.cuda.device import Gpu, nvtx_range
from gpuforest.backends.cuda.memory import BatchPlan
from gpuforest.backends.cuda.scheduler import Scheduler
from gpuforest.backends.cuda.transfer import upload
from gpuforest.backends.interface import GrowContext, SubtreeBatch, map_arrays, too_many_draws
from gpuforest.tree.forest import Forest
from gpuforest_kernels.cuda import bootstrap, subtrees
from gpuforest_kernels.cuda import upper_tree as upper_tree
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, BLOCK_WARPS
from gpuforest_kernels.cuda.upper_tree import (
    COUNTERS,
    N_COUNTS,
    N_SMALL,
    N_UPPER,
    RECORD_CAPACITY,
    RECORDS_USED,
    SIZE,
    TOO_MANY_DRAWS,
    UPPER_FIELDS,
    UpperNodes,
)
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.growing import EntryBuffers
from gpuforest_kernels.shared.params import KernelParams
from gpuforest_kernels.shared.rng import BootstrapSampler, count_blocks


class OutOfRecords(Exception):
    """The batch has to be grown again, with more room."""


def count_block_draws(gpu: Gpu, sampler: BootstrapSampler, trees: range) -> Array:
    block_draws = cupy.zeros((len(trees), count_blocks(sampler.n_rows)), np.int64)
    n_runs = -(-sampler.n_draws // bootstrap.DRAWS_PER_BLOCK)
    n_blocks = gpu.blocks_for(len(trees) * n_runs * BLOCK_THREADS)
    bootstrap.count_block_draws(
        n_blocks, sampler, trees.start, len(trees), block_draws, shared_bytes=bootstrap.COUNTS_BYTES
    )
    return block_draws


def _new_upper_nodes(plan: BatchPlan, n_roots: int, n_records: int) -> UpperNodes:
    counts = np.zeros(N_COUNTS, np.int64)
    counts[RECORD_CAPACITY], counts[N_UPPER] = n_records, n_roots
    return UpperNodes(
        fields=cupy.empty((n_roots, UPPER_FIELDS), np.int64),
        large=cupy.empty(n_roots, np.int64),
        small=cupy.empty(n_roots, np.int64),
        small_rows=plan.small_rows,
        counts=cupy.asarray(counts),
        records=cupy.empty(n_records, np.int64),
    )


def _graft(
    gpu: Gpu, context: GrowContext, plan: BatchPlan, subtree_batch: SubtreeBatch
) -> tuple[KernelParams, EntryBuffers, UpperNodes]:
    n_entries, n_roots = len(subtree_batch.entries), len(subtree_batch.tasks)
    buffers = EntryBuffers(cupy.empty(2 * n_entries, np.int64), n_entries, upload(subtree_batch.tree_weights))
    buffers.entries[:n_entries] = upload(subtree_batch.entries)
    buffers.entries[n_entries:] = buffers.entries[:n_entries]
    upper_nodes = _new_upper_nodes(plan, n_roots, plan.tree_records)
    upper_tree.plant_tasks(gpu.blocks_for(n_roots), upper_nodes, upload(subtree_batch.tasks), n_roots)
    return context.with_rows(map_arrays(subtree_batch.rows, upload)).params, buffers, upper_nodes


def _plant(
    gpu: Gpu, context: GrowContext, plan: BatchPlan, trees: range
) -> tuple[KernelParams, EntryBuffers, UpperNodes]:
    params, sampler, n_trees, sample_capacity = (
        context.params,
        context.sampler,
        len(trees),
        context.max_entries,
    )
    buffers = EntryBuffers(
        cupy.empty(2 * n_trees * sample_capacity, np.int64),
        n_trees * sample_capacity,
        cupy.zeros(n_trees, np.int64),
    )
    upper_nodes = _new_upper_nodes(plan, n_trees, n_trees * plan.tree_records)
    if params.weighs_classes:
        params = params._replace(weights=(cupy.zeros((n_trees, params.n_classes), np.int64),))
    block_draws, sample_sizes = count_block_draws(gpu, sampler, trees), cupy.zeros(n_trees, np.int64)
    bootstrap.draw_samples(
        gpu.blocks_for(block_draws.size * BLOCK_THREADS),
        *(params, sampler, trees.start, n_trees, block_draws),
        *(buffers.entries, sample_capacity, sample_sizes, upper_nodes.counts[TOO_MANY_DRAWS:]),
        shared_bytes=bootstrap.COUNTS_BYTES,
    )
    if upper_nodes.counts[TOO_MANY_DRAWS]:
        raise too_many_draws(params)
    if params.weighs_classes:
        bootstrap.balance_classes(gpu.blocks_for(params.weights[0].size), params, params.weights[0].size)
    upper_tree.plant_roots(
        gpu.blocks_for(n_trees),
        upper_nodes,
        sampler.seed,
        trees.start,
        n_trees,
        sample_capacity,
        sample_sizes,
    )
    return params, buffers, upper_nodes


def _grow_subtrees(
    plan: BatchPlan, params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes
) -> Array:
    grown = cupy.empty((2 * buffers.half, NODE_WORDS), np.uint32)
    n_warps = max(min(plan.n_warps, int(upper_nodes.counts[N_SMALL])), 1)
    scratch = subtrees.Scratch(
        warp_smem=plan.warp_smem.offsets,
        smem_bytes=plan.warp_smem.n_bytes,
        smem_fallback=()
        if plan.fits_shared_memory
        else (cupy.empty(n_warps * plan.warp_smem.n_bytes, np.uint8),),
        warp_gmem=plan.warp_gmem.offsets,
        gmem_bytes=plan.warp_gmem.n_bytes,
        gmem_buffer=cupy.empty(n_warps * plan.warp_gmem.n_bytes, np.uint8),
        n_warps=n_warps,
    )
    shared_bytes = BLOCK_WARPS * plan.warp_smem.n_bytes if plan.fits_shared_memory else 0
    subtrees.grow_subtrees(
        -(-n_warps // BLOCK_WARPS), params, buffers, upper_nodes, scratch, grown, shared_bytes=shared_bytes
    )
    return grown


def _number_nodes(
    gpu: Gpu, upper_nodes: UpperNodes, steps: list[range], grown: Array, n_trees: int
) -> tuple[Array, Array]:
    for step in reversed(steps):
        upper_tree.measure_upper_nodes(gpu.blocks_for(len(step)), upper_nodes, step.start, step.stop)
    node_starts = cupy.concatenate([cupy.zeros(1, np.int64), upper_nodes.fields[:n_trees, SIZE]]).cumsum()
    nodes = cupy.empty((int(node_starts[-1]), NODE_WORDS), np.uint32)
    for step in steps:
        upper_tree.place_upper_nodes(
            gpu.blocks_for(len(step)), upper_nodes, step.start, step.stop, node_starts, nodes
        )
    upper_tree.place_subtrees(
        gpu.blocks_for_warps(len(upper_nodes.small)), upper_nodes, grown, node_starts, nodes
    )
    return nodes, node_starts


def _order_records(gpu: Gpu, nodes: Array, node_starts: Array, records: Array) -> tuple[Array, Array]:
    ordered = cupy.empty_like(records)
    if not len(records):
        return ordered, cupy.zeros_like(node_starts)
    n_blocks, offsets = gpu.blocks_for(len(nodes)), cupy.zeros(len(nodes) + 1, np.int64)
    upper_tree.measure_records(n_blocks, nodes, len(nodes), records, offsets[1:])
    offsets = offsets.cumsum()
    upper_tree.order_records(n_blocks, nodes, node_starts, len(node_starts) - 1, records, offsets, ordered)
    return ordered, offsets[node_starts]


def grow_batch(
    gpu: Gpu, context: GrowContext, plan: BatchPlan, trees: range | SubtreeBatch
) -> tuple[Forest, FastStats]:
    """The forest's nodes and records are still on the GPU."""
    with nvtx_range("bootstrap"):
        params, buffers, upper_nodes = (
            _plant(gpu, context, plan, trees)
            if isinstance(trees, range)
            else _graft(gpu, context, plan, trees)
        )
        n_trees = len(buffers.tree_weights)
    with nvtx_range("large nodes"):
        scheduler = Scheduler(gpu, plan, params, buffers, upper_nodes)
        scheduler.run()
        upper_nodes = scheduler.upper_nodes
    with nvtx_range("subtrees"):
        grown = _grow_subtrees(plan, params, buffers, upper_nodes)
        counts = upper_nodes.counts.get()
    if counts[RECORDS_USED] > counts[RECORD_CAPACITY]:
        raise OutOfRecords
    with nvtx_range("assemble"):
        nodes, node_starts = _number_nodes(gpu, upper_nodes, scheduler.steps, grown, n_trees)
        del grown, buffers
        records, record_starts = _order_records(
            gpu, nodes, node_starts, upper_nodes.records[: counts[RECORDS_USED]]
        )
        forest = Forest(nodes, records, node_starts.get(), record_starts.get(), context.n_classes)
    return forest, FastStats(*counts[COUNTERS:].tolist())
