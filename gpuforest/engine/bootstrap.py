"""Recomputes from the seed which rows each tree drew, a block of rows at a time, for out-of-bag results."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpuforest._core.types import Array, Table, Targets, TreeParams
from gpuforest.backends.interface import Backend
from gpuforest.engine.grow_context import integer_weights, make_sampler
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import Votes, voting_of
from gpuforest_kernels.shared.rng import SAMPLE_BLOCK, BootstrapSampler

# In-bag flags are bytes, so a block can hold more of them than of values.
_FLAGS_PER_CELL = 8


def sampler_of(targets: Targets, tree_params: TreeParams, backend: Backend) -> BootstrapSampler:
    """Return a fit's bootstrap sampler on the backend's device. Call it inside a stage of the backend."""
    weights = integer_weights(backend.xp, backend.to_device(targets.weights))
    return make_sampler(
        backend.xp, targets._replace(weights=weights, groups=backend.to_device(targets.groups)), tree_params
    )


class BootstrapSamples:
    """The bootstrap samples of a range of trees. `sampler` is on the device of `backend`.

    Without `block_draws` (see `Backend.block_draws`), creating one goes through every draw, so reuse it.
    """

    def __init__(
        self, backend: Backend, sampler: BootstrapSampler, trees: range, block_draws: Array | None = None
    ) -> None:
        self._backend, self._sampler, self._trees = backend, sampler, trees
        self._block_draws = (
            backend.block_draws(sampler, trees) if block_draws is None else backend.to_device(block_draws)
        )

    def _in_bag(self, start: int, stop: int) -> Array:
        """Return uint8 (trees, rows) for the rows `start:stop`: 1 where the tree drew the row."""
        first_block, skipped = divmod(start, SAMPLE_BLOCK)
        n_rows = (
            min(-(-stop // SAMPLE_BLOCK) * SAMPLE_BLOCK, self._sampler.n_rows) - first_block * SAMPLE_BLOCK
        )
        in_bag = self._backend.in_bag(self._sampler, self._trees, self._block_draws, first_block, n_rows)
        return in_bag[:, skipped : skipped + stop - start]

    def blocks_with_in_bag(
        self, backend: Backend, table: Table, first_row: int = 0, max_rows: int | None = None
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield each block's first row, its values, and uint8 (trees, rows) on `backend`: 1 where in bag.

        `table` may be a part of the training table, from `first_row` on.
        """
        widest = max(len(table.n_levels), len(self._trees) // _FLAGS_PER_CELL)
        step = max(min(backend.block_cells // widest, max_rows or backend.block_cells), 1)
        span = max(step // SAMPLE_BLOCK, 1) * SAMPLE_BLOCK
        for first in range(0, table.n_rows, span):
            stop = min(first + span, table.n_rows)
            in_bag = self._in_bag(first_row + first, first_row + stop)
            for start in range(first, stop, step):
                block = table.block(start, min(start + step, stop))
                yield start, block, backend.to_device(in_bag[:, start - first : start - first + len(block)])

    def votes(
        self, backend: Backend, table: Table, forest: Forest, hard: bool, first_row: int = 0
    ) -> Iterator[tuple[int, Votes]]:
        """Yield each block's first row in the whole table, and its out-of-bag votes."""
        voting = voting_of(forest, hard)
        max_rows = max(backend.block_cells // voting.n_totals, 1)
        for start, block, in_bag in self.blocks_with_in_bag(backend, table, first_row, max_rows):
            totals = backend.vote(forest, voting, block, in_bag)
            n_voters = forest.n_trees - in_bag.sum(axis=0, dtype=np.int32)
            yield first_row + start, Votes(backend.to_host(totals), backend.to_host(n_voters))


def collect_votes(n_rows: int, forest: Forest, blocks: Iterable[tuple[int, Votes]]) -> Votes:
    """Assemble the votes of blocks of rows, which may come in any order."""
    votes = Votes(np.empty((n_rows, voting_of(forest, False).n_totals), np.int64), np.empty(n_rows, np.int32))
    for start, part in blocks:
        rows = slice(start, start + len(part.totals))
        votes.totals[rows], votes.n_voters[rows] = part
    return votes


def blocks_with_in_bag(
    table: Table, sampler: BootstrapSampler, trees: range, backend: Backend, max_rows: int | None = None
) -> Iterator[tuple[int, Array, Array]]:
    """Call `BootstrapSamples.blocks_with_in_bag` on a whole table, inside a stage of the backend."""
    return BootstrapSamples(backend, sampler, trees).blocks_with_in_bag(backend, table, 0, max_rows)
