"""Identifies a user's function by its code and by the values that it refers to."""

from numbers import Number
from typing import Any

import numpy as np

from gpuforest_kernels.criteria import user_functions


def identity_of(value: Any) -> Any:
    """Return plain data that changes when a function's code does, or a number or function that it uses.

    Model files and checkpoints store a hash of its `repr`, so its form must not change.
    """
    if user_functions.is_our_arithmetic(value):
        return value.__name__
    if user_functions.needs_compiling(value):
        codes = [
            (code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, Number | tuple)])
            for code in user_functions.code_objects(value.__code__)
        ]
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        used = [*user_functions.globals_of(value).values(), *closure, *(value.__defaults__ or ())]
        return codes, [identity_of(item) for item in used]
    if isinstance(value, np.ndarray):
        return value.tolist()
    return repr(value) if isinstance(value, Number | tuple) else getattr(value, "__name__", None)
