"""The cells of a tree, and the training rows in each.

A leaf of a row or two says nothing about spread. So a tree's cells are the leaves of a copy in which each
split that sets fewer than FEWEST_DRAWS apart is replaced by its larger branch. The copy shares the tree's
records, and its leaves have these words:

    LINK: LEAF | the number of its rows     TEST: 0     PAYLOAD: where they start in the tree's RANKS

A row's rank is its place when all rows of positive weight are sorted by their targets.
"""

from dataclasses import replace

import numpy as np

from gpuforest._core.types import Table, Targets, TreeParams
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.engine.bootstrap import blocks_with_in_bag, sampler_of
from gpuforest.tree.forest import Forest, PerTree
from gpuforest_kernels.cpu.intrinsics import cpu_kernel
from gpuforest_kernels.layout import LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from gpuforest_kernels.shared.casts import int64

# Model files depend on these.
MIN_DRAWS = 5
_MAX_PROBES = 4096
IN_BAG = (1 << 32) - 1
_GOLDEN_RATIO = np.uint32(0x9E3779B9)

NODES = "quantile_nodes"  # uint32
RANKS = "quantile_ranks"  # uint32: cell after cell, each in ascending order
SHARES = "quantile_shares"  # float32, only with weights: the share of its cell up to and including each row
PROBES = (
    "quantile_probes"  # uint32, if levels can be calibrated: the cell of each of `probe_ranks`, or IN_BAG
)
TARGETS = "quantile_targets"  # float64, by rank. All trees read them, and the forest's first holds them.


@cpu_kernel
def without_thin_splits(nodes: np.ndarray) -> np.ndarray:
    """The copy's nodes in canonical order, with empty cells."""
    draws = np.empty(len(nodes), np.uint32)
    for node in range(len(nodes) - 1, -1, -1):
        left = int64(nodes[node, LINK])
        draws[node] = left - LEAF if left >= LEAF else draws[left] + draws[left + 1]
    copy, waiting = np.zeros((len(nodes), NODE_WORDS), np.uint32), [(int64(0), int64(0))]
    n_nodes = 1
    while len(waiting):
        node, place = waiting.pop()
        left = int64(nodes[node, LINK])
        if left >= LEAF or draws[node] < 2 * MIN_DRAWS:
            copy[place, LINK] = LEAF
        elif min(draws[left], draws[left + 1]) < MIN_DRAWS:
            waiting.append((left + (draws[left + 1] > draws[left]), place))
        else:
            copy[place, LINK] = n_nodes
            copy[place, TEST], copy[place, PAYLOAD] = nodes[node, TEST], nodes[node, PAYLOAD]
            waiting.append((left + 1, n_nodes + 1))
            waiting.append((left, n_nodes))
            n_nodes += 2
    return copy[:n_nodes].copy()


@cpu_kernel
def _fill_cells(nodes: np.ndarray, order: np.ndarray, cells: np.ndarray) -> None:
    """`cells` comes in with each row's cell, and goes out starting with the tree's RANKS."""
    by_rank, ends = np.empty(len(order), np.uint32), np.zeros(len(nodes), np.uint32)
    for rank in range(len(order)):
        by_rank[rank] = cells[order[rank]]
    for cell in by_rank:
        ends[cell] += 1
    at = 0
    for node in range(len(nodes)):
        if nodes[node, LINK] >= LEAF:
            nodes[node, LINK], nodes[node, PAYLOAD] = LEAF | ends[node], at
            ends[node], at = at, at + ends[node]
    for rank in range(len(order)):
        cells[ends[by_rank[rank]]] = rank
        ends[by_rank[rank]] += 1


@cpu_kernel
def _share_cells(nodes: np.ndarray, ranks: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> None:
    for node in range(len(nodes)):
        if nodes[node, LINK] >= LEAF:
            start, total, so_far = int64(nodes[node, PAYLOAD]), 0.0, 0.0
            places = range(start, start + int64(nodes[node, LINK]) - LEAF)
            for place in places:
                total += weights[ranks[place]]
            for place in places:
                so_far += weights[ranks[place]]
                shares[place] = so_far / total


def probe_ranks(n_ranks: int) -> np.ndarray:
    """The evenly spaced rows on which levels are calibrated."""
    n_probes = min(n_ranks, _MAX_PROBES)
    return (2 * np.arange(n_probes) + 1) * n_ranks // (2 * n_probes)


def routes_of(forest: Forest, nodes: PerTree) -> Forest:
    """A forest that sends rows to the cells."""
    words, starts = nodes.values.reshape(-1, NODE_WORDS), nodes.starts // NODE_WORDS
    return Forest(words, forest.records, starts, forest.record_starts, 0)


def _stretches(lines: np.ndarray) -> PerTree:
    return PerTree(lines.reshape(-1), np.arange(len(lines) + 1) * lines.shape[1])


class LeafSampleIndexer:
    """Files every training row in its cell of each tree. The targets are on the host."""

    def __init__(self, table: Table, targets: Targets, tree_params: TreeParams, cpu: CpuBackend) -> None:
        self._table, self._cpu, weights = table, cpu, targets.weights
        self._sampler = sampler_of(targets, tree_params, cpu)
        # Equal targets are shuffled: in a sorted table, a row would rank in the middle of its neighbours.
        shuffle = np.arange(table.n_rows, dtype=np.uint32) * _GOLDEN_RATIO
        order = np.lexsort((shuffle, targets.values)).astype(np.uint32)
        self._order = order if weights is None else order[weights[order] > 0]
        self._targets = targets.values[self._order] + 0.0
        self._weights = None
        if weights is not None and (kept := weights[self._order]).min() < kept.max():
            self._weights = np.maximum(kept / kept.max(), np.finfo(float).tiny)
        # Rows out of bag are unlike new ones if few are heavy, or if their own groups fill the cells.
        calibrates = tree_params.n_draws is not None and self._weights is None and targets.groups is None
        self._probes = self._order[probe_ranks(len(self._order))][: None if calibrates else 0].astype(
            np.int64
        )

    def _route(self, routes: Forest, trees: range) -> tuple[np.ndarray, np.ndarray]:
        """Each tree's cell for each row, and its PROBES."""
        cells = np.empty((len(trees), self._table.n_rows), np.uint32)
        probes = np.empty((len(trees), len(self._probes)), np.uint32)
        max_rows = max(self._cpu.block_cells // len(trees), 1)
        for start, block, in_bag in blocks_with_in_bag(
            self._table, self._sampler, trees, self._cpu, max_rows
        ):
            cells[:, start : start + len(block)] = self._cpu.leaves(routes, block).T
            is_here = (start <= self._probes) & (self._probes < start + len(block))
            rows = self._probes[is_here]
            probes[:, is_here] = np.where(in_bag[:, rows - start], IN_BAG, cells[:, rows])
        return cells, probes

    def __call__(self, part: Forest, first_tree: int) -> Forest:
        """Reads the table once."""
        trees, n_ranks = list(range(part.n_trees)), len(self._order)
        copies = self._cpu.map_parallel(lambda tree: without_thin_splits(part.tree(tree).arrays[0]), trees)
        nodes = PerTree(np.concatenate(copies).reshape(-1), np.cumsum([0, *(copy.size for copy in copies)]))
        routes = routes_of(part, nodes)
        cells, probes = self._route(routes, range(first_tree, first_tree + part.n_trees))
        shares = np.empty((part.n_trees, 0 if self._weights is None else n_ranks), np.float32)

        def fill(tree: int) -> None:
            _fill_cells(routes.tree(tree).nodes, self._order, cells[tree])
            if self._weights is not None:
                _share_cells(routes.tree(tree).nodes, cells[tree], self._weights, shares[tree])

        self._cpu.map_parallel(fill, trees)
        targets = self._targets[: 0 if first_tree else None]
        attached = {
            NODES: nodes,
            RANKS: _stretches(cells[:, :n_ranks]),
            SHARES: _stretches(shares),
            PROBES: _stretches(probes),
            TARGETS: PerTree(targets, np.array([0] + [len(targets)] * part.n_trees)),
        }
        return replace(part, attached={**part.attached, **attached})
