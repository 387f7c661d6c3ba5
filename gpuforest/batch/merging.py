"""Joining shards into the model that one job would have made."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from gpuforest import model_file
from gpuforest._core.types import FastStats, Targets
from gpuforest.batch.shards import PLACEHOLDER, Shard, numbered
from gpuforest.estimators.access import set_fitted
from gpuforest.estimators.loading import restore
from gpuforest.fit.comparison import changed_model
from gpuforest.fit.driver import FitResult
from gpuforest.io.urls import Location, redacted
from gpuforest.model_file import Fragment, SavedModel
from gpuforest.tree.forest import Forest, join
from gpuforest.tree.model_state import ModelState
from gpuforest.tree.voting import Votes, voting_of

_MISSING_NAMED = 10


def merge(shards: Location | Iterable[Location]) -> Any:
    """Join the files of `fit_shard` into the model that a single job would have fitted. No table is needed.

    Parameters
    ----------
    shards : str, path, or iterable of them
        The shards' paths in any order, or the one path with "{shard}" that they were written to.

    Returns
    -------
    estimator
        The fitted model.

    Raises
    ------
    ValueError
        If a shard is missing, repeated, or of another fit.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier, batch
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0)
    >>> for number in range(2):
    ...     batch.fit_shard(model, X, y, shard=(number, 2), out="shard-{shard}.arrow")
    >>> batch.merge("shard-{shard}.arrow").fingerprint() == model.fit(X, y).fingerprint()
    True
    """
    return merge_listing([shards] if isinstance(shards, str | os.PathLike) else list(shards))[0]


def merge_listing(paths: Sequence[Location]) -> tuple[Any, list[Location]]:
    """Return the merged model, and the files that it was made of."""
    if not paths:
        raise ValueError("There are no shards to merge.")
    merger = None
    for path in paths:
        for file, saved, fragment in _read_each(path):
            merger = merger or _Merger(file, saved, fragment)
            merger.add(file, saved, fragment)
    assert merger
    return merger.finish(), list(merger.paths.values())


def _read_each(path: Location) -> Iterator[tuple[Location, SavedModel, Fragment]]:
    """Yield the shard at a path, or all those that a path with the placeholder stands for."""
    number, n_shards = 0, 1
    while number < n_shards:
        file = numbered(path, number)
        saved, fragment = _read(file)
        yield file, saved, fragment
        number, n_shards = number + 1, fragment.n_shards if PLACEHOLDER in os.fspath(path) else 1


def _read(path: str) -> tuple[SavedModel, Fragment]:
    try:
        saved, fragment = model_file.read_fragment(path, memory_map=True)
    except FileNotFoundError:
        raise ValueError(f"A shard is missing: there is no file {redacted(path)}.") from None
    if fragment is None or not fragment.n_shards:
        raise ValueError(
            f"{redacted(path)} is {'part of a checkpoint' if fragment else 'a whole model'}, not a shard."
        )
    with model_file.as_model_file_error(path):
        shard, stop = (
            Shard(fragment.shard, fragment.n_shards),
            fragment.first_tree + saved.state.forest.n_trees,
        )
        n_trees = saved.parameters.get("n_estimators", 1)
        if not shard.is_possible() or shard.trees(n_trees) != range(fragment.first_tree, stop):
            raise ValueError(f"its trees are not those of shard {shard}")
    return saved, fragment


class _Merger:
    """Takes shards one at a time, so that only one shard's votes are in memory beside the totals."""

    def __init__(self, path: Location, saved: SavedModel, fragment: Fragment) -> None:
        self._first_path, self._first, self._n_shards = path, saved, fragment.n_shards
        self.paths: dict[int, Location] = {}
        self._forests: dict[int, Forest] = {}
        self._stats, self._devices = FastStats(), dict[str, None]()
        self._seconds: dict[str, float] = {}
        self._votes: Votes | None = None
        self._targets: Targets | None = None

    def add(self, path: Location, saved: SavedModel, fragment: Fragment) -> None:
        changes = changed_model(self._first, saved)
        if fragment.n_shards != self._n_shards:
            changes.append(f"the number of shards ({fragment.n_shards}, not {self._n_shards})")
        if changes:
            raise ValueError(
                f"{redacted(path)} is a shard of another fit than {redacted(self._first_path)}: "
                f"they differ in {' and '.join(changes)}."
            )
        if fragment.shard in self.paths:
            raise ValueError(
                f"Shard {fragment.shard}/{self._n_shards} is repeated: it is in both "
                f"{redacted(self.paths[fragment.shard])} and {redacted(path)}."
            )
        state = saved.state
        # `join` copies the trees, so the rest of the file can be unmapped.
        self.paths[fragment.shard], self._forests[fragment.shard] = path, join([state.forest])
        self._stats = self._stats.plus(state.fast_stats)
        self._devices[state.device] = None
        for stage, seconds in state.stage_seconds.items():
            self._seconds[stage] = self._seconds.get(stage, 0.0) + seconds
        if saved.parameters.get("oob_score"):
            with model_file.as_model_file_error(path):
                votes = _votes_in(fragment, state)
                self._votes = self._votes.plus(votes) if self._votes else votes
                self._targets = self._targets or _targets_in(fragment, state)

    def finish(self) -> Any:
        if n_missing := self._n_shards - len(self.paths):
            missing = (number for number in range(self._n_shards) if number not in self.paths)
            shown = ", ".join(map(str, islice(missing, _MISSING_NAMED)))
            shown += ", ..." if n_missing > _MISSING_NAMED else ""
            raise ValueError(f"Of {self._n_shards:,} shards, numbered from 0, these are missing: {shown}.")
        blamed = f"{redacted(self._first_path)}, or another shard,"
        with model_file.as_model_file_error(blamed):
            state = replace(
                self._first.state,
                forest=join([self._forests.pop(number) for number in range(self._n_shards)]),
                fast_stats=self._stats,
                device=", ".join(sorted(self._devices)),
                stage_seconds=self._seconds,
                extras={name: array.copy() for name, array in self._first.state.extras.items()},
            )
            model_file.validate(state)
        model = restore(self._first._replace(state=state), blamed, "auto")
        if self._votes:
            with model_file.as_model_file_error(blamed):
                set_fitted(model, FitResult(state, self._votes, self._targets))
        return model


def _votes_in(fragment: Fragment, state: ModelState) -> Votes:
    totals, n_voters, forest = fragment.rows["totals"], fragment.rows["n_voters"], state.forest
    if (totals.dtype, n_voters.dtype) != (np.int64, np.int32) or not (
        0 <= n_voters.min() <= n_voters.max() <= forest.n_trees
    ):
        raise ValueError("its out-of-bag votes are out of range")
    shape = state.n_rows, voting_of(forest, False).n_totals
    return Votes(totals.reshape(shape), n_voters.reshape(state.n_rows))


def _targets_in(fragment: Fragment, state: ModelState) -> Targets:
    values, exposure = fragment.rows["targets"].reshape(state.n_rows, -1), fragment.rows.get("exposure")
    return Targets(
        values[:, 0] if values.shape[1] == 1 else values,
        state.forest.n_classes,
        exposure=None if exposure is None else exposure.reshape(state.n_rows),
        leaves=state.forest.leaves,
    )
