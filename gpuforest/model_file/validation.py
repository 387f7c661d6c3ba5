"""Validates a model that was read from a file, since compiled code trusts every index in it.

Each `_find_*_error` function returns what is wrong, as part of a sentence, or None.
"""

import math

from gpuforest.backends.cpu.validation import find_forest_error
from gpuforest.criteria.survival import find_baseline_error
from gpuforest.data.scales import Scale
from gpuforest.data.schema import Schema
from gpuforest.postprocess.pruning.curves import find_curve_error
from gpuforest.postprocess.quantiles.validation import find_quantile_error
from gpuforest.tree.forest import Forest
from gpuforest.tree.model_state import ModelState
from gpuforest.tree.validation import are_offsets_valid
from gpuforest_kernels.layout import MAX_COLUMNS, MAX_ROWS


def _find_range_error(state: ModelState) -> str | None:
    params, stats, names = state.tree_params, state.fast_stats, state.output_names
    times = state.stage_seconds.values()
    is_valid = {
        "n_rows": 0 < state.n_rows <= MAX_ROWS,
        "root_weight": 0 < state.root_weight < math.inf,
        "seed": 0 <= params.seed < 2**64,
        "n_draws": params.n_draws is None or 0 < params.n_draws <= MAX_ROWS,
        "fast_stats": min(stats) >= 0
        and max(stats.skipped, stats.exact, stats.heuristic) <= stats.due < 2**63,
        "stage_seconds": all(isinstance(time, int | float) and 0 <= time < 2**63 for time in times),
        "output_names": names is None or state.forest.leaves.link or len(names) == state.forest.width,
    }
    return next((f"{name} is out of range" for name, holds in is_valid.items() if not holds), None)


def _find_attachment_error(forest: Forest) -> str | None:
    for name, (values, starts) in forest.attached.items():
        if not are_offsets_valid(starts, forest.n_trees, len(values)):
            return f"the offsets of {name} do not match its array"
    return None


def _find_schema_error(schema: Schema) -> str | None:
    if not (type(schema.n_columns) is int and 0 < schema.n_columns <= MAX_COLUMNS):
        return "the number of columns is out of range"
    names = schema.names or ()
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        return "its columns' names are not distinct strings"
    for column, encoder in schema.encoders.items():
        if isinstance(encoder, Scale):
            offset = encoder.offset
            is_valid = isinstance(encoder.kind, str) and type(offset) is int and abs(offset) <= 2**64
        else:
            n_pooled = encoder.n_pooled
            is_valid = type(n_pooled) is int and n_pooled >= 0 and not encoder.values.null_count
        if not (is_valid and type(column) is int):
            return f"the description of column {column} is out of range"
    return None


def _find_class_error(state: ModelState) -> str | None:
    n_classes = 0 if state.classes is None else len(state.classes)
    expected = state.forest.leaves.model.n_classes or state.forest.n_classes
    return None if n_classes == expected else "its classes do not match its trees"


def validate(state: ModelState) -> None:
    """Raise a ValueError unless the model is safe to use. It may be a checkpoint or a shard of a forest."""
    # Each check may rely on those before it. Every attachment or extra that some code reads needs one here.
    if error := (
        _find_range_error(state)
        or _find_attachment_error(state.forest)
        or _find_schema_error(state.schema)
        or find_forest_error(state.forest, state.schema.n_levels)
        or _find_class_error(state)
        or find_curve_error(state.extras)
        or find_quantile_error(state.forest)
        or find_baseline_error(state)
    ):
        raise ValueError(error)
