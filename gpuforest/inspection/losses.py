"""The losses of out-of-bag tools. They are worked out on a scale near 1, where they add up exactly."""

import math
from typing import NamedTuple

import numpy as np

from gpuforest._core.types import Array, Targets
from gpuforest.backends.interface import Backend
from gpuforest.tree.model_state import ModelState

CLASS_LOSSES = "error_rate", "brier"
VALUE_LOSSES = "squared_error", "absolute_error", "poisson_deviance"


def choose_loss(state: ModelState, loss: str | None, for_classes: str) -> str:
    is_rate = state.tree_params.criterion == "poisson" or state.forest.leaves.link == "exp"
    if state.forest.n_classes or state.forest.leaves.link == "logistic":
        default, choices = for_classes, list(CLASS_LOSSES)
    elif is_rate:
        default, choices = "poisson_deviance", list(VALUE_LOSSES)
    else:
        # Other trees may predict 0 or less, where the deviance has no value.
        choices = [name for name in VALUE_LOSSES if name != "poisson_deviance"]
        default = state.tree_params.criterion if state.tree_params.criterion in choices else "squared_error"
    if loss is not None and loss not in choices:
        raise ValueError(f"For this model, loss must be {' or '.join(map(repr, choices))}, not {loss!r}.")
    return loss or default


class Loss(NamedTuple):
    name: str
    targets: Targets  # on the host
    exponent: int  # targets and predictions are divided by 2 to this power

    @classmethod
    def on(cls, name: str, targets: Targets) -> "Loss":
        if name in CLASS_LOSSES:
            return cls(name, targets, 0)
        outcomes = targets.outcomes
        if targets.leaves.link is None and targets.leaves.n_values != outcomes[0].size:
            raise ValueError(f"This criterion's leaf values are not shaped like y, so they have no {name}.")
        half_range = np.max(outcomes.max(axis=0) / 2 - outcomes.min(axis=0) / 2)
        return cls(name, targets, math.frexp(half_range or np.abs(outcomes).max())[1])

    def truths(self, backend: Backend, rows: slice) -> Array:
        """float64 (rows, outputs)."""
        values = np.ldexp(self.targets.outcomes[rows].astype(np.float64), -self.exponent)
        return backend.to_device(values.reshape(len(values), -1))

    def exposures(self, backend: Backend, rows: slice) -> Array:
        exposure = self.targets.exposure
        return (
            backend.xp.ones(rows.stop - rows.start) if exposure is None else backend.to_device(exposure[rows])
        )

    def of(self, backend: Backend, truths: Array, predictions: Array, exposures: Array) -> Array:
        """Each row's loss, added up over the outputs. `predictions` are on their own scale."""
        xp = backend.xp
        if self.targets.n_classes:
            if self.name == "error_rate":
                return (predictions.argmax(axis=1) != truths[:, 0]).astype(np.float64)
            return ((predictions - (xp.arange(self.targets.n_classes) == truths)) ** 2).sum(axis=1) / 2
        means = xp.ldexp(predictions, -self.exponent) * exposures[:, None]
        if self.name == "error_rate":
            losses = ((means > 0.5) != truths).astype(np.float64)
        elif self.name == "poisson_deviance":
            logs = xp.log(xp.where(truths > 0, truths, 1.0)) - xp.log(xp.maximum(means, np.finfo(float).tiny))
            losses = 2 * (truths * logs - truths + means)
        else:
            losses = abs(means - truths) if self.name == "absolute_error" else (means - truths) ** 2
        return losses.sum(axis=1)

    def unscaled(self, means: np.ndarray) -> np.ndarray:
        """Means over rows, in the units of the targets and averaged over the outputs."""
        n_outputs = self.targets.outcomes[0].size
        return np.ldexp(means / n_outputs, self.exponent * (2 if self.name == "squared_error" else 1))
