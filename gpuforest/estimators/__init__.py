"""The estimators: scikit-learn's protocol around the engine."""

from gpuforest.criteria import Criterion
from gpuforest.estimators.forests import RandomForestClassifier, RandomForestRegressor
from gpuforest.estimators.loading import load
from gpuforest.estimators.model_trees import ModelForest, ModelTree
from gpuforest.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.model_file import ModelFileError

__all__ = [
    "Criterion",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ModelFileError",
    "ModelForest",
    "ModelTree",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
]
