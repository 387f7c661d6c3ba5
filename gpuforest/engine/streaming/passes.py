"""Passes over a streamed table, each for a list of top nodes."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from gpuforest._core.cancellation import stop_if_unwanted
from gpuforest.backends.interface import Backend, RowData, Work, too_many_draws
from gpuforest.engine.streaming.store import Store
from gpuforest.engine.streaming.upper_tree import Node, Tree
from gpuforest_kernels.cpu.simd import WIDTH
from gpuforest_kernels.shared.rng import BAG_BLOCK, count_blocks
from gpuforest_kernels.shared.streaming import (
    BY_CLASS,
    FEATURE_FIELDS,
    FORK_FIELDS,
    LEFT_LINK,
    NOWHERE,
    SPAN_LINES,
    Paths,
    Pools,
    Stretch,
    Tallies,
)

Item = TypeVar("Item")


def runs_within(items: Iterable[Item], sizes: Iterable[int], room: int) -> Iterator[list[Item]]:
    """The items in order, as many at a time as fit, and at least one."""
    run: list[Item] = []
    used = 0
    for item, size in zip(items, sizes, strict=True):
        if run and used + size > room:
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
    for link, (tree, top) in enumerate(nodes):
        while top.parent >= 0:
            parent, is_known = tree.tops[top.parent], (tree, top.parent) in links
            if not is_known:
                route, links[tree, top.parent] = parent.route, len(nodes) + len(forks)
                if len(parent.route_record):
                    route, n_words = route._replace(payload=n_words), n_words + len(parent.route_record)
                    records.append(parent.route_record)
                forks.append([*route, NOWHERE, NOWHERE])
            forks[links[tree, top.parent] - len(nodes)][LEFT_LINK + top.task.node - parent.left] = link
            if is_known:
                break
            top, link = parent, links[tree, top.parent]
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
    """`work` is on the host, without ranks. `adopted` is what the backend made of it."""

    def __init__(self, backend: Backend, work: Work, adopted: Work, store: Store, stretch_rows: int) -> None:
        self.backend, self.work, self.adopted, self._store = backend, work, adopted, store
        self._stretch_rows, self.count = stretch_rows, 0

    def stretches(self, step: int) -> list[range]:
        """Begins a pass."""
        stop_if_unwanted()
        self.count += 1
        n_rows, step = self.work.bagging.n_rows, step // BAG_BLOCK * BAG_BLOCK or step
        return [range(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]

    def load(self, trees: list[Tree], rows: range) -> tuple[RowData, Stretch]:
        job, bagging, n_inputs = self.work.job, self.work.bagging, self.work.job.criterion.n_inputs()
        weights = tuple(array[rows.start : rows.stop] for array in job.weights)
        data = RowData(
            ranks=self._store.read(rows.start, rows.stop),
            labels=job.labels[rows.start : rows.stop],
            moments=job.moments[rows.start * n_inputs : rows.stop * n_inputs],
            weights=(np.concatenate([tree.class_weights for tree in trees]),)
            if job.weighs_classes
            else weights,
        )
        blocks = slice(rows.start // BAG_BLOCK, count_blocks(rows.stop))
        whole = slice(blocks.start * BAG_BLOCK, blocks.stop * BAG_BLOCK + 1)
        bagging = bagging._replace(odds_before=bagging.odds_before[whole], groups=bagging.groups[whole])
        return data, Stretch(
            rows.start, len(rows), bagging, np.array([tree.block_draws[blocks] for tree in trees])
        )

    def _sweep(self, nodes: list[Node], sums: Item) -> list[Item]:
        paths, trees = paths_to(nodes)
        loads = [partial(self.load, trees, rows) for rows in self.stretches(self._stretch_rows)]
        return self.backend.sweep(self.adopted, loads, paths, sums)

    def _new_tallies(self, n_nodes: int) -> Tallies:
        job, extremes = self.work.job, np.iinfo(np.int64)
        stride = -(-job.bins.n_features // WIDTH) * WIDTH
        return Tallies(
            counts=np.zeros((n_nodes, BY_CLASS + job.n_classes), np.int64),
            ranges=np.tile(np.array([extremes.max, extremes.min]), (n_nodes, job.criterion.n_inputs())),
            spans=np.zeros((n_nodes, SPAN_LINES, stride), np.int32),
            span_stride=stride,
            too_many=np.zeros(1, np.int64),
        )

    def tally_bytes(self) -> int:
        """For each node."""
        return sum(array.nbytes for array in self._new_tallies(1)[:3])

    def tally(self, nodes: list[Node]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each node's counts, ranges and spans."""
        (counts, ranges, spans, _, too_many), *others = self._sweep(nodes, self._new_tallies(len(nodes)))
        for other in others:
            counts += other.counts
            too_many += other.too_many
            np.maximum(spans, other.spans, out=spans)
            np.minimum(ranges[:, ::2], other.ranges[:, ::2], out=ranges[:, ::2])
            np.maximum(ranges[:, 1::2], other.ranges[:, 1::2], out=ranges[:, 1::2])
        if too_many[0]:
            raise too_many_draws(self.work.job)
        return zip(counts, ranges, spans, strict=True)

    def pool(self, nodes: list[Node]) -> list[np.ndarray]:
        """Each node's cells."""
        tops = [top for _, top in nodes]
        features = np.cumsum([0, *(len(top.features) // FEATURE_FIELDS for top in tops)])
        starts = np.cumsum([0, *(top.n_cells for top in tops)])
        pools = Pools(
            nodes=np.column_stack([[top.weight for top in tops], features[:-1], features[1:], starts[:-1]]),
            ranges=np.array([top.ranges for top in tops]),
            features=np.concatenate([top.features for top in tops]),
            cells=np.zeros(starts[-1], np.int64),
        )
        cells, *others = (part.cells for part in self._sweep(nodes, pools))
        for other in others:
            cells += other
        return np.split(cells, starts[1:-1])
