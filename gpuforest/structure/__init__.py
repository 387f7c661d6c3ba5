"""What can be worked out from a forest's words: node statistics, importances, paths and soundness."""

from gpuforest.structure.nodes import decision_path, feature_importances
from gpuforest.structure.soundness import find_fault
from gpuforest.structure.tree_view import TreeView

__all__ = ["TreeView", "decision_path", "feature_importances", "find_fault"]
