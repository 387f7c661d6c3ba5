"""Fitted trees as flat arrays. `gpuforest_kernels.layout` describes their words."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpuforest._core.copying import copy_into
from gpuforest._core.types import Array, LeafSpec
from gpuforest_kernels.layout import NODE_WORDS


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles once for writable arrays and again for others, so all are passed as the latter."""
    view = array.view()
    view.flags.writeable = False
    return view


# The name of an attachment: see `Forest.attached`.
SPLITS = "splits"


class PerTree(NamedTuple):
    """Something that each tree has a stretch of."""

    values: np.ndarray  # one-dimensional
    starts: np.ndarray  # int64, one more than there are trees

    def of(self, first: int, stop: int) -> "PerTree":
        starts = self.starts[first : stop + 1]
        return PerTree(self.values[starts[0] : starts[-1]], starts - starts[0])


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees laid end to end, on the host. The arrays may be read-only maps of a file."""

    nodes: np.ndarray  # uint32, (nodes, 3)
    records: np.ndarray  # int64
    node_starts: np.ndarray  # int64, one more than there are trees
    record_starts: np.ndarray  # the same
    n_classes: int  # 0 for regression
    # Every target is below 2**top_exponent in size, and a multiple of 2**bottom_exponent. These set the
    # fixed-point scale on which a regressor's leaves are added up.
    top_exponent: int = 0
    bottom_exponent: int = 0
    leaves: LeafSpec = field(default_factory=LeafSpec)
    # What prediction does not read, by name. Where a split's statistics do not follow from its leaves, SPLITS
    # has them: float64 laid out as a leaf's record, for the parent of nodes 1 and 2, then of 3 and 4, ...
    attached: Mapping[str, PerTree] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Fields that are newer than a pickle take their defaults.
        Forest.__init__(self, **state)

    @property
    def width(self) -> int:
        """Of a row's prediction."""
        return self.n_classes or (1 if self.leaves.link else self.leaves.n_values)

    @property
    def n_trees(self) -> int:
        return len(self.node_starts) - 1

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """Nodes, records and their starts, read-only, so fitted and mapped forests share compiled code."""
        return tuple(map(read_only, (self.nodes, self.records, self.node_starts, self.record_starts)))

    def tree(self, index: int) -> "Forest":
        """A forest of one tree, which shares this one's memory."""
        return self.trees(index, index + 1)

    def trees(self, first: int, stop: int) -> "Forest":
        nodes, node_starts = PerTree(self.nodes, self.node_starts).of(first, stop)
        records, record_starts = PerTree(self.records, self.record_starts).of(first, stop)
        attached = {name: item.of(first, stop) for name, item in self.attached.items()}
        return replace(
            self,
            nodes=nodes,
            records=records,
            node_starts=node_starts,
            record_starts=record_starts,
            attached=attached,
        )

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in self.arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


class _Growing:
    """An array that is appended to, with room for what the parts so far suggest is to come."""

    def __init__(self, model: np.ndarray) -> None:
        self._array = np.empty((0, *model.shape[1:]), model.dtype)
        self.starts = [0]

    def append(self, part: Array, starts: np.ndarray, n_trees: int) -> None:
        used = self.starts[-1]
        self.starts += (starts[1:] + used).tolist()
        needed, n_done = self.starts[-1], len(self.starts) - 1
        if needed > len(self._array):
            # Pages that are never written take no memory, so a generous guess is free.
            room = needed if n_done >= n_trees else needed * n_trees // n_done * 5 // 4
            earlier, self._array = self._array, np.empty((room, *part.shape[1:]), part.dtype)
            copy_into(self._array[:used], earlier[:used])
        if isinstance(part, np.ndarray):
            copy_into(self._array[used:needed], part)
        elif len(part):
            part.get(out=self._array[used:needed])

    @property
    def filled(self) -> np.ndarray:
        return self._array[: self.starts[-1]]


def on_host(part: Forest) -> Forest:
    """For trees as a backend yields them."""
    return part if isinstance(part.nodes, np.ndarray) else join([part])


def join(parts: Iterable[Forest], n_trees: int = 0) -> Forest:
    """The trees of several forests that were grown on the same data, in the order given.

    Parts are copied as they come, so given `n_trees`, the total, no more than one is held twice. Their
    nodes and records may be on a GPU.
    """
    if isinstance(parts, list | tuple):
        n_trees = sum(part.n_trees for part in parts)
    nodes, records = _Growing(np.empty((0, NODE_WORDS), np.uint32)), _Growing(np.empty(0, np.int64))
    attached: dict[str, _Growing] = {}
    for part in parts:
        for name, item in part.attached.items():
            attached.setdefault(name, _Growing(item.values)).append(*item, n_trees)
        nodes.append(part.nodes, part.node_starts, n_trees)
        records.append(part.records, part.record_starts, n_trees)
    return replace(
        part,
        nodes=nodes.filled,
        records=records.filled,
        node_starts=np.array(nodes.starts),
        record_starts=np.array(records.starts),
        attached={name: PerTree(item.filled, np.array(item.starts)) for name, item in attached.items()},
    )


def exponents_of(values: Array) -> tuple[int, int]:
    """See `Forest.top_exponent`."""
    sizes = abs(values)
    largest = float(sizes.max())
    if largest == 0:
        return 0, 0
    return math.frexp(largest)[1], math.frexp(float(sizes[sizes > 0].min()))[1] - 53
