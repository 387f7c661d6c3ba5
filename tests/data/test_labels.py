"""Labels come back as given; bad targets and weights are refused."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from gpuforest.data.labels import (
    classes_from_parts,
    classes_to_parts,
    decode_classes,
    encode_classes,
    encode_values,
    encode_weights,
)

LABELS = [
    ["b", "é", "b", "A"],
    [b"y", b"x", b"y", b"y"],
    [True, False, True, True],
    [9, 0, 4, 9],
    [2**62 + 1, -1, 2**62, -1],
    [2.0, -1.0, 2.0, 0.0],
    [datetime.date(2024, 1, day) for day in (3, 1, 3, 2)],
    [datetime.datetime(2024, 1, 1, hour, tzinfo=datetime.UTC) for hour in (3, 1, 3, 2)],
    [Decimal(number) for number in (3, 1, 3, 2)],
]
HOLDERS = {
    "list": list,
    "numpy": np.array,
    "objects": lambda cells: np.array(cells, dtype=object),
    "arrow": pa.array,
    "arrow categories": lambda cells: pa.chunked_array(
        [pa.array(part).dictionary_encode() for part in (cells[:2], cells[2:])]
    ),
    "pandas": lambda cells: pytest.importorskip("pandas").Series(cells, index=[7, 0, 5, 1]),
    "pandas nullable": lambda cells: pytest.importorskip("pandas").Series(cells).convert_dtypes(),
    "pandas categories": lambda cells: pytest.importorskip("pandas").Categorical(
        cells, sorted(set(cells), reverse=True)
    ),
    "polars": lambda cells: pytest.importorskip("polars").Series(cells),
}


def saved_and_loaded(classes):
    json_part, array = classes_to_parts(classes)
    return classes_from_parts(json.loads(json.dumps(json_part)), array)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("cells", LABELS, ids=lambda cells: type(cells[0]).__name__)
def test_labels_come_back_as_given(cells, holder):
    classes, numbers = encode_classes(HOLDERS[holder](cells), 4)
    assert classes.tolist() == sorted(set(cells))
    assert numbers.dtype == np.int32
    for copy in (classes, saved_and_loaded(classes)):
        assert copy.dtype == classes.dtype
        assert decode_classes(copy, numbers).tolist() == cells


@pytest.mark.parametrize("dtype", ["i1", "u8", "f2", "U3", "S3", "?", "M8[ns]", "M8[Y]", "m8[h]"])
def test_numpy_labels_keep_their_dtype(dtype):
    y = np.array([100, 0, 100]).astype(dtype)
    classes, numbers = encode_classes(y, 3)
    assert_array_equal(decode_classes(saved_and_loaded(classes), numbers), y, strict=True)


def test_categories_may_be_fractions_or_intervals_and_unused_ones_are_no_class():
    pd = pytest.importorskip("pandas")
    assert encode_classes(pd.Categorical([1.5, 0.5], [9.0, 1.5, 0.5]), 2)[0].tolist() == [0.5, 1.5]
    y = pd.Series(pd.cut([20, 7, 20], [0, 5, 10, 50]))
    classes, numbers = encode_classes(y, 3)
    assert decode_classes(classes, numbers).tolist() == y.tolist()
    assert saved_and_loaded(classes).tolist() == ["(5, 10]", "(10, 50]"]


@pytest.mark.parametrize("y", [[[4], [2]], pa.table({"y": [4, 2]})])
def test_one_column_is_taken_with_a_warning(y):
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed"):
        assert encode_values(y, 2).tolist() == [4, 2]


@pytest.mark.parametrize(
    "y", [[1, 0], [True, False], [Decimal("1.0"), Decimal(0)], pa.array([1, 0]).dictionary_encode()]
)
def test_values_and_weights_become_float64(y):
    for encode in (encode_values, encode_weights):
        assert_array_equal(encode(y, 2), np.array([1.0, 0.0]), strict=True)


def test_weights_may_be_absent_or_one_number():
    assert encode_weights(None, 2) is None
    assert encode_weights(3, 2).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("encode", "y", "message"),
    [
        (encode_classes, None, "requires y to be passed, but the target y is None"),
        (encode_classes, ["a", None], "missing in 1 of 2 rows, first in row 1"),
        (encode_classes, ["a", np.nan], "first in row 1"),
        (encode_classes, [None, None], "missing in 2 of 2 rows"),
        (encode_classes, [np.nan, 1], "first in row 0"),
        (encode_classes, pa.array([1, np.nan]), "first in row 1"),
        (encode_classes, pa.array(["a", None]).dictionary_encode(), "first in row 1"),
        (encode_classes, np.ma.masked_equal([1, 2], 2), "first in row 1"),
        (encode_classes, [0.5, 1], "Unknown label type: continuous"),
        (encode_classes, pa.array([0.5, 1]), "Unknown label type: continuous"),
        (encode_classes, [1, 2, 3], "2 in X, 3 in y"),
        (encode_classes, [[1, 2], [3, 4]], "y should be a 1d array"),
        (encode_values, [1, np.inf], "y contains infinity, first in row 1"),
        (encode_values, [1, None], "first in row 1"),
        (encode_values, ["1", "2"], "y must hold numbers, but it holds text"),
        (encode_values, [1j, 2], "Complex data not supported"),
        (encode_weights, [1, -1], "Negative values in sample_weight, the first in row 1"),
        (encode_weights, [0, 0], "weights must contain at least one non-zero"),
        (encode_weights, [1, np.nan], "sample_weight contains NaN"),
        (encode_weights, [1], r"shape == \(1,\), expected \(2,\)"),
    ],
)
def test_bad_targets_and_weights(encode, y, message):
    with pytest.raises(ValueError, match=message):
        encode(y, 2)


def test_the_limit_on_classes():
    assert len(encode_classes(np.arange(65_536), 65_536)[0]) == 65_536
    with pytest.raises(ValueError, match="65,537 classes, and the limit is 65,536"):
        encode_classes(np.arange(65_537), 65_537)


@pytest.mark.gpu
def test_cupy_labels_stay_on_the_gpu():
    import cupy

    for cells in ([5, 0, 5], [2.0, -1.0, 2.0], [True, False, True]):
        y = cupy.asarray(cells)
        classes, numbers = encode_classes(y, 3)
        assert numbers.get().tolist() == [1, 0, 1]
        assert_array_equal(decode_classes(classes, numbers).get(), np.array(cells), strict=True)
        assert encode_values(y, 3).get().tolist() == cells
    assert decode_classes(np.array(["no", "yes"]), numbers).tolist() == ["yes", "no", "yes"]
    with pytest.raises(ValueError, match="Negative values"):
        encode_weights(cupy.asarray([1, -1]), 2)
