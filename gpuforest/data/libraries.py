"""Recognising the objects of optional libraries, such as pandas, without importing them."""

import sys


def is_from(library: str, class_name: str, data: object) -> bool:
    """True if `data` is an instance of `library.class_name`, which it cannot be unless that is imported."""
    return library in sys.modules and isinstance(data, getattr(sys.modules[library], class_name, ()))
