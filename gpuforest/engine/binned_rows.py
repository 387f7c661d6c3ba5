"""A table as ranks: how its rows are laid out, how it travels, and its hash."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuforest._core.types import Array, Table, Targets, blocks_of
from gpuforest.backends.interface import Backend, aligned
from gpuforest_kernels.layout import MAX_BIN
from gpuforest_kernels.shared.params import BinMapper

_MAX_READ_CELLS = 1 << 23


class TableLayout(NamedTuple):
    """Stands for a table whose ranks are made elsewhere."""

    mapper: BinMapper  # on the host
    n_rows: int
    n_levels: np.ndarray


def row_stride(n_columns: int) -> int:
    """Rows are padded to whole cache lines or halves of them, unless that wastes much."""
    padded = -(-n_columns // 32) * 32 if n_columns > 16 else 1 << (n_columns - 1).bit_length()
    return padded if 3 * padded <= 4 * n_columns else n_columns


def aligned_rows(make: Callable[..., Array], n_rows: int, width: int) -> Array:
    return aligned(make, n_rows * width, np.uint16).reshape(n_rows, width)


def cells_to_bin(backend: Backend, n_columns: int) -> int:
    """Each block goes through all of a column's edges, which is wasteful if it has far fewer rows."""
    return min(max(MAX_BIN * n_columns, backend.block_cells), backend.max_block_cells)


def blocks_to_bin(table: Table, backend: Backend) -> Iterator[tuple[int, Array]]:
    cells = cells_to_bin(backend, len(table.n_levels))
    # A block of a table in memory is a view, or small beside it.
    return blocks_of(table, min(cells, _MAX_READ_CELLS) if getattr(table, "is_streamed", False) else cells)


def bin_rows(backend: Backend, mapper: BinMapper, block: Array) -> Array:
    """A block of values as padded ranks."""
    bins = aligned_rows(backend.xp.zeros, len(block), row_stride(mapper.n_features))
    backend.bin_block(mapper, block, bins)
    return bins


def checksum_of_rows(backend: Backend, start: int, bins: Array) -> int:
    """Those of all blocks of padded ranks add up to the table's."""
    return backend.checksum(bins, start * 2 * bins.shape[1])


def digest_of(backend: Backend, mapper: BinMapper, bin_checksum: int, targets: Targets) -> str:
    """The arrays are on the backend's device, and the targets' weights are integers."""
    checksums = (
        *map(backend.checksum, (mapper.edge_starts, mapper.bin_edges)),
        bin_checksum,
        *map(backend.checksum, targets.arrays),
    )
    return hashlib.sha256(b"".join((total % 2**64).to_bytes(8, "little") for total in checksums)).hexdigest()
