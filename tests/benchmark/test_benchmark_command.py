"""`gpuforest benchmark` measures the forest that was asked for, and its figures agree with each other."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

import gpuforest
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.benchmark.memory import device_peak, host_peak
from gpuforest.benchmark.shapes import generate
from gpuforest.cli import main
from gpuforest.data.generated import higgs_shaped, mixed_table


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def benchmark(options):
    assert main(f"benchmark --n-estimators 3 --out out.json {options}".split()) == 0
    return json.loads(Path("out.json").read_text())


def test_a_generated_shape(device, capsys):
    report = benchmark(f"--rows 200 --columns 6 --categorical 2 --levels 3-5 --classes 3 --device {device}")
    (result,) = report["results"]
    X, y, categorical = generate(200, 6, 2, (3, 5), 3)
    model = gpuforest.RandomForestClassifier(
        3, random_state=0, categorical_features=categorical, device="cpu"
    )
    assert result["fingerprint"] == model.fit(X, y).fingerprint()
    for work in ("fit", "predict"):
        assert result[f"{work}_row_trees_per_second"] == pytest.approx(600 / result[f"{work}_seconds"])
    assert 0 < result["stage_seconds"]["grow"] < sum(result["stage_seconds"].values()) < result["fit_seconds"]
    assert (result["peak_device_bytes"] is None) == (device == "cpu")
    assert result["hardware"] == report["machine"]["devices"][result["device"]]
    assert result["hardware"] in capsys.readouterr().out


def test_a_file_with_parameters():
    table = mixed_table(300)
    parquet.write_table(table, "t.parquet")
    report = benchmark("t.parquet --target age --ignore store --max-depth 3 --repeats 2 --device cpu")
    model = gpuforest.RandomForestRegressor(3, max_depth=3, random_state=0, device="cpu")
    model.fit(table.drop_columns(["age", "store"]), table["age"])
    assert (report["task"], report["results"][0]["fingerprint"]) == ("regression", model.fingerprint())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--categorical 29", "--categorical is 29, but --columns is 28"),
        ("--levels 4", "pass --categorical too"),
        ("--categorical 1 --levels few", "a count or a range"),
        ("--categorical 1 --levels 2-70000", "at most 65,535"),
        ("--task regression --classes 3", "does not apply to regression"),
        ("--target y", "no file was given"),
        ("t.csv", "--target must name"),
        ("t.csv --target y --rows 50", "cannot go with a file"),
        ("t.csv --target y --out t.csv", "would overwrite the input"),
        ("--device cpu --device tpu", "tpu"),
        ("--rows 20 --device cpu --n-estimators many", "'n_estimators' .* Got 'many'"),
    ],
)
def test_bad_options_are_refused(options, message, capsys):
    Path("t.csv").write_text("x,y\n1,a\n2,b\n")
    assert main(["benchmark", *options.split()]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert Path("t.csv").read_text() == "x,y\n1,a\n2,b\n"


def test_generated_tables_have_the_shape_asked_for():
    for made, expected in zip(generate(500)[:2], higgs_shaped(500), strict=True):
        assert_array_equal(made, expected)
    X, y, categorical = generate(3000, columns=6, categorical=3, levels=(4, 10), classes=5)
    assert X.shape == (3000, 6)
    assert [len(np.unique(X[:, column])) for column in categorical] == [4, 7, 10]
    assert np.bincount(y).tolist() == [600] * 5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can restart the peak")
def test_host_peak_sees_freed_memory_but_no_earlier_peak():
    np.ones(200_000_000, np.uint8)
    with host_peak() as peak:
        np.ones(50_000_000, np.uint8)
    assert peak.bytes == pytest.approx(50e6, rel=0.2)


@pytest.mark.gpu
def test_device_peak_sees_freed_memory():
    import cupy

    with device_peak(0) as peak:
        cupy.empty(1 << 24, np.uint8)
    assert peak.bytes >= 1 << 24


def test_markdown_table():
    assert markdown_table([{"a": 1234, "b": 0.012345}, {"a": None, "c": 2500.4}]).splitlines() == [
        "| a     | b      | c     |",
        "| ----- | ------ | ----- |",
        "| 1,234 | 0.0123 |       |",
        "|       |        | 2,500 |",
    ]
