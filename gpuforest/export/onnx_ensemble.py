"""Builds the attributes of the TreeEnsemble operator (ai.onnx.ml version 5), a tree at a time."""

from collections import defaultdict
from typing import Any

import numpy as np

from gpuforest.export.trees import ExportTree
from gpuforest_kernels.layout import MAX_BIN

_AT_MOST, _MEMBER = 0, 6
_NO_CODE = 2 * MAX_BIN
# Protocol Buffers cannot hold a longer message.
MAX_BYTES = (1 << 31) - 1
# ONNX Runtime loads a tree by recursion, and crashes at a depth of 10,000 to 20,000 on an 8 MB stack.
_MAX_DEPTH = 5_000
_TENSORS = "nodes_modes", "nodes_splits", "membership_values", "leaf_weights"


def check_size(n_bytes: float) -> None:
    """Raise a ValueError if a model of `n_bytes` is too large for an ONNX file."""
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"ONNX cannot hold this model: it takes over {MAX_BYTES:,} bytes, the limit of an ONNX file. "
            "Grow fewer or smaller trees, prune them, or export to Treelite."
        )


class EnsembleBuilder:
    """Collects the trees of one TreeEnsemble node, which numbers splits and leaves separately, across trees.

    `min_bytes` is a lower bound on the serialized size so far.
    """

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)
        self._n_splits = self._n_leaves = self.min_bytes = 0

    def add(self, tree: ExportTree, weights: np.ndarray, target: int) -> None:
        """Add a tree whose leaves add their `weights` to the output column `target`."""
        view, is_leaf = tree.view, tree.is_leaf
        if view.max_depth > _MAX_DEPTH:
            raise ValueError(
                f"A tree has a depth of {view.max_depth:,}, and the limit for ONNX is {_MAX_DEPTH:,}. "
                "Set max_depth, or export to Treelite."
            )
        counts = np.where(is_leaf, self._n_leaves + is_leaf.cumsum(), self._n_splits + (~is_leaf).cumsum())
        # A tree of one leaf becomes a split with that leaf on both sides.
        splits = np.flatnonzero(~is_leaf) if view.node_count > 1 else np.zeros(1, int)
        left, right = view.children_left[splits], view.children_right[splits]
        parts = {
            "tree_roots": np.array([self._n_splits]),
            "nodes_featureids": np.maximum(view.feature[splits], 0).astype(np.int32),
            "nodes_modes": np.where(view.is_categorical[splits], _MEMBER, _AT_MOST).astype(np.uint8),
            "nodes_splits": tree.threshold[splits],
            "nodes_missing_value_tracks_true": view.missing_go_to_left[splits],
            "nodes_truenodeids": counts[left] - 1,
            "nodes_falsenodeids": counts[right] - 1,
            "nodes_trueleafs": is_leaf[left].view(np.uint8),
            "nodes_falseleafs": is_leaf[right].view(np.uint8),
            "membership_values": _members(tree).astype(self._dtype),
            "leaf_targetids": np.full(len(weights), target, np.int32),
            "leaf_weights": weights.astype(self._dtype),
        }
        for name, part in parts.items():
            self._parts[name].append(part)
            self.min_bytes += part.nbytes if name in _TENSORS else 2 * len(part)
        self._n_splits += len(splits)
        self._n_leaves += len(weights)

    def write(self, onnx: Any, node: Any) -> None:
        """Set the attributes of `node`, a NodeProto."""
        for name, parts in self._parts.items():
            if name not in _TENSORS:
                # onnx.helper would be slow: it checks the type of each number in Python.
                numbers = node.attribute.add(name=name, type=onnx.AttributeProto.INTS).ints
                for part in parts:
                    numbers.extend(part.tolist())
            elif len(values := np.concatenate(parts)):
                tensor = onnx.numpy_helper.from_array(values)
                node.attribute.add(name=name, type=onnx.AttributeProto.TENSOR, t=tensor)


def _members(tree: ExportTree) -> np.ndarray:
    """Return the codes that go left at each categorical split, in node order, each list ended by NaN."""
    view, (nodes, codes) = tree.view, tree.codes
    splits = np.flatnonzero(view.is_categorical)
    # ONNX Runtime merges a split with its right child if they test one column and their left subtrees look
    # alike, but it compares neither their sides for missing values nor their targets. It merges no list that
    # starts with a large number, so one that is no level's code goes first.
    right = view.children_right[splits]
    guarded = right[view.feature[right] == view.feature[splits]]
    members = np.concatenate([np.full(len(guarded), _NO_CODE), codes, np.full(len(splits), np.nan)])
    return members[np.argsort(np.concatenate([guarded, nodes, splits]), kind="stable")]
