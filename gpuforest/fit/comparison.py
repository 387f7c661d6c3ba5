"""Decides whether trees belong to the same fit, for warm starts, checkpoints and shards."""

from dataclasses import asdict
from typing import Any

from gpuforest.model_file import SavedModel, storable

# These say where and how fast trees grow, and not which trees.
_FREE = frozenset({"device", "n_jobs", "memory_limit", "scratch_dir", "fast", "verbose", "warm_start"})
# The seed and the schema are compared in place of these, which have many spellings.
_RESOLVED = frozenset({"random_state", "categorical_features"})
# The estimator parameters behind those fields of `TreeParams` that have other names.
_PARAMETER_NAMES = {
    "seed": "random_state",
    "n_draws": "the bootstrap sample (bootstrap, max_samples)",
    "leaf_model": "regressors, split_features or leaf_penalty",
    "balance_each_sample": "class_weight",
}
_CHANGED_VALUES = "the data (X, y, sample_weight, exposure, groups or class_weight)"


class ChangedFit(ValueError):
    """A fit cannot continue an earlier one. Its argument is the list of what changed."""

    def __str__(self) -> str:
        changes = " and ".join(self.args[0])
        return (
            f"A warm start must continue the same fit, but there is a change in {changes}. "
            "Undo it, or set warm_start=False to start afresh."
        )


def changed_fit(expected: Any, found: Any) -> list[str]:
    """Name what differs between two fits, each a `ModelState` or a `Fit`. An empty `digest` is not compared.

    The data is compared first, since parameters that are fractions depend on it.
    """
    if found.n_rows != expected.n_rows:
        return [f"the data ({found.n_rows:,} rows, from {expected.n_rows:,})"]
    if found.schema != expected.schema:
        return ["the data (the columns, their levels, or categorical_features)"]
    wanted, given = (None if fit.classes is None else fit.classes.tolist() for fit in (expected, found))
    if given != wanted:
        return ["the data (the classes of y)"]
    if found.digest and found.digest != expected.digest:
        return [_CHANGED_VALUES]
    return _changed_values(asdict(expected.tree_params), asdict(found.tree_params), _FREE)


def changed_parameters(expected: SavedModel, found: SavedModel) -> list[str]:
    """Name the estimator parameters and the seed that differ between two saved models, with their values."""
    if found.estimator != expected.estimator:
        return [f"the estimator ({found.estimator}, not {expected.estimator})"]
    wanted, given = (
        storable(model.parameters, model.state) | {"seed": model.state.tree_params.seed}
        for model in (expected, found)
    )
    return _changed_values(wanted, given, _FREE | _RESOLVED)


def changed_model(expected: SavedModel, found: SavedModel) -> list[str]:
    """Name what differs between two saved models. Parameters come first, since one can change the digest."""
    return (
        changed_parameters(expected, found)
        or changed_fit(expected.state, found.state)
        # The digest does not see the scale of the weights.
        or [_CHANGED_VALUES] * (found.state.root_weight != expected.state.root_weight)
    )


def _changed_values(wanted: dict[str, Any], given: dict[str, Any], ignored: frozenset[str]) -> list[str]:
    # A parameter that is newer than a file is not in it.
    return [
        f"{_PARAMETER_NAMES.get(name, name)} ({given[name]!r}, not {wanted[name]!r})"
        for name in wanted
        if name in given and name not in ignored and given[name] != wanted[name]
    ]
