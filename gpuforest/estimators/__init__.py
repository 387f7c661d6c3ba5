"""The estimators: scikit-learn's protocol around the engine."""

from gpuforest.estimators.forests import RandomForestClassifier, RandomForestRegressor
from gpuforest.estimators.loading import load
from gpuforest.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.model_file import ModelFileError

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
]
