"""Checks that what a file holds is safe to use, since compiled code trusts every index in it."""

import math
from collections.abc import Callable

import numpy as np

from gpuforest.criteria.survival import find_baseline_fault
from gpuforest.data.scales import Scale
from gpuforest.postprocess import pruning, quantiles
from gpuforest.tree.model_state import Fitted
from gpuforest.tree.validation import find_fault
from gpuforest_kernels.layout import MAX_COLUMNS, MAX_ROWS


def _fault_in_figures(fitted: Fitted) -> str | None:
    growth, stats, names = fitted.growth, fitted.fast_stats, fitted.output_names
    is_possible = {
        "n_rows": 0 < fitted.n_rows <= MAX_ROWS,
        "root_weight": 0 < fitted.root_weight < math.inf,
        "seed": 0 <= growth.seed < 2**64,
        "n_draws": growth.n_draws is None or 0 < growth.n_draws <= MAX_ROWS,
        "fast_stats": min(stats) >= 0
        and max(stats.skipped, stats.exact, stats.heuristic) <= stats.due < 2**63,
        "stage_seconds": all(
            isinstance(seconds, int | float) and 0 <= seconds < 2**63
            for seconds in fitted.stage_seconds.values()
        ),
        "output_names": names is None or fitted.forest.leaves.link or len(names) == fitted.forest.width,
    }
    return next((f"{name} is out of range" for name, holds in is_possible.items() if not holds), None)


def _fault_in_offsets(fitted: Fitted) -> str | None:
    for name, (values, starts) in fitted.forest.attached.items():
        has_ends = len(starts) == len(fitted.forest.node_starts) > 0
        if not (
            has_ends and (starts[0], starts[-1]) == (0, len(values)) and np.all(starts[:-1] <= starts[1:])
        ):
            return f"the offsets of {name} do not match its array"
    return None


def _fault_in_columns(fitted: Fitted) -> str | None:
    schema, names = fitted.schema, fitted.schema.names or ()
    if not (type(schema.n_columns) is int and 0 < schema.n_columns <= MAX_COLUMNS):
        return "the number of columns is out of range"
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        return "its columns' names are not distinct strings"
    for column, coder in schema.coders.items():
        if isinstance(coder, Scale):
            is_sound = (
                isinstance(coder.kind, str) and type(coder.offset) is int and abs(coder.offset) <= 2**64
            )
        else:
            is_sound = type(coder.n_pooled) is int and coder.n_pooled >= 0 and not coder.values.null_count
        if not (is_sound and type(column) is int):
            return f"the description of column {column} is out of range"
    return None


def _fault_in_trees(fitted: Fitted) -> str | None:
    return find_fault(fitted.forest, fitted.schema.n_levels)


def _fault_in_classes(fitted: Fitted) -> str | None:
    n_classes = 0 if fitted.classes is None else len(fitted.classes)
    expected = 2 if fitted.forest.leaves.link == "logistic" else fitted.forest.n_classes
    return None if n_classes == expected else "its classes do not match its trees"


# Each says what is wrong, or gives None, and may rely on those before it. Whatever reads an attachment or
# an extra has one here. They also see checkpoints and shards, which hold only some of a forest's trees.
_CHECKS: tuple[Callable[[Fitted], str | None], ...] = (
    _fault_in_figures,
    _fault_in_offsets,
    _fault_in_columns,
    _fault_in_trees,
    _fault_in_classes,
    lambda fitted: pruning.find_fault(fitted.extras),
    lambda fitted: quantiles.find_fault(fitted.forest),
    find_baseline_fault,
)


def refuse_faults(fitted: Fitted) -> None:
    for check in _CHECKS:
        if fault := check(fitted):
            raise ValueError(fault)
