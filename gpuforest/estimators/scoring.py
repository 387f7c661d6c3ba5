"""Scores predictions against targets that are given in any of the ways that `fit` takes them."""

from typing import Any

import numpy as np

from gpuforest.criteria.model_trees import encode_survival
from gpuforest.criteria.survival import concordance
from gpuforest.criteria.targets import encode_outputs
from gpuforest.data.arrays import to_host
from gpuforest.data.labels import encode_classes, encode_weights
from gpuforest.io.inputs import open_inputs
from gpuforest.tree.model_state import ModelState

ACCURACY, R2, CONCORDANCE = "accuracy", "R2", "concordance"


def usual_metric(state: ModelState) -> str:
    if state.tree_params.criterion == "survival":
        return CONCORDANCE
    return R2 if state.classes is None else ACCURACY


def measure(
    metric: str, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
) -> float:
    if metric == CONCORDANCE:
        return concordance(truth, predicted, weights)
    if metric == ACCURACY:
        return float(np.average(truth == predicted, weights=weights))
    from sklearn.metrics import r2_score

    return float(r2_score(truth, predicted, sample_weight=weights))


def _computed(data: Any) -> Any:
    return data.compute() if hasattr(type(data), "__dask_graph__") else data


def score(model: Any, X: Any, y: Any, sample_weight: Any, **more: Any) -> float:
    """`more` goes to `predict`."""
    metric, vectors = usual_metric(model._require_fit()), {"y": y, "sample_weight": sample_weight}
    if hasattr(type(X), "__dask_graph__"):
        vectors = {key: X[given] if isinstance(given, str) else given for key, given in vectors.items()}
    else:
        X, vectors = open_inputs(X, vectors)
    predicted = _computed(model.predict(X, **more))
    predicted = to_host(predicted) if hasattr(predicted, "device") else np.asarray(predicted)
    y, n_rows = _computed(vectors["y"]), len(predicted)
    weights = encode_weights(_computed(vectors["sample_weight"]), n_rows)
    if metric == ACCURACY:
        classes, numbers = encode_classes(y, n_rows)
        _refuse_other_labels(classes, model.classes_)
        truth = classes[to_host(numbers)]
    else:
        truth = to_host((encode_survival if metric == CONCORDANCE else encode_outputs)(y, n_rows))
    return measure(metric, truth, predicted, None if weights is None else to_host(weights))


def _refuse_other_labels(given: np.ndarray, known: np.ndarray) -> None:
    if isinstance(given[0], str) != isinstance(known[0], str):
        raise ValueError(
            f"y has labels such as {given[0]!r}, but the model's classes are such as {known[0]!r}."
        )
