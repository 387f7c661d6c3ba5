"""Feature tables from every library become the numbers that plain Python says they should."""

import datetime
import json
import pickle
import tracemalloc
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpuforest.data.schema import Schema, learn_schema

NAN = np.nan
WORDS = ["pear", "fig", None, "Zebra", "fig", "", "é", "pear", None, "apple"]


def whole(table):
    return table.block(0, table.n_rows)


def expected_codes(cells, training=None):
    levels = sorted(set(cells if training is None else training) - {None})
    codes = {None: 0} | {level: place + 1 for place, level in enumerate(levels)}
    return [codes.get(cell, len(levels) + 1) for cell in cells]


def library(name):
    return pytest.importorskip(name)


def objects(cells):
    return np.fromiter(cells, dtype=object)[:, None]


def own_dictionaries(cells):
    """Chunks with dictionaries of their own, one of them empty, and one that lists null as a value."""
    parts = [pa.array(part, pa.string()) for part in (cells[:4], [], cells[4:])]
    chunks = [
        part.dictionary_encode(how) for part, how in zip(parts, ["mask", "mask", "encode"], strict=True)
    ]
    return pa.table({"c": pa.chunked_array(chunks)})


def pandas_categories(cells):
    pd = library("pandas")
    categories = ["unused", *sorted(set(cells) - {None}, reverse=True)]
    return pd.DataFrame({"c": pd.Categorical(cells, categories, ordered=True)})


def polars_frame(cells, dtype):
    pl = library("polars")
    enum = pl.Enum([*sorted(set(cells) - {None}, reverse=True), "unused"])
    return pl.DataFrame({"c": pl.Series(cells, dtype=enum if dtype == "Enum" else getattr(pl, dtype))})


TEXT_FORMS = {
    "objects": objects,
    "lists with NaN": lambda cells: [[NAN if cell is None else cell] for cell in cells],
    "StringDType": lambda cells: np.array(cells, np.dtypes.StringDType(na_object=None))[:, None],
    "masked": lambda cells: np.ma.masked_equal([[str(cell)] for cell in cells], "None"),
    "arrow": lambda cells: pa.table({"c": cells}),
    "arrow batch": lambda cells: pa.record_batch({"c": pa.array(cells, pa.large_string())}),
    "arrow view": lambda cells: pa.table({"c": pa.array(cells, pa.string_view())}),
    "arrow slice": lambda cells: pa.table({"c": pa.array(["cut", *cells]).dictionary_encode()}).slice(1),
    "arrow dictionaries": own_dictionaries,
    "pandas objects": lambda cells: library("pandas").DataFrame({"c": cells}, dtype=object),
    "pandas strings": lambda cells: library("pandas").DataFrame({"c": cells}, dtype="string[python]"),
    "pandas arrow": lambda cells: library("pandas").DataFrame({"c": cells}, dtype="string[pyarrow]"),
    "pandas categories": pandas_categories,
    **{
        f"polars {dtype}": lambda cells, dtype=dtype: polars_frame(cells, dtype)
        for dtype in ("String", "Categorical", "Enum", "Object")
    },
}


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_has_the_same_codes_in_every_form(form):
    schema, table = learn_schema(TEXT_FORMS[form](WORDS))
    assert whole(table)[:, 0].tolist() == expected_codes(WORDS)
    assert table.block(3, 7)[:, 0].tolist() == expected_codes(WORDS)[3:7]
    assert schema.levels(0).tolist() == ["", "Zebra", "apple", "fig", "pear", "é"]
    assert table.n_levels.tolist() == [6]

    later = ["fig", "new", None, "FIG", "apple", "fig"]
    reference = learn_schema(objects(WORDS))[0]
    assert schema.encoders == reference.encoders
    assert whole(reference.encode(TEXT_FORMS[form](later)))[:, 0].tolist() == expected_codes(later, WORDS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float_matrix_is_never_copied(dtype):
    X = np.arange(120, dtype=dtype).reshape(20, 6)
    X.flags.writeable = False
    for view in (X, X.T, X[::-2, 1::2]):
        block = learn_schema(view)[1].block(1, 4)
        assert np.shares_memory(block, X)
        assert_array_equal(block, view[1:4])


def test_a_pandas_matrix_is_not_copied_and_is_matched_by_name():
    X = np.arange(12.0).reshape(4, 3)
    frame = library("pandas").DataFrame(X, columns=list("abc"), copy=False)
    schema, table = learn_schema(frame)
    assert np.shares_memory(whole(table), X)
    assert_array_equal(whole(schema.encode(frame[["c", "a", "b"]].copy())), X)


@pytest.mark.parametrize(
    ("values", "block_dtype"),
    [
        (np.array([True, False]), np.float32),
        (np.array([0, 65535], np.uint16), np.float32),
        (np.array([-(2**24), 2**24]), np.float32),
        (np.array([0, 2**24 + 1], np.int32), np.float64),
        (np.array([-(2**24) - 1, 0]), np.float64),
        (np.array([0.1, NAN], np.float16), np.float32),
        (np.array([0.1, NAN], ">f4"), np.float32),
        (np.array([0.1, 1e300]), np.float64),
    ],
)
def test_blocks_are_float32_only_when_that_is_exact(values, block_dtype):
    for X in (values[:, None], np.rec.fromarrays([values])):
        block = whole(learn_schema(X)[1])
        assert block.dtype == block_dtype
        assert_array_equal(block[:, 0], values.astype(np.float64))


@pytest.mark.parametrize(
    "values",
    [
        np.array([2**60, 2**60 + 1, 2**60 + 2]),
        np.array([-(2**63), 0, 1, 2, 2**63 - 1]),
        np.array([-(2**63), 2**62, 2**62 + 1, 2**62 + 2]),
        np.array([0, 2**64 - 3, 2**64 - 2, 2**64 - 1], np.uint64),
        np.array([-(2**53) - 1, -(2**53)]),
        np.datetime64("2024-05-01", "ns") + np.arange(4).astype("m8[ns]"),
        (2**62 + np.arange(4)).astype("m8[ns]"),
    ],
)
def test_values_that_float64_would_merge_stay_apart(values):
    for X in (values[:, None], pa.table({"c": values})):
        schema, table = learn_schema(X)
        numbers = whole(table)[:, 0]
        assert (np.diff(numbers) > 0).all()
        assert whole(schema.encode(X[1:2]))[0, 0] == numbers[1]


def test_an_offset_also_applies_to_floats_and_nulls():
    schema, table = learn_schema(pa.table({"c": [2**60, None, 2**60 + 1]}))
    assert_array_equal(whole(table)[:, 0], [0, NAN, 1])
    assert_array_equal(whole(schema.encode(pa.table({"c": [2.0**60 + 256, NAN]})))[:, 0], [256, NAN])


DAY = datetime.date(1970, 1, 2)


@pytest.mark.parametrize(
    ("column", "number"),
    [
        (pa.array([True, None]), 1),
        (pa.array([-7, None], pa.int8()), -7),
        (pa.array([Decimal("1234.57"), None]), 1234.57),
        (pa.array([Decimal(12), None]), 12),
        (pa.array([DAY, None]), 86400),
        (pa.array([DAY, None], pa.date64()), 86400),
        *[(pa.array([-100, None], pa.timestamp("ms")).cast(pa.timestamp(u)), -1 + 0.9) for u in ("ms", "ns")],
        (pa.array([5, None], pa.timestamp("s", "Asia/Tokyo")), 5),
        (pa.array([datetime.timedelta(minutes=1.5), None]), 90),
        (pa.array([datetime.time(1), None]), 3600),
    ],
)
@pytest.mark.parametrize("holder", ["arrow", "objects", "pandas", "pandas arrow", "polars"])
def test_numbers_and_times_need_no_preprocessing(column, number, holder):
    X = pa.table({"c": column})
    if holder == "objects":
        X = objects(column.to_pylist())
    elif holder == "polars":
        X = library("polars").from_arrow(X)
    elif holder != "arrow":
        arrow_dtype = library("pandas").ArrowDtype
        X = X.to_pandas(types_mapper=arrow_dtype if holder == "pandas arrow" else None)
    schema, table = learn_schema(X)
    assert_array_equal(whole(table)[:, 0], [number, NAN])
    assert not schema.is_categorical[0]


def test_times_as_objects_keep_their_precision():
    pd = library("pandas")
    for cells in (
        [pd.Timestamp(-1), pd.NaT, pd.Timestamp(1001)],
        [pd.Timestamp(-1, tz="Asia/Tokyo"), None, pd.Timestamp(1001, tz="UTC")],
        [pd.Timedelta(-1), None, pd.Timedelta(1001)],
    ):
        assert whole(learn_schema(objects(cells))[1])[[0, 2], 0] == pytest.approx([-1e-9, 1001e-9], rel=1e-6)
    days = objects([np.timedelta64(1, "D"), None, np.timedelta64(2, "s")])
    assert_array_equal(whole(learn_schema(days)[1])[:, 0], [86400, NAN, 2])


def test_types_that_only_pandas_has():
    pd = library("pandas")
    frame = pd.DataFrame(
        {
            "nullable": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "cut": pd.cut([1, NAN, 7], [0, 5, 10]),
            "month": pd.PeriodIndex(["1970-01", None, "1970-02"], freq="M"),
            "sparse": pd.arrays.SparseArray([0.5, NAN, 0]),
            "mixed": [Decimal("0.5"), pd.NA, True],
            "numpy": pd.Series([np.datetime64(DAY), None, np.datetime64(0, "D")], dtype=object),
            "days": pd.Series([DAY, pd.NaT, datetime.datetime(1970, 1, 1, 1)], dtype=object),
        }
    )
    expected = [
        [1, 1, 1, 0, 0.5, 0.5, 86400, 86400],
        [NAN, NAN, 0, *[NAN] * 5],
        [3, 0, 2, 31 * 86400, 0, 1, 0, 3600],
    ]
    assert_array_equal(whole(learn_schema(frame)[1]), expected)


@pytest.mark.parametrize("choice", [["b"], [1], np.array([False, True]), ("b",), np.array(["b"]), {1}])
def test_categorical_features_by_name_index_or_mask(choice):
    schema, table = learn_schema(pa.table({"a": [5, 6, 7], "b": [30, None, 4]}), choice)
    assert schema.is_categorical.tolist() == [False, True]
    assert whole(table).tolist() == [[5, 2], [6, 0], [7, 1]]


@pytest.mark.parametrize(("choice", "expected"), [("auto", [2, 1]), ("from_dtype", [2, 1]), (None, [30, 4])])
def test_categories_of_numbers_follow_the_parameter(choice, expected):
    X = pa.table({"a": pa.array([30, 4]).dictionary_encode()})
    assert whole(learn_schema(X, choice)[1])[:, 0].tolist() == expected


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    ("training", "later", "codes"),
    [
        (np.array([3, -1, 0]), np.array([3.0, 3.5, NAN, -0.0, 1e30]), [3, 4, 0, 2, 4]),
        (np.array([3.0, -0.0, NAN, 0.0]), np.array([0, 3, 9], np.uint8), [1, 2, 3]),
        (np.array([-1, 5]), np.array([2**64 - 1, 5], np.uint64), [3, 2]),
        (np.array([2**60, 2**60 + 1]), np.array([2**60 + 1, 2**60 + 2]), [2, 3]),
        (np.array([0.1, 0.2], np.float32), np.array([0.2, 0.1, 0.3]), [2, 1, 3]),
        (np.array([0.1, 0.2]), np.array([0.2, 0.1], np.float32), [2, 1]),
        (np.array([np.inf, 1, -np.inf]), np.array([-np.inf, np.inf, 2]), [1, 3, 4]),
        (np.array([-(2**63), 0]), np.array([-np.inf, np.inf, 0]), [3, 3, 2]),
        (np.array([True, False]), np.array([1, 0, 2]), [2, 1, 3]),
        (np.array([0, 1], "M8[D]"), np.array([86_400_000, 86_400_001, "NaT"], "M8[ms]"), [2, 3, 0]),
    ],
)
def test_numeric_levels_match_by_value_across_types(training, later, codes):
    for fitted_on in (training[:, None], pa.table({"c": training})):
        schema, _ = learn_schema(fitted_on, [0])
        for X in (
            later[:, None],
            pa.table({"c": later}),
            pa.table({"c": pa.array(later).dictionary_encode()}),
        ):
            assert whole(schema.encode(X))[:, 0].tolist() == codes


def test_encoding_leaves_the_input_unchanged():
    X = np.array([[10.0, 1.5], [NAN, 2.5], [-3.0, NAN]])
    before = X.copy()
    assert_array_equal(whole(learn_schema(X, [0])[1]), [[2, 1.5], [0, 2.5], [1, NAN]])
    assert_array_equal(X, before)


def test_columns_with_nothing_in_them():
    nothing = pa.table({"a": [None, None], "b": pa.array([None, None], pa.string()), "c": [NAN, NAN]})
    something = pa.table({"a": ["x", "y"], "b": [1.5, 2], "c": [DAY, DAY]})
    schema, table = learn_schema(nothing, ["c"])
    assert np.isnan(whole(table)).all()
    assert np.isnan(whole(schema.encode(something))).all()

    schema, _ = learn_schema(something)
    assert_array_equal(whole(schema.encode(nothing)), [[0, NAN, NAN]] * 2)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_array_equal(whole(schema.encode(np.array([[NAN, 1, NAN]]))), [[0, 1, NAN]])


def test_the_rarest_levels_are_pooled_however_the_rows_are_ordered():
    rng = np.random.default_rng(0)
    cells = [f"id{number}" for number in rng.integers(0, 90_000, 200_000)]
    counts = Counter(cells)
    kept = sorted(sorted(counts, key=lambda level: (-counts[level], level))[:65_534])

    schema, table = learn_schema(pa.table({"c": cells}))
    assert schema.levels(0).tolist() == kept
    assert schema.pooled == {0: len(counts) - 65_534}
    assert table.n_levels.tolist() == [65_535]
    assert whole(table)[:, 0].tolist() == expected_codes(cells, kept)
    assert whole(schema.encode(pa.table({"c": ["never seen"]}))).tolist() == [[65_535]]
    assert learn_schema(own_dictionaries(cells[::-1]))[0] == schema


def test_65535_levels_are_all_kept():
    schema, _ = learn_schema(np.arange(65_535)[:, None], [0])
    assert schema.pooled == {}
    assert whole(schema.encode([[65_534], [-1]]))[:, 0].tolist() == [65_535, 65_536]


def test_a_wide_matrix_needs_no_object_per_column():
    X = np.ones((20, 100_000), np.int64)
    tracemalloc.start()
    schema, _ = learn_schema(X)
    schema.encode(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 32 * X.shape[1]


def test_a_schema_survives_saving_and_pickling():
    X = pa.table({"text": ["b", "a"], "id": [2**60, 2**60 + 1], "day": [DAY, None], "none": [None, None]})
    schema, table = learn_schema(X)
    json_part, arrays = schema.to_parts()
    for copy in (
        Schema.from_parts(json.loads(json.dumps(json_part)), arrays),
        pickle.loads(pickle.dumps(schema)),
    ):
        assert copy == schema
        assert_array_equal(whole(copy.encode(X)), whole(table))
    assert learn_schema(X.set_column(0, "text", pa.array(["b", "c"])))[0] != schema


def test_named_columns_are_matched_by_name_and_extra_ones_ignored():
    schema, table = learn_schema(pa.table({"a": [1, 2], "b": ["x", "y"]}))
    later = pa.table({"extra": [[1], [2]], "b": ["x", "y"], "a": [1, 2]})
    assert_array_equal(whole(schema.encode(later)), whole(table))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- extra\n.* now missing:\n- a\n"):
        schema.encode(later.drop_columns("a"))


@pytest.mark.gpu
def test_cupy_input_is_encoded_on_its_device():
    import cupy

    floats = np.array([[7.0, 0.5], [NAN, 1.5], [-2.0, NAN], [7.0, 3.0]], np.float32)
    integers = np.array([[7, 2**60], [3, 2**60 + 1], [-2, 2**60 + 2]])
    for X in (floats, integers):
        host_schema, host_table = learn_schema(X, [0])
        schema, table = learn_schema(cupy.asarray(X), [0])
        assert (schema, table.gpu) == (host_schema, 0)
        assert_array_equal(whole(table).get(), whole(host_table))
        assert_array_equal(whole(schema.encode(cupy.asarray(X + 1))).get(), whole(schema.encode(X + 1)))
    on_gpu = cupy.asarray(floats)
    assert whole(learn_schema(on_gpu)[1]).data.ptr == on_gpu.data.ptr
