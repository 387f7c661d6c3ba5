"""Names the losses on held-out rows, picks a model's default, and evaluates them on arrays.

`gpuforest_kernels.shared.losses` has the formulas for compiled code, and explains the Brier score's scale.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuforest._core.types import Array, Targets
from gpuforest.backends.interface import Backend
from gpuforest.tree.forest import Forest
from gpuforest.tree.model_state import ModelState
from gpuforest_kernels.shared import losses as codes

# The name of each loss, and the formula that kernels use for it.
KERNEL_LOSSES = {
    "error_rate": codes.WRONG_SIDE,
    "brier": codes.SQUARED_ERROR,
    "squared_error": codes.SQUARED_ERROR,
    "absolute_error": codes.ABSOLUTE_ERROR,
    "poisson_deviance": codes.POISSON_DEVIANCE,
}
_CLASS_LOSSES = "error_rate", "brier"
_CRITERION_LOSSES = {"absolute_error": "absolute_error", "poisson": "poisson_deviance"}
_TITLES = {
    codes.SQUARED_ERROR: "squared error",
    codes.ABSOLUTE_ERROR: "absolute error",
    codes.POISSON_DEVIANCE: "Poisson deviance",
}


def default_loss(forest: Forest, criterion: str) -> str:
    """Return the name of the loss that matches what these trees were grown to minimise."""
    if forest.n_classes:
        return "brier"
    return forest.leaves.model.default_loss or _CRITERION_LOSSES.get(criterion, "squared_error")


def loss_name(forest: Forest, criterion: str) -> str:
    """Return the default loss in words, for a pruning curve. That of logistic leaves is a squared error."""
    return "Brier score" if forest.n_classes else _TITLES[KERNEL_LOSSES[default_loss(forest, criterion)]]


def choose_loss(state: ModelState, loss: str | None, for_classes: str) -> str:
    """Return `loss` if it suits the model, or for None the default. A classifier's is `for_classes`."""
    default = default_loss(state.forest, state.tree_params.criterion)
    choices = ["squared_error", "absolute_error"]
    if default in _CLASS_LOSSES:
        default, choices = for_classes, list(_CLASS_LOSSES)
    elif default == "poisson_deviance":  # other trees may predict 0 or less, where it is undefined
        choices.append(default)
    if loss is not None and loss not in choices:
        raise ValueError(f"For this model, loss must be {' or '.join(map(repr, choices))}, not {loss!r}.")
    return loss or default


class Loss(NamedTuple):
    """A loss on given targets, which are scaled to a range near 1 so that losses can be summed exactly."""

    name: str
    targets: Targets  # on the host
    exponent: int  # targets and predictions are divided by 2 to this power

    @classmethod
    def for_targets(cls, name: str, targets: Targets) -> "Loss":
        """Return the loss called `name`, scaled for these targets."""
        if name in _CLASS_LOSSES:
            return cls(name, targets, 0)
        outcomes = targets.outcomes
        if targets.leaves.link is None and targets.leaves.n_values != outcomes[0].size:
            raise ValueError(f"This criterion's leaf values are not shaped like y, so they have no {name}.")
        half_range = np.max(outcomes.max(axis=0) / 2 - outcomes.min(axis=0) / 2)
        return cls(name, targets, math.frexp(half_range or np.abs(outcomes).max())[1])

    def truths(self, backend: Backend, rows: slice) -> Array:
        """Return these rows' scaled targets on the device, as float64 (rows, outputs)."""
        values = np.ldexp(self.targets.outcomes[rows].astype(np.float64), -self.exponent)
        return backend.to_device(values.reshape(len(values), -1))

    def exposures(self, backend: Backend, rows: slice) -> Array:
        """Return these rows' exposures on the device, or ones if there are none."""
        if self.targets.exposure is None:
            return backend.xp.ones(rows.stop - rows.start)
        return backend.to_device(self.targets.exposure[rows])

    def row_losses(self, backend: Backend, truths: Array, predictions: Array, exposures: Array) -> Array:
        """Return each row's scaled loss, summed over the outputs. `predictions` are not scaled."""
        xp = backend.xp
        if self.targets.n_classes:
            if self.name == "error_rate":
                return (predictions.argmax(axis=1) != truths[:, 0]).astype(np.float64)
            errors = predictions - (xp.arange(self.targets.n_classes) == truths)
            return (errors**2).sum(axis=1) * codes.OOB_BRIER_SCALE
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
        """Convert means of scaled losses to the targets' units, averaged over the outputs."""
        n_outputs = self.targets.outcomes[0].size
        return np.ldexp(means / n_outputs, self.exponent * (2 if self.name == "squared_error" else 1))
