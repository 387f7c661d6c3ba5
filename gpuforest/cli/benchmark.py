"""`gpuforest benchmark` measures the speed and memory of fit and predict on each device."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from gpuforest.cli import model_options
from gpuforest.cli.command_parser import CommandParser
from gpuforest.cli.console import report
from gpuforest.cli.files import check_output
from gpuforest.cli.parsing import at_least
from gpuforest.cli.training_file import TrainingData, add_column_arguments, read_training_data
from gpuforest.io.atomic import atomic_write
from gpuforest.io.urls import redacted
from gpuforest_kernels.layout import MAX_BIN, MAX_CLASSES, MAX_COLUMNS

_SHAPE: dict[str, Any] = {"rows": 200_000, "columns": 28, "categorical": 0, "levels": (8, 30), "classes": 2}
_DEVICE_HELP = "cpu, cuda or cuda:N; repeatable (default: the CPU and each GPU)"
_FILE_OPTIONS = ("target", "ignore", "categorical_features", "text", "numeric")


def add_arguments(parser: CommandParser) -> None:
    add = parser.add_argument
    add("data", nargs="?", metavar="DATA", help="a Parquet or CSV file (default: generate a table)")
    add("--target", metavar="COL", help="the column of DATA to predict")
    add("--device", dest="devices", action="append", metavar="DEVICE", help=_DEVICE_HELP)
    add("--repeats", type=at_least(1), default=1, metavar="N", help="report the best of N runs (default: 1)")
    add("--out", type=Path, metavar="FILE", help="also write the results as JSON")
    add_column_arguments(parser)

    add = parser.add_argument_group("generated table", argument_default=argparse.SUPPRESS).add_argument
    for name, kind, meaning in (
        ("rows", at_least(10), "number of rows"),
        ("columns", at_least(1, MAX_COLUMNS), "number of columns"),
        ("categorical", at_least(0), "how many of the columns are categorical"),
        ("classes", at_least(2, MAX_CLASSES), "number of classes, unless --task is regression"),
    ):
        add(f"--{name}", type=kind, metavar="N", help=f"{meaning} (default: {_SHAPE[name]})")
    add("--levels", type=_level_range, metavar="N[-M]", help="levels per categorical column (default: 8-30)")
    parser.add_slow_arguments = partial(
        model_options.add_parameter_arguments, without=["device", *model_options.MODEL_PARAMETERS]
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.out:
        check_output(arguments.out, *filter(None, [arguments.data]))
    shape = _table_shape(arguments)
    from gpuforest.benchmark.machine import describe_machine, usable_devices
    from gpuforest.benchmark.markdown import side_by_side
    from gpuforest.benchmark.timing import as_row, measure

    devices = dict.fromkeys(arguments.devices or usable_devices())
    for device in devices:
        model_options.check_device(device)
    X, y, task, categorical, _ = _generate(shape) if shape else _read(arguments)
    parameters = {"random_state": 0} | model_options.given_parameters(arguments)

    results = []
    for device in devices:
        settings = {"categorical_features": categorical, "device": device}
        model = model_options.make_estimator(task, parameters | settings)
        trees = f"{model.n_estimators} trees on {device}"
        report("Measuring", f"{trees}, after one that compiles or loads the kernels")
        results.append(measure(model, X, y, arguments.repeats))
    print(f"\n{side_by_side({result['device']: as_row(result) for result in results})}")

    if arguments.out:
        data = shape or {"file": redacted(arguments.data), "rows": len(y), "columns": X.num_columns}
        job = {"data": data, "task": task, "parameters": parameters, "repeats": arguments.repeats}
        with atomic_write(arguments.out) as path:
            path.write_text(json.dumps({"machine": describe_machine(), **job, "results": results}, indent=1))


def _level_range(text: str) -> tuple[int, int]:
    """Parse N or N-M as the smallest and largest number of levels."""
    try:
        counts = [at_least(2, MAX_BIN)(count) for count in text.split("-", 1)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a count or a range such as 8-30, not {text!r}") from None
    return min(counts), max(counts)


def _table_shape(arguments: argparse.Namespace) -> dict[str, Any] | None:
    """Return the arguments of `generate`, or None if DATA was given. Options with no effect are errors."""
    given = {name: getattr(arguments, name) for name in _SHAPE if name in arguments}
    if arguments.data:
        if given:
            raise ValueError(f"--{next(iter(given))} shapes a generated table, so it cannot go with a file.")
        if arguments.target is None:
            raise ValueError("With a file, --target must name the column to predict.")
        return None
    for name in _FILE_OPTIONS:
        if getattr(arguments, name):
            raise ValueError(f"--{name.replace('_', '-')} names columns of a file, but no file was given.")
    shape = _SHAPE | given
    if shape["categorical"] > shape["columns"]:
        raise ValueError(f"--categorical is {shape['categorical']}, but --columns is {shape['columns']}.")
    if "levels" in given and not shape["categorical"]:
        raise ValueError("--levels needs categorical columns: pass --categorical too.")
    if arguments.task == "regression":
        if "classes" in given:
            raise ValueError("--classes does not apply to regression.")
        shape["classes"] = 0
    return shape


def _read(arguments: argparse.Namespace) -> TrainingData:
    """Read the training file into memory, so that reading is not timed."""
    from gpuforest.data.labels import NamedColumn

    data = read_training_data(arguments)
    return data._replace(X=data.X.read(), y=data.y.values if isinstance(data.y, NamedColumn) else data.y)


def _generate(shape: dict[str, Any]) -> TrainingData:
    from gpuforest.benchmark.shapes import generate

    X, y, categorical = generate(**shape)
    task = "classification" if shape["classes"] else "regression"
    report("Task", f"{task}, {shape['classes']:,} classes" if shape["classes"] else task)
    size = f"{len(X):,} generated rows, {X.shape[1]:,} features"
    report("Data", f"{size}, {len(categorical):,} of them categorical")
    return TrainingData(X, y, task, categorical)
