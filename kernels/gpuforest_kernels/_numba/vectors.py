"""A Numba type for the CPU's vectors, with Python's operators, so that one rule serves one value or many."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model


class Vector(types.Type):
    def __init__(self, item: Any, length: int) -> None:
        self.item, self.length = item, length
        super().__init__(f"Vector({item}, {length})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.item].get_value_type(), kind.length))


def spread(builder: Any, value: Any, length: int) -> Any:
    """LLVM code for a vector with `value` in every place."""
    vector = builder.insert_element(ir.VectorType(value.type, length)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), length)(None))


def converted(context: Any, builder: Any, kind: Any, value: Any, target: Any) -> Any:
    """LLVM code for a number as another type of number, or of vector. A vector stays as it is."""
    if isinstance(kind, Vector):
        return value
    if isinstance(target, Vector):
        return spread(builder, context.cast(builder, value, kind, target.item), target.length)
    return context.cast(builder, value, kind, target)


def _vector_among(kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define(operation: Any, on_floats: str, on_integers: str, *comparison: str) -> None:
    """The two names are methods of LLVM's builder."""

    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            if vector := _vector_among(kinds):
                return (Vector(types.boolean, vector.length) if comparison else vector)(*kinds)
            return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _vector_among(signature.args)
        pair = [
            converted(context, builder, *given, vector)
            for given in zip(signature.args, arguments, strict=True)
        ]
        return getattr(builder, on_floats if isinstance(vector.item, types.Float) else on_integers)(
            *comparison, *pair
        )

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
