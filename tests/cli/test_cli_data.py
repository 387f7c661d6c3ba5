"""Commands read folders, buckets and named columns, and write their results as they go."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import csv, parquet

import gpuforest
from gpuforest.cli import results
from gpuforest.io import readers
from tests.support.commands import QUICK
from tests.support.object_store import SECRET


@pytest.fixture
def table(run, monkeypatch):
    monkeypatch.setattr(readers, "BATCH_CELLS", 400)
    monkeypatch.setattr(results, "BATCH_CELLS", 200)
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    table = pa.table(
        {
            "id": [f"{row:04}" for row in range(200)],
            "x": x,
            "town": rng.choice(list("abc"), 200),
            "years": rng.random(200) + 0.5,
            "count": rng.poisson(np.exp(x)),
            "flag": x + rng.normal(size=200) > 0,
        }
    )
    Path("parts").mkdir()
    parquet.write_table(table[:70], "parts/9.parquet")
    parquet.write_table(table[70:], "parts/10.parquet")
    csv.write_csv(table, "t.csv")
    return table


def fingerprint(kind, table, y, parameters=None, **vectors):
    model = kind(n_estimators=3, random_state=1, device="cpu", **parameters or {})
    return model.fit(table.select(["x", "town"]), y, **vectors).fingerprint()


@pytest.mark.parametrize("data", ["parts", "parts/9.parquet parts/10.parquet", "t.csv"])
def test_weights_and_kept_columns(run, table, data):
    expected = fingerprint(
        gpuforest.RandomForestClassifier, table, table["flag"], sample_weight=table["years"]
    )
    assert expected in run(f"train {data} --target FLAG --weight years --ignore id,count --out m {QUICK}").out
    for out in ("p.parquet", "p.csv"):
        assert "200 rows" in run(f"predict m {data} --keep id,town --out {out} --device cpu").out
    predicted = gpuforest.load("m", device="cpu").predict(table)
    expected = table.select(["id", "town"]).append_column("prediction", [predicted])
    assert parquet.read_table("p.parquet") == expected
    assert (
        csv.read_csv("p.csv", convert_options=csv.ConvertOptions(column_types={"id": "string"})) == expected
    )


def test_from_a_bucket_to_a_bucket(run, table, bucket):
    for path in Path("parts").iterdir():
        bucket.put(path.as_posix(), path.read_bytes())
    model, parts = bucket.url("m"), bucket.url("parts/*.parquet")
    printed = [
        run(f"train {parts} --target flag --ignore id --out {model} --report r.json {QUICK}"),
        run(f"predict {model} {parts} --out {bucket.url('p.csv')} --device cpu"),
        run(f"predict {model} {parts} --out {bucket.url('parts/p.parquet')}", code=2),
        run(f"predict {model} {parts} --out p.csv --keep none", code=2),
    ]
    written = csv.read_csv(pa.py_buffer(bucket.get("p.csv")))
    assert_array_equal(written["prediction"], gpuforest.load(model, device="cpu").predict(table))
    assert SECRET not in str(printed) + Path("r.json").read_text() + bucket.get("m").decode("latin-1")


def test_a_bad_row_late_in_the_input_leaves_the_old_output(run, table, monkeypatch):
    run(f"train parts --target flag --ignore id,years,count --out m {QUICK}")
    monkeypatch.setattr(readers, "BLOCK_BYTES", 100)
    Path("new.csv").write_text("x,town\n" + "1,a\n" * 300 + "one,a\n")
    Path("p.csv").write_text("old")
    assert "'one' in data row 301" in run("predict m new.csv --out p.csv --device cpu", code=2).err
    assert Path("p.csv").read_text() == "old"


def test_arrays_on_the_command_line(run, table):
    X = np.c_[table["x"], np.unique(table["town"], return_inverse=True)[1]]
    np.save("X", X)
    np.save("y", table["flag"])
    printed = run(f"train X.npy --target y.npy --categorical-features 1 --out m {QUICK}")
    assert fingerprint(gpuforest.RandomForestClassifier, table, table["flag"]) in printed.out
    run("predict m X.npy --out p.csv --device cpu")
    assert_array_equal(csv.read_csv("p.csv")["prediction"], gpuforest.load("m", device="cpu").predict(X))


def test_groups_and_several_targets(run, table):
    y = table.select(["years", "count"])
    expected = fingerprint(gpuforest.RandomForestRegressor, table, y, groups=table["flag"])
    for targets in ("--target years --target count", "--target years,count"):
        assert expected in run(f"train t.csv {targets} --groups flag --ignore id --out m {QUICK}").out
    run("predict m parts --out p.csv --device cpu")
    written = csv.read_csv("p.csv")
    assert written.column_names == ["prediction_years", "prediction_count"]
    assert_array_equal(np.column_stack(written.columns), gpuforest.load("m", device="cpu").predict(table))


def test_exposure(run, table):
    kind, poisson = gpuforest.RandomForestRegressor, {"criterion": "poisson"}
    line = f"train parts --target count --exposure years --criterion poisson --ignore id,flag --out m {QUICK}"
    assert fingerprint(kind, table, table["count"], poisson, exposure=table["years"]) in run(line).out
    run("predict m t.csv --exposure years --out p.csv --device cpu")
    rates = gpuforest.load("m", device="cpu").predict(table)
    assert_array_equal(csv.read_csv("p.csv")["prediction"], rates * table["years"].to_numpy())


@pytest.mark.slow
def test_survival(run, table):
    options = "--model survival --regressors x --target years --event flag --ignore id,count"
    leaves = {"model": "survival", "regressors": ["x"]}
    expected = fingerprint(gpuforest.ModelForest, table, table.select(["years", "flag"]), leaves)
    assert expected in run(f"train parts {options} --out m {QUICK}").out
    run("predict m t.csv --times 0.75 1 --out p.csv --device cpu")
    written, model = csv.read_csv("p.csv"), gpuforest.load("m", device="cpu")
    assert written.column_names == ["prediction", "survival_0.75", "survival_1"]
    assert_array_equal(np.column_stack(written.columns[1:]), model.predict_survival(table, [0.75, 1]))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train parts --target flag --out parts/m", "would overwrite the input parts, or add to it"),
        ("train parts --target flag --weight w --out n", "no column 'w', which --weight names"),
        ("train parts --target flag --target count --task classification --out n", "takes one --target"),
        ("train parts --target years --event flag --out n", "--model survival and --event go together"),
        ("predict m parts --exposure years --out p.csv", "--exposure needs a Poisson model"),
        ("predict m parts --quantiles 0.5 --out p.csv", "--quantiles needs a regression forest"),
        ("predict m old.csv --keep prediction --out p.csv", "also the name of a result"),
    ],
)
def test_refusals(run, table, line, message):
    run(f"train parts --target flag --ignore id,years,count --out m {QUICK}")
    Path("old.csv").write_text("x,town,prediction\n1,a,true\n")
    assert message in run(line, code=2).err
