"""A small table, and ways to interrupt, shard and compare its fits."""

import numpy as np
import pytest

from gpuforest import batch
from gpuforest.data.generated import mixed_table
from gpuforest.fit.driver import Fit

TABLE = mixed_table(300)
X, Y = TABLE.drop_columns(["target", "age"]), TABLE["target"]
AGE = TABLE["age"].to_numpy()


def fit_until(n_trees, model, *arguments, error=KeyboardInterrupt, **options):
    """A checkpointed fit that fails when it has grown so many trees."""
    parts = Fit.parts

    def failing(fit, trees):
        for tree in trees:
            if tree == n_trees:
                raise error
            yield from parts(fit, range(tree, tree + 1))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Fit, "parts", failing)
        with pytest.raises(error):
            (batch.fit_shard if "shard" in options else batch.fit)(model, *arguments, **options)


def assert_same(model, whole):
    assert (type(model), model.fingerprint(), model.seed_) == (type(whole), whole.fingerprint(), whole.seed_)
    for name in ("oob_score_", "oob_decision_function_", "oob_prediction_", "fast_stats_"):
        np.testing.assert_equal(getattr(model, name, None), getattr(whole, name, None), name)
    np.testing.assert_equal(dict(model.forest_.attached), dict(whole.forest_.attached))
    np.testing.assert_equal(model._state.extras, whole._state.extras)


def write_shards(model, X=X, y=Y, count=3, numbers=None, out="s{shard}", **more):
    for number in range(count) if numbers is None else numbers:
        batch.fit_shard(model, X, y, shard=(number, count), out=out, **more)
