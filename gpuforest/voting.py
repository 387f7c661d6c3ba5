"""How leaves add up to a prediction: in fixed point, so that trees can be taken in any order."""

from typing import NamedTuple

import numpy as np

from gpuforest.forest import Forest
from gpuforest.problem import Array
from gpuforest_kernels.shared.routing import LIMB_BITS, ONE, Voting

# A regressor's sums keep this many limbs below its largest target: 76 decimal digits.
_MAX_LIMBS = 6


class Votes(NamedTuple):
    """Rows' totals, on the host. Those of different trees add up."""

    totals: np.ndarray  # int64 (rows, Voting.n_totals)
    n_voters: np.ndarray  # int32

    def plus(self, other: "Votes") -> "Votes":
        return Votes(self.totals + other.totals, self.n_voters + other.n_voters)

    def average(self, forest: Forest) -> np.ndarray:
        """float64 (rows, forest.width), with NaN where no tree voted."""
        return average(voting_of(forest, False), self.totals, self.n_voters[:, None])


def voting_of(forest: Forest, hard: bool) -> Voting:
    if forest.n_classes:
        return Voting(forest.n_classes, True, bool(hard), 1.0)
    top = max(forest.top_exponent, LIMB_BITS - 1023)
    n_limbs = -((forest.bottom_exponent - top) // LIMB_BITS)
    return Voting(min(max(n_limbs, 1), _MAX_LIMBS), False, False, 2.0 ** (LIMB_BITS - top))


def average(voting: Voting, totals: Array, n_voters: Array | int) -> Array:
    """Fixed-point totals as float64. Each step is a separate array operation, so a GPU fuses none."""
    with np.errstate(invalid="ignore"):
        if voting.classifies:
            return totals / (n_voters * float(ONE))
        total = totals[:, -1:]
        for limb in range(voting.n_totals - 2, -1, -1):
            total = total / ONE + totals[:, limb : limb + 1]
        return total / n_voters / voting.unit
