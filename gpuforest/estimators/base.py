"""What all estimators share: fitting, routing rows, importances and saving."""

import inspect
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from gpuforest import model_file
from gpuforest._core.types import Array, Table, Targets
from gpuforest.backends import select_backend
from gpuforest.backends.cpu.node_stats import decision_path, feature_importances
from gpuforest.data.arrays import to_host
from gpuforest.data.schema import Schema
from gpuforest.engine import prediction
from gpuforest.estimators import scoring
from gpuforest.estimators.access import CACHED, fit_spec, prediction_inputs, saved_model, set_fitted, state_of
from gpuforest.estimators.describing import Describing
from gpuforest.estimators.extensions import Prunable
from gpuforest.fit.dispatch import rowwise
from gpuforest.fit.driver import run_fit, warm_start
from gpuforest.fit.parameters import RULES, Allowed
from gpuforest.io.inputs import Vectors
from gpuforest.tree.model_state import ModelState


class TreeEstimator(Describing, Prunable, BaseEstimator):
    """An estimator made of one tree or of many."""

    _rules: ClassVar[Mapping[str, list[Allowed]]] = RULES
    _state: ModelState | None = None
    device: Any
    n_jobs: int | None
    memory_limit: int | str | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Grow trees on the table `X` and the targets `y`. If that fails, the estimator stays as it was."""
        return self._fit(X, {"y": y, "sample_weight": sample_weight, "groups": groups})

    @rowwise
    def apply(self, X: Any) -> Array:
        """The number of the leaf that each row reaches in each tree, shaped (rows, trees)."""
        return prediction.apply(*prediction_inputs(self, X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, R², or for survival Harrell's concordance index."""
        return scoring.score(self, X, y, sample_weight)

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the decrease in impurity, averaged over the trees."""
        state = state_of(self)
        return feature_importances(state.forest, state.schema.n_columns, state.tree_params.criterion)

    def fingerprint(self) -> str:
        """A hash of the fitted trees, which is the same on every device."""
        return state_of(self).forest.fingerprint()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `gpuforest.load`. A failure leaves any old file whole."""
        model_file.write(path, saved_model(self, state_of(self)))

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """scikit-learn wants each argument of `__init__` in its signature, and kept under its own name."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _fit(self, X: Any, vectors: Vectors) -> Self:
        if self._state and getattr(self, "warm_start", False):
            set_fitted(self, warm_start(fit_spec(self), X, vectors, self._state))
        else:
            set_fitted(self, run_fit(fit_spec(self), X, vectors))
        return self

    def _encode_targets(
        self, vectors: Vectors, schema: Schema, table: Table
    ) -> tuple[np.ndarray | None, Targets]:
        raise NotImplementedError

    def _decision_path(self, X: Any) -> Any:
        forest, table, backend = prediction_inputs(self, X)
        return decision_path(forest, to_host(prediction.apply(forest, table, backend)))

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in CACHED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle may be older than some parameters and attributes.
        defaults = inspect.signature(type(self).__init__).parameters.values()
        super().__setstate__({it.name: it.default for it in defaults if it.default is not it.empty} | state)
        # The trees belong to no device, so they must predict on a machine that lacks the one they grew on.
        if self._state is not None and "cuda" in str(self.device):
            try:
                select_backend(self.device, None)
            except (RuntimeError, ValueError):
                self.device = "auto"
