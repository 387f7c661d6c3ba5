"""What the kernels that grow trees read: the binned table, the targets, the settings and a node's rows.

A node's rows are a list of entries. An entry is an int64 for one distinct in-bag row:

    63                                32 31                                 0
    | times drawn  | label (label_bits) | row number                        |

The label is the row's class. It takes 1 bit for two classes, and none for regression.
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from .casts import int64
from .criteria import Criterion
from .primitives import Pointer, optional, ptr_add

# Weights are integers. Those of one tree add up to less than 2**WEIGHT_BITS.
WEIGHT_BITS = 46


class BinMapper(NamedTuple):
    """The values that each column's bins stand for. Bin 0 is a missing value."""

    n_features: int
    n_levels: tuple[Pointer, ...]  # empty if all columns are numeric; else one int32 array, 0 for numeric
    bin_edges: Pointer  # float64: for each numeric column, the highest value of bins 1, 2, ...
    edge_starts: Pointer  # int64: where each column's edges begin, then where the last end
    is_exact: Pointer  # uint8: whether each of the column's bins holds a single value


class KernelParams(NamedTuple):
    """The training data and settings of a fit.

    A tuple field is a compile-time option: it is empty when off, and has one item when on.
    """

    criterion: Criterion
    mapper: BinMapper
    bins: Pointer  # uint16, row-major
    row_stride: int
    n_classes: int  # 1 for regression
    label_bits: int
    labels: Pointer  # int32, if there are several classes
    inputs: Pointer  # float64, row-major: each row's inputs (its target, say), if the criterion has any
    summary_words: tuple[int, ...]  # the words in each node's summary, if it has one (see `shared.summaries`)
    splittable: tuple[Pointer, ...]  # uint8: whether each feature may be split on
    counts_cuts: tuple[int, ...]  # on if the criterion tests a split's significance
    weights: tuple[Pointer, ...]  # int64: a weight for each row
    weighs_classes: bool  # if so, `weights` is instead for each class of each tree in the batch
    counts_draws: tuple[int, ...]  # on if statistics need a slot for draws, as those differ from the weight
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    max_exact_levels: int
    level_penalty: float
    fast: bool


class NodeRows(NamedTuple):
    """The entries of one node."""

    entries: Pointer  # int64
    n: int
    tree: int  # its index in the batch of trees


@device_function
def has_many_classes(params: KernelParams) -> bool:
    """True if there are more than two classes. This is known at compile time."""
    return not 1 <= len(params.criterion.fixed_labels) <= 2


@device_function
def count_label_slots(params: KernelParams, n_present: int) -> int:
    """Return the number of label slots in the statistics of a node with `n_present` classes."""
    return len(params.criterion.fixed_labels) or n_present


@device_function
def _label_bits(params: KernelParams) -> int:
    return params.label_bits if has_many_classes(params) else len(params.criterion.fixed_labels) - 1


@device_function
def make_entry(params: KernelParams, row: int, draws: int) -> int:
    """Return the entry of a row that was drawn `draws` times."""
    label = int64(params.labels[row]) if params.n_classes > 1 else 0
    return (draws << _label_bits(params) | label) << 32 | row


@device_function
def max_draws(params: KernelParams) -> int:
    """Return the most draws of one row that an entry can hold."""
    return (1 << (31 - params.label_bits)) - 1


@device_function
def row_of(entry: int) -> int:
    return entry & 0xFFFFFFFF


@device_function
def bins_in_row(params: KernelParams, entry: int) -> Pointer:
    """Return the bins of an entry's row."""
    return ptr_add(params.bins, row_of(entry) * params.row_stride)


@device_function
def label_of(params: KernelParams, entry: int) -> int:
    return (entry >> 32) & ((1 << _label_bits(params)) - 1)


@device_function
def draws_of(params: KernelParams, entry: int) -> int:
    return (entry >> 32 & 0xFFFFFFFF) >> _label_bits(params)


@device_function
def _draw_weight(weights: Pointer, params: KernelParams, tree: int, entry: int) -> int:
    if weights is None:
        return 1
    index = tree * params.n_classes + label_of(params, entry) if params.weighs_classes else row_of(entry)
    return weights[index]


@device_function
def entry_weight(params: KernelParams, tree: int, entry: int) -> int:
    """Return an entry's total weight: its draws, times its row's or its class's weight."""
    return draws_of(params, entry) * _draw_weight(optional(params.weights), params, tree, entry)


@device_function
def balancing_weight(params: KernelParams, class_draws: int) -> int:
    """Return the weight of one draw of a class, such that all classes of a sample weigh the same in total."""
    return max((1 << WEIGHT_BITS - 1) // params.n_classes // max(class_draws, 1), 1)


@device_function
def inputs_of(params: KernelParams, entry: int) -> Pointer:
    """Return the criterion's inputs for an entry's row."""
    return ptr_add(params.inputs, row_of(entry) * params.criterion.n_inputs())


@device_function
def has_y_range(params: KernelParams) -> bool:
    """True if `NodeStats` holds the range of the target, as it does for squared error of one target."""
    return len(params.summary_words) == 0 and params.criterion.n_moments() > 0


@device_function
def _if_allowed(allowed: Pointer, feature: int) -> int:
    if allowed is None:
        return feature
    return feature if feature >= 0 and allowed[feature] else -1


@device_function
def if_splittable(params: KernelParams, feature: int) -> int:
    """Return `feature` if it may be split on, or else -1, as for an empty position in the feature order."""
    return _if_allowed(optional(params.splittable), feature)


@device_function
def _has_levels(n_levels: Pointer, feature: int) -> bool:
    if n_levels is None:
        return False
    return n_levels[feature] > 0


@device_function
def is_categorical(mapper: BinMapper, feature: int) -> bool:
    return _has_levels(optional(mapper.n_levels), feature)
