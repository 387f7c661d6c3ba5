"""`gpuforest predict`"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpuforest
from gpuforest.cli.estimators import check_device
from gpuforest.cli.files import add_csv_arguments, check_output, open_data
from gpuforest.cli.reporting import report, shows_progress

if TYPE_CHECKING:
    import pyarrow as pa

# A batch has about this many input and output values.
BATCH_CELLS = 1 << 23


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file written by 'gpuforest train' or model.save")
    add(
        "data",
        type=Path,
        metavar="DATA",
        help="a Parquet or CSV file; columns that the model lacks are ignored",
    )
    add("--out", type=Path, required=True, metavar="FILE", help="the .csv or .parquet file to write")
    add("--probabilities", action="store_true", help="also write each class's probability")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    add("--n-jobs", type=int, metavar="N", help="CPU threads (default: all cores)")
    add_csv_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.out, arguments.data, arguments.model)
    from gpuforest.data.writing import SUFFIXES, write_tables

    if arguments.out.suffix.lower() not in SUFFIXES:
        raise ValueError(
            f"--out must end in .csv or .parquet, which sets its format, but is {arguments.out}."
        )
    file = open_data(arguments)
    check_device(arguments.device)
    model = gpuforest.load(arguments.model, device=arguments.device).set_params(n_jobs=arguments.n_jobs)
    if arguments.probabilities and not hasattr(model, "classes_"):
        raise ValueError(f"--probabilities needs a classifier, but {arguments.model} is a regression model.")
    table = file.read_for_model(model.schema_)
    if model.schema_.names is None:
        warnings.warn("The model has no column names, so it takes the file's columns in order.", stacklevel=1)
        warnings.filterwarnings("ignore", "X has feature names")

    batches = _batches(table, max(1, BATCH_CELLS // (table.num_columns + getattr(model, "n_classes_", 1))))
    write_tables(arguments.out, _predictions(model, batches, arguments.probabilities))
    report("Saved", f"{arguments.out}, {table.num_rows:,} rows")


def _batches(table: "pa.Table", size: int) -> Iterator["pa.Table"]:
    batches = (table.slice(start, size) for start in range(0, table.num_rows, size))
    if not shows_progress():
        yield from batches
        return
    from tqdm import tqdm

    with tqdm(total=table.num_rows, desc="Predicting", unit=" rows", unit_scale=True) as bar:
        for batch in batches:
            yield batch
            bar.update(batch.num_rows)


def _predictions(model: Any, batches: Iterator["pa.Table"], with_probabilities: bool) -> Iterator["pa.Table"]:
    import pyarrow as pa

    if not hasattr(model, "classes_"):
        yield from (pa.table({"prediction": model.predict(batch)}) for batch in batches)
        return
    from gpuforest.data.labels import classes_to_arrow

    classes = classes_to_arrow(model.classes_)
    for batch in batches:
        shares = model.predict_proba(batch)
        columns = {"prediction": classes.take(shares.argmax(axis=1))}
        if with_probabilities:
            columns |= {f"probability_{label}": shares[:, i] for i, label in enumerate(classes.to_pylist())}
        yield pa.table(columns)
