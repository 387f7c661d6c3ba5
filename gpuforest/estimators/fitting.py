"""The steps of a fit. None of them touches the estimator, so a failure leaves it as it was."""

import time
import warnings
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends import select_backend
from gpuforest.data.arrays import to_host
from gpuforest.data.schema import Schema, learn_schema
from gpuforest.estimators.parameters import Parameters, choose_seed, count_draws, plan_growth
from gpuforest.fitted import Fitted
from gpuforest.forest import Forest, join
from gpuforest.problem import FastStats, Growth, Targets
from gpuforest.training import Training

# Turns a number of rows into the classes (None for regression) and the targets.
TargetEncoder = Callable[[int], tuple[np.ndarray | None, Targets]]

_PARAMETERS_BEHIND = {
    "seed": "random_state",
    "n_draws": "the bootstrap sample (bootstrap, max_samples)",
    "balance_each_sample": "class_weight",
}
_COLUMNS_NAMED_IN_A_WARNING = 5


class Outcome(NamedTuple):
    """A fit's result, with what out-of-bag scoring needs."""

    fitted: Fitted
    training: Training
    targets: Targets


def fit_trees(
    parameters: Parameters,
    X: Any,
    encode_targets: TargetEncoder,
    target_name: str | None,
    earlier: Fitted | None,
) -> Outcome:
    """Grow `n_estimators` trees, or one, counting those of the `earlier` fit of a warm start."""
    trees = range(earlier.forest.n_trees if earlier else 0, parameters.get("n_estimators", 1))
    if trees.stop < trees.start:
        raise ValueError(
            f"n_estimators={trees.stop} is below the {trees.start} trees that a warm start keeps. "
            "Raise it, or set warm_start=False."
        )

    started = time.perf_counter()
    schema, table = learn_schema(X, parameters["categorical_features"])
    classes, targets = encode_targets(table.n_rows)
    encoding_seconds = time.perf_counter() - started
    _warn_of_pooled_levels(schema)

    def total_weight() -> float:
        # On the host, so that the sum is rounded in the same way wherever the weights came from.
        return float(table.n_rows if targets.weights is None else to_host(targets.weights).sum())

    backend = select_backend(parameters["device"], parameters["n_jobs"], table.gpu)
    bootstrap = parameters.get("bootstrap")
    n_draws = count_draws(parameters["max_samples"], table.n_rows, total_weight) if bootstrap else None
    seed = choose_seed(parameters["random_state"], earlier.growth.seed if earlier else None)
    growth = plan_growth(parameters, (table.n_rows, schema.n_columns), n_draws, seed)
    if earlier:
        _refuse(_changes(earlier, schema, classes, table.n_rows, growth))
    training = Training(table, targets, growth, backend)
    digest = training.digest()
    if earlier and digest != earlier.digest:
        _refuse(["the data (X, y, sample_weight or class_weight)"])

    forest, fast_stats = _grow(training, trees, earlier, show_progress=bool(parameters.get("verbose")))
    fitted = Fitted(
        forest=forest,
        schema=schema,
        classes=classes,
        target_name=target_name,
        growth=growth,
        n_rows=table.n_rows,
        root_weight=float(n_draws or total_weight()),
        digest=digest,
        device=backend.name,
        fast_stats=fast_stats,
        stage_seconds={"encode": encoding_seconds, **training.seconds},
    )
    return Outcome(fitted, training, targets)


def _grow(
    training: Training, trees: range, earlier: Fitted | None, show_progress: bool
) -> tuple[Forest, FastStats]:
    if earlier and not trees:
        warnings.warn("A warm start without a higher n_estimators grows no new trees.", stacklevel=2)
        return earlier.forest, earlier.fast_stats
    if show_progress:
        from tqdm import tqdm

        with tqdm(initial=trees.start, total=trees.stop, desc="Growing", unit=" trees") as bar:
            forest, fast_stats = training.grow(trees, bar.update)
    else:
        forest, fast_stats = training.grow(trees)
    if earlier:
        return join([earlier.forest, forest]), earlier.fast_stats.plus(fast_stats)
    return forest, fast_stats


def _changes(
    earlier: Fitted, schema: Schema, classes: np.ndarray | None, n_rows: int, growth: Growth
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
        for field in fields(Growth)
        if field.name != "fast" and getattr(growth, field.name) != getattr(earlier.growth, field.name)
    ]


def _refuse(changes: list[str]) -> None:
    if changes:
        raise ValueError(
            f"A warm start must continue the same fit, but there is a change in {' and '.join(changes)}. "
            "Undo it, or set warm_start=False to start afresh."
        )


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
