"""A table for the tests of `gpuforest.inspection`."""

import numpy as np
import pandas as pd


def mixed_table(n_rows, seed=0):
    """Every kind of split: float32 and float64 thresholds, few levels and many, and missing values."""
    random = np.random.default_rng(seed)
    few, many = random.integers(5, size=n_rows), random.integers(90, size=n_rows)
    size, close = random.normal(size=n_rows), random.integers(8, size=n_rows)
    signal = size * (few % 2) + (many % 3 == 0) + close / 4 + random.normal(size=n_rows) / 4
    X = pd.DataFrame(
        {
            "size": size,
            "few": pd.Categorical(few),
            "close": 1 + close * 1e-12,
            "many": pd.Categorical(many),
            "constant": 1.0,
        }
    )
    return X.mask(random.random(X.shape) < [0.1, 0.1, 0.1, 0.1, 0]), signal


def classes_of(signal, n_classes=3):
    return np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes))
