"""`gpuforest train`"""

import argparse
import time
from pathlib import Path

from gpuforest.cli import estimators
from gpuforest.cli.files import check_output
from gpuforest.cli.parsing import CommandParser
from gpuforest.cli.reporting import report, report_quality, shows_progress
from gpuforest.cli.training_file import add_column_arguments, read_training_data


def add_arguments(parser: CommandParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a Parquet or CSV file")
    add("--target", required=True, metavar="COL", help="the column to predict")
    add("--out", type=Path, required=True, metavar="MODEL", help="the model file to write")
    add_column_arguments(parser)
    parser.add_slow_arguments = estimators.add_parameter_arguments


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.out, arguments.data)
    from gpuforest.data.labels import NamedColumn
    from gpuforest.data.reading import listing

    parameters = estimators.given_parameters(arguments)
    estimators.check_device(str(parameters.get("device", "auto")))
    X, y, task, categorical = read_training_data(arguments)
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
