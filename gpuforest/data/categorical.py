"""Interpreting the `categorical_features` parameter."""

from typing import Any

import numpy as np

from gpuforest.data.sources import Source

_ACCEPTED = "'auto', None, or an array-like of column names, indices or booleans"


def categorical_indices(categorical_features: Any, source: Source) -> set[int] | None:
    """Return the indices of the columns that the parameter makes categorical, or None if types decide."""
    if categorical_features is None:
        return set()
    if isinstance(categorical_features, str):
        if categorical_features in ("auto", "from_dtype"):
            return None
    elif hasattr(categorical_features, "__iter__"):
        to_list = getattr(categorical_features, "tolist", None)
        items = to_list() if to_list else list(categorical_features)
        if all(isinstance(item, str) for item in items):
            return _from_names(items, source)
        is_flag = [isinstance(item, bool | np.bool_) for item in items]
        if all(is_flag):
            return _from_mask(items, source)
        if not any(is_flag) and all(isinstance(item, int | np.integer) for item in items):
            return _from_indices(items, source)
    raise ValueError(f"categorical_features must be {_ACCEPTED}, got {categorical_features!r}.")


def _from_names(names: list[str], source: Source) -> set[int]:
    if names and source.names is None:
        raise ValueError(
            "categorical_features should be passed as an array of integers or as a boolean mask "
            "when the model is fitted on data without feature names."
        )
    position = {name: index for index, name in enumerate(source.names or ())}
    for name in names:
        if name not in position:
            raise ValueError(f"categorical_features lists {name!r}, which is not a column of X.")
    return {position[name] for name in names}


def _from_mask(mask: list[bool], source: Source) -> set[int]:
    if len(mask) != source.n_columns:
        raise ValueError(
            "categorical_features set as a boolean mask must have shape (n_features,), "
            f"which is ({source.n_columns},), got ({len(mask)},)."
        )
    return set(np.flatnonzero(mask).tolist())


def _from_indices(indices: list[int], source: Source) -> set[int]:
    if min(indices) < 0 or max(indices) >= source.n_columns:
        raise ValueError(
            "categorical_features set as integer indices must be in [0, n_features - 1], "
            f"which is [0, {source.n_columns - 1}], got {min(indices) if min(indices) < 0 else max(indices)}."
        )
    return set(map(int, indices))
