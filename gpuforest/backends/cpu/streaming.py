"""Host-side parts of a pass over an out-of-core table, used whichever device grows the trees."""

from collections.abc import Iterator

import numpy as np

from gpuforest.backends.interface import aligned_rows
from gpuforest_kernels.cpu.simd import WIDTH
from gpuforest_kernels.cpu.streaming import group_rows, list_chunk, new_scratch
from gpuforest_kernels.shared.params import KernelParams
from gpuforest_kernels.shared.streaming import BY_CLASS, RANGE_FIELDS, PassStats, RowChunk, UpperSplits


def new_pass_stats(params: KernelParams, n_nodes: int) -> PassStats:
    """Return empty sums for a statistics pass, with the features padded to whole SIMD vectors."""
    stride, extremes = -(-params.mapper.n_features // WIDTH) * WIDTH, np.iinfo(np.int64)
    return PassStats(
        counts=np.zeros((n_nodes, BY_CLASS + params.n_classes), np.int64),
        ranges=np.tile(np.array([extremes.max, extremes.min]), (n_nodes, params.criterion.n_inputs())),
        bin_ranges=np.zeros((n_nodes, RANGE_FIELDS, stride), np.int32),
        range_stride=stride,
        overflow=np.zeros(1, np.int64),
    )


def rows_by_node(
    params: KernelParams, chunk: RowChunk, paths: UpperSplits
) -> Iterator[tuple[np.ndarray, ...]]:
    """For each tree of `paths`, yield the chunk's in-bag rows that reach one of its nodes, sorted by node.

    Each item is the rows' entries, their bins, and where each node's rows end. The next item overwrites it.
    """
    scratch, bins = new_scratch(paths, 0), aligned_rows(np.empty, *params.bins.shape)
    unsorted, nodes, entries = (np.empty(chunk.n_rows, dtype) for dtype in (np.int64, np.int32, np.int64))
    for tree in range(paths.n_trees):
        n_rows = list_chunk(params, chunk, paths, scratch, tree, unsorted, nodes)
        ends = np.zeros(paths.n_nodes, np.int64)
        group_rows(params.bins, unsorted[:n_rows], nodes[:n_rows], ends, (entries, bins))
        yield entries[:n_rows], bins, ends
