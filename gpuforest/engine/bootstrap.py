"""Which rows each tree drew, worked out again from the seed, a block of rows at a time."""

from collections.abc import Iterator

import numpy as np

from gpuforest._core.types import Array, Table, Targets, TreeParams
from gpuforest.backends.interface import Backend
from gpuforest.engine.grow_context import integer_weights, make_sampler
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import Votes, voting_of
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK, BootstrapSampler

# Marks are bytes, so a block can have more of them than of values.
_MARKS_PER_CELL = 8


def sampler_of(targets: Targets, tree_params: TreeParams, backend: Backend) -> BootstrapSampler:
    """For targets as a fit takes them, on any device. Call it inside a stage of the backend."""
    weights = integer_weights(backend.xp, backend.to_device(targets.weights))
    return make_sampler(
        backend.xp, targets._replace(weights=weights, groups=backend.to_device(targets.groups)), tree_params
    )


class BootstrapSamples:
    """The bootstrap samples of a range of trees. `sampler` is on the device of `home`.

    Making one goes through every draw, unless `Backend.block_draws` has been called already, so keep it for
    all pieces of a table. On the CPU it can be pickled.
    """

    def __init__(
        self, home: Backend, sampler: BootstrapSampler, trees: range, block_draws: Array | None = None
    ) -> None:
        self._home, self._sampler, self._trees = home, sampler, trees
        self._block_draws = (
            home.block_draws(sampler, trees) if block_draws is None else home.to_device(block_draws)
        )

    def _marks(self, start: int, stop: int) -> Array:
        first_block, skipped = divmod(start, SAMPLE_BLOCK)
        n_rows = (
            min(-(-stop // SAMPLE_BLOCK) * SAMPLE_BLOCK, self._sampler.n_rows) - first_block * SAMPLE_BLOCK
        )
        marks = self._home.in_bag(self._sampler, self._trees, self._block_draws, first_block, n_rows)
        return marks[:, skipped : skipped + stop - start]

    def blocks_with_in_bag(
        self, backend: Backend, table: Table, first_row: int = 0, max_rows: int | None = None
    ) -> Iterator[tuple[int, Array, Array]]:
        """Each block after its first row's number, and uint8 (trees, rows) on `backend`: 1 where drawn.

        `table` may be a piece of the whole, from `first_row` on.
        """
        widest = max(len(table.n_levels), len(self._trees) // _MARKS_PER_CELL)
        step = max(min(backend.block_cells // widest, max_rows or backend.block_cells), 1)
        chunk = max(step // SAMPLE_BLOCK, 1) * SAMPLE_BLOCK
        for first in range(0, table.n_rows, chunk):
            stop = min(first + chunk, table.n_rows)
            marks = self._marks(first_row + first, first_row + stop)
            for start in range(first, stop, step):
                block = table.block(start, min(start + step, stop))
                yield start, block, backend.to_device(marks[:, start - first : start - first + len(block)])

    def votes(self, backend: Backend, table: Table, forest: Forest, hard: bool, first_row: int = 0) -> Votes:
        voting = voting_of(forest, hard)
        votes = Votes(np.empty((table.n_rows, voting.n_totals), np.int64), np.empty(table.n_rows, np.int32))
        max_rows = max(backend.block_cells // voting.n_totals, 1)
        for start, block, in_bag in self.blocks_with_in_bag(backend, table, first_row, max_rows):
            rows = slice(start, start + len(block))
            votes.totals[rows] = backend.to_host(backend.vote(forest, voting, block, in_bag))
            votes.n_voters[rows] = backend.to_host(forest.n_trees - in_bag.sum(axis=0, dtype=np.int32))
        return votes


def blocks_with_in_bag(
    table: Table, sampler: BootstrapSampler, trees: range, backend: Backend, max_rows: int | None = None
) -> Iterator[tuple[int, Array, Array]]:
    """`BootstrapSamples.blocks_with_in_bag`, for a whole table. Use it inside a stage of the backend."""
    return BootstrapSamples(backend, sampler, trees).blocks_with_in_bag(backend, table, 0, max_rows)
