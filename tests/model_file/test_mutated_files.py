"""Seeded damage to the saved files gives a clear error or, where nothing can tell, a model that is safe.

The checksum notices all accidents. So most tests here repair it, as a faulty writer would, to reach the
checks behind it. GPUFOREST_MUTATIONS sets how many they try.
"""

import contextlib
import json
import os
import random
import shutil
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest

import gpuforest
from gpuforest import ModelFileError, batch
from gpuforest.model_file import FORMAT_VERSION, container
from tests.oracles.model_file import leaves_of
from tests.support.saved_models import LABEL, SAVED, X, answers, job, read_arrays

pytestmark = pytest.mark.filterwarnings("ignore")

FOLDER = SAVED / f"format-{FORMAT_VERSION}"
ROUNDS = int(os.environ.get("GPUFOREST_MUTATIONS", "40"))
ROWS = X.slice(0, 12)
ODD_VALUES = [None, True, -1, 0, 1, 2, 2**31, 2**63, 10**30, -0.5, 1e308, float("nan"), "", "x", [], [-1], {}]


def change_bytes(source, path, rng):
    """Anywhere, Arrow's own descriptions included."""
    whole = pa.py_buffer(source.read_bytes())
    at = pa.ipc.open_file(whole).get_batch(0)["crc32"].buffers()[1].address - whole.address
    content = bytearray(whole)
    for _ in range(rng.choice([1, 1, 3])):
        content[rng.randrange(len(content))] ^= rng.choice([1, 128, rng.randrange(1, 256)])
    content[at : at + 4] = struct.pack("<I", zlib.crc32(content[:at] + content[at + 4 :]))
    path.write_bytes(content)


def places_in(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def change_metadata(source, path, rng):
    arrays = read_arrays(source, memory_map=False)
    metadata = json.loads(bytes(arrays["metadata"].to_pylist()))
    parent, key = rng.choice(list(places_in(metadata)))
    if rng.random() < 0.15:
        del parent[key]
    else:
        parent[key] = rng.choice(ODD_VALUES)
    container.write_arrays(path, arrays | {"metadata": pa.array(json.dumps(metadata).encode(), pa.uint8())})


def change_an_array(source, path, rng):
    arrays = read_arrays(source, memory_map=False)
    name = rng.choice([name for name in arrays if name != "metadata" and len(arrays[name])] + ["nodes"] * 2)
    array, how = arrays.pop(name), rng.randrange(10)
    at, items = rng.randrange(len(array)), array.to_pylist()
    if how == 0:
        arrays[name] = pa.array(items[: rng.choice([0, at, -1])], array.type)
    elif how == 1:
        arrays[name] = pa.array(range(len(items)), rng.choice([pa.int64(), pa.float32(), pa.uint32()]))
    elif how == 2:
        pass  # it is lost
    elif how == 3 or not pa.types.is_primitive(array.type) or array.type == pa.bool_():
        items[at] = rng.choice([None, items[0], items[-1]])
        arrays[name] = pa.array(items, array.type)
    else:
        numbers = array.to_numpy().copy()
        words, n_bits = numbers.view(f"u{numbers.itemsize}"), 8 * numbers.itemsize
        word = int(words[at])
        odd = [0, -1, word + 1, word - 1, word + 2, *(word ^ 1 << rng.randrange(n_bits) for _ in range(4))]
        words[at] = rng.choice(odd) % 2**n_bits
        arrays[name] = pa.array(numbers)
    container.write_arrays(path, arrays)


CHANGES = [change_bytes, change_metadata, change_an_array]


def use(model):
    """All that reads the trees. A model whose columns were changed may refuse the table."""
    assert model.feature_importances_.shape == (model.n_features_in_,)
    for tree in getattr(model, "estimators_", [model]):
        assert tree.tree_.node_count == len(tree.tree_.value) == len(tree.tree_.impurity)
    assert str(model.describe())
    try:
        model.schema_.encode(X).block(0, len(X))
    except (ValueError, TypeError):
        return
    assert len(answers(model)["predictions"]) == 24


@pytest.mark.parametrize("source", sorted(FOLDER.rglob("*.arrow")), ids=lambda path: path.stem)
def test_any_accident_is_noticed(source, tmp_path):
    whole, rng, path = source.read_bytes(), random.Random(source.name), tmp_path / "file"
    for _ in range(ROUNDS // 4):
        at, length = rng.randrange(len(whole)), rng.choice([1, 8, 512])
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        zeroed = whole[:at] + bytes(len(whole[at : at + length])) + whole[at + length :]
        for content in {flipped, zeroed, whole[:at], whole[:at] + whole[at + length :]} - {whole}:
            path.write_bytes(content)
            with pytest.raises(
                ModelFileError, match=r"file is (damaged|not a gpuforest model|in model format)"
            ):
                gpuforest.model_file.read_fragment(path, memory_map=False)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("source", sorted(FOLDER.glob("*.arrow")), ids=lambda path: path.stem)
def test_a_forged_model_is_refused_or_safe(source, change, tmp_path):
    n_refused, path, original = 0, tmp_path / "file", gpuforest.load(source)
    for seed in range(ROUNDS):
        change(source, path, random.Random(f"{source.name} {seed}"))
        try:
            model = gpuforest.load(path, device="cpu", memory_map=False)
        except ModelFileError:
            n_refused += 1
            continue
        use(model)
        if change is change_an_array and model.schema_ == original.schema_:
            # Compiled code does not notice a read out of bounds, but this reader would.
            np.testing.assert_array_equal(leaves_of(path, ROWS), model.apply(ROWS).reshape(len(ROWS), -1))
    assert n_refused


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["shard-0", "shard-1", "trees-000000-000000", "trees-000001-000001"])
def test_a_forged_shard_or_checkpoint_is_refused_or_safe(name, change, tmp_path):
    [source], n_refused = FOLDER.rglob(f"{name}.arrow"), 0
    for seed in range(ROUNDS // 2):
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(tmp_path / "job")
        folder = shutil.copytree(source.parent, tmp_path / "job")
        change(source, folder / source.name, random.Random(f"{name} {seed}"))
        try:
            if name.startswith("shard"):
                model = batch.merge(folder / "shard-{shard}.arrow").set_params(device="cpu")
            else:
                model = batch.fit(job(), X, LABEL, checkpoint=folder)
        except ValueError as error:
            assert str(folder) in str(error)  # noqa: PT017
            n_refused += 1
            continue
        use(model)
    assert n_refused
