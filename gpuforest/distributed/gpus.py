"""Trains on several GPUs of one machine: the first bins the table, and each grows whole trees on a copy."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import repeat

import numpy as np

from gpuforest.backends.interface import Backend
from gpuforest.bags import Draws, bagging_of
from gpuforest.data.rows import EncodedTable
from gpuforest.distributed.dealing import Dealer, Part, divide, timing
from gpuforest.forest import Forest, on_host
from gpuforest.prediction import Blocks, share_blocks, team_for
from gpuforest.problem import Growth, Table, Targets
from gpuforest.training import Training
from gpuforest.voting import Votes, voting_of
from gpuforest_kernels.shared.rng import BAG_BLOCK

# A batch costs the host the same launches however many trees it has, and all GPUs' threads share one GIL.
# So a GPU takes few batches, and more only if each still has this many rows over all its trees.
_BATCH_ROWS = 1 << 29
_FEWEST_BATCHES, _MOST_BATCHES = 2, 16


def plan_batches(n_trees: int, n_rows: int, n_gpus: int) -> list[int]:
    """The trees in each batch. GPUs of equal speed take equally many batches, and so finish together."""
    n_each = min(max(n_trees * n_rows // (n_gpus * _BATCH_ROWS), _FEWEST_BATCHES), _MOST_BATCHES)
    return [len(batch) for batch in divide(range(n_trees), n_each * n_gpus)]


class _Gpu:
    """A `Grower`. It copies the binned table when it is first dealt trees."""

    def __init__(self, backend: Backend, first: Training, is_first: bool) -> None:
        self._backend, self._first = backend, first
        self.training = first if is_first else None
        self.sizes: list[int] = []  # of the batches to come, shared by all the GPUs

    def batch_size(self, n_waiting: int) -> int:
        return self.sizes.pop(0)

    def grow(self, trees: range) -> Generator[Part]:
        # A new thread starts on GPU 0, which may be somebody else's.
        self._backend.xp.cuda.Device(self._backend.gpu).use()
        if self.training is None:
            self.training = self._first.on(self._backend)
        with closing(self.training.parts(trees)) as parts:
            for part, stats in parts:
                # Each GPU downloads over its own bus, and its memory is free for the next batch.
                part = on_host(part)
                yield part, stats

    def interrupt(self) -> None:
        pass


class SeveralGpus:
    """A `Trainer`."""

    def __init__(
        self,
        table: Table,
        targets: Targets,
        growth: Growth,
        team: Sequence[Backend],
        memory_limit: int | None,
        scratch_dir: str | None,
    ) -> None:
        self.device = ",".join(backend.name for backend in team)
        self._table, self._targets, self._growth = table, targets, growth
        self._first = Training(table, targets, growth, team[0], memory_limit, scratch_dir)
        self._gpus = [_Gpu(backend, self._first, backend is team[0]) for backend in team]
        self.seconds = dict(self._first.seconds)
        self.least_trees = self._first.least_trees * _FEWEST_BATCHES * len(team)

    def digest(self) -> str:
        with timing(self.seconds, "digest"):
            return self._first.digest()

    def parts(self, trees: range) -> Generator[Part]:
        sizes = plan_batches(len(trees), self._table.n_rows, len(self._gpus))
        gpus = self._gpus[: len(sizes)]
        for gpu in gpus:
            gpu.sizes = sizes
        with timing(self.seconds, "grow"):
            yield from Dealer(trees).parts(lambda: gpus)

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        table, trees = self._table, range(first_tree, first_tree + forest.n_trees)
        n_totals = voting_of(forest, hard).n_totals
        votes = Votes(np.empty((table.n_rows, n_totals), np.int64), np.empty(table.n_rows, np.int32))
        team = team_for(table, self._first.backend)

        def vote(backend: Backend, blocks: Blocks) -> None:
            with backend.stage("out_of_bag"):
                draws = Draws(backend, bagging_of(self._targets, self._growth, backend), trees, block_draws)
                for start, block in blocks:
                    piece, rows = (
                        EncodedTable(block, len(block), table.n_levels),
                        slice(start, start + len(block)),
                    )
                    votes.totals[rows], votes.n_voters[rows] = draws.votes(
                        backend, piece, forest, hard, start
                    )

        with timing(self.seconds, "out_of_bag"), ThreadPoolExecutor(len(team), "gpuforest GPU") as threads:
            shares = team, repeat(self._targets), repeat(self._growth), divide(trees, len(team))
            block_draws = np.concatenate(list(threads.map(count_block_draws, *shares)))
            share_blocks(table, team, team[0].block_cells, BAG_BLOCK, vote)
        return votes

    def close(self) -> None:
        with ExitStack() as stack:
            for gpu in self._gpus:
                if gpu.training is not None:
                    stack.callback(gpu.training.close)


def count_block_draws(backend: Backend, targets: Targets, growth: Growth, trees: range) -> np.ndarray:
    """For `Draws`, on the host. Counting goes through every draw, so devices divide the trees."""
    with backend.stage("out_of_bag"):
        return backend.to_host(backend.block_draws(bagging_of(targets, growth, backend), trees))
