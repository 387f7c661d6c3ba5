"""What growing reads: the binned table, the targets and the settings; and the rows of one tree."""

from typing import NamedTuple

from .._numba.compiling import rule
from .casts import int64
from .criteria import Criterion
from .primitives import Pointer, optional, shifted

# The weights of a tree add up to less than 2**WEIGHT_BITS.
WEIGHT_BITS = 46


class Bins(NamedTuple):
    """What the ranks of each column stand for. Rank 0 is a missing value."""

    n_features: int
    n_levels: tuple[Pointer, ...]  # empty if all columns are numeric; else one int32 array, 0 for numeric
    uppers: Pointer  # float64: for each numeric column, the highest value of ranks 1, 2, ...
    upper_starts: Pointer  # int64: where each column's begin, then where they end
    is_exact: Pointer  # uint8: whether each of the column's ranks is one value


class Job(NamedTuple):
    criterion: Criterion
    bins: Bins
    ranks: Pointer  # uint16, row-major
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


class Rows(NamedTuple):
    """The rows of a node. An entry is one distinct in-bag row: | draws | label | row, 32 bits |."""

    entries: Pointer  # int64
    n: int
    tree: int  # its place in the batch


@rule
def has_many_classes(job: Job) -> bool:
    """More than two. The compiler knows the answer."""
    return not 1 <= len(job.criterion.fixed_labels) <= 2


@rule
def count_label_slots(job: Job, n_present: int) -> int:
    return len(job.criterion.fixed_labels) or n_present


@rule
def _label_bits(job: Job) -> int:
    return job.label_bits if has_many_classes(job) else len(job.criterion.fixed_labels) - 1


@rule
def make_entry(job: Job, row: int, draws: int) -> int:
    label = int64(job.labels[row]) if job.n_classes > 1 else 0
    return (draws << _label_bits(job) | label) << 32 | row


@rule
def most_draws(job: Job) -> int:
    """How often one row may be drawn."""
    return (1 << (31 - job.label_bits)) - 1


@rule
def row_of(entry: int) -> int:
    return entry & 0xFFFFFFFF


@rule
def ranks_in_row(job: Job, entry: int) -> Pointer:
    return shifted(job.ranks, row_of(entry) * job.row_stride)


@rule
def label_of(job: Job, entry: int) -> int:
    return (entry >> 32) & ((1 << _label_bits(job)) - 1)


@rule
def draws_of(job: Job, entry: int) -> int:
    return (entry >> 32 & 0xFFFFFFFF) >> _label_bits(job)


@rule
def _draw_weight(weights: Pointer, job: Job, tree: int, entry: int) -> int:
    if weights is None:
        return 1
    return weights[tree * job.n_classes + label_of(job, entry) if job.weighs_classes else row_of(entry)]


@rule
def entry_weight(job: Job, tree: int, entry: int) -> int:
    return draws_of(job, entry) * _draw_weight(optional(job.weights), job, tree, entry)


@rule
def balancing_weight(job: Job, class_draws: int) -> int:
    """What a draw of a class weighs, if each class of a bootstrap sample is to have the same total."""
    return max((1 << WEIGHT_BITS - 1) // job.n_classes // max(class_draws, 1), 1)


@rule
def inputs_of(job: Job, entry: int) -> Pointer:
    return shifted(job.moments, row_of(entry) * job.criterion.n_inputs())


@rule
def is_framed(job: Job) -> bool:
    """Whether a node's tally has the range of a target."""
    return len(job.summaries) == 0 and job.criterion.n_moments() > 0


@rule
def _if_marked(marks: Pointer, feature: int) -> int:
    if marks is None:
        return feature
    return feature if feature >= 0 and marks[feature] else -1


@rule
def if_splittable(job: Job, feature: int) -> int:
    """A drawn feature, or -1 as for an empty place in the draw."""
    return _if_marked(optional(job.splittable), feature)


@rule
def _has_levels(n_levels: Pointer, feature: int) -> bool:
    if n_levels is None:
        return False
    return n_levels[feature] > 0


@rule
def is_categorical(bins: Bins, feature: int) -> bool:
    return _has_levels(optional(bins.n_levels), feature)
