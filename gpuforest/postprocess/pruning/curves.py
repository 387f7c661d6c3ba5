"""The pruning curve, which is the held-out loss at each alpha, and the rules that choose an alpha from it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_PREFIX = "pruning_"
# A forest is pruned only for a gain of this many standard errors, which chance is unlikely to explain.
_N_STANDARD_ERRORS = 2
# A smaller forest may lose this share of the highest loss, which is about the loss of predicting a constant.
_TOLERANCE = 0.001


class PruningCurve(NamedTuple):
    """A pruning curve: float64 arrays by ascending alpha, starting at 0."""

    ccp_alphas: np.ndarray
    n_leaves: np.ndarray
    losses: np.ndarray
    standard_errors: np.ndarray

    def as_extras(self) -> dict[str, np.ndarray]:
        """Return the arrays under the names that they have in `ModelState.extras`."""
        return {_PREFIX + name: array for name, array in self._asdict().items()}

    def one_standard_error_alpha(self) -> float:
        """Return the highest alpha whose loss is within one standard error of the lowest, as CART does."""
        if not np.isfinite(self.losses).all():
            return 0.0
        best = self.losses.argmin()
        return float(self.ccp_alphas[self.losses <= self.losses[best] + self.standard_errors[best]][-1])

    def upper_bound_alpha(self) -> float:
        """Return the highest alpha whose loss has nearly the lowest upper confidence bound.

        The standard errors must be those of the change from the unpruned loss.
        """
        if not np.isfinite(self.losses).all():
            return 0.0
        bounds = self.losses + _N_STANDARD_ERRORS * self.standard_errors
        return float(self.ccp_alphas[bounds <= bounds.min() + _TOLERANCE * abs(self.losses).max()][-1])


def _stored_arrays(extras: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return [extras[_PREFIX + name] for name in PruningCurve._fields if _PREFIX + name in extras]


def stored_curve(extras: Mapping[str, np.ndarray]) -> PruningCurve | None:
    """Return the pruning curve in a model's `extras`, or None if it has none."""
    return PruningCurve(*arrays) if (arrays := _stored_arrays(extras)) else None


def find_curve_error(extras: Mapping[str, np.ndarray]) -> str | None:
    """Return what is wrong with the pruning curve in a model's `extras`, as part of a sentence, or None."""
    lengths = list(map(len, _stored_arrays(extras)))
    if lengths and (not lengths[0] or lengths != lengths[:1] * len(PruningCurve._fields)):
        return "its pruning curve is incomplete"
    return None


def mean_and_error(losses: np.ndarray, weights: np.ndarray, paired: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and standard error of each column of `losses`, which may be overwritten.

    Rows of NaN are ignored. If `paired`, the standard errors are of the differences from the first column.
    """
    if not (is_scored := ~np.isnan(losses[:, 0])).all():
        losses, weights = losses[is_scored], weights[is_scored]
    if not len(losses):
        return np.full(losses.shape[1], np.nan), np.full(losses.shape[1], np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        shares = (weights / weights.max())[:, None]
        shares /= shares.sum()
        means = (losses * shares).sum(axis=0)
        losses -= means
        if paired:
            losses -= losses[:, :1].copy()
        # Squares of squared errors would overflow long before the targets do.
        unit = max(abs(means).max(), np.finfo(float).tiny)
        losses *= shares / unit
        return means, np.sqrt(np.square(losses, out=losses).sum(axis=0)) * unit
