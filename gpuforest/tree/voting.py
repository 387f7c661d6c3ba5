"""Sums leaves into predictions. The sums are in fixed point, so the order of the trees cannot matter.

A regressor's sum is a long integer, held in several int64 limbs of LIMB_BITS bits, most significant first.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest._core.types import Array
from gpuforest.tree.forest import Forest
from gpuforest_kernels.shared.routing import LIMB_BITS, ONE, Voting
from gpuforest_kernels.shared.voting import LINKS, ModelVoting, VectorVoting

# A Voting, VectorVoting or ModelVoting. Each has `n_totals` and `add_leaf`, which is all that kernels use.
AnyVoting = Any

# A regressor's sums keep this many limbs below its largest target: 76 decimal digits.
_MAX_LIMBS = 6


class Votes(NamedTuple):
    """Each row's fixed-point sum over some trees, and the number of those trees, on the host."""

    totals: np.ndarray  # int64 (rows, Voting.n_totals)
    n_voters: np.ndarray  # int32

    def plus(self, other: "Votes") -> "Votes":
        """Return the votes of both sets of trees together."""
        return Votes(self.totals + other.totals, self.n_voters + other.n_voters)

    def average(self, forest: Forest) -> np.ndarray:
        """Return the predictions as float64 (rows, forest.width), with NaN where no tree voted."""
        return average(voting_of(forest, False), self.totals, self.n_voters[:, None])


def voting_of(forest: Forest, hard: bool) -> AnyVoting:
    """Return how kernels sum this forest's leaves. If `hard`, a leaf votes only for its majority class."""
    if forest.n_classes:
        return Voting(forest.n_classes, True, bool(hard), 1.0)
    top, leaves = max(forest.top_exponent, LIMB_BITS - 1023), forest.leaves
    n_limbs = min(max(-((forest.bottom_exponent - top) // LIMB_BITS), 1), _MAX_LIMBS)
    unit = 2.0 ** (LIMB_BITS - top)
    if leaves.link:
        columns, fills = (0, *map(int, leaves.regressors)), (0.0, *map(float, leaves.fills))
        return ModelVoting(n_limbs, unit, LINKS.index(leaves.link), columns, fills)
    if leaves.n_values > 1:
        return VectorVoting(n_limbs * leaves.n_values, n_limbs, unit)
    return Voting(n_limbs, False, False, unit)


def average(voting: AnyVoting, totals: Array, n_voters: Array | int) -> Array:
    """Return fixed-point totals divided by the number of trees that voted, as float64.

    Each step is a separate array operation, so that a GPU fuses none and rounds as the CPU does.
    """
    with np.errstate(invalid="ignore"):
        if isinstance(voting, Voting) and voting.classifies:
            return totals / (n_voters * float(ONE))
        n_limbs = voting.n_limbs if isinstance(voting, VectorVoting) else voting.n_totals
        total = totals[:, n_limbs - 1 :: n_limbs]
        for limb in range(n_limbs - 2, -1, -1):
            total = total / ONE + totals[:, limb::n_limbs]
        return total / n_voters / voting.unit
