"""How leaves of several values vote. For leaves of classes or of one value, see `routing.Voting`."""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, with_methods
from ..layout import PAYLOAD, RECORD_VALUE
from .arithmetic import product
from .casts import float64
from .exponential import exp
from .primitives import Pointer, ptr_add, ptr_cast
from .routing import ONE, add_limbs

LINKS = "identity", "logistic", "exp"
IDENTITY, LOGISTIC, EXP = range(3)
_MAX_FLOAT = 1.7e308


@device_function
def _values_of(words: Pointer, records: Pointer) -> Pointer:
    return ptr_cast(ptr_add(records, words[PAYLOAD] + RECORD_VALUE), float64)


@with_methods
class VectorVoting(NamedTuple):
    """How leaves with a value for each output vote. A row's totals are the limbs of each output in turn."""

    n_totals: int
    n_limbs: int
    unit: float

    def add_leaf(self, words: Pointer, records: Pointer, row: Pointer, stride: int, totals: Any) -> None:
        values = _values_of(words, records)
        for first in range(0, self.n_totals, self.n_limbs):
            add_limbs(totals, first, self.n_limbs, values[0] * self.unit)
            values = ptr_add(values, 1)


@device_function
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@with_methods
class ModelVoting(NamedTuple):
    """How leaves that hold a linear model vote. A row's totals are the limbs of the model's prediction."""

    n_totals: int
    unit: float
    link: int
    # Each regressor's column, and what replaces its missing values. Item 0, the intercept's, is not used.
    columns: tuple[int, ...]
    fills: tuple[float, ...]

    def add_leaf(self, words: Pointer, records: Pointer, row: Pointer, stride: int, totals: Any) -> None:
        coefficients = _values_of(words, records)
        value = coefficients[0]
        for number in range(1, len(self.columns)):
            cell = float64(row[self.columns[number] * stride])
            cell = _clip(cell, _MAX_FLOAT) if cell == cell else self.fills[number]
            # Clipping keeps infinities of opposite signs from adding up to NaN.
            value += _clip(product(coefficients[number], cell), _MAX_FLOAT)
        if self.link != IDENTITY:
            value = exp(value) if self.link == EXP else 1.0 / (1.0 + exp(-value))
        add_limbs(totals, 0, self.n_totals, _clip(value * self.unit, float64(ONE)))
