"""Separates the splits of newly grown trees from their node summaries."""

from dataclasses import replace

import numpy as np

from gpuforest.tree.forest import SPLITS, Forest, PerTree
from gpuforest_kernels.cpu.summaries import unwrap_splits
from gpuforest_kernels.layout import RECORD_VALUE


def detach_summaries(part: Forest) -> Forest:
    """Return these host trees with plain split records, and the splits' summaries attached as `SPLITS`."""
    length = RECORD_VALUE + part.leaves.n_values
    split_starts = (part.node_starts - np.arange(part.n_trees + 1)) // 2
    nodes, summaries = part.nodes.copy(), np.empty((split_starts[-1], length), np.int64)
    records, starts = np.empty_like(part.records), np.zeros_like(part.record_starts)
    _, wrapped, node_starts, wrapped_starts = part.arrays
    unwrap_splits(nodes, node_starts, wrapped, wrapped_starts, records, starts, summaries)
    attached = {**part.attached, SPLITS: PerTree(summaries.ravel().view(np.float64), split_starts * length)}
    return replace(part, nodes=nodes, records=records[: starts[-1]], record_starts=starts, attached=attached)
