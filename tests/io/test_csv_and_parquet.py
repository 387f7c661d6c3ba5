"""CSV and Parquet files are read as the table that was saved, or refused with the option that settles it."""

import datetime
import gzip
import pickle
import re

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import csv, parquet

from gpuforest import Files
from gpuforest.data.generated import higgs_shaped, mixed_table
from gpuforest.io import readers
from gpuforest.io.dataset import open_dataset
from gpuforest.io.errors import OptionError
from gpuforest.io.writers import write_tables
from tests.support.tables import encode, learn_schema

MARCH = datetime.datetime(2024, 3, 1)


@pytest.fixture(params=["whole", "in batches"])
def saved(tmp_path, request, monkeypatch):
    """Every answer must be the same when the file is read a row or two at a time."""

    def save(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        dataset = open_dataset(Files(path, **options))
        if request.param == "in batches":
            monkeypatch.setattr(readers, "BLOCK_BYTES", 24 if len(content) < 1000 else 500)
        return dataset

    return save


def one_column(cells):
    return "c,other\n" + "".join(f'"{cell}",0\n' for cell in cells)


def cells_for(schema, dataset):
    return [cell for batch in dataset.for_model(schema).batches() for cell in batch["c"].to_pylist()]


@pytest.mark.filterwarnings("ignore:Column 'country' is text")
def test_csv_gives_the_engine_the_same_numbers_as_parquet(tmp_path):
    table = pa.table(
        {
            "float": [0.1, None, -1e-300, 1 / 3],
            "id": [2**62, 2**62 + 1, None, 2**62 + 2],
            "flag": [True, None, False, True],
            "code": ["007", "7", None, "010"],
            "country": ["NA", "WD ", None, 'a,\n"b"'],
            "day": [MARCH.date(), None, datetime.date(1, 1, 1), MARCH.date()],
            "moment": pa.array([1, None, 2, 10**18], pa.timestamp("ns")),
            "zoned": pa.array([1, None, 2, 10**9], pa.timestamp("s", "UTC")),
            "time": [datetime.time(1, 2, 3), None, datetime.time(0), datetime.time(23)],
            "nothing": pa.array([None] * 4, pa.string()),
        }
    )
    csv.write_csv(table, tmp_path / "t.csv")
    parquet.write_table(table, tmp_path / "t.parquet")
    schema, expected = learn_schema(table)
    for name in ("t.csv", "t.parquet"):
        learnt, trained_on = learn_schema(tmp_path / name)
        assert learnt == schema
        for found in (trained_on, encode(schema, tmp_path / name)):
            assert_array_equal(found.block(0, 4), expected.block(0, 4), strict=True)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("\ufeffn,t\r\n1.5,é\r\n\r\n2,b", {}),
        (" n , t \n 1.5 ,é\n2,b\n", {}),
        ("n, t\n1.5, é\n2, b\n", {}),
        ("n,t\n1.5,é\n \t \n2,b\n", {}),
        ("n;t\n1,5;é\n2;b\n", {"delimiter": ";", "decimal_point": ","}),
        ("n\tt\n1.5\té\n2\tb\n", {"name": "data.tsv"}),
        ("Report\n\nn,t\n1.5,é\n2,b\n", {"skip_rows": 2}),
        ("n,t\n1.5,é\n2,b\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("n,t\n1.5,é\n2,b\n".encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress("n,t\n1.5,é\n2,b\n".encode(), mtime=0), {"name": "data.csv.gz"}),
    ],
)
def test_files_as_people_save_them(saved, content, settings):
    table = saved(content, **settings).read()
    assert table.to_pydict() == {"n": [1.5, 2], "t": ["é", "b"]}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "NA", "#N/A", " ", "null"], {}, [1, None, None, None, None]),
        (["1", "?", " ? ", "-999"], {"missing": ["?", "-999"]}, [1, None, None, None]),
        (["1"] * 500 + ["0.5"], {}, [1] * 500 + [0.5]),
        (["1.200,5", "3"], {"thousands": ".", "decimal_point": ","}, [1200.5, 3]),
        (["1\u00a0200", "3 000"], {"thousands": " "}, [1200, 3000]),
        (["TRUE", "false", "NA"], {}, [True, False, None]),
        (["007", "12"], {"numeric": ["c"]}, [7, 12]),
        (["1", " 2", "NA"], {"text": ["c"]}, ["1", " 2", "NA"]),
        (["01/03/2024", ""], {"date_format": "%d/%m/%Y"}, [MARCH, None]),
        (["a", "b", "3"], {}, ["a", "b", "3"]),
        ([""] * 500 + ["x"], {}, [None] * 500 + ["x"]),
        (["7"] * 500 + ["007"], {}, ["7"] * 500 + ["007"]),
        (["7"] * 100 + ["a", "b"] * 200, {}, ["7"] * 100 + ["a", "b"] * 200),
        (["0", "1"] * 250 + ["true"], {}, [False, True] * 250 + [True]),
        (["1"] * 500 + [str(2**64 - 1)], {}, [1] * 500 + [2**64 - 1]),
        (["-1"] * 500 + [str(2**64 - 1)], {}, [-1] * 500 + [2.0**64]),
        (["nan", str(2**60 + 1)], {}, [None, 2**60 + 1]),
    ],
)
def test_the_meaning_of_cells(saved, cells, options, expected):
    assert saved(one_column(cells), **options).read()["c"].to_pylist() == expected


@pytest.mark.parametrize(
    ("cells", "expected"), [(["10", "9.0"], [10, 9]), (["1.1", "1.10"], None), (["1", "2", "many"], None)]
)
def test_columns_declared_categorical_are_numbers_unless_that_loses_a_level(saved, cells, expected):
    assert saved(one_column(cells)).for_training(["c"]).read()["c"].to_pylist() == (expected or cells)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1"] * 999 + ["oops", "n.a."], {}, "'oops' in data row 1,000.* --missing='oops'.* --text 'c'"),
        (["?"] * 9 + ["1.5", "2.5"], {}, r"'\?' in data row 1\b"),
        (["1", "2,5"], {}, "'2,5' in data row 2.* --decimal-point"),
        (["1,5", "1.234"], {"decimal_point": ","}, "'1.234' in data row 2.* --thousands"),
        (["1,200", "1,5"], {"thousands": ","}, "'1,5' in data row 2"),
        (["2"] * 500 + ["true"], {}, "'true' in data row 501"),
        (["2024-01-01"] * 99 + ["2024-01-01 01:00Z"], {}, "in data row 100.* one ISO 8601 form"),
        (["$5", "$6"], {}, r"'\$5' in data row 1"),
        (["01/02/2024"], {}, "'01/02/2024' in data row 1.* --date-format"),
        (["5 Jan 2024"], {}, "'5 Jan 2024' in data row 1.* --date-format"),
        (["2024-01-01", "2024-01-02", "soon"], {}, "'soon' in data row 3.* --missing"),
    ],
)
def test_numbers_and_dates_never_silently_become_categories(saved, cells, options, message):
    with pytest.raises(OptionError) as caught:
        saved(one_column(cells), **options).read()
    assert re.search(f"Column 'c' .*{message}", caught.value.for_command_line())


@pytest.mark.parametrize(
    ("trained_on", "cells", "expected"),
    [
        (["007", "x"], ["007", "7"], ["007", "7"]),
        ([7, 8], ["007", "8.5", "NA"], [7, 8.5, None]),
        (["NA", "b"], ["NA", "N/A", "new", ""], ["NA", None, "new", None]),
        ([" a", "b", "c", "c "], ["a", " b", "c ", "c"], [" a", "b", "c ", "c"]),
        (["Z\u00fcrich"], ["Zu\u0308rich"], ["Z\u00fcrich"]),
        ([b"a"], ["a"], [b"a"]),
        (["true", "x"], ["true"], ["true"]),
        ([MARCH], ["2024-03-01", "NA"], [MARCH, None]),
    ],
)
def test_prediction_reads_cells_as_the_model_learnt_them(saved, trained_on, cells, expected):
    schema, _ = learn_schema(pa.table({"c": trained_on}))
    assert cells_for(schema, saved(one_column(cells))) == expected


def test_a_word_among_the_numbers_to_predict_from_is_named(saved):
    schema, _ = learn_schema(pa.table({"c": [1]}))
    with pytest.raises(
        ValueError, match="'c' holds 'two' in data row 2, but the model was trained on numbers"
    ):
        cells_for(schema, saved(one_column(["1", "two"])))


def test_an_empty_line_in_a_single_column_is_a_row(saved):
    schema, _ = learn_schema(pa.table({"c": [1]}))
    assert cells_for(schema, saved("c\n1\n\n3\n")) == [1, None, 3]


def test_names_match_despite_case_and_spaces_unless_two_could(saved):
    schema, _ = learn_schema(pa.table({"c": [1], "Top speed": [2]}))
    assert encode(schema, saved("TOP_SPEED , C\n5,6\n")).block(0, 1).tolist() == [[6, 5]]
    assert encode(schema, saved("C,c,top speed\n4,5,6\n")).block(0, 1).tolist() == [[5, 6]]
    with pytest.raises(ValueError, match="no column 'Top speed', which the model needs"):
        encode(schema, saved("c,top speed,TOP SPEED\n4,5,6\n"))


def test_rows_of_empty_cells_get_a_result_unless_they_are_skipped(saved):
    schema, _ = learn_schema(pa.table({"c": [1]}))
    with pytest.warns(UserWarning, match="1 rows with every cell empty.*--skip-blank-rows"):
        assert cells_for(schema, saved("c,id\n1,a\n,\n,b\n")) == [1, None, None]
    assert cells_for(schema, saved("c,id\n1,a\n,\n,b\n", skip_blank_rows=True)) == [1, None]


def test_a_word_for_missing_among_text_is_pointed_out(saved):
    content = one_column(["FR", "DE", "NA"])
    with pytest.warns(UserWarning, match="'c' is text, so 'NA' is one of its values.*--missing='NA'"):
        assert saved(content).read()["c"].to_pylist() == ["FR", "DE", "NA"]
    assert saved(content, missing="NA").read()["c"].to_pylist() == ["FR", "DE", None]


def test_errors_spell_options_for_their_audience_even_after_pickling(saved):
    with pytest.raises(ValueError, match=r"Files\(path, missing=..., text=...\)") as caught:
        saved(one_column(["1", "2", "--drop {it}"])).read()
    error = pickle.loads(pickle.dumps(caught.value))
    message = (
        "Column 'c' looks like numbers, but holds {0!r} in data row 3. "
        "If that marks a missing value, pass {1}. If the column holds categories, pass {2}."
    )
    assert error.for_command_line() == message.format("--drop {it}", "--missing='--drop {it}'", "--text 'c'")
    assert str(error) == (
        message.format("--drop {it}", "missing=['--drop {it}']", "text=['c']")
        + " Options are given as gpuforest.Files(path, missing=..., text=...)."
    )


def test_pandas_categories_and_index_in_parquet(tmp_path):
    pd = pytest.importorskip("pandas")
    pd.DataFrame({"zip": pd.Categorical([30, 4, 30])}, index=[9, 2, 5]).to_parquet(tmp_path / "t.parquet")
    schema, _ = learn_schema(tmp_path / "t.parquet")
    assert schema.names == ("zip",)
    assert schema.levels(0).tolist() == [4, 30]


def test_text_written_to_csv_is_never_a_formula(tmp_path):
    labels = ["=1+1", "@A1", "-2+3", "+", "-1", "a=b"]
    for name in ("t.csv", "t.parquet"):
        write_tables(tmp_path / name, iter([pa.table({"c": labels})]))
    assert csv.read_csv(tmp_path / "t.csv")["c"].to_pylist() == ["'=1+1", "'@A1", "'-2+3", "+", "-1", "a=b"]
    assert parquet.read_table(tmp_path / "t.parquet")["c"].to_pylist() == labels


def test_categories_and_names_written_to_csv_are_never_formulas(tmp_path):
    write_tables(tmp_path / "t.csv", iter([pa.table({"=c": pa.array(["=1", "-1e5"]).dictionary_encode()})]))
    assert (tmp_path / "t.csv").read_text().split() == ['"\'=c"', '"\'=1"', '"-1e5"']


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def parts():
        yield pa.table({"c": [1]})
        raise ValueError("second part")

    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(ValueError, match="second part"):
        write_tables(tmp_path / "t.csv", parts())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_generated_tables_follow_their_seed_and_description():
    table = mixed_table(3000, seed=1)
    assert table == mixed_table(3000, seed=1) != mixed_table(3000, seed=2)
    assert len(table["target"].unique()) == 5
    assert table["income"].null_count > 0 < table["store"].null_count

    X, y = higgs_shaped(20_000)
    assert (X.shape, X.dtype) == ((20_000, 28), np.float32)
    x = X.T
    odds = np.exp(0.4 * sum(x[:8]) + x[8] * x[9] + np.sin(2 * x[10]) + 0.5 * (x[11] ** 2 - 1))
    for rows in (odds < 0.5, odds > 2):
        assert y[rows].mean() == pytest.approx((odds / (1 + odds))[rows].mean(), abs=0.02)
