"""Out-of-bag permutation importance: how much a tree's loss on a row rises when one column is shuffled.

The shuffled value comes from a donor, another out-of-bag row. Only a column that sends the donor the other
way somewhere on the row's own path can change the leaf, so a row costs a few partial walks, however many
columns there are.
"""

from typing import Any, NamedTuple

from .._numba.compiling import device_function, with_methods
from ..layout import FEATURE_MASK, LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from .arithmetic import product
from .casts import float64, int64
from .losses import OOB_BRIER_SCALE, pointwise_loss
from .primitives import Pointer, ptr_add
from .rng import fold_in, tree_key, uniform_int
from .routing import ONE, goes_left

# Rows fall at random into this many batches, whose spread gives the sampling error.
N_BATCHES = 128
# Adding and subtracting these rounds to multiples of 2**-24 and 2**-52.
_COARSE, _FINE = 1.5 * 2.0**28, 1.5
N_PARTS = 2


class RowBlock(NamedTuple):
    """Consecutive rows of the training table, with their targets and the trees that drew them."""

    values: Pointer  # float64, row-major
    n_rows: int
    n_columns: int
    first_row: int
    in_bag: Pointer  # uint8 (trees, rows): nonzero where the tree is not to score the row
    units: Pointer  # each row's group, or else its row number: what decides its batch
    truths: Pointer  # float64 (rows, outputs): class numbers, or targets on the scale of the losses
    factors: Pointer  # by row: what brings the first limb of a vote to that scale, times the exposure


class Donors(NamedTuple):
    """A sample of the table's rows, which supplies the shuffled values."""

    values: Pointer  # like `RowBlock.values`
    choices: Pointer  # for each tree in turn, the donors that it never drew
    choice_starts: Pointer  # where each tree's choices begin, then where the last end
    seed: int


class Scoring(NamedTuple):
    """How to read a leaf's prediction, and which loss to apply to it."""

    voting: Any  # a linear leaf reads its regressors from consecutive items, not from a whole row
    loss: int
    classifies: bool  # then the loss is half the squared error of the class shares
    n_outputs: int
    n_limbs: int
    regressors: Pointer  # the columns that linear leaves read
    n_regressors: int


class LossTotals(NamedTuple):
    """Sums of the rise in loss, each with an `add(index, amount)` method.

    Their shape is (trees or batches, columns + 1, N_PARTS). The extra column counts the rows scored.
    """

    by_tree: Any
    by_batch: Any


class Case(NamedTuple):
    """A row and its donor, with the tree that they go down."""

    nodes: Pointer
    records: Pointer
    own: Pointer  # the row's values
    donor: Pointer
    row: int


@with_methods
class _LeafReader(NamedTuple):
    """Receives one leaf's vote: keeps a regressor's limbs, or sums the squared error of class shares."""

    sums: Pointer
    label: int  # the true class; -1 for a regressor

    def add(self, index: int, amount: int) -> None:
        if self.label < 0:
            self.sums[index] = amount
        else:
            share = product(float64(amount), 1.0 / ONE)
            self.sums[0] += product(share, share - (2.0 if index == self.label else 0.0))


def scratch_length(scoring: Scoring) -> int:
    """Return the number of float64 that `loss_at` needs as scratch."""
    return scoring.n_regressors + scoring.n_outputs * scoring.n_limbs


@device_function
def exact_parts(amount: Any) -> tuple[Any, Any]:
    """Split a number or an array into N_PARTS floats that can be summed exactly, and so in any order.

    Sums are exact under 2**29. Past that they only round, where an integer would overflow.
    """
    coarse = (amount + _COARSE) - _COARSE
    return coarse, ((amount - coarse) + _FINE) - _FINE


@device_function
def donor_of(rows: RowBlock, donors: Donors, tree: int, row: int) -> int:
    """Return the offset in `donors.values` of this row's donor in this tree."""
    first = donors.choice_starts[tree]
    key = fold_in(tree_key(donors.seed, tree), rows.first_row + row)
    choice = donors.choices[first + uniform_int(key, donors.choice_starts[tree + 1] - first)]
    return int64(choice) * rows.n_columns


@device_function
def column_of(words: Pointer) -> int:
    """Return the column that a split node tests."""
    return int64(words[TEST]) & FEATURE_MASK


@device_function
def child_for(words: Pointer, records: Pointer, value: float) -> int:
    """Return the child of a split node to which `value` goes."""
    return int64(words[LINK]) + 1 - goes_left(int64(words[TEST]), int64(words[PAYLOAD]), records, value)


@device_function
def value_in(case: Case, swapped: int, column: int) -> float:
    """Return the row's value in `column`, or the donor's if that column is the `swapped` one."""
    return (case.donor if column == swapped else case.own)[column]


@device_function
def walk_swapped(case: Case, swapped: int, node: int, stop: int) -> int:
    """Walk down from `node` with one column swapped, and return the leaf or the first node >= `stop`."""
    while node < stop and case.nodes[node * NODE_WORDS + LINK] < LEAF:
        words = ptr_add(case.nodes, node * NODE_WORDS)
        node = child_for(words, case.records, value_in(case, swapped, column_of(words)))
    return node


@device_function
def parts_first_at(case: Case, n_columns: int, column: int, node: int, parted: int) -> bool:
    """True if swapping `column` has not led off the row's path above `node`.

    `parted` has bit `column % 64` set for each column that has. With more than 64 columns a set bit may be
    another's, so the path is walked again.
    """
    if (parted >> (column & 63)) & 1 == 0:
        return True
    return n_columns > 64 and walk_swapped(case, column, 0, node) == node


@device_function
def loss_at(rows: RowBlock, scoring: Scoring, case: Case, swapped: int, leaf: int, scratch: Pointer) -> float:
    """Return the loss of predicting the row from `leaf`, with the column `swapped` (-1 for none)."""
    for number in range(scoring.n_regressors):
        scratch[number] = value_in(case, swapped, scoring.regressors[number])
    sums, truths = ptr_add(scratch, scoring.n_regressors), ptr_add(rows.truths, case.row * scoring.n_outputs)
    sums[0] = 1.0
    reader = _LeafReader(sums, int64(truths[0]) if scoring.classifies else -1)
    scoring.voting.add_leaf(ptr_add(case.nodes, leaf * NODE_WORDS), case.records, scratch, 1, reader)
    if scoring.classifies:
        return product(sums[0], OOB_BRIER_SCALE)
    total = 0.0
    for output in range(scoring.n_outputs):
        vote = 0.0
        for limb in range(scoring.n_limbs):
            vote = product(vote, 1.0 / ONE) + sums[(output + 1) * scoring.n_limbs - 1 - limb]
        total += pointwise_loss(scoring.loss, truths[output], product(vote, rows.factors[case.row]))
    return total


@device_function
def add_loss(rows: RowBlock, totals: LossTotals, tree: int, row: int, column: int, amount: float) -> None:
    """Add `amount` to a column's totals, for the tree and for the row's batch."""
    batch = fold_in(0, rows.units[row]) & (N_BATCHES - 1)
    in_tree, in_batch = tree * (rows.n_columns + 1) + column, batch * (rows.n_columns + 1) + column
    coarse, fine = exact_parts(amount)
    if coarse != 0.0:
        totals.by_tree.add(in_tree * N_PARTS, coarse)
        totals.by_batch.add(in_batch * N_PARTS, coarse)
    if fine != 0.0:
        totals.by_tree.add(in_tree * N_PARTS + 1, fine)
        totals.by_batch.add(in_batch * N_PARTS + 1, fine)


@device_function
def add_own_leaf_loss(
    rows: RowBlock, scoring: Scoring, totals: LossTotals, tree: int, case: Case, leaf: int, scratch: Pointer
) -> float:
    """Count the row as scored, and return its loss with no column swapped.

    Also adds the rise in loss for each regressor whose swap keeps the row in `leaf`, since a linear leaf's
    prediction changes even then.
    """
    loss = loss_at(rows, scoring, case, -1, leaf, scratch)
    add_loss(rows, totals, tree, case.row, rows.n_columns, 1.0)
    for number in range(scoring.n_regressors):
        column = scoring.regressors[number]
        if walk_swapped(case, column, 0, LEAF) == leaf:
            rise = loss_at(rows, scoring, case, column, leaf, scratch) - loss
            add_loss(rows, totals, tree, case.row, column, rise)
    return loss
