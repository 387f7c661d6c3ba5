"""Host passes over all rows that criteria need, whichever device grows the trees."""

from collections.abc import Callable

import numpy as np

from gpuforest_kernels.cpu import inputs as kernels
from gpuforest_kernels.cpu.bootstrap import DRAW_CAPACITY, count_block_draws
from gpuforest_kernels.criteria.poisson import CEILING, COUNT, EXPOSURE
from gpuforest_kernels.shared.rng import BootstrapSampler, count_blocks


def poisson_inputs(counts: np.ndarray, exposure: np.ndarray | float) -> np.ndarray:
    """Return the Poisson criterion's inputs: each row's count, exposure and highest possible score."""
    inputs = np.empty((len(counts), CEILING + 1))
    inputs[:, COUNT], inputs[:, EXPOSURE] = counts, exposure
    kernels.add_ceilings(inputs)
    return inputs


def custom_inputs(statistics: Callable, score: Callable, y: np.ndarray, length: int | None) -> np.ndarray:
    """Return the inputs of a user's criterion: each row's statistics, then its score as a group of one.

    Both functions are device functions. `statistics` returns a tuple of `length`, or one number for None.
    """
    inputs = np.empty((len(y), (length or 1) + 1))
    kernels.custom_inputs_kernel(statistics, score, y.shape[1], length)(y, inputs)
    if not (is_finite := np.isfinite(inputs[:, :-1]).all(axis=1)).all():
        raise ValueError(f"This criterion's statistics are not finite for row {is_finite.argmin()} of y.")
    if not np.isfinite(inputs[:, -1]).all():
        inputs[:, -1] = 0.0  # these scores only set the zero point of impurities
    return inputs


def row_draws(sampler: BootstrapSampler, tree: int) -> np.ndarray:
    """Return how many times each row is in the bootstrap sample of `tree`."""
    block_draws = np.empty(count_blocks(sampler.n_rows), np.int64)
    draws = np.empty(sampler.n_rows + DRAW_CAPACITY, np.int64)
    count_block_draws(sampler, tree, block_draws)
    kernels.count_row_draws(sampler, tree, block_draws, draws)
    return draws[: sampler.n_rows]


def weigh_concordant_pairs(
    times: np.ndarray, events: np.ndarray, risks: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Return the weight of the concordant pairs of rows in survival data, and of all comparable pairs."""
    # Latest first. A row that is censored at the time of an event counts as having outlived it.
    order = np.lexsort((events, -times))
    times, events = times[order], events[order]
    groups = np.concatenate([[0], ((times[1:] != times[:-1]) | (events[1:] != events[:-1])).cumsum()])
    ranks = np.unique(risks, return_inverse=True)[1]
    return kernels.weigh_pairs(groups, events > 0, ranks[order], weights[order])
