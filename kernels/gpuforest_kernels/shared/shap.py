"""Exact TreeSHAP in time linear in a tree's size, for a tile of 32 rows at once.

Let each column of a row be known with probability t. A column's Shapley value is the integral, over t from 0
to 1, of how much the expected prediction gains when that column becomes known. This is a polynomial in t, of
a degree below the number of distinct columns on a path, so Gauss-Legendre quadrature is exact.

At each quadrature point t, a pass down the tree finds `reach`, the probability of reaching each split, and a
pass up finds the expected prediction below it. At a split:

    share   the left child's share of the node's weight
    cover   the share of the weight that earlier splits on the same column let through
    pull    (1 if the row goes left, else 0) - share; or 0 if the row left the path at one of those splits
    norm    cover * (1 - t) + t

    probability of going left = share + pull * t / norm
    the column gains reach * (left expectation - right expectation) * pull * cover / norm**2

Every quantity is a probability or an average of leaves, so no depth makes it unstable.

The thread group provides `read_lanes`, `write_lanes`, `in_all_lanes` and `lanes_go_left`, which act on a
value for each of the tile's rows.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._numba.compiling import device_function
from .._numba.vectors import Vector, all_converted, vector_among
from ..layout import FEATURE_MASK
from .arithmetic import Real
from .casts import int64
from .primitives import Pointer, call_llvm, on_gpu, ptr_add

# The rows of a tile: a vector on the CPU, and a warp on a GPU. A cell holds a float64 for each of them.
LANES = 32
# A pass over the tree takes this many quadrature points at most, which keeps the top of the stack in cache.
PASS_POINTS = 16

# The stack has a slot for each child of each split on the current path: the root's is 1, and the children of
# slots 2k and 2k + 1 have 2k + 2 and 2k + 3. A slot's first cell is positive if the row follows the path to
# it at every split on its parent's column. Each point has a cell for the reach, and later the expectation.
ROOT_SLOT = 1

# A step is a split. Its uint32 words are the split's test and payload, its slot, the slot through which the
# path left the last split on the same column (or ROOT_SLOT), and how many steps earlier its parent is.
STEP_TEST, STEP_PAYLOAD, SLOT, EARLIER_SLOT, PARENT_DISTANCE = range(5)
STEP_WORDS = 5
# Its float64 numbers. A child's value is NaN if that child is a step too.
SHARE, COVER, LEFT_VALUE, RIGHT_VALUE = range(4)
STEP_NUMBERS = 4


class ShapPlan(NamedTuple):
    """A program for each output of each tree: a step for each split above a nonzero leaf, depth first."""

    words: Pointer  # uint32 (steps, STEP_WORDS)
    numbers: Pointer  # float64 (steps, STEP_NUMBERS)
    step_starts: Pointer  # one more than there are programs
    points: Pointer  # pairs of a quadrature point and its weight
    point_starts: Pointer  # by program
    n_points: Pointer  # by program
    records: Pointer
    record_starts: Pointer  # by tree
    n_outputs: int
    stack_cells: int


class _Pass(NamedTuple):
    """The quadrature points of one pass over a tree, and its stack."""

    points: Pointer
    n_points: int
    stack: Pointer


@intrinsic
def _fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, rounded once on either device."""
    kind = vector_among((a, b, c), types.float64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = all_converted(context, builder, signature.args, arguments, kind)
        suffix = f"v{kind.length}f64" if isinstance(given[0].type, ir.VectorType) else "f64"
        name = "llvm.nvvm.fma.rn.d" if on_gpu(builder) else f"llvm.fma.{suffix}"
        return call_llvm(builder, name, given[0].type, *given)

    return kind(a, b, c), generate


@intrinsic
def as_real(_: Any, flags: Any) -> Any:
    """Return 1.0 where a flag is set, and 0.0 elsewhere."""
    kind = Vector(types.float64, flags.length) if isinstance(flags, Vector) else types.float64
    return kind(flags), lambda context, builder, _, args: builder.uitofp(*args, context.get_value_type(kind))


@device_function
def cell_at(cells: Pointer, index: int) -> Pointer:
    return ptr_add(cells, index * LANES)


@device_function
def _slot_at(sweep: _Pass, slot: int) -> Pointer:
    return cell_at(sweep.stack, int64(slot) * (sweep.n_points + 1))


@device_function
def _slots_of(sweep: _Pass, words: Pointer) -> tuple[Pointer, Pointer, Pointer]:
    """Return the stack slots of a step and of its two children."""
    slot = int64(words[SLOT])
    return _slot_at(sweep, slot), _slot_at(sweep, (slot | 1) + 1), _slot_at(sweep, (slot | 1) + 2)


@device_function
def _inverse_norm(cover: float, point: float) -> float:
    return 1.0 / _fused(cover, 1.0 - point, point)


@device_function
def _go_down(
    threads: Any, sweep: _Pass, words: Pointer, numbers: Pointer, records: Pointer, values: Pointer
) -> None:
    """Enter a step: write its pull, and the reach of each child that is a step too."""
    test, share, cover = int64(words[STEP_TEST]), numbers[SHARE], numbers[COVER]
    own, left, right = _slots_of(sweep, words)
    tested = cell_at(values, test & FEATURE_MASK)
    goes_left = threads.lanes_go_left(test, int64(words[STEP_PAYLOAD]), records, tested)
    pull = as_real(threads.read_lanes(_slot_at(sweep, words[EARLIER_SLOT])) > 0.0) * (goes_left - share)
    threads.write_lanes(left, pull)
    threads.write_lanes(right, 0.0 - pull)
    left_splits = numbers[LEFT_VALUE] != numbers[LEFT_VALUE]
    right_splits = numbers[RIGHT_VALUE] != numbers[RIGHT_VALUE]
    for index in range(sweep.n_points if left_splits or right_splits else 0):
        point, reach = sweep.points[2 * index], threads.read_lanes(cell_at(own, index + 1))
        to_left = _fused(pull, point * _inverse_norm(cover, point), share)
        if left_splits:
            threads.write_lanes(cell_at(left, index + 1), reach * to_left)
        if right_splits:
            threads.write_lanes(cell_at(right, index + 1), reach * (1.0 - to_left))


@device_function
def _expectation(threads: Any, value: float, cell: Pointer) -> Real:
    """Return a child's expected prediction: its `value` if it is a leaf, or else what its `cell` holds."""
    return threads.in_all_lanes(value) if value == value else threads.read_lanes(cell)


@device_function
def _go_up(threads: Any, sweep: _Pass, words: Pointer, numbers: Pointer, gains: Pointer) -> None:
    """Leave a step: replace its reach by its expected prediction, and add to its column's gain."""
    share, cover = numbers[SHARE], numbers[COVER]
    left_value, right_value = numbers[LEFT_VALUE], numbers[RIGHT_VALUE]
    own, left, right = _slots_of(sweep, words)
    pull, integral = threads.read_lanes(left), threads.in_all_lanes(0.0)
    for index in range(sweep.n_points):
        point, weight, cell = sweep.points[2 * index], sweep.points[2 * index + 1], cell_at(own, index + 1)
        inverse = _inverse_norm(cover, point)
        on_right = _expectation(threads, right_value, cell_at(right, index + 1))
        gap = _expectation(threads, left_value, cell_at(left, index + 1)) - on_right
        integral = _fused(threads.read_lanes(cell) * gap, weight * cover * inverse * inverse, integral)
        threads.write_lanes(cell, _fused(_fused(pull, point * inverse, share), gap, on_right))
    gain = cell_at(gains, int64(words[STEP_TEST]) & FEATURE_MASK)
    threads.write_lanes(gain, _fused(pull, integral, threads.read_lanes(gain)))


@device_function
def run_program(
    threads: Any, plan: ShapPlan, program: int, values: Pointer, stack: Pointer, gains: Pointer
) -> None:
    """Add one program's Shapley values for a tile to `gains`. It and `values` have a cell for each column."""
    records = ptr_add(plan.records, plan.record_starts[program // plan.n_outputs])
    stop, n_points = plan.step_starts[program + 1], plan.n_points[program]
    for first_point in range(0, n_points, PASS_POINTS):
        points = ptr_add(plan.points, 2 * (plan.point_starts[program] + first_point))
        sweep = _Pass(points, min(n_points - first_point, PASS_POINTS), stack)
        for index in range(sweep.n_points + 1):
            threads.write_lanes(cell_at(_slot_at(sweep, ROOT_SLOT), index), threads.in_all_lanes(1.0))
        for step in range(plan.step_starts[program], stop):
            words = ptr_add(plan.words, step * STEP_WORDS)
            numbers = ptr_add(plan.numbers, step * STEP_NUMBERS)
            _go_down(threads, sweep, words, numbers, records, values)
            # Leave this step and its ancestors, up to the parent of the next step.
            next_depth = int64(words[STEP_WORDS + SLOT]) >> 1 if step + 1 < stop else 0
            for _ in range(next_depth, (int64(words[SLOT]) >> 1) + 1):
                _go_up(threads, sweep, words, numbers, gains)
                back = -int64(words[PARENT_DISTANCE])
                words, numbers = ptr_add(words, back * STEP_WORDS), ptr_add(numbers, back * STEP_NUMBERS)
