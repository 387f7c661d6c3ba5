"""Fitted trees as flat arrays. `gpuforest_kernels.layout` describes their words."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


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
        return self.nodes, self.records, self.node_starts, self.record_starts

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


def join(parts: Sequence[Forest]) -> Forest:
    """The trees of several forests that were grown on the same data, in the order given."""
    if len(parts) == 1:
        return parts[0]

    def starts(of_parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([[0], *map(np.diff, of_parts)]).cumsum()

    return Forest(
        np.concatenate([part.nodes for part in parts]),
        np.concatenate([part.records for part in parts]),
        starts([part.node_starts for part in parts]),
        starts([part.record_starts for part in parts]),
        parts[0].n_classes,
        parts[0].top_exponent,
        parts[0].bottom_exponent,
    )
