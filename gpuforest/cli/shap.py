"""`gpuforest shap` writes the SHAP values of each row of a table."""

import argparse
from collections import Counter
from functools import partial
from typing import Any

from gpuforest.cli import results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    results.add_scoring_arguments(parser)
    parser.add_argument("--only", metavar="NAME", help="write only this class or output (default: all)")


def run(arguments: argparse.Namespace) -> None:
    results.check_results(arguments)
    model = results.load_model(arguments)
    from gpuforest.data.names import format_names
    from gpuforest.inspection.training_data import column_names

    labels, columns = list(map(str, results.output_labels(model))), column_names(model.schema_)
    if arguments.only is not None and arguments.only not in labels:
        has = f"are {format_names(labels)}" if labels else "have no names, as there is only one"
        raise ValueError(f"--only names {arguments.only!r}, but the model's classes or outputs {has}.")
    only = None if arguments.only is None else labels.index(arguments.only)
    suffixes = [f"_{label}" for label in labels] if labels and only is None else [""]
    titles = []
    for suffix in suffixes:
        titles += [*(f"shap{suffix}_{name}" for name in columns), f"base_value{suffix}"]
    if repeated := [title for title, count in Counter(titles).items() if count > 1]:
        raise ValueError(
            f"Two results would be named {repeated[0]!r}. Write one class at a time, with --only."
        )
    compute, width = partial(_explain, model, only, titles), max(len(labels), 1) * (len(columns) + 1)
    results.write_results(arguments, model.schema_, compute, width, stage="Explaining")


def _explain(model: Any, only: int | None, titles: list[str], X: Any) -> dict[str, Any]:
    """Return a batch's SHAP values as columns named `titles`, for all outputs or for the one at `only`."""
    from gpuforest.inspection import shap_values

    values = shap_values(model, X)
    return dict(zip(titles, (values if only is None else values[:, only]).reshape(len(X), -1).T, strict=True))
