"""What all estimators share: fitting, routing rows, importances and saving."""

import inspect
import os
from collections.abc import Mapping
from contextlib import closing
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from gpuforest import model_file
from gpuforest._core.types import Array, Table, Targets
from gpuforest.backends import select_backend
from gpuforest.backends.cpu.node_stats import decision_path, feature_importances
from gpuforest.data.arrays import to_host
from gpuforest.data.schema import Schema
from gpuforest.engine import prediction
from gpuforest.estimators import scoring
from gpuforest.estimators.describing import Describing
from gpuforest.estimators.extensions import Prunable
from gpuforest.fit.dispatch import rowwise
from gpuforest.fit.driver import Fit, Vectors
from gpuforest.fit.parameters import RULES, Allowed, check, parse_bytes
from gpuforest.fit.postprocess import finish_forest
from gpuforest.tree.model_state import ModelState

# Worked out on first use, and left out of pickles.
_DERIVED = ("estimators_", "event_times_", "feature_importances_", "tree_")
_ROW_RESULTS = ("oob_decision_function_", "oob_prediction_")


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
        return prediction.apply(*self._prepare(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, R², or for survival Harrell's concordance index."""
        return scoring.score(self, X, y, sample_weight)

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the decrease in impurity, averaged over the trees."""
        state = self._require_fit()
        return feature_importances(state.forest, state.schema.n_columns, state.tree_params.criterion)

    def fingerprint(self) -> str:
        """A hash of the fitted trees, which is the same on every device."""
        return self._require_fit().forest.fingerprint()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `gpuforest.load`. A failure leaves any old file whole."""
        model_file.write(path, self._as_saved(self._require_fit()))

    def _as_saved(self, state: ModelState) -> model_file.SavedModel:
        # A user's subclass is saved as the estimator that it extends.
        kind: Any = next(cls for cls in type(self).__mro__ if cls.__module__.startswith(f"{__package__}."))
        parameters = self._checked_parameters()
        kept = {name: parameters[name] for name in kind().get_params() if name in parameters}
        return model_file.SavedModel(kind.__name__, kept, state)

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """scikit-learn wants each argument of `__init__` in its signature, and kept under its own name."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _fit(self, X: Any, vectors: Vectors) -> Self:
        earlier = self._state if getattr(self, "warm_start", False) else None
        with closing(self._begin_fit(X, vectors, earlier)) as fit:
            self._finish_fit(fit, finish_forest(fit, fit.grow(earlier)))
        return self

    def _begin_fit(self, X: Any, vectors: Vectors, earlier: ModelState | None = None) -> Fit:
        """Read and bin the table. Given an `earlier` fit, take its seed, and refuse whatever has changed."""
        return Fit(self._checked_parameters(), X, vectors, self._encode_targets, earlier)

    def _encode_targets(
        self, vectors: Vectors, schema: Schema, table: Table
    ) -> tuple[np.ndarray | None, Targets]:
        raise NotImplementedError

    def _finish_fit(self, fit: Fit, state: ModelState) -> None:
        self._adopt(state)

    def _votes_hard(self) -> bool:
        return False

    def _adopt(self, state: ModelState, **more: Any) -> None:
        """Replace everything that was learned, in one step."""
        schema = state.schema
        learned = {
            "_state": state,
            "forest_": state.forest,
            "schema_": schema,
            "seed_": state.tree_params.seed,
            "device_": state.device,
            "fast_stats_": state.fast_stats._asdict(),
            "stage_seconds_": state.stage_seconds,
            "target_name_": state.target_name,
            "target_names_": state.output_names and list(map(str, state.output_names)),
            "n_features_in_": schema.n_columns,
            "n_outputs_": 1 if state.forest.n_classes else state.forest.width,
            "max_features_": state.tree_params.max_features,
            "is_categorical_": schema.is_categorical if schema.is_categorical.any() else None,
            **more,
        }
        if schema.names is not None:
            learned["feature_names_in_"] = np.array(schema.names, dtype=object)
        if state.classes is not None:
            learned |= {"classes_": state.classes, "n_classes_": len(state.classes)}
        if state.oob_score is not None:
            learned |= {
                "oob_score_": state.oob_score,
                "oob_metric_": state.oob_metric or scoring.usual_metric(state),
            }
        stale = {*_DERIVED, "feature_names_in_", "oob_score_", *_ROW_RESULTS}
        stale |= {"classes_", "n_classes_", "oob_metric_"}
        self.__dict__ = {name: value for name, value in vars(self).items() if name not in stale} | learned

    def _checked_parameters(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        check(type(self).__name__, parameters, self._rules)
        return parameters

    def _require_fit(self) -> ModelState:
        # scikit-learn's check_is_fitted would be a large part of the time to predict one row.
        if self._state is None:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return self._state

    def _prepare(self, X: Any) -> tuple[Any, Any, Any]:
        """The forest, table and back end that the functions of `prediction` take."""
        state = self._require_fit()
        table = state.schema.encode(X, type(self).__name__)
        backend = select_backend(self.device, self.n_jobs, table.gpu)
        return state.forest, table, backend.with_memory_limit(parse_bytes(self.memory_limit))

    def _decision_path(self, X: Any) -> Any:
        forest, table, backend = self._prepare(X)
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
        return {name: value for name, value in super().__getstate__().items() if name not in _DERIVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle may be older than some parameters and attributes.
        defaults = inspect.signature(type(self).__init__).parameters.values()
        super().__setstate__({it.name: it.default for it in defaults if it.default is not it.empty} | state)
        if self._state is not None and "target_names_" not in state:
            self._adopt(self._state, **{name: state[name] for name in _ROW_RESULTS if name in state})
        # The trees belong to no device, so they must predict on a machine that lacks the one they grew on.
        if self._state is not None and "cuda" in str(self.device):
            try:
                select_backend(self.device, None)
            except (RuntimeError, ValueError):
                self.device = "auto"
