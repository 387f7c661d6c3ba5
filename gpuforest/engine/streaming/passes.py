"""Passes over a streamed table, each for a list of top nodes."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from gpuforest._core.cancellation import check_cancelled
from gpuforest.backends.interface import Backend, GrowContext, RowData, too_many_draws
from gpuforest.engine.streaming.store import Store
from gpuforest.engine.streaming.upper_tree import Node, Tree
from gpuforest_kernels.cpu.simd import WIDTH
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK, count_blocks
from gpuforest_kernels.shared.streaming import (
    BY_CLASS,
    FEATURE_FIELDS,
    FORK_FIELDS,
    LEFT_LINK,
    NOWHERE,
    SPAN_LINES,
    Histograms,
    PassStats,
    Paths,
    RowChunk,
)

Item = TypeVar("Item")


def runs_within(items: Iterable[Item], sizes: Iterable[int], budget: int) -> Iterator[list[Item]]:
    """The items in order, as many at a time as fit, and at least one."""
    run: list[Item] = []
    used = 0
    for item, size in zip(items, sizes, strict=True):
        if run and used + size > budget:
            yield run
            run, used = [], 0
        run.append(item)
        used += size
    if run:
        yield run


def paths_to(nodes: list[Node]) -> tuple[Paths, list[Tree]]:
    roots: dict[Tree, int] = {}
    links: dict[tuple[Tree, int], int] = {}
    forks: list[list[int]] = []
    records, n_words = [np.zeros(1, np.int64)], 1
    for link, (tree, upper) in enumerate(nodes):
        while upper.parent >= 0:
            parent, is_known = tree.upper_nodes[upper.parent], (tree, upper.parent) in links
            if not is_known:
                split, links[tree, upper.parent] = parent.split, len(nodes) + len(forks)
                if len(parent.split_record):
                    split, n_words = split._replace(payload=n_words), n_words + len(parent.split_record)
                    records.append(parent.split_record)
                forks.append([*split, NOWHERE, NOWHERE])
            forks[links[tree, upper.parent] - len(nodes)][LEFT_LINK + upper.task.node - parent.left] = link
            if is_known:
                break
            upper, link = parent, links[tree, upper.parent]
        else:
            roots[tree] = link
    numbers, table = [tree.number for tree in roots], np.array(forks, np.int64).reshape(-1, FORK_FIELDS)
    arrays = (
        np.array(numbers, np.int64),
        np.array([*roots.values()], np.int64),
        table,
        np.concatenate(records),
    )
    return Paths(len(roots), len(nodes), *arrays), list(roots)


class Passes:
    """`context` is on the host, without ranks. `adopted` is what the backend made of it."""

    def __init__(
        self, backend: Backend, context: GrowContext, adopted: GrowContext, store: Store, chunk_rows: int
    ) -> None:
        self.backend, self.context, self.adopted, self._store = backend, context, adopted, store
        self._chunk_rows, self.count = chunk_rows, 0

    def chunks(self, step: int) -> list[range]:
        """Begins a pass."""
        check_cancelled()
        self.count += 1
        n_rows, step = self.context.sampler.n_rows, step // SAMPLE_BLOCK * SAMPLE_BLOCK or step
        return [range(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]

    def load(self, trees: list[Tree], rows: range) -> tuple[RowData, RowChunk]:
        params, sampler, n_inputs = (
            self.context.params,
            self.context.sampler,
            self.context.params.criterion.n_inputs(),
        )
        weights = tuple(array[rows.start : rows.stop] for array in params.weights)
        data = RowData(
            bins=self._store.read(rows.start, rows.stop),
            labels=params.labels[rows.start : rows.stop],
            moments=params.moments[rows.start * n_inputs : rows.stop * n_inputs],
            weights=(np.concatenate([tree.class_weights for tree in trees]),)
            if params.weighs_classes
            else weights,
        )
        blocks = slice(rows.start // SAMPLE_BLOCK, count_blocks(rows.stop))
        whole = slice(blocks.start * SAMPLE_BLOCK, blocks.stop * SAMPLE_BLOCK + 1)
        sampler = sampler._replace(
            cumulative_weights=sampler.cumulative_weights[whole], groups=sampler.groups[whole]
        )
        return data, RowChunk(
            rows.start, len(rows), sampler, np.array([tree.block_draws[blocks] for tree in trees])
        )

    def _run_pass(self, nodes: list[Node], sums: Item) -> list[Item]:
        paths, trees = paths_to(nodes)
        loads = [partial(self.load, trees, rows) for rows in self.chunks(self._chunk_rows)]
        return self.backend.run_pass(self.adopted, loads, paths, sums)

    def _new_tallies(self, n_nodes: int) -> PassStats:
        params, extremes = self.context.params, np.iinfo(np.int64)
        stride = -(-params.mapper.n_features // WIDTH) * WIDTH
        return PassStats(
            counts=np.zeros((n_nodes, BY_CLASS + params.n_classes), np.int64),
            ranges=np.tile(np.array([extremes.max, extremes.min]), (n_nodes, params.criterion.n_inputs())),
            spans=np.zeros((n_nodes, SPAN_LINES, stride), np.int32),
            span_stride=stride,
            too_many=np.zeros(1, np.int64),
        )

    def stats_bytes(self) -> int:
        """For each node."""
        return sum(array.nbytes for array in self._new_tallies(1)[:3])

    def compute_stats(self, nodes: list[Node]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each node's counts, ranges and spans."""
        (counts, ranges, spans, _, too_many), *others = self._run_pass(nodes, self._new_tallies(len(nodes)))
        for other in others:
            counts += other.counts
            too_many += other.too_many
            np.maximum(spans, other.spans, out=spans)
            np.minimum(ranges[:, ::2], other.ranges[:, ::2], out=ranges[:, ::2])
            np.maximum(ranges[:, 1::2], other.ranges[:, 1::2], out=ranges[:, 1::2])
        if too_many[0]:
            raise too_many_draws(self.context.params)
        return zip(counts, ranges, spans, strict=True)

    def pool(self, nodes: list[Node]) -> list[np.ndarray]:
        """Each node's cells."""
        upper_nodes = [upper for _, upper in nodes]
        features = np.cumsum([0, *(len(upper.features) // FEATURE_FIELDS for upper in upper_nodes)])
        starts = np.cumsum([0, *(upper.n_cells for upper in upper_nodes)])
        histograms = Histograms(
            nodes=np.column_stack(
                [[upper.weight for upper in upper_nodes], features[:-1], features[1:], starts[:-1]]
            ),
            ranges=np.array([upper.ranges for upper in upper_nodes]),
            features=np.concatenate([upper.features for upper in upper_nodes]),
            cells=np.zeros(starts[-1], np.int64),
        )
        cells, *others = (part.cells for part in self._run_pass(nodes, histograms))
        for other in others:
            cells += other
        return np.split(cells, starts[1:-1])
