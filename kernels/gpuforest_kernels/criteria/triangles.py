"""Solves normal equations in `size` unknowns, packed as a lower triangle and then the right-hand side.

size = 3:  | a00 | a10 a11 | a20 a21 a22 | b0 b1 b2 |
"""

from .._numba.compiling import device_function
from ..shared.arithmetic import Real, product
from ..shared.fixed_point import centred
from ..shared.primitives import Pointer


@device_function
def slot_at(row: int, column: int) -> int:
    """Return the index of a cell of the packed triangle. Row `size` is the right-hand side."""
    return (row * (row + 1) >> 1) + column


@device_function
def eliminate(matrix: Pointer, size: int, pivot: int, inverse: Real) -> Real:
    """Eliminate a variable from the later ones, given 1 / its pivot. Return the sum of squares explained."""
    for row in range(pivot + 1, size + 1):
        factor = matrix[slot_at(row, pivot)] * inverse
        for column in range(pivot + 1, min(row + 1, size)):
            cell = slot_at(row, column)
            matrix[cell] = matrix[cell] - product(factor, matrix[slot_at(column, pivot)])
    target = matrix[slot_at(size, pivot)]
    return product(target * inverse, target)


@device_function
def solve(matrix: Pointer, size: int, min_pivot: float, solution: Pointer) -> None:
    """Write `solution`, overwriting `matrix`. A variable that is collinear with earlier ones gets 0."""
    for pivot in range(size):
        diagonal = matrix[slot_at(pivot, pivot)]
        solution[pivot] = 1.0 / diagonal if diagonal > min_pivot or pivot == 0 else 0.0
        eliminate(matrix, size, pivot, solution[pivot])
    for done in range(size):
        pivot = size - 1 - done
        rest = matrix[slot_at(size, pivot)]
        for later in range(pivot + 1, size):
            rest -= product(matrix[slot_at(later, pivot)], solution[later])
        solution[pivot] = product(rest, solution[pivot])


@device_function
def restore_units(ranges: Pointer, first_input: int, size: int, coefficients: Pointer) -> None:
    """Convert coefficients of centred and scaled regressors to the user's units, in place.

    Coefficient 0 is the intercept, and coefficient j belongs to input `first_input + j`.
    """
    for index in range(1, size):
        regressor = centred(ranges, first_input + index)
        coefficients[index] = product(coefficients[index], regressor.scale) + 0.0
        coefficients[0] -= product(coefficients[index], regressor.centre)
