"""What is done to trees after they are grown."""

from typing import TYPE_CHECKING

from gpuforest.fitted import Fitted
from gpuforest.forest import Forest

if TYPE_CHECKING:
    from gpuforest.estimators.fitting import Fit


def finish_trees(fit: "Fit", part: Forest, first_tree: int) -> Forest:
    """What needs no other trees, and so comes before a checkpoint or a shard is saved."""
    return part


def finish_forest(fit: "Fit", fitted: Fitted) -> Fitted:
    """What needs all the trees, and the table."""
    return fitted
