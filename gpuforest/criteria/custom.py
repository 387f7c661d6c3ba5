"""Criteria that users write as Python functions."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from gpuforest._core.types import LeafSpec, Targets
from gpuforest.backends.cpu.criteria import custom_inputs
from gpuforest.criteria.identity import identity_of
from gpuforest.criteria.targets import encode_outputs
from gpuforest.data.arrays import to_host
from gpuforest.tree.forest import exponents_of
from gpuforest_kernels.criteria.custom import custom_class
from gpuforest_kernels.criteria.user_functions import compiled

SAVED_PREFIX = "user:"
MAX_STATISTICS = 64
_CHECKED_GROUPS = 400
_MAX_CHECKED_ROWS = 256
# A score may fall by this share of its size, as rounding error. The kernels allow the same.
_ROUNDING = 2.0**-30
# A leaf's value may be 2**this times larger than the targets, the statistics, or 1.
_SPARE_BITS = 64


class _Shape(NamedTuple):
    """How many numbers a user's functions take and return. None means a bare number, not a tuple."""

    n_targets: int
    n_statistics: int | None
    n_values: int | None


class _Compiled(NamedTuple):
    """A criterion's class for the kernels, and the device functions that make its inputs."""

    kernel_class: Any
    statistics: Callable
    score: Callable


_compiled: dict[tuple[str, _Shape], _Compiled] = {}


def _length(result: Any) -> int | None:
    return len(result) if isinstance(result, tuple) else None


@dataclass(frozen=True)
class Criterion:
    """A split criterion of your own, for the `criterion` parameter of a regressor.

    It is three plain Python functions, which Numba compiles for the CPU or the GPU. They may branch, use
    `math`, and call other plain functions. The trees are identical on every device if the functions keep to
    `+`, `-`, `/`, comparisons, `math.sqrt`, and `log`, `exp` and `product` from `gpuforest.criteria`.

    Parameters
    ----------
    statistics : function
        Takes one row of `y`, as an argument for each column. Returns the row's statistics: a number, or a
        tuple of up to 64.
    score : function
        Takes a group of rows, as its weight and then the weighted sum of each statistic. Returns a number
        that is higher for a better group. Dividing a group must never lower the total score, which holds for
        any maximised log-likelihood. A score that is not finite rules the split out.
    leaf_value : function
        Takes the same arguments as `score`. Returns the group's prediction: a number, or a tuple of up to 64.

    Examples
    --------
    The gamma likelihood, for positive targets whose spread grows with their mean:

    >>> from sklearn.datasets import load_diabetes
    >>> from gpuforest import Criterion, DecisionTreeRegressor
    >>> from gpuforest.criteria import log, product
    >>> gamma = Criterion(
    ...     statistics=lambda y: y,
    ...     score=lambda weight, total: -product(weight, log(total / weight)),
    ...     leaf_value=lambda weight, total: total / weight,
    ... )
    >>> X, y = load_diabetes(return_X_y=True)
    >>> gamma.check(y)
    >>> tree = DecisionTreeRegressor(criterion=gamma, max_depth=1, random_state=0).fit(X, y)
    >>> tree.predict(X[:2]).round()
    array([193., 110.])
    """

    __module__ = "gpuforest"  # pickles store it, so it must not be an internal one

    statistics: Callable[..., Any]
    score: Callable[..., float]
    leaf_value: Callable[..., Any]

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if not isinstance(function, FunctionType):
                raise TypeError(f"A criterion's {name} must be a plain Python function, not {function!r}.")

    def saved_form(self) -> str:
        """Return a hash of the three functions. A model file stores this string, since it holds no code."""
        identities = repr([identity_of(function) for function in vars(self).values()])
        return SAVED_PREFIX + hashlib.sha256(identities.encode()).hexdigest()[:16]

    def check(self, y: Any, random_state: int = 0) -> None:
        """Check on random groups of targets that dividing a group never lowers the score.

        `fit` runs the same check. A score that breaks the rule only rarely can pass it.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Targets like those that you will fit.
        random_state : int, default=0
            Seeds the choice of groups.

        Raises
        ------
        ValueError
            If the score falls for some group, or is never finite.
        """
        self._check(_as_matrix(encode_outputs(y, len(y))), 1.0, random_state)

    def _check(self, y: np.ndarray, weight: float, seed: int) -> None:
        rng, n_scored = np.random.default_rng(seed), 0
        with np.errstate(all="ignore"):
            rows = y[rng.integers(len(y), size=2 * _MAX_CHECKED_ROWS)]
            statistics = np.array([self.statistics(*row) for row in rows], np.float64).reshape(len(rows), -1)
            table = weight * np.column_stack([np.ones(len(rows)), statistics])
            for _ in range(_CHECKED_GROUPS):
                group = table[rng.integers(len(table), size=int(2 * (_MAX_CHECKED_ROWS / 2) ** rng.random()))]
                # Sorting by a statistic gives unlike parts, and by the weight like ones. Try both.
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
        """Return the device functions and kernel class for the functions as they are at this moment."""
        key = self.saved_form(), shape
        if key in _compiled:
            return _compiled[key]
        statistics, score, leaf_value = map(compiled, (self.statistics, self.score, self.leaf_value))
        kernel_class = custom_class(shape.n_statistics or 1, score, leaf_value, shape.n_values)
        # The class exists only in this process, so a worker that unpickles an instance makes its own.
        kernel_class.__reduce__ = lambda fields: (self._for_kernels, (shape, fields.weight_unit))
        return _compiled.setdefault(key, _Compiled(kernel_class, statistics, score))

    def _for_kernels(self, shape: _Shape, weight_unit: float) -> Any:
        return self._compile(shape).kernel_class((0,), shape.n_statistics or 1, weight_unit)


def _as_matrix(values: Any) -> np.ndarray:
    return np.require(to_host(values), np.float64, ["C", "W"]).reshape(len(values), -1)


def _shape_of(criterion: Criterion, y: np.ndarray) -> _Shape:
    """Find how many numbers the functions return, by calling them on the first row."""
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
    """Check and compile a user's criterion, and return the targets with its inputs.

    `weight_unit` is the user's weight for an integer weight of 1. `row_weight` is a typical row's weight.
    """
    y = _as_matrix(targets.values)
    shape = _shape_of(criterion, y)
    criterion._check(y, row_weight, 0)
    _, statistics, score = criterion._compile(shape)
    inputs = custom_inputs(statistics, score, y, shape.n_statistics)
    top = max(exponents_of(y)[0], exponents_of(inputs[:, :-1])[0], 0) + _SPARE_BITS
    return targets._replace(
        inputs=inputs,
        criterion=criterion._for_kernels(shape, weight_unit),
        leaves=LeafSpec(shape.n_values or 1),
        exponents=(min(top, 1024), -1074),
    )
