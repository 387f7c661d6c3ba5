"""Normal equations in `size` unknowns: their matrix's lower triangle, row by row, then their right side."""

from .._numba.compiling import device_function
from ..shared.arithmetic import Real, product
from ..shared.fixed_point import centred
from ..shared.primitives import Pointer


@device_function
def slot_at(row: int, column: int) -> int:
    return (row * (row + 1) >> 1) + column


@device_function
def eliminate(matrix: Pointer, size: int, pivot: int, inverse: Real) -> Real:
    """Takes a variable out of those after it. Returns the sum of squares that it explains."""
    for row in range(pivot + 1, size + 1):
        factor = matrix[slot_at(row, pivot)] * inverse
        for column in range(pivot + 1, min(row + 1, size)):
            cell = slot_at(row, column)
            matrix[cell] = matrix[cell] - product(factor, matrix[slot_at(column, pivot)])
    target = matrix[slot_at(size, pivot)]
    return product(target * inverse, target)


@device_function
def solve(matrix: Pointer, size: int, min_pivot: float, solution: Pointer) -> None:
    """A variable that those before it explain gets 0."""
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
    """From centred regressors to the user's. Coefficient j, from 1, is that of input `first_input + j`."""
    for number in range(1, size):
        regressor = centred(ranges, first_input + number)
        coefficients[number] = product(coefficients[number], regressor.scale) + 0.0
        coefficients[0] -= product(coefficients[number], regressor.centre)
