"""Loops for kernels: `strided`, a `range` that costs what a loop in C does, and grid-stride loops.

Numba's own `range` divides to count its steps, and then keeps two 64-bit counters. Most loops of a warp run
once or twice, so that would be much of their work.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types

from .._numba.codegen import cgutils
from .._numba.compiling import device_function
from .._numba.gpu_launch import cuda, extending
from ..shared.casts import int64
from .intrinsics import thread_number, warp_number


class _StridedIterator(types.SimpleIteratorType):
    def __init__(self, counter: Any) -> None:
        self.counter = counter
        super().__init__(f"StridedIterator({counter})", types.int64)


class _Strided(types.SimpleIterableType):
    """The Numba type of a strided range, whose counter has the integer type `counter`."""

    def __init__(self, counter: Any) -> None:
        self.counter = counter
        super().__init__(f"Strided({counter})", _StridedIterator(counter))


@extending.register_model(_Strided)
@extending.register_model(_StridedIterator)
class _Model(extending.models.StructModel):
    """Both are (position, stop, step). An iterator points to its position, so that it can advance it."""

    def __init__(self, manager: Any, kind: Any) -> None:
        first = kind.counter if isinstance(kind, _Strided) else types.EphemeralPointer(kind.counter)
        super().__init__(manager, kind, [("position", first), ("stop", kind.counter), ("step", kind.counter)])


@extending.lower_builtin("getiter", _Strided)
def _begin(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    start, stop, step = cgutils.unpack_tuple(builder, arguments[0], 3)
    return cgutils.pack_struct(builder, [cgutils.alloca_once_value(builder, start), stop, step])


@extending.lower_builtin("iternext", _StridedIterator)
def _advance(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    """Emit one step, which gives the pair (the item, whether it is valid)."""
    position, stop, step = cgutils.unpack_tuple(builder, arguments[0], 3)
    item = builder.load(position)
    builder.store(builder.add(item, step, flags=["nsw"]), position)
    pair = builder.sext(item, ir.IntType(64)), builder.icmp_signed("<", item, stop)
    return cgutils.pack_struct(builder, pair)


def _constructor(counter: Any) -> Any:
    @extending.intrinsic
    def construct(_: Any, start: Any, stop: Any, step: Any) -> Any:
        signature = _Strided(counter)(counter, counter, counter)
        return signature, lambda _, builder, __, arguments: cgutils.pack_struct(builder, arguments)

    return construct


# Both take (start, stop, step) with a positive step. `strided` is for numbers that stay under 2**31.
strided, long_strided = _constructor(types.int32), _constructor(types.int64)


@device_function
def thread_items(start: int, stop: int) -> Iterable[int]:
    """Return this thread's share of range(start, stop), among all threads of the grid."""
    return long_strided(start + thread_number(), stop, int64(cuda.gridsize(1)))


@device_function
def warp_items(n: int) -> Iterable[int]:
    """Return this warp's share of range(n), among all warps of the grid."""
    return long_strided(warp_number(), n, int64(cuda.gridsize(1)) >> 5)


@device_function
def block_items(n: int) -> Iterable[int]:
    """Return this block's share of range(n), among all blocks of the grid."""
    return long_strided(int64(cuda.blockIdx.x), n, int64(cuda.gridDim.x))
