"""Tables and trees for the tests of words, pictures and exports."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpuforest import DecisionTreeClassifier
from gpuforest.estimators.access import set_fitted
from gpuforest.fit.driver import FitResult
from gpuforest_kernels.layout import LEAF

HOSTILE = [
    "<script>alert(1)</script>",
    "$x$",
    r"$\nosuchcommand{$",
    '"><img src=x onerror=alert(1)>',
    "\x1b[2J\n\u202e",
]


def mixed_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    colours, shops, days = (rng.integers(n, size=n_rows) for n in (4, 80, 365))
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows).round(1),
            "colour": np.array(["red", "green", "blue", "grey"])[colours],
            "shop": [f"s{shop}" for shop in shops],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    y = X["size"] + colours % 2 + shops % 2 + days / 200 + rng.normal(size=n_rows) / 2
    return X.mask(rng.random(X.shape) < 0.1), y.rename("sales")


def hostile_table():
    """Names, levels and labels that a browser, Matplotlib or a terminal would act on."""
    rng = np.random.default_rng(0)
    codes = rng.integers(len(HOSTILE), size=(300, len(HOSTILE)))
    X = pd.DataFrame(np.array(HOSTILE)[codes], columns=HOSTILE)
    return X, pd.Series(np.array(HOSTILE[:3])[(codes < 2).sum(axis=1).clip(1, 3) - 1], name="<b>&amp;")


def with_nodes(model, nodes):
    """A fitted tree, with its nodes replaced."""
    tree = replace(model.forest_, nodes=np.array(nodes, np.uint32), node_starts=np.array([0, len(nodes)]))
    set_fitted(model, FitResult(replace(model._state, forest=tree)))
    return model


def chain(depth):
    """A tree that peels off one row at each split, and those rows. Their classes alternate."""
    X = pd.DataFrame({"x": np.arange(depth + 1.0), "constant": "c"})
    nodes = []
    for row in range(depth):
        nodes += [[2 * row + 1, 0, np.float32(row + 0.5).view(np.uint32)], [LEAF + 1, row % 2, 0]]
    model = DecisionTreeClassifier(device="cpu").fit(X[:2], [0, 1])
    return with_nodes(model, [*nodes, [LEAF + 1, depth % 2, 0]]), X
