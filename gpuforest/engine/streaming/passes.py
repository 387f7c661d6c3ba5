"""Passes over an out-of-core table, which sum the statistics or the histograms of a list of upper nodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from gpuforest._core.cancellation import check_cancelled
from gpuforest.backends.cpu.streaming import new_pass_stats
from gpuforest.backends.cpu.upper_tree import TreeAndNode, UpperTree
from gpuforest.backends.interface import Backend, GrowContext, RowArrays, too_many_draws
from gpuforest.engine.streaming.store import Store
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK, count_blocks
from gpuforest_kernels.shared.streaming import (
    FEATURE_FIELDS,
    LEFT_LINK,
    NOWHERE,
    SPLIT_FIELDS,
    Histograms,
    RowChunk,
    UpperSplits,
)

T = TypeVar("T")


def batches_within(items: Iterable[T], sizes: Iterable[int], limit: int) -> Iterator[list[T]]:
    """Yield the items in order, in lists whose sizes sum to at most `limit`. A larger item goes alone."""
    batch: list[T] = []
    used = 0
    for item, size in zip(items, sizes, strict=True):
        if batch and used + size > limit:
            yield batch
            batch, used = [], 0
        batch.append(item)
        used += size
    if batch:
        yield batch


def paths_to(nodes: list[TreeAndNode]) -> tuple[UpperSplits, list[UpperTree]]:
    """Return the splits that lead from the roots to these nodes, and the trees in the order of `UpperSplits`.

    A link below `len(nodes)` is an index into `nodes`. A higher one is `len(nodes)` plus a split's index.
    """
    roots: dict[UpperTree, int] = {}
    split_indices: dict[tuple[UpperTree, int], int] = {}
    splits: list[list[int]] = []  # the fields of a `Split`, then the links to its children
    records, n_words = [np.zeros(1, np.int64)], 1
    for link, (tree, node) in enumerate(nodes):
        # Climb until the root, or until a split that an earlier node has listed.
        while node.parent >= 0:
            parent, is_listed = tree.nodes[node.parent], (tree, node.parent) in split_indices
            index = split_indices.setdefault((tree, node.parent), len(splits))
            if not is_listed:
                split = parent.split._replace(payload=n_words) if len(parent.split_record) else parent.split
                splits.append([*split, NOWHERE, NOWHERE])
                records.append(parent.split_record)
                n_words += len(parent.split_record)
            splits[index][LEFT_LINK + node.task.node - parent.left] = link
            if is_listed:
                break
            node, link = parent, len(nodes) + index
        else:
            roots[tree] = link
    numbers, links = np.array([[tree.number for tree in roots], [*roots.values()]], np.int64)
    table = np.array(splits, np.int64).reshape(-1, SPLIT_FIELDS)
    return UpperSplits(len(roots), len(nodes), numbers, links, table, np.concatenate(records)), list(roots)


@dataclass
class Passes:
    """Reads the table in `store` chunk by chunk, and has `backend` sum over it."""

    backend: Backend
    context: GrowContext  # on the host, with the targets and weights of all rows
    device_context: GrowContext  # from `Backend.prepare_out_of_core`
    store: Store
    chunk_rows: int
    count: int = 0  # of the passes begun so far

    def start_pass(self, max_rows: int) -> list[range]:
        """Count a new pass, and return its row chunks: whole bootstrap blocks, if `max_rows` allows."""
        check_cancelled()
        self.count += 1
        n_rows, step = self.context.sampler.n_rows, max_rows // SAMPLE_BLOCK * SAMPLE_BLOCK or max_rows
        return [range(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]

    def load(self, trees: list[UpperTree], rows: range) -> tuple[RowArrays, RowChunk]:
        """Read a chunk's bins, targets and weights, and all that determines these trees' draws in it."""
        params, sampler, start, stop = self.context.params, self.context.sampler, rows.start, rows.stop
        weights, n_inputs = tuple(array[start:stop] for array in params.weights), params.criterion.n_inputs()
        if params.weighs_classes:
            weights = (np.concatenate([tree.class_weights for tree in trees]),)
        moments = params.inputs[start * n_inputs : stop * n_inputs]
        arrays = RowArrays(self.store.read(start, stop), params.labels[start:stop], moments, weights)
        # Samples are drawn a whole block at a time, so the sampler covers every block that the chunk touches.
        blocks = slice(start // SAMPLE_BLOCK, count_blocks(stop))
        part = slice(blocks.start * SAMPLE_BLOCK, blocks.stop * SAMPLE_BLOCK + 1)
        sampler = sampler._replace(
            cumulative_weights=sampler.cumulative_weights[part], groups=sampler.groups[part]
        )
        block_draws = np.array([tree.block_draws[blocks] for tree in trees])
        return arrays, RowChunk(start, len(rows), sampler, block_draws)

    def _run_pass(self, nodes: list[TreeAndNode], sums: T) -> list[T]:
        paths, trees = paths_to(nodes)
        chunks = [partial(self.load, trees, rows) for rows in self.start_pass(self.chunk_rows)]
        return self.backend.run_pass(self.device_context, chunks, paths, sums)

    def stats_bytes(self) -> int:
        """Return the bytes that `compute_stats` needs for each node."""
        return sum(array.nbytes for array in new_pass_stats(self.context.params, 1)[:3])

    def compute_stats(self, nodes: list[TreeAndNode]) -> Iterator[tuple[np.ndarray, ...]]:
        """Make a pass, and return each node's counts, the ranges of its targets, and those of its bins."""
        parts = self._run_pass(nodes, new_pass_stats(self.context.params, len(nodes)))
        if any(part.overflow[0] for part in parts):
            raise too_many_draws(self.context.params)
        counts, ranges, bin_ranges = parts[0][:3]
        for part in parts[1:]:
            counts += part.counts
            np.maximum(bin_ranges, part.bin_ranges, out=bin_ranges)  # the lowest bins are stored negated
            np.minimum(ranges[:, ::2], part.ranges[:, ::2], out=ranges[:, ::2])
            np.maximum(ranges[:, 1::2], part.ranges[:, 1::2], out=ranges[:, 1::2])
        return zip(counts, ranges, bin_ranges, strict=True)

    def compute_histograms(self, nodes: list[TreeAndNode]) -> list[np.ndarray]:
        """Make a pass, and return each node's cells: its moments, then a histogram for each candidate."""
        weights = [node.weight for _, node in nodes]
        feature_starts = np.cumsum([0, *(len(node.features) for _, node in nodes)]) // FEATURE_FIELDS
        cell_starts = np.cumsum([0, *(node.n_cells for _, node in nodes)])
        histograms = Histograms(
            nodes=np.column_stack([weights, feature_starts[:-1], feature_starts[1:], cell_starts[:-1]]),
            ranges=np.array([node.ranges for _, node in nodes]),
            features=np.concatenate([node.features for _, node in nodes]),
            cells=np.zeros(cell_starts[-1], np.int64),
        )
        cells, *others = (part.cells for part in self._run_pass(nodes, histograms))
        for other in others:
            cells += other
        return np.split(cells, cell_starts[1:-1])
