"""Checkpoints and shards give the uninterrupted, single job's model, and refuse what is not theirs."""

import errno
import math
import shutil

import numpy as np
import pytest
from sklearn.base import clone

import gpuforest
from gpuforest import ModelFileError, RandomForestClassifier, RandomForestRegressor, batch, model_file
from gpuforest._core.types import FastStats
from gpuforest.batch import pacing
from gpuforest.fit.driver import Fit
from tests.oracles import families, tables
from tests.support.batch_jobs import AGE, TABLE, X, Y, assert_same, fit_until, write_shards
from tests.support.object_store import SECRET
from tests.support.saved_models import read_arrays

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")

COMMON = {"n_estimators": 9, "oob_score": True, "random_state": 3, "n_jobs": 1, "device": "cpu"}


def forest(**parameters):
    return RandomForestClassifier(**COMMON | parameters)


def family(name):
    problem = families.problem(name, 0, 120)
    return clone(problem.fit(**COMMON)), problem.X, problem.y, problem.vectors


KINDS = {
    "classes": lambda: (forest(), X, Y, {}),
    "hard votes": lambda: (forest(voting="hard", class_weight={Y[0].as_py(): 2}), X, Y, {}),
    "groups": lambda: (forest(), X, Y, {"groups": np.arange(300) // 7}),
    "values": lambda: (RandomForestRegressor(**COMMON), X, AGE, {"sample_weight": np.arange(300) % 3}),
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def grown(monkeypatch):
    """The numbers of the trees that are grown from now on."""
    numbers, parts = [], Fit.parts
    monkeypatch.setattr(Fit, "parts", lambda fit, trees: numbers.extend(trees) or parts(fit, trees))
    return numbers


@pytest.mark.parametrize("kind", [*KINDS, *families.cases([*families.POOLED, *families.WITH_PASSES, "chi2"])])
def test_a_resumed_fit_and_merged_shards_are_the_single_fit(kind, grown):
    model, X, y, more = KINDS[kind]() if kind in KINDS else family(kind)
    whole = clone(model).fit(X, y, **more)
    fit_until(4, model, X, y, checkpoint="c", **more)
    assert not model.__sklearn_is_fitted__()
    grown.clear()
    assert_same(batch.fit(model, X, y, checkpoint="c", **more), whole)
    assert grown == [4, 5, 6, 7, 8]
    if not isinstance(model.ccp_alpha, str):
        write_shards(model, X, y, 4, **more)
        merged = batch.merge(["s2", "s0", "s3", "s1"])
        assert_same(merged, whole)
        np.testing.assert_array_equal(merged.predict(X), whole.predict(X))


@pytest.mark.gpu
def test_a_fit_resumes_on_another_kind_of_device():
    y = TABLE["is_member"]
    fit_until(1, forest(n_estimators=3, max_depth=3, device="cuda"), X, y, checkpoint="c")
    resumed = batch.fit(forest(n_estimators=3, max_depth=3), X, y, checkpoint="c")
    assert_same(resumed, clone(resumed).fit(X, y))


@pytest.mark.parametrize("n_trees", [0, 2])
def test_a_drawn_seed_is_used_again(n_trees, tmp_path):
    fit_until(n_trees, forest(random_state=None), X, Y, checkpoint="c")
    seed = int((tmp_path / "c/seed.txt").read_text())
    resumed = batch.fit(forest(random_state=None), X, Y, checkpoint="c")
    assert resumed.random_state is None
    assert_same(resumed, forest(random_state=seed).fit(X, Y))
    assert batch.fit(forest(random_state=None), X, Y, checkpoint="other").seed_ != seed


def test_a_full_disk_loses_only_what_was_not_saved(monkeypatch, tmp_path):
    write = model_file.container.os.fsync

    def filling(descriptor):
        if len(list(tmp_path.glob("c/trees-*"))) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", filling)
        with pytest.raises(OSError, match="No space"):
            batch.fit(forest(), X, Y, checkpoint="c", every=0)
    assert len(list(tmp_path.glob("c/*"))) == 3
    assert_same(batch.fit(forest(), X, Y, checkpoint="c"), forest().fit(X, Y))


CHANGES = [
    ({"max_depth": 3}, {}, r"max_depth \(3, not None\)"),
    ({"n_estimators": 12}, {}, r"n_estimators \(12, not 9\)"),
    ({"random_state": 4}, {}, r"random_state \(4, not 3\)"),
    ({"max_leaf_nodes": 4}, {}, "max_leaf_nodes"),
    ({"ccp_alpha": 0.1}, {}, "ccp_alpha"),
    ({"voting": "hard"}, {}, "voting"),
    ({"max_features": 1.0}, {}, "max_features"),
    ({"class_weight": {Y[0].as_py(): 2}}, {}, "class_weight"),
    ({}, {"y": Y.take(np.roll(np.arange(300), 1))}, "the data"),
    ({}, {"X": X.slice(1), "y": Y.slice(1)}, "the data"),
    ({}, {"X": X.rename_columns([name.upper() for name in X.column_names])}, "the data"),
    ({}, {"X": X.take(np.roll(np.arange(300), 1))}, "the data"),
    ({}, {"sample_weight": np.arange(300)}, "the data"),
]


@pytest.mark.parametrize(("parameters", "data", "named"), CHANGES)
def test_a_change_is_refused_by_name(parameters, data, named, tmp_path):
    model, changed = forest(max_features=1), forest(**{"max_features": 1} | parameters)
    fit_until(2, model, X, Y, checkpoint="c")
    before = {path: path.read_bytes() for path in tmp_path.glob("c/*")}
    with pytest.raises(ValueError, match=f"checkpoint c is of another fit: there is a change in {named}"):
        batch.fit(changed, **{"X": X, "y": Y} | data, checkpoint="c")
    assert {path: path.read_bytes() for path in tmp_path.glob("c/*")} == before

    write_shards(model, count=2, numbers=[0])
    batch.fit_shard(changed, **{"X": X, "y": Y} | data, shard=(1, 2), out="s1")
    with pytest.raises(ValueError, match=f"s1 is a shard of another fit than s0: they differ in {named}"):
        batch.merge("s{shard}")


def test_where_trees_grow_is_no_change(tmp_path):
    fit_until(2, forest(), X, Y, checkpoint="c")
    other = forest(n_jobs=2, device="auto", memory_limit="1GB", scratch_dir=tmp_path, fast=False)
    assert batch.fit(other, X, Y, checkpoint="c").fingerprint() == forest().fit(X, Y).fingerprint()


def test_a_streamed_fit_resumes_in_memory_and_merges_with_one(caplog):
    X, y, weights, categorical = tables.WEIGHTED_ENTROPY.sample(2, 27_000, (1, 3, 20, 5000), (2, 3, 11, 300))
    # The kind of job that the tests of streaming compile.
    kind = {"criterion": "entropy", "class_weight": "balanced_subsample", "min_samples_leaf": 2}
    held = forest(**kind, categorical_features=categorical)
    streamed = clone(held.set_params(n_estimators=3, max_depth=6)).set_params(memory_limit=1_300_000)
    whole = clone(held).fit(X, y, weights)
    caplog.set_level("INFO", "gpuforest")
    fit_until(2, streamed, X, y, checkpoint="c", sample_weight=weights)
    assert "scratch" in caplog.text
    assert_same(batch.fit(held, X, y, checkpoint="c", sample_weight=weights), whole)
    for number, model in enumerate([held, streamed]):
        write_shards(model, X, y, 2, [number], sample_weight=weights)
    assert_same(batch.merge("s{shard}"), whole)


def test_gaps_overlaps_and_leftovers_in_a_checkpoint(grown, tmp_path):
    whole = forest().fit(X, Y)
    fit_until(3, forest(), X, Y, checkpoint="twin")
    batch.fit(forest(), X, Y, checkpoint="c", every=0)
    files = sorted(tmp_path.glob("c/trees-*"))
    assert len(files) == 9
    shutil.copytree("twin", "c", dirs_exist_ok=True)
    for path in files[1], files[5]:
        path.unlink()
    (killed := tmp_path / "c/.gpuforest-x").mkdir()
    (killed / files[5].name).write_bytes(b"ARROW1")
    grown.clear()
    assert_same(batch.fit(forest(), X, Y, checkpoint="c"), whole)
    assert (grown, killed.exists()) == ([5], False)


def test_a_damaged_renamed_or_foreign_file_in_a_checkpoint_is_named(tmp_path):
    batch.fit(forest(), X, Y, checkpoint="c", every=0)
    batch.fit(forest(random_state=4), X, Y, checkpoint="other", every=0)
    first, path = sorted(tmp_path.glob("c/trees-*"))[::8]
    for content, message in [
        (path.read_bytes()[:-20], f"{path.name} is damaged.*delete that file"),
        (first.read_bytes(), f"{path.name} does not hold the trees"),
        ((tmp_path / "other" / path.name).read_bytes(), "random_state"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            batch.fit(forest(), X, Y, checkpoint="c")


def test_shards_share_a_checkpoint_in_an_object_store(bucket, grown, caplog):
    caplog.set_level("INFO", "gpuforest")
    places = {"checkpoint": bucket.url("job/c"), "out": bucket.url("job/s{shard}")}
    fit_until(6, forest(), X, Y, shard=(1, 2), **places)
    grown.clear()
    write_shards(forest(), count=2, **places)
    assert grown == [0, 1, 2, 3, 6, 7, 8]
    assert_same(batch.merge(places["out"]), forest().fit(X, Y))
    assert "Saved s3://***@" in caplog.text
    assert all(
        SECRET.encode() not in text for text in [caplog.text.encode(), *map(bucket.get, bucket.keys())]
    )


def test_merge_wants_each_shard_once():
    write_shards(forest())
    write_shards(forest(), count=2, out="half{shard}")
    batch.fit(forest(n_estimators=1), X, Y, checkpoint="c").save("model")
    for paths, message in [
        (["s0", "s2"], "Of 3 shards, numbered from 0, these are missing: 1"),
        (["s0", "s1", "s2", "./s1"], "Shard 1/3 is repeated"),
        (["s0", "half1"], r"number of shards \(2, not 3\)"),
        (["s0", "model"], "a whole model, not a shard"),
        (["c/trees-000000-000000.arrow"], "part of a checkpoint, not a shard"),
        ("t{shard}", "missing: there is no file t0"),
        ([], "no shards"),
    ]:
        with pytest.raises(ValueError, match=message):
            batch.merge(paths)
    for path, message in [("s0", "gpuforest merge"), ("c/trees-000000-000000.arrow", "part of a checkpoint")]:
        with pytest.raises(ModelFileError, match=message):
            gpuforest.load(path)


def test_a_merged_model_holds_no_rows_and_grows_further():
    write_shards(forest())
    batch.merge("s{shard}").save("merged")
    whole = forest().fit(X, Y)
    whole.save("whole")
    assert read_arrays("merged", False).keys() == (read_arrays("whole", False).keys())
    longer = gpuforest.load("merged").set_params(warm_start=True, n_estimators=10).fit(X, Y)
    assert longer.fingerprint() == forest(n_estimators=10).fit(X, Y).fingerprint()


@pytest.mark.parametrize(
    ("parameters", "shard", "message"),
    [
        ({"random_state": None}, (0, 2), "random_state"),
        ({"ccp_alpha": "oob"}, (0, 2), "ccp_alpha='oob' needs all the trees"),
        ({"oob_score": np.dot}, (0, 2), "function as oob_score"),
        ({"warm_start": True}, (0, 2), "warm_start"),
        ({}, (2, 2), "no shard 2/2"),
        ({}, (0, 10), "10 shards are more than the 9 trees"),
    ],
)
def test_what_cannot_be_sharded_is_refused_before_the_table_is_read(parameters, shard, message):
    with pytest.raises(ValueError, match=message):
        batch.fit_shard(forest(**parameters), None, None, shard=shard, out="s")


def test_a_misspelt_argument_is_refused():
    with pytest.raises(TypeError, match="weights"):
        batch.fit(forest(), X, Y, checkpoint="c", weights=np.ones(300))


@pytest.mark.parametrize(
    ("seconds_a_tree", "most_in_a_part"), [(2.0, 10**6), (0.001, 10**6), (0.1, 1), (50, 1)]
)
def test_pacing_on_a_pretend_clock(seconds_a_tree, most_in_a_part, monkeypatch):
    """A device of 8 lanes, which finishes a batch's trees together."""
    now, rounds, saves = 0.0, [], [0.0]
    monkeypatch.setattr(pacing, "monotonic", lambda: now)

    def grow(trees):
        nonlocal now
        rounds.append(trees)
        for start in range(0, len(trees), most_in_a_part):
            n_trees = len(trees[start : start + most_in_a_part])
            now += seconds_a_tree * n_trees
            yield type("Part", (), {"n_trees": n_trees}), FastStats()

    pace = pacing.Pace(60)
    for _ in pace.in_rounds(grow, range(4000), lambda: 8):
        if pace.is_time_to_save():
            pace.note_saved()
            saves.append(now)
    assert [tree for trees in rounds for tree in trees] == list(range(4000))
    assert all(len(trees) % 8 == 0 for trees in rounds)
    assert np.diff([*saves, now]).max() <= 120
    assert len(saves) <= now / 60 + 40
    assert most_in_a_part > 1 or len(rounds) <= math.log(4000, 8) + 1
