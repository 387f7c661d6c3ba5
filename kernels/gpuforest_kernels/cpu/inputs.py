"""Row by row work that comes before growing, or scores its result, for some criteria."""

import numpy as np

from ..criteria.poisson import CEILING, COUNT, EXPOSURE, count_score
from ..shared.primitives import pointers
from ..shared.rng import SAMPLE_BLOCK, BootstrapSampler, drawn_row, own_draws
from .intrinsics import cpu_kernel


@cpu_kernel
def add_ceilings(inputs: np.ndarray) -> None:
    """Completes Poisson's inputs."""
    for row in range(len(inputs)):
        inputs[row, CEILING] = count_score(inputs[row, COUNT], inputs[row, EXPOSURE])


@cpu_kernel
def count_row_draws(sampler: BootstrapSampler, tree: int, block_draws: np.ndarray, draws: np.ndarray) -> None:
    raw = pointers(sampler)
    for row in range(len(draws)):
        draws[row] = 0 if raw.n_draws else own_draws(raw, tree, row)
    for block in range(len(block_draws)):
        for draw in range(block_draws[block]):
            draws[block * SAMPLE_BLOCK + drawn_row(raw, tree, block, draw)] += 1


@cpu_kernel
def _weight_under(sums: np.ndarray, rank: int) -> float:
    total = 0.0
    while rank:
        total, rank = total + sums[rank], rank & (rank - 1)
    return total


@cpu_kernel
def weigh_pairs(
    groups: np.ndarray, events: np.ndarray, risks: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Weighs the pairs of an event and a row of an earlier group: where the event's risk is higher; and all.

    `groups` never falls, and `risks` are ranks from 0. Equal risks count half.
    """
    sums = np.zeros(len(risks) + 1)  # a Fenwick tree
    concordant = comparable = earlier = 0.0
    n_added = 0
    for row in range(len(risks)):
        while groups[n_added] < groups[row]:
            rank, earlier = risks[n_added] + 1, earlier + weights[n_added]
            while rank < len(sums):
                sums[rank] += weights[n_added]
                rank += rank & -rank
            n_added += 1
        if events[row]:
            lower = (_weight_under(sums, risks[row]) + _weight_under(sums, risks[row] + 1)) / 2
            concordant, comparable = concordant + weights[row] * lower, comparable + weights[row] * earlier
    return concordant, comparable
