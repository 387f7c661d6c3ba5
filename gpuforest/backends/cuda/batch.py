"""Grows one batch of trees: bootstrap, large nodes, small subtrees, and the canonical order."""

import cupy
import numpy as np

from gpuforest._core.types import Array, FastStats
from gpuforest.backends.cuda.device import Gpu, marked
from gpuforest.backends.cuda.memory import Plan
from gpuforest.backends.cuda.scheduler import Scheduler
from gpuforest.backends.cuda.transfer import upload
from gpuforest.backends.interface import Grafts, Work, moved, too_many_draws
from gpuforest.tree.forest import Forest
from gpuforest_kernels.cuda import bootstrap, subtrees
from gpuforest_kernels.cuda import upper_tree as top_kernels
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, BLOCK_WARPS
from gpuforest_kernels.cuda.upper_tree import (
    COUNTERS,
    N_COUNTS,
    N_SMALL,
    N_TOPS,
    RECORD_ROOM,
    RECORDS_USED,
    SIZE,
    TOO_MANY_DRAWS,
    TOP_FIELDS,
    Tops,
)
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.growing import Bags
from gpuforest_kernels.shared.params import Job
from gpuforest_kernels.shared.rng import Bagging, count_blocks


class OutOfRecords(Exception):
    """The batch has to be grown again, with more room."""


def count_block_draws(gpu: Gpu, bagging: Bagging, trees: range) -> Array:
    block_draws = cupy.zeros((len(trees), count_blocks(bagging.n_rows)), np.int64)
    n_runs = -(-bagging.n_draws // bootstrap.DRAWS_PER_BLOCK)
    n_blocks = gpu.blocks_for(len(trees) * n_runs * BLOCK_THREADS)
    bootstrap.count_block_draws(
        n_blocks, bagging, trees.start, len(trees), block_draws, shared_bytes=bootstrap.COUNTS_BYTES
    )
    return block_draws


def _new_tops(plan: Plan, n_roots: int, n_records: int) -> Tops:
    counts = np.zeros(N_COUNTS, np.int64)
    counts[RECORD_ROOM], counts[N_TOPS] = n_records, n_roots
    return Tops(
        fields=cupy.empty((n_roots, TOP_FIELDS), np.int64),
        large=cupy.empty(n_roots, np.int64),
        small=cupy.empty(n_roots, np.int64),
        small_rows=plan.small_rows,
        counts=cupy.asarray(counts),
        records=cupy.empty(n_records, np.int64),
    )


def _graft(gpu: Gpu, work: Work, plan: Plan, grafts: Grafts) -> tuple[Job, Bags, Tops]:
    n_entries, n_roots = len(grafts.entries), len(grafts.tasks)
    bags = Bags(cupy.empty(2 * n_entries, np.int64), n_entries, upload(grafts.tree_weights))
    bags.entries[:n_entries] = upload(grafts.entries)
    bags.entries[n_entries:] = bags.entries[:n_entries]
    tops = _new_tops(plan, n_roots, plan.tree_records)
    top_kernels.plant_tasks(gpu.blocks_for(n_roots), tops, upload(grafts.tasks), n_roots)
    return work.with_rows(moved(grafts.rows, upload)).job, bags, tops


def _plant(gpu: Gpu, work: Work, plan: Plan, trees: range) -> tuple[Job, Bags, Tops]:
    job, bagging, n_trees, bag_room = work.job, work.bagging, len(trees), work.most_entries
    bags = Bags(
        cupy.empty(2 * n_trees * bag_room, np.int64), n_trees * bag_room, cupy.zeros(n_trees, np.int64)
    )
    tops = _new_tops(plan, n_trees, n_trees * plan.tree_records)
    if job.weighs_classes:
        job = job._replace(weights=(cupy.zeros((n_trees, job.n_classes), np.int64),))
    block_draws, bag_sizes = count_block_draws(gpu, bagging, trees), cupy.zeros(n_trees, np.int64)
    bootstrap.fill_bags(
        gpu.blocks_for(block_draws.size * BLOCK_THREADS),
        *(job, bagging, trees.start, n_trees, block_draws),
        *(bags.entries, bag_room, bag_sizes, tops.counts[TOO_MANY_DRAWS:]),
        shared_bytes=bootstrap.COUNTS_BYTES,
    )
    if tops.counts[TOO_MANY_DRAWS]:
        raise too_many_draws(job)
    if job.weighs_classes:
        bootstrap.balance_classes(gpu.blocks_for(job.weights[0].size), job, job.weights[0].size)
    top_kernels.plant_roots(
        gpu.blocks_for(n_trees), tops, bagging.seed, trees.start, n_trees, bag_room, bag_sizes
    )
    return job, bags, tops


def _grow_subtrees(plan: Plan, job: Job, bags: Bags, tops: Tops) -> Array:
    grown = cupy.empty((2 * bags.half, NODE_WORDS), np.uint32)
    n_warps = max(min(plan.n_warps, int(tops.counts[N_SMALL])), 1)
    scratch = subtrees.Scratch(
        close=plan.close.offsets,
        close_bytes=plan.close.n_bytes,
        close_memory=() if plan.close_is_shared else (cupy.empty(n_warps * plan.close.n_bytes, np.uint8),),
        distant=plan.distant.offsets,
        distant_bytes=plan.distant.n_bytes,
        distant_memory=cupy.empty(n_warps * plan.distant.n_bytes, np.uint8),
        n_warps=n_warps,
    )
    shared_bytes = BLOCK_WARPS * plan.close.n_bytes if plan.close_is_shared else 0
    subtrees.grow_subtrees(
        -(-n_warps // BLOCK_WARPS), job, bags, tops, scratch, grown, shared_bytes=shared_bytes
    )
    return grown


def _number_nodes(
    gpu: Gpu, tops: Tops, steps: list[range], grown: Array, n_trees: int
) -> tuple[Array, Array]:
    for step in reversed(steps):
        top_kernels.measure_tops(gpu.blocks_for(len(step)), tops, step.start, step.stop)
    node_starts = cupy.concatenate([cupy.zeros(1, np.int64), tops.fields[:n_trees, SIZE]]).cumsum()
    nodes = cupy.empty((int(node_starts[-1]), NODE_WORDS), np.uint32)
    for step in steps:
        top_kernels.place_tops(gpu.blocks_for(len(step)), tops, step.start, step.stop, node_starts, nodes)
    top_kernels.place_subtrees(gpu.blocks_for_warps(len(tops.small)), tops, grown, node_starts, nodes)
    return nodes, node_starts


def _order_records(gpu: Gpu, nodes: Array, node_starts: Array, records: Array) -> tuple[Array, Array]:
    ordered = cupy.empty_like(records)
    if not len(records):
        return ordered, cupy.zeros_like(node_starts)
    n_blocks, offsets = gpu.blocks_for(len(nodes)), cupy.zeros(len(nodes) + 1, np.int64)
    top_kernels.measure_records(n_blocks, nodes, len(nodes), records, offsets[1:])
    offsets = offsets.cumsum()
    top_kernels.order_records(n_blocks, nodes, node_starts, len(node_starts) - 1, records, offsets, ordered)
    return ordered, offsets[node_starts]


def grow_batch(gpu: Gpu, work: Work, plan: Plan, trees: range | Grafts) -> tuple[Forest, FastStats]:
    """The forest's nodes and records are still on the GPU."""
    with marked("bootstrap"):
        job, bags, tops = (
            _plant(gpu, work, plan, trees) if isinstance(trees, range) else _graft(gpu, work, plan, trees)
        )
        n_trees = len(bags.tree_weights)
    with marked("large nodes"):
        scheduler = Scheduler(gpu, plan, job, bags, tops)
        scheduler.run()
        tops = scheduler.tops
    with marked("subtrees"):
        grown = _grow_subtrees(plan, job, bags, tops)
        counts = tops.counts.get()
    if counts[RECORDS_USED] > counts[RECORD_ROOM]:
        raise OutOfRecords
    with marked("assemble"):
        nodes, node_starts = _number_nodes(gpu, tops, scheduler.steps, grown, n_trees)
        del grown, bags
        records, record_starts = _order_records(gpu, nodes, node_starts, tops.records[: counts[RECORDS_USED]])
        forest = Forest(nodes, records, node_starts.get(), record_starts.get(), work.n_classes)
    return forest, FastStats(*counts[COUNTERS:].tolist())
