"""The memory that the parts of a fit take, known before any of the table is read or moved."""

from dataclasses import replace

import numpy as np

from gpuforest._core.types import Targets, TreeParams
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend
from gpuforest.engine.binned_rows import cells_to_bin, row_stride
from gpuforest.engine.grow_context import make_context
from gpuforest_kernels.layout import MAX_BIN
from gpuforest_kernels.shared.cuts import MAX_BUCKETS
from gpuforest_kernels.shared.params import BinMapper, KernelParams

# A streamed tree's subtrees have room for this many rows at least, and need not be more than this many.
MIN_SUBTREE_ROWS, _MAX_SUBTREES = 256, 2048


def count_row_words(params: KernelParams) -> int:
    """Of 8 bytes, beside its ranks, for a row that is set aside: its entry, any weight, and any inputs."""
    return 1 + (bool(params.weights) and not params.weighs_classes) + params.criterion.n_inputs()


class MemoryEstimates:
    """In bytes."""

    def __init__(
        self, backend: Backend, n_rows: int, n_levels: np.ndarray, targets: Targets, tree_params: TreeParams
    ) -> None:
        self.backend, self.host = backend, backend
        if backend.gpu is not None:
            self.host = select_backend("cpu", None).with_memory_limit(backend.memory_limit)
        # Any row may be in a bag of groups, with its own weight.
        tree_params = tree_params if targets.groups is None else replace(tree_params, n_draws=None)
        one_row = targets._replace(groups=None).with_arrays(lambda array: np.ones(1, array.dtype))
        mapper, bins = (
            BinMapper(len(n_levels), (), (), (), ()),
            np.empty((0, row_stride(len(n_levels))), np.uint16),
        )
        context = make_context(np, backend.max_fixed_labels, mapper, bins, n_levels, one_row, tree_params)
        self.outline = context._replace(
            sampler=context.sampler._replace(n_rows=n_rows)
        )  # with no real arrays
        self.table = 2 * n_rows * bins.shape[1]
        self.row = 2 * bins.shape[1] + 8 * count_row_words(context.params)
        self.targets = sum(array.nbytes for array in targets.arrays)
        if targets.weights is not None:
            self.targets += 16 * n_rows  # as integers too, and as their running total
        # As large as the edges can be, and as the sample is that they come from.
        self.edges = 8 * min(n_rows, MAX_BIN) * int(np.count_nonzero(n_levels == 0))

    def binning(self, backend: Backend) -> int:
        """Besides the edges: their sample, their copy, and a block of values in a few forms."""
        n_rows, n_columns = self.outline.sampler.n_rows, self.outline.params.mapper.n_features
        return 2 * self.edges + 24 * min(cells_to_bin(backend, n_columns), n_rows * n_columns)

    def subtree(self, n_rows: int) -> int:
        """With its rows, whose words are held as they were read and as the kernels want them."""
        row = self.row + 8 * count_row_words(self.outline.params)
        return self.backend.tree_bytes(self.outline, n_rows) + n_rows * row

    def min_to_stream(self) -> int:
        """For a subtree that is worth handing over, or for one node's sums and a stretch of rows."""
        params, dims = self.outline.params, self.outline.dims
        n_buckets = params.max_features * MAX_BUCKETS + int((dims.level_counts - MAX_BUCKETS).clip(0).sum())
        sums = 8 * dims.width * n_buckets + 16 * params.mapper.n_features
        n_rows = max(MIN_SUBTREE_ROWS, self.outline.likely_entries // _MAX_SUBTREES)
        return max(self.subtree(n_rows), 2 * sums)
