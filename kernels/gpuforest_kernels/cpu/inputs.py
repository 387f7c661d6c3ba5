"""Single-threaded loops over all rows for some criteria: their inputs, and survival's concordance."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import NumbaError, njit

from .._numba.compiling import device_function
from ..criteria.custom import tuple_reader, tuple_writer
from ..criteria.poisson import CEILING, COUNT, EXPOSURE, count_score
from ..shared.casts import float64
from ..shared.primitives import pointers, ptr_add
from ..shared.rng import SAMPLE_BLOCK, BootstrapSampler
from .bootstrap import draw_block
from .intrinsics import cpu_kernel


@cpu_kernel
def add_ceilings(inputs: np.ndarray) -> None:
    """Write the CEILING column of the Poisson criterion's inputs from the other two."""
    for row in range(len(inputs)):
        inputs[row, CEILING] = count_score(inputs[row, COUNT], inputs[row, EXPOSURE])


@cache
def custom_inputs_kernel(
    statistics: Callable, score: Callable, n_targets: int, n_statistics: int | None
) -> Callable[[np.ndarray, np.ndarray], None]:
    """Compile `kernel(y, inputs)`, which writes each row's statistics and its score as a group of one.

    `statistics` and `score` are a user's device functions. Raises a TypeError if they do not compile.
    """
    n, item = n_statistics or 1, device_function(lambda items, index: items[index])
    targets_of, sums_of = tuple_reader(n_targets, item), tuple_reader(n, item)
    write = tuple_writer(n_statistics)

    def write_inputs(y: np.ndarray, inputs: np.ndarray) -> None:
        for row in range(len(y)):
            out = ptr_add(pointers(inputs), row * (n + 1))
            write(out, statistics(*targets_of(y[row])))
            out[n] = score(float64(1), *sums_of(out))

    try:
        return njit("void(float64[:, ::1], float64[:, ::1])", nogil=True, error_model="numpy")(write_inputs)
    except NumbaError as error:
        raise TypeError("Numba cannot compile this criterion. Keep it to arithmetic on numbers.") from error


@cpu_kernel
def count_row_draws(sampler: BootstrapSampler, tree: int, block_draws: np.ndarray, draws: np.ndarray) -> None:
    """Write how often `tree` draws each row to `draws`, which needs `DRAW_CAPACITY` spare items."""
    for block in range(len(block_draws)):
        first = ptr_add(pointers(draws), block * SAMPLE_BLOCK)
        draw_block(pointers(sampler), tree, block, block_draws[block], first)


@cpu_kernel
def _weight_under(sums: np.ndarray, rank: int) -> float:
    """Return the total weight of the risks below `rank`, from a Fenwick tree."""
    total = 0.0
    while rank:
        total, rank = total + sums[rank], rank & (rank - 1)
    return total


@cpu_kernel
def weigh_pairs(
    groups: np.ndarray, events: np.ndarray, risks: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Return the weight of the concordant pairs of rows, and of all comparable pairs.

    A pair is comparable if one row is an event and the other is in a lower group, and concordant if the
    event's risk is higher. Equal risks count half. `groups` is sorted, and `risks` are ranks from 0.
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
