"""A Numba type for SIMD vectors with Python's operators, so that one function serves a scalar or a vector."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model


class Vector(types.Type):
    """The Numba type of `length` numbers or booleans of type `item`, held as one LLVM vector."""

    def __init__(self, item: Any, length: int) -> None:
        self.item, self.length = item, length
        super().__init__(f"Vector({item}, {length})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.item].get_value_type(), kind.length))


def broadcast(builder: Any, value: Any, length: int) -> Any:
    """Emit code that broadcasts `value` to a vector of `length` lanes."""
    vector = builder.insert_element(ir.VectorType(value.type, length)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), length)(None))


def converted(context: Any, builder: Any, kind: Any, value: Any, target: Any) -> Any:
    """Emit code that casts a number to `target`, broadcast if that is a vector. A vector is kept as is."""
    if isinstance(kind, Vector):
        return value
    if isinstance(target, Vector):
        return broadcast(builder, context.cast(builder, value, kind, target.item), target.length)
    return context.cast(builder, value, kind, target)


def all_converted(context: Any, builder: Any, kinds: Any, values: Any, target: Any) -> list[Any]:
    """Apply `converted` to each of `values`, whose Numba types are `kinds`."""
    return [converted(context, builder, *pair, target) for pair in zip(kinds, values, strict=True)]


def vector_among(kinds: Any, default: Any = None) -> Any:
    """Return the first vector type in `kinds`, or else `default`."""
    return next((kind for kind in kinds if isinstance(kind, Vector)), default)


def _define(operation: Any, on_floats: str, on_integers: str, *comparison: str) -> None:
    """Define an operator on vectors, given the LLVM builder's method names for floats and for integers.

    If one operand is a number, it is broadcast. With a `comparison` symbol, the result is a vector of
    booleans.
    """

    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            if vector := vector_among(kinds):
                return (Vector(types.boolean, vector.length) if comparison else vector)(*kinds)
            return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = vector_among(signature.args)
        emit = getattr(builder, on_floats if isinstance(vector.item, types.Float) else on_integers)
        return emit(*comparison, *all_converted(context, builder, signature.args, arguments, vector))

    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *kinds)(generate)


_define(operator.add, "fadd", "add")
_define(operator.iadd, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv", "")
_define(operator.and_, "", "and_")
_define(operator.or_, "", "or_")
_define(operator.xor, "", "xor")
_define(operator.rshift, "", "ashr")
_define(operator.ne, "fcmp_unordered", "icmp_signed", "!=")
for _operation, _symbol in ((operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.eq, "==")):
    _define(_operation, "fcmp_ordered", "icmp_signed", _symbol)
