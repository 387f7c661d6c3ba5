"""`gpuforest predict`"""

import argparse
from functools import partial
from typing import TYPE_CHECKING, Any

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
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file written by 'gpuforest train' or model.save")
    add_result_arguments(parser)
    add("--probabilities", action="store_true", help="also write each class's probability")
    add("--quantiles", type=float, nargs="+", metavar="Q", help="also write these quantiles, from 0 to 1")
    add("--times", type=float, nargs="+", metavar="T", help="also write the chance of surviving these times")
    add("--exposure", metavar="COL", help="for a Poisson model: predict counts over this column, not rates")
    add_device_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    check_results(arguments)
    model = load_model(arguments)
    for option, is_met, needs in (
        ("probabilities", hasattr(model, "predict_proba"), "a classifier"),
        ("quantiles", hasattr(model, "predict_quantiles"), "a regression forest"),
        ("times", hasattr(model, "predict_survival"), "a survival model"),
        ("exposure", getattr(model, "criterion", None) == "poisson", "a Poisson model"),
    ):
        if getattr(arguments, option) and not is_met:
            raise ValueError(f"--{option} needs {needs}, and {arguments.model} is none.")
    quantiles, times = arguments.quantiles or [], arguments.times or []
    write_results(
        arguments,
        model.schema_,
        partial(predictions, model, arguments.probabilities, quantiles, times),
        width=model.forest_.width + len(quantiles) + len(times),
        numbers=[] if arguments.exposure is None else [arguments.exposure],
    )


def predictions(
    model: Any,
    with_probabilities: bool,
    quantiles: list[float],
    times: list[float],
    X: "pa.Table",
    *exposure: "pa.ChunkedArray",
) -> dict[str, Any]:
    values = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X, *exposure)
    columns = prediction_columns(model, values, with_probabilities)
    if quantiles:
        columns |= _named("quantile", map(_shortest, quantiles), model.predict_quantiles(X, quantiles))
    if times:
        columns |= _named("survival", map(_shortest, times), model.predict_survival(X, times))
    return columns


def prediction_columns(model: Any, values: Any, with_probabilities: bool) -> dict[str, Any]:
    """`values` are a classifier's probabilities, or another model's predictions."""
    from gpuforest.data.labels import classes_to_arrow

    if hasattr(model, "classes_"):
        classes = classes_to_arrow(model.classes_)
        columns = {"prediction": classes.take(values.argmax(axis=1))}
        return columns | (_named("probability", classes.to_pylist(), values) if with_probabilities else {})
    return {"prediction": values} if values.ndim == 1 else _named("prediction", output_labels(model), values)


def output_labels(model: Any) -> list[Any]:
    """A model's classes, or its outputs if it has several."""
    from gpuforest.data.labels import classes_to_arrow

    if hasattr(model, "classes_"):
        return classes_to_arrow(model.classes_).to_pylist()
    names, width = model.target_names_ or (), model.n_outputs_
    return [] if width == 1 else list(names if len(set(names)) == width else range(width))


def _named(prefix: str, labels: Any, matrix: Any) -> dict[str, Any]:
    return {f"{prefix}_{label}": column for label, column in zip(labels, matrix.T, strict=True)}


def _shortest(number: float) -> str:
    return repr(number).removesuffix(".0")
