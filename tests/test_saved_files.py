"""Files that earlier versions wrote still open, and mean the same."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone, is_classifier

import gpuforest

SAVED = Path(__file__).parent / "saved"
TABLE = pq.read_table(SAVED / "table.parquet")
X = TABLE.select(["x", "close", "colour", "shop", "z"])
FORMAT_1 = json.loads((SAVED / "format-1/expected.json").read_text())


@pytest.mark.filterwarnings("ignore:No tree left out")
@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1(name):
    model, expected = gpuforest.load(SAVED / f"format-1/{name}.arrow", device="cpu"), FORMAT_1[name]
    predicted = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    np.testing.assert_array_equal(predicted[:24], expected["predictions"])
    again = clone(model).fit(X, TABLE["label" if is_classifier(model) else "value"])
    for each in (model, again):
        assert (type(each).__name__, each.fingerprint()) == (name, expected["fingerprint"])
        assert getattr(each, "oob_score_", None) == expected["oob_score"]
    assert again._fitted.digest == model._fitted.digest
