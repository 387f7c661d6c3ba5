"""Converts a model to an ONNX graph.

A leaf of the TreeEnsemble operator adds one number to one target, which suffices for a single output or two
classes. Otherwise each tree gets its own target, and its leaves hold row indices into a table of values.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from gpuforest._core.leaf_models import CONSTANT, LOGISTIC
from gpuforest._core.optional import require
from gpuforest.data.labels import classes_to_arrow
from gpuforest.data.scales import FLOAT32_MAX_EXACT
from gpuforest.export.encoding import KEY, encoding_of
from gpuforest.export.onnx_ensemble import EnsembleBuilder, check_size
from gpuforest.export.trees import ExportModel
from gpuforest.tree.voting import voting_of
from gpuforest_kernels.shared.routing import ONE

# The oldest versions that have TreeEnsemble.
_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
_INPUT = "X"
_MIN_BYTES_PER_NODE = 11


def to_onnx(model: Any, *, dtype: DTypeLike = "float64") -> Any:
    """Convert a fitted model to ONNX.

    Parameters
    ----------
    model : estimator
        A fitted gpuforest tree or forest, with a depth of at most 5,000.
    dtype : {"float64", "float32"}, default="float64"
        The type of the inputs, thresholds and leaf values. With float32, thresholds are rounded down, so
        float32 inputs reach the same leaves; other inputs are rounded, and may cross a threshold.

    Returns
    -------
    onnx.ModelProto
        A graph whose input "X" takes rows from `Encoder`. A classifier's outputs are "label" and
        "probabilities". Any other model's is "prediction", shaped (rows, outputs): for a Poisson model the
        rate, and for a survival model the risk.

    Notes
    -----
    The graph uses opset 21, and `TreeEnsemble` from version 5 of `ai.onnx.ml`. ONNX limits it to 2 GiB.
    With over two classes, several outputs or leaf models, the runtime holds rows × trees × values of a leaf
    in memory, so score large tables in batches.

    Examples
    --------
    >>> from onnxruntime import InferenceSession
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.export import Encoder, to_onnx
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> session = InferenceSession(to_onnx(model).SerializeToString())
    >>> labels, probabilities = session.run(None, {"X": Encoder(session).encode(X)})
    >>> labels.tolist() == model.predict(X).tolist()
    True
    """
    onnx, exported = require("onnx", "export"), ExportModel(model, dtype)
    forest, classes, graph = exported.forest, exported.state.classes, _GraphBuilder(onnx, exported)
    check_size(_MIN_BYTES_PER_NODE * len(forest.nodes))
    if forest.leaves.model != CONSTANT:
        mean = graph.mean_of_trees(_apply_leaf_models(graph, exported, _leaf_values(graph, exported)))
    elif forest.width == 1 or forest.n_classes == 2:
        mean = _mean_value(graph, exported)
    else:
        mean = graph.mean_of_trees(_leaf_values(graph, exported))

    if classes is None:
        graph.output("prediction", mean, exported.dtype, forest.width)
    else:
        if forest.leaves.model == LOGISTIC:
            mean = graph.add("Concat", graph.add("Sub", graph.real(1), mean), mean, axis=1)
        labels = _labels(classes)
        best = graph.add("ArgMax", mean, axis=1, keepdims=0)
        graph.output("label", graph.add("Gather", graph.constant(labels), best), labels.dtype)
        graph.output("probabilities", mean, exported.dtype, len(classes))
    graph.model.metadata_props.add(key=KEY, value=json.dumps(encoding_of(exported.state, exported.dtype)))
    graph.check_size()
    return graph.model


class _GraphBuilder:
    """Builds the graph. A method that adds a node or a constant returns the name of its result."""

    def __init__(self, onnx: Any, exported: ExportModel) -> None:
        self._onnx, self._dtype, self._n_trees = onnx, exported.dtype, exported.forest.n_trees
        self.model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="gpuforest")
        self.model.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items())
        self._graph = self.model.graph
        self._graph.name = exported.name
        self._graph.input.append(self._matrix(_INPUT, self._dtype, exported.state.schema.n_columns))

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(self._graph.node)}"
        self._graph.node.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, values: np.ndarray) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(self._onnx.numpy_helper.from_array(values, name))
        return name

    def real(self, values: Any) -> str:
        """Add a constant of the export's floating-point type."""
        return self.constant(np.asarray(values, self._dtype))

    def integers(self, values: Any) -> str:
        return self.constant(np.asarray(values, np.int64))

    def clip(self, values: str, limit: float) -> str:
        """Clip `values` to plus or minus `limit`, or to the export's type if its range is smaller."""
        limit = min(limit, float(np.finfo(self._dtype).max))
        return self.add("Clip", values, self.real(-limit), self.real(limit))

    def trees(self, ensemble: EnsembleBuilder, n_targets: int) -> str:
        """Add the TreeEnsemble node, which sums the leaves' weights for each target."""
        name = self.add("TreeEnsemble", _INPUT, domain="ai.onnx.ml", n_targets=n_targets)
        ensemble.write(self._onnx, self._graph.node[-1])
        return name

    def as_indices(self, values: str) -> str:
        return self.add("Cast", values, to=self._onnx.TensorProto.INT32)

    def mean_of_trees(self, values: str) -> str:
        """Average `values`, shaped (rows, trees, n), over the trees."""
        return self.divide_by_trees(self.add("ReduceSum", values, self.integers([1]), keepdims=0))

    def divide_by_trees(self, total: str) -> str:
        return self.add("Div", total, self.real(self._n_trees))

    def output(self, name: str, value: str, dtype: np.dtype, *shape: int) -> None:
        self._graph.node.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self._graph.output.append(self._matrix(name, dtype, *shape))

    def check_size(self) -> None:
        try:
            size: float = self.model.ByteSize()
        except require("google.protobuf.message", "export").EncodeError:
            size = np.inf  # Protocol Buffers measures a message by writing it
        check_size(size)

    def _matrix(self, name: str, dtype: np.dtype, *shape: int) -> Any:
        helper = self._onnx.helper
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["rows", *shape])


def _mean_value(graph: _GraphBuilder, exported: ExportModel) -> str:
    """Add the mean prediction for one output, or for two classes, whose leaves hold p1 - p0."""
    ensemble, is_binary = EnsembleBuilder(exported.dtype), exported.forest.n_classes == 2
    for tree in exported.trees():
        ensemble.add(tree, tree.values[:, -1] - (tree.values[:, 0] if is_binary else 0), 0)
        check_size(ensemble.min_bytes)
    mean = graph.divide_by_trees(graph.trees(ensemble, 1))
    if not is_binary:
        return mean
    return graph.add("Add", graph.add("Mul", mean, graph.real([-0.5, 0.5])), graph.real(0.5))


def _leaf_values(graph: _GraphBuilder, exported: ExportModel) -> str:
    """Add the values of each row's leaf in each tree, shaped (rows, trees, classes or values)."""
    ensemble, forest, dtype = EnsembleBuilder(exported.dtype), exported.forest, exported.dtype
    row_bytes = (forest.n_classes or forest.leaves.n_values) * dtype.itemsize
    # Most of a classifier's leaves are pure, and those of one class share a row.
    n_rows = forest.n_classes
    check_size(n_rows * row_bytes)
    table = [np.eye(n_rows, dtype=dtype)] if n_rows else []
    for number, tree in enumerate(exported.trees()):
        needs_row = tree.values.max(axis=1) < 1 if forest.n_classes else np.ones(len(tree.values), bool)
        leaf_rows = np.where(needs_row, n_rows + needs_row.cumsum() - 1, tree.values.argmax(axis=1))
        ensemble.add(tree, leaf_rows, number)
        table.append(tree.values[needs_row].astype(dtype))
        n_rows += len(table[-1])
        check_size(ensemble.min_bytes + n_rows * row_bytes)
        if dtype == np.float32 and n_rows > FLOAT32_MAX_EXACT:
            raise ValueError(
                f"In ONNX, float32 cannot number over {FLOAT32_MAX_EXACT:,} leaves. Export as float64."
            )
    rows = graph.as_indices(graph.trees(ensemble, forest.n_trees))
    return graph.add("Gather", graph.constant(np.concatenate(table)), rows)


def _apply_leaf_models(graph: _GraphBuilder, exported: ExportModel, coefficients: str) -> str:
    """Add each tree's leaf model prediction for each row, clipped as in gpuforest's own `predict`."""
    leaves, largest = exported.forest.leaves, 1.7e308
    # The intercept's cell is taken from any column, and replaced by 1.
    cells = graph.add("Gather", _INPUT, graph.integers([[0, *leaves.regressors]]), axis=1)
    is_intercept = graph.constant(np.arange(leaves.n_values) == 0)
    is_filled = graph.add("Or", graph.add("IsNaN", cells), is_intercept)
    cells = graph.add("Where", is_filled, graph.real([1, *leaves.fills]), graph.clip(cells, largest))
    terms = graph.clip(graph.add("Mul", coefficients, cells), largest)
    value = graph.add("ReduceSum", terms, graph.integers([2]))
    if leaves.model.is_survival:
        value = graph.add("Exp", value)
    elif leaves.model == LOGISTIC:
        odds_against = graph.add("Exp", graph.add("Neg", value))
        value = graph.add("Div", graph.real(1), graph.add("Add", graph.real(1), odds_against))
    return graph.clip(value, ONE / voting_of(exported.forest, False).unit)


def _labels(classes: np.ndarray) -> np.ndarray:
    """Return the classes as ONNX labels: numbers and booleans unchanged, and anything else as text."""
    labels = classes_to_arrow(classes)
    if pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type) or labels.type == pa.bool_():
        return labels.to_numpy(zero_copy_only=False)
    return np.array([str(label) for label in classes], object)
