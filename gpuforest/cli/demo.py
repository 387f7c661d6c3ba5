"""`gpuforest demo` trains a forest on a generated table, and prints its speed and accuracy."""

import argparse

import gpuforest
from gpuforest.cli.console import report, report_quality, shows_progress
from gpuforest.cli.model_options import check_device
from gpuforest.cli.parsing import at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rows", type=at_least(10), default=50_000, metavar="N", help="rows to generate (default: 50000)")
    add("--n-estimators", type=at_least(1), default=100, metavar="N", help="number of trees (default: 100)")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")


def run(arguments: argparse.Namespace) -> None:
    from gpuforest.benchmark.machine import hardware_name
    from gpuforest.benchmark.timing import timed, warm_up
    from gpuforest.data.generated import mixed_table

    check_device(arguments.device)
    table = mixed_table(arguments.rows)
    X, y = table.drop_columns("target"), table["target"]
    report("Data", f"{len(X):,} generated rows, {X.num_columns} features: numbers, strings, missing values")

    model = gpuforest.RandomForestClassifier(1, oob_score=True, random_state=0, device=arguments.device)
    report("Warming up", "one tree; a first run compiles the kernels here, and later runs reuse them")
    device = warm_up(model, X, y).device_
    report("Device", device if device == "cpu" else f"{device}, {hardware_name(device)}")

    model.set_params(n_estimators=arguments.n_estimators, verbose=int(shows_progress()))
    seconds = timed(lambda: model.fit(X, y))[0] - model.stage_seconds_["out_of_bag"]
    report("Trained", f"{arguments.n_estimators:,} trees for {model.n_classes_} classes in {seconds:.2f} s")
    rate = len(X) * arguments.n_estimators / seconds
    report("Throughput", f"{rate:,.0f} rows x trees a second (compilation and out-of-bag scoring excluded)")
    report_quality(model)
