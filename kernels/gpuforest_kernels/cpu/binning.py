"""Turns a block of values into ranks."""

import numpy as np

from ..shared.binning import checksum_term, rank_of
from ..shared.job import Bins
from ..shared.primitives import pointers
from .toolchain import entry_point

# A column's edges stay in cache for this many rows, and so do the rows.
_TILE_ROWS = 4096


@entry_point
def rank_block(bins: Bins, values: np.ndarray, ranks: np.ndarray) -> None:
    rules = pointers(bins)
    for first_row in range(0, len(values), _TILE_ROWS):
        for feature in range(bins.n_features):
            for row in range(first_row, min(first_row + _TILE_ROWS, len(values))):
                ranks[row, feature] = rank_of(rules, feature, values[row, feature])


@entry_point
def checksum(items: np.ndarray) -> int:
    total = np.uint64(0)
    for place in range(len(items)):
        total += checksum_term(place, np.int64(items[place]))
    return np.int64(total)
