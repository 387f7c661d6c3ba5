"""The attributes of the operator TreeEnsemble, from version 5 of ai.onnx.ml, built a tree at a time."""

from collections import defaultdict
from typing import Any

import numpy as np

from gpuforest.export.trees import PlainTree
from gpuforest_kernels.layout import MAX_BIN

_AT_MOST, _MEMBER = 0, 6
_NO_CODE = 2 * MAX_BIN
# Protocol Buffers cannot hold a longer message.
MAX_BYTES = (1 << 31) - 1
# ONNX Runtime loads a tree by recursion, and crashes between 10,000 and 20,000 levels on an 8 MB stack.
_MAX_DEPTH = 5_000
_TENSORS = "nodes_modes", "nodes_splits", "membership_values", "leaf_weights"


def check_size(n_bytes: float) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"ONNX cannot hold this model: it takes over {MAX_BYTES:,} bytes, the limit of an ONNX file. "
            "Grow fewer or smaller trees, prune them, or export to Treelite."
        )


class Ensemble:
    """Splits and leaves are numbered apart, each through all the trees."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)
        self._n_splits = self._n_leaves = self.min_bytes = 0

    def add(self, tree: PlainTree, weights: np.ndarray, target: int) -> None:
        """Each leaf of the tree adds its weight to the target."""
        view, is_leaf = tree.view, tree.is_leaf
        if view.max_depth > _MAX_DEPTH:
            raise ValueError(
                f"A tree has a depth of {view.max_depth:,}, and the limit for ONNX is {_MAX_DEPTH:,}. "
                "Set max_depth, or export to Treelite."
            )
        numbers = (
            np.where(is_leaf, self._n_leaves + is_leaf.cumsum(), self._n_splits + (~is_leaf).cumsum()) - 1
        )
        # A lone leaf is a split with that leaf on both sides.
        splits = np.flatnonzero(~is_leaf) if view.node_count > 1 else np.zeros(1, int)
        left, right = view.children_left[splits], view.children_right[splits]
        parts = {
            "tree_roots": np.array([self._n_splits]),
            "nodes_featureids": np.maximum(view.feature[splits], 0).astype(np.int32),
            "nodes_modes": np.where(view.is_categorical[splits], _MEMBER, _AT_MOST).astype(np.uint8),
            "nodes_splits": tree.threshold[splits],
            "nodes_missing_value_tracks_true": view.missing_go_to_left[splits],
            "nodes_truenodeids": numbers[left],
            "nodes_falsenodeids": numbers[right],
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
        """Give a NodeProto its attributes."""
        for name, parts in self._parts.items():
            if name not in _TENSORS:
                # onnx.helper checks the type of each number in Python.
                numbers = node.attribute.add(name=name, type=onnx.AttributeProto.INTS).ints
                for part in parts:
                    numbers.extend(part.tolist())
            elif len(values := np.concatenate(parts)):
                node.attribute.add(
                    name=name, type=onnx.AttributeProto.TENSOR, t=onnx.numpy_helper.from_array(values)
                )


def _members(tree: PlainTree) -> np.ndarray:
    """The codes that go left at each categorical split in turn, each list followed by NaN."""
    view, (nodes, codes) = tree.view, tree.codes
    splits = np.flatnonzero(view.is_categorical)
    # ONNX Runtime merges a split with its right child if they test one column and their left subtrees look
    # alike, but it compares neither their sides for missing values nor their targets. It merges no list that
    # starts with a large number.
    right = view.children_right[splits]
    guarded = right[view.feature[right] == view.feature[splits]]
    members = np.concatenate([np.full(len(guarded), _NO_CODE), codes, np.full(len(splits), np.nan)])
    return members[np.argsort(np.concatenate([guarded, nodes, splits]), kind="stable")]
