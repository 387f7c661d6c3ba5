"""Turns targets and settings into what the kernels read, and grown trees into a part of a forest."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from types import ModuleType

import numpy as np

from gpuforest.backends.interface import Work
from gpuforest.forest import Forest
from gpuforest.problem import Array, Growth, Targets
from gpuforest_kernels.layout import MAX_LEVELS_TIMES_CLASSES, MAX_ROWS
from gpuforest_kernels.shared.criteria import CRITERIA
from gpuforest_kernels.shared.job import WEIGHT_BITS, Bins, Job
from gpuforest_kernels.shared.rng import Bagging
from gpuforest_kernels.shared.workspace import Extent


def refuse_past_limits(n_levels: np.ndarray, targets: Targets, growth: Growth) -> None:
    if growth.n_draws is not None and growth.n_draws > MAX_ROWS:
        raise ValueError(f"max_samples asks for {growth.n_draws:,} draws; the limit is {MAX_ROWS:,}.")
    if (int(n_levels.max()) + 2) * targets.n_classes > MAX_LEVELS_TIMES_CLASSES:
        raise ValueError(
            f"Column {n_levels.argmax()} has {n_levels.max():,} levels and there are "
            f"{targets.n_classes:,} classes. Their product must be under {MAX_LEVELS_TIMES_CLASSES:,}."
        )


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


class Finisher:
    """Completes trees as a backend yields them."""

    def __init__(self, targets: Targets, growth: Growth) -> None:
        self._exponents = (0, 0) if targets.n_classes else _exponents(targets.values)

    def __call__(self, part: Forest) -> Forest:
        return replace(part, top_exponent=self._exponents[0], bottom_exponent=self._exponents[1])


def _poisson_odds(mean: float) -> np.ndarray:
    """See `Bagging.group_odds`. Fractions make them the same on every machine."""
    terms = [Fraction(1)]
    while len(terms) < 2 * mean + 40:
        terms.append(terms[-1] * Fraction(mean) / len(terms))
    total = sum(terms)
    return np.array([int(part / total * 2**53) for part in accumulate(terms)], np.int64)


def make_bagging(xp: ModuleType, targets: Targets, growth: Growth) -> Bagging:
    """The targets' weights are integers."""
    unused, weights, groups = xp.zeros(1, np.int64), targets.weights, targets.groups
    n_groups = 0 if groups is None else int(groups.max()) + 1
    return Bagging(
        seed=int(np.uint64(growth.seed).view(np.int64)),
        n_rows=len(targets.values),
        n_draws=0 if n_groups else int(growth.n_draws or 0),
        weighted=weights is not None,
        odds_before=unused if weights is None else xp.concatenate([unused, weights]).cumsum(),
        groups=unused.view(np.int32) if groups is None else groups,
        n_groups=n_groups,
        group_odds=xp.asarray(_poisson_odds((growth.n_draws or 0) / n_groups)) if n_groups else unused,
    )


def make_work(
    xp: ModuleType,
    most_fixed_labels: int,
    bins: Bins,
    ranks: Array,
    n_levels: np.ndarray,
    targets: Targets,
    growth: Growth,
) -> Work:
    """All arrays but `n_levels` are of `xp`, and the targets' weights are integers."""
    n_classes, unused = max(targets.n_classes, 1), xp.zeros(1, np.int64)
    bagging = make_bagging(xp, targets, growth)
    # Where rows are drawn, their weights only set the odds.
    weighs_classes = growth.balance_each_sample and growth.n_draws is not None
    weighs_rows = targets.weights is not None and not bagging.n_draws
    weights = (targets.weights,) if weighs_rows else (unused,) if weighs_classes else ()
    n_slots = 2 if targets.n_classes == 1 else n_classes  # a lone class needs no kernels of its own
    criterion = CRITERIA[growth.criterion]((0,) * n_slots if n_slots <= most_fixed_labels else ())
    counts_draws = (0,) if weights and growth.min_samples_leaf > 1 else ()
    job = Job(
        criterion=criterion,
        bins=bins,
        ranks=ranks,
        row_stride=ranks.shape[1],
        n_classes=n_classes,
        label_bits=(n_classes - 1).bit_length(),
        labels=targets.values if targets.n_classes else unused.view(np.int32),
        moments=unused.view(np.float64) if targets.n_classes else targets.values,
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
    level_counts = np.sort(n_levels[n_levels > 0].astype(np.int64) + 1)[::-1][: job.max_features]
    width = n_slots + criterion.n_moments() + len(counts_draws)
    return Work(job, bagging, Extent(n_slots, width, job.max_features, level_counts), targets.n_classes)
