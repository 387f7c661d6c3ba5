"""Estimates the memory that each part of a fit takes, before any of the table is read or moved."""

from dataclasses import replace

import numpy as np

from gpuforest._core.types import Targets, TreeParams
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import Backend
from gpuforest.engine.binned_rows import cells_to_bin, row_stride
from gpuforest.engine.grow_context import make_context
from gpuforest_kernels.layout import MAX_BIN
from gpuforest_kernels.shared.cuts import MAX_BUCKETS
from gpuforest_kernels.shared.params import BinMapper, KernelParams

# Out-of-core growing needs memory for a subtree of at least this many rows,
MIN_SUBTREE_ROWS = 256
# and for one so large that a tree has only about this many subtrees.
_MAX_SUBTREES = 2048


def count_row_words(params: KernelParams) -> int:
    """Return the 8-byte words spilled with a row's bins: its entry, any weight, and any criterion inputs."""
    return 1 + (bool(params.weights) and not params.weighs_classes) + params.criterion.n_inputs()


class MemoryEstimates:
    """The sizes, in bytes, of the parts of one fit on `backend`."""

    def __init__(
        self, backend: Backend, n_rows: int, n_levels: np.ndarray, targets: Targets, tree_params: TreeParams
    ) -> None:
        self.backend = backend
        self.host = backend if backend.gpu is None else CpuBackend().with_memory_limit(backend.memory_limit)
        # When groups are drawn, a sample may have every row, each with its own weight.
        tree_params = tree_params if targets.groups is None else replace(tree_params, n_draws=None)
        one_row = targets._replace(groups=None).with_arrays(lambda array: np.ones(1, array.dtype))
        stride = row_stride(len(n_levels))
        mapper, bins = BinMapper(len(n_levels), (), (), (), ()), np.empty((0, stride), np.uint16)
        context = make_context(np, backend.max_fixed_labels, mapper, bins, n_levels, one_row, tree_params)
        # The fit's sizes and parameters, with placeholders for its arrays.
        self.dummy_context = context._replace(sampler=context.sampler._replace(n_rows=n_rows))
        self.table = 2 * n_rows * stride  # the binned table
        self.row = 2 * stride + 8 * count_row_words(context.params)  # one spilled row
        self.targets = sum(array.nbytes for array in targets.arrays)
        if targets.weights is not None:
            self.targets += 16 * n_rows  # the weights as integers, and their cumulative sum
        # The bin edges: an upper bound until they have been found.
        self.edges = 8 * min(n_rows, MAX_BIN) * int(np.count_nonzero(n_levels == 0))

    def binning(self, backend: Backend) -> int:
        """Return the temporary bytes to bin on `backend`: the sample, and copies of the edges and a block."""
        n_rows, n_columns = self.dummy_context.sampler.n_rows, self.dummy_context.params.mapper.n_features
        return 2 * self.edges + 24 * min(cells_to_bin(backend, n_columns), n_rows * n_columns)

    def subtree(self, n_rows: int) -> int:
        """Return the bytes to grow a subtree from `n_rows` spilled rows, including those rows."""
        # A row's words count twice, since they are copied for the kernels.
        row = self.row + 8 * count_row_words(self.dummy_context.params)
        return self.backend.tree_bytes(self.dummy_context, n_rows) + n_rows * row

    def min_to_stream(self) -> int:
        """Return the minimum bytes to grow out of core: a useful subtree, or one node's sums and a chunk."""
        params, dims = self.dummy_context.params, self.dummy_context.dims
        n_buckets = params.max_features * MAX_BUCKETS + int((dims.level_counts - MAX_BUCKETS).clip(0).sum())
        sum_bytes = 8 * dims.width * n_buckets + 16 * params.mapper.n_features
        n_rows = max(MIN_SUBTREE_ROWS, self.dummy_context.likely_entries // _MAX_SUBTREES)
        return max(self.subtree(n_rows), 2 * sum_bytes)
