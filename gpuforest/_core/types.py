"""The inputs and settings of a fit, as plain values that depend on no estimator and no device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuforest._core.leaf_models import MODEL_OF_LINK, LeafModel

# A NumPy or a CuPy array.
Array = Any

DEFAULT_MAX_EXACT_LEVELS = 12
DEFAULT_LEVEL_PENALTY = 0.35
DEFAULT_SIGNIFICANCE = 0.05
# A subset of levels is a 64-bit mask.
MAX_EXACT_LEVELS = 64
# Values in one leaf. The fixed-point squares of this many outputs add up within 64 bits.
MAX_VALUES = 2048
MAX_REGRESSORS = 32


class Table(Protocol):
    """Feature columns as numbers, read a block of rows at a time."""

    @property
    def n_rows(self) -> int: ...

    @property
    def n_levels(self) -> np.ndarray:
        """Each column's number of levels, as int32: at most 65,535, and 0 for a numeric column."""

    @property
    def gpu(self) -> int | None:
        """The GPU that holds the blocks, or None for the host."""

    def block(self, start: int, stop: int) -> Array:
        """Return rows `start:stop` as a float32 or float64 matrix with any strides, for reading only.

        A numeric column holds any floats: NaN is missing, and infinities are its lowest and highest values.
        A categorical column holds codes: 0 for missing, 1 to `n_levels` for known levels, and
        `n_levels + 1` for a level that training never saw.
        """


class LeafSpec(NamedTuple):
    """What the values in a regression tree's leaves mean."""

    n_values: int = 1
    # None if the values are the prediction. Otherwise they are an intercept and a coefficient for each
    # regressor, and this names the function of the linear predictor that gives the prediction: see `model`.
    link: str | None = None
    regressors: tuple[int, ...] = ()  # column positions
    fills: tuple[float, ...] = ()  # the value that replaces a missing one, for each regressor

    @property
    def model(self) -> LeafModel:
        """The kind of model in the leaves. Raises a KeyError for an unknown link."""
        return MODEL_OF_LINK[self.link]


class Targets(NamedTuple):
    """The per-row data of a fit besides its features, on the host or a GPU, and how to read it."""

    values: Array  # int32 class indices; for regression, finite float64 of shape (rows,) or (rows, outputs)
    n_classes: int  # 0 for regression
    weights: Array | None = None  # float64, finite, not negative, not all zero
    inputs: Array | None = None  # float64 (rows, n): what `criterion` reads in place of `values`
    groups: Array | None = None  # int32, from 0 without gaps: the bootstrap draws a group's rows together
    exposure: Array | None = None  # float64: a leaf's value is a rate per unit of exposure
    criterion: Any = None  # the kernels' criterion, if it reads `inputs`
    leaves: LeafSpec = LeafSpec()
    splittable: np.ndarray | None = None  # host mask of the columns that may be split on; needs `inputs`
    exponents: tuple[int, int] | None = None  # the forest's top and bottom exponents, if not from `values`
    # For a leaf model whose inputs depend on the bootstrap sample. `tree_preparer(targets)` returns a
    # function from each row's weight in one tree to that tree's `inputs` and attachments.
    tree_preparer: Callable[["Targets"], Callable] | None = None

    @property
    def outcomes(self) -> Array:
        """The values that a prediction, times any exposure, estimates. For survival, the event flags."""
        return self.values[:, 1] if self.leaves.model.is_survival else self.values

    @property
    def arrays(self) -> list[Array]:
        """The per-row arrays that the trees depend on."""
        return [array for array in (self.values, self.weights, self.inputs, self.groups) if array is not None]

    def with_arrays(self, change: Callable[[Array], Array]) -> "Targets":
        """Return these targets with `change`, such as a slice or a device copy, applied to per-row arrays."""
        names = "values", "weights", "inputs", "groups", "exposure"
        arrays = {name: getattr(self, name) for name in names}
        return self._replace(**{name: change(array) for name, array in arrays.items() if array is not None})


@dataclass(frozen=True)
class TreeParams:
    """Every setting that the trees depend on. Most have the meaning of the estimators' parameters."""

    criterion: str
    seed: int  # 0 to 2**64 - 1
    max_features: int
    n_draws: int | None  # size of each bootstrap sample; None takes every row once
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    balance_each_sample: bool = False  # weigh classes equally within each bootstrap sample
    max_exact_levels: int = DEFAULT_MAX_EXACT_LEVELS
    level_penalty: float = DEFAULT_LEVEL_PENALTY
    fast: bool = True
    significance: float = DEFAULT_SIGNIFICANCE  # for "chi2"
    max_leaf_nodes: int | None = None
    ccp_alpha: float | str = 0.0  # "cv" or "oob" only until the fit has chosen a number
    quantiles: bool = False
    leaf_model: str = ""  # a model tree's settings as text, so that fits with different ones compare unequal


class FastStats(NamedTuple):
    """Counts of categorical split searches: `due == skipped + exact + heuristic`."""

    due: int = 0
    skipped: int = 0
    exact: int = 0
    heuristic: int = 0
    subsets_scored: int = 0

    def plus(self, other: "FastStats") -> "FastStats":
        """Return the sum of two sets of counts."""
        return FastStats(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


# Pairs of a block's first row and the block.
Blocks = Iterator[tuple[int, Array]]


def blocks_of(table: Table, cells: int, multiple: int = 1) -> Blocks:
    """Yield blocks of about `cells` cells. All but the last have a multiple of `multiple` rows."""
    step = max(cells // len(table.n_levels) // multiple, 1) * multiple
    for start in range(0, table.n_rows, step):
        yield start, table.block(start, min(start + step, table.n_rows))
