"""Makes the seeded forests and generated tables that benchmarks fit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gpuforest
from gpuforest.benchmark.shapes import generate


class Job(NamedTuple):
    """The size and shape of a generated table, and the depth of the trees to grow on it."""

    rows: int
    shape: Mapping[str, Any] = {}  # for `generate`; empty for the higgs-shaped table
    max_depth: int | None = None

    def prepare(self, **parameters: Any) -> tuple[Any, Any, Any]:
        """Return an unfitted, seeded forest with these parameters, and X and y."""
        X, y, categorical = generate(self.rows, **self.shape)
        model = forest(y.dtype.kind == "f", max_depth=self.max_depth, categorical_features=categorical)
        return model.set_params(**parameters), X, y


CATEGORICAL = {"categorical": 10, "levels": (8, 30), "classes": 5}


def forest(is_regression: bool, library: Any = gpuforest, **parameters: Any) -> Any:
    """Return a seeded forest from gpuforest, or from any `library` that uses scikit-learn's class names."""
    kind = library.RandomForestRegressor if is_regression else library.RandomForestClassifier
    return kind(**{"random_state": 0} | parameters)


def split_totals(model: Any) -> tuple[int, int]:
    """Return the sum of the draws in all of a fitted forest's splits, and the number of splits."""
    sizes = [each.tree_.n_node_samples[each.tree_.children_left >= 0] for each in model.estimators_]
    return sum(int(size.sum()) for size in sizes), sum(map(len, sizes))
