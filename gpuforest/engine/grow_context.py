"""Turns targets and settings into the `GrowContext` that a backend grows trees from."""

import math
from collections.abc import Generator
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from types import ModuleType

import numpy as np

from gpuforest._core.types import Array, Targets, TreeParams
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.criteria import row_draws
from gpuforest.backends.interface import Backend, GrowContext, GrownTrees, map_arrays
from gpuforest_kernels.criteria.chi2 import ChiSquared
from gpuforest_kernels.layout import MAX_LEVELS_TIMES_CLASSES, MAX_ROWS, RECORD_VALUE
from gpuforest_kernels.shared.criteria import Criterion, Entropy, Gini, SquaredError
from gpuforest_kernels.shared.params import WEIGHT_BITS, BinMapper, KernelParams
from gpuforest_kernels.shared.rng import BootstrapSampler
from gpuforest_kernels.shared.workspace import ScratchDims


def check_limits(n_levels: np.ndarray, targets: Targets, tree_params: TreeParams) -> None:
    """Raise a ValueError if the bootstrap sample or a level histogram would be too large for the kernels."""
    if tree_params.n_draws is not None and tree_params.n_draws > MAX_ROWS:
        raise ValueError(f"max_samples asks for {tree_params.n_draws:,} draws; the limit is {MAX_ROWS:,}.")
    if (int(n_levels.max()) + 2) * targets.n_classes > MAX_LEVELS_TIMES_CLASSES:
        raise ValueError(
            f"Column {n_levels.argmax()} has {n_levels.max():,} levels and there are "
            f"{targets.n_classes:,} classes. Their product must be under {MAX_LEVELS_TIMES_CLASSES:,}."
        )


def why_cpu_only(targets: Targets) -> str | None:
    """Return the reason that these targets' criterion cannot run on a GPU, or None if it can."""
    return getattr(targets.criterion, "why_cpu_only", None)


def why_not_streamed(targets: Targets) -> str | None:
    """Return the reason that these targets' criterion cannot train out of core, or None if it can."""
    return getattr(targets.criterion, "why_not_streamed", None)


def integer_weights(xp: ModuleType, weights: Array | None) -> Array | None:
    """Return the weights scaled by a power of two and rounded, with 1 for any that is positive but tiny.

    Returns None if all the weights are equal.
    """
    if weights is None:
        return None
    weights = xp.asarray(weights)
    if float(weights.min()) == float(weights.max()):
        return None
    return xp.maximum(xp.rint(xp.ldexp(weights, _weight_shift(weights))), weights > 0).astype(np.int64)


def _weight_shift(weights: Array) -> int:
    """Return the power of two that keeps the scaled weights' sum within `WEIGHT_BITS` bits."""
    return WEIGHT_BITS - len(weights).bit_length() - math.frexp(float(weights.max()))[1]


def weight_unit(weights: Array) -> float:
    """Return the sample weight that an integer weight of 1 stands for (see `integer_weights`)."""
    lightest = float(weights.min())
    return lightest if lightest == float(weights.max()) else math.ldexp(1.0, -_weight_shift(weights))


def grow_parts(
    backend: Backend, context: GrowContext, targets: Targets, trees: range
) -> Generator[GrownTrees]:
    """Yield the trees in order, a few at a time, from a table that is whole in the backend's memory."""
    if targets.tree_preparer is None:
        yield from backend.grow(context, trees)
        return
    # Each tree has inputs of its own, so it is grown as a batch of one.
    prepare, sampler = targets.tree_preparer(targets), map_arrays(context.sampler, backend.to_host)
    weights = backend.to_host(context.params.weights[0]).astype(np.float64) if context.params.weights else 1.0

    def grow(context: GrowContext, tree: int, grower: Backend) -> GrownTrees:
        inputs, attached = prepare(row_draws(sampler, tree) * weights)
        params = context.params._replace(inputs=grower.to_device(inputs.reshape(-1)))
        [(part, stats)] = grower.grow(context._replace(params=params), range(tree, tree + 1))
        return replace(part, attached=attached), stats

    if isinstance(backend, CpuBackend):
        yield from backend.map_trees(lambda own, tree: grow(own, tree, CpuBackend(1)), context, trees)
    else:
        yield from (grow(context, tree, backend) for tree in trees)


def _poisson_cdf(mean: float) -> np.ndarray:
    """Return the Poisson CDF in units of 2**-53. Exact fractions make it the same on every machine."""
    terms = [Fraction(1)]
    while len(terms) < 2 * mean + 40:
        terms.append(terms[-1] * Fraction(mean) / len(terms))
    total = sum(terms)
    return np.array([int(part / total * 2**53) for part in accumulate(terms)], np.int64)


def make_sampler(xp: ModuleType, targets: Targets, tree_params: TreeParams) -> BootstrapSampler:
    """Return the bootstrap sampler of a fit, in arrays of `xp`. `targets` must have `integer_weights`."""
    unused, weights, groups = xp.zeros(1, np.int64), targets.weights, targets.groups
    n_groups = 0 if groups is None else int(groups.max()) + 1
    return BootstrapSampler(
        seed=int(np.uint64(tree_params.seed).view(np.int64)),
        n_rows=len(targets.values),
        n_draws=0 if n_groups else int(tree_params.n_draws or 0),
        weighted=weights is not None,
        cumulative_weights=unused if weights is None else xp.concatenate([unused, weights]).cumsum(),
        groups=unused.view(np.int32) if groups is None else groups,
        n_groups=n_groups,
        group_cdf=xp.asarray(_poisson_cdf((tree_params.n_draws or 0) / n_groups)) if n_groups else unused,
    )


def _criterion_for(targets: Targets, tree_params: TreeParams, n_slots: int, max_fixed: int) -> Criterion:
    """Return the kernels' criterion. Up to `max_fixed` label slots, it is compiled for their number."""
    if targets.criterion is not None:
        return targets.criterion
    fixed_labels = (0,) * n_slots if n_slots <= max_fixed else ()
    if tree_params.criterion == "chi2":
        return ChiSquared(fixed_labels, n_slots, tree_params.significance)
    classes = {"gini": Gini, "entropy": Entropy, "squared_error": SquaredError}
    return classes[tree_params.criterion](fixed_labels)


def make_context(
    xp: ModuleType,
    max_fixed_labels: int,
    mapper: BinMapper,
    bins: Array,
    n_levels: np.ndarray,
    targets: Targets,
    tree_params: TreeParams,
) -> GrowContext:
    """Return the context for growing trees on a binned table.

    Every array but `n_levels` belongs to `xp`, and `targets` must have `integer_weights`.
    """
    n_classes, unused = max(targets.n_classes, 1), xp.zeros(1, np.int64)
    sampler = make_sampler(xp, targets, tree_params)
    # When rows are drawn, weights are their sampling probabilities, and do not count again in the trees.
    weighs_classes = tree_params.balance_each_sample and tree_params.n_draws is not None
    weighs_rows = targets.weights is not None and not sampler.n_draws
    weights = (targets.weights,) if weighs_rows else (unused,) if weighs_classes else ()
    n_slots = 2 if targets.n_classes == 1 else n_classes  # a single class reuses the binary kernels
    criterion = _criterion_for(targets, tree_params, n_slots, max_fixed_labels)
    summaries = () if targets.inputs is None else (RECORD_VALUE + targets.leaves.n_values,)
    inputs = targets.values if targets.inputs is None else targets.inputs
    counts_draws = (0,) if weights and tree_params.min_samples_leaf > 1 else ()
    splittable = np.ones(len(n_levels), bool) if targets.splittable is None else targets.splittable
    max_depth = min(tree_params.max_depth or MAX_ROWS, (tree_params.max_leaf_nodes or MAX_ROWS) - 1, MAX_ROWS)
    params = KernelParams(
        criterion=criterion,
        mapper=mapper,
        bins=bins,
        row_stride=bins.shape[1],
        n_classes=n_classes,
        label_bits=(n_classes - 1).bit_length(),
        labels=targets.values if targets.n_classes else unused.view(np.int32),
        inputs=unused.view(np.float64) if targets.n_classes else inputs.reshape(-1),
        summary_words=summaries,
        splittable=(xp.asarray(splittable.astype(np.uint8)),) if summaries else (),
        counts_cuts=(0,) if isinstance(criterion, ChiSquared) else (),
        weights=weights,
        weighs_classes=bool(weighs_classes),
        counts_draws=counts_draws,
        max_features=min(int(tree_params.max_features), len(n_levels)),
        max_depth=int(max_depth),
        min_samples_split=int(min(tree_params.min_samples_split, MAX_ROWS + 1)),
        min_samples_leaf=int(min(tree_params.min_samples_leaf, MAX_ROWS)),
        min_weight_fraction_leaf=float(tree_params.min_weight_fraction_leaf),
        min_impurity_decrease=float(tree_params.min_impurity_decrease),
        max_exact_levels=int(tree_params.max_exact_levels),
        level_penalty=float(tree_params.level_penalty),
        fast=bool(tree_params.fast),
    )
    level_counts = np.sort(n_levels[n_levels > 0].astype(np.int64) + 1)[::-1][: params.max_features]
    width = n_slots + criterion.n_moments() + len(counts_draws)
    dims = ScratchDims(n_slots, width, params.max_features, level_counts, n_factors=criterion.n_factors())
    if summaries:
        # A leaf and a wrapped threshold split for each `min_samples_leaf` entries, doubled as a margin.
        n_words = -(-(2 * summaries[0] + 5) // -(-tree_params.min_samples_leaf // 2))
        thread_class = getattr(criterion, "thread_class", None)
        dims = dims._replace(n_ranges=criterion.n_inputs(), record_words=n_words, thread_class=thread_class)
    return GrowContext(params, sampler, dims, targets.n_classes)
