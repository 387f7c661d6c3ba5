"""The rows of a binned table: their padded layout, the blocks they are binned in, and their hash."""

import hashlib
from typing import NamedTuple

import numpy as np

from gpuforest._core.types import Array, Blocks, Table, Targets, blocks_of
from gpuforest.backends.interface import Backend, aligned_rows
from gpuforest_kernels.layout import MAX_BIN
from gpuforest_kernels.shared.params import BinMapper

# The most cells in a block that is read from files.
_MAX_READ_CELLS = 1 << 23


class TableLayout(NamedTuple):
    """Stands in for a `Table` whose rows are binned elsewhere, such as on another GPU or a Dask worker."""

    mapper: BinMapper  # on the host
    n_rows: int
    n_levels: np.ndarray  # see `Table.n_levels`


def row_stride(n_columns: int) -> int:
    """Return the bins in a stored row: padded to fit cache lines evenly, unless that adds over a third."""
    padded = -(-n_columns // 32) * 32 if n_columns > 16 else 1 << (n_columns - 1).bit_length()
    return padded if 3 * padded <= 4 * n_columns else n_columns


def cells_to_bin(backend: Backend, n_columns: int) -> int:
    """Return the cells to bin at a time.

    Each block reads all of a column's bin edges, so it should not have far fewer rows than there are edges.
    """
    return min(max(MAX_BIN * n_columns, backend.block_cells), backend.max_block_cells)


def blocks_to_bin(table: Table, backend: Backend) -> Blocks:
    """Yield the table in blocks of the right size for binning, each after its first row's number."""
    cells = cells_to_bin(backend, len(table.n_levels))
    # A table in memory needs no further limit: its blocks are views, or small next to the table.
    return blocks_of(table, min(cells, _MAX_READ_CELLS) if getattr(table, "is_streamed", False) else cells)


def bin_rows(backend: Backend, mapper: BinMapper, block: Array) -> Array:
    """Return the bins of a block of values, as uint16 (rows, `row_stride`) on the backend's device."""
    bins = aligned_rows(backend.xp.zeros, len(block), row_stride(mapper.n_features))
    backend.bin_block(mapper, block, bins)
    return bins


def checksum_of_rows(backend: Backend, start: int, bins: Array) -> int:
    """Return the checksum of padded rows from row `start` on. Those of all blocks sum to the table's."""
    return backend.checksum(bins, start * 2 * bins.shape[1])


def digest_of(backend: Backend, mapper: BinMapper, bin_checksum: int, targets: Targets) -> str:
    """Return the hash that identifies a fit's training data.

    The arrays must be on the backend's device, and the targets' weights converted by `integer_weights`.
    """
    edge_checksums = map(backend.checksum, (mapper.edge_starts, mapper.bin_edges))
    checksums = *edge_checksums, bin_checksum, *map(backend.checksum, targets.arrays)
    return hashlib.sha256(b"".join((total % 2**64).to_bytes(8, "little") for total in checksums)).hexdigest()
