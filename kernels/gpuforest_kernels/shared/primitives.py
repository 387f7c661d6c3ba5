"""Machine operations that Numba lacks: raw pointers, bit casts and bit counts.

Kernels index raw pointers, not arrays: a pointer is one word, and has no negative-index check.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._numba.codegen import array_data, cgutils, make_tuple
from .._numba.vectors import Vector, converted

Pointer = Any


def on_gpu(builder: Any) -> bool:
    """True if this LLVM builder is compiling for a GPU."""
    return builder.module.triple.startswith("nvptx")


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`, which returns the LLVM type `result`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _pointer_type(kind: Any) -> Any:
    """Return the Numba type `kind`, with each array in it replaced by a pointer."""
    if isinstance(kind, types.Array):
        return types.CPointer(kind.dtype)
    if isinstance(kind, types.BaseTuple):
        members = [_pointer_type(member) for member in kind]
        return types.BaseTuple.from_types(members, getattr(kind, "instance_class", None))
    return kind


@intrinsic
def pointers(_: Any, source: Any) -> Any:
    """Return the address of an array, or a copy of a tuple with each array in it replaced by its address.

    The caller keeps the arrays alive: see `cpu.intrinsics.keep_alive`.
    """

    def convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return array_data(context, builder, kind, value)
        if _pointer_type(kind) == kind:
            return value
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        items = [convert(context, builder, *member) for member in members]
        return make_tuple(context, builder, _pointer_type(kind), items)

    signature = _pointer_type(source)(source)
    return signature, lambda context, builder, _, given: convert(context, builder, source, given[0])


@intrinsic
def ptr_add(_: Any, pointer: Any, items: Any) -> Any:
    """Return `pointer + items`, as in C."""
    return pointer(pointer, types.int64), lambda _, builder, __, given: builder.gep(given[0], [given[1]])


def _bit_cast(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(source), generate


@intrinsic
def ptr_cast(_: Any, pointer: Any, dtype: Any) -> Any:
    """Return the same address as a pointer to `dtype`."""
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
    """Return `int.bit_length` of an int64 that is not negative."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.sub(arguments[0].type(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate


@intrinsic
def narrow_shift(_: Any, value: Any, bits: Any) -> Any:
    """Return `max(value >> bits, 0)` in 32 bits, for a number or a vector. Numba would work in 64."""
    kind = value if isinstance(value, Vector) else types.int32

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result = builder.ashr(arguments[0], converted(context, builder, types.int32, arguments[1], kind))
        return builder.select(builder.icmp_signed(">", result, result.type(None)), result, result.type(None))

    return kind(kind, types.int32), generate


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """Return the position of the lowest set bit of an int64."""
    return types.int64(types.int64), lambda _, builder, __, given: builder.cttz(given[0], cgutils.false_bit)


@intrinsic
def local_matrix(_: Any, model: Any, items: Any) -> Any:
    """Return scratch for `(len(items) + 1)**2` values of the type of `model`, in the caller's registers."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(model), (len(items) + 1) ** 2)

    return types.CPointer(model)(model, items), generate


@intrinsic
def optional(_: Any, holder: Any) -> Any:
    """Return the item of a one-item tuple, or None for an empty one. A kernel cannot take None itself.

    Numba drops the branch of `if argument is None` that cannot run, so a job compiles only what it needs.
    """
    if len(holder):
        return holder[0](holder), lambda _, builder, __, given: builder.extract_value(given[0], 0)
    return types.none(holder), lambda *_: cgutils.voidptr_t(None)
