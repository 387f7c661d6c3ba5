"""A fit, or one shard of it, with or without a checkpoint."""

import inspect
import time
from contextlib import closing
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuforest import model_file
from gpuforest._core.progress import logger
from gpuforest.batch.checkpoint import Checkpoint
from gpuforest.batch.pacing import Pace
from gpuforest.batch.shards import Shard, check_shard, numbered
from gpuforest.data.arrays import to_host
from gpuforest.estimators.base import TreeEstimator
from gpuforest.fit.comparison import changed_parameters, changed_seed
from gpuforest.fit.driver import ChangedFit, Fit, Vectors
from gpuforest.fit.parameters import choose_seed
from gpuforest.fit.postprocess import finish_forest
from gpuforest.io.atomic import check_writable, inside
from gpuforest.io.urls import Location, redacted
from gpuforest.tree.model_state import ModelState

DEFAULT_EVERY = 60.0

Model = TypeVar("Model", bound=TreeEstimator)


def fit(
    model: Model, X: Any, y: Any, *, checkpoint: Location, every: float = DEFAULT_EVERY, **more: Any
) -> Model:
    """`model.fit(X, y, **more)`, saving finished trees in the folder `checkpoint` about `every` seconds.

    Called again after any failure, it grows only the trees that the folder lacks, and gives the same model.
    """
    Job(model, None, checkpoint, every).fit(X, {"y": y, **more})
    return model


def fit_shard(
    model: TreeEstimator,
    X: Any,
    y: Any,
    *,
    shard: tuple[int, int],
    out: Location,
    checkpoint: Location | None = None,
    every: float = DEFAULT_EVERY,
    **more: Any,
) -> None:
    """Grow share I of N of the model's trees, where `shard` is (I, N), and write it to `out` for `merge`.

    I counts from 0, and replaces "{shard}" in `out`. The model itself stays as it was.
    """
    job, out = Job(model, Shard(*shard), checkpoint, every), numbered(out, shard[0])
    check_writable(out)
    job.fit_shard(X, {"y": y, **more}, out)


class Outcome(NamedTuple):
    state: ModelState
    n_resumed: int  # trees that were read from the checkpoint


class Job:
    """Making one checks all that can be checked without the table."""

    _model: TreeEstimator
    _seeded: TreeEstimator  # the model, with any seed that the checkpoint keeps
    _shard: Shard | None
    _trees: range
    _checkpoint: Checkpoint | None
    _earlier: ModelState | None  # some trees from the checkpoint
    _every: float

    def __init__(
        self, model: TreeEstimator, shard: Shard | None, checkpoint: Location | None, every: float
    ) -> None:
        if not isinstance(model, TreeEstimator):
            raise TypeError(f"The model must be one of gpuforest's estimators, not a {type(model).__name__}.")
        if not (isinstance(every, Real) and every >= 0):
            raise ValueError(f"The time between checkpoints must be at least 0 seconds, not {every!r}.")
        self._model, self._shard, self._every = model, shard, every
        parameters = model._checked_parameters()
        if parameters.get("warm_start"):
            raise ValueError("warm_start=True cannot be combined with a checkpoint or a shard.")
        self._trees = range(parameters.get("n_estimators", 1))
        if shard:
            check_shard(shard, parameters)
            if shard.of > len(self._trees):
                raise ValueError(
                    f"{shard.of:,} shards are more than the {len(self._trees):,} trees to share."
                )
            self._trees = shard.trees(len(self._trees))
            if checkpoint is not None:
                checkpoint = inside(checkpoint, f"shard-{shard.number}-of-{shard.of}")
        self._seeded, self._earlier = model, None
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint, self._trees)
        if self._checkpoint:
            self._resume(self._checkpoint, parameters["random_state"])

    def _resume(self, checkpoint: Checkpoint, random_state: Any) -> None:
        saved = checkpoint.first_fragment()
        seed = choose_seed(random_state, saved.state.tree_params.seed if saved else checkpoint.kept_seed())
        if saved:
            self._earlier = saved.state
            changes = changed_parameters(saved, self._model._as_saved(saved.state))
            checkpoint.refuse(changes + changed_seed(saved.state.tree_params.seed, seed))
        checkpoint.keep_seed(seed)
        self._seeded = copy(self._model).set_params(random_state=seed)
        found = f"{checkpoint.count_saved():,} of {len(self._trees):,} trees"
        logger.info("The checkpoint %s has %s; the seed is %d", redacted(checkpoint.folder), found, seed)

    def fit(self, X: Any, vectors: Vectors) -> Outcome:
        with closing(self._begin(X, vectors)) as fit:
            grown = self._grow(fit)
            self._model._finish_fit(fit, finish_forest(fit, grown.state))
        return grown._replace(state=self._model._require_fit())

    def fit_shard(self, X: Any, vectors: Vectors, out: Location) -> Outcome:
        assert self._shard
        with closing(self._begin(X, vectors)) as fit:
            state, n_resumed = self._grow(fit)
            rows = {}
            if fit.parameters.get("oob_score"):
                started = time.perf_counter()
                rows = self._out_of_bag_rows(fit, state)
                seconds = state.stage_seconds | {"out_of_bag": time.perf_counter() - started}
                state = replace(state, stage_seconds=seconds)
        fragment = model_file.Fragment(self._trees.start, int(self._shard.number), int(self._shard.of), rows)
        model_file.write(out, self._model._as_saved(state), fragment)
        return Outcome(state, n_resumed)

    def _begin(self, X: Any, vectors: Vectors) -> Fit:
        # What `fit` would refuse is refused, and what it would default is defaulted.
        arguments = inspect.signature(self._model.fit).bind(X, **vectors)
        arguments.apply_defaults()
        try:
            return self._seeded._begin_fit(X, dict(list(arguments.arguments.items())[1:]), self._earlier)
        except ChangedFit as error:
            assert self._checkpoint
            self._checkpoint.refuse([error.changes])
            raise

    def _grow(self, fit: Fit) -> Outcome:
        checkpoint, pace = self._checkpoint, Pace(self._every)
        if checkpoint is None:
            return Outcome(fit.gather(fit.parts(self._trees), len(self._trees)), 0)
        parts = checkpoint.parts(
            lambda trees: pace.in_rounds(fit.parts, trees, lambda: fit.trainer.min_trees),
            lambda forest, stats: self._model._as_saved(fit.state(forest, stats)),
            pace,
        )
        state = fit.gather(parts, len(self._trees))
        if checkpoint.n_resumed:
            # Each file was sound alone, but they may not agree.
            with model_file.as_model_file_error(checkpoint.folder):
                model_file.validate(state)
        return Outcome(state, checkpoint.n_resumed)

    def _out_of_bag_rows(self, fit: Fit, state: ModelState) -> dict[str, np.ndarray]:
        """All that a merge needs to score the forest without the table."""
        votes = fit.trainer.out_of_bag(state.forest, self._model._votes_hard(), self._trees.start)
        rows = {**votes._asdict(), "targets": fit.targets.values, "exposure": fit.targets.exposure}
        return {name: to_host(array).ravel() for name, array in rows.items() if array is not None}
