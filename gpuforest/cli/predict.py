"""`gpuforest predict` writes a saved model's predictions for each row of a table."""

import argparse
from functools import partial
from typing import Any

from gpuforest.cli import results
from gpuforest.cli.results import named_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    results.add_scoring_arguments(parser)
    add = parser.add_argument
    add("--probabilities", action="store_true", help="also write each class's probability")
    add("--quantiles", type=float, nargs="+", metavar="Q", help="also write these quantiles, from 0 to 1")
    add("--times", type=float, nargs="+", metavar="T", help="also write survival probabilities at each T")
    add("--exposure", metavar="COL", help="Poisson models: multiply the predicted rates by this column")


def run(arguments: argparse.Namespace) -> None:
    results.check_results(arguments)
    model = results.load_model(arguments)
    for option, is_met, needs in (
        ("probabilities", hasattr(model, "predict_proba"), "a classifier"),
        ("quantiles", hasattr(model, "predict_quantiles"), "a regression forest"),
        ("times", hasattr(model, "predict_survival"), "a survival model"),
        ("exposure", getattr(model, "criterion", None) == "poisson", "a Poisson model"),
    ):
        if getattr(arguments, option) and not is_met:
            raise ValueError(f"--{option} needs {needs}, and {arguments.model} is none.")
    quantiles, times = arguments.quantiles or [], arguments.times or []
    compute = partial(_predict, model, arguments.probabilities, quantiles, times)
    width = model.forest_.width + len(quantiles) + len(times)
    exposure = [] if arguments.exposure is None else [arguments.exposure]
    results.write_results(arguments, model.schema_, compute, width, exposure)


def _predict(
    model: Any, with_probabilities: bool, quantiles: list[float], times: list[float], X: Any, *exposure: Any
) -> dict[str, Any]:
    """Return the output columns, by name, for one batch `X` and its exposure column, if there is one."""
    values = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X, *exposure)
    columns = results.prediction_columns(model, values, with_probabilities)
    if quantiles:
        columns |= named_columns("quantile", map(_shortest, quantiles), model.predict_quantiles(X, quantiles))
    if times:
        columns |= named_columns("survival", map(_shortest, times), model.predict_survival(X, times))
    return columns


def _shortest(number: float) -> str:
    """Format a number for a column name, with 5.0 as 5."""
    return repr(number).removesuffix(".0")
