"""Turns a block of values into ranks."""

import numpy as np

from ..shared.binning import about_half, checksum_term, closer, edges_of, rank_from
from ..shared.casts import int64, uint64
from ..shared.job import Bins
from ..shared.primitives import float64_bits, pointers, shifted
from .toolchain import entry_point, keep_alive

# A column's edges stay in cache for a tile of rows, and so do the rows.
_TILE_ROWS = 8192
# This many searches advance together, so none waits for its own loads.
_SEARCHES = 256
_RECENT_BITS = 12


@entry_point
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


@entry_point
def rank_block(bins: Bins, values: np.ndarray, ranks: np.ndarray) -> None:
    """`values` may have any strides."""
    scratch = np.empty(_SEARCHES), np.empty(_SEARCHES), np.empty(_SEARCHES, np.int64)
    (sought, probed, n_below), rules = pointers(scratch), pointers(bins)
    for tile in range(0, len(values), _TILE_ROWS):
        for feature in range(bins.n_features):
            for start in range(tile, min(tile + _TILE_ROWS, len(values)), _SEARCHES):
                n = min(_SEARCHES, len(values) - start)
                for index in range(n):
                    sought[index], n_below[index] = values[uint64(start + index), uint64(feature)], 0
                uppers, length = edges_of(rules, feature)
                while length > 1:
                    half = about_half(length)
                    # In one loop, the compiler would branch on each comparison.
                    for index in range(n):
                        probed[index] = uppers[n_below[index] + half - 1]
                    for index in range(n):
                        n_below[index] = closer(n_below[index], half, probed[index], sought[index])
                    length -= half
                for index in range(n):
                    rank = rank_from(rules, feature, sought[index], n_below[index])
                    ranks[uint64(start + index), uint64(feature)] = rank
    keep_alive(scratch)


@entry_point
def copy_to_columns(ranks: np.ndarray, columns: np.ndarray, start: int, stop: int) -> None:
    """`columns[feature, row] = ranks[row, feature]`, for the rows from `start` up to `stop`."""
    for tile in range(start, stop, _SEARCHES):
        for feature in range(len(columns)):
            source, out = shifted(pointers(ranks), feature), shifted(pointers(columns), feature * len(ranks))
            for row in range(tile, min(tile + _SEARCHES, stop)):
                out[row] = source[row * ranks.shape[1]]


@entry_point
def checksum(items: np.ndarray, first_place: int) -> int:
    total = uint64(0)
    for place in range(len(items)):
        total += checksum_term(first_place + place, int64(items[place]))
    return int64(total)
