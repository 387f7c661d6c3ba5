"""Scores predictions against targets that are given in any of the ways that `fit` takes them."""

from typing import Any

import numpy as np

from gpuforest.criteria.model_trees import encode_survival
from gpuforest.criteria.targets import encode_outputs
from gpuforest.data.arrays import to_host
from gpuforest.data.labels import encode_classes, encode_weights
from gpuforest.fit.scoring import ACCURACY, CONCORDANCE, default_metric, evaluate
from gpuforest.fit.tables import computed
from gpuforest.io.inputs import open_inputs
from gpuforest.tree.model_state import state_of


def score(model: Any, X: Any, y: Any, sample_weight: Any, **more: Any) -> float:
    """Return the model's default metric on these rows. `more` is passed to `predict`."""
    metric = default_metric(state_of(model))
    X, vectors = open_inputs(X, {"y": y, "sample_weight": sample_weight})
    predicted = computed(model.predict(X, **more))
    predicted = to_host(predicted) if hasattr(predicted, "device") else np.asarray(predicted)
    y, n_rows = computed(vectors["y"]), len(predicted)
    weights = encode_weights(computed(vectors["sample_weight"]), n_rows)
    if metric == ACCURACY:
        classes, numbers = encode_classes(y, n_rows)
        _check_label_type(classes, model.classes_)
        truth = classes[to_host(numbers)]
    else:
        truth = to_host((encode_survival if metric == CONCORDANCE else encode_outputs)(y, n_rows))
    return evaluate(metric, truth, predicted, None if weights is None else to_host(weights))


def _check_label_type(given: np.ndarray, known: np.ndarray) -> None:
    if isinstance(given[0], str) != isinstance(known[0], str):
        raise ValueError(
            f"y has labels such as {given[0]!r}, but the model's classes are such as {known[0]!r}."
        )
