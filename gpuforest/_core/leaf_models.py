"""The kinds of model that a leaf can hold."""

from typing import NamedTuple

import numpy as np


class LeafModel(NamedTuple):
    """A kind of leaf model. Every kind but `CONSTANT` is a generalized linear model of the regressors."""

    name: str  # the `model` parameter of a model tree
    link: str | None = None  # as model files store it; None if a leaf's values are the prediction
    default_loss: str | None = None  # None if the task and the criterion decide
    metric: str | None = None  # what `score` reports; None if the task decides
    label: str | None = None  # what reports call the linear predictor; None for the target's name
    n_classes: int = 0  # classes that the model predicts, although its trees are regression trees

    @property
    def is_survival(self) -> bool:
        """True if the targets are times and event flags, and each tree has a baseline hazard."""
        return self == SURVIVAL

    def inverse_link(self, values: np.ndarray) -> np.ndarray:
        """Return the predictions for these values of the linear predictor."""
        if self == LOGISTIC:
            from scipy.special import expit

            return expit(values)
        return np.exp(values) if self.is_survival else values


CONSTANT = LeafModel("constant")
LINEAR = LeafModel("linear", "identity", "squared_error", "R2")
LOGISTIC = LeafModel("logistic", "logistic", "brier", "accuracy", "log odds", n_classes=2)
SURVIVAL = LeafModel("survival", "exp", "poisson_deviance", "concordance", "log risk")

# The choices for a model tree's `model` parameter.
LEAF_MODELS = {model.name: model for model in (LINEAR, LOGISTIC, SURVIVAL)}
MODEL_OF_LINK = {model.link: model for model in (CONSTANT, *LEAF_MODELS.values())}
