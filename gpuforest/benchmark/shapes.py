"""Generates seeded tables of any shape."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gpuforest._core.ranges import even_slices
from gpuforest.data.generated import noisy_signal


class Generated(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    categorical: list[int]  # the columns that hold level codes


def generate(
    rows: int, columns: int = 28, categorical: int = 0, levels: Sequence[int] = (8, 30), classes: int = 2
) -> Generated:
    """Return a table, by default the higgs-shaped one. With `classes=0`, y is its continuous noisy signal.

    The categorical columns are spread evenly, so only some carry signal. Their numbers of levels rise from
    `levels[0]` to `levels[-1]`, and their codes are in random order.
    """
    rng = np.random.default_rng(0)
    X, y = noisy_signal(rows, columns, rng)
    if classes:
        edges = [0.0] if classes == 2 else np.quantile(y, np.arange(1, classes) / classes)
        y = np.searchsorted(edges, y).astype(np.int32)

    chosen = [part.start for part in even_slices(columns, categorical)] if categorical else []
    for column, size in zip(chosen, np.linspace(levels[0], levels[-1], categorical, dtype=int), strict=True):
        edges = [NormalDist().inv_cdf(level / size) for level in range(1, size)]
        X[:, column] = rng.permutation(size)[np.searchsorted(edges, X[:, column])]
    return Generated(X, y, chosen)
