"""Decodes a model's trees into the plain arrays of splits and leaves that both export formats need."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuforest.backends.cpu.node_stats import class_weights, encoded_view, node_values
from gpuforest.estimators.access import votes_hard
from gpuforest.tree.decoding import LeftCodes
from gpuforest.tree.forest import Forest
from gpuforest.tree.model_state import state_of
from gpuforest.tree.view import TreeView
from gpuforest_kernels.layout import LEAF_RECORD, TEST
from gpuforest_kernels.shared.routing import ONE


class ExportTree(NamedTuple):
    """One decoded tree. `codes` lists the levels that go left at its categorical splits."""

    view: TreeView
    is_leaf: np.ndarray
    threshold: np.ndarray  # of the export's type, in encoded units; 0 where a node has none
    codes: LeftCodes
    values: np.ndarray  # (leaves, classes or values), in node order


class ExportModel:
    """A fitted model to be exported with numbers of type `dtype`."""

    def __init__(self, model: Any, dtype: DTypeLike) -> None:
        self.state = state_of(model)
        self.forest = self.state.forest
        self.name = type(model).__name__
        self.dtype: np.dtype = np.dtype(dtype)
        if self.dtype not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float64 or float32, not {self.dtype}.")
        self._hard = votes_hard(model)

    def trees(self) -> Iterator[ExportTree]:
        for tree in map(self.forest.tree, range(self.forest.n_trees)):
            view = encoded_view(tree, self.state)
            is_leaf = view.children_left < 0
            threshold = self._round_down(np.where(is_leaf | view.is_categorical, 0.0, view.threshold))
            values = self._shares(tree) if tree.n_classes else self._checked(node_values(tree)[is_leaf])
            yield ExportTree(view, is_leaf, threshold, view.left_codes, values)

    def _round_down(self, threshold: np.ndarray) -> np.ndarray:
        """Round thresholds down to `dtype`, so that no input of that type changes sides."""
        with np.errstate(over="ignore"):
            nearest = threshold.astype(self.dtype)
            return np.where(nearest > threshold, np.nextafter(nearest, -np.inf), nearest)

    def _checked(self, values: np.ndarray) -> np.ndarray:
        """Return the leaf values, or raise a ValueError if their sum over the trees could overflow."""
        largest = abs(values).max()
        if largest > np.finfo(self.dtype).max / self.forest.n_trees:
            advice = "Export it as float64." if self.dtype == np.float32 else "Fit on smaller targets."
            raise ValueError(
                f"A leaf holds {largest:.3g}, so the sum over the trees could overflow {self.dtype}. {advice}"
            )
        return values

    def _shares(self, tree: Forest) -> np.ndarray:
        """Return each leaf's class shares, rounded as in gpuforest's votes so that ties break alike."""
        nodes, classes, weights = class_weights(tree)
        weights[tree.nodes[nodes, TEST] < LEAF_RECORD] = 1  # such a leaf's vote is not rounded
        leaves = np.cumsum(np.diff(nodes, prepend=nodes[0]) > 0)
        table = np.zeros((leaves[-1] + 1, tree.n_classes))
        table[leaves, classes] = weights
        if self._hard:
            return (np.arange(tree.n_classes) == table.argmax(axis=1)[:, None]).astype(np.float64)
        table *= ONE / np.bincount(leaves, weights)[:, None]
        return np.floor(table, out=table) / ONE
