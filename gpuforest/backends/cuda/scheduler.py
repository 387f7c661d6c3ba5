"""Splits a batch's large nodes, a level at a time, and runs FAST across all its trees in rounds.

The host reads a few counters after each wave, round and step, and nothing about any one node.
"""

import cupy
import numpy as np

from gpuforest.backends.cuda.device import Gpu, nvtx_range
from gpuforest.backends.cuda.memory import BatchPlan
from gpuforest_kernels.cuda import large_nodes
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, BLOCK_WARPS, SHARED_BYTES, addresses
from gpuforest_kernels.cuda.large_state import Step
from gpuforest_kernels.cuda.upper_tree import N_BUSY, N_CHUNKS, N_LARGE, N_UPPER, UpperNodes
from gpuforest_kernels.shared.growing import EntryBuffers
from gpuforest_kernels.shared.params import KernelParams


def _with_capacity(upper_nodes: UpperNodes, n_upper_nodes: int) -> UpperNodes:
    if n_upper_nodes <= len(upper_nodes.fields):
        return upper_nodes

    def longer(array: cupy.ndarray) -> cupy.ndarray:
        result = cupy.empty((2 * n_upper_nodes, *array.shape[1:]), array.dtype)
        result[: len(array)] = array
        return result

    return upper_nodes._replace(
        fields=longer(upper_nodes.fields), large=longer(upper_nodes.large), small=longer(upper_nodes.small)
    )


class Scheduler:
    def __init__(
        self, gpu: Gpu, plan: BatchPlan, params: KernelParams, buffers: EntryBuffers, upper_nodes: UpperNodes
    ) -> None:
        self.upper_nodes = upper_nodes
        self.steps: list[range] = []  # stretches of the queue of large nodes
        self._gpu, self._plan, self._n_entries = gpu, plan, buffers.half
        self._params, self._buffers = addresses(params), addresses(buffers)
        self._busy_so_far = 0

    def run(self) -> None:
        plan, counts = self._plan, self.upper_nodes.counts.get()
        if not counts[N_LARGE]:
            return
        step = Step(
            first=0,
            n_nodes=0,
            layout=plan.node.offsets,
            node_bytes=plan.node.n_bytes,
            memory=cupy.empty(plan.step_nodes * plan.node.n_bytes, np.uint8),
            histogram_cells=plan.histogram_cells,
            feature_batch=plan.feature_batch,
            chunk_rows=plan.chunk_rows,
            chunks=cupy.empty(self._n_entries // plan.chunk_rows + plan.step_nodes, np.int64),
            bins=cupy.empty(self._n_entries * plan.feature_batch, np.uint16),
            amounts=cupy.empty(self._n_entries * self._params.criterion.n_moments(), np.int64),
            shared_cells=plan.shared_cells,
            shared_bytes=plan.shared_cells * plan.cell_bytes,
        )
        first = 0
        while n_nodes := min(int(counts[N_LARGE]) - first, plan.step_nodes):
            self.upper_nodes = _with_capacity(self.upper_nodes, int(counts[N_UPPER]) + 2 * n_nodes)
            self._split(addresses(self.upper_nodes), addresses(step._replace(first=first, n_nodes=n_nodes)))
            self.steps.append(range(first, first + n_nodes))
            first, counts = first + n_nodes, self.upper_nodes.counts.get()

    def _any_busy(self) -> bool:
        """Whether the last kernel left a node with more to do."""
        before, self._busy_so_far = self._busy_so_far, int(self.upper_nodes.counts.get()[N_BUSY])
        return self._busy_so_far > before

    def _split(self, upper_nodes: UpperNodes, step: Step) -> None:
        params, buffers = self._params, self._buffers
        max_chunks = self._n_entries // step.chunk_rows + step.n_nodes
        by_node, by_chunk = self._gpu.blocks_for_warps(step.n_nodes), self._gpu.blocks_for_warps(max_chunks)
        shared_bytes = BLOCK_WARPS * step.shared_bytes

        with nvtx_range("tally"):
            self.upper_nodes.counts[N_CHUNKS] = 0
            large_nodes.open_nodes(by_node, params, upper_nodes, step)
            large_nodes.add_chunk_stats(
                by_chunk, params, buffers, upper_nodes, step, shared_bytes=shared_bytes
            )
            if params.criterion.n_moments():
                large_nodes.fix_moments(by_chunk, params, buffers, upper_nodes, step)
            large_nodes.begin_nodes(by_node, params, buffers, upper_nodes, step)
        with nvtx_range("histograms"):
            n_warps = min(params.max_features, step.feature_batch, SHARED_BYTES // step.shared_bytes)
            while self._any_busy():
                large_nodes.gather_chunks(by_chunk, params, buffers, upper_nodes, step)
                large_nodes.select_features(by_node, params, upper_nodes, step)
                large_nodes.fill_histograms(
                    self._gpu.blocks_for(max_chunks * BLOCK_THREADS),
                    params,
                    buffers,
                    upper_nodes,
                    step,
                    n_warps=n_warps,
                    shared_bytes=n_warps * step.shared_bytes,
                )
                large_nodes.scan_histograms(by_node, params, buffers, upper_nodes, step)
        with nvtx_range("FAST"):
            searching = bool(params.mapper.n_levels)
            while searching:
                large_nodes.search_round(by_node, params, upper_nodes, step)
                searching = self._any_busy()
        with nvtx_range("partition"):
            large_nodes.choose_splits(by_node, params, upper_nodes, step)
            large_nodes.partition_chunks(by_chunk, params, buffers, upper_nodes, step)
            large_nodes.close_nodes(by_node, params, upper_nodes, step)
