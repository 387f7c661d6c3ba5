"""Checks for functions that take a fitted model, and say how much of it to show."""

from numbers import Integral
from typing import Any

from gpuforest.fitted import Fitted


def fitted_of(model: Any) -> Fitted:
    if not hasattr(model, "_require_fit"):
        raise TypeError(
            f"Expected a gpuforest estimator, not a {type(model).__name__}. "
            "Of a Pipeline pass its last step, and of a search its best_estimator_."
        )
    return model._require_fit()


def check_count(
    name: str, value: Any, lowest: int, highest: float = float("inf"), optional: bool = False
) -> None:
    if (value is None and optional) or (isinstance(value, Integral) and lowest <= int(value) <= highest):
        return
    bounds = f"of at least {lowest}" if highest == float("inf") else f"from {lowest} to {highest:,}"
    raise ValueError(f"{name} must be an integer {bounds}{', or None' if optional else ''}; got {value!r}.")
