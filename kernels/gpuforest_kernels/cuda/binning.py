"""Turns a block of values into ranks."""

from ..shared.binning import about_half, bin_from, checksum_term, closer, edges_of
from ..shared.casts import int64, uint64
from ..shared.params import BinMapper
from ..shared.primitives import Pointer
from .intrinsics import Kernel, atomic_add, count_threads, lane_number, thread_number, warp_total
from .looping import long_strided


@Kernel
def bin_block(mapper: BinMapper, values: Pointer, n_rows: int, bins: Pointer, row_stride: int) -> None:
    """A thread owns a cell, and writes its rank."""
    for cell in long_strided(thread_number(), n_rows * mapper.n_features, count_threads()):
        row, feature = divmod(cell, mapper.n_features)
        (bin_edges, length), n_below = edges_of(mapper, feature), 0
        while length > 1:
            half = about_half(length)
            n_below, length = (
                closer(n_below, half, bin_edges[n_below + half - 1], values[cell]),
                length - half,
            )
        bins[row * row_stride + feature] = bin_from(mapper, feature, values[cell], n_below)


@Kernel
def checksum(items: Pointer, n_items: int, first_place: int, result: Pointer) -> None:
    """A thread owns an item, and its warp adds to `result`."""
    own = uint64(0)
    for place in long_strided(thread_number(), n_items, count_threads()):
        own += checksum_term(first_place + place, int64(items[place]))
    total = warp_total(int64(own))
    if lane_number() == 0:
        atomic_add(result, 0, total)
