"""A fit, or one shard of it, with or without a checkpoint."""

from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, TypeVar

from gpuforest import model_file
from gpuforest._core.progress import logger
from gpuforest.batch.checkpoint import Checkpoint
from gpuforest.batch.pacing import Pace
from gpuforest.batch.shards import Shard, check_shard, numbered
from gpuforest.data.arrays import to_host
from gpuforest.estimators.access import fit_spec, fit_vectors, saved_model, set_fitted
from gpuforest.estimators.base import TreeEstimator
from gpuforest.fit.comparison import ChangedFit, changed_parameters
from gpuforest.fit.driver import Fit, FitResult, run_fit
from gpuforest.fit.parameters import choose_seed
from gpuforest.io.atomic import check_writable, join_path
from gpuforest.io.inputs import Vectors
from gpuforest.io.urls import Location, redacted
from gpuforest.tree.model_state import ModelState, state_of

DEFAULT_EVERY = 60.0

Model = TypeVar("Model", bound=TreeEstimator)


class Outcome(NamedTuple):
    state: ModelState
    n_resumed: int  # trees that were read from the checkpoint


class Job:
    """A fit, or one shard of it. Creating one checks all that can be checked without the table."""

    def __init__(
        self, model: TreeEstimator, shard: Shard | None, checkpoint: Location | None, every: float
    ) -> None:
        if not isinstance(model, TreeEstimator):
            raise TypeError(f"The model must be one of gpuforest's estimators, not a {type(model).__name__}.")
        if not (isinstance(every, float | Real) and every >= 0):
            raise ValueError(f"The time between checkpoints must be at least 0 seconds, not {every!r}.")
        self._model, self._spec, self._shard, self._every = model, fit_spec(model), shard, every
        parameters = self._spec.parameters
        if parameters.get("warm_start"):
            raise ValueError("warm_start=True cannot be combined with a checkpoint or a shard.")
        self._trees = range(n_trees := parameters.get("n_estimators", 1))
        if shard:
            check_shard(shard, parameters)
            if shard.of > n_trees:
                raise ValueError(f"{shard.of:,} shards are more than the {n_trees:,} trees to share.")
            self._trees = shard.trees(n_trees)
            if checkpoint is not None:
                checkpoint = join_path(checkpoint, f"shard-{shard.number}-of-{shard.of}")
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint, self._trees)
        self._earlier = self._resume(self._checkpoint) if self._checkpoint else None

    def _resume(self, checkpoint: Checkpoint) -> ModelState | None:
        """Settle on the checkpoint's seed, and return the state of its first saved trees, if it has any."""
        saved, parameters = checkpoint.first_fragment(), self._spec.parameters
        earlier = saved.state if saved else None
        kept_seed = earlier.tree_params.seed if earlier else checkpoint.kept_seed()
        seed = choose_seed(parameters["random_state"], kept_seed)
        if saved:
            reseeded = replace(saved.state, tree_params=replace(saved.state.tree_params, seed=seed))
            checkpoint.check_unchanged(changed_parameters(saved, saved_model(self._model, reseeded)))
        checkpoint.keep_seed(seed)
        self._spec = self._spec._replace(parameters={**parameters, "random_state": seed})
        found = f"{checkpoint.count_saved():,} of {len(self._trees):,} trees"
        logger.info("The checkpoint %s has %s; the seed is %d", redacted(checkpoint.folder), found, seed)
        return earlier

    def fit(self, X: Any, vectors: Vectors) -> Outcome:
        """Fit the estimator."""
        set_fitted(self._model, self._run(X, vectors))
        return self._outcome(state_of(self._model))

    def fit_shard(self, X: Any, vectors: Vectors, out: Location) -> Outcome:
        """Write the shard's trees to `out`, with all that a merge needs to score them without the table."""
        assert self._shard
        state, votes, targets = self._run(X, vectors)
        arrays = {}
        if votes and targets:
            arrays = {**votes._asdict(), "targets": targets.values, "exposure": targets.exposure}
        rows = {name: to_host(array).ravel() for name, array in arrays.items() if array is not None}
        fragment = model_file.Fragment(self._trees.start, int(self._shard.number), int(self._shard.of), rows)
        model_file.write(out, saved_model(self._model, state), fragment)
        return self._outcome(state)

    def _outcome(self, state: ModelState) -> Outcome:
        return Outcome(state, self._checkpoint.n_resumed if self._checkpoint else 0)

    def _run(self, X: Any, vectors: Vectors) -> FitResult:
        vectors = fit_vectors(self._model, **vectors)
        try:
            return run_fit(self._spec, X, vectors, self._earlier, self._trees, self._grow)
        except ChangedFit as error:
            assert self._checkpoint
            self._checkpoint.check_unchanged(*error.args)
            raise

    def _grow(self, fit: Fit, trees: range) -> ModelState:
        checkpoint, pace = self._checkpoint, Pace(self._every)
        if checkpoint is None:
            return fit.grow(trees)
        parts = checkpoint.parts(
            lambda missing: pace.in_rounds(fit.parts, missing, lambda: fit.trainer.min_trees),
            lambda forest, stats: saved_model(self._model, fit.model_state(forest, stats)),
            pace,
        )
        state = fit.collect(parts, len(trees))
        if checkpoint.n_resumed:
            # Each file was valid alone, but they may not agree.
            with model_file.as_model_file_error(checkpoint.folder):
                model_file.validate(state)
        return state


def fit(
    model: Model, X: Any, y: Any, *, checkpoint: Location, every: float = DEFAULT_EVERY, **more: Any
) -> Model:
    """Fit a model, saving finished trees in a folder so that a stopped job can resume.

    Called again after any failure, it grows only the trees that the folder lacks, and gives the same model.

    Parameters
    ----------
    model : estimator
        Any gpuforest estimator, without `warm_start`.
    X, y : table and targets
        As for `model.fit`.
    checkpoint : str or path
        Folder or object-store URL for the finished trees. It is created if need be.
    every : float, default=60
        Longest time between saves, in seconds. A young job saves more often.
    **more
        Further arguments of `model.fit`, such as `sample_weight`.

    Returns
    -------
    estimator
        `model`, fitted.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier, batch
    >>> X, y = load_wine(return_X_y=True)
    >>> model = batch.fit(RandomForestClassifier(10, random_state=0), X, y, checkpoint="job")
    >>> len(model.estimators_)
    10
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
    """Grow one share of a model's trees and write it to a file, for `merge`. The model is not changed.

    Parameters
    ----------
    model : estimator
        Any gpuforest estimator, without `warm_start`. It needs an integer `random_state`.
    X, y : table and targets
        As for `model.fit`.
    shard : tuple of (int, int)
        `(I, N)` grows share I of N, counting from 0.
    out : str or path
        File or URL to write. "{shard}" in it is replaced by I.
    checkpoint : str or path, optional
        Folder for finished trees, as for `fit`. All shards may use the same one.
    every : float, default=60
        Longest time between saves, in seconds. A young job saves more often.
    **more
        Further arguments of `model.fit`, such as `sample_weight`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier, batch
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0)
    >>> batch.fit_shard(model, X, y, shard=(0, 2), out="shard-{shard}.arrow")
    """
    job, out = Job(model, Shard(*shard), checkpoint, every), numbered(out, shard[0])
    check_writable(out)
    job.fit_shard(X, {"y": y, **more}, out)
