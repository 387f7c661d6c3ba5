"""One tree as arrays with scikit-learn's names and meanings."""

from functools import cached_property

import numpy as np

from gpuforest.backends.cpu.node_stats import Measures, add_up, measure, node_values, parents_and_depths
from gpuforest.data.scales import Scale
from gpuforest.data.schema import Schema
from gpuforest.tree.forest import Forest
from gpuforest_kernels import layout

NO_CHILD = -1
UNDEFINED = -2


class TreeView:
    """Each array has an entry per node, and is worked out on first use. Changing one changes no tree."""

    def __init__(self, tree: Forest, schema: Schema, criterion: str, root_weight: float) -> None:
        self._tree, self._schema, self._criterion, self._root_weight = tree, schema, criterion, root_weight
        self._nodes, self._records = tree.arrays[:2]
        self.node_count = len(tree.nodes)
        self.n_leaves = (self.node_count + 1) // 2
        self.n_features = schema.n_columns
        self.n_outputs = 1 if tree.n_classes else tree.width
        self.n_classes = np.full(self.n_outputs, max(tree.n_classes, 1))

    @cached_property
    def max_depth(self) -> int:
        return int(parents_and_depths(self._nodes)[1].max())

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
        """Whether a node splits on levels, and so has `left_levels` and no threshold."""
        return np.isin(self._kind, (layout.LEVEL_MASK, layout.LEVEL_BITS, layout.LEVEL_LIST))

    @cached_property
    def threshold(self) -> np.ndarray:
        """Values up to this one go left. NaN at a categorical split."""
        payload = self._nodes[:, layout.PAYLOAD]
        narrow, wide = self._kind == layout.THRESHOLD, self._kind == layout.WIDE
        threshold = np.where(self._is_split, np.nan, UNDEFINED)
        threshold[narrow] = payload[narrow].view(np.float32)
        threshold[wide] = self._records[payload[wide]].view(np.float64)
        for column, encoder in self._schema.encoders.items():
            if isinstance(encoder, Scale) and encoder.offset:
                threshold[self.feature == column] += float(encoder.offset)
        return threshold

    @cached_property
    def missing_go_to_left(self) -> np.ndarray:
        goes_left = self._is_split & (self._word(layout.TEST) & layout.MISSING_LEFT != 0)
        # At a categorical split, a missing value is the level with code 0.
        payload = self._word(layout.PAYLOAD)
        mask, bits, listed = (
            self._kind == kind for kind in (layout.LEVEL_MASK, layout.LEVEL_BITS, layout.LEVEL_LIST)
        )
        goes_left[mask] = payload[mask] & 1
        goes_left[bits] = self._records[payload[bits] + 1] & 1
        goes_left[listed] = self._records[payload[listed] + 1] == 0
        return goes_left.astype(np.uint8)

    @cached_property
    def n_node_samples(self) -> np.ndarray:
        """The draws that reach a node: a row counts as often as the bootstrap drew it."""
        draws = self._word(layout.LINK) - layout.LEAF
        add_up(self._nodes, draws.reshape(-1, 1))
        return draws

    @cached_property
    def weighted_n_node_samples(self) -> np.ndarray:
        return self._measures.weight * (self._root_weight / self._measures.weight[0])

    @property
    def impurity(self) -> np.ndarray:
        return self._measures.impurity

    @cached_property
    def value(self) -> np.ndarray:
        """Class shares or a model's coefficients, shaped (nodes, 1, n); or values, (nodes, outputs, 1)."""
        return node_values(self._tree).reshape(self.node_count, self.n_outputs, -1)

    def left_levels(self, node: int) -> np.ndarray:
        """The levels that go left at a categorical split, with None for the column's pooled rare levels.

        For missing values, see `missing_go_to_left`.
        """
        if not self.is_categorical[node]:
            raise ValueError(f"Node {node} is not a categorical split.")
        kind, payload = self._kind[node], int(self._nodes[node, layout.PAYLOAD])
        if kind == layout.LEVEL_MASK:
            words = np.array([payload], np.int64)
        else:
            words = self._records[payload + 1 : payload + 1 + self._records[payload]]
        if kind == layout.LEVEL_LIST:
            codes = words
        else:
            codes = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
        levels = self._schema.levels(int(self.feature[node]))
        named = levels[codes[(codes > 0) & (codes <= len(levels))] - 1]
        return np.array([*named, None], object) if len(levels) + 1 in codes else named

    def _word(self, which: int) -> np.ndarray:
        return self._nodes[:, which].astype(np.int64)

    @cached_property
    def _is_split(self) -> np.ndarray:
        return self._nodes[:, layout.LINK] < layout.LEAF

    @cached_property
    def _kind(self) -> np.ndarray:
        return np.where(self._is_split, self._word(layout.TEST) >> layout.KIND_SHIFT, UNDEFINED)

    @cached_property
    def _measures(self) -> Measures:
        return measure(self._tree, self._criterion)
