"""`gpuforest oob-predict` writes the out-of-bag prediction for each row of a model's training file."""

import argparse
from typing import Any

from gpuforest.cli import results
from gpuforest.cli.console import report
from gpuforest.cli.out_of_bag import add_training_arguments, read_training_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_arguments(parser)
    results.add_output_arguments(parser)
    parser.add_argument("--probabilities", action="store_true", help="also write each class's probability")


def run(arguments: argparse.Namespace) -> None:
    results.check_results(arguments)
    model = results.load_model(arguments)
    if arguments.probabilities and not hasattr(model, "classes_"):
        raise ValueError(f"--probabilities needs a classifier, and {arguments.model} is none.")
    import numpy as np
    import pyarrow as pa

    from gpuforest.inspection import oob_predictions

    X, y, vectors = read_training_rows(arguments, model)
    values, n_done = oob_predictions(model, X, y, **vectors), 0
    is_unscored = np.isnan(values.reshape(len(values), -1)[:, 0])

    def next_columns(batch: pa.Table) -> dict[str, Any]:
        nonlocal n_done
        rows, n_done = slice(n_done, n_done + len(batch)), n_done + len(batch)
        # Taking a null index leaves the cell empty.
        indices = pa.array(np.arange(len(batch)), mask=is_unscored[rows])
        columns = results.prediction_columns(model, values[rows], arguments.probabilities)
        return {name: pa.array(column).take(indices) for name, column in columns.items()}

    results.write_results(arguments, model.schema_, next_columns, values[0].size, files=X, stage="Writing")
    if is_unscored.any():
        report("Left empty", f"{is_unscored.sum():,} rows that every tree drew")
