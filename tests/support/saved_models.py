"""The small files in tests/saved, which every later version must open.

When the format changes, add a folder for it, and leave the others: `python -m tests.support.saved_models`.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import gpuforest
from gpuforest import batch
from gpuforest.model_file import FORMAT_VERSION, container
from tests.oracles.families import GAMMA

SAVED = Path(__file__).parents[1] / "saved"
TABLE = pq.read_table(SAVED / "table.parquet")
X = TABLE.select(["x", "close", "colour", "shop", "z"])
LABEL, VALUE, FLAG = TABLE["label"], TABLE["value"], TABLE["flag"]
N_PREDICTED = 24

_COMMON = {"random_state": 1, "level_penalty": 0, "n_jobs": 1, "device": "cpu"}


def read_arrays(path, memory_map=False):
    return container.parse_arrays(path, container.read_contents(path, memory_map))


def job():
    """Of the saved checkpoint and shards."""
    return gpuforest.RandomForestClassifier(4, max_depth=3, oob_score=True, **_COMMON)


def answers(model):
    """All that a model predicts for the first rows."""
    rows = X.slice(0, N_PREDICTED)
    found = {"predictions": getattr(model, "predict_proba", model.predict)(rows)}
    if model._state.tree_params.quantiles:
        found["quantiles"] = model.predict_quantiles(rows, [0.1, 0.9])
    if hasattr(model, "predict_survival"):
        found["survival"] = model.predict_survival(rows, [1.0, 3.0])
    return {name: array.tolist() for name, array in found.items()} | {
        "fingerprint": model.fingerprint(),
        "oob_score": getattr(model, "oob_score_", None),
    }


def fit_every_kind():
    small = _COMMON | {"min_samples_split": 24}
    two = small | {"n_estimators": 2}
    leaves = {"regressors": ["x", "z"], "min_samples_leaf": 15}
    classifier, regressor = gpuforest.RandomForestClassifier, gpuforest.RandomForestRegressor
    return {
        "classifier": classifier(oob_score=True, class_weight={"low": 2}, **two).fit(X, LABEL),
        "regressor": regressor(oob_score=True, **two).fit(X, VALUE),
        "classification-tree": gpuforest.DecisionTreeClassifier(**small).fit(X, LABEL),
        "regression-tree": gpuforest.DecisionTreeRegressor(**small).fit(X, VALUE),
        "pruned-tree": gpuforest.DecisionTreeRegressor(ccp_alpha="cv", **small).fit(X, VALUE),
        "pruned-forest": classifier(ccp_alpha="oob", max_leaf_nodes=9, **two).fit(X, LABEL),
        "quantiles": regressor(quantiles=True, **two).fit(X, VALUE),
        "chi2": classifier(criterion="chi2", significance=0.5, **two).fit(X, LABEL),
        "absolute-error": regressor(criterion="absolute_error", **two).fit(X, VALUE),
        "poisson": regressor(criterion="poisson", **two).fit(X, np.round(VALUE), exposure=np.exp(TABLE["z"])),
        "outputs": regressor(**two).fit(X, TABLE.select(["value", "z"])),
        "own-criterion": regressor(criterion=GAMMA, **two).fit(X, VALUE),
        "linear-tree": gpuforest.ModelTree("linear", **leaves, **small).fit(X, VALUE),
        "logistic": gpuforest.ModelForest("logistic", **leaves, **two).fit(X, FLAG),
        "survival": gpuforest.ModelForest("survival", **leaves, **two).fit(
            X, TABLE.select(["value", "flag"])
        ),
    }


def write(folder):
    folder.mkdir()
    models = fit_every_kind()
    for name, model in models.items():
        model.save(folder / f"{name}.arrow")
    (folder / "job").mkdir()
    for number in range(2):
        batch.fit_shard(job(), X, LABEL, shard=(number, 2), out=folder / "job/shard-{shard}.arrow")
    batch.fit(job(), X, LABEL, checkpoint=folder / "job/checkpoint", every=0)
    for path in sorted(folder.glob("job/checkpoint/trees-*"))[2:]:
        path.unlink()
    lines = [f" {json.dumps(name)}: {json.dumps(answers(model))}" for name, model in models.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(SAVED / f"format-{FORMAT_VERSION}")
