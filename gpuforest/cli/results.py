"""Options and output of the commands that apply a saved model to a table, and write a row for each row."""

import argparse
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gpuforest
from gpuforest._core.progress import progress
from gpuforest.cli.console import report, shows_progress
from gpuforest.cli.files import COLUMN_LIST, DATA_HELP, add_reading_arguments, check_output, open_data
from gpuforest.cli.model_options import check_device
from gpuforest.cli.parsing import add_model_argument, add_scheduler_argument
from gpuforest.distributed import client_for_files
from gpuforest.io.urls import redacted

if TYPE_CHECKING:
    import pyarrow as pa

    from gpuforest.data.schema import Schema
    from gpuforest.io.dataset import FileDataset

# The approximate limit on the input and output values in one batch.
BATCH_CELLS = 1 << 23

# Takes a batch of features and then any extra numeric columns, and returns the output columns by name.
Compute = Callable[..., Mapping[str, Any]]


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Add MODEL, DATA, and the options for reading, computing and writing."""
    add_model_argument(parser)
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help=f"{DATA_HELP}; extra columns are ignored")
    add_output_arguments(parser)
    add_device_arguments(parser)
    add_scheduler_argument(parser)
    add_reading_arguments(parser)


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="the .csv or .parquet file or URL to write")
    add("--keep", help="columns, such as an id, to copy to the output", **COLUMN_LIST)


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="auto", help="auto, cpu, cuda, cuda:N or cuda:all (default: auto)")
    add("--n-jobs", type=int, metavar="N", help="CPU threads (default: all cores)")


def load_model(arguments: argparse.Namespace) -> Any:
    """Load MODEL, set to run on `--device` with `--n-jobs` threads."""
    check_device(arguments.device)
    return gpuforest.load(arguments.model).set_params(device=arguments.device, n_jobs=arguments.n_jobs)


def check_results(arguments: argparse.Namespace) -> None:
    """Raise an error, before any work is done, if `--out` cannot be written as CSV or Parquet."""
    check_output(arguments.out, arguments.data, arguments.model)
    from gpuforest.io.writers import SUFFIXES, suffix_of

    if suffix_of(arguments.out) not in SUFFIXES:
        raise ValueError(
            f"--out must end in .csv or .parquet, which sets its format, but is {redacted(arguments.out)}."
        )


@dataclass(frozen=True)
class BatchScorer:
    """Turns input batches into output tables. It is a class so that it can be sent to Dask workers.

    A batch holds the model's features, then the columns of `--keep`, then any extra columns for `compute`.
    """

    compute: Compute
    n_features: int
    n_kept: int
    max_rows: int

    def __call__(self, batches: Iterator["pa.Table"]) -> Iterator["pa.Table"]:
        for batch in batches:
            for start in range(0, len(batch), self.max_rows):
                yield self._score(batch.slice(start, self.max_rows))

    def _score(self, batch: "pa.Table") -> "pa.Table":
        import pyarrow as pa

        end = self.n_features + self.n_kept
        kept = batch.select(range(self.n_features, end))
        columns = self.compute(batch.select(range(self.n_features)), *batch.columns[end:])
        if taken := columns.keys() & set(kept.column_names):
            raise ValueError(f"--keep lists {min(taken)!r}, which is also the name of a result.")
        return pa.table([*kept.columns, *columns.values()], [*kept.column_names, *columns])


def write_results(
    arguments: argparse.Namespace,
    schema: "Schema",
    compute: Compute,
    width: int,
    extra_columns: Sequence[str] = (),
    files: "FileDataset | None" = None,
    stage: str = "Predicting",
) -> None:
    """Read DATA, or `files`, apply `compute` and write `--out`, a batch at a time.

    `width` is the approximate number of output values per row, and `stage` labels the progress bar.
    """
    from gpuforest.io.read_ahead import read_ahead
    from gpuforest.io.writers import write_tables

    files = files or open_data(arguments)
    dataset = files.for_model(schema, arguments.keep, extra_columns)
    if (schema.names is None) != (files.feature_names is None):
        lacking = "model" if schema.names is None else "file"
        warnings.warn(f"The {lacking} has no column names, so columns are taken in order.", stacklevel=1)
    warnings.filterwarnings("ignore", "X has feature names")
    n_kept = len(dataset.names) - schema.n_columns - len(extra_columns)
    max_rows = max(BATCH_CELLS // (len(dataset.names) + width), 1)
    scorer = BatchScorer(compute, schema.n_columns, n_kept, max_rows)
    if client := client_for_files():
        from gpuforest.distributed.files import convert_on_workers

        tables = convert_on_workers(client, dataset, scorer)
    else:
        tables = scorer(read_ahead(dataset.batches()))
    total = dataset.n_rows if dataset.has_row_count else None
    with progress(stage, total, "rows", shows_progress()) as advance:
        n_rows = write_tables(arguments.out, tables, advance)
    report("Saved", f"{redacted(arguments.out)}, {n_rows:,} rows")


def prediction_columns(model: Any, values: Any, with_probabilities: bool) -> dict[str, Any]:
    """Return the output columns for `values`: a classifier's probabilities, or other predictions."""
    from gpuforest.data.labels import classes_to_arrow

    if hasattr(model, "classes_"):
        classes = classes_to_arrow(model.classes_)
        extra = named_columns("probability", classes.to_pylist(), values) if with_probabilities else {}
        return {"prediction": classes.take(values.argmax(axis=1)), **extra}
    if values.ndim == 1:
        return {"prediction": values}
    return named_columns("prediction", output_labels(model), values)


def output_labels(model: Any) -> list[Any]:
    """Return a model's classes, or the names or indices of its outputs; empty for a single output."""
    from gpuforest.data.labels import classes_to_arrow

    if hasattr(model, "classes_"):
        return classes_to_arrow(model.classes_).to_pylist()
    names, width = model.target_names_ or (), model.n_outputs_
    return [] if width == 1 else list(names if len(set(names)) == width else range(width))


def named_columns(prefix: str, labels: Any, matrix: Any) -> dict[str, Any]:
    """Return the columns of `matrix` under the names `prefix_label`."""
    return {f"{prefix}_{label}": column for label, column in zip(labels, matrix.T, strict=True)}
