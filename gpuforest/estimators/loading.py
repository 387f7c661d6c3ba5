"""Turning a model file back into an estimator."""

import os
from typing import Any

from sklearn.base import is_classifier

from gpuforest import model_file
from gpuforest._core.leaf_models import CONSTANT, LEAF_MODELS
from gpuforest.backends import select_backend
from gpuforest.estimators.access import fit_spec, set_fitted
from gpuforest.estimators.base import TreeEstimator
from gpuforest.estimators.forests import RandomForestClassifier, RandomForestRegressor
from gpuforest.estimators.model_trees import ModelEstimator, ModelForest, ModelTree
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
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path
        A file name, or an object-store URL.
    device : str, default="auto"
        Where the model is to predict, whichever device it was fitted on.
    memory_map : bool, default=True
        If True, the trees stay in the file, and processes share their memory. If False, they are read in.

    Returns
    -------
    estimator
        A fitted estimator of the class that was saved.

    Raises
    ------
    ModelFileError
        If the file is damaged, is not a model, or needs a newer gpuforest.

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_wine
    >>> model = gpuforest.RandomForestClassifier(10).fit(*load_wine(return_X_y=True))
    >>> model.save("wine.arrow")
    >>> gpuforest.load("wine.arrow").fingerprint() == model.fingerprint()
    True
    """
    if device != "auto":
        select_backend(device, None)
    return restore(model_file.read(path, memory_map), path, device)


def restore(saved: model_file.SavedModel, path: str | os.PathLike[str], device: str) -> Any:
    """Return the fitted estimator for the contents of the file `path`, after checking that they agree."""
    with model_file.as_model_file_error(path):
        model = _ESTIMATORS[saved.estimator](**saved.parameters | {"device": device})
        fit_spec(model)
        forest = saved.state.forest
        has_models = isinstance(model, ModelEstimator)
        leaf_model = LEAF_MODELS[saved.state.tree_params.criterion] if has_models else CONSTANT
        if (
            (is_classifier(model) and not has_models) != (forest.n_classes > 0)
            or forest.leaves.model != leaf_model
            or (isinstance(model, DecisionTree) and forest.n_trees != 1)
        ):
            raise ValueError(f"its trees are not those of a {saved.estimator}")
    set_fitted(model, FitResult(saved.state))
    return model
