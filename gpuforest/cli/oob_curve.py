"""`gpuforest oob-curve` measures a forest's out-of-bag error by number of trees."""

import argparse

from gpuforest.cli.out_of_bag import add_summary_arguments, prepare_summary, read_training_rows, write_summary
from gpuforest.cli.pictures import save_picture
from gpuforest.cli.results import load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_summary_arguments(parser, "error_rate")


def run(arguments: argparse.Namespace) -> None:
    plot, model = prepare_summary(arguments), load_model(arguments)
    from gpuforest.inspection import oob_curve

    X, y, vectors = read_training_rows(arguments, model)
    curve = oob_curve(model, X, y, loss=arguments.loss, **vectors)
    n_trees = len(curve.n_trees)
    # The printed table has 1, 2, 5, 10, 20, ... trees, and the whole forest.
    round_sizes = (digit * 10**power for power in range(len(str(n_trees))) for digit in (1, 2, 5))
    columns = {"n_trees": curve.n_trees, curve.loss: curve.error, "n_rows": curve.n_rows}
    write_summary(arguments, columns, sorted({min(size, n_trees) - 1 for size in (*round_sizes, n_trees)}))
    if plot:
        save_picture(plot.plot_oob_curve(curve), arguments.plot)
