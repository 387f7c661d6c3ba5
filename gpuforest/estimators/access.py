"""Checks for functions that take a fitted model, and say how much of it to show."""

from typing import Any

from gpuforest.tree.model_state import ModelState


def state_of(model: Any) -> ModelState:
    if not hasattr(model, "_require_fit"):
        raise TypeError(
            f"Expected a gpuforest estimator, not a {type(model).__name__}. "
            "Of a Pipeline pass its last step, and of a search its best_estimator_."
        )
    return model._require_fit()


def prediction_inputs(model: Any, X: Any) -> tuple[Any, Any, Any]:
    return model._prepare(X)


def votes_hard(model: Any) -> bool:
    return model._votes_hard()
