"""`strided(start, stop, step)`: a `range` that costs what a loop in C does.

Numba's own divides to count the steps, and then keeps two 64-bit counters. Most loops of a warp run once or
twice, so that would be much of their work.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from .intrinsics import extending


class _Stepper(types.SimpleIteratorType):
    def __init__(self, counter: Any) -> None:
        self.counter = counter
        super().__init__(f"Stepper({counter})", types.int64)


class _Strided(types.SimpleIterableType):
    def __init__(self, counter: Any) -> None:
        self.counter = counter
        super().__init__(f"Strided({counter})", _Stepper(counter))


@extending.register_model(_Strided)
@extending.register_model(_Stepper)
class _Model(extending.models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        first = types.EphemeralPointer(kind.counter) if isinstance(kind, _Stepper) else kind.counter
        super().__init__(manager, kind, [("position", first), ("stop", kind.counter), ("step", kind.counter)])


@extending.lower_builtin("getiter", _Strided)
def _begin(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    start, stop, step = cgutils.unpack_tuple(builder, arguments[0], 3)
    return cgutils.pack_struct(builder, [cgutils.alloca_once_value(builder, start), stop, step])


@extending.lower_builtin("iternext", _Stepper)
def _advance(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    position, stop, step = cgutils.unpack_tuple(builder, arguments[0], 3)
    now = builder.load(position)
    builder.store(builder.add(now, step, flags=["nsw"]), position)
    result = context.make_helper(builder, signature.return_type)
    result.first = context.cast(builder, now, signature.args[0].counter, types.int64)
    result.second = builder.icmp_signed("<", now, stop)
    return result._getvalue()


def _constructor(counter: Any) -> Any:
    @extending.intrinsic
    def construct(_: Any, start: Any, stop: Any, step: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            return cgutils.pack_struct(builder, arguments)

        return _Strided(counter)(counter, counter, counter), generate

    return construct


# Both take a positive step. `strided` is for numbers that stay under 2**31.
strided, long_strided = _constructor(types.int32), _constructor(types.int64)
