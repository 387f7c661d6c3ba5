"""`gpuforest importance` measures each column's out-of-bag permutation importance."""

import argparse

from gpuforest.cli.console import report
from gpuforest.cli.out_of_bag import add_summary_arguments, prepare_summary, read_training_rows, write_summary
from gpuforest.cli.parsing import at_least
from gpuforest.cli.pictures import save_picture
from gpuforest.cli.results import load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_summary_arguments(parser, "brier")
    add = parser.add_argument
    add("--n-repeats", type=at_least(1), default=1, metavar="N", help="permutations per column (default: 1)")
    add("--random-state", type=int, metavar="SEED", help="for the permutations (default: the model's seed)")


def run(arguments: argparse.Namespace) -> None:
    plot, model = prepare_summary(arguments), load_model(arguments)
    from gpuforest.inspection import oob_permutation_importance

    X, y, vectors = read_training_rows(arguments, model)
    options = {name: getattr(arguments, name) for name in ("loss", "n_repeats", "random_state")}
    result = oob_permutation_importance(model, X, y, **vectors, **options)
    order = (-result.mean).argsort(kind="stable")
    report("Loss", result.loss)
    columns = {
        "column": [result.names[column] for column in order],
        "importance": result.mean[order],
        "standard_error": result.standard_error[order],
    }
    write_summary(arguments, columns, list(range(len(order))))
    if plot:
        save_picture(plot.plot_importances(result), arguments.plot)
