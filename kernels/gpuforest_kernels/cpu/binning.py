"""Turns a block of values into ranks.

A column's edges are searched as a tree whose nodes are vectors, in the type of the values. A level has the
last edge of each node of the level below, so a search takes one cache line or two from each of four levels.
"""

import numpy as np

from .._numba.compiling import device_function
from ..shared.binning import bin_from, checksum_term, edges_of
from ..shared.casts import int64, uint64
from ..shared.params import BinMapper
from ..shared.primitives import bit_length, float64_bits, pointers, shifted
from . import simd
from .intrinsics import cpu_kernel, keep_alive, prefetch

# The upper levels of a column's tree stay in cache for a tile of rows, and so do the rows.
_TILE_ROWS = 8192
_NODE_BITS = simd.WIDTH.bit_length() - 1
# This many searches advance together, so none waits for its own loads.
_SEARCHES = 256
_RECENT_BITS = 12


@cpu_kernel
def drop_repeats(values: np.ndarray, columns: np.ndarray, lines: np.ndarray) -> int:
    """Copies each column to its line, less most repeated values, and returns the longest line's length.

    `lines` must come in as NaN. This is much quicker than the sort that it saves.
    """
    longest, recent = 0, np.empty(1 << _RECENT_BITS, values.dtype)
    for line, column in enumerate(columns):
        n_kept, recent[:] = uint64(0), np.nan
        for row in range(len(values)):
            value = values[uint64(row), uint64(column)]
            place = uint64(float64_bits(value)) * uint64(0x9E3779B97F4A7C15) >> uint64(64 - _RECENT_BITS)
            lines[uint64(line), n_kept] = value
            n_kept += uint64((recent[place] != value) & (value == value))
            recent[place] = value
        longest = max(longest, int64(n_kept))
    return longest


@device_function
def _top_shift(n_edges: int) -> int:
    """A level has every `2**shift`-th edge. This is negative if there is nothing to search."""
    return (bit_length(max(n_edges - 1, 0)) - 1) // _NODE_BITS * _NODE_BITS


@device_function
def _level_length(n_edges: int, shift: int) -> int:
    return (((n_edges - 1) >> (shift + _NODE_BITS)) + 1) << _NODE_BITS


def max_keys(mapper: BinMapper) -> int:
    n_edges = len(mapper.bin_edges)
    return n_edges + n_edges // (simd.WIDTH - 1) + min(4 * mapper.n_features, 2 * n_edges) * simd.WIDTH


@cpu_kernel
def plant_keys(mapper: BinMapper, keys: np.ndarray, key_starts: np.ndarray) -> None:
    """Writes each column's tree, from the top level down."""
    end, lowest = 0, keys.dtype.type(-np.inf)
    for feature in range(mapper.n_features):
        (bin_edges, n_edges), key_starts[feature] = edges_of(pointers(mapper), feature), end
        for shift in range(_top_shift(n_edges), -1, -_NODE_BITS):
            level = shifted(pointers(keys), end)
            for place in range(_level_length(n_edges, shift)):
                # Values above the last edge take its rank.
                index = ((place + 1) << shift) - 1
                level[place] = edge = bin_edges[index] if index < n_edges - 1 else np.inf
                # Rounded down, an edge is below the same float32 values.
                if level[place] > edge:
                    level[place] = np.nextafter(level[place], lowest)
            end += _level_length(n_edges, shift)


@cpu_kernel
def bin_block(
    mapper: BinMapper, keys: np.ndarray, key_starts: np.ndarray, values: np.ndarray, bins: np.ndarray
) -> None:
    """`values` may have any strides."""
    scratch = np.empty(_SEARCHES, keys.dtype), np.empty(_SEARCHES, np.int64)
    (sought, n_below), raw = pointers(scratch), pointers(mapper)
    for tile in range(0, len(values), _TILE_ROWS):
        for feature in range(mapper.n_features):
            n_edges = edges_of(raw, feature)[1]
            for start in range(tile, min(tile + _TILE_ROWS, len(values)), _SEARCHES):
                n, level = min(_SEARCHES, len(values) - start), shifted(pointers(keys), key_starts[feature])
                for index in range(n):
                    sought[index], n_below[index] = values[uint64(start + index), uint64(feature)], 0
                for shift in range(_top_shift(n_edges), -1, -_NODE_BITS):
                    below = shifted(level, _level_length(n_edges, shift) if shift else 0)
                    for index in range(n):
                        first = n_below[index] << _NODE_BITS
                        n_below[index] = first + simd.count(simd.load(shifted(level, first)) < sought[index])
                        following = shifted(below, n_below[index] << _NODE_BITS if shift else first)
                        prefetch(following)
                        prefetch(shifted(following, simd.WIDTH - 1))
                    level = below
                for index in range(n):
                    bin = bin_from(raw, feature, sought[index], n_below[index])
                    bins[uint64(start + index), uint64(feature)] = bin
    keep_alive(scratch)


@cpu_kernel
def copy_to_columns(bins: np.ndarray, columns: np.ndarray, start: int, stop: int) -> None:
    """`columns[feature, row] = bins[row, feature]`, for the rows from `start` up to `stop`."""
    for tile in range(start, stop, _SEARCHES):
        for feature in range(len(columns)):
            source, out = shifted(pointers(bins), feature), shifted(pointers(columns), feature * len(bins))
            for row in range(tile, min(tile + _SEARCHES, stop)):
                out[row] = source[row * bins.shape[1]]


@cpu_kernel
def checksum(items: np.ndarray, first_place: int) -> int:
    total = uint64(0)
    for place in range(len(items)):
        total += checksum_term(first_place + place, int64(items[place]))
    return int64(total)
