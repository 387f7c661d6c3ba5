"""Checks that what a file holds is safe to use, since compiled code trusts every index in it."""

import math
from collections.abc import Callable

import numpy as np

from gpuforest.criteria.survival import find_baseline_error
from gpuforest.data.scales import Scale
from gpuforest.postprocess import pruning, quantiles
from gpuforest.tree.model_state import ModelState
from gpuforest.tree.validation import find_error
from gpuforest_kernels.layout import MAX_COLUMNS, MAX_ROWS


def _fault_in_figures(state: ModelState) -> str | None:
    tree_params, stats, names = state.tree_params, state.fast_stats, state.output_names
    is_possible = {
        "n_rows": 0 < state.n_rows <= MAX_ROWS,
        "root_weight": 0 < state.root_weight < math.inf,
        "seed": 0 <= tree_params.seed < 2**64,
        "n_draws": tree_params.n_draws is None or 0 < tree_params.n_draws <= MAX_ROWS,
        "fast_stats": min(stats) >= 0
        and max(stats.skipped, stats.exact, stats.heuristic) <= stats.due < 2**63,
        "stage_seconds": all(
            isinstance(seconds, int | float) and 0 <= seconds < 2**63
            for seconds in state.stage_seconds.values()
        ),
        "output_names": names is None or state.forest.leaves.link or len(names) == state.forest.width,
    }
    return next((f"{name} is out of range" for name, holds in is_possible.items() if not holds), None)


def _fault_in_offsets(state: ModelState) -> str | None:
    for name, (values, starts) in state.forest.attached.items():
        has_ends = len(starts) == len(state.forest.node_starts) > 0
        if not (
            has_ends and (starts[0], starts[-1]) == (0, len(values)) and np.all(starts[:-1] <= starts[1:])
        ):
            return f"the offsets of {name} do not match its array"
    return None


def _fault_in_columns(state: ModelState) -> str | None:
    schema, names = state.schema, state.schema.names or ()
    if not (type(schema.n_columns) is int and 0 < schema.n_columns <= MAX_COLUMNS):
        return "the number of columns is out of range"
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        return "its columns' names are not distinct strings"
    for column, encoder in schema.encoders.items():
        if isinstance(encoder, Scale):
            is_sound = (
                isinstance(encoder.kind, str) and type(encoder.offset) is int and abs(encoder.offset) <= 2**64
            )
        else:
            is_sound = (
                type(encoder.n_pooled) is int and encoder.n_pooled >= 0 and not encoder.values.null_count
            )
        if not (is_sound and type(column) is int):
            return f"the description of column {column} is out of range"
    return None


def _fault_in_trees(state: ModelState) -> str | None:
    return find_error(state.forest, state.schema.n_levels)


def _fault_in_classes(state: ModelState) -> str | None:
    n_classes = 0 if state.classes is None else len(state.classes)
    expected = 2 if state.forest.leaves.link == "logistic" else state.forest.n_classes
    return None if n_classes == expected else "its classes do not match its trees"


# Each says what is wrong, or gives None, and may rely on those before it. Whatever reads an attachment or
# an extra has one here. They also see checkpoints and shards, which hold only some of a forest's trees.
_CHECKS: tuple[Callable[[ModelState], str | None], ...] = (
    _fault_in_figures,
    _fault_in_offsets,
    _fault_in_columns,
    _fault_in_trees,
    _fault_in_classes,
    lambda state: pruning.find_error(state.extras),
    lambda state: quantiles.find_error(state.forest),
    find_baseline_error,
)


def validate(state: ModelState) -> None:
    for check in _CHECKS:
        if fault := check(state):
            raise ValueError(fault)
