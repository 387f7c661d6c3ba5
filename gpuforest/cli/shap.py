"""`gpuforest shap`"""

import argparse
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

from gpuforest.cli.describe import add_model_argument
from gpuforest.cli.predict import output_labels
from gpuforest.cli.results import (
    add_device_arguments,
    add_result_arguments,
    check_results,
    load_model,
    write_results,
)

if TYPE_CHECKING:
    import pyarrow as pa


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_result_arguments(parser)
    parser.add_argument("--only", metavar="NAME", help="the one class or output to write (default: all)")
    add_device_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    check_results(arguments)
    model = load_model(arguments)
    from gpuforest.data.names import listing
    from gpuforest.inspection.training_data import column_names

    labels, columns = list(map(str, output_labels(model))), column_names(model.schema_)
    if arguments.only is not None and arguments.only not in labels:
        has = f"are {listing(labels)}" if labels else "have no names, as there is only one"
        raise ValueError(f"--only names {arguments.only!r}, but the model's classes or outputs {has}.")
    only = None if arguments.only is None else labels.index(arguments.only)
    suffixes = [f"_{label}" for label in labels] if labels and only is None else [""]
    titles = [
        title
        for suffix in suffixes
        for title in (*(f"shap{suffix}_{name}" for name in columns), f"base_value{suffix}")
    ]
    if repeated := [title for title, count in Counter(titles).items() if count > 1]:
        raise ValueError(
            f"Two results would be named {repeated[0]!r}. Write one class at a time, with --only."
        )
    compute, width = partial(shap_columns, model, only, titles), max(len(labels), 1) * (len(columns) + 1)
    write_results(arguments, model.schema_, compute, width, stage="Explaining")


def shap_columns(model: Any, only: int | None, titles: list[str], X: "pa.Table") -> dict[str, Any]:
    from gpuforest.inspection import shap_values

    values = shap_values(model, X)
    return dict(zip(titles, (values if only is None else values[:, only]).reshape(len(X), -1).T, strict=True))
