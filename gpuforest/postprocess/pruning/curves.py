"""Held-out loss by alpha, as a model keeps it, and the rules that pick an alpha from it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_PREFIX = "pruning_"
# A forest is pruned only for a gain that chance is unlikely to explain.
_STANDARD_ERRORS_OF_DOUBT = 2
# A smaller forest is worth this share of the highest loss, which is about that of predicting a constant.
_NEGLIGIBLE = 0.001


class Curve(NamedTuple):
    """float64 arrays, by rising alpha. The first is 0."""

    ccp_alphas: np.ndarray
    n_leaves: np.ndarray
    losses: np.ndarray
    standard_errors: np.ndarray

    def as_extras(self) -> dict[str, np.ndarray]:
        return {_PREFIX + name: array for name, array in self._asdict().items()}

    def within_one_standard_error(self) -> float:
        """CART's rule: the highest alpha whose loss is within a standard error of the lowest."""
        if not np.isfinite(self.losses).all():
            return 0.0
        best = self.losses.argmin()
        return float(self.ccp_alphas[self.losses <= self.losses[best] + self.standard_errors[best]][-1])

    def surest_gain(self) -> float:
        """The highest alpha with about the lowest upper bound. Standard errors are of the change in loss."""
        if not np.isfinite(self.losses).all():
            return 0.0
        bounds = self.losses + _STANDARD_ERRORS_OF_DOUBT * self.standard_errors
        return float(self.ccp_alphas[bounds <= bounds.min() + _NEGLIGIBLE * abs(self.losses).max()][-1])


def curve_in(extras: Mapping[str, np.ndarray]) -> Curve | None:
    arrays = [extras[_PREFIX + name] for name in Curve._fields if _PREFIX + name in extras]
    return Curve(*arrays) if arrays else None


def find_error(extras: Mapping[str, np.ndarray]) -> str | None:
    lengths = [len(extras[_PREFIX + name]) for name in Curve._fields if _PREFIX + name in extras]
    if lengths and (not lengths[0] or lengths != lengths[:1] * len(Curve._fields)):
        return "its pruning curve is incomplete"
    return None


def summarise(losses: np.ndarray, weights: np.ndarray, against_first: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean and standard error, over the rows that have losses. It uses them up."""
    if not (is_scored := ~np.isnan(losses[:, 0])).all():
        losses, weights = losses[is_scored], weights[is_scored]
    if not len(losses):
        return np.full(losses.shape[1], np.nan), np.full(losses.shape[1], np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        shares = (weights / weights.max())[:, None]
        shares /= shares.sum()
        means = (losses * shares).sum(axis=0)
        losses -= means
        if against_first:
            losses -= losses[:, :1].copy()
        # Squares of squares would overflow long before the targets do.
        unit = max(abs(means).max(), np.finfo(float).tiny)
        losses *= shares / unit
        return means, np.sqrt(np.square(losses, out=losses).sum(axis=0)) * unit
