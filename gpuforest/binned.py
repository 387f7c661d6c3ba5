"""A table as ranks: how its rows are laid out, how it travels, and its hash."""

import hashlib
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpuforest.backends.interface import Backend
from gpuforest.prediction import blocks_of
from gpuforest.problem import Array, Table, Targets
from gpuforest_kernels.layout import MAX_RANK
from gpuforest_kernels.shared.job import Bins


class BinnedTable(NamedTuple):
    """Stands for a table whose ranks are made elsewhere."""

    bins: Bins  # on the host
    n_rows: int
    n_levels: np.ndarray


def row_stride(n_columns: int) -> int:
    """Rows are padded to whole cache lines or halves of them, unless that wastes much."""
    padded = -(-n_columns // 32) * 32 if n_columns > 16 else 1 << (n_columns - 1).bit_length()
    return padded if 3 * padded <= 4 * n_columns else n_columns


def new_ranks(xp: ModuleType, n_rows: int, n_columns: int) -> Array:
    """Zeros, from the start of a cache line."""
    stride = row_stride(n_columns)
    memory = xp.zeros(n_rows * stride + 32, np.uint16)
    start = -memory.ctypes.data % 64 // 2 if xp is np else 0
    return memory[start : start + n_rows * stride].reshape(n_rows, stride)


def cells_to_bin(backend: Backend, n_columns: int) -> int:
    """Each block goes through all of a column's edges, which is wasteful if it has far fewer rows."""
    return min(max(MAX_RANK * n_columns, backend.block_cells), backend.most_block_cells)


def blocks_to_bin(table: Table, backend: Backend) -> Iterator[tuple[int, Array]]:
    return blocks_of(table, cells_to_bin(backend, len(table.n_levels)))


def rank_rows(backend: Backend, bins: Bins, block: Array) -> Array:
    """A block of values as padded ranks."""
    ranks = new_ranks(backend.xp, len(block), bins.n_features)
    backend.rank(bins, block, ranks)
    return ranks


def checksum_of_rows(backend: Backend, start: int, ranks: Array) -> int:
    """Those of all blocks of padded ranks add up to the table's."""
    return backend.checksum(ranks, start * 2 * ranks.shape[1])


def digest_of(backend: Backend, bins: Bins, rank_checksum: int, targets: Targets) -> str:
    """The arrays are on the backend's device, and the targets' weights are integers."""
    checksums = (
        *map(backend.checksum, (bins.upper_starts, bins.uppers)),
        rank_checksum,
        *map(backend.checksum, targets.arrays),
    )
    return hashlib.sha256(b"".join((total % 2**64).to_bytes(8, "little") for total in checksums)).hexdigest()
