"""Machine operations that Numba lacks: raw pointers, bit casts and bit counts.

Kernels index raw pointers, not arrays: a pointer is one word, and has no negative-index check.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._numba.codegen import array_data, cgutils
from .._numba.vectors import Vector, converted

Pointer = Any


def on_gpu(builder: Any) -> bool:
    return builder.module.triple.startswith("nvptx")


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _pointer_type(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return types.CPointer(kind.dtype)
    if isinstance(kind, types.BaseTuple):
        members = [_pointer_type(member) for member in kind]
        return types.BaseTuple.from_types(members, getattr(kind, "instance_class", None))
    return kind


@intrinsic
def pointers(_: Any, source: Any) -> Any:
    """The address of an array, or a named tuple with each of its arrays replaced by its address."""

    def convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return array_data(context, builder, kind, value)
        if _pointer_type(kind) == kind:
            return value
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        converted = [convert(context, builder, *member) for member in members]
        return context.make_tuple(builder, _pointer_type(kind), converted)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return convert(context, builder, source, arguments[0])

    return _pointer_type(source)(source), generate


@intrinsic
def shifted(_: Any, pointer: Any, items: Any) -> Any:
    """The pointer `items` further on."""
    return pointer(pointer, types.int64), lambda _, builder, __, given: builder.gep(given[0], [given[1]])


def _bit_cast(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(source), generate


@intrinsic
def viewed(_: Any, pointer: Any, dtype: Any) -> Any:
    """The same address, holding another type."""
    target = types.CPointer(dtype.instance_type)
    return target(pointer, dtype), _bit_cast(pointer, target)[1]


@intrinsic
def float64_bits(_: Any, value: Any) -> Any:
    return _bit_cast(types.float64, types.int64)


@intrinsic
def float64_from_bits(_: Any, bits: Any) -> Any:
    return _bit_cast(types.int64, types.float64)


@intrinsic
def float32_bits(_: Any, value: Any) -> Any:
    return _bit_cast(types.float32, types.uint32)


@intrinsic
def float32_from_bits(_: Any, bits: Any) -> Any:
    return _bit_cast(types.uint32, types.float32)


@intrinsic
def bit_length(_: Any, value: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.sub(arguments[0].type(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate


@intrinsic
def narrow_shift(_: Any, value: Any, bits: Any) -> Any:
    """`max(value >> bits, 0)` in 32 bits, for a number or a vector. Numba would work in 64."""
    kind = value if isinstance(value, Vector) else types.int32

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result = builder.ashr(arguments[0], converted(context, builder, types.int32, arguments[1], kind))
        return builder.select(builder.icmp_signed(">", result, result.type(None)), result, result.type(None))

    return kind(kind, types.int32), generate


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda _, builder, __, given: builder.cttz(given[0], cgutils.false_bit)


@intrinsic
def local_square(_: Any, model: Any, items: Any) -> Any:
    """Room for `(len(items) + 1)**2` values of the type of `model`, in the calling function's registers."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(model), (len(items) + 1) ** 2)

    return types.CPointer(model)(model, items), generate


@intrinsic
def optional(_: Any, holder: Any) -> Any:
    """The item of a one-item tuple, or None for an empty one. A kernel's argument cannot be None itself.

    Code under `if argument is None` is dropped when compiling, so a job compiles only what it needs.
    """
    if len(holder):
        return holder[0](holder), lambda _, builder, __, given: builder.extract_value(given[0], 0)
    return types.none(holder), lambda context, *_: context.get_dummy_value()
