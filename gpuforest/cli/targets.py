"""The target column of a training file: whether it is complete, and which task it sets."""

import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.cells import USUAL_MISSING
from gpuforest.data.columns import NUMBERS, decoded, is_categorical_type, kind_of, to_column

MOST_INFERRED_CLASSES = 20


def labelled_rows(table: pa.Table, target: str) -> pa.Table:
    """The table without its blank rows, which spreadsheets leave. Any other row must have a target."""
    is_unlabelled = decoded(table[target]).is_null(nan_is_null=True)
    if not pc.any(is_unlabelled).as_py():
        return table
    is_blank = is_unlabelled
    for column in table.columns:
        is_blank = pc.and_(is_blank, column.is_null())
    rows = pc.indices_nonzero(pc.and_not(is_unlabelled, is_blank))
    if len(rows):
        raise ValueError(
            f"The target {target!r} is missing in {len(rows):,} of {len(table):,} rows, first in data row "
            f"{rows[0].as_py() + 1:,}. Remove those rows, or fill them in."
        )
    return table.filter(pc.invert(is_blank))


def refuse_missing_words(labels: pa.ChunkedArray, target: str) -> None:
    """In a CSV file a label such as NA is more often a gap than a class."""
    if labels.type != pa.string():
        return
    if words := {label.strip() for label in labels.unique().to_pylist()} & set(USUAL_MISSING):
        raise ValueError(
            f"The target {target!r} holds {min(words)!r}. If that marks a missing label, remove those rows. "
            f"If it is a class, pass --text {target!r}."
        )


def infer_task(labels: pa.ChunkedArray, target: str) -> tuple[str, str]:
    """The task, and the reason for it."""
    column = to_column(labels, f"the target {target!r}")
    if is_categorical_type(column.type) or column.type == pa.bool_():
        return "classification", "the target is not numeric"
    if (kind := kind_of(column.type)) != NUMBERS:
        raise ValueError(
            f"The target {target!r} holds {kind}. To use them as classes, pass --task classification."
        )
    values = column.unique().to_numpy()
    if (values != values.round()).any():
        return "regression", "the target has fractions"
    # Classes repeat: fifteen prices in fifteen rows are not fifteen classes.
    is_few = len(values) <= min(MOST_INFERRED_CLASSES, max(2, len(column) // 2))
    return (
        "classification" if is_few else "regression",
        f"the target has {len(values):,} distinct whole values",
    )
