"""The quick ways to encode tables give the same results and errors as the general way, through Arrow."""

import datetime
import pickle

import numpy as np
import pytest
from numpy.testing import assert_equal

from gpuforest.data import columns, levels, rows, sources
from gpuforest.data.schema import learn_schema

POOLS = {
    "text": ["a", "B", "", "é", "\uffff", "\U0001f600", "a\0", "7", "\n"],
    "many words": [f"w{number}" for number in range(126)],
    "bytes": [b"a", b"\xff", b""],
    "integers": [0, 1, -3, 7, 2**24 + 1],
    "large": [2**53 - 1, 2**53, 2**53 + 1, 2**60 + 1],
    "floats": [0.1, 0.0, 1.0, 7.0, 1e300, np.inf, -np.inf],
    "flags": [True, False],
    "dates": [datetime.datetime(2024, 1, day) for day in (1, 2, 3)],
}
STRAYS = [
    None,
    np.nan,
    -0.0,
    "new",
    "\ud800",
    1,
    True,
    2.5,
    2**64,
    10**400,
    np.int64(7),
    np.float32(0.1),
    [1],
]


def draw_cells(rng, pool, n_rows):
    cells = [POOLS[pool][place] for place in rng.integers(rng.integers(len(POOLS[pool])) + 1, size=n_rows)]
    gaps = rng.random(n_rows) < rng.choice([0, 0, 0, 0.3, 0.3, 1])
    return [None if is_gap else cell for cell, is_gap in zip(cells, gaps, strict=True)]


def draw_objects(rng, pools, n_rows):
    X = np.array([draw_cells(rng, pool, n_rows) for pool in pools], object).T
    if rng.random() < 0.4:
        X[rng.integers(n_rows), rng.integers(len(pools))] = STRAYS[rng.integers(len(STRAYS))]
    return X


def draw_frame(rng, pools, n_rows):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame()
    for index, pool in enumerate(pools):
        cells = draw_cells(rng, pool, n_rows)
        shuffled = [POOLS[pool][place] for place in rng.permutation(len(POOLS[pool]))]
        forms = [cells, pd.Categorical(cells), pd.Categorical(cells, shuffled)]
        frame[f"c{index}"] = forms[rng.integers(len(forms))]
    return frame[:: rng.choice([1, -1])]


def outcome(training, choice, later):
    """Everything that can be observed, up to the first error."""
    seen = []
    try:
        learnt, table = learn_schema(training, choice)
        seen += [learnt, table.block(0, table.n_rows), table.block(0, 1).dtype]
        table = learnt.encode(later)
        seen += [table.n_levels, table.block(0, table.n_rows), table.block(table.n_rows // 2, table.n_rows)]
    except (ValueError, TypeError, OverflowError) as error:
        seen.append(repr(error))
    return seen


@pytest.mark.parametrize("draw", [draw_objects, draw_frame])
def test_shortcuts_change_nothing(draw, monkeypatch):
    n_encoded = 0
    for seed in range(400):
        rng = np.random.default_rng(seed)
        pools = rng.choice(list(POOLS), rng.integers(1, 4))
        choice = ["auto", "auto", [0], list(range(len(pools)))][rng.integers(4)]
        training = draw(rng, pools, rng.choice([5, 150]))
        if rng.random() < 0.3:
            pools[0] = rng.choice(list(POOLS))
        later = draw(rng, pools, rng.choice([1, 3, 150]))
        quick = outcome(training, choice, later)
        with monkeypatch.context() as patch:
            patch.setattr(sources, "open_column", columns.to_column)
            patch.setattr(levels, "FEW_VALUES", -1)
            patch.setattr(rows, "FEW_VALUES", -1)
            if draw is draw_frame:
                patch.setattr(type(later), "_iter_column_arrays", None, raising=False)
            assert_equal(quick, outcome(training, choice, later), err_msg=f"seed {seed}")
        n_encoded += not isinstance(quick[-1], str)
    assert 100 < n_encoded < 380


def test_plain_tables_do_without_arrow_columns(monkeypatch):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": pd.Categorical(["y", None, "x"]), "b": [0.5, np.nan, 2], "c": [1, 2, 3]})
    from_objects, _ = learn_schema(frame.to_numpy())
    monkeypatch.setattr(columns, "_to_arrow", None)
    expected = [[2, 0.5, 1], [0, np.nan, 2], [1, 2, 3]]
    assert_equal(learn_schema(frame)[1].block(0, 3), np.array(expected))
    assert_equal(from_objects.encode(frame.to_numpy()).block(0, 3), np.array(expected))


def test_encoding_adds_nothing_to_a_pickle():
    learnt, _ = learn_schema([["a", 1.5], ["b", 2]])
    before = pickle.dumps(learnt)
    learnt.encode([["a", 1]])
    assert pickle.dumps(learnt) == before
