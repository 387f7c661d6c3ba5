"""The loss formulas of compiled code. `gpuforest.criteria.losses` names the losses and picks the default."""

import math

from .._numba.compiling import device_function
from .arithmetic import log, log2, product

# WRONG_SIDE is the 0-1 loss of a probability: 1 if it and the truth lie on opposite sides of 0.5.
SQUARED_ERROR, ABSOLUTE_ERROR, POISSON_DEVIANCE, WRONG_SIDE = range(4)

# The Brier score is the squared error of the class probabilities, summed over the classes, and pruning curves
# report it as such. The out-of-bag tools multiply it by this factor, so that it runs from 0 to 1 like the
# error rate, and for two classes equals the squared error of one probability.
OOB_BRIER_SCALE = 0.5

# The largest ratio of an observed count to its prediction, which keeps the deviance finite.
_MAX_COUNT_RATIO = 1e9


@device_function
def pointwise_loss(loss: int, truth: float, predicted: float) -> float:
    """Return the loss of one prediction, up to a term that depends on `truth` alone.

    That term is 0 except in the Poisson deviance, and it cancels when two predictions are compared.
    """
    if loss == SQUARED_ERROR:
        return product(predicted - truth, predicted - truth)
    if loss == ABSOLUTE_ERROR:
        return abs(predicted - truth)
    if loss == WRONG_SIDE:
        return 0.0 if (predicted > 0.5) == (truth > 0.5) else 1.0
    return product(2.0, predicted - product(truth, log(predicted)))


@device_function
def capped_deviance(truth: float, error: float) -> float:
    """Return the whole Poisson deviance of the prediction `truth + error`. It is finite even if that is 0."""
    if truth <= 0.0:
        return 2 * error
    ratio = truth / max(truth + error, truth / _MAX_COUNT_RATIO)
    return 2 * (truth * log2(ratio) * math.log(2) + error)
