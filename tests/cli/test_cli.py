"""The command line gives what the Python interface gives, and refuses bad input in one line."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import csv, parquet

import gpuforest
from gpuforest.cli import COMMANDS, main, results
from gpuforest.cli.targets import infer_task
from gpuforest.data.generated import mixed_table
from tests.support.commands import QUICK


def test_parquet_csv_and_python_give_one_forest(run, table):
    model = gpuforest.RandomForestClassifier(3, random_state=1, device="cpu")
    model.fit(table.drop_columns("target"), table["target"])
    for name in ("t.parquet", "t.csv"):
        printed = run(f"train {name} --target target --out model {QUICK}")
        assert "classification, inferred" in printed.out
        assert model.fingerprint() in printed.out
        loaded = gpuforest.load("model")
        assert (loaded.fingerprint(), loaded.target_name_) == (model.fingerprint(), "target")


@pytest.mark.parametrize(("out", "read"), [("p.csv", csv.read_csv), ("p.parquet", parquet.read_table)])
def test_predictions_are_written_in_row_order(run, table, monkeypatch, out, read):
    run(f"train t.parquet --target target --out model {QUICK}")
    model = gpuforest.load("model", device="cpu")
    csv.write_csv(table.select(table.column_names[::-1]), "reordered.csv")
    monkeypatch.setattr(results, "BATCH_CELLS", 1000)
    run(f"predict model reordered.csv --out {out} --probabilities --device cpu")
    written = read(out)
    assert written.column_names == ["prediction", *(f"probability_{label}" for label in model.classes_)]
    assert written["prediction"].to_pylist() == model.predict(table).tolist()
    assert_array_equal(np.column_stack(written.columns[1:]), model.predict_proba(table))


def test_regression_from_file_to_file(run, table):
    assert "regression, inferred" in run(f"train t.csv --target age --out model {QUICK}").out
    run("predict model t.parquet --out p.csv --device cpu")
    assert_array_equal(
        csv.read_csv("p.csv")["prediction"], gpuforest.load("model", device="cpu").predict(table)
    )
    assert "needs a classifier" in run("predict model t.csv --out p.csv --probabilities", code=2).err


def test_options_reach_the_estimator(run, table):
    options = (
        "--max-features 0.5 --max-depth 4 --max-samples none --no-fast --oob-score --voting hard "
        "--class-weight {True:2.5} --categorical-features visits --ignore store,noise"
    )
    printed = run(f"train {options} t.csv --target is_member --out model {QUICK}")
    model = gpuforest.load("model")
    expected = {"max_features": 0.5, "max_depth": 4, "fast": False, "voting": "hard"}
    assert model.get_params().items() >= (expected | {"class_weight": {True: 2.5}}).items()
    assert f"accuracy {model.oob_score_:.4f}" in printed.out
    categorical = model.feature_names_in_[model.schema_.is_categorical].tolist()
    assert categorical == ["visits", "channel", "device", "region", "sector", "product", "target"]
    assert "noise" not in model.feature_names_in_


def test_codes_and_labels_keep_their_spelling(run):
    Path("t.csv").write_text(",code,y\n" + "0,007,01\n1,7,1\n2,x7,02\n" * 5 + ",,\n")
    Path("new.csv").write_text("code\n7\n007\n")
    assert "Left out" in run(f"train t.csv --target y --text code --out model --no-bootstrap {QUICK}").out
    run("predict model new.csv --out p.csv --device cpu")
    assert Path("p.csv").read_text().split() == ['"prediction"', '"1"', '"01"']


def test_fractions_are_classes_on_request(run):
    Path("t.csv").write_text("x,y\n1,0.5\n2,1.5\n")
    run(f"train t.csv --target y --task classification --out model --no-bootstrap {QUICK}")
    assert gpuforest.load("model").classes_.tolist() == [0.5, 1.5]


def test_a_model_without_column_names_takes_columns_in_order(run):
    gpuforest.DecisionTreeClassifier(device="cpu").fit([[0, 5], [1, 5]], [3, 4]).save("model")
    Path("new.csv").write_text("a,b\n1,5\n0,5\n")
    assert "in order" in run("predict model new.csv --out p.csv --device cpu").err
    assert csv.read_csv("p.csv")["prediction"].to_pylist() == [4, 3]


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["a", "b"], "classification"),
        ([True, False], "classification"),
        ([0.0, 1.0], "classification"),
        (list(range(20)) * 2, "classification"),
        (list(range(21)) * 50, "regression"),
        ([100, 250, 990, 400], "regression"),
        ([0.5, 1] * 50, "regression"),
    ],
)
def test_task_inference(labels, task):
    assert infer_task(pa.chunked_array([labels]), "y")[0] == task


GOOD = "x,y\n1,a\n2,b\n"
TRAIN = "train t.csv --target y --out model"


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (GOOD, "", "required: COMMAND"),
        (GOOD, "train t.csv --out model", "required: --target"),
        (GOOD, f"{TRAIN} --trees 3", "unrecognized arguments: --trees"),
        (GOOD, f"{TRAIN} --n-estimators many", "'n_estimators' .* Got 'many'"),
        (GOOD, f"{TRAIN} --device tpu", "tpu"),
        (GOOD, f"{TRAIN} --device cuda:99", "(?i)cuda"),
        (GOOD, f"{TRAIN} --encoding klingon", "not a known text encoding"),
        (GOOD, f"{TRAIN} --task regression", "must hold numbers"),
        (GOOD, f"{TRAIN} --task regression --voting hard", "--voting does not apply to regression"),
        (GOOD, f"{TRAIN} --ignore z", "no column 'z', which --ignore lists"),
        (GOOD, f"{TRAIN} --ignore x", "no feature columns"),
        (GOOD, "train none.csv --target y --out model", "none.csv: no such file"),
        (GOOD, "train t.csv --target y --out t.csv", "would overwrite the input"),
        ("", "train t.csv --target y --out none/model", "Cannot write none.model"),
        (GOOD, "train t.csv --target y --out .", "not a regular file"),
        ("", TRAIN, "Empty CSV file"),
        ("x,y\n", TRAIN, "has no rows"),
        ("x;y\n1;a\n", TRAIN, "no column 'y'.*'x;y'.*--delimiter"),
        ("x,y\n1,a\n2,b,3\n", TRAIN, "Expected 2 columns, got 3"),
        ('x,y\n1,"a\n2,b\n', TRAIN, "never closed, in data row 1"),
        ("x,y\n1,caf\xe9\n", TRAIN, "invalid UTF8.*--encoding"),
        ("x,x,y\n1,2,a\n", TRAIN, "repeated: 'x'"),
        ("x,y\n1,a\n2,\n", TRAIN, "'y' is missing in 1 of 2 rows, first in data row 2"),
        ("x,y\n1,a\n2,NA\n", TRAIN, "'y' holds 'NA'.*--text 'y'"),
        ("x,y\n1,a\n2,b\nfew,b\n", TRAIN, "'x' looks like numbers, but holds 'few'"),
        ("x,y\n1,0.5\n2,inf\n", TRAIN, "y contains infinity"),
        ("x,y\n1,2024-01-01\n", TRAIN, "holds dates.*--task classification"),
        (GOOD, "predict t.csv t.csv --out p.csv", "t.csv"),
        (GOOD, "predict model t.csv --out ./t.csv", "would overwrite the input"),
        (GOOD, "predict model t.csv --out p.xlsx", "must end in .csv or .parquet"),
        (GOOD, "demo --rows 0", "must be at least 10"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(run, content, line, message):
    Path("t.csv").write_bytes(content.encode("latin-1"))
    (error,) = (
        text for text in run(line, code=2).err.splitlines() if not re.search(r"warning: |^\S+Z ", text)
    )
    assert re.match("gpuforest: error: ", error)
    assert re.search(message, error)
    assert {path.name: path.read_text("latin-1") for path in Path().iterdir()} == {"t.csv": content}


def test_progress_bars_are_shown_only_on_a_terminal(run, table, monkeypatch):
    pytest.importorskip("tqdm")
    lines = [
        f"train t.csv --target target --out model {QUICK}",
        "predict model t.parquet --out p.csv --device cpu",
    ]
    logged = "".join(run(line).err for line in lines)
    assert re.fullmatch(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ [^\r\n\x1b]+\n)+", logged)
    assert "Growing: 3 of 3 trees" in logged
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert all("100%" in run(line).err for line in lines)


def test_demo(run):
    printed = run("demo --rows 2000 --n-estimators 30 --device cpu").out
    assert re.search(r"Device: +cpu\n", printed)
    assert re.search(r"Throughput: +[1-9][\d,]+ rows x trees a second \(compilation", printed)
    assert re.search(r"FAST: +skipped [1-9]", printed)
    commonest_share = max(mixed_table(2000)["target"].value_counts().field("counts").to_pylist()) / 2000
    assert float(re.search(r"accuracy (\S+)", printed)[1]) > commonest_share + 0.1


def test_train_help_lists_the_estimators_parameters(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    listed = set(re.findall(r"--([a-z-]+)", capsys.readouterr().out))
    parameters = gpuforest.RandomForestClassifier().get_params().keys() - {"verbose", "warm_start"}
    assert {name.replace("_", "-") for name in parameters} <= listed


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"gpuforest {gpuforest.__version__}\n"


def test_a_command_imports_no_other_command():
    code = "import sys, gpuforest.cli as cli; cli.main(['shap']); print(*sys.modules)"
    root = Path(gpuforest.__file__).parents[1]
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root).split()
    assert [name for name in COMMANDS if f"gpuforest.cli.{name.replace('-', '_')}" in modules] == ["shap"]


@pytest.mark.parametrize(
    ("arguments", "code"), [(["--help"], 0), (["--version"], 0), (["predict", "--help"], 0), (["train"], 2)]
)
def test_help_and_usage_errors_import_nothing_slow(arguments, code):
    command = [sys.executable, "-X", "importtime", "-m", "gpuforest", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(gpuforest.__file__).parents[1])
    assert result.returncode == code
    assert "gpuforest.cli" in result.stderr
    assert not re.search(r"\| +(numpy|pyarrow|sklearn|numba)\n", result.stderr)
