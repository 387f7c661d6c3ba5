"""Infers classification or regression from the target column of a training file."""

import numpy as np
import pyarrow as pa

from gpuforest.data.columns import NUMBERS, decoded, is_categorical_type, kind_of, to_column

MAX_INFERRED_CLASSES = 20


def infer_task(labels: pa.ChunkedArray, target: str, is_declared: bool = False) -> tuple[str, str]:
    """Return the task and the reason for it. `is_declared` means the file stores the labels as categories."""
    column = to_column(labels, f"the target {target!r}")
    value_type = decoded(column[:0]).type
    if is_declared or is_categorical_type(value_type) or value_type == pa.bool_():
        return "classification", "the target is not numeric"
    if (kind := kind_of(value_type)) != NUMBERS:
        raise ValueError(
            f"The target {target!r} holds {kind}. To use them as classes, pass --task classification."
        )
    seen: set[float] = set()
    for chunk in column.chunks:
        values = decoded(chunk.unique()).to_numpy()
        if (values != np.round(values)).any():
            return "regression", "the target has fractions"
        seen.update(values[: MAX_INFERRED_CLASSES + 1].tolist())
        if len(seen) > MAX_INFERRED_CLASSES:
            return "regression", f"the target has more than {MAX_INFERRED_CLASSES} distinct values"
    # Classes repeat: fifteen prices in fifteen rows are not fifteen classes.
    is_few = len(seen) <= max(2, len(column) // 2)
    return "classification" if is_few else "regression", f"the target has {len(seen)} distinct whole values"
