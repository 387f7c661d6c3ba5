"""What a pickled estimator holds: its parameters, the bytes of its model file, and plain arrays.

It names no internal class, so it opens in every later version, and in stricter formats such as skops.
"""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from gpuforest import model_file
from gpuforest._old_pickles import migrate_state
from gpuforest.backends import select_backend
from gpuforest.estimators.access import CACHED, fitted_attributes, public_class


def to_pickle(model: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the estimator's attributes, with a model file in place of those that follow from its state."""
    kept = {name: value for name, value in attributes.items() if name not in CACHED}
    # A copy for Dask workers is never stored, so it is spared the writing and checking of a model file.
    if (state := model._state) is None or "_is_for_workers" in kept:
        return kept
    for name, value in fitted_attributes(state).items():
        # One that the user has replaced, such as `classes_`, stays.
        if name in kept and (kept[name] is value or np.array_equal(kept[name], value)):
            del kept[name]
    # Parameters and classes are kept beside the file, which cannot hold every Python object.
    saved = model_file.SavedModel(public_class(model).__name__, {}, state)
    return kept | {"_model_file": model_file.to_bytes(saved), "_classes": state.classes}


def from_pickle(cls: type, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's attributes from what `to_pickle` returned, in this or any earlier version."""
    attributes, state = dict(attributes), None
    if "_model_file" in attributes:
        state = model_file.from_bytes(attributes.pop("_model_file")).state
        state = replace(state, classes=attributes.pop("_classes"))
    elif "_fitted" in attributes:
        state = migrate_state(attributes.pop("_fitted"))
    # A parameter that is newer than the pickle takes its default.
    parameters = inspect.signature(cls).parameters.values()
    attributes = {it.name: it.default for it in parameters if it.default is not it.empty} | attributes
    if state is None:
        return attributes
    # The trees belong to no device, so they must predict on a machine that lacks the one they grew on.
    if "cuda" in str(attributes["device"]):
        try:
            select_backend(attributes["device"], None)
        except (RuntimeError, ValueError):
            attributes["device"] = "auto"
    return fitted_attributes(state) | attributes
