"""Packs kernel arguments for the CUDA driver, as Numba's launcher would.

Numba works out the type of each of a launch's hundred or so fields, and converts it, every time. That holds
the GIL for far longer than the launch takes, and the threads that drive several GPUs all wait for it.

Numba flattens tuples, so that each number or pointer in them is a parameter of the kernel, and an empty tuple
is none. The driver takes the address of each parameter, and reads as many low bytes as its type has:

    argument         (7, (), (array, np.float32(1)))
    slots            | 7, 8 bytes | device address, 8 bytes | 1.0, 4 bytes + 4 of padding |
    slot_addresses     ^            ^                         ^
"""

import ctypes
import struct
from array import array
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from numba import from_dtype, types

_SLOT_BYTES = 8
_FORMATS = {int: "q", bool: "q", float: "d"}
_MAX_KEPT = 256


@cache
def _address_type(dtype: np.dtype) -> type:
    return type("Address", (ctypes.c_uint64,), {"_numba_type_": types.CPointer(from_dtype(dtype))})


def address(dtype: Any, number: int) -> Any:
    """Return the address `number` as a kernel argument, which arrives as a pointer to `dtype`."""
    return _address_type(np.dtype(dtype))(number)


def addresses(value: Any) -> Any:
    """Replace each CuPy array, however deep in tuples, by its `address`. Keep the arrays alive meanwhile."""
    if isinstance(value, cupy.ndarray):
        return address(value.dtype, value.data.ptr)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(addresses, value))
    return value


class Argument(NamedTuple):
    """One packed argument of a kernel."""

    type_key: tuple  # equal only for values of one Numba type
    slots: ctypes.Array
    slot_addresses: bytes
    value: Any  # held so that no other object takes its `id`


# The tuples of recent launches, by `id`. None of them holds an array, so this keeps no GPU memory alive.
_kept: dict[int, Argument] = {}


def _flatten(items: tuple, type_key: list, formats: list[str], fields: list) -> None:
    """Append the items' types, `struct` formats and values to the three lists, depth first."""
    for item in items:
        type_key.append(type_ := type(item))
        if type_ in _FORMATS:
            formats.append(_FORMATS[type_])
            fields.append(item)
        elif isinstance(item, ctypes.c_uint64):
            formats.append("Q")
            fields.append(item.value)
        elif isinstance(item, tuple):
            type_key.append(len(item))
            _flatten(item, type_key, formats, fields)
        elif isinstance(item, cupy.ndarray):
            type_key += cupy.ndarray, item.dtype.str
            formats.append("Q")
            fields.append(item.data.ptr)
        elif isinstance(item, np.generic) and item.dtype.kind in "biuf":
            formats.append("8s")
            fields.append(item.tobytes())
        else:
            raise TypeError(f"A kernel cannot take a {type_.__name__}.")


def marshal(value: Any) -> Argument:
    """Pack one argument. Keep the result alive until the launch has returned."""
    if argument := _kept.get(id(value)):
        return argument
    type_key: list = []
    formats: list[str] = []
    fields: list = []
    _flatten((value,), type_key, formats, fields)
    slots = ctypes.create_string_buffer(struct.pack("".join(formats), *fields))
    start = ctypes.addressof(slots)
    slot_addresses = array("Q", range(start, start + _SLOT_BYTES * len(fields), _SLOT_BYTES))
    argument = Argument(tuple(type_key), slots, slot_addresses.tobytes(), value)
    if isinstance(value, tuple) and cupy.ndarray not in type_key:
        if len(_kept) >= _MAX_KEPT:
            _kept.clear()
        _kept[id(value)] = argument
    return argument
