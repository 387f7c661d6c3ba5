"""What commands share that read a table for a saved model, and write a line for each of its rows."""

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
from gpuforest.cli.scheduler import add_scheduler_argument
from gpuforest.distributed import client_for_files
from gpuforest.io.urls import redacted

if TYPE_CHECKING:
    import pyarrow as pa

    from gpuforest.data.schema import Schema
    from gpuforest.io.dataset import FileDataset

# A batch has about this many input and output values, at most.
BATCH_CELLS = 1 << 23

# From a table of the model's columns, and any columns of `numbers`, to the new columns by name.
Compute = Callable[..., Mapping[str, Any]]


def add_result_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help=f"{DATA_HELP}; columns that the model lacks are ignored")
    add_output_arguments(parser)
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
    check_device(arguments.device)
    return gpuforest.load(arguments.model).set_params(device=arguments.device, n_jobs=arguments.n_jobs)


def check_results(arguments: argparse.Namespace) -> None:
    """Call it before any work."""
    check_output(arguments.out, arguments.data, arguments.model)
    from gpuforest.io.writers import SUFFIXES, suffix_of

    if suffix_of(arguments.out) not in SUFFIXES:
        raise ValueError(
            f"--out must end in .csv or .parquet, which sets its format, but is {redacted(arguments.out)}."
        )


@dataclass(frozen=True)
class Results:
    """Turns batches of the model's columns, the kept ones and then any numbers, into tables to write."""

    compute: Compute
    n_features: int
    n_kept: int
    max_rows: int

    def __call__(self, batches: Iterator["pa.Table"]) -> Iterator["pa.Table"]:
        for batch in batches:
            for start in range(0, len(batch), self.max_rows):
                yield self._of(batch.slice(start, self.max_rows))

    def _of(self, batch: "pa.Table") -> "pa.Table":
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
    numbers: Sequence[str] = (),
    files: "FileDataset | None" = None,
    stage: str = "Predicting",
) -> None:
    """Read, compute and write a batch at a time. `width` is about how many values a row's results have."""
    from gpuforest.io.tables import read_ahead
    from gpuforest.io.writers import write_tables

    files = files or open_data(arguments)
    dataset = files.for_model(schema, arguments.keep, numbers)
    if (schema.names is None) != (files.feature_names is None):
        lacking = "model" if schema.names is None else "file"
        warnings.warn(f"The {lacking} has no column names, so columns are taken in order.", stacklevel=1)
    warnings.filterwarnings("ignore", "X has feature names")
    n_kept = len(dataset.names) - schema.n_columns - len(numbers)
    results = Results(compute, schema.n_columns, n_kept, max(BATCH_CELLS // (len(dataset.names) + width), 1))
    if client := client_for_files():
        from gpuforest.distributed.files import convert_on_workers

        tables = convert_on_workers(client, dataset, results)
    else:
        tables = results(read_ahead(dataset.batches()))
    total = dataset.n_rows if dataset.is_counted else None
    with progress(stage, total, "rows", shows_progress()) as advance:
        n_rows = write_tables(arguments.out, tables, advance)
    report("Saved", f"{redacted(arguments.out)}, {n_rows:,} rows")
