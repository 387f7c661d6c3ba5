"""Checks that what a file holds is safe to use, since compiled code trusts every index in it."""

from collections.abc import Callable

import numpy as np

from gpuforest.criteria.survival import find_baseline_fault
from gpuforest import pruning, quantiles
from gpuforest.fitted import Fitted
from gpuforest.structure import find_fault
from gpuforest_kernels.layout import MAX_COLUMNS


def _fault_in_offsets(fitted: Fitted) -> str | None:
    for name, (values, starts) in fitted.forest.attached.items():
        has_ends = len(starts) == len(fitted.forest.node_starts) > 0
        if not (
            has_ends and (starts[0], starts[-1]) == (0, len(values)) and np.all(starts[:-1] <= starts[1:])
        ):
            return f"the offsets of {name} do not match its array"
    return None


def _fault_in_trees(fitted: Fitted) -> str | None:
    if not 0 < fitted.schema.n_columns <= MAX_COLUMNS:
        return "the number of columns is out of range"
    return find_fault(fitted.forest, fitted.schema.is_categorical)


def _fault_in_classes(fitted: Fitted) -> str | None:
    n_classes = 0 if fitted.classes is None else len(fitted.classes)
    expected = 2 if fitted.forest.leaves.link == "logistic" else fitted.forest.n_classes
    return None if n_classes == expected else "its classes do not match its trees"


# Each says what is wrong, or gives None, and may rely on those before it. Whatever reads an attachment or
# an extra has one here. They also see checkpoints and shards, which hold only some of a forest's trees.
_CHECKS: tuple[Callable[[Fitted], str | None], ...] = (
    _fault_in_offsets,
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
