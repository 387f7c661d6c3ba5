"""Fixtures for running the command line in this process."""

import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from gpuforest.cli import main
from gpuforest.data.generated import mixed_table

QUICK = "--n-estimators 3 --random-state 1 --device cpu"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, checks its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        status = main(line.split())
        printed = capsys.readouterr()
        assert status == code, printed.err
        return printed

    return run


@pytest.fixture
def table(run):
    """A small table, saved in the working folder as t.parquet and t.csv."""
    table = mixed_table(300)
    # The digits of a float32 in a CSV file are read as a float64, which is another number.
    table = table.cast(
        pa.schema(f.with_type(pa.float64()) if f.type == pa.float32() else f for f in table.schema)
    )
    parquet.write_table(table, "t.parquet")
    csv.write_csv(table, "t.csv")
    return table
