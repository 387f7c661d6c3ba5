"""Validates a forest's sizes, offsets and `LeafSpec`. `gpuforest.backends.cpu.validation` checks nodes."""

import math

import numpy as np

from gpuforest._core.types import MAX_REGRESSORS, MAX_VALUES, LeafSpec
from gpuforest.tree.forest import SPLITS, Forest
from gpuforest_kernels.layout import MAX_CLASSES, RECORD_VALUE
from gpuforest_kernels.shared.routing import MAX_TREES
from gpuforest_kernels.shared.voting import LINKS

# Covers the exponent of every float64, with a margin for rounding.
_MAX_EXPONENT = 1200


def are_offsets_valid(starts: np.ndarray, n_trees: int, length: int, min_step: int = 0) -> bool:
    """True if `starts` divides `length` items among the trees, with at least `min_step` for each."""
    has_ends = len(starts) == n_trees + 1 > 0 and starts[0] == 0 and starts[-1] == length
    # The differences of huge numbers of both signs could wrap around.
    return bool(has_ends and starts.min() >= 0 and (np.diff(starts) >= min_step).all())


def _is_leaf_spec_valid(forest: Forest, n_levels: np.ndarray) -> bool:
    """True if `forest.leaves` fits the forest's SPLITS, and its regressors are numeric features."""
    leaves = forest.leaves
    if SPLITS not in forest.attached:
        return leaves == LeafSpec()
    if forest.n_classes or not 0 < leaves.n_values <= MAX_VALUES:
        return False
    values, starts = forest.attached[SPLITS]
    expected = (forest.node_starts - np.arange(forest.n_trees + 1)) // 2 * (RECORD_VALUE + leaves.n_values)
    if values.dtype != np.float64 or len(values) != expected[-1] or not np.array_equal(starts, expected):
        return False
    if leaves.link is None:
        return leaves == LeafSpec(leaves.n_values)
    return (
        leaves.link in LINKS
        and len(leaves.regressors) == len(leaves.fills) == leaves.n_values - 1 <= MAX_REGRESSORS
        and all(0 <= feature < len(n_levels) and not n_levels[feature] for feature in leaves.regressors)
        and all(map(math.isfinite, leaves.fills))
    )


def find_structure_error(forest: Forest, n_levels: np.ndarray) -> str | None:
    """Return what is wrong with a forest apart from its nodes' contents, as part of a sentence, or None."""
    if not 0 <= forest.n_classes <= MAX_CLASSES:
        return "the number of classes is out of range"
    if max(abs(forest.top_exponent), abs(forest.bottom_exponent)) > _MAX_EXPONENT:
        return "the scale of the targets is out of range"
    if not (
        0 < forest.n_trees <= MAX_TREES
        and are_offsets_valid(forest.node_starts, forest.n_trees, len(forest.nodes), min_step=1)
        and are_offsets_valid(forest.record_starts, forest.n_trees, len(forest.records))
    ):
        return "the trees' offsets do not match their arrays"
    if not _is_leaf_spec_valid(forest, n_levels):
        return "its leaves' description does not match its trees"
    return None
