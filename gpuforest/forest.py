"""Fitted trees as flat arrays. `gpuforest_kernels.layout` describes their words."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gpuforest.problem import Array
from gpuforest_kernels.layout import NODE_WORDS


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles once for writable arrays and again for others, so all are passed as the latter."""
    view = array.view()
    view.flags.writeable = False
    return view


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

    @property
    def n_trees(self) -> int:
        return len(self.node_starts) - 1

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """Nodes, records and their starts, read-only, so fitted and mapped forests share compiled code."""
        return tuple(map(read_only, (self.nodes, self.records, self.node_starts, self.record_starts)))

    def tree(self, index: int) -> "Forest":
        """A forest of one tree, which shares this one's memory."""
        node_starts, record_starts = (
            self.node_starts[index : index + 2],
            self.record_starts[index : index + 2],
        )
        return Forest(
            self.nodes[node_starts[0] : node_starts[1]],
            self.records[record_starts[0] : record_starts[1]],
            node_starts - node_starts[0],
            record_starts - record_starts[0],
            self.n_classes,
            self.top_exponent,
            self.bottom_exponent,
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
            self._array[:used] = earlier[:used]
        if isinstance(part, np.ndarray):
            self._array[used:needed] = part
        elif len(part):
            part.get(out=self._array[used:needed])

    @property
    def filled(self) -> np.ndarray:
        return self._array[: self.starts[-1]]


def join(parts: Iterable[Forest], n_trees: int = 0) -> Forest:
    """The trees of several forests that were grown on the same data, in the order given.

    Parts are copied as they come, so given `n_trees`, the total, no more than one is held twice. Their
    nodes and records may be on a GPU.
    """
    if isinstance(parts, list | tuple):
        n_trees = sum(part.n_trees for part in parts)
    nodes, records = _Growing(np.empty((0, NODE_WORDS), np.uint32)), _Growing(np.empty(0, np.int64))
    for part in parts:
        nodes.append(part.nodes, part.node_starts, n_trees)
        records.append(part.records, part.record_starts, n_trees)
    return replace(
        part,
        nodes=nodes.filled,
        records=records.filled,
        node_starts=np.array(nodes.starts),
        record_starts=np.array(records.starts),
    )
