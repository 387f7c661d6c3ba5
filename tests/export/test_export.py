"""Exports, run by the real Treelite and ONNX Runtime."""

import datetime
import decimal
import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import treelite
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import gpuforest
from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.cli import main
from gpuforest.export import Encoder, onnx_ensemble, to_onnx, to_treelite, treelite_checkpoint
from gpuforest_kernels import layout
from tests.support.tables_to_show import chain, with_nodes

SETTINGS = {"random_state": 0, "device": "cpu"}


def session_of(exported):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def run_onnx(model, X, **options):
    session = session_of(to_onnx(model, **options))
    return session.run(None, {"X": Encoder(session).encode(X)})[-1]


def run_treelite(model, X, **options):
    exported = treelite.Model.deserialize_bytes(to_treelite(model, **options).serialize_bytes())
    return treelite.gtil.predict(exported, Encoder(exported).encode(X), nthread=1).reshape(len(X), -1)


both_formats = pytest.mark.parametrize("run", [run_onnx, run_treelite])


def ours(model, X):
    return getattr(model, "predict_proba", model.predict)(X).reshape(len(X), -1)


def awkward_table(n_rows=1500, seed=0):
    """A column for each kind of split, and a signal that needs them all."""
    rng = np.random.default_rng(seed)
    few, some, many = (rng.integers(n, size=n_rows) for n in (6, 90, 1200))
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows).round(1),
            "close": 1 + rng.integers(20, size=n_rows) * 2.0**-40,
            "extreme": rng.choice([-np.inf, -1e300, 0, 1e300, np.inf, np.nan], n_rows),
            "few": [f"f{code}" for code in few],
            "some": [f"s{code:02}" for code in some],
            "many": [f"m{code:04}" for code in many],
            "id": 2**60 + rng.integers(50, size=n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n_rows), "D"),
        }
    )
    signal = X.x + 2 * (few % 2) + some % 2 + (X.close > 1 + 2.0**-37) + 2 * X.extreme.isna() + X.id % 2
    for name in ("x", "few", "some", "day"):
        X[name] = X[name].mask(rng.random(n_rows) < 0.1)
    return X, (signal + rng.normal(size=n_rows)).to_numpy()


def hard_rows(model):
    """New rows with unseen levels, values newly missing, and values on and beside the model's thresholds."""
    X, rng = awkward_table(3000, seed=1)[0], np.random.default_rng(2)
    trees = [tree.tree_ for tree in getattr(model, "estimators_", [model])]
    for column, name in enumerate(["x", "close", "extreme"]):
        cuts = np.concatenate([[0.0], *(tree.threshold[tree.feature == column] for tree in trees)])
        values = np.concatenate([cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf), [np.nan]])
        X[name] = X[name].mask(rng.random(len(X)) < 0.5, rng.choice(values, len(X)))
    for name in ("few", "some", "many"):
        X[name] = X[name].mask(rng.random(len(X)) < 0.1, "unseen").mask(rng.random(len(X)) < 0.1)
    return X


def classes_of(signal, n):
    return np.array(list("abc"))[np.digitize(signal, np.quantile(signal, np.arange(1, n) / n))]


@pytest.fixture(scope="module")
def forest():
    X, signal = awkward_table()
    return RandomForestClassifier(6, level_penalty=0, **SETTINGS).fit(X, classes_of(signal, 3))


def test_the_test_forest_has_every_kind_of_split(forest):
    splits = forest.forest_.nodes[forest.forest_.nodes[:, layout.LINK] < layout.LEAF]
    assert set(splits[:, layout.TEST] >> layout.KIND_SHIFT) == set(range(5))
    assert any(np.isposinf(tree.tree_.threshold).any() for tree in forest.estimators_)


@both_formats
def test_every_kind_of_split(run, forest):
    X = hard_rows(forest)
    np.testing.assert_array_equal(run(forest, X), forest.predict_proba(X))


@both_formats
@pytest.mark.parametrize("n_classes", [1, 2, 3])
@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_mixed_leaves(run, n_classes, voting):
    X, signal = awkward_table()
    model = RandomForestClassifier(4, min_samples_leaf=2, voting=voting, **SETTINGS)
    model.fit(X, classes_of(signal, n_classes))
    X = hard_rows(model)
    shares = run(model, X)
    np.testing.assert_allclose(shares, model.predict_proba(X), rtol=0, atol=1e-12)
    np.testing.assert_array_equal(model.classes_[shares.argmax(axis=1)], model.predict(X))


@both_formats
@pytest.mark.parametrize("kind", ["mean", "outputs", "poisson"])
def test_regression(run, kind):
    X, y = awkward_table()
    model = RandomForestRegressor(
        4, criterion="poisson" if kind == "poisson" else "squared_error", **SETTINGS
    )
    if kind == "poisson":
        model.fit(X, np.floor(abs(y)), exposure=np.linspace(0.5, 2, len(y)))
    else:
        model.fit(X, np.column_stack([y, 1e6 * X.close, -(y**2)]) if kind == "outputs" else y)
    X = hard_rows(model)
    np.testing.assert_allclose(run(model, X), ours(model, X), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    "kind", ["linear", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("logistic", "survival"))]
)
def test_model_forests_go_to_onnx_and_not_to_treelite(kind):
    X, y = awkward_table(400)
    y = {
        "linear": y,
        "logistic": classes_of(y, 2),
        "survival": np.column_stack([np.exp(-y / 4), X.id % 5 > 0]),
    }[kind]
    model = gpuforest.ModelForest(kind, ["x", "id"], n_estimators=3, **SETTINGS).fit(X, y)
    X = hard_rows(model)
    X.loc[:9, "x"] = [np.inf, -np.inf] * 5
    np.testing.assert_allclose(run_onnx(model, X), ours(model, X), rtol=1e-9, atol=1e-11)
    with pytest.raises(ValueError, match="Treelite cannot hold a ModelForest"):
        to_treelite(model)


@both_formats
def test_positives_at_alternating_levels(run):
    codes = np.arange(4000) % 200
    X = pd.DataFrame({"level": [f"{code:03}" for code in codes]})
    model = DecisionTreeClassifier(**SETTINGS).fit(X, codes % 2)
    np.testing.assert_array_equal(run(model, X)[:, 1], codes % 2)


@both_formats
def test_successive_splits_of_one_column_keep_their_sides_for_missing_values(run):
    """The subtrees for levels a and b differ in nothing else, so a runtime is tempted to merge them."""
    X = pd.DataFrame({"level": list("aaabbbcccccc"), "x": [0, 0, 1, 0, 1, 1, 0, 0, 0, 1, 1, 1.0]})
    model = DecisionTreeRegressor(**SETTINGS).fit(X, [0, 0, 1, 0, 1, 1, 9, 9, 9, 9, 9, 9])
    levels, numbers = layout.LEVEL_MASK << layout.KIND_SHIFT, (1, np.float32(0.5).view(np.uint32))
    zero, one, nine = ([layout.LEAF + 1, *np.float64([value]).view(np.uint32)[::-1]] for value in (0, 1, 9))
    nodes = [[1, levels, 0b010], [3, layout.MISSING_LEFT | 1, numbers[1]], [5, levels, 0b100], zero, one]
    nodes += [[7, *numbers], nine, zero, one]
    with_nodes(model, nodes)
    X = pd.DataFrame({"level": list("abc"), "x": np.nan})
    assert model.predict(X).tolist() == run(model, X).ravel().tolist() == [0, 1, 9]


@both_formats
def test_a_lone_leaf_and_a_very_deep_tree(run):
    deep, X = chain(3000)
    for model in (deep, DecisionTreeRegressor(**SETTINGS).fit(X, np.full(len(X), 2.5))):
        np.testing.assert_array_equal(run(model, X), ours(model, X))


@both_formats
def test_float32_predicts_as_we_do_on_float32_rows(run):
    X, y = awkward_table()
    model = RandomForestRegressor(4, **SETTINGS).fit(X.drop(columns=["id", "day"]), y)
    with np.errstate(over="ignore"):
        X = hard_rows(model).astype(dict.fromkeys(["x", "close", "extreme"], np.float32))
    predicted = run(model, X, dtype="float32")
    assert predicted.dtype == np.float32
    np.testing.assert_allclose(predicted, ours(model, X), atol=1e-5)


def test_nan_is_a_missing_level_too(forest):
    X, session, exported = hard_rows(forest), session_of(to_onnx(forest)), to_treelite(forest)
    rows = Encoder(session).encode(X)
    rows[(rows == 0) & forest.is_categorical_] = np.nan
    np.testing.assert_array_equal(session.run(None, {"X": rows})[1], forest.predict_proba(X))
    np.testing.assert_array_equal(treelite.gtil.predict(exported, rows)[:, 0], forest.predict_proba(X))


DAY = datetime.datetime(2024, 2, 29, 1, 2, 3, 4)
LEVELS = {
    "text": ["", 'a"\\\0é', "<script>"],
    "bytes": [b"\xff", b"", b"a"],
    "integers": pa.array([-(2**63), 2**62, 2**62 + 1]),
    "unsigned": pa.array([0, 2**64 - 2, 2**64 - 1], pa.uint64()),
    "floats": [0.1, 1 / 3, float("inf")],
    "narrow": pa.array([0.1, 0.2, 1e-40], pa.float32()),
    "flags": [True, False, True],
    "dates": [DAY.date(), datetime.date(1, 1, 1), datetime.date(9999, 12, 31)],
    "zoned": pa.array(
        [DAY, DAY.replace(microsecond=5), DAY.replace(year=1960)], pa.timestamp("ns", "Asia/Tokyo")
    ),
    "durations": [datetime.timedelta(microseconds=n) for n in (-1, 0, 10**12)],
}


@pytest.mark.parametrize("export", [to_onnx, to_treelite])
def test_levels_of_every_type_travel(export):
    X = pa.table(LEVELS)
    model = DecisionTreeClassifier(categorical_features=list(LEVELS), **SETTINGS).fit(X, [0, 1, 2])
    encoding = json.loads(json.dumps(Encoder(export(model)).encoding, allow_nan=False))
    expected = [[1 + sorted(set(column)).index(cell) for cell in column] for column in X.to_pydict().values()]
    assert Encoder(encoding).encode(X.select(list(LEVELS)[::-1])).T.tolist() == expected


@pytest.mark.parametrize(
    ("labels", "in_onnx"),
    [
        (["no", "é"], None),
        ([-7, 2**60], None),
        ([False, True], None),
        ([1.0, 2.0], None),
        (np.array(["2024-01-01", "2025-01-01"], "M8[D]"), ["2024-01-01", "2025-01-01"]),
        (pd.Categorical([decimal.Decimal("1.5"), decimal.Decimal("2.5")]), ["1.5", "2.5"]),
    ],
)
def test_labels_travel(labels, in_onnx):
    X = pd.DataFrame({"level": ["a", "b"]})
    model = DecisionTreeClassifier(**SETTINGS).fit(X, labels)
    session = session_of(to_onnx(model))
    encoder = Encoder(session)
    assert session.run(["label"], {"X": encoder.encode(X)})[0].tolist() == (in_onnx or labels)
    assert list(map(str, encoder.classes)) == list(map(str, model.classes_))


@pytest.mark.parametrize("export", [to_onnx, to_treelite])
def test_refusals(export, forest, monkeypatch):
    with pytest.raises(NotFittedError):
        export(RandomForestClassifier())
    with pytest.raises(TypeError, match="not a Pipeline"):
        export(make_pipeline(forest))
    with pytest.raises(ValueError, match="float64 or float32, not float16"):
        export(forest, dtype="float16")
    huge = DecisionTreeRegressor(**SETTINGS).fit(pd.DataFrame({"level": ["a", "b"]}), [0, 1e39])
    with pytest.raises(ValueError, match=r"holds 1e\+39.*overflow float32"):
        export(huge, dtype="float32")
    monkeypatch.setattr(onnx_ensemble, "MAX_BYTES", to_onnx(forest).ByteSize() - 1)
    monkeypatch.setattr(treelite_checkpoint, "_MAX_LEAF_BYTES", 1000)
    with pytest.raises(ValueError, match=r"ONNX cannot hold this model|Treelite stores all 3 classes"):
        export(forest)


def test_a_tree_that_would_crash_onnx_runtime_is_refused():
    with pytest.raises(ValueError, match="depth of 5,001"):
        to_onnx(chain(5001)[0])


def test_the_encoder_refuses_what_is_not_our_export(forest):
    with pytest.raises(ValueError, match="no gpuforest encoding"):
        Encoder(onnx.ModelProto())
    with pytest.raises(TypeError, match="not a RandomForestClassifier"):
        Encoder(forest)
    encoder = Encoder(to_onnx(forest))
    with pytest.raises(ValueError, match="Upgrade gpuforest"):
        Encoder(encoder.encoding | {"version": 2})
    with pytest.raises(ValueError, match="now missing:\n- few"):
        encoder.encode(awkward_table(5)[0].drop(columns="few"))


def test_command(forest, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    forest.save("model.arrow")
    X = awkward_table(100)[0]
    assert main(["export", "model.arrow", "--out", "model.onnx"]) == 0
    labels, _ = onnxruntime.InferenceSession("model.onnx").run(None, {"X": Encoder("model.onnx").encode(X)})
    assert labels.tolist() == forest.predict(X).tolist()
    assert main(["export", "model.arrow", "--out", "checkpoint.tl", "--dtype", "float32"]) == 0
    assert treelite.Model.deserialize("checkpoint.tl").input_type == "float32"
    assert Encoder(tmp_path / "checkpoint.tl").encode(X).dtype == np.float32
    assert main(["export", "model.arrow", "--out", "model.bin"]) == 2
    assert "must end in .onnx or .tl" in capsys.readouterr().err
