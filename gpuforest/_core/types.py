"""What the engine is asked to learn, and how: plain values that know no estimator and no device."""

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
# In a leaf. The squares of this many add up within 64 bits.
MAX_VALUES = 2048
MAX_REGRESSORS = 32


class Table(Protocol):
    """Feature columns as numbers, read a block of rows at a time."""

    @property
    def n_rows(self) -> int: ...

    @property
    def n_levels(self) -> np.ndarray:
        """For each column (int32): 0 if it is numeric, else its number of levels, at most 65,535."""

    @property
    def gpu(self) -> int | None:
        """The GPU that holds the blocks, or None for the host."""

    def block(self, start: int, stop: int) -> Array:
        """Rows `start:stop` as a float32 or float64 matrix with any strides. The caller only reads it.

        A numeric column holds any floats: NaN is missing, and infinities are its lowest and highest values.
        A categorical column holds codes: 0 for missing, 1 to `n_levels` for known levels, and
        `n_levels + 1` for a level that training never saw.
        """


class LeafSpec(NamedTuple):
    """What the numbers in a regressor's leaf stand for."""

    n_values: int = 1
    # None: they are the prediction. Else they are an intercept and a coefficient for each regressor, and
    # this function of their sum is the prediction: "identity", "logistic" or "exp".
    link: str | None = None
    regressors: tuple[int, ...] = ()  # columns
    fills: tuple[float, ...] = ()  # what stands for a missing value of each

    @property
    def model(self) -> LeafModel:
        """The kind of model in the leaves. Raises a KeyError for an unknown link."""
        return MODEL_OF_LINK[self.link]


class Targets(NamedTuple):
    """What is known of each row besides its features, on the host or on the GPU."""

    values: Array  # int32 class numbers; or if `n_classes` is 0 finite float64, (rows,) or (rows, outputs)
    n_classes: int
    weights: Array | None = None  # float64, finite, not negative, not all zero
    inputs: Array | None = None  # float64 (rows, n): what the criterion reads, if that is more than `values`
    groups: Array | None = None  # int32, from 0 and without gaps: rows that are drawn together
    exposure: Array | None = None  # float64: a leaf's value is a rate for each unit of it
    criterion: Any = None  # the kernels' criterion, for one that reads `inputs`
    leaves: LeafSpec = LeafSpec()
    splittable: np.ndarray | None = None  # with `inputs`: on the host, whether each column may be split on
    exponents: tuple[int, int] | None = None  # for `Forest.top_exponent`, if those of `values` will not do

    @property
    def outcomes(self) -> Array:
        """What a prediction, times any exposure, is to be compared with. For survival, the event flags."""
        return self.values[:, 1] if self.leaves.model.is_survival else self.values

    @property
    def arrays(self) -> list[Array]:
        """Those that shape the trees."""
        return [array for array in (self.values, self.weights, self.inputs, self.groups) if array is not None]

    def with_arrays(self, change: Callable[[Array], Array]) -> "Targets":
        """With a function, such as a slice or a copy to a device, applied to each array."""
        names = "values", "weights", "inputs", "groups", "exposure"
        arrays = {name: getattr(self, name) for name in names}
        return self._replace(**{name: change(array) for name, array in arrays.items() if array is not None})


@dataclass(frozen=True)
class TreeParams:
    """Everything besides the data that shapes a tree."""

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
    leaf_model: str = ""  # describes a model tree's settings, so that a change in them shows


class FastStats(NamedTuple):
    """Counts of categorical split searches: `due == skipped + exact + heuristic`."""

    due: int = 0
    skipped: int = 0
    exact: int = 0
    heuristic: int = 0
    subsets_scored: int = 0

    def plus(self, other: "FastStats") -> "FastStats":
        return FastStats(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


# Each block comes after its first row's number.
Blocks = Iterator[tuple[int, Array]]


def blocks_of(table: Table, cells: int, multiple: int = 1) -> Blocks:
    """Blocks of about `cells` cells and a multiple of `multiple` rows."""
    step = max(cells // len(table.n_levels) // multiple, 1) * multiple
    for start in range(0, table.n_rows, step):
        yield start, table.block(start, min(start + step, table.n_rows))
