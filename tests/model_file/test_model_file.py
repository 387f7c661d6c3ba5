"""A saved model comes back whole, and a bad file is refused."""

import datetime
import errno
import json
import os
import shutil
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.metrics import f1_score

import gpuforest
import gpuforest_kernels
from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ModelFileError,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.backends.cpu.validation import find_forest_error
from gpuforest.estimators.access import set_fitted
from gpuforest.fit.driver import FitResult
from gpuforest.io.atomic import atomic_write
from gpuforest.model_file import container
from gpuforest.tree.forest import PerTree
from gpuforest_kernels import layout
from tests.support.object_store import SECRET
from tests.support.saved_models import read_arrays

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300)),
        "close": 1 + rng.integers(0, 9, 300) * 1e-13,
        "colour": rng.choice(["red", "grün", "青", None], 300),
        "shop": rng.integers(0, 150, 300).astype(str),
    }
)
LABELS = pd.Series(rng.integers(0, 3, 300), name="label")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file semantics")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.arrow"


def small_forest(estimator=RandomForestClassifier):
    return estimator(2, min_samples_split=12, level_penalty=0, random_state=0).fit(TABLE, LABELS)


@pytest.fixture
def saved(path):
    model = small_forest()
    model.save(path)
    return model


@pytest.mark.parametrize("memory_map", [True, False])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(40, oob_score=True, class_weight={2: 3.5}, voting="hard", max_samples=50),
        RandomForestRegressor(90, oob_score=True, max_features=1.0, random_state=2**64 - 1),
        DecisionTreeClassifier(
            criterion="log_loss", min_samples_leaf=2, categorical_features=["colour", "shop", "close"]
        ),
        DecisionTreeRegressor(max_depth=np.int64(3), categorical_features=None),
    ],
    ids=lambda model: type(model).__name__,
)
def test_everything_comes_back(model, memory_map, path):
    table = TABLE if model.categorical_features else TABLE[["x", "close"]]
    model.fit(table, LABELS, np.arange(len(table)) % 3).save(path)
    loaded = gpuforest.load(path, memory_map=memory_map)
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    assert loaded.fingerprint() == model.fingerprint()
    for name in vars(model).keys() - {"_state", "forest_", "oob_decision_function_", "oob_prediction_"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name), name)
    np.testing.assert_array_equal(loaded.predict(table), model.predict(table))
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    loaded.save(again := path.with_name("again"))
    assert again.read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["a", "b", "é"]),
        np.array([2**63, 2**63 + 1, 2**64 - 1], np.uint64),
        np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        np.array([False, True, True]),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_and_their_weights_come_back_as_given(classes, path):
    table = TABLE[["x"]]
    model = DecisionTreeClassifier(class_weight={classes[1]: 2}).fit(table, classes[LABELS])
    model.save(path)
    loaded = gpuforest.load(path)
    np.testing.assert_array_equal(loaded.predict(table), model.predict(table), strict=True)
    assert loaded.class_weight == model.class_weight


def test_parameters_that_are_objects_are_saved_as_plain_values(path):
    class Custom(RandomForestClassifier):
        pass

    mask = np.array([False, False, True, True])
    model = Custom(40, oob_score=f1_score, random_state=np.random.default_rng(0), categorical_features=mask)
    model.fit(TABLE, LABELS > 0).save(path)
    loaded = gpuforest.load(path)
    assert (type(loaded), loaded.oob_score, loaded.oob_score_) == (Custom.__base__, True, model.oob_score_)
    assert clone(loaded).fit(TABLE, LABELS > 0).fingerprint() == model.fingerprint()


def with_additions(model, starts=(0, 2, 5), extra=None):
    attached = {"a/b": PerTree(np.arange(5, dtype=np.float32), np.array(starts))}
    extras = {"ü": np.array([2**64 - 1], np.uint64) if extra is None else extra, "none": np.empty(0)}
    set_fitted(
        model,
        FitResult(replace(model._state, forest=replace(model.forest_, attached=attached), extras=extras)),
    )
    return model


def test_attachments_and_extras_come_back(path):
    model = with_additions(small_forest())
    model.save(path)
    loaded = gpuforest.load(path)
    assert (list(loaded.forest_.attached), list(loaded._state.extras)) == (["a/b"], ["ü", "none"])
    for mine, theirs in zip(
        *([*each.forest_.attached["a/b"], *each._state.extras.values()] for each in (model, loaded)),
        strict=True,
    ):
        np.testing.assert_array_equal(mine, theirs, strict=True)


@pytest.mark.parametrize("starts", [(0, 5), (0, 6, 5), (1, 2, 5), (0, 2, 6), (0, -(2**63), 5)])
def test_offsets_of_attachments_are_checked(starts, path):
    with_additions(small_forest(), starts).save(path)
    with pytest.raises(ModelFileError, match="offsets of a/b"):
        gpuforest.load(path)


@pytest.mark.parametrize("extra", [np.zeros((2, 2)), np.array(["a"])])
def test_what_cannot_be_kept_is_refused(extra, path):
    with pytest.raises(TypeError, match="ü cannot be saved"):
        with_additions(small_forest(), extra=extra).save(path)


def test_the_scratch_folder_stays_behind(saved, path):
    saved.set_params(scratch_dir=path.parent / "private", device=("cuda:0", "cuda:1")).save(path)
    assert b"private" not in path.read_bytes()
    assert (gpuforest.load(path).scratch_dir, gpuforest.load(path).device) == (None, "auto")


def test_a_loaded_forest_grows_further(path):
    RandomForestRegressor(2).fit(TABLE, LABELS).save(path)
    loaded = gpuforest.load(path).set_params(warm_start=True, n_estimators=5)
    with pytest.raises(ValueError, match="change in the data"):
        loaded.fit(TABLE, LABELS + 1)
    whole = RandomForestRegressor(5, random_state=loaded.seed_).fit(TABLE, LABELS)
    assert loaded.fit(TABLE, LABELS).fingerprint() == whole.fingerprint()


def test_load_chooses_the_device(saved, path):
    saved.set_params(device="cuda:7").save(path)
    assert (gpuforest.load(path).device, gpuforest.load(path, device="cpu").device) == ("auto", "cpu")
    with pytest.raises(ValueError, match="tpu"):
        gpuforest.load(path, device="tpu")


@posix_only
@pytest.mark.parametrize("memory_map", [True, False])
def test_the_trees_are_mapped_not_copied(saved, path, memory_map):
    nodes = gpuforest.load(path, memory_map=memory_map).forest_.nodes
    position = path.read_bytes().index(nodes.tobytes())
    with path.open("rb+") as file:
        file.seek(position)
        file.write(b"\7")
    assert nodes[0, 0] == (7 if memory_map else 1)


@posix_only
def test_saving_over_a_mapped_file_harms_no_model(saved, path):
    loaded = gpuforest.load(path)
    loaded.save(path)
    DecisionTreeRegressor().fit([[0.0]], [1.0]).save(path)
    np.testing.assert_array_equal(loaded.predict_proba(TABLE), saved.predict_proba(TABLE))
    assert gpuforest.load(path).predict([[0.0]]) == [1]


def test_a_failed_write_leaves_the_old_file(path):
    def write_half():
        with atomic_write(path) as temporary:
            temporary.write_text("ne")
            raise OSError("No space left on device")

    path.write_text("old")
    with pytest.raises(OSError, match="No space"):
        write_half()
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


@posix_only
def test_permissions_and_links_are_those_of_a_plain_write(saved, path):
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    plain.chmod(0o600)
    (link := path.with_name("link")).symlink_to(plain)
    saved.save(link)
    assert link.is_symlink()
    assert (plain.read_bytes(), stat.S_IMODE(plain.stat().st_mode)) == (path.read_bytes(), 0o600)


def test_an_object_store(saved, path, bucket):
    saved.save(bucket.url("models/m.arrow"))
    assert bucket.get("models/m.arrow") == path.read_bytes()
    assert gpuforest.load(bucket.url("models/m.arrow")).fingerprint() == saved.fingerprint()
    bucket.put("cut", path.read_bytes()[:-9])
    with pytest.raises(ModelFileError, match=r"cut.* is damaged") as refusal:
        gpuforest.load(bucket.url("cut"))
    assert SECRET not in str(refusal.value)


def test_a_wrong_path_is_named(saved, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        saved.save(tmp_path / "absent" / "model")
    with pytest.raises(IsADirectoryError):
        saved.save(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        gpuforest.load(tmp_path / "absent")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_model(saved, path, monkeypatch, error):
    def fail(*_):
        raise error

    other, before = small_forest(RandomForestRegressor), path.read_bytes()
    for step in "gpuforest.model_file.container._compute_checksum_of", "os.fsync", "pathlib.Path.replace":
        with monkeypatch.context() as patch:
            patch.setattr(step, fail)
            with pytest.raises(type(error)):
                other.save(path)
        assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@posix_only
def test_a_write_that_the_system_cuts_short_leaves_the_old_model(saved, path):
    import resource

    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*model.arrow: File too large"):
            saved.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@posix_only
def test_a_model_predicts_where_no_cache_can_be_written(saved, path, tmp_path):
    # Permissions do not stop root. A file in the place of each folder stops everyone.
    install = tmp_path / "install"
    for package in gpuforest, gpuforest_kernels:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(package.__file__).parent, install / package.__name__, ignore=ignored)
    for folder in list(install.glob("*/**/")):
        (folder / "__pycache__").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(path / "absent"))
    TABLE.to_parquet(table := tmp_path / "t.parquet")
    command = [sys.executable, "-m", "gpuforest", "predict", path, table, "--out", tmp_path / "p.parquet"]
    subprocess.run([*command, "--device", "cpu"], cwd=install, env=os.environ | blocked, check=True)
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "p.parquet")["prediction"], saved.predict(TABLE))
    assert not list(tmp_path.rglob("*.nbc"))


def test_foreign_and_newer_files(saved, path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(container, "FORMAT_VERSION", container.FORMAT_VERSION + 1)
        saved.save(path)
    with pytest.raises(ModelFileError, match="Upgrade gpuforest"):
        gpuforest.load(path)
    for write in (TABLE.to_feather, TABLE.to_parquet, TABLE.to_pickle, TABLE.to_csv):
        write(path)
        with pytest.raises(ModelFileError, match="not a gpuforest model"):
            gpuforest.load(path)


def test_every_cut_and_every_changed_byte_is_noticed(path):
    DecisionTreeClassifier(max_depth=2).fit(TABLE[["x", "colour"]], LABELS).save(path)
    whole = path.read_bytes()
    flips = np.random.default_rng(1).integers(1, 256, len(whole))
    changed = [whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :] for at, flip in enumerate(flips)]
    for contents in [*changed, *(whole[:at] for at in range(0, len(whole), 7)), whole + whole]:
        path.write_bytes(contents)
        with pytest.raises(ModelFileError):
            gpuforest.load(path, memory_map=False)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda m, a: m.pop("growth"), "'growth' is missing"),
        (lambda m, a: m.update(estimator="Booster"), "Booster"),
        (lambda m, a: m.update(estimator="DecisionTreeClassifier", parameters={}), "not those of"),
        (lambda m, a: m.update(estimator="RandomForestRegressor", parameters={}), "not those of"),
        (lambda m, a: m["parameters"].update(voting=3), "voting"),
        (lambda m, a: m["growth"].update(seed="1"), "seed"),
        (lambda m, a: m["schema"].update(n_columns=10**12, names=None), "number of columns"),
        (lambda m, a: m["fast_stats"].update(skipped=2**31), "fast_stats"),
        (lambda m, a: m["stage_seconds"].update(grow=None), "stage_seconds"),
        (lambda m, a: m["leaves"].update(n_values=True), "n_values"),
        (lambda m, a: m["growth"].update(ccp_alpha="oob"), "pruning"),
        (lambda m, a: m["schema"].update(scales=[{"column": 0, "kind": "dates", "offset": "1"}]), "column 0"),
        (lambda m, a: m["forest"].update(n_classes=2), "out of range"),
        (lambda m, a: a.update(classes=a["classes"][:2]), "classes"),
        (lambda m, a: a.update(nodes=a["nodes"].cast(pa.int64())), "nodes"),
        (lambda m, a: a.update(nodes=a["nodes"][:-3]), "offsets"),
        (lambda m, a: a.update(node_starts=pa.array([0, -5, len(a["nodes"]) // 3])), "offsets"),
        (lambda m, a: a.update(records=pa.array([-1] * len(a["records"]))), "out of range"),
    ],
)
def test_inconsistent_contents_are_refused(saved, path, edit, cause):
    # The checksum is valid, as it would be from a faulty writer.
    arrays = read_arrays(path, memory_map=False)
    metadata = json.loads(arrays["metadata"].to_numpy().tobytes())
    edit(metadata, arrays)
    arrays["metadata"] = pa.array(np.frombuffer(json.dumps(metadata).encode(), np.uint8))
    container.write_arrays(path, arrays)
    with pytest.raises(ModelFileError, match=cause):
        gpuforest.load(path)


@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
def test_every_index_in_the_trees_is_checked(estimator):
    model = small_forest(estimator)
    forest, n_levels = model.forest_, model.schema_.n_levels
    assert find_forest_error(forest, n_levels) is None
    for column in 2, 3:  # levels as a mask, and as records
        assert find_forest_error(forest, np.where(np.arange(4) == column, n_levels // 2, n_levels))

    def is_refused(node, word, value):
        nodes = forest.nodes.copy()
        nodes[node, word] = value
        return find_forest_error(replace(forest, nodes=nodes), n_levels) is not None

    for node, (link, test, payload) in enumerate(forest.nodes.tolist()):
        if link < layout.LEAF:
            assert all(is_refused(node, layout.LINK, wrong) for wrong in (0, link + 2, layout.LEAF - 1))
            assert is_refused(node, layout.TEST, test & ~layout.FEATURE_MASK | len(n_levels))
            assert is_refused(node, layout.TEST, test ^ 2)  # between a numeric and a categorical column
            assert is_refused(node, layout.TEST, test | 7 << layout.KIND_SHIFT)
            has_record = test >> layout.KIND_SHIFT > layout.LEVEL_MASK
        else:
            assert is_refused(node, layout.LINK, 1)
            assert is_refused(node, layout.TEST, 0x7FF00000)  # no class, and no finite value
            assert is_refused(node, layout.TEST, layout.LEAF_RECORD | 9999)
            has_record = test >= layout.LEAF_RECORD
        assert not has_record or is_refused(node, layout.PAYLOAD, payload + 1)


@pytest.mark.huge
def test_an_array_of_over_2_to_the_31_items(path):
    words = np.zeros(2**31 + 9, np.uint32)
    words[-1] = 7
    container.write_arrays(path, {"nodes": pa.array(words)})
    back = read_arrays(path, memory_map=True)["nodes"]
    assert (len(back), back[-1].as_py()) == (len(words), 7)
    path.unlink()
