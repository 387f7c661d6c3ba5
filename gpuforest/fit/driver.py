"""Runs a fit: read the table, bin it, grow the trees, post-process them, and count out-of-bag votes.

Estimators, batch jobs and out-of-bag tools all come through here. Nothing here touches an estimator, so a
failed fit leaves it as it was.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from gpuforest._core.progress import progress
from gpuforest._core.types import FastStats, Table, Targets
from gpuforest.data.schema import Schema
from gpuforest.engine.grow_context import why_cpu_only
from gpuforest.engine.trainer import Parts, timing
from gpuforest.fit.comparison import ChangedFit, changed_fit
from gpuforest.fit.dispatch import start_trainer
from gpuforest.fit.groups import encode_groups
from gpuforest.fit.parameters import (
    Parameters,
    choose_seed,
    resolve_resources,
    resolve_sample,
    resolve_tree_params,
    select_cpu,
)
from gpuforest.fit.postprocess import Postprocessor
from gpuforest.fit.tables import open_table
from gpuforest.io.inputs import Vectors
from gpuforest.tree.forest import Forest, join
from gpuforest.tree.model_state import ModelState
from gpuforest.tree.voting import Votes

_COLUMNS_NAMED_IN_A_WARNING = 5


class FitSpec(NamedTuple):
    """What the driver needs to know of an estimator."""

    estimator_name: str
    parameters: Parameters  # already checked
    # Returns the classes (None for regression) and the targets.
    encode_targets: Callable[[Vectors, Schema, Table], tuple[np.ndarray | None, Targets]]


class FitResult(NamedTuple):
    """A finished fit. With `oob_score`, it has the out-of-bag votes and the targets to score them against."""

    state: ModelState
    votes: Votes | None = None
    targets: Targets | None = None


def run_fit(
    spec: FitSpec,
    X: Any,
    vectors: Vectors,
    earlier: ModelState | None = None,
    trees: range | None = None,
    grow: Callable[["Fit", range], ModelState] | None = None,
) -> FitResult:
    """Fit the numbered `trees`, or all of them. Raises `ChangedFit` unless this is the `earlier` fit again.

    `grow` replaces `Fit.grow`, for a caller that has some of the trees already.
    """
    trees = trees or range(spec.parameters.get("n_estimators", 1))
    with closing(Fit(spec, X, vectors, earlier)) as fit:
        state = fit.postprocessor.finish_forest((grow or Fit.grow)(fit, trees), fit.grow_fold)
        if not spec.parameters.get("oob_score"):
            return FitResult(state)
        with timing(state.stage_seconds, "out_of_bag"):
            votes = fit.trainer.out_of_bag(state.forest, spec.parameters.get("voting") == "hard", trees.start)
        return FitResult(state, votes, fit.targets)


def warm_start(spec: FitSpec, X: Any, vectors: Vectors, earlier: ModelState) -> FitResult:
    """Add trees to an earlier fit, up to `n_estimators`."""
    n_trees, n_kept = spec.parameters["n_estimators"], earlier.forest.n_trees
    if n_trees < n_kept:
        raise ValueError(
            f"n_estimators={n_trees} is below the {n_kept} trees that a warm start keeps. "
            "Raise it, or set warm_start=False."
        )

    def parts(fit: Fit) -> Parts:
        yield earlier.forest, earlier.fast_stats
        if n_trees > n_kept:
            yield from fit.parts(range(n_kept, n_trees))
        else:
            warnings.warn("A warm start without a higher n_estimators grows no new trees.", stacklevel=2)

    return run_fit(spec, X, vectors, earlier, grow=lambda fit, _: fit.collect(parts(fit), n_trees))


class Fit:
    """A training table that has been read, checked and binned. Close it when its trees are grown.

    Given an `earlier` fit, it takes that one's seed, and raises `ChangedFit` if anything else differs. With
    `replay`, it also takes that one's schema, classes and tree parameters, and so checks only the rows.
    """

    def __init__(
        self, spec: FitSpec, X: Any, vectors: Vectors, earlier: ModelState | None = None, replay: bool = False
    ) -> None:
        self._spec, self._earlier, self.digest = spec, earlier, ""
        self._seconds: dict[str, float] = {}
        self._resources = resolve_resources(spec.parameters)
        with ExitStack() as self._cleanup:
            with timing(self._seconds, "encode"):
                self._read(X, vectors, earlier.schema if earlier and replay else None)
            if earlier and replay:
                self.classes, self.tree_params = earlier.classes, earlier.tree_params
                if why_cpu_only(self.targets):  # the model's device is where it predicts
                    self._resources = self._resources._replace(device="cpu")
            else:
                self._resolve_parameters()
            self._check_unchanged()  # before the slow step, as far as that is possible
            self.trainer = start_trainer(self.table, self.targets, self.tree_params, self._resources)
            self._cleanup.callback(lambda: self.trainer.close())
            self.digest = self.trainer.digest()
            self._check_unchanged()
            self._cleanup = self._cleanup.pop_all()

    def _read(self, X: Any, vectors: Vectors, schema: Schema | None) -> None:
        name, parameters, encode_targets = self._spec
        categorical = parameters["categorical_features"]
        self.schema, self.table, vectors = open_table(
            X, vectors, schema=schema, categorical_features=categorical, estimator_name=name
        )
        self.n_rows = self.table.n_rows
        if hasattr(self.table, "close"):  # a cluster's table holds memory on the workers
            self._cleanup.callback(self.table.close)
        if schema and self._earlier and self.n_rows != self._earlier.n_rows:
            self._check_unchanged()  # or the targets would be blamed for their length
        target_name = getattr(vectors["y"], "name", None)
        self._target_name = target_name if isinstance(target_name, str) and target_name else None
        names = getattr(vectors["y"], "column_names", getattr(vectors["y"], "columns", ()))
        self._output_names = list(map(str, names)) if len(names) > 1 else None
        self.classes, self.targets = encode_targets(vectors, self.schema, self.table)
        if vectors.get("groups") is not None:
            self.targets = encode_groups(vectors["groups"], self.targets, parameters)

    def _resolve_parameters(self) -> None:
        parameters, earlier = self._spec.parameters, self._earlier
        _warn_of_pooled_levels(self.schema)
        seed = choose_seed(parameters["random_state"], earlier.tree_params.seed if earlier else None)
        n_draws, self._root_weight = resolve_sample(parameters, self.targets)
        self.tree_params = resolve_tree_params(parameters, self.targets, self.schema.n_columns, n_draws, seed)
        cpu = select_cpu(parameters["n_jobs"], parameters["memory_limit"])
        self.postprocessor = Postprocessor(self.table, self.targets, self.tree_params, cpu)

    def _check_unchanged(self) -> None:
        if self._earlier and (changes := changed_fit(self._earlier, self)):
            raise ChangedFit(changes)

    def parts(self, trees: range) -> Parts:
        """Yield these trees in order, a few at a time. Their nodes and records may be on a GPU."""
        with closing(self.trainer.parts(trees)) as parts:
            yield from self.postprocessor.finish_parts(parts, trees.start)

    def grow(self, trees: range) -> ModelState:
        """Grow these trees, and return the state of a model that has them."""
        return self.collect(self.parts(trees), len(trees))

    def grow_fold(self, targets: Targets) -> Forest:
        """Grow the first tree for a cross-validation fold's targets, which replace the trainer's."""
        self.trainer.close()
        self.trainer = start_trainer(self.table, targets, self.tree_params, self._resources)
        with closing(self.parts(range(1))) as parts:
            return join(part for part, _ in parts)

    def collect(self, parts: Parts, n_trees: int) -> ModelState:
        """Join the parts into one forest as they come, and show progress."""
        total, as_bar = FastStats(), bool(self._spec.parameters.get("verbose"))

        def forests() -> Iterator[Forest]:
            nonlocal total
            for part, stats in parts:
                total = total.plus(stats)
                advance(part.n_trees)
                yield part

        with closing(parts), progress("Growing", n_trees, "trees", as_bar) as advance:
            forest = join(forests(), n_trees)
        return self.model_state(forest, total)

    def model_state(self, forest: Forest, fast_stats: FastStats) -> ModelState:
        """Return the state of a model that has these trees of this fit."""
        return ModelState(
            forest=forest,
            schema=self.schema,
            classes=self.classes,
            target_name=self._target_name,
            output_names=self._output_names,
            tree_params=self.tree_params,
            n_rows=self.n_rows,
            root_weight=self._root_weight,
            digest=self.digest,
            device=self.trainer.device,
            fast_stats=fast_stats,
            stage_seconds=self._seconds | self.trainer.seconds,
        )

    def close(self) -> None:
        self._cleanup.close()


def _warn_of_pooled_levels(schema: Schema) -> None:
    if not schema.pooled:
        return
    shown = list(schema.pooled.items())[:_COLUMNS_NAMED_IN_A_WARNING]
    details = [f"{n:,} in column {schema.names[column] if schema.names else column!r}" for column, n in shown]
    if len(schema.pooled) > len(shown):
        details.append("and others listed in schema_.pooled")
    warnings.warn(
        f"Too many levels: the rarest were pooled into one level ({', '.join(details)}).", stacklevel=2
    )
