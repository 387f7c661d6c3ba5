"""Kernels that turn a table's values into bins, and compute the checksum of the result."""

from .._numba.gpu_launch import Kernel
from ..shared.binning import about_half, bin_from, bisect_step, checksum_term, edges_of
from ..shared.casts import int64, uint64
from ..shared.params import BinMapper
from ..shared.primitives import Pointer
from .intrinsics import atomic_add, lane_number, warp_sum64
from .looping import thread_items


@Kernel
def bin_block(mapper: BinMapper, values: Pointer, n_rows: int, bins: Pointer, row_stride: int) -> None:
    """Bin row-major `values`. A thread owns a cell, searches its column's edges, and writes to `bins`."""
    for cell in thread_items(0, n_rows * mapper.n_features):
        row, feature = divmod(cell, mapper.n_features)
        (bin_edges, length), n_below = edges_of(mapper, feature), 0
        while length > 1:
            half = about_half(length)
            n_below = bisect_step(n_below, half, bin_edges[n_below + half - 1], values[cell])
            length -= half
        bins[row * row_stride + feature] = bin_from(mapper, feature, values[cell], n_below)


@Kernel
def checksum(items: Pointer, n_items: int, first_index: int, result: Pointer) -> None:
    """Sum the hashes of `items`. A thread owns an item, and each warp adds its total to `result[0]`."""
    thread_total = uint64(0)
    for index in thread_items(0, n_items):
        thread_total += checksum_term(first_index + index, int64(items[index]))
    total = warp_sum64(int64(thread_total))
    if lane_number() == 0:
        atomic_add(result, 0, total)
