"""Maps a block of values to bins on the CPU.

A column's edges are searched as a static B-tree, whose nodes are vectors of 16 keys in the type of the
values. Each layer holds the last key of every node of the layer below, and the bottom layer holds the edges.
So a search reads a cache line or two from each of at most four layers.
"""

import numpy as np

from .._numba.compiling import device_function
from ..shared.binning import bin_from, checksum_term, edges_of
from ..shared.casts import int64, uint64
from ..shared.params import BinMapper
from ..shared.primitives import bit_length, float64_bits, pointers, ptr_add
from . import simd
from .intrinsics import cpu_kernel, keep_alive, prefetch

# The upper layers of a column's tree stay in cache for a tile of rows, and so do the rows.
_TILE_ROWS = 8192
_NODE_BITS = simd.WIDTH.bit_length() - 1
# This many searches advance together, so none waits for its own loads.
_SEARCHES = 256
_RECENT_BITS = 12


@cpu_kernel
def drop_repeats(values: np.ndarray, columns: np.ndarray, out: np.ndarray) -> int:
    """Copy each of `columns` to a row of `out`, less NaN and most repeats. Return the longest row's length.

    One call owns all of `out`, given as NaN. A small hash table of recent values finds the repeats, which is
    much quicker than sorting them.
    """
    longest, recent = 0, np.empty(1 << _RECENT_BITS, values.dtype)
    for index, column in enumerate(columns):
        n_kept, recent[:] = uint64(0), np.nan
        for row in range(len(values)):
            value = values[uint64(row), uint64(column)]
            slot = uint64(float64_bits(value)) * uint64(0x9E3779B97F4A7C15) >> uint64(64 - _RECENT_BITS)
            out[uint64(index), n_kept] = value
            n_kept += uint64((recent[slot] != value) & (value == value))
            recent[slot] = value
        longest = max(longest, int64(n_kept))
    return longest


@device_function
def _top_shift(n_edges: int) -> int:
    """Return the shift of the top layer, which has every `2**shift`-th edge; negative if none is needed."""
    return (bit_length(max(n_edges - 1, 0)) - 1) // _NODE_BITS * _NODE_BITS


@device_function
def _layer_length(n_edges: int, shift: int) -> int:
    """Return the number of keys in a layer, padded to whole nodes."""
    return (((n_edges - 1) >> (shift + _NODE_BITS)) + 1) << _NODE_BITS


def max_keys(mapper: BinMapper) -> int:
    """Return an upper bound on the number of keys that `build_search_trees` writes."""
    n_edges = len(mapper.bin_edges)
    return n_edges + n_edges // (simd.WIDTH - 1) + min(4 * mapper.n_features, 2 * n_edges) * simd.WIDTH


@cpu_kernel
def build_search_trees(mapper: BinMapper, keys: np.ndarray, key_starts: np.ndarray) -> None:
    """Write every column's search tree to `keys`, top layer first, and its offset to `key_starts`."""
    end, lowest = 0, keys.dtype.type(-np.inf)
    for feature in range(mapper.n_features):
        (bin_edges, n_edges), key_starts[feature] = edges_of(pointers(mapper), feature), end
        for shift in range(_top_shift(n_edges), -1, -_NODE_BITS):
            layer = ptr_add(pointers(keys), end)
            for position in range(_layer_length(n_edges, shift)):
                # Values above the last edge take its bin.
                index = ((position + 1) << shift) - 1
                layer[position] = edge = bin_edges[index] if index < n_edges - 1 else np.inf
                # Rounded down, an edge is below the same float32 values.
                if layer[position] > edge:
                    layer[position] = np.nextafter(layer[position], lowest)
            end += _layer_length(n_edges, shift)


@cpu_kernel
def bin_block(
    mapper: BinMapper, keys: np.ndarray, key_starts: np.ndarray, values: np.ndarray, bins: np.ndarray
) -> None:
    """Write the bins of a block of `values`, which may have any strides. One call owns all of `bins`."""
    scratch = np.empty(_SEARCHES, keys.dtype), np.empty(_SEARCHES, np.int64)
    (sought, n_below), edges = pointers(scratch), pointers(mapper)
    for tile in range(0, len(values), _TILE_ROWS):
        for feature in range(mapper.n_features):
            n_edges = edges_of(edges, feature)[1]
            for start in range(tile, min(tile + _TILE_ROWS, len(values)), _SEARCHES):
                n, layer = min(_SEARCHES, len(values) - start), ptr_add(pointers(keys), key_starts[feature])
                for index in range(n):
                    sought[index], n_below[index] = values[uint64(start + index), uint64(feature)], 0
                for shift in range(_top_shift(n_edges), -1, -_NODE_BITS):
                    lower = ptr_add(layer, _layer_length(n_edges, shift) if shift else 0)
                    for index in range(n):
                        first = n_below[index] << _NODE_BITS
                        n_below[index] = first + simd.count(simd.load(ptr_add(layer, first)) < sought[index])
                        following = ptr_add(lower, n_below[index] << _NODE_BITS if shift else first)
                        prefetch(following)
                        prefetch(ptr_add(following, simd.WIDTH - 1))
                    layer = lower
                for index in range(n):
                    bin = bin_from(edges, feature, sought[index], n_below[index])
                    bins[uint64(start + index), uint64(feature)] = bin
    keep_alive(scratch)


@cpu_kernel
def copy_to_columns(bins: np.ndarray, columns: np.ndarray, start: int, stop: int) -> None:
    """Set `columns[feature, row] = bins[row, feature]`. One call owns the rows from `start` to `stop`."""
    for tile in range(start, stop, _SEARCHES):
        for feature in range(len(columns)):
            source, out = ptr_add(pointers(bins), feature), ptr_add(pointers(columns), feature * len(bins))
            for row in range(tile, min(tile + _SEARCHES, stop)):
                out[row] = source[row * bins.shape[1]]


@cpu_kernel
def checksum(items: np.ndarray, first_position: int) -> int:
    """Return the sum of the checksum terms of `items`, a part of an array that starts at `first_position`."""
    total = uint64(0)
    for position in range(len(items)):
        total += checksum_term(first_position + position, int64(items[position]))
    return int64(total)
