"""Options, input and output of the commands that need a saved model together with its training file."""

import argparse
from typing import Any

from gpuforest.cli.console import report, show
from gpuforest.cli.files import add_reading_arguments, open_data
from gpuforest.cli.parsing import add_model_argument
from gpuforest.cli.pictures import prepare_to_draw
from gpuforest.cli.results import add_device_arguments, check_results
from gpuforest.cli.training_file import add_fit_arguments, add_type_arguments, as_classes, read_fit_inputs


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    """Add MODEL, DATA and the options for reading DATA as `train` did."""
    parser.epilog = "DATA and its options must be the same as in training. --target defaults to the model's."
    add_model_argument(parser)
    add_fit_arguments(parser, needs_target=False)
    add_device_arguments(parser)
    add_type_arguments(add_reading_arguments(parser))


def read_training_rows(arguments: argparse.Namespace, model: Any) -> tuple[Any, Any, dict[str, Any]]:
    """Return X, y and the other arguments that the model's `fit` was given, such as `sample_weight`."""
    if arguments.target is None:
        names = model.target_names_ or [model.target_name_]
        if names == [None]:
            raise ValueError("The model does not know the name of its target. Give it with --target.")
        arguments.target = names[:1] if arguments.event else names
    X, y, vectors = read_fit_inputs(open_data(arguments), arguments)
    return X, as_classes(y) if hasattr(model, "classes_") else y, vectors


def add_summary_arguments(parser: argparse.ArgumentParser, default_class_loss: str) -> None:
    """Add the options of a command whose result is a short table of losses."""
    add_training_arguments(parser)
    add = parser.add_argument
    add("--out", metavar="FILE", help="the .csv or .parquet file or URL to write (default: print a table)")
    add("--plot", metavar="FILE", help="also plot the result to a .png, .svg or .pdf file")
    add(
        "--loss",
        help=f"classification: error_rate or brier (default: {default_class_loss}); regression: "
        "squared_error, absolute_error or poisson_deviance (default: the model's own)",
    )


def prepare_summary(arguments: argparse.Namespace) -> Any:
    """Check the output paths. Return `gpuforest.plot` if `--plot` was given, and otherwise None."""
    if arguments.out:
        check_results(arguments)
    return arguments.plot and prepare_to_draw(arguments.plot, arguments.model, *arguments.data)


def write_summary(arguments: argparse.Namespace, columns: dict[str, Any], printed_rows: Any) -> None:
    """Write all of `columns` to `--out`, or else print the rows whose indices are in `printed_rows`."""
    import pyarrow as pa

    from gpuforest.benchmark.markdown import markdown_table
    from gpuforest.io.writers import write_tables
    from gpuforest.reporting.formatting import as_name

    def as_text(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.4g}"
        return as_name(value) if isinstance(value, str) else value

    table = pa.table({name: pa.array(column, from_pandas=True) for name, column in columns.items()})
    if arguments.out:
        write_tables(arguments.out, iter([table]))
        report("Saved", arguments.out)
    else:
        rows = table.take(printed_rows).to_pylist()
        show(markdown_table([{name: as_text(value) for name, value in row.items()} for row in rows]))
