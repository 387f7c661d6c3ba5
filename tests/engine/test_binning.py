"""Bins keep values apart where they can, and thresholds send rows the way that their bins went."""

import pickle

import numpy as np
import pytest

from gpuforest import DecisionTreeClassifier, RandomForestClassifier
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.engine.bin_edges import SAMPLE_ROWS, TableSummary, find_bin_edges, find_bin_edges_in_passes
from gpuforest.engine.binned_rows import bin_rows
from gpuforest_kernels.shared.params import BinMapper

MAX_VALUES = 65_535
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def edges_of(X, block_rows=1 << 30, group_cells=1 << 30):
    """The highest value of each bin of each column, and whether the column is exact."""
    blocks = ((start, X[start : start + block_rows]) for start in range(0, len(X), block_rows))
    n_levels = np.zeros(X.shape[1], np.int32)
    backend = CpuBackend(1)
    backend.sort_cells = group_cells
    bins = find_bin_edges(backend, blocks, len(X), n_levels)
    return np.split(bins.bin_edges, bins.edge_starts[1:-1]), bins.is_exact.astype(bool).tolist()


def awkward_table(n_rows, dtype):
    """Four columns of too many values for a bin each, then two of few."""
    rng = np.random.default_rng(0)
    columns = [
        rng.normal(size=n_rows),
        np.arange(n_rows) * np.finfo(dtype).eps + 1,  # sorted, with no number between neighbours
        rng.choice([-1, 1], n_rows) * float(np.finfo(dtype).max) ** rng.uniform(-1, 1, n_rows),
        np.where(rng.random(n_rows) < 0.2, 0, rng.exponential(size=n_rows)),
        rng.integers(0, 1000, n_rows) / 7,
        np.arange(n_rows) == n_rows - 1,
    ]
    X = np.column_stack(columns).astype(dtype)
    X[:, :5][rng.random((n_rows, 5)) < 0.1] = np.nan
    return X


@both_widths
def test_edges_do_not_depend_on_blocks_of_rows_or_groups_of_columns(dtype):
    X = awkward_table(2 * SAMPLE_ROWS + 12_345, dtype)
    whole = edges_of(X)
    assert whole[1] == [False] * 4 + [True] * 2
    for block_rows, group_cells in [(9973, 1), (MAX_VALUES, 4 * SAMPLE_ROWS), (len(X) - 1, 1)]:
        np.testing.assert_equal(edges_of(X, block_rows, group_cells), whole)


def test_summaries_of_pieces_merge_in_any_order():
    X = awkward_table(2 * SAMPLE_ROWS + 12_345, np.float32)
    n_levels, backend = np.zeros(X.shape[1], np.int32), CpuBackend(1)
    merged = TableSummary(backend, len(X), n_levels)
    # The small pieces alone have few enough values in every column.
    for start, stop in [(40_000, 90_000), (0, 40_000), (40_000, 40_000), (90_000, len(X))]:
        piece = TableSummary(backend, len(X), n_levels)
        piece.add(start, X[start:stop])
        merged.merge(pickle.loads(pickle.dumps(piece)))
    np.testing.assert_equal(
        tuple(merged.mapper()), tuple(find_bin_edges(backend, [(0, X)], len(X), n_levels))
    )


@pytest.mark.parametrize(("columns", "n_blocks"), [([4, 0, 5, 3], 6), ([4, 5], 3), ([0, 1], 4)])
def test_sampling_only_the_columns_that_need_it_gives_the_same_edges(columns, n_blocks):
    X, read = awkward_table(300_000, np.float32)[:, columns], []
    n_levels, backend = np.zeros(X.shape[1], np.int32), CpuBackend(1)

    def blocks():
        for start in range(0, len(X), 100_000):
            read.append(start)
            yield start, X[start : start + 100_000]

    found = find_bin_edges_in_passes(backend, blocks, len(X), n_levels, lambda _: None)
    np.testing.assert_equal(tuple(found), tuple(find_bin_edges(backend, [(0, X)], len(X), n_levels)))
    assert len(read) == n_blocks


@both_widths
def test_bins_are_those_of_a_plain_search(dtype):
    rng, backend = np.random.default_rng(0), CpuBackend(1)
    # Both sides of each size at which the search tree gets deeper, with edges that no float32 equals.
    edges = [np.sort(rng.normal(size=n)) for n in (1, 2, 16, 17, 256, 257, 4096, 4097, MAX_VALUES)]
    edges.append(np.array([-np.inf, -1e300, -1e-300, 0, 1e-300, 1e300, np.inf]))
    with np.errstate(over="ignore"):
        X = np.column_stack([rng.choice(np.r_[column, np.nan], 9000) for column in edges]).astype(dtype)
    starts = np.cumsum([0, *map(len, edges)])
    bins = BinMapper(len(edges), (), np.concatenate(edges), starts, np.ones(len(edges), np.uint8))
    for values, column, found in zip(X.T, edges, bin_rows(backend, bins, X).T, strict=False):
        expected = np.searchsorted(column[:-1], values.astype(np.float64)) + 1
        np.testing.assert_array_equal(found, np.where(np.isnan(values), 0, expected))


def test_a_forest_does_not_depend_on_the_size_of_blocks(monkeypatch):
    X = awkward_table(100_000, np.float64)
    model = RandomForestClassifier(2, max_samples=2000, random_state=0, device="cpu")
    expected = model.fit(X, X[:, 0] > X[:, 3]).fingerprint(), model.predict_proba(X), model.apply(X)
    monkeypatch.setattr(CpuBackend, "max_block_cells", 50_001)
    monkeypatch.setattr(CpuBackend, "sort_cells", 1)
    found = model.fit(X, X[:, 0] > X[:, 3]).fingerprint(), model.predict_proba(X), model.apply(X)
    np.testing.assert_equal(found, expected)


@both_widths
@pytest.mark.parametrize("n_values", [1, 257, MAX_VALUES])
def test_each_value_has_its_own_bin_however_rare(n_values, dtype):
    rng = np.random.default_rng(0)
    values = (1 + np.arange(n_values) * np.finfo(dtype).eps).astype(dtype)
    column = rng.permutation(np.r_[values, rng.choice([values[0], dtype("nan")], 3 * SAMPLE_ROWS)])
    np.testing.assert_equal(edges_of(column[:, None], 50_000), ([values], [True]))


def test_the_two_zeros_are_one_value_and_a_missing_one_is_none():
    X = np.array([[-0.0, np.nan], [0.0, np.nan], [np.nan, np.nan]])
    assert [edges.tolist() for edges in edges_of(X)[0]] == [[0], []]


@both_widths
@pytest.mark.parametrize("n_rows", [MAX_VALUES + 1, 500_000])
def test_more_values_are_cut_at_quantiles(n_rows, dtype):
    # A sample of every nth row would see only part of this pattern.
    rows = np.arange(n_rows)
    column = (rows % 12 * n_rows + rows).astype(dtype)
    (edges,), (is_exact,) = edges_of(column[:, None], 70_000)
    assert not is_exact
    assert 0.99 * MAX_VALUES < len(edges) <= MAX_VALUES
    assert (np.diff(edges) > 0).all()
    shares = np.searchsorted(np.sort(column), edges, side="right") / n_rows
    assert shares[-1] == 1
    np.testing.assert_allclose(shares, np.linspace(0, 1, len(edges)), atol=0.005)


@both_widths
@pytest.mark.parametrize("n_rows", [100_000, 2 * SAMPLE_ROWS])
def test_quantile_columns_route_training_rows_to_the_leaves_that_counted_them(n_rows, dtype):
    X = awkward_table(n_rows, dtype)[:, :4]
    y = np.random.default_rng(1).integers(0, 2, n_rows)
    # Alone, a column is cut between neighbouring bins. Together, they leave gaps in each other.
    for columns in (X, *(X[:, [index]] for index in range(4) if n_rows < SAMPLE_ROWS)):
        model = DecisionTreeClassifier(max_features=1, random_state=0, device="cpu").fit(columns, y)
        tree, leaves = model.tree_, model.apply(columns)
        counts = np.where(tree.children_left < 0, tree.n_node_samples, 0)
        assert tree.n_leaves > 10_000
        np.testing.assert_array_equal(np.bincount(leaves, minlength=len(counts)), counts)
        np.testing.assert_allclose(np.bincount(leaves, y, len(counts)), counts * tree.value[:, 0, 1])
