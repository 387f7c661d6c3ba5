"""In a feature, the infinities are ordinary lowest and highest values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest import DecisionTreeClassifier, RandomForestRegressor, load

INF = np.inf


def fit_and_reload(values, labels, folder, device="cpu"):
    model = DecisionTreeClassifier(device=device).fit(values[:, None], labels)
    model.save(folder / "model")
    loaded = load(folder / "model")
    assert_array_equal(loaded.tree_.threshold, model.tree_.threshold)
    assert not np.isnan(model.tree_.threshold).any()
    assert_array_equal(model.predict(values[:, None]), labels)
    assert_array_equal(loaded.predict(values[:, None]), labels)
    return loaded


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinities_are_split_from_their_neighbours(dtype, tmp_path, device):
    largest = np.finfo(dtype).max
    for values in ([-INF, INF], [INF, np.nan], [-INF, np.nan], [-INF, -largest, 0.1, largest, INF, np.nan]):
        fit_and_reload(np.array(values, dtype), np.arange(len(values)), tmp_path, device)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_new_infinities_go_with_the_extremes(dtype, tmp_path):
    model = fit_and_reload(np.array([-1, 0, 1, np.nan], dtype), np.arange(4), tmp_path)
    assert model.predict(np.array([[-INF], [INF]], dtype)).tolist() == [0, 2]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinities_in_a_column_cut_at_quantiles(dtype, tmp_path):
    values = np.random.default_rng(0).standard_normal(80_000).astype(dtype)
    values[:3000] = np.tile([-INF, INF, np.nan], 1000)
    assert len(np.unique(values)) > 65_535
    labels = np.select([values == -INF, values == INF, np.isnan(values)], [1, 2, 3])
    fit_and_reload(values, labels, tmp_path)


def test_infinities_beside_categories_act_as_extremes(device):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(-2, 3, 300), rng.integers(40, size=300)]).astype(np.float32)
    y = X[:, 0] * (X[:, 1] % 3)
    stretched = X.copy()
    stretched[X[:, 0] == -2, 0], stretched[X[:, 0] == 2, 0] = -INF, INF
    model = RandomForestRegressor(2, bootstrap=False, categorical_features=[1], random_state=0, device=device)
    assert_array_equal(model.fit(stretched, y).predict(stretched), model.fit(X, y).predict(X))
