"""A table in files, however it is cut, is the table in memory; and it is never held whole."""

import datetime
import pickle
import traceback
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import csv, parquet

from gpuforest import Files, RandomForestClassifier, RandomForestRegressor
from gpuforest.data import labels
from gpuforest.io import readers
from gpuforest.io.dataset import open_dataset
from gpuforest.io.inputs import open_inputs
from tests.support.object_store import SECRET
from tests.support.tables import encode, learn_schema

N_ROWS = 240
CUTS = [0, 1, 1, 20, 30, 50, 90, 100, 130, 170, 200, 239, 240]  # more than ten parts, one of them empty


@pytest.fixture(autouse=True)
def _small_batches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(readers, "BATCH_CELLS", 100)
    monkeypatch.setattr(readers, "SEGMENT_BYTES", 3000)
    monkeypatch.setattr(readers, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(labels, "_ROWS_AT_ONCE", 50)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=N_ROWS), np.arange(N_ROWS)
    return pa.table(
        {
            "x": pa.array(x, mask=rows % 17 == 0),
            "count": np.where(rows < 150, rows % 5, 2**24 + rows),
            "town": pa.array(np.sort(rng.choice(list("abcdefg"), N_ROWS)), mask=rows < 40),
            "id": 2**60 + rows,
            "day": pa.array(rng.integers(0, 99, N_ROWS).astype("M8[D]"), mask=rows > 180),
            "nothing": pa.nulls(N_ROWS, pa.float64()),
            "label": np.where(x + rng.normal(size=N_ROWS) > 0, "yes", "no"),
        }
    )


def save(table, name, **settings):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(table)
    csv.write_csv(table, name) if name.endswith(".csv") else parquet.write_table(table, name, **settings)
    return name


def save_parts(table, suffix):
    return [
        save(table[start:stop], f"parts/part.{index}.{suffix}")
        for index, (start, stop) in enumerate(pairwise(CUTS))
    ]


def forest(kind=RandomForestClassifier, **parameters):
    return kind(3, random_state=0, device="cpu", **parameters)


def whole(table):
    return table.block(0, table.n_rows)


LAYOUTS = {
    "file": lambda table: save(table, "t.parquet", row_group_size=35),
    "no statistics": lambda table: Path(save(table, "t.parquet", write_statistics=False)),
    "folder": lambda table: (save_parts(table, "parquet") and Path("parts/_SUCCESS").touch()) or "parts",
    "glob": lambda table: save_parts(table, "pq") and save_parts(table, "csv") and "**/part.*.pq",
    "list": lambda table: [save(table[:99], "z.parquet"), Path(save(table[99:], "a.parquet"))],
    "no suffix": lambda table: Files(save(table, "000000_0"), format="parquet"),
    "csv": lambda table: save(table, "t.csv"),
    "csv folder": lambda table: (save_parts(table, "csv") and Path("parts/part.99.csv").touch()) or "parts/",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_give_the_forest_and_predictions_of_the_table_in_memory(table, layout):
    expected = forest(oob_score=False).fit(table.drop_columns("label"), table["label"])
    X = LAYOUTS[layout](table)
    model = forest().fit(X, "label")
    assert model.schema_ == expected.schema_
    assert (model.fingerprint(), model._state.digest) == (expected.fingerprint(), expected._state.digest)
    assert (model.target_name_, model.classes_.tolist()) == ("label", ["no", "yes"])
    assert_array_equal(model.predict_proba(X), expected.predict_proba(table))


@pytest.mark.parametrize("layout", ["file", "folder", "csv"])
def test_blocks_in_any_order(table, layout):
    expected = whole(learn_schema(table)[1])
    found = pickle.loads(pickle.dumps(learn_schema(LAYOUTS[layout](table))[1]))
    for start, stop in [(0, 7), (7, 100), (95, 96), (3, 4), (200, 240), (130, 170), (171, 999), (0, 240)]:
        assert_array_equal(found.block(start, stop), expected[start:stop])


def test_a_block_widens_when_a_later_batch_needs_it():
    values = np.arange(100) + 2**24 - 90
    assert_array_equal(whole(learn_schema(save({"c": values}, "t.parquet"))[1])[:, 0], values)


def test_segments_can_be_read_alone(table):
    segments = pickle.loads(pickle.dumps(open_dataset(LAYOUTS["file"](table)).segments()))
    assert len(segments) > 2
    for segment in segments[::-1]:
        ids = [cell for batch in segment() for cell in batch["id"].to_pylist()]
        assert ids == table["id"].slice(segment.first_row, segment.n_rows).to_pylist()


@pytest.fixture
def reads(monkeypatch):
    """The columns and the rows of each batch that is decoded."""
    seen, original = [], readers.TableFile.batches

    def batches(*arguments):
        for batch in original(*arguments):
            seen.append((tuple(batch.column_names), len(batch)))
            yield batch

    monkeypatch.setattr(readers.TableFile, "batches", batches)
    return seen


def test_plain_numbers_need_no_pass_and_reading_runs_little_ahead(table, reads):
    _, found = learn_schema(Files(LAYOUTS["file"](table), columns=["x", "count", "town"]))
    assert {names for names, _ in reads} == {("town",)}
    reads.clear()
    for start in range(0, N_ROWS, 10):
        found.block(start, start + 10)
        assert sum(n_rows for _, n_rows in reads) <= start + 10 + 3 * 12
    assert sum(n_rows for _, n_rows in reads) == N_ROWS


def test_folders_named_after_keys_are_columns():
    for folder, x in [("year=2023/site=007", 1), ("year=2023/site=a%2Fb", 2), ("year=999/site=", 3)]:
        save({"x": [x, x]}, f"run=1/{folder}/part.parquet")
    expected = {"x": [3, 3, 1, 1, 2, 2], "year": [999] * 2 + [2023] * 4}
    expected["site"] = [None, None, "007", "007", "a/b", "a/b"]
    for X in ("run=1", "run=1/*/*/*.parquet", ["run=1/year=999", "run=1/year=2023"]):
        assert open_dataset(X).read().to_pydict() == expected
    schema, table = learn_schema("run=1")
    assert_array_equal(whole(encode(schema, "run=1/year=2023/site=007")), whole(table)[2:4])


def test_parts_whose_schemas_differ():
    day = datetime.date(2024, 3, 1)
    noon = datetime.datetime(2024, 3, 1, 12)
    save({"n": pa.array([1], pa.int8()), "t": ["b"], "d": [day], "late": pa.nulls(1, pa.float64())}, "p/0.pq")
    save({"late": ["x"], "D ": [noon], "t": pa.array(["a"]).dictionary_encode(), "n": [0.5]}, "p/1.pq")
    save({"n": [True], "t": [None], "d": [None], "late": pa.array(["y"], pa.large_string())}, "p/2.pq")
    days = [noon.replace(hour=0), noon, None]
    clean = pa.table({"n": [1, 0.5, 1], "t": ["b", "a", None], "d": days, "late": [None, "x", "y"]})
    (schema, table), (expected, expected_table) = learn_schema("p"), learn_schema(clean)
    assert schema == expected
    assert_array_equal(whole(table), whole(expected_table))


@pytest.mark.parametrize("suffix", ["pq", "csv"])
def test_a_column_that_a_part_lacks(suffix):
    save({"a": [1]}, f"p/0.{suffix}")
    save({"a": [2], "b": ["x"]}, f"p/1.{suffix}")
    with pytest.raises(ValueError, match=r"0\.\w+ has no column 'b', unlike .*1\..*absent_as_missing=True"):
        learn_schema("p")
    assert whole(learn_schema(Files("p", absent_as_missing=True))[1]).tolist() == [[1, 0], [2, 1]]
    assert whole(learn_schema(Files("p", drop="b"))[1]).tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("files", "X", "error", "message"),
    [
        ({"0.pq": [1], "1.pq": ["1"]}, "p", ValueError, r"'c' holds numbers in .*0.pq but text in .*1.pq"),
        ({"0.pq": [2**60 + 1], "1.pq": [0.5]}, "p", ValueError, r"'c' is int64 in .*0.pq.* cannot hold"),
        ({"0.csv": [1, 2], "1.csv": ["3", "x"]}, "p", ValueError, r"'x' in data row 2 of .*1.csv"),
        ({"0.pq": [1], "1.csv": [1]}, "p", ValueError, "must have one format"),
        ({"0.pq": [1], "_delta_log/0.pq": [1]}, "p", ValueError, "Delta Lake"),
        ({"0.pq": []}, "p", ValueError, "p has no rows"),
        ({"0.pq": [1]}, "p/*.csv", FileNotFoundError, "no file matches"),
        ({"_0.pq": [1]}, "p", FileNotFoundError, "it is empty"),
        ({}, "p.csv", FileNotFoundError, "no such file"),
    ],
)
def test_tables_that_cannot_be_read(files, X, error, message):
    for name, cells in files.items():
        save({"c": cells}, f"p/{name}")
    with pytest.raises(error, match=message):
        whole(learn_schema(X)[1])


def test_a_damaged_or_changed_file_is_named(table):
    _, found = learn_schema(save(table, "t.parquet"))
    Path("t.parquet").write_bytes(Path("t.parquet").read_bytes()[:-9])
    with pytest.raises(OSError, match=r"t\.parquet changed"):
        whole(found)
    with pytest.raises(ValueError, match=r"Cannot read t\.parquet"):
        learn_schema("t.parquet")


@pytest.mark.parametrize("holder", ["file", "csv", "arrow", "pandas", "polars", "records"])
def test_vectors_by_name(holder):
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=90), "w": np.r_[np.ones(60), rng.random(30)], "b": rng.integers(0, 3, 90)}
    columns |= {"g": np.arange(90).astype(str).astype(object) + "g", "x": rng.normal(size=90)}
    X = pa.table(columns)
    if holder in ("pandas", "polars"):
        X = pytest.importorskip(holder).DataFrame({name: list(cells) for name, cells in columns.items()})
    elif holder == "records":
        X = np.rec.fromarrays(columns.values(), names=list(columns))
    elif holder != "arrow":
        X = LAYOUTS[holder](X)
    features, vectors = open_inputs(X, {"y": ["b", "a"], "sample_weight": "w", "groups": "g", "other": 2.0})
    assert_array_equal(whole(learn_schema(features)[1]), columns["x"][:, None])
    assert vectors["y"] == pa.table({"b": columns["b"], "a": columns["a"]})
    assert_array_equal(labels.encode_weights(vectors["sample_weight"], 90), columns["w"])
    assert vectors["groups"].values.to_pylist() == columns["g"].tolist()
    assert vectors["other"] == 2.0
    with pytest.raises(ValueError, match="no column 'z', which y names"):
        open_inputs(X, {"y": "z"})


def test_labels_that_spell_column_names_are_labels():
    assert open_inputs(pa.table({"a": [1, 2], "b": [3, 4], "c": [5, 6]}), {"y": ["a", "b"]})[1] == {
        "y": ["a", "b"]
    }


@pytest.mark.parametrize("dtype", [np.int64, np.float32, object])
def test_labels_take_a_byte_each_and_keep_their_type(dtype):
    y = np.repeat([30, 4, 100, 4], 60).astype(str if dtype is object else dtype)
    _, vectors = open_inputs(save({"x": np.zeros(N_ROWS), "y": y}, "t.pq"), {"y": "y"})
    assert vectors["y"].values.type.index_type == pa.int8()
    classes, numbers = labels.encode_classes(vectors["y"], N_ROWS)
    assert classes.dtype == dtype
    assert classes.tolist() == sorted(set(y.tolist()))
    assert classes[numbers].tolist() == y.tolist()


def test_fractions_in_a_file_are_no_classes():
    with pytest.raises(ValueError, match="Unknown label type: continuous"):
        forest().fit(save({"x": np.zeros(N_ROWS), "y": np.r_[np.ones(N_ROWS - 1), 0.5]}, "t.pq"), "y")


def test_blank_rows_are_left_out_of_features_and_targets(table):
    blank = table.take(pa.nulls(20, pa.int64()))
    save_parts(pa.concat_tables([blank[:2], table[:70], blank, table[70:200]]), "csv")
    expected = forest(RandomForestRegressor).fit(table[:200], "count")
    assert forest(RandomForestRegressor).fit("parts", "count").fingerprint() == expected.fingerprint()
    with pytest.raises(
        ValueError, match=r"'x' is missing in 12 of 222 rows, first in data row 2 of .*part.2"
    ):
        forest(RandomForestRegressor).fit("parts", "x")


def test_an_object_store(table, bucket):
    for name in [*save_parts(table, "parquet")[:4], save(table[CUTS[4] :], "parts/part.10.parquet")]:
        bucket.put(name, Path(name).read_bytes())
    bucket.put("t.csv", Path(save(table, "t.csv")).read_bytes())
    expected = forest().fit(table, "label")
    for url in (bucket.url("parts"), f"s3://{bucket.name}/parts/*.parquet", bucket.url("t.csv")):
        assert forest().fit(url, "label").fingerprint() == expected.fingerprint()

    bucket.put("bad.parquet", b"PAR1")
    for key in ("none.csv", "none/*.csv", "bad.parquet", "t.csv"):
        with pytest.raises((ValueError, FileNotFoundError), match=r"s3://\*\*\*@") as caught:
            forest().fit(Files(bucket.url(key)), "no such label")
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert SECRET not in repr(Files(bucket.url("t.csv"), drop=["a"]))
