"""The commands that explain a model give what the Python functions give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest import inspection
from gpuforest.cli import results
from tests.support.commands import QUICK
from tests.support.explained_tables import classes_of, mixed_table

AS_TRAINED = "model t.csv --delimiter ; --groups site --device cpu"


@pytest.fixture
def trained(run):
    X, signal = mixed_table(300)
    X = X.drop(columns=["close", "many"]).rename(columns={"size": "=1+1"})
    X["few"] = X["few"].cat.rename_categories(list("abcde"))
    y, groups = np.array(["low", "mid", "top"])[classes_of(signal)], np.arange(300) // 3
    table = X.assign(y=y, site=groups, id=np.arange(300) + 1000)
    lines = table.to_csv(index=False, sep=";").splitlines()
    with open("t.csv", "w") as file:
        file.write("\n".join([*lines[:50], ";" * 5, *lines[50:]]))
    table.to_parquet("t.parquet")
    run(f"train t.csv --delimiter ; --target y --groups site --ignore id --out model {QUICK}")
    return gpuforest.load("model", device="cpu"), X, y, groups


def test_importance_and_the_curve(run, trained):
    model, X, y, groups = trained
    run(f"importance {AS_TRAINED} --out i.csv --n-repeats 2 --loss error_rate")
    found = inspection.oob_permutation_importance(model, X, y, groups=groups, n_repeats=2, loss="error_rate")
    written, order = pd.read_csv("i.csv"), np.argsort(-found.mean)
    assert written["column"].tolist() == [["'=1+1", "few", "constant"][column] for column in order]
    assert_allclose(
        written[["importance", "standard_error"]].T, [found.mean[order], found.standard_error[order]]
    )
    assert "few" in run(f"importance {AS_TRAINED}").out

    run(f"oob-curve {AS_TRAINED} --out c.parquet")
    curve = inspection.oob_curve(model, X, y, groups=groups)
    assert_array_equal(pd.read_parquet("c.parquet")[["n_trees", "error_rate", "n_rows"]].T, curve[:3])
    assert f"{curve.error[-1]:.4g}" in run(f"oob-curve {AS_TRAINED}").out.splitlines()[-1]
    assert "need the training rows" in run("importance model t.parquet --device cpu", 2).err


def test_pictures(run, trained, tmp_path):
    pytest.importorskip("matplotlib")
    for command in ("importance", "oob-curve"):
        run(f"{command} model t.parquet --groups site --device cpu --plot {command}.png")
        assert (tmp_path / f"{command}.png").read_bytes().startswith(b"\x89PNG")


def test_rows_that_every_tree_drew_are_left_empty(run, trained, monkeypatch):
    model, X, y, groups = trained
    monkeypatch.setattr(results, "BATCH_CELLS", 500)
    run(f"oob-predict {AS_TRAINED} --out p.csv --keep id --probabilities")
    written, shares = pd.read_csv("p.csv"), inspection.oob_predictions(model, X, y, groups=groups)
    is_scored = ~np.isnan(shares[:, 0])
    assert 0 < is_scored.sum() < 300
    assert_array_equal(written["id"], np.arange(300) + 1000)
    assert_allclose(written.iloc[:, 2:], shares)
    assert_array_equal(written["prediction"].notna(), is_scored)
    assert_array_equal(written["prediction"][is_scored], model.classes_[shares[is_scored].argmax(axis=1)])


def test_shap(run, trained, monkeypatch):
    model, X, *_ = trained
    monkeypatch.setattr(results, "BATCH_CELLS", 2000)
    wanted = inspection.shap_values(model, X)
    run("shap model t.parquet --out s.parquet --keep id --device cpu")
    written = pd.read_parquet("s.parquet")
    assert list(written)[:6] == [
        "id",
        "shap_low_=1+1",
        "shap_low_few",
        "shap_low_constant",
        "base_value_low",
        "shap_mid_=1+1",
    ]
    assert_array_equal(written.iloc[:, 1:], wanted.reshape(300, -1))
    run("shap model t.parquet --out s.csv --only top --device cpu")
    assert list(pd.read_csv("s.csv")) == ["shap_=1+1", "shap_few", "shap_constant", "base_value"]
    assert_allclose(pd.read_csv("s.csv"), wanted[:, 2])
    assert "'low', 'mid', 'top'" in run("shap model t.parquet --out s.csv --only high", 2).err


def test_results_that_would_share_a_name_are_refused(run):
    table = pd.DataFrame({"b_c": [1.0, 2, 3, 4], "c": ["u", "v"] * 2, "y": ["a", "a_b"] * 2})
    table.to_parquet("t.parquet")
    run(f"train t.parquet --target y --out model {QUICK}")
    assert "'shap_a_b_c'" in run("shap model t.parquet --out s.csv", 2).err
