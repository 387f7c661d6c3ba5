"""The result of a fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from gpuforest._core.types import FastStats, TreeParams
from gpuforest.data.schema import Schema
from gpuforest.tree.forest import Forest


@dataclass(frozen=True, eq=False)
class ModelState:
    """All that a fitted estimator needs to predict, to grow more trees and to be saved."""

    forest: Forest
    schema: Schema
    classes: np.ndarray | None  # None for regression
    target_name: str | None
    tree_params: TreeParams
    n_rows: int  # in the training data
    root_weight: float  # the total weight of each tree's rows; the leaves hold only relative weights
    digest: str  # a hash of the training data
    device: str  # where the trees were grown
    fast_stats: FastStats
    stage_seconds: dict[str, float]
    oob_score: float | None = None
    oob_metric: str | None = None  # the name of the user's function, if one computed `oob_score`
    output_names: list | None = None  # of the columns of y, if it has several
    # Further results by name, such as the pruning curve: 1-D numeric arrays that model files keep.
    extras: dict[str, np.ndarray] = field(default_factory=dict)


def state_of(model: Any) -> ModelState:
    """Return what a fitted estimator has learned. It is much quicker than scikit-learn's check_is_fitted."""
    if not hasattr(model, "_state"):
        raise TypeError(
            f"Expected a gpuforest estimator, not a {type(model).__name__}. "
            "Of a Pipeline pass its last step, and of a search its best_estimator_."
        )
    if model._state is None:
        raise NotFittedError(f"This {type(model).__name__} instance is not fitted yet. Call 'fit' first.")
    return model._state
