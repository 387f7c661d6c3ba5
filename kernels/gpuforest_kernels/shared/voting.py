"""What a leaf of several values adds to a prediction. `routing.Voting` is for classes, or one value."""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, with_methods
from ..layout import PAYLOAD, RECORD_VALUE
from .arithmetic import product
from .casts import float64
from .exponential import exp
from .primitives import Pointer, shifted, viewed
from .routing import ONE, add_limbs

LINKS = "identity", "logistic", "exp"
IDENTITY, LOGISTIC, EXP = range(3)
_LARGEST = 1.7e308


@device_function
def _values_of(words: Pointer, records: Pointer) -> Pointer:
    return viewed(shifted(records, words[PAYLOAD] + RECORD_VALUE), float64)


@with_methods
class VectorVoting(NamedTuple):
    """A row's totals are the limbs of each value in turn."""

    n_totals: int
    n_limbs: int
    unit: float

    def add_leaf(self, words: Pointer, records: Pointer, row: Pointer, stride: int, totals: Any) -> None:
        values = _values_of(words, records)
        for first in range(0, self.n_totals, self.n_limbs):
            add_limbs(totals, first, self.n_limbs, values[0] * self.unit)
            values = shifted(values, 1)


@device_function
def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@with_methods
class ModelVoting(NamedTuple):
    """A row's totals are the limbs of a function of its regressors."""

    n_totals: int
    unit: float
    link: int
    # Each has a first item that is not used, as the intercept's.
    columns: tuple[int, ...]
    fills: tuple[float, ...]

    def add_leaf(self, words: Pointer, records: Pointer, row: Pointer, stride: int, totals: Any) -> None:
        coefficients = _values_of(words, records)
        value = coefficients[0]
        for number in range(1, len(self.columns)):
            cell = float64(row[self.columns[number] * stride])
            cell = _within(cell, _LARGEST) if cell == cell else self.fills[number]
            # Infinities of both signs must not meet.
            value += _within(product(coefficients[number], cell), _LARGEST)
        if self.link != IDENTITY:
            value = exp(value) if self.link == EXP else 1.0 / (1.0 + exp(-value))
        add_limbs(totals, 0, self.n_totals, _within(value * self.unit, float64(ONE)))
