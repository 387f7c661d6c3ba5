"""Splits a batch's large nodes, a level at a time, and runs FAST across all its trees in rounds.

The host reads a few counters after each wave, round and step, and nothing about any one node.
"""

import cupy
import numpy as np

from gpuforest.backends.cuda.device import Gpu, marked
from gpuforest.backends.cuda.memory import Plan
from gpuforest_kernels.cuda import large_nodes
from gpuforest_kernels.cuda.intrinsics import BLOCK_THREADS, BLOCK_WARPS, SHARED_BYTES, addresses
from gpuforest_kernels.cuda.large_state import Step
from gpuforest_kernels.cuda.upper_tree import N_BUSY, N_CHUNKS, N_LARGE, N_TOPS, Tops
from gpuforest_kernels.shared.growing import Bags
from gpuforest_kernels.shared.params import Job


def _with_room(tops: Tops, n_tops: int) -> Tops:
    if n_tops <= len(tops.fields):
        return tops

    def longer(array: cupy.ndarray) -> cupy.ndarray:
        result = cupy.empty((2 * n_tops, *array.shape[1:]), array.dtype)
        result[: len(array)] = array
        return result

    return tops._replace(fields=longer(tops.fields), large=longer(tops.large), small=longer(tops.small))


class Scheduler:
    def __init__(self, gpu: Gpu, plan: Plan, job: Job, bags: Bags, tops: Tops) -> None:
        self.tops = tops
        self.steps: list[range] = []  # stretches of the queue of large nodes
        self._gpu, self._plan, self._n_entries = gpu, plan, bags.half
        self._job, self._bags = addresses(job), addresses(bags)
        self._busy_so_far = 0

    def run(self) -> None:
        plan, counts = self._plan, self.tops.counts.get()
        if not counts[N_LARGE]:
            return
        step = Step(
            first=0,
            n_nodes=0,
            layout=plan.node.offsets,
            node_bytes=plan.node.n_bytes,
            memory=cupy.empty(plan.step_nodes * plan.node.n_bytes, np.uint8),
            histogram_cells=plan.histogram_cells,
            wave=plan.wave,
            chunk_rows=plan.chunk_rows,
            chunks=cupy.empty(self._n_entries // plan.chunk_rows + plan.step_nodes, np.int64),
            ranks=cupy.empty(self._n_entries * plan.wave, np.uint16),
            amounts=cupy.empty(self._n_entries * self._job.criterion.n_moments(), np.int64),
            shared_cells=plan.shared_cells,
            shared_bytes=plan.shared_cells * plan.cell_bytes,
        )
        first = 0
        while n_nodes := min(int(counts[N_LARGE]) - first, plan.step_nodes):
            self.tops = _with_room(self.tops, int(counts[N_TOPS]) + 2 * n_nodes)
            self._split(addresses(self.tops), addresses(step._replace(first=first, n_nodes=n_nodes)))
            self.steps.append(range(first, first + n_nodes))
            first, counts = first + n_nodes, self.tops.counts.get()

    def _any_busy(self) -> bool:
        """Whether the last kernel left a node with more to do."""
        before, self._busy_so_far = self._busy_so_far, int(self.tops.counts.get()[N_BUSY])
        return self._busy_so_far > before

    def _split(self, tops: Tops, step: Step) -> None:
        job, bags = self._job, self._bags
        most_chunks = self._n_entries // step.chunk_rows + step.n_nodes
        by_node, by_chunk = self._gpu.blocks_for_warps(step.n_nodes), self._gpu.blocks_for_warps(most_chunks)
        shared_bytes = BLOCK_WARPS * step.shared_bytes

        with marked("tally"):
            self.tops.counts[N_CHUNKS] = 0
            large_nodes.open_nodes(by_node, job, tops, step)
            large_nodes.tally_chunks(by_chunk, job, bags, tops, step, shared_bytes=shared_bytes)
            if job.criterion.n_moments():
                large_nodes.fix_moments(by_chunk, job, bags, tops, step)
            large_nodes.begin_nodes(by_node, job, bags, tops, step)
        with marked("histograms"):
            n_warps = min(job.max_features, step.wave, SHARED_BYTES // step.shared_bytes)
            while self._any_busy():
                large_nodes.gather_chunks(by_chunk, job, bags, tops, step)
                large_nodes.select_features(by_node, job, tops, step)
                large_nodes.fill_histograms(
                    self._gpu.blocks_for(most_chunks * BLOCK_THREADS),
                    job,
                    bags,
                    tops,
                    step,
                    n_warps=n_warps,
                    shared_bytes=n_warps * step.shared_bytes,
                )
                large_nodes.scan_histograms(by_node, job, bags, tops, step)
        with marked("FAST"):
            searching = bool(job.bins.n_levels)
            while searching:
                large_nodes.search_round(by_node, job, tops, step)
                searching = self._any_busy()
        with marked("partition"):
            large_nodes.route_nodes(by_node, job, tops, step)
            large_nodes.partition_chunks(by_chunk, job, bags, tops, step)
            large_nodes.close_nodes(by_node, job, tops, step)
