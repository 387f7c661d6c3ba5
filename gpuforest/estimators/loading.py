"""Turning a model file back into an estimator."""

import os
from typing import Any

from sklearn.base import is_classifier

from gpuforest import model_file
from gpuforest.backends import select_backend
from gpuforest.criteria.model_trees import LINKS
from gpuforest.estimators.access import fit_spec, set_fitted
from gpuforest.estimators.base import TreeEstimator
from gpuforest.estimators.forests import RandomForestClassifier, RandomForestRegressor
from gpuforest.estimators.models import ModelEstimator, ModelForest, ModelTree
from gpuforest.estimators.trees import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.fit.driver import FitResult

_ESTIMATORS: dict[str, type[TreeEstimator]] = {
    cls.__name__: cls
    for cls in (
        RandomForestClassifier,
        RandomForestRegressor,
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        ModelForest,
        ModelTree,
    )
}


def load(path: str | os.PathLike[str], *, device: str = "auto", memory_map: bool = True) -> Any:
    """Read a model that `save` wrote. It predicts on `device`, whichever device it was fitted on.

    The trees stay in the file, which processes can share, unless `memory_map` is False.
    Raises `ModelFileError` if the file is damaged, is not a model, or needs a newer gpuforest.
    """
    if device != "auto":
        select_backend(device, None)
    return restore(model_file.read(path, memory_map), path, device)


def restore(saved: model_file.SavedModel, path: str | os.PathLike[str], device: str) -> Any:
    """The estimator that was read from `path`."""
    with model_file.as_model_file_error(path):
        model = _ESTIMATORS[saved.estimator](**saved.parameters | {"device": device})
        fit_spec(model)
        forest = saved.state.forest
        has_models = isinstance(model, ModelEstimator)
        link = LINKS[saved.state.tree_params.criterion] if has_models else None
        if (
            (is_classifier(model) and not has_models) != (forest.n_classes > 0)
            or forest.leaves.link != link
            or (isinstance(model, DecisionTree) and forest.n_trees != 1)
        ):
            raise ValueError(f"its trees are not those of a {saved.estimator}")
    set_fitted(model, FitResult(saved.state))
    return model
