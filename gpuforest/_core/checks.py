"""Validation of arguments."""

from numbers import Integral
from typing import Any


def check_count(
    name: str, value: Any, lowest: int, highest: float = float("inf"), optional: bool = False
) -> None:
    """Raise a ValueError unless `value` is an integer from `lowest` to `highest`, or None if `optional`."""
    if (value is None and optional) or (isinstance(value, Integral) and lowest <= int(value) <= highest):
        return
    bounds = f"of at least {lowest}" if highest == float("inf") else f"from {lowest} to {highest:,}"
    raise ValueError(f"{name} must be an integer {bounds}{', or None' if optional else ''}; got {value!r}.")
