"""Turns a block of values into ranks."""

from numpy import int64, uint64

from ..shared.binning import checksum_term, rank_of
from ..shared.job import Bins
from ..shared.primitives import Pointer
from .toolchain import Kernel, atomic_add, count_threads, lane_number, thread_number, warp_total


@Kernel
def rank_block(bins: Bins, values: Pointer, n_cells: int, ranks: Pointer) -> None:
    """A thread owns a cell, and writes its rank."""
    feature, step = thread_number() % bins.n_features, count_threads() % bins.n_features
    for cell in range(thread_number(), n_cells, count_threads()):
        ranks[cell] = rank_of(bins, feature, values[cell])
        feature += step - (bins.n_features if feature + step >= bins.n_features else 0)


@Kernel
def checksum(items: Pointer, n_items: int, result: Pointer) -> None:
    """A thread owns an item, and its warp adds to `result`."""
    own = uint64(0)
    for place in range(thread_number(), n_items, count_threads()):
        own += checksum_term(place, int64(items[place]))
    total = warp_total(int64(own))
    if lane_number() == 0:
        atomic_add(result, 0, total)
