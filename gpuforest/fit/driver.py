"""The steps of a fit. None of them touches the estimator, so a failure leaves it as it was."""

import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import fields
from typing import Any

import numpy as np

from gpuforest._core.progress import progress
from gpuforest._core.types import FastStats, Table, Targets, TreeParams
from gpuforest.data.arrays import to_host
from gpuforest.data.schema import Schema
from gpuforest.engine.trainer import Trainer
from gpuforest.fit.dispatch import learn_table, start_trainer
from gpuforest.fit.groups import encode_groups
from gpuforest.fit.parameters import Parameters, choose_seed, count_draws, parse_bytes, resolve_tree_params
from gpuforest.fit.postprocess import check_postprocessing, finish_parts
from gpuforest.tree.forest import Forest, join
from gpuforest.tree.model_state import ModelState

# What `fit` takes for each row, by the name of its argument: y, sample_weight, and perhaps others.
Vectors = Mapping[str, Any]
# Gives the classes (None for regression) and the targets.
TargetEncoder = Callable[[Vectors, Schema, Table], tuple[np.ndarray | None, Targets]]

_PARAMETERS_BEHIND = {
    "seed": "random_state",
    "n_draws": "the bootstrap sample (bootstrap, max_samples)",
    "leaf_model": "regressors, split_features or leaf_penalty",
    "balance_each_sample": "class_weight",
}
_COLUMNS_NAMED_IN_A_WARNING = 5


class ChangedFit(ValueError):
    """A fit cannot continue an earlier one."""

    def __init__(self, changes: str) -> None:
        super().__init__(changes)
        self.changes = changes

    def __str__(self) -> str:
        return (
            f"A warm start must continue the same fit, but there is a change in {self.changes}. "
            "Undo it, or set warm_start=False to start afresh."
        )


class Fit:
    """A table that is read, checked and binned. Close it when its trees are grown."""

    def __init__(
        self,
        parameters: Parameters,
        X: Any,
        vectors: Vectors,
        encode_targets: TargetEncoder,
        earlier: ModelState | None,
    ) -> None:
        self.parameters, self.n_trees = parameters, parameters.get("n_estimators", 1)
        if earlier and self.n_trees < earlier.forest.n_trees:
            raise ValueError(
                f"n_estimators={self.n_trees} is below the {earlier.forest.n_trees} trees that a warm start "
                "keeps. Raise it, or set warm_start=False."
            )
        self._holdings = ExitStack()
        try:
            self._encode(X, vectors, encode_targets)
            self._start(earlier)
        except BaseException:
            self.close()
            raise

    def _encode(self, X: Any, vectors: Vectors, encode_targets: TargetEncoder) -> None:
        started = time.perf_counter()
        self.schema, self.table, vectors = learn_table(X, vectors, self.parameters["categorical_features"])
        if hasattr(self.table, "close"):  # a cluster's holds memory on the workers
            self._holdings.callback(self.table.close)
        name = getattr(vectors["y"], "name", None)
        self._target_name = name if isinstance(name, str) and name else None
        names = getattr(vectors["y"], "column_names", getattr(vectors["y"], "columns", ()))
        self._output_names = list(map(str, names)) if len(names) > 1 else None
        self.classes, self.targets = encode_targets(vectors, self.schema, self.table)
        if vectors.get("groups") is not None:
            self.targets = encode_groups(vectors["groups"], self.targets, self.parameters)
        self._encoding_seconds = time.perf_counter() - started
        _warn_of_pooled_levels(self.schema)

    def _start(self, earlier: ModelState | None) -> None:
        parameters, n_rows = self.parameters, self.table.n_rows
        seed = choose_seed(parameters["random_state"], earlier.tree_params.seed if earlier else None)
        n_draws, self._root_weight = self._plan_sample()
        self.tree_params = resolve_tree_params(parameters, self.targets, self.schema.n_columns, n_draws, seed)
        if earlier and (changes := _changes(earlier, self.schema, self.classes, n_rows, self.tree_params)):
            raise ChangedFit(" and ".join(changes))
        check_postprocessing(self.targets, self.tree_params)
        self.trainer = self._start_trainer(self.targets)
        self._holdings.callback(lambda: self.trainer.close())
        self.digest = self.trainer.digest()
        if earlier and self.digest != earlier.digest:
            raise ChangedFit("the data (X, y, sample_weight, exposure, groups or class_weight)")

    def _start_trainer(self, targets: Targets) -> Trainer:
        parameters = self.parameters
        return start_trainer(
            *(self.table, targets, self.tree_params, parameters["device"], parameters["n_jobs"]),
            parse_bytes(parameters["memory_limit"]),
            parameters["scratch_dir"],
        )

    def train_on(self, targets: Targets) -> None:
        """From now on, `parts` grows trees for these targets, such as a fold's."""
        self.trainer.close()
        self.trainer = self._start_trainer(targets)

    def _plan_sample(self) -> tuple[int | None, float]:
        """The draws of a tree, if it has a bootstrap, and what its rows weigh together."""
        n_rows, weights, groups = self.table.n_rows, self.targets.weights, self.targets.groups

        def total_weight() -> float:
            # On the host, so that the sum is rounded in the same way wherever the weights came from.
            return float(n_rows if weights is None else to_host(weights).sum())

        if not self.parameters.get("bootstrap"):
            return None, total_weight()
        if groups is None:
            n_draws = count_draws(self.parameters["max_samples"], n_rows, total_weight)
            return n_draws, float(n_draws)
        n_groups = int(groups.max()) + 1
        n_draws = count_draws(self.parameters["max_samples"], n_groups, lambda: n_groups)
        if n_draws > n_groups:
            raise ValueError(
                f"max_samples asks for {n_draws:,} draws, but there are only {n_groups:,} groups."
            )
        return n_draws, total_weight() * n_draws / n_groups

    def parts(self, trees: range) -> Generator[tuple[Forest, FastStats]]:
        """These trees in order, a few at a time. Their nodes and records may be on a GPU."""
        with closing(self.trainer.parts(trees)) as parts:
            yield from finish_parts(self, parts, trees.start)

    def grow(self, earlier: ModelState | None) -> ModelState:
        """All the trees, counting those of the `earlier` fit of a warm start."""
        trees = range(earlier.forest.n_trees if earlier else 0, self.n_trees)
        if not trees:
            warnings.warn("A warm start without a higher n_estimators grows no new trees.", stacklevel=2)

        def parts() -> Generator[tuple[Forest, FastStats]]:
            if earlier:
                yield earlier.forest, earlier.fast_stats
            if trees:
                yield from self.parts(trees)

        return self.gather(parts(), self.n_trees)

    def gather(self, parts: Generator[tuple[Forest, FastStats]], n_trees: int) -> ModelState:
        """Joins the parts as they come, and shows progress."""
        total, as_bar = FastStats(), bool(self.parameters.get("verbose"))

        def forests() -> Iterator[Forest]:
            nonlocal total
            for part, stats in parts:
                total = total.plus(stats)
                advance(part.n_trees)
                yield part

        with closing(parts), progress("Growing", n_trees, "trees", as_bar) as advance:
            forest = join(forests(), n_trees)
        return self.state(forest, total)

    def state(self, forest: Forest, fast_stats: FastStats) -> ModelState:
        return ModelState(
            forest=forest,
            schema=self.schema,
            classes=self.classes,
            target_name=self._target_name,
            output_names=self._output_names,
            tree_params=self.tree_params,
            n_rows=self.table.n_rows,
            root_weight=self._root_weight,
            digest=self.digest,
            device=self.trainer.device,
            fast_stats=fast_stats,
            stage_seconds={"encode": self._encoding_seconds, **self.trainer.seconds},
        )

    def close(self) -> None:
        self._holdings.close()


def _changes(
    earlier: ModelState, schema: Schema, classes: np.ndarray | None, n_rows: int, tree_params: TreeParams
) -> list[str]:
    """What differs from the earlier fit. Data comes first, since parameters that are shares follow it."""
    if n_rows != earlier.n_rows:
        return [f"the data ({n_rows:,} rows, from {earlier.n_rows:,})"]
    if schema != earlier.schema:
        return ["the data (the columns, their levels, or categorical_features)"]
    if classes is not None and earlier.classes is not None and classes.tolist() != earlier.classes.tolist():
        return ["the data (the classes of y)"]
    return [
        _PARAMETERS_BEHIND.get(field.name, field.name)
        for field in fields(TreeParams)
        if field.name != "fast"
        and getattr(tree_params, field.name) != getattr(earlier.tree_params, field.name)
    ]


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
