"""Trains trees on any backend: bins the table once, then grows ranges of trees and scores them out of bag."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from time import perf_counter
from types import ModuleType

import numpy as np

from gpuforest.backends.interface import Backend, Work
from gpuforest.data.binning import find_bins
from gpuforest.forest import Forest, join
from gpuforest.prediction import average, blocks_of, voting_of
from gpuforest.problem import Array, FastStats, Growth, Table, Targets
from gpuforest_kernels.layout import MAX_LEVELS_TIMES_CLASSES, MAX_RANK, MAX_ROWS
from gpuforest_kernels.shared.criteria import CRITERIA
from gpuforest_kernels.shared.job import WEIGHT_BITS, Job
from gpuforest_kernels.shared.rng import BAG_BLOCK, Bagging
from gpuforest_kernels.shared.routing import MAX_TREES
from gpuforest_kernels.shared.workspace import Extent

# Out-of-bag rows are marked for this many (tree, row) pairs at a time.
_MARKED_PAIRS = 1 << 27


def integer_weights(xp: ModuleType, weights: Array | None) -> Array | None:
    """The weights times a power of two, rounded, with no positive one lost. None if all are equal."""
    if weights is None:
        return None
    weights = xp.asarray(weights)
    heaviest = float(weights.max())
    if float(weights.min()) == heaviest:
        return None
    exponent = WEIGHT_BITS - len(weights).bit_length() - math.frexp(heaviest)[1]
    return xp.maximum(xp.rint(xp.ldexp(weights, exponent)), weights > 0).astype(np.int64)


def _exponents(values: Array) -> tuple[int, int]:
    """See `Forest.top_exponent`."""
    sizes = abs(values)
    largest = float(sizes.max())
    if largest == 0:
        return 0, 0
    return math.frexp(largest)[1], math.frexp(float(sizes[sizes > 0].min()))[1] - 53


def _new_ranks(xp: ModuleType, n_rows: int, n_columns: int) -> Array:
    """Zeros, with rows padded to whole cache lines or halves of them, unless that wastes much."""
    padded = -(-n_columns // 32) * 32 if n_columns > 16 else 1 << (n_columns - 1).bit_length()
    stride = padded if 3 * padded <= 4 * n_columns else n_columns
    memory = xp.zeros(n_rows * stride + 32, np.uint16)
    start = -memory.ctypes.data % 64 // 2 if xp is np else 0
    return memory[start : start + n_rows * stride].reshape(n_rows, stride)


class Training:
    """One table, binned on one backend."""

    def __init__(self, table: Table, targets: Targets, growth: Growth, backend: Backend) -> None:
        if growth.n_draws is not None and growth.n_draws > MAX_ROWS:
            raise ValueError(f"max_samples asks for {growth.n_draws:,} draws; the limit is {MAX_ROWS:,}.")
        if (int(table.n_levels.max()) + 2) * targets.n_classes > MAX_LEVELS_TIMES_CLASSES:
            raise ValueError(
                f"Column {table.n_levels.argmax()} has {table.n_levels.max():,} levels and there are "
                f"{targets.n_classes:,} classes. Their product must be under {MAX_LEVELS_TIMES_CLASSES:,}."
            )
        self.seconds: dict[str, float] = {}
        self._table, self._backend, self._n_classes = table, backend, targets.n_classes
        with self._stage("bin"):
            self._targets = backend.bring(targets.values)
            self._weights = integer_weights(backend.xp, backend.bring(targets.weights))
            self._exponents = (0, 0) if targets.n_classes else _exponents(self._targets)
            self._work = self._plan(growth)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = perf_counter()
        with self._backend.stage(name):
            yield
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - start

    def _plan(self, growth: Growth) -> Work:
        backend, xp, table = self._backend, self._backend.xp, self._table
        n_levels = table.n_levels
        # Each block goes through all of a column's edges, which is wasteful if it has far fewer rows.
        cells = min(max(MAX_RANK * len(n_levels), backend.block_cells), backend.most_block_cells)
        bins = find_bins(backend, blocks_of(table, cells), table.n_rows, n_levels)
        ranks = _new_ranks(xp, table.n_rows, len(n_levels))
        for start, block in blocks_of(table, cells):
            backend.rank(bins, block, ranks[start : start + len(block)])

        n_classes, unused = max(self._n_classes, 1), xp.zeros(1, np.int64)
        # With a bootstrap, row weights only set the odds of the draws.
        weighs_classes = growth.balance_each_sample and growth.n_draws is not None
        weighs_rows = self._weights is not None and growth.n_draws is None
        weights = (self._weights,) if weighs_rows else (unused,) if weighs_classes else ()
        n_slots = 2 if self._n_classes == 1 else n_classes  # a lone class needs no kernels of its own
        criterion = CRITERIA[growth.criterion]((0,) * n_slots if n_slots <= backend.most_fixed_labels else ())
        counts_draws = (0,) if weights and growth.min_samples_leaf > 1 else ()
        job = Job(
            criterion=criterion,
            bins=bins,
            ranks=ranks,
            row_stride=ranks.shape[1],
            n_classes=n_classes,
            label_bits=(n_classes - 1).bit_length(),
            labels=self._targets if self._n_classes else unused.view(np.int32),
            moments=unused.view(np.float64) if self._n_classes else self._targets,
            weights=weights,
            weighs_classes=bool(weighs_classes),
            counts_draws=counts_draws,
            max_features=min(int(growth.max_features), len(n_levels)),
            max_depth=int(min(MAX_ROWS if growth.max_depth is None else growth.max_depth, MAX_ROWS)),
            min_samples_split=int(min(growth.min_samples_split, MAX_ROWS + 1)),
            min_samples_leaf=int(min(growth.min_samples_leaf, MAX_ROWS)),
            min_weight_fraction_leaf=float(growth.min_weight_fraction_leaf),
            min_impurity_decrease=float(growth.min_impurity_decrease),
            max_exact_levels=int(growth.max_exact_levels),
            level_penalty=float(growth.level_penalty),
            fast=bool(growth.fast),
        )
        bagging = Bagging(
            seed=int(np.uint64(growth.seed).view(np.int64)),
            n_rows=table.n_rows,
            n_draws=int(growth.n_draws or 0),
            weighted=self._weights is not None,
            odds_before=unused if self._weights is None else xp.concatenate([unused, self._weights]).cumsum(),
        )
        level_counts = np.sort(n_levels[n_levels > 0].astype(np.int64) + 1)[::-1][: job.max_features]
        width = n_slots + criterion.n_moments() + len(counts_draws)
        return Work(job, bagging, Extent(n_slots, width, job.max_features, level_counts), self._n_classes)

    def digest(self) -> str:
        """A hash of the table, the targets and the weights, as the trees see them."""
        job, digest = self._work.job, hashlib.sha256()
        with self._stage("digest"):
            for array in (job.bins.upper_starts, job.bins.uppers, job.ranks, self._targets, self._weights):
                if array is not None:
                    digest.update(self._backend.checksum(array))
        return digest.hexdigest()

    def grow(
        self, trees: range, on_progress: Callable[[int], None] | None = None
    ) -> tuple[Forest, FastStats]:
        if trees.stop > MAX_TREES:
            raise ValueError(f"n_estimators is {trees.stop:,}; the limit is {MAX_TREES:,}.")
        total = FastStats()

        def counted(parts: Iterator[tuple[Forest, FastStats]]) -> Iterator[Forest]:
            nonlocal total
            for part, stats in parts:
                total = total.plus(stats)
                if on_progress:
                    on_progress(part.n_trees)
                yield part

        with self._stage("grow"), closing(self._backend.grow(self._work, trees)) as parts:
            forest = join(counted(parts), len(trees))
        return replace(forest, top_exponent=self._exponents[0], bottom_exponent=self._exponents[1]), total

    def out_of_bag(self, forest: Forest, hard: bool) -> np.ndarray:
        """Each row's prediction by the trees that never drew it; NaN if there are none."""
        backend, bagging, voting = self._backend, self._work.bagging, voting_of(forest, hard)
        result = np.empty((bagging.n_rows, max(forest.n_classes, 1)))
        cells = min(backend.block_cells, _MARKED_PAIRS * len(self._table.n_levels) // forest.n_trees)
        with self._stage("out_of_bag"):
            block_draws = backend.block_draws(bagging, range(forest.n_trees))
            for start, block in blocks_of(self._table, cells, BAG_BLOCK):
                in_bag = backend.in_bag(bagging, block_draws, start // BAG_BLOCK, len(block))
                totals = backend.vote(forest, voting, block, in_bag)
                n_voters = forest.n_trees - in_bag.sum(axis=0, dtype=np.int32)
                result[start : start + len(block)] = backend.to_host(
                    average(voting, totals, n_voters[:, None])
                )
        return result
