"""A table that is learnt in pieces has the schema of the whole."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from gpuforest.data.scales import Scale, times_may_collide
from gpuforest.data.schema import learn_schema, learn_schema_in_batches
from gpuforest.data.summaries import merge


def in_batches(batches, categorical_features="auto"):
    def over_batches(visit):
        visit = pickle.loads(pickle.dumps(visit))
        return merge(pickle.loads(pickle.dumps(visit(batch))) for batch in batches)

    return learn_schema_in_batches(over_batches, categorical_features)


@pytest.mark.parametrize("cuts", [[0, 0, 1, 40], [30], range(1, 60)])
def test_any_cuts_give_the_schema_of_the_whole(cuts):
    rng = np.random.default_rng(0)
    late = np.arange(60) < 45
    table = pa.table(
        {
            "text": pa.array(rng.choice(list("abcdefgh"), 60), mask=late),
            "code": rng.integers(0, 9, 60),
            "id": pa.array(np.where(late, np.arange(60), 2**60 + np.arange(60)), mask=np.arange(60) < 35),
            "moment": np.datetime64("2024-01-01", "ns") + rng.integers(0, 99, 60),
            "day": pa.array(rng.integers(0, 99, 60).astype("M8[D]"), mask=late),
            "nan": pa.array(np.full(60, np.nan), mask=late),
            "null": pa.nulls(60, pa.float64()),
        }
    )
    batches = [table.take(rows) for rows in np.split(np.arange(60), cuts)]
    expected = learn_schema(table, ["text", "code"])[0]
    assert expected.encoders[2].offset > 0 < expected.encoders[3].offset
    assert in_batches(batches, ["text", "code"]) == in_batches(batches[::-1], ["text", "code"]) == expected


def test_batches_with_types_and_dictionaries_of_their_own():
    pd = pytest.importorskip("pandas")
    batches = [
        pd.DataFrame({"word": np.nan, "code": [np.nan], "x": np.nan}),
        pd.DataFrame({"word": pd.Categorical(["b"], ["z", "b"]), "code": [7], "x": 2**60}),
        pd.DataFrame({"word": [], "code": [], "x": []}),
        pd.DataFrame({"word": ["a", None], "code": [2.5, np.nan], "x": 0.5}),
        pd.DataFrame({"word": pd.Categorical([None]), "code": [None], "x": 2**60 + 1}),
    ]
    whole = pa.table({"word": ["a", "b"], "code": [7, 2.5], "x": [0.5, 2.0**60]})
    assert in_batches(batches, ["word", "code"]) == learn_schema(whole, ["word", "code"])[0]


def test_levels_are_pooled_by_their_counts_in_all_pieces():
    codes = np.random.default_rng(0).integers(0, 90_000, (200_000, 1))
    schema = in_batches(np.array_split(codes, 9), [0])
    assert schema.pooled
    assert schema == learn_schema(codes, [0])[0]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([{"c": [1]}, {"c": ["1"]}], "column 'c' holds numbers in one part and text in another"),
        ([{"c": [1]}, {"c": pa.array([1]).dictionary_encode()}], "column 'c' holds categories in one part"),
        ([{"c": [1]}, {"d": [1]}], "the same columns"),
        ([{"c": []}], "no rows"),
    ],
)
def test_batches_that_disagree(batches, message):
    with pytest.raises(ValueError, match=message):
        in_batches([pa.table(batch) for batch in batches])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("step", [1, 1000, 10**6])
def test_times_said_not_to_merge_stay_apart(unit, step):
    verdicts = set()
    for first in (sign * 2**bits // step * step for bits in range(45, 63) for sign in (1, -1)):
        times = (first + step * np.arange(-2000, 0)).astype(f"M8[{unit}]")
        verdicts.add(may_collide := times_may_collide(times))
        assert may_collide or (np.diff(Scale().encode(times)) > 0).all()
    assert False in verdicts
