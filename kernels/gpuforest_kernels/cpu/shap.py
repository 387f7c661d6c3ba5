"""TreeSHAP on the CPU: a tile's rows are one vector, which LLVM divides among the processor's own."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._numba.compiling import with_methods
from .._numba.vectors import Vector, spread
from ..layout import KIND_SHIFT, THRESHOLD
from ..shared.arithmetic import Real
from ..shared.casts import uint32
from ..shared.primitives import Pointer, float32_from_bits, pointers, shifted
from ..shared.routing import goes_left, passes_threshold
from ..shared.shap import LANES, ShapPlan, as_real, cell_at, run_program
from .intrinsics import cpu_kernel, keep_alive

_CELL = Vector(types.float64, LANES)
_CELL_POINTER = ir.VectorType(ir.DoubleType(), LANES).as_pointer()
_LINE_BYTES = 64


@intrinsic
def _load(_: Any, pointer: Any) -> Any:
    return _CELL(pointer), lambda _, builder, __, given: builder.load(
        builder.bitcast(given[0], _CELL_POINTER), align=8
    )


@intrinsic
def _store(_: Any, pointer: Any, cell: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.bitcast(arguments[0], _CELL_POINTER), align=8)

    return types.void(pointer, _CELL), generate


@intrinsic
def _repeated(_: Any, value: Any) -> Any:
    return Vector(value, LANES)(value), lambda _, builder, __, given: spread(builder, given[0], LANES)


@with_methods
class _Thread(NamedTuple):
    spare_cell: Pointer

    def read_lanes(self, cell: Pointer) -> Real:
        return _load(cell)

    def write_lanes(self, cell: Pointer, value: Real) -> None:
        _store(cell, value)

    def in_all_lanes(self, value: float) -> Real:
        return _repeated(float(value))

    def lanes_go_left(self, test: int, payload: int, records: Pointer, cell: Pointer) -> Real:
        if test >> KIND_SHIFT == THRESHOLD:
            return as_real(passes_threshold(_repeated(test), float32_from_bits(uint32(payload)), _load(cell)))
        for lane in range(LANES):
            self.spare_cell[lane] = goes_left(test, payload, records, cell[lane])
        return _load(self.spare_cell)


@cpu_kernel
def explain_tiles(plan: ShapPlan, values: np.ndarray, totals: np.ndarray) -> None:
    """Adds to `totals[tile, output, column, lane]`, tree by tree, for `values[tile, column, lane]`."""
    n_tiles, n_columns = values.shape[:2]
    memory, raw = np.zeros((2 + n_columns + plan.stack_cells) * LANES), pointers(plan)
    aligned = shifted(pointers(memory), (_LINE_BYTES - memory.ctypes.data % _LINE_BYTES) // 8)
    thread, gains, stack = _Thread(aligned), cell_at(aligned, 1), cell_at(aligned, 1 + n_columns)
    for tile in range(n_tiles):
        for program in range(len(plan.n_points)):
            if plan.n_points[program]:
                run_program(thread, raw, program, pointers(values[tile]), stack, gains)
                total = pointers(totals[tile, program % plan.n_outputs])
                for column in range(n_columns):
                    _store(
                        cell_at(total, column), _load(cell_at(total, column)) + _load(cell_at(gains, column))
                    )
                    _store(cell_at(gains, column), thread.in_all_lanes(0.0))
    keep_alive(memory)
