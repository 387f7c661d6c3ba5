"""Fitted trees as flat arrays. `gpuforest_kernels.layout` describes their words."""

import hashlib
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpuforest._core.copying import copy_into
from gpuforest._core.types import Array, LeafSpec
from gpuforest_kernels.layout import NODE_WORDS


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. Numba compiles separately for writable arrays, so kernels get only these."""
    view = array.view()
    view.flags.writeable = False
    return view


# The attachment of trees whose splits' statistics do not follow from their leaves. It has a float64 summary,
# laid out as a leaf's record, for each split: the parent of nodes 1 and 2, then of 3 and 4, and so on.
SPLITS = "splits"


class PerTree(NamedTuple):
    """An array of which tree i owns `values[starts[i] : starts[i + 1]]`."""

    values: np.ndarray  # one-dimensional in an attachment
    starts: np.ndarray  # int64, one more than there are trees

    def trees(self, first: int, stop: int) -> "PerTree":
        """Return the part that belongs to the trees from `first` up to `stop`, without copying its values."""
        starts = self.starts[first : stop + 1]
        return PerTree(self.values[starts[0] : starts[-1]], starts - starts[0])


@dataclass(frozen=True, eq=False)
class Forest:
    """Fitted trees laid end to end in flat arrays: the type of an estimator's ``forest_``.

    The arrays are in host memory, and may be read-only maps of a file. `gpuforest_kernels.layout` describes
    their contents. To read one tree's nodes, ``tree_`` is more convenient.

    Attributes
    ----------
    nodes : ndarray of shape (n_nodes, 3), dtype uint32
        Three words for each node of each tree.
    records : ndarray of shape (n_records,), dtype int64
        What does not fit in a node's words, such as a set of levels or a leaf's class weights.
    node_starts, record_starts : ndarray of shape (n_trees + 1,), dtype int64
        Each tree's offset in `nodes` and in `records`, and then their length.
    n_classes : int
        The number of classes; 0 for regression and for model trees.
    top_exponent, bottom_exponent : int
        Every target is below ``2**top_exponent`` in absolute value, and a multiple of
        ``2**bottom_exponent``. These set the fixed-point scale on which a regressor's leaves are summed.
    leaves : LeafSpec
        What the numbers in a regressor's leaf stand for.
    attached : mapping of str to PerTree
        Further arrays by name, which `predict` does not read, such as those for quantiles.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = RandomForestClassifier(3, max_depth=1, random_state=0).fit(X, y).forest_
    >>> forest.n_trees, forest.node_starts.tolist(), forest.tree(0).nodes.shape
    (3, [0, 3, 6, 9], (3, 3))
    """

    nodes: np.ndarray
    records: np.ndarray
    node_starts: np.ndarray
    record_starts: np.ndarray
    n_classes: int
    top_exponent: int = 0
    bottom_exponent: int = 0
    leaves: LeafSpec = field(default_factory=LeafSpec)
    attached: Mapping[str, PerTree] = field(default_factory=dict)

    @property
    def width(self) -> int:
        """The number of values predicted for each row: one for each class or output."""
        return self.n_classes or (1 if self.leaves.link else self.leaves.n_values)

    @property
    def n_trees(self) -> int:
        """The number of trees."""
        return len(self.node_starts) - 1

    @property
    def max_value(self) -> float:
        """A finite bound on the absolute value of a regressor's targets."""
        return 2.0**self.top_exponent if self.top_exponent < sys.float_info.max_exp else sys.float_info.max

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The nodes, records and their starts, read-only, so that fitted and loaded forests share kernels."""
        return tuple(map(read_only, (self.nodes, self.records, self.node_starts, self.record_starts)))

    def tree(self, index: int) -> "Forest":
        """Return tree number `index` as a forest of one tree, which shares this one's memory."""
        return self.trees(index, index + 1)

    def trees(self, first: int, stop: int) -> "Forest":
        """Return the trees from `first` up to `stop` as a forest, which shares this one's memory."""
        nodes = PerTree(self.nodes, self.node_starts).trees(first, stop)
        records = PerTree(self.records, self.record_starts).trees(first, stop)
        attached = {name: item.trees(first, stop) for name, item in self.attached.items()}
        return self.with_trees(nodes, records, attached)

    def with_trees(self, nodes: PerTree, records: PerTree, attached: Mapping[str, PerTree]) -> "Forest":
        """Return a forest of other trees, which were grown on the same targets."""
        return replace(
            self,
            nodes=nodes.values,
            records=records.values,
            node_starts=nodes.starts,
            record_starts=records.starts,
            attached=attached,
        )

    def fingerprint(self) -> str:
        """Return the SHA-256 hash of the nodes, the records and their starts, in hexadecimal."""
        digest = hashlib.sha256()
        for array in self.arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


class _AppendBuffer:
    """A growing `PerTree`, whose capacity is extrapolated from the trees so far to the whole forest."""

    def __init__(self, like: np.ndarray) -> None:
        self._array = np.empty((0, *like.shape[1:]), like.dtype)
        self._starts = [0]

    def append(self, part: Array, starts: np.ndarray, n_trees: int) -> None:
        """Copy some trees' values from the host or a GPU. `n_trees` is the expected total, or 0."""
        used = self._starts[-1]
        self._starts += (starts[1:] + used).tolist()
        needed, n_done = self._starts[-1], len(self._starts) - 1
        if needed > len(self._array):
            # Pages that are never written take no memory, so a generous guess is free.
            capacity = needed if n_done >= n_trees else needed * n_trees // n_done * 5 // 4
            earlier, self._array = self._array, np.empty((capacity, *part.shape[1:]), part.dtype)
            copy_into(self._array[:used], earlier[:used])
        if isinstance(part, np.ndarray):
            copy_into(self._array[used:needed], part)
        elif len(part):
            part.get(out=self._array[used:needed])

    def result(self) -> PerTree:
        return PerTree(self._array[: self._starts[-1]], np.array(self._starts))


def on_host(part: Forest) -> Forest:
    """Return the trees that a backend yielded, copied to the host if they are on a GPU."""
    return part if isinstance(part.nodes, np.ndarray) else join([part])


def join(parts: Iterable[Forest], n_trees: int = 0) -> Forest:
    """Concatenate forests that were grown on the same data. Their nodes and records may be on a GPU.

    Parts are copied as they come. Given `n_trees`, the total, no more than one of them is held twice.
    """
    if isinstance(parts, list | tuple):
        n_trees = sum(part.n_trees for part in parts)
    nodes, records = _AppendBuffer(np.empty((0, NODE_WORDS), np.uint32)), _AppendBuffer(np.empty(0, np.int64))
    attached: dict[str, _AppendBuffer] = {}
    for part in parts:
        for name, item in part.attached.items():
            attached.setdefault(name, _AppendBuffer(item.values)).append(*item, n_trees)
        nodes.append(part.nodes, part.node_starts, n_trees)
        records.append(part.records, part.record_starts, n_trees)
    joined = {name: buffer.result() for name, buffer in attached.items()}
    return part.with_trees(nodes.result(), records.result(), joined)


def exponents_of(values: Array) -> tuple[int, int]:
    """Return `Forest.top_exponent` and `Forest.bottom_exponent` for these targets."""
    sizes = abs(values)
    largest = float(sizes.max())
    if largest == 0:
        return 0, 0
    return math.frexp(largest)[1], math.frexp(float(sizes[sizes > 0].min()))[1] - 53
