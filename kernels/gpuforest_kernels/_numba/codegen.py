"""The undocumented parts of Numba that intrinsics use to emit LLVM code."""

from typing import Any

from numba.core import cgutils

__all__ = ["array_data", "cgutils", "make_tuple"]


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit code that returns the address of an array's first item."""
    return context.make_array(array_type)(context, builder, array).data


def make_tuple(context: Any, builder: Any, tuple_type: Any, items: list[Any]) -> Any:
    """Emit code that packs `items` into a tuple of this Numba type."""
    return context.make_tuple(builder, tuple_type, items)
