"""Predicts on any backend, a block of rows at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuforest.backends.interface import Backend
from gpuforest.forest import Forest
from gpuforest.problem import Array, Table
from gpuforest.voting import average, voting_of


def blocks_of(table: Table, cells: int, multiple: int = 1) -> Iterator[tuple[int, Array]]:
    """Blocks of about `cells` cells and a multiple of `multiple` rows, each after its first row's number."""
    step = max(cells // len(table.n_levels) // multiple, 1) * multiple
    for start in range(0, table.n_rows, step):
        yield start, table.block(start, min(start + step, table.n_rows))


def _by_block(
    table: Table, backend: Backend, width: int, dtype: type, compute: Callable[[Array], Array]
) -> Array:
    cells = backend.block_cells * len(table.n_levels) // max(len(table.n_levels), width)
    with backend.stage("predict"):
        if 0 < table.n_rows * len(table.n_levels) <= cells:
            return backend.deliver(compute(table.block(0, table.n_rows)), table.gpu)
        result = (backend.xp if table.gpu == backend.gpu else np).empty((table.n_rows, width), dtype)
        for start, block in blocks_of(table, cells):
            part = compute(block)
            result[start : start + len(block)] = part if table.gpu == backend.gpu else backend.to_host(part)
        return backend.deliver(result, table.gpu)


def predict(forest: Forest, table: Table, backend: Backend, hard: bool = False) -> Array:
    """A line for each row: class probabilities (shares of the vote, if `hard`), or the one value."""
    voting = voting_of(forest, hard)

    def compute(block: Array) -> Array:
        return average(voting, backend.vote(forest, voting, block, None), forest.n_trees)

    return _by_block(table, backend, forest.width, np.float64, compute)


def apply(forest: Forest, table: Table, backend: Backend) -> Array:
    """The leaf that each row reaches in each tree."""
    return _by_block(table, backend, forest.n_trees, np.int64, lambda block: backend.leaves(forest, block))
