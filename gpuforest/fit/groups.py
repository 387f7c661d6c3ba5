"""The `groups` argument of `fit`: rows that the bootstrap draws together."""

from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest._core.types import Targets
from gpuforest.data.arrays import is_on_gpu, to_host
from gpuforest.data.columns import decoded, to_column
from gpuforest.data.labels import as_vector, shape_of
from gpuforest.fit.parameters import Parameters


def encode_groups(groups: Any, targets: Targets, parameters: Parameters) -> Targets:
    """Return the targets with groups numbered in order of appearance, whatever their spelling."""
    if not parameters.get("bootstrap"):
        raise ValueError("groups needs a forest with bootstrap=True: without it, each tree takes every row.")
    if parameters.get("class_weight") == "balanced_subsample":
        raise ValueError("groups cannot be combined with class_weight='balanced_subsample'. Use 'balanced'.")
    vector, n_rows = as_vector(to_host(groups) if is_on_gpu(groups) else groups), len(targets.values)
    if (shape := shape_of(vector)) != (n_rows,):
        raise ValueError(f"groups.shape == {shape}, expected {(n_rows,)}: one group for each row.")
    column = decoded(to_column(vector, "groups"))
    if (is_missing := np.asarray(column.is_null(nan_is_null=True))).any():
        raise ValueError(
            f"groups is missing in {is_missing.sum():,} rows, first in row {is_missing.argmax()}."
        )
    if targets.weights is None:
        return targets._replace(groups=_numbered(column))
    # Each tree is forced to draw one group. Groups of zero weight get no number, so it is never one of them.
    has_weight, numbers = to_host(targets.weights) > 0, np.zeros(n_rows, np.int32)
    numbers[has_weight] = _numbered(column.filter(has_weight))
    return targets._replace(groups=numbers)


def _numbered(column: pa.ChunkedArray) -> np.ndarray:
    return np.array(column.dictionary_encode().combine_chunks().indices, np.int32)
