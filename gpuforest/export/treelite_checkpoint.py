"""Writes a model in version 4 of Treelite's documented serialization format.

The format takes whole arrays, where Treelite's model builder needs several calls for each node.
"""

import json
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpuforest._core.leaf_models import CONSTANT
from gpuforest._core.optional import require
from gpuforest.export.encoding import KEY, encoding_of
from gpuforest.export.trees import ExportModel, ExportTree

_VERSION = 4, 0, 0
_TYPES = {"float32": 2, "float64": 3}
_REGRESSOR, _CLASSIFIER = 1, 2
_LEAF, _NUMERICAL, _CATEGORICAL = range(3)
_NO_OPERATOR, _AT_MOST, _AT_LEAST = 0, 3, 5
_ALL = -1  # a tree predicts all targets, or all classes
# Treelite stores every class's share in every leaf, so a small model with many classes can fill any memory.
_MAX_LEAF_BYTES = 1 << 35


def to_treelite(model: Any, *, dtype: DTypeLike = "float64") -> Any:
    """Convert a fitted model to Treelite, for nvForest and Triton.

    Parameters
    ----------
    model : estimator
        A fitted gpuforest tree or forest. `ModelTree` and `ModelForest` are not supported: use `to_onnx`.
    dtype : {"float64", "float32"}, default="float64"
        The type of the inputs, thresholds and leaf values. With float32, thresholds are rounded down, so
        float32 inputs reach the same leaves; other inputs are rounded, and may cross a threshold.
        Triton needs float32.

    Returns
    -------
    treelite.Model
        A model that takes rows from `Encoder`. A classifier gives a probability for every class, even with
        two, in the order of `Encoder(exported).classes`. A Poisson model gives the rate.

    Notes
    -----
    Treelite stores every class or output in every leaf, and the leaves are limited to 32 GiB.
    nvForest does not accept models with several outputs.

    Examples
    --------
    >>> import numpy as np
    >>> from treelite import gtil
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.export import Encoder, to_treelite
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> exported = to_treelite(model)
    >>> np.allclose(gtil.predict(exported, Encoder(exported).encode(X))[:, 0], model.predict_proba(X))
    True
    """
    return require("treelite", "export").Model.deserialize_bytes(b"".join(checkpoint_parts(model, dtype)))


def checkpoint_parts(model: Any, dtype: DTypeLike) -> Iterator[bytes]:
    """Yield the bytes of a checkpoint, which any Treelite from 4.0 opens without a version warning."""
    exported = ExportModel(model, dtype)
    forest = exported.forest
    if forest.leaves.model != CONSTANT:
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
    """Serialize an array as its length and then its little-endian items."""
    array = np.asarray(values, np.dtype(dtype).newbyteorder("<"))
    return struct.pack("<Q", array.size) + array.tobytes()


def _text(text: str) -> bytes:
    return _array(np.frombuffer(text.encode(), np.uint8), np.uint8)


def _header(exported: ExportModel) -> Iterator[bytes]:
    forest, type_ = exported.forest, _TYPES[exported.dtype.name]
    n_targets, n_classes = (1, forest.n_classes) if forest.n_classes else (forest.width, 1)
    task = _CLASSIFIER if forest.n_classes else _REGRESSOR
    yield struct.pack("<3i2BQ", *_VERSION, type_, type_, forest.n_trees)
    n_columns, is_averaged = exported.state.schema.n_columns, True
    yield struct.pack("<iB?i", n_columns, task, is_averaged, n_targets)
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
    """Serialize a list for each node, as the concatenated values and each list's start and end."""
    ends = lengths.cumsum()
    yield from (_array(values, dtype), _array(ends - lengths, np.uint64), _array(ends, np.uint64))


def _tree(tree: ExportTree, dtype: np.dtype) -> Iterator[bytes]:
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
    yield _array(np.zeros(n_nodes), bool)  # the listed categories always go left
    vectors = values if has_vectors else values[:, :0]
    yield from _ragged(vectors, dtype, is_leaf * vectors.shape[1])
    yield from _ragged(codes.codes, np.uint32, np.bincount(codes.nodes, minlength=n_nodes))
    yield _array(view.n_node_samples, np.uint64)
    yield _array(np.ones(n_nodes), bool)  # every node has a count
    yield from [_array([], np.uint8)] * 4  # no sums of Hessians, and no gains
    yield struct.pack("<2i", 0, 0)  # no optional fields
