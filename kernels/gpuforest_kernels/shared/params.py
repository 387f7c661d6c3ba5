"""What growing reads: the binned table, the targets and the settings; and the rows of one tree."""

from typing import NamedTuple

from .._numba.compiling import device_function
from .casts import int64
from .criteria import Criterion
from .primitives import Pointer, optional, shifted

# The weights of a tree add up to less than 2**WEIGHT_BITS.
WEIGHT_BITS = 46


class BinMapper(NamedTuple):
    """What the ranks of each column stand for. Rank 0 is a missing value."""

    n_features: int
    n_levels: tuple[Pointer, ...]  # empty if all columns are numeric; else one int32 array, 0 for numeric
    bin_edges: Pointer  # float64: for each numeric column, the highest value of ranks 1, 2, ...
    edge_starts: Pointer  # int64: where each column's begin, then where they end
    is_exact: Pointer  # uint8: whether each of the column's ranks is one value


class KernelParams(NamedTuple):
    criterion: Criterion
    mapper: BinMapper
    bins: Pointer  # uint16, row-major
    row_stride: int
    n_classes: int  # 1 for regression
    label_bits: int
    labels: Pointer  # int32, if there are several classes
    moments: Pointer  # float64, row-major: each row's inputs, if the criterion has any
    # Empty, or the length of the record that every node gets (see `summaries`).
    summaries: tuple[int, ...]
    splittable: tuple[Pointer, ...]  # empty, or uint8: whether each feature may be split on
    counts_cuts: tuple[int, ...]  # one item if the criterion tests a split's significance
    weights: tuple[Pointer, ...]  # empty, or one int64 array: a weight for each row
    weighs_classes: bool  # or instead for each class of each tree in the batch
    counts_draws: tuple[
        int, ...
    ]  # one item if groups need a slot for draws, their weight being something else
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
    """The rows of a node. An entry is one distinct in-bag row: | draws | label | row, 32 bits |."""

    entries: Pointer  # int64
    n: int
    tree: int  # its place in the batch


@device_function
def has_many_classes(params: KernelParams) -> bool:
    """More than two. The compiler knows the answer."""
    return not 1 <= len(params.criterion.fixed_labels) <= 2


@device_function
def count_label_slots(params: KernelParams, n_present: int) -> int:
    return len(params.criterion.fixed_labels) or n_present


@device_function
def _label_bits(params: KernelParams) -> int:
    return params.label_bits if has_many_classes(params) else len(params.criterion.fixed_labels) - 1


@device_function
def make_entry(params: KernelParams, row: int, draws: int) -> int:
    label = int64(params.labels[row]) if params.n_classes > 1 else 0
    return (draws << _label_bits(params) | label) << 32 | row


@device_function
def max_draws(params: KernelParams) -> int:
    """How often one row may be drawn."""
    return (1 << (31 - params.label_bits)) - 1


@device_function
def row_of(entry: int) -> int:
    return entry & 0xFFFFFFFF


@device_function
def bins_in_row(params: KernelParams, entry: int) -> Pointer:
    return shifted(params.bins, row_of(entry) * params.row_stride)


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
    return weights[
        tree * params.n_classes + label_of(params, entry) if params.weighs_classes else row_of(entry)
    ]


@device_function
def entry_weight(params: KernelParams, tree: int, entry: int) -> int:
    return draws_of(params, entry) * _draw_weight(optional(params.weights), params, tree, entry)


@device_function
def balancing_weight(params: KernelParams, class_draws: int) -> int:
    """What a draw of a class weighs, if each class of a bootstrap sample is to have the same total."""
    return max((1 << WEIGHT_BITS - 1) // params.n_classes // max(class_draws, 1), 1)


@device_function
def inputs_of(params: KernelParams, entry: int) -> Pointer:
    return shifted(params.moments, row_of(entry) * params.criterion.n_inputs())


@device_function
def is_framed(params: KernelParams) -> bool:
    """Whether a node's tally has the range of a target."""
    return len(params.summaries) == 0 and params.criterion.n_moments() > 0


@device_function
def _if_marked(marks: Pointer, feature: int) -> int:
    if marks is None:
        return feature
    return feature if feature >= 0 and marks[feature] else -1


@device_function
def if_splittable(params: KernelParams, feature: int) -> int:
    """A drawn feature, or -1 as for an empty place in the draw."""
    return _if_marked(optional(params.splittable), feature)


@device_function
def _has_levels(n_levels: Pointer, feature: int) -> bool:
    if n_levels is None:
        return False
    return n_levels[feature] > 0


@device_function
def is_categorical(mapper: BinMapper, feature: int) -> bool:
    return _has_levels(optional(mapper.n_levels), feature)
