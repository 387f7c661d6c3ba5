"""Whether saved trees belong to the same fit."""

from dataclasses import asdict
from typing import Any

from gpuforest.model_file import SavedModel, storable
from gpuforest.tree.model_state import ModelState

# These say where and how fast trees grow, and not which.
_FREE = frozenset({"device", "n_jobs", "memory_limit", "scratch_dir", "fast", "verbose", "warm_start"})
# The seed and the schema show what these came to, however they were spelt.
_RESOLVED = frozenset({"random_state", "categorical_features"})


def changed_parameters(expected: SavedModel, found: SavedModel) -> list[str]:
    """Each parameter that differs, with both values."""
    if found.estimator != expected.estimator:
        return [f"the estimator ({found.estimator}, not {expected.estimator})"]
    wanted, given = (storable(each.parameters, each.state) for each in (expected, found))
    # A parameter that is newer than a file is not in it.
    return _differing(wanted, given, sorted(wanted.keys() & given.keys() - _FREE - _RESOLVED))


def changed_seed(expected: int, found: int) -> list[str]:
    return [] if found == expected else [f"random_state ({found}, not {expected})"]


def differences(expected: SavedModel, found: SavedModel) -> list[str]:
    """Causes come before their effects: a parameter can change the digest, and the data a setting."""
    wanted, given = expected.state, found.state
    settings = asdict(wanted.tree_params)
    return (
        changed_parameters(expected, found) + changed_seed(wanted.tree_params.seed, given.tree_params.seed)
        or ["the data"] * (_data_of(wanted) != _data_of(given))
        or _differing(settings, asdict(given.tree_params), sorted(settings.keys() - _FREE))
    )


def _differing(wanted: dict[str, Any], given: dict[str, Any], names: list[str]) -> list[str]:
    return [
        f"{name} ({given[name]!r}, not {wanted[name]!r})" for name in names if given[name] != wanted[name]
    ]


def _data_of(state: ModelState) -> tuple:
    classes = None if state.classes is None else state.classes.tolist()
    return state.n_rows, state.digest, state.root_weight, state.schema, classes
