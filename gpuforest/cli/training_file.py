"""The options of commands that train on a file, and the table and task that they describe."""

import argparse
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuforest.cli.estimators import ESTIMATORS
from gpuforest.cli.files import add_csv_arguments, open_data
from gpuforest.cli.parsing import column_names
from gpuforest.cli.reporting import report

if TYPE_CHECKING:
    import pyarrow as pa

_COLUMN_LIST: dict[str, Any] = {"type": column_names, "action": "extend", "default": [], "metavar": "COLS"}


class TrainingData(NamedTuple):
    X: Any
    y: Any
    task: str
    categorical: list[Any]


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--task", choices=list(ESTIMATORS), help="(default: inferred from the target)")
    add("--ignore", help="columns that are not features, separated by commas", **_COLUMN_LIST)
    add("--categorical-features", help="columns to treat as categories; text always is", **_COLUMN_LIST)
    csv = add_csv_arguments(parser)
    csv.add_argument("--text", help="columns to read as text, exactly as written", **_COLUMN_LIST)
    csv.add_argument("--numeric", help="columns to read as numbers, even 007", **_COLUMN_LIST)


def read_training_data(arguments: argparse.Namespace) -> TrainingData:
    import pyarrow as pa

    table = _read(arguments)
    X, y = table.drop_columns(arguments.target), table[arguments.target]
    task = _choose_task(y, arguments)
    if task == "classification" and (pa.types.is_floating(y.type) or pa.types.is_decimal(y.type)):
        y = y.dictionary_encode()  # as categories, labels such as 0.5 are classes too
    return TrainingData(X, y, task, _choose_categorical(X, arguments.categorical_features))


def _read(arguments: argparse.Namespace) -> "pa.Table":
    """The target and the features."""
    from gpuforest.cli.targets import labelled_rows, refuse_missing_words
    from gpuforest.data.reading import CsvFile, listing

    file, target = open_data(arguments), arguments.target
    file.require([target], "--target names")
    for option in ("ignore", "categorical_features", "text", "numeric"):
        file.require(getattr(arguments, option), f"--{option.replace('_', '-')} lists")
    named = {target, *arguments.categorical_features, *arguments.text, *arguments.numeric}
    if index_names := [name for name in file.index_names if name not in named]:
        report("Left out", f"{listing(index_names)} (unnamed, or a saved index)")
    left_out = {*index_names, *arguments.ignore} - {target}
    names = [name for name in file.names if name not in left_out]
    if len(names) == 1:
        raise ValueError(f"{file.path} has no feature columns, only the target {target!r}.")
    table = labelled_rows(file.read_for_training(names, arguments.categorical_features), target)
    if isinstance(file, CsvFile) and target not in arguments.text:
        refuse_missing_words(table[target], target)
    return table


def _choose_task(y: "pa.ChunkedArray", arguments: argparse.Namespace) -> str:
    from gpuforest.cli.targets import infer_task

    if arguments.task:
        report("Task", arguments.task)
        return arguments.task
    task, reason = infer_task(y, arguments.target)
    report("Task", f"{task}, inferred because {reason} (--task overrides this)")
    return task


def _choose_categorical(X: "pa.Table", listed: list[str]) -> list[str]:
    from gpuforest.data.columns import is_categorical_type, to_column
    from gpuforest.data.reading import listing

    categorical = [
        name
        for name, column in zip(X.column_names, X.columns, strict=True)
        if name in listed or is_categorical_type(to_column(column[:1], f"column {name!r}").type)
    ]
    report("Data", f"{X.num_rows:,} rows, {X.num_columns:,} features")
    report("Categorical", listing(categorical) or "none")
    return categorical
