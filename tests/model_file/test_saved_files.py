"""Files that earlier versions wrote still open, and mean the same."""

import json
import shutil

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

import gpuforest
from gpuforest import batch
from gpuforest.model_file import FORMAT_VERSION
from tests.oracles.model_file import leaves_of
from tests.support.saved_models import LABEL, SAVED, VALUE, X, answers, fit_every_kind, job

pytestmark = pytest.mark.filterwarnings("ignore:No tree left out")

EXPECTED = {
    f"{path.parent.name}/{name}": expected
    for path in sorted(SAVED.glob("format-*/expected.json"))
    for name, expected in json.loads(path.read_text()).items()
}


def test_every_format_has_its_files():
    assert {name.split("/")[0] for name in EXPECTED} == {f"format-{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_saved_model_gives_its_old_answers(name, tmp_path):
    gpuforest.load(SAVED / f"{name}.arrow").save(tmp_path / "again")
    for path in SAVED / f"{name}.arrow", tmp_path / "again":
        found, expected = answers(gpuforest.load(path, device="cpu")), dict(EXPECTED[name])
        # NumPy's exp differs among processors in its last bit.
        np.testing.assert_allclose(found.pop("survival", 0), expected.pop("survival", 0), rtol=1e-12)
        assert found == expected


@pytest.mark.parametrize("name", EXPECTED)
def test_the_documented_format_is_the_real_one(name):
    model = gpuforest.load(SAVED / f"{name}.arrow", device="cpu")
    np.testing.assert_array_equal(leaves_of(SAVED / f"{name}.arrow", X), model.apply(X).reshape(len(X), -1))


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("format-1")])
def test_the_same_fit_gives_the_model_of_format_1(name):
    model = gpuforest.load(SAVED / f"{name}.arrow", device="cpu")
    again = clone(model).fit(X, LABEL if is_classifier(model) else VALUE)
    assert (answers(again), again._state.digest) == (EXPECTED[name], model._state.digest)


@pytest.mark.parametrize("folder", sorted(SAVED.glob("*/job")), ids=lambda folder: folder.parent.name)
def test_a_saved_checkpoint_resumes_and_saved_shards_merge(folder, tmp_path, caplog):
    caplog.set_level("INFO", "gpuforest")
    whole = answers(job().fit(X, LABEL))
    assert answers(batch.merge(folder / "shard-{shard}.arrow").set_params(device="cpu")) == whole
    checkpoint = shutil.copytree(folder / "checkpoint", tmp_path / "checkpoint")
    assert answers(batch.fit(job(), X, LABEL, checkpoint=checkpoint)) == whole
    assert "has 2 of 4 trees" in caplog.text


@pytest.mark.slow
def test_every_kind_of_fit_gives_the_pinned_trees_and_predictions():
    """A release that changes the trees on purpose pins them again, and says so in the changelog."""
    pinned = json.loads((SAVED / "pickles-0.2.0/expected.json").read_text())
    found = {name: answers(model) for name, model in fit_every_kind().items()}
    survival = (each["survival"].pop("survival") for each in (found, pinned))
    np.testing.assert_allclose(*survival, rtol=1e-12)
    assert found == pinned
