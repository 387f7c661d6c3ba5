"""Seeded synthetic tables for the demo, tests and benchmarks."""

import numpy as np
import pyarrow as pa

_PLANS = ["basic", "family", "premium", "student", "trial"]
_CATEGORY_SIZES = {"channel": 3, "device": 6, "region": 9, "sector": 12, "product": 30, "store": 200}


def mixed_table(n_rows: int, seed: int = 0) -> pa.Table:
    """Return a table of made-up customers, with a `target` column of 5 plans.

    It has numbers, a flag, strings of 3 to 200 levels and missing values. The plan depends on most columns,
    on one interaction, and on noise. Every seed draws from the same population.
    """
    population, rng = np.random.default_rng(2**32), np.random.default_rng(seed)

    def effects(size: int) -> np.ndarray:
        return population.standard_normal((size, len(_PLANS)))

    age, income, usage, noise = rng.standard_normal((4, n_rows))
    visits = rng.poisson(4, n_rows)
    is_member = rng.random(n_rows) < 0.3
    signals = np.column_stack([age, income, np.sin(2 * usage), age * usage, (visits - 4) / 4, is_member])
    appeal = signals @ effects(signals.shape[1])
    columns = {
        "age": pa.array(np.round(45 + 12 * age.clip(-2.25, 4)).astype(np.int16)),
        "income": pa.array(np.round(40_000 * np.exp(income / 2)), mask=rng.random(n_rows) < 0.1),
        "usage": pa.array(usage.astype(np.float32), mask=rng.random(n_rows) < 0.02),
        "noise": pa.array(noise.astype(np.float32)),
        "visits": pa.array(visits),
        "is_member": pa.array(is_member),
    }
    for name, size in _CATEGORY_SIZES.items():
        levels = (size * rng.random(n_rows) ** 1.5).astype(np.int32)  # some are much rarer than others
        appeal += effects(size)[levels] * (2 / np.sqrt(size))
        names = pa.array([f"{name} {level + 1}" for level in range(size)])
        columns[name] = names.take(pa.array(levels, mask=rng.random(n_rows) < 0.03))
    plans = (appeal + 0.5 * rng.gumbel(size=appeal.shape)).argmax(axis=1)
    return pa.table(columns | {"target": pa.array(_PLANS).take(plans)})


def higgs_shaped(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Generate a synthetic two-class table with as many columns as the HIGGS data set.

    Parameters
    ----------
    n_rows : int
        The number of rows.
    seed : int, default=0
        The seed of the random generator. The same seed and `n_rows` give the same table.

    Returns
    -------
    X : ndarray of shape (n_rows, 28), dtype float32
        Independent standard normal features.
    y : ndarray of shape (n_rows,), dtype int32
        Labels 0 and 1: a noisy, partly nonlinear function of the first 12 features.

    Examples
    --------
    >>> from gpuforest.data.generated import higgs_shaped
    >>> X, y = higgs_shaped(1000)
    >>> X.shape, sorted(set(y.tolist()))
    ((1000, 28), [0, 1])
    """
    X, signal = noisy_signal(n_rows, 28, np.random.default_rng(seed))
    return X, (signal > 0).astype(np.int32)


def noisy_signal(n_rows: int, n_columns: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return standard normal float32 columns, and a noisy function of the first 12 (reused, if fewer)."""
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    x8, x9, x10, x11 = (X[:, column % n_columns] for column in range(8, 12))
    signal = 0.4 * X[:, :8].sum(axis=1) + x8 * x9 + np.sin(2 * x10) + 0.5 * (x11**2 - 1)
    return X, signal + rng.logistic(size=n_rows)
