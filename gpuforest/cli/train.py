"""`gpuforest train`"""

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuforest.cli import estimators
from gpuforest.cli.files import add_csv_arguments, check_output, open_data
from gpuforest.cli.parsing import CommandParser, column_names
from gpuforest.cli.reporting import report, report_quality, shows_progress

if TYPE_CHECKING:
    import pyarrow as pa

_COLUMN_LIST: dict[str, Any] = {"type": column_names, "action": "extend", "default": [], "metavar": "COLS"}


def add_arguments(parser: CommandParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a Parquet or CSV file")
    add("--target", required=True, metavar="COL", help="the column to predict")
    add("--out", type=Path, required=True, metavar="MODEL", help="the model file to write")
    add("--task", choices=list(estimators.ESTIMATORS), help="(default: inferred from the target)")
    add("--ignore", help="columns that are not features, separated by commas", **_COLUMN_LIST)
    add("--categorical-features", help="columns to treat as categories; text always is", **_COLUMN_LIST)
    csv = add_csv_arguments(parser)
    csv.add_argument("--text", help="columns to read as text, exactly as written", **_COLUMN_LIST)
    csv.add_argument("--numeric", help="columns to read as numbers, even 007", **_COLUMN_LIST)
    parser.add_slow_arguments = estimators.add_parameter_arguments


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.out, arguments.data)
    import pyarrow as pa

    from gpuforest.data.labels import NamedColumn
    from gpuforest.data.reading import listing

    table = _read(arguments)
    parameters = estimators.given_parameters(arguments)
    estimators.check_device(str(parameters.get("device", "auto")))

    X, y = table.drop_columns(arguments.target), table[arguments.target]
    task = _choose_task(y, arguments)
    if task == "classification" and (pa.types.is_floating(y.type) or pa.types.is_decimal(y.type)):
        y = y.dictionary_encode()  # as categories, labels such as 0.5 are classes too
    categorical = _choose_categorical(X, arguments.categorical_features)
    settings = {"categorical_features": categorical, "verbose": int(shows_progress())}
    model = estimators.make_estimator(task, parameters | settings)

    started = time.perf_counter()
    model.fit(X, NamedColumn(arguments.target, y))
    seconds = time.perf_counter() - started
    model.save(arguments.out)
    report(
        "Trained", f"{model.n_estimators:,} trees on {model.device_} in {seconds:.2f} s, seed {model.seed_}"
    )
    if task == "classification":
        report("Classes", listing(model.classes_.tolist()))
    report_quality(model)
    report("Saved", f"{arguments.out}, fingerprint {model.fingerprint()}")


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
    from gpuforest.data.columns import to_column
    from gpuforest.data.reading import listing
    from gpuforest.data.schema import is_categorical_type

    categorical = [
        name
        for name, column in zip(X.column_names, X.columns, strict=True)
        if name in listed or is_categorical_type(to_column(column[:1], f"column {name!r}").type)
    ]
    report("Data", f"{X.num_rows:,} rows, {X.num_columns:,} features")
    report("Categorical", listing(categorical) or "none")
    return categorical
