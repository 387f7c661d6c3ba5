"""Out-of-bag votes for all of a fit's rows or for a run of them, on one device or several."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, repeat

import numpy as np

from gpuforest.backends.interface import Backend
from gpuforest.forest import Forest
from gpuforest.prediction import Blocks, share_blocks, team_for
from gpuforest.problem import Table
from gpuforest.voting import Votes, voting_of
from gpuforest_kernels.shared.rng import BAG_BLOCK, Bagging

# Rows are marked for this many (tree, row) pairs at a time.
_MARKED_PAIRS = 1 << 27


def _brought(bagging: Bagging, backend: Backend) -> Bagging:
    return Bagging._make(backend.bring(field) if hasattr(field, "shape") else field for field in bagging)


def out_of_bag(
    forest: Forest,
    table: Table,
    backend: Backend,
    bagging: Bagging,
    hard: bool,
    first_tree: int = 0,
    first_row: int = 0,
    block_draws: np.ndarray | None = None,
) -> Votes:
    """Each row's votes from the trees that never drew it. `bagging` may be on any device.

    The forest starts with tree `first_tree` of the fit, and the table with row `first_row`. Callers that
    divide the rows can count `block_draws` once, since that takes a pass over every tree's draws.
    """
    voting, trees = voting_of(forest, hard), range(first_tree, first_tree + forest.n_trees)
    votes = Votes(np.empty((table.n_rows, voting.n_totals), np.int64), np.empty(table.n_rows, np.int32))
    team = team_for(table, backend)
    if block_draws is None and len(team) > 1:
        block_draws = _count_block_draws(team, bagging, trees)

    def fill(device: Backend, blocks: Blocks) -> None:
        with device.stage("out_of_bag"):
            own = _brought(bagging, device)
            draws = device.block_draws(own, trees) if block_draws is None else device.bring(block_draws)
            for start, block in blocks:
                first_block, n_before = divmod(first_row + start, BAG_BLOCK)
                # Draws are marked for whole blocks of the bootstrap.
                n_marked = min(
                    -(-(n_before + len(block)) // BAG_BLOCK) * BAG_BLOCK, own.n_rows - first_block * BAG_BLOCK
                )
                marks = device.in_bag(own, trees, draws, first_block, n_marked)
                in_bag = device.xp.ascontiguousarray(marks[:, n_before : n_before + len(block)])
                rows = slice(start, start + len(block))
                votes.totals[rows] = device.to_host(device.vote(forest, voting, block, in_bag))
                votes.n_voters[rows] = device.to_host(len(trees) - in_bag.sum(axis=0, dtype=np.int32))

    cells = min(backend.block_cells, _MARKED_PAIRS * len(table.n_levels) // len(trees))
    share_blocks(table, team, cells, BAG_BLOCK, fill)
    return votes


def count_block_draws(backend: Backend, bagging: Bagging, trees: range) -> np.ndarray:
    """`Backend.block_draws`, on the host."""
    with backend.stage("out_of_bag"):
        return backend.to_host(backend.block_draws(_brought(bagging, backend), trees))


def divide(trees: range, n_shares: int) -> list[range]:
    """Into runs that are as even as can be, and never empty."""
    size, n_longer = divmod(len(trees), n_shares)
    ends = [share * size + min(share, n_longer) for share in range(min(n_shares, len(trees)) + 1)]
    return [trees[start:stop] for start, stop in pairwise(ends)]


def _count_block_draws(team: Sequence[Backend], bagging: Bagging, trees: range) -> np.ndarray:
    with ThreadPoolExecutor(len(team), "gpuforest GPU") as threads:
        shares = threads.map(count_block_draws, team, repeat(bagging), divide(trees, len(team)))
        return np.concatenate(list(shares))
