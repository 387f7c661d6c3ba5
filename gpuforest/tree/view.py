"""Presents one tree as arrays with scikit-learn's names and meanings."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuforest.data.scales import Scale
from gpuforest.data.schema import Schema
from gpuforest.tree.decoding import LeftCodes, left_codes
from gpuforest.tree.forest import Forest
from gpuforest_kernels import layout

NO_CHILD = -1
UNDEFINED = -2


class NodeFunctions(NamedTuple):
    """Picklable functions of a tree, which compute for each node what needs compiled code."""

    depths: Callable[[Forest], np.ndarray]
    draws: Callable[[Forest], np.ndarray]
    values: Callable[[Forest], np.ndarray]
    stats: Callable[[Forest], Any]  # returns an object with the arrays `weight` and `impurity`


class TreeView:
    """The nodes of a fitted tree, as in scikit-learn: the type of a decision tree's ``tree_``.

    Node 0 is the root. Each array is computed on first use, and changing it does not change the tree.
    Estimators make views, through `gpuforest.backends.cpu.node_stats.tree_view`.

    Attributes
    ----------
    node_count, n_leaves : int
        The number of nodes, and of leaves among them.
    max_depth : int
        The most splits between the root and a leaf.
    n_features, n_outputs : int
        The number of columns of ``X``, and of values predicted for each row. A classifier has 1 output.
    n_classes : ndarray of shape (n_outputs,)
        The number of classes; 1 for regression.
    children_left, children_right : ndarray of shape (node_count,)
        Each node's children; -1 at a leaf.
    feature : ndarray of shape (node_count,)
        The column that a split tests; -2 at a leaf.
    threshold : ndarray of shape (node_count,)
        Values up to and including this go left; -2 at a leaf, and NaN at a categorical split. Dates and
        durations count seconds, dates from 1970.
    is_categorical : ndarray of shape (node_count,)
        True at a split on levels, which `left_levels` lists.
    missing_go_to_left : ndarray of shape (node_count,)
        1 if a missing value goes left, and otherwise 0.
    n_node_samples : ndarray of shape (node_count,)
        The training rows that reach a node, each counted as often as the bootstrap drew it.
    weighted_n_node_samples : ndarray of shape (node_count,)
        The total weight of those rows.
    impurity : ndarray of shape (node_count,)
        The impurity under the tree's criterion.
    value : ndarray
        Class shares or a leaf model's coefficients, of shape (node_count, 1, n). For other trees the
        predictions, of shape (node_count, n_outputs, 1).

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import DecisionTreeClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> tree = DecisionTreeClassifier(max_depth=1, random_state=0).fit(X, y).tree_
    >>> tree.feature.tolist(), tree.n_node_samples.tolist()
    ([12, -2, -2], [178, 111, 67])
    """

    def __init__(self, tree: Forest, schema: Schema, root_weight: float, compute: NodeFunctions) -> None:
        self._tree, self._schema, self._root_weight, self._compute = tree, schema, root_weight, compute
        self.node_count = len(tree.nodes)
        self.n_leaves = (self.node_count + 1) // 2
        self.n_features = schema.n_columns
        self.n_outputs = 1 if tree.n_classes else tree.width
        self.n_classes = np.full(self.n_outputs, max(tree.n_classes, 1))

    @cached_property
    def max_depth(self) -> int:
        return int(self._compute.depths(self._tree).max())

    @cached_property
    def children_left(self) -> np.ndarray:
        return np.where(self._is_split, self._word(layout.LINK), NO_CHILD)

    @cached_property
    def children_right(self) -> np.ndarray:
        return np.where(self._is_split, self._word(layout.LINK) + 1, NO_CHILD)

    @cached_property
    def feature(self) -> np.ndarray:
        return np.where(self._is_split, self._word(layout.TEST) & layout.FEATURE_MASK, UNDEFINED)

    @cached_property
    def is_categorical(self) -> np.ndarray:
        return np.isin(self._kind, (layout.LEVEL_MASK, layout.LEVEL_BITS, layout.LEVEL_LIST))

    @cached_property
    def threshold(self) -> np.ndarray:
        payload = self._tree.nodes[:, layout.PAYLOAD]
        narrow, wide = self._kind == layout.THRESHOLD, self._kind == layout.WIDE
        threshold = np.where(self._is_split, np.nan, UNDEFINED)
        threshold[narrow] = payload[narrow].view(np.float32)
        threshold[wide] = self._tree.records[payload[wide]].view(np.float64)
        for column, encoder in self._schema.encoders.items():
            if isinstance(encoder, Scale) and encoder.offset:
                threshold[self.feature == column] += float(encoder.offset)
        return threshold

    @cached_property
    def missing_go_to_left(self) -> np.ndarray:
        is_numeric = (self._kind == layout.THRESHOLD) | (self._kind == layout.WIDE)
        goes_left = is_numeric & (self._word(layout.TEST) & layout.MISSING_LEFT != 0)
        goes_left[self.left_codes.nodes[self.left_codes.codes == 0]] = True
        return goes_left.astype(np.uint8)

    @cached_property
    def n_node_samples(self) -> np.ndarray:
        return self._compute.draws(self._tree)

    @cached_property
    def weighted_n_node_samples(self) -> np.ndarray:
        return self._stats.weight * (self._root_weight / self._stats.weight[0])

    @property
    def impurity(self) -> np.ndarray:
        return self._stats.impurity

    @cached_property
    def value(self) -> np.ndarray:
        return self._compute.values(self._tree).reshape(self.node_count, self.n_outputs, -1)

    @cached_property
    def left_codes(self) -> LeftCodes:
        """The encoded form of `left_levels`, for all nodes. Code 0 is a missing value."""
        return left_codes(self._tree)

    def left_levels(self, node: int) -> np.ndarray:
        """Return the levels that go left at a categorical split.

        Parameters
        ----------
        node : int
            A node at which `is_categorical` is true.

        Returns
        -------
        ndarray
            The levels, with None for the feature's pooled rare levels. For missing values, see
            `missing_go_to_left`.
        """
        if not self.is_categorical[node]:
            raise ValueError(f"Node {node} is not a categorical split.")
        node = int(node) % self.node_count  # a negative one counts from the end
        codes = self.left_codes.codes[slice(*self.left_codes.nodes.searchsorted([node, node + 1]))]
        levels = self._schema.levels(int(self.feature[node]))
        named = levels[codes[(codes > 0) & (codes <= len(levels))] - 1]
        return np.array([*named, None], object) if len(levels) + 1 in codes else named

    def _word(self, which: int) -> np.ndarray:
        """Return every node's LINK, TEST or PAYLOAD word, as int64."""
        return self._tree.nodes[:, which].astype(np.int64)

    @cached_property
    def _is_split(self) -> np.ndarray:
        return self._tree.nodes[:, layout.LINK] < layout.LEAF

    @cached_property
    def _kind(self) -> np.ndarray:
        return np.where(self._is_split, self._word(layout.TEST) >> layout.KIND_SHIFT, UNDEFINED)

    @cached_property
    def _stats(self) -> Any:
        return self._compute.stats(self._tree)
