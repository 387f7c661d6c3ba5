"""Trains on several GPUs of one machine: the first bins the table, and each grows whole trees on a copy."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import repeat

import numpy as np

from gpuforest._core.types import Blocks, Growth, Table, Targets
from gpuforest.backends.interface import Backend
from gpuforest.data.rows import EncodedTable
from gpuforest.distributed.out_of_bag import bagging_on_host, count_block_draws, draws_for
from gpuforest.distributed.tree_scheduler import Dealer, Part, divide, timing
from gpuforest.engine.prediction import share_blocks, team_for
from gpuforest.engine.trainer import Training
from gpuforest.tree.forest import Forest, on_host
from gpuforest.tree.voting import Votes, voting_of
from gpuforest_kernels.shared.rng import BAG_BLOCK

# So that a quicker GPU can take more than its share.
_FEWEST_BATCHES = 2


def plan_batches(n_trees: int, trees_at_once: int, n_gpus: int) -> list[int]:
    """The trees in each batch. GPUs of equal speed take equally many batches, and so finish together.

    Batches are as large as fit: each costs the host the same launches, and all GPUs' threads share one GIL.
    """
    n_each = max(-(-n_trees // (trees_at_once * n_gpus)), _FEWEST_BATCHES)
    return [len(batch) for batch in divide(range(n_trees), n_each * n_gpus)]


def _adopt_thread(backend: Backend) -> None:
    """A new thread starts on GPU 0, which may be somebody else's."""
    backend.xp.cuda.Device(backend.gpu).use()


class _Gpu:
    """A `Grower`. The GPUs share the sizes of the batches to come."""

    def __init__(self, training: Training, sizes: list[int]) -> None:
        self._training, self._sizes = training, sizes

    def batch_size(self, n_waiting: int) -> int:
        return self._sizes.pop(0)

    def grow(self, trees: range) -> Generator[Part]:
        _adopt_thread(self._training.backend)
        with closing(self._training.parts(trees)) as parts:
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
        self._team, self._trainings = team, {team[0]: self._first}
        self.seconds = dict(self._first.seconds)
        self.least_trees = self._first.least_trees * _FEWEST_BATCHES * len(team)

    def digest(self) -> str:
        with timing(self.seconds, "digest"):
            return self._first.digest()

    def _copy_to(self, backend: Backend) -> None:
        _adopt_thread(backend)
        self._trainings[backend] = self._first.on(backend)

    def parts(self, trees: range) -> Generator[Part]:
        team = self._team[: len(trees)]
        with timing(self.seconds, "bin"), ThreadPoolExecutor(len(self._team), "gpuforest GPU") as threads:
            list(threads.map(self._copy_to, [gpu for gpu in team if gpu not in self._trainings]))
        trees_at_once = min(training.trees_at_once for training in self._trainings.values())
        sizes = plan_batches(len(trees), trees_at_once, len(self._team))
        gpus = [_Gpu(self._trainings[backend], sizes) for backend in team]
        with timing(self.seconds, "grow"):
            yield from Dealer(trees).parts(lambda: gpus)

    def out_of_bag(self, forest: Forest, hard: bool, first_tree: int = 0) -> Votes:
        table, trees = self._table, range(first_tree, first_tree + forest.n_trees)
        n_totals = voting_of(forest, hard).n_totals
        votes = Votes(np.empty((table.n_rows, n_totals), np.int64), np.empty(table.n_rows, np.int32))
        team = team_for(table, self._first.backend)

        def vote(backend: Backend, blocks: Blocks) -> None:
            with backend.stage("out_of_bag"):
                draws = draws_for(backend, bagging, trees, block_draws)
                for start, block in blocks:
                    piece = EncodedTable(block, len(block), table.n_levels)
                    part = draws.votes(backend, piece, forest, hard, start)
                    rows = slice(start, start + len(block))
                    votes.totals[rows], votes.n_voters[rows] = part

        with timing(self.seconds, "out_of_bag"), ThreadPoolExecutor(len(team), "gpuforest GPU") as threads:
            bagging = bagging_on_host(self._targets, self._growth)
            counts = threads.map(count_block_draws, team, repeat(bagging), divide(trees, len(team)))
            block_draws = np.concatenate(list(counts))
            share_blocks(table, team, team[0].block_cells, BAG_BLOCK, vote)
        return votes

    def close(self) -> None:
        with ExitStack() as stack:
            for training in self._trainings.values():
                stack.callback(training.close)
