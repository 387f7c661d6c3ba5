"""TreeSHAP on the CPU. A tile's rows form one vector, which LLVM splits into the processor's own vectors."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._numba.compiling import with_methods
from .._numba.vectors import Vector, broadcast
from ..layout import KIND_SHIFT, THRESHOLD
from ..shared.arithmetic import Real
from ..shared.casts import uint32
from ..shared.primitives import Pointer, float32_from_bits, pointers, ptr_add
from ..shared.routing import goes_left, passes_threshold
from ..shared.shap import LANES, ShapPlan, as_real, cell_at, run_program
from .intrinsics import cpu_kernel, keep_alive, load_vector, store

_CELL = Vector(types.float64, LANES)
_CACHE_LINE = 64


@intrinsic
def _load(_: Any, pointer: Any) -> Any:
    return _CELL(pointer), lambda _, builder, __, args: load_vector(builder, args[0], ir.DoubleType(), LANES)


@intrinsic
def _repeated(_: Any, value: Any) -> Any:
    return Vector(value, LANES)(value), lambda _, builder, __, given: broadcast(builder, given[0], LANES)


@with_methods
class _Thread(NamedTuple):
    """The thread group that `shared.shap` runs on: one CPU thread, with a vector for each cell."""

    spare_cell: Pointer

    def read_lanes(self, cell: Pointer) -> Real:
        return _load(cell)

    def write_lanes(self, cell: Pointer, value: Real) -> None:
        store(cell, value)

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
    """Add the Shapley values of `values[tile, column, lane]` to `totals[tile, output, column, lane]`.

    One call owns all the tiles that it is given, and adds the trees in order. It writes only `totals`.
    """
    n_tiles, n_columns = values.shape[:2]
    memory, plan_pointers = np.zeros((2 + n_columns + plan.stack_cells) * LANES), pointers(plan)
    aligned = ptr_add(pointers(memory), (_CACHE_LINE - memory.ctypes.data % _CACHE_LINE) // 8)
    thread, gains, stack = _Thread(aligned), cell_at(aligned, 1), cell_at(aligned, 1 + n_columns)
    for tile in range(n_tiles):
        for program in range(len(plan.n_points)):
            if plan.n_points[program]:
                run_program(thread, plan_pointers, program, pointers(values[tile]), stack, gains)
                total = pointers(totals[tile, program % plan.n_outputs])
                for column in range(n_columns):
                    cell, gain = cell_at(total, column), cell_at(gains, column)
                    store(cell, _load(cell) + _load(gain))
                    store(gain, thread.in_all_lanes(0.0))
    keep_alive(memory)
