"""Predicts on any backend, a block of rows at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuforest.backends.interface import Backend
from gpuforest.forest import Forest
from gpuforest.problem import Array, Table
from gpuforest_kernels.shared.routing import LIMB_BITS, ONE, Voting

# A regressor's sums keep this many limbs below its largest target: 76 decimal digits.
_MAX_LIMBS = 6


def blocks_of(table: Table, cells: int, multiple: int = 1) -> Iterator[tuple[int, Array]]:
    """Blocks of about `cells` cells and a multiple of `multiple` rows, each after its first row's number."""
    step = max(cells // len(table.n_levels) // multiple, 1) * multiple
    for start in range(0, table.n_rows, step):
        yield start, table.block(start, min(start + step, table.n_rows))


def voting_of(forest: Forest, hard: bool) -> Voting:
    if forest.n_classes:
        return Voting(forest.n_classes, True, bool(hard), 1.0)
    top = max(forest.top_exponent, LIMB_BITS - 1023)
    n_limbs = -((forest.bottom_exponent - top) // LIMB_BITS)
    return Voting(min(max(n_limbs, 1), _MAX_LIMBS), False, False, 2.0 ** (LIMB_BITS - top))


def average(voting: Voting, totals: Array, n_voters: Array | int) -> Array:
    """Fixed-point totals as float64. Each step is a separate array operation, so a GPU fuses none."""
    with np.errstate(invalid="ignore"):
        if voting.classifies:
            return totals / (n_voters * float(ONE))
        total = totals[:, -1:]
        for limb in range(voting.n_totals - 2, -1, -1):
            total = total / ONE + totals[:, limb : limb + 1]
        return total / n_voters / voting.unit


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

    return _by_block(table, backend, max(forest.n_classes, 1), np.float64, compute)


def apply(forest: Forest, table: Table, backend: Backend) -> Array:
    """The leaf that each row reaches in each tree."""
    return _by_block(table, backend, forest.n_trees, np.int64, lambda block: backend.leaves(forest, block))
