"""A user's own criterion."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.core.errors import NumbaError

from gpuforest._core.types import LeafSpec, Targets
from gpuforest.criteria.compiling import compiled, identity_of
from gpuforest.criteria.targets import encode_outputs
from gpuforest.data.arrays import to_host
from gpuforest.tree.forest import exponents_of
from gpuforest_kernels._numba.compiling import device_function
from gpuforest_kernels.criteria.custom import custom_class, reader, writer
from gpuforest_kernels.shared.casts import float64
from gpuforest_kernels.shared.primitives import Pointer, pointers, shifted

SAVED_PREFIX = "user:"
MAX_STATISTICS = 64
_TRIALS = 400
_MAX_CHECKED_ROWS = 256
# Of the scores' size. The kernels allow for as much rounding.
_ROUNDING = 2.0**-30
# A leaf's value may be this many bits larger than the targets, or than 1.
_SPARE_BITS = 64


class _Shape(NamedTuple):
    """How many numbers each function takes or gives. None is a lone number, and not a tuple."""

    n_targets: int
    n_statistics: int | None
    n_values: int | None


class _Compiled(NamedTuple):
    kind: Any
    write_inputs: Callable[[np.ndarray, np.ndarray], None]


_compiled: dict[tuple[str, _Shape], _Compiled] = {}


def _length(result: Any) -> int | None:
    return len(result) if isinstance(result, tuple) else None


@dataclass(frozen=True)
class Criterion:
    """Three plain functions, which are compiled for the CPU or the GPU.

    `statistics(y)` gives a row's statistics, as a number or a tuple; it takes an argument for each column of
    y. A group's statistics are the weighted sums of its rows'. `score(weight, *sums)` is higher for a better
    group, and must never fall when a group is divided. `leaf_value(weight, *sums)` is what a group predicts:
    a number or a tuple.
    """

    statistics: Callable[..., Any]
    score: Callable[..., float]
    leaf_value: Callable[..., Any]

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if not isinstance(function, FunctionType):
                raise TypeError(f"A criterion's {name} must be a plain Python function, not {function!r}.")

    def saved_form(self) -> str:
        """What a model file keeps, since it holds no code."""
        identities = repr([identity_of(function) for function in vars(self).values()])
        return SAVED_PREFIX + hashlib.sha256(identities.encode()).hexdigest()[:16]

    def check(self, y: Any, random_state: int = 0) -> None:
        """Divides random groups of these targets, and raises a ValueError if that ever lowers the score."""
        self._check(_as_matrix(encode_outputs(y, len(y))), 1.0, random_state)

    def _check(self, y: np.ndarray, weight: float, seed: int) -> None:
        rng, n_scored = np.random.default_rng(seed), 0
        with np.errstate(all="ignore"):
            rows = y[rng.integers(len(y), size=2 * _MAX_CHECKED_ROWS)]
            statistics = np.array([self.statistics(*row) for row in rows], np.float64).reshape(len(rows), -1)
            table = weight * np.column_stack([np.ones(len(rows)), statistics])
            for _ in range(_TRIALS):
                group = table[rng.integers(len(table), size=int(2 * (_MAX_CHECKED_ROWS / 2) ** rng.random()))]
                # Parts that are alike and parts that differ break different scores.
                group = group[group[:, rng.integers(table.shape[1])].argsort(kind="stable")]
                parts = np.split(group, [rng.integers(1, len(group))])
                whole, *scores = (np.float64(self.score(*part.sum(axis=0))) for part in (group, *parts))
                size = abs(whole) + np.abs(scores).sum() + group[:, 0].sum()
                n_scored += np.isfinite(size)
                if np.isfinite(size) and sum(scores) < whole - _ROUNDING * size:
                    raise ValueError(
                        f"This criterion's score falls when a group is divided: {len(group)} rows score "
                        f"{whole:.6g} together, and {sum(scores):.6g} in two parts. "
                        "FAST would skip splits that it should not. Minus a loss at its minimum never falls."
                    )
        if not n_scored:
            raise ValueError("This criterion's score is never a finite number for groups of these targets.")

    def _compile(self, shape: _Shape) -> _Compiled:
        key = self.saved_form(), shape
        if key in _compiled:
            return _compiled[key]
        statistics, score, n = compiled(self.statistics), compiled(self.score), shape.n_statistics or 1
        kind = custom_class(n, score, compiled(self.leaf_value), shape.n_values)
        # The class exists only in this process, so a worker makes its own.
        kind.__reduce__ = lambda fields: (self._for_kernels, (shape, fields.weight_unit))
        item = device_function(lambda items, index: items[index])
        targets_of, sums_of, write = (
            reader(shape.n_targets, item),
            reader(n, item),
            writer(shape.n_statistics),
        )

        @njit(nogil=True, error_model="numpy")
        def write_inputs(y: np.ndarray, inputs: np.ndarray) -> None:
            for row in range(len(y)):
                out: Pointer = shifted(pointers(inputs), row * (n + 1))
                write(out, statistics(*targets_of(y[row])))
                out[n] = score(float64(1), *sums_of(out))

        return _compiled.setdefault(key, _Compiled(kind, write_inputs))

    def _for_kernels(self, shape: _Shape, weight_unit: float) -> Any:
        return self._compile(shape).kind((0,), shape.n_statistics or 1, weight_unit)


def _as_matrix(values: Any) -> np.ndarray:
    return np.require(to_host(values), np.float64, ["C", "W"]).reshape(len(values), -1)


def _shape_of(criterion: Criterion, y: np.ndarray) -> _Shape:
    with np.errstate(all="ignore"):
        statistics = criterion.statistics(*y[0])
        sums = np.array([1.0, *np.ravel(statistics)])
        shape = _Shape(y.shape[1], _length(statistics), _length(criterion.leaf_value(*sums)))
    for name, length in (("statistics", shape.n_statistics), ("leaf_value", shape.n_values)):
        if length is not None and not 0 < length <= MAX_STATISTICS:
            raise ValueError(
                f"A criterion's {name} must give from 1 to {MAX_STATISTICS} numbers, not {length}."
            )
    return shape


def custom_targets(criterion: Criterion, targets: Targets, weight_unit: float, row_weight: float) -> Targets:
    """`row_weight` is about what a row weighs, and `weight_unit` what 1 of the engine's weight does."""
    y = _as_matrix(targets.values)
    shape = _shape_of(criterion, y)
    criterion._check(y, row_weight, 0)
    inputs = np.empty((len(y), (shape.n_statistics or 1) + 1))
    try:
        criterion._compile(shape).write_inputs(y, inputs)
    except NumbaError as error:
        raise TypeError("Numba cannot compile this criterion. Keep it to arithmetic on numbers.") from error
    if not (is_finite := np.isfinite(inputs[:, :-1]).all(axis=1)).all():
        raise ValueError(f"This criterion's statistics are not finite for row {is_finite.argmin()} of y.")
    if not np.isfinite(inputs[:, -1]).all():
        inputs[:, -1] = 0.0  # it only sets the zero of impurities
    top = max(exponents_of(y)[0], exponents_of(inputs[:, :-1])[0], 0) + _SPARE_BITS
    return targets._replace(
        inputs=inputs,
        criterion=criterion._for_kernels(shape, weight_unit),
        leaves=LeafSpec(shape.n_values or 1),
        exponents=(min(top, 1024), -1074),
    )
