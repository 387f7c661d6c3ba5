"""Feature tables that cannot be used are refused with the cause and the column."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

from gpuforest.data.schema import learn_schema

NOON = datetime.datetime(2024, 1, 1, 12)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (pa.table([[1], [2]], names=["a", "a"]), ValueError, "repeated: 'a'"),
        (pa.table({"tags": [[1, 2]]}), TypeError, "column 'tags', whose values have type list"),
        ([[1, "a"], [2, 3]], TypeError, "column 1, whose values have type int, str"),
        ([[NOON], [3]], TypeError, "column 0, whose values have type datetime, int"),
        ([[{"a": 1}], [0.5]], TypeError, "argument must be .* string.* number"),
        ([[NOON], [NOON.replace(tzinfo=datetime.UTC)]], ValueError, "column 0: only some .* time zone"),
        ([[10**400], [1]], ValueError, "column 0: int too large"),
        ([["\ud800"], ["a"]], ValueError, "column 0: .* surrogates"),
        (np.ones((2, 2), complex), ValueError, "Complex data not supported"),
        (np.ones(3), ValueError, "got 1D array instead. Reshape your data"),
        (None, ValueError, "got NoneType"),
        (np.ones((0, 3)), ValueError, r"0 sample\(s\)"),
        (np.ones((3, 0)), ValueError, r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required."),
        (np.broadcast_to(0.0, (2**31, 1)), ValueError, "limit is 2,147,483,647"),
        (np.broadcast_to(0.0, (1, 2**24 + 1)), ValueError, "limit is 16,777,216"),
        (scipy.sparse.coo_array([1, 0]), ValueError, "got a 1D sparse array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_tables(X, error, message):
    with pytest.raises(error, match=message):
        learn_schema(X)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (["c"], "lists 'c', which is not a column"),
        ([2], r"must be in .*\[0, 1\], got 2"),
        ([-1], "got -1"),
        ([True], "boolean mask must have shape"),
        ([0.0], "must be 'auto', None, or"),
        ([0, "b"], "must be 'auto', None, or"),
        ("b", "must be 'auto', None, or"),
        (1, "must be 'auto', None, or"),
        (None, "column 'b' holds text, but categorical_features leaves it out"),
    ],
)
def test_bad_categorical_features(choice, message):
    with pytest.raises(ValueError, match=message):
        learn_schema(pa.table({"a": [1], "b": ["x"]}), choice)


@pytest.mark.parametrize(
    ("fitted", "later", "message"),
    [
        ("7", 7, "holds numbers, but it held text"),
        (7, "7", "holds text, but it held numbers"),
        (NOON, 7, "holds numbers, but it held dates"),
        (NOON, NOON.replace(tzinfo=datetime.UTC), "holds dates with a time zone, but it held dates"),
        (datetime.timedelta(1), NOON, "holds dates, but it held durations"),
    ],
)
@pytest.mark.parametrize("choice", ["auto", [0]])
def test_a_column_that_changes_kind_is_named(fitted, later, message, choice):
    with pytest.raises(ValueError, match=f"column 'c' {message}"):
        learn_schema(pa.table({"c": [fitted]}), choice)[0].encode(pa.table({"c": [later]}))
    with pytest.raises(ValueError, match=f"column 0 {message}"):
        learn_schema([[fitted]], choice)[0].encode([[later]])


def test_unnamed_columns_are_counted():
    schema, _ = learn_schema(np.ones((2, 3)))
    with pytest.raises(ValueError, match="X has 2 features, but Model is expecting 3 features as input"):
        schema.encode(np.ones((2, 2)), "Model")
    with pytest.warns(UserWarning, match="X has feature names, but Model was fitted without feature names"):
        schema.encode(pa.table({"a": [1], "b": [2], "c": [3]}), "Model")


def test_pandas_names_must_be_all_strings_or_none():
    pd = pytest.importorskip("pandas")
    assert learn_schema(pd.DataFrame([[1, "x"]]))[0].names is None
    with pytest.raises(TypeError, match="all input features have string names"):
        learn_schema(pd.DataFrame([[1, 2]], columns=["a", 0]))


def test_a_dask_frame_is_not_silently_collected():
    frame = pytest.importorskip("dask.dataframe").from_dict({"a": [1, 2]}, npartitions=2)
    with pytest.raises(TypeError, match="X is a Dask DataFrame"):
        learn_schema(frame)
