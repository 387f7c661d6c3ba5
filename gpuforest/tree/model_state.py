"""What a fit leaves behind: all that an estimator needs to predict, to grow further and to be saved."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuforest._core.types import FastStats, TreeParams
from gpuforest.data.schema import Schema
from gpuforest.tree.forest import Forest


@dataclass(frozen=True, eq=False)
class ModelState:
    forest: Forest
    schema: Schema
    classes: np.ndarray | None  # None for regression
    target_name: str | None
    tree_params: TreeParams
    n_rows: int
    root_weight: float  # what each tree's rows weigh together; the leaves hold only relative weights
    digest: str  # of the training data
    device: str
    fast_stats: FastStats
    stage_seconds: dict[str, float]
    oob_score: float | None = None
    oob_metric: str | None = None  # the name of the user's function that gave it
    output_names: list | None = None  # of the columns of y, if it has several
    # What else was learned, by name: one-dimensional arrays of numbers, which model files keep.
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Fields that are newer than a pickle take their defaults.
        ModelState.__init__(self, **state)
