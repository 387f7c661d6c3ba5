"""Options of the commands that train on files, and the training data and task that they select."""

import argparse
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuforest.cli.console import report
from gpuforest.cli.files import COLUMN_LIST, DATA_HELP, add_reading_arguments, open_data, option_help
from gpuforest.cli.model_options import ESTIMATORS
from gpuforest.cli.parsing import column_names

if TYPE_CHECKING:
    from gpuforest.io.dataset import FileDataset

# For each argument of `fit`, the option that names its column.
_VECTOR_OPTIONS = {"sample_weight": "weight", "groups": "groups", "exposure": "exposure"}
_REGRESSION_CRITERIA = ("squared_error", "absolute_error", "poisson")


class TrainingData(NamedTuple):
    """The inputs of a fit, with the task and the categorical features that were chosen for it."""

    X: Any
    y: Any
    task: str
    categorical: list[Any]
    vectors: Mapping[str, Any] = MappingProxyType({})  # further arguments of `fit`, such as sample_weight


def add_fit_arguments(parser: argparse.ArgumentParser, needs_target: bool = True) -> None:
    """Add DATA, and the options that name the columns for y and the other arguments of `fit`."""
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help=DATA_HELP)
    add("--target", required=needs_target, action="append", metavar="COL", help="what to predict; repeatable")
    add("--weight", metavar="COL", help="the column of sample weights")
    add("--groups", metavar="COL", help="rows with the same value are bootstrapped together")
    add("--exposure", metavar="COL", help="for --criterion poisson: each row's exposure, such as time")
    add("--event", metavar="COL", help="for --model survival: 1 or true for an event, 0 if censored")


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options for the task, the categorical features and how files are read."""
    add = parser.add_argument
    add("--task", choices=list(ESTIMATORS), help="the kind of forest (default: inferred from the target)")
    add("--categorical-features", help="columns to treat as categorical, besides text", **COLUMN_LIST)
    add_type_arguments(add_reading_arguments(parser))


def add_type_arguments(csv: argparse._ArgumentGroup) -> None:
    """Add the options that override the inferred types of CSV columns."""
    csv.add_argument("--text", help=option_help("text"), **COLUMN_LIST)
    csv.add_argument("--numeric", help=option_help("numeric"), **COLUMN_LIST)


def read_training_data(arguments: argparse.Namespace) -> TrainingData:
    """Open DATA, and print and return what will be trained on.

    The target and the other named columns are read into memory. X is a `FileDataset`, read in batches later.
    """
    dataset = open_data(arguments)
    listed = dataset.source.resolve(arguments.categorical_features, "--categorical-features lists")
    X, y, vectors = read_fit_inputs(_select_columns(dataset, listed), arguments)
    task = _choose_task(dataset, y, arguments)
    X = X.for_training(listed)
    y = as_classes(y) if task == "classification" else y
    return TrainingData(X, y, task, _choose_categorical(X, listed), vectors)


def read_fit_inputs(
    dataset: "FileDataset", arguments: argparse.Namespace
) -> tuple["FileDataset", Any, dict[str, Any]]:
    """Return the features, y, and the other arguments of `fit` whose columns the options name."""
    from gpuforest.io.inputs import open_inputs

    named = {"y": _resolve_target(dataset, arguments)}
    for argument, option in _VECTOR_OPTIONS.items():
        if (name := getattr(arguments, option, None)) is not None:
            (named[argument],) = dataset.source.resolve([name], f"--{option} names")
    X, vectors = open_inputs(dataset, named)
    return X, vectors.pop("y"), vectors


def _select_columns(dataset: "FileDataset", listed: list[str]) -> "FileDataset":
    """Return the dataset's columns, and any saved index column that is `listed` as categorical."""
    from gpuforest.data.names import format_names

    source = dataset.source
    kept = {*dataset.names, *set(listed).difference(source.resolve(source.options.drop, ""))}
    if index_names := [name for name in source.index_names() if name not in kept]:
        report("Left out", f"{format_names(index_names)} (unnamed, or a saved index)")
    return dataset.select([name for name in source.names if name in kept])


def _resolve_target(dataset: "FileDataset", arguments: argparse.Namespace) -> Any:
    """Return the target's column name, a list of names (with any event column last), or a .npy path."""
    from gpuforest.data.names import match_names
    from gpuforest.io.npy import is_array_file

    source = dataset.source
    given = [arguments.target] if isinstance(arguments.target, str) else arguments.target
    if len(given) == 1 and is_array_file(given[0]):
        return given[0]
    split = ([text] if match_names([text], source.names) else column_names(text) or [text] for text in given)
    names = source.resolve([name for names in split for name in names], "--target names")
    if (event := getattr(arguments, "event", None)) is not None:
        names += source.resolve([event], "--event names")
    if len(set(names)) < len(names):
        raise ValueError("A column can be the target, or the event, only once.")
    return names[0] if len(names) == 1 else names


def _choose_task(dataset: "FileDataset", y: Any, arguments: argparse.Namespace) -> str:
    """Print and return the task: that of `--task`, or else one inferred from the options and y."""
    import pyarrow as pa

    from gpuforest.cli.targets import infer_task
    from gpuforest.data.columns import to_column
    from gpuforest.data.labels import NamedColumn

    if arguments.task:
        report("Task", arguments.task)
        return arguments.task
    if getattr(arguments, "criterion", None) in _REGRESSION_CRITERIA:
        task, reason = "regression", f"the criterion is {arguments.criterion}"
    elif getattr(arguments, "quantiles", False):
        task, reason = "regression", "quantiles are asked for"
    elif isinstance(y, NamedColumn):
        is_declared = pa.types.is_dictionary(dataset.select([y.name]).types[0])
        task, reason = infer_task(y.values, y.name, is_declared)
    elif len(y.shape) == 1:
        task, reason = infer_task(to_column(y, "the target"), "y")
    else:
        task, reason = "regression", "there are several targets"
    report("Task", f"{task}, inferred because {reason} (--task overrides this)")
    return task


def as_classes(y: Any) -> Any:
    """Return y for a classifier. Floats and decimals become categorical, so that 0.5 can be a class."""
    from pyarrow import Table
    from pyarrow.types import is_decimal, is_floating

    from gpuforest.data.labels import NamedColumn

    if isinstance(y, Table):
        raise ValueError("Classification takes one --target. Several can only be numbers, for regression.")
    if isinstance(y, NamedColumn) and (is_floating(y.values.type) or is_decimal(y.values.type)):
        return y._replace(values=y.values.dictionary_encode())
    return y


def _choose_categorical(X: "FileDataset", listed: list[str]) -> list[Any]:
    """Print the table's size, and return its categorical features: by name, or else by index."""
    import pyarrow as pa

    from gpuforest.data.columns import is_categorical_type, to_column
    from gpuforest.data.names import format_names

    categorical = {
        index: name
        for index, (name, type_) in enumerate(zip(X.names, X.types, strict=True))
        if name in listed or is_categorical_type(to_column(pa.nulls(0, type_), f"column {name!r}").type)
    }
    files = f", in {len(X.source.files):,} files" if len(X.source.files) > 1 else ""
    report("Data", f"{X.n_rows:,} rows, {len(X.names):,} features{files}")
    report("Categorical", format_names(list(categorical.values())) or "none")
    return list(categorical.values() if X.feature_names else categorical)
