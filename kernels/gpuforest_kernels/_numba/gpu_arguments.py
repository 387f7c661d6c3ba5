"""Kernel arguments in the form that the driver takes.

Numba would work out the type of each of a launch's hundred or so fields, and convert it, every time. That
holds the GIL for far longer than the launch takes, and the threads that drive several GPUs all wait for it.
"""

import ctypes
import struct
from array import array
from typing import Any, NamedTuple

import cupy
import numpy as np

# Numba makes a parameter of each field of a tuple. The driver reads a slot's low bytes, or all.
_SLOT_BYTES = 8
_FORMATS = {int: "q", bool: "q", float: "d"}
_MAX_KEPT = 256


class Argument(NamedTuple):
    kind: tuple  # equal only for values of one Numba type
    slots: ctypes.Array
    slot_addresses: bytes
    value: Any  # keeps its `id` from being used again


# The tuples of recent launches, by `id`. None holds an array, so this keeps no GPU memory.
_kept: dict[int, Argument] = {}


def _flatten(items: tuple, kind: list, formats: list[str], fields: list) -> None:
    for item in items:
        kind.append(type_ := type(item))
        if type_ in _FORMATS:
            formats.append(_FORMATS[type_])
            fields.append(item)
        elif isinstance(item, ctypes.c_uint64):
            formats.append("Q")
            fields.append(item.value)
        elif isinstance(item, tuple):
            kind.append(len(item))
            _flatten(item, kind, formats, fields)
        elif isinstance(item, cupy.ndarray):
            kind += cupy.ndarray, item.dtype.str
            formats.append("Q")
            fields.append(item.data.ptr)
        elif isinstance(item, np.generic) and item.dtype.kind in "biuf":
            formats.append("8s")
            fields.append(item.tobytes())
        else:
            raise TypeError(f"A kernel cannot take a {type_.__name__}.")


def marshal(value: Any) -> Argument:
    """An array becomes a pointer. Keep the result alive until the launch has returned."""
    if argument := _kept.get(id(value)):
        return argument
    kind: list = []
    formats: list[str] = []
    fields: list = []
    _flatten((value,), kind, formats, fields)
    slots = ctypes.create_string_buffer(struct.pack("".join(formats), *fields))
    start = ctypes.addressof(slots)
    addresses = array("Q", range(start, start + _SLOT_BYTES * len(fields), _SLOT_BYTES))
    argument = Argument(tuple(kind), slots, addresses.tobytes(), value)
    if isinstance(value, tuple) and cupy.ndarray not in kind:
        if len(_kept) >= _MAX_KEPT:
            _kept.clear()
        _kept[id(value)] = argument
    return argument
