"""The undocumented parts of Numba that intrinsics use to emit LLVM code."""

from typing import Any

from numba.core import cgutils

__all__ = ["array_data", "cgutils"]


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit code that returns the address of an array's first item."""
    return context.make_array(array_type)(context, builder, array).data
