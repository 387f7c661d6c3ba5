"""Treelite's serialization format, version 4, which its docs specify.

Treelite's model builder takes several calls for each node; the format takes whole arrays.
"""

import json
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpuforest._core.optional import require
from gpuforest.export.encoding import KEY, encoding_of
from gpuforest.export.trees import Exported, PlainTree

_VERSION = 4, 0, 0
_TYPES = {"float32": 2, "float64": 3}
_REGRESSOR, _CLASSIFIER = 1, 2
_LEAF, _NUMERICAL, _CATEGORICAL = range(3)
_NO_OPERATOR, _AT_MOST, _AT_LEAST = 0, 3, 5
_ALL = -1  # of a tree's targets or classes
# Treelite stores every class's share in every leaf, so a small model with many classes can fill any memory.
_MAX_LEAF_BYTES = 1 << 35


def to_treelite(model: Any, *, dtype: DTypeLike = "float64") -> Any:
    """The model as a `treelite.Model`, for nvForest and Triton. It takes rows from `Encoder`.

    `dtype` is the type of its inputs, thresholds and leaves: float64, or float32.
    """
    return require("treelite", "export").Model.deserialize_bytes(b"".join(checkpoint_parts(model, dtype)))


def checkpoint_parts(model: Any, dtype: DTypeLike) -> Iterator[bytes]:
    """Saved as they are, these open in any Treelite from version 4.0, with no warning of a newer one."""
    exported = Exported(model, dtype)
    forest = exported.forest
    if forest.leaves.link:
        raise ValueError(
            f"Treelite cannot hold a {exported.name}: its leaves are constants, and this model's are "
            "functions of regressors. Export it to ONNX."
        )
    n_leaves = (len(forest.nodes) + forest.n_trees) // 2
    if (size := n_leaves * forest.width * exported.dtype.itemsize) > _MAX_LEAF_BYTES:
        raise ValueError(
            f"Treelite stores all {forest.width:,} classes or outputs in each of {n_leaves:,} leaves, which "
            f"takes {size / 2**30:,.0f} GiB; the limit is {_MAX_LEAF_BYTES >> 30}. Grow smaller trees."
        )
    yield from _header(exported)
    for tree in exported.trees():
        yield from _tree(tree, exported.dtype)


def _array(values: ArrayLike, dtype: DTypeLike) -> bytes:
    array = np.asarray(values, np.dtype(dtype).newbyteorder("<"))
    return struct.pack("<Q", array.size) + array.tobytes()


def _text(text: str) -> bytes:
    return _array(np.frombuffer(text.encode(), np.uint8), np.uint8)


def _header(exported: Exported) -> Iterator[bytes]:
    forest, type_ = exported.forest, _TYPES[exported.dtype.name]
    n_targets, n_classes = (1, forest.n_classes) if forest.n_classes else (forest.width, 1)
    task = _CLASSIFIER if forest.n_classes else _REGRESSOR
    yield struct.pack("<3i2BQ", *_VERSION, type_, type_, forest.n_trees)
    yield struct.pack(
        "<iB?i", exported.state.schema.n_columns, task, True, n_targets
    )  # True: average the trees
    yield _array([n_classes] * n_targets, np.int32)
    yield _array([n_targets, n_classes], np.int32)  # the shape of a leaf
    for count in (n_targets, n_classes):
        yield _array(np.full(forest.n_trees, _ALL if count > 1 else 0), np.int32)
    yield _text("identity_multiclass" if forest.n_classes else "identity")
    yield struct.pack("<2f", 1, 1)  # parameters of other postprocessors
    yield _array(np.zeros(forest.width), np.float64)  # base scores
    yield _text(json.dumps({KEY: encoding_of(exported.state, exported.dtype)}))
    yield struct.pack("<i", 0)  # no optional fields


def _ragged(values: np.ndarray, dtype: DTypeLike, lengths: np.ndarray) -> Iterator[bytes]:
    ends = lengths.cumsum()
    yield from (_array(values, dtype), _array(ends - lengths, np.uint64), _array(ends, np.uint64))


def _tree(tree: PlainTree, dtype: np.dtype) -> Iterator[bytes]:
    view, is_leaf, threshold, codes, values = tree
    n_nodes, has_vectors = view.node_count, values.shape[1] > 1
    types = np.select([is_leaf, view.is_categorical], [_LEAF, _CATEGORICAL], _NUMERICAL)
    scalars = np.zeros(n_nodes)
    if not has_vectors:
        scalars[is_leaf] = values[:, 0]
    # nvForest turns `x <= t` into `x < the number after t`, which fails for infinity.
    takes_all = threshold == np.inf
    operators = np.select([takes_all, types == _NUMERICAL], [_AT_LEAST, _AT_MOST], _NO_OPERATOR)

    yield struct.pack("<i?", n_nodes, view.is_categorical.any())
    yield _array(types, np.int8)
    for numbers in (view.children_left, view.children_right, np.maximum(view.feature, -1)):
        yield _array(numbers, np.int32)
    yield _array(view.missing_go_to_left, bool)
    yield _array(scalars, dtype)
    yield _array(np.where(takes_all, -np.inf, threshold), dtype)
    yield _array(operators, np.int8)
    yield _array(np.zeros(n_nodes), bool)  # no list of categories is the right child's
    vectors = values if has_vectors else values[:, :0]
    yield from _ragged(vectors, dtype, is_leaf * vectors.shape[1])
    yield from _ragged(codes.codes, np.uint32, np.bincount(codes.nodes, minlength=n_nodes))
    yield _array(view.n_node_samples, np.uint64)
    yield _array(np.ones(n_nodes), bool)  # every node has a count
    yield from [_array([], np.uint8)] * 4  # and none a sum of Hessians or a gain
    yield struct.pack("<2i", 0, 0)  # no optional fields
