"""Predicts on any backend, a block of rows at a time. Several GPUs consume blocks as they come free."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from threading import Event, Lock

import numpy as np

from gpuforest._core.types import Array, Blocks, Table, blocks_of
from gpuforest.backends import selected_devices
from gpuforest.backends.interface import Backend
from gpuforest.data.arrays import array_module, on_device_of
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import average, voting_of

# Fewer rows are not worth another GPU.
_MIN_SHARED_ROWS = 1 << 16
_BLOCKS_PER_GPU = 4


def devices_for(table: Table, backend: Backend) -> Sequence[Backend]:
    """Return as many of the selected devices as the table has rows to keep busy."""
    return selected_devices(backend)[: max(table.n_rows // _MIN_SHARED_ROWS, 1)]


def _synchronized(block: Array) -> Array:
    """Return the block once another GPU, whose stream does not wait for this one's, can safely copy it."""
    if isinstance(block, np.ndarray):
        return block
    with on_device_of(block):
        cupy = array_module(block)
        block = cupy.ascontiguousarray(block)
        cupy.cuda.get_current_stream().synchronize()
    return block


def share_blocks(
    table: Table,
    devices: Sequence[Backend],
    cells: int,
    multiple: int,
    consume: Callable[[Backend, Blocks], None],
) -> None:
    """Run `consume(device, blocks)` for each device, on one shared iterator over the table's blocks.

    The table is read in order, by one thread at a time. A block's rows are a multiple of `multiple`.
    """
    if len(devices) == 1:
        consume(devices[0], blocks_of(table, cells, multiple))
        return
    even_share = -(-table.n_rows // (_BLOCKS_PER_GPU * len(devices))) * len(table.n_levels)
    cells = min(cells, even_share, *(backend.block_cells for backend in devices))
    blocks, lock, is_over = blocks_of(table, cells, multiple), Lock(), Event()
    if table.gpu is not None:
        _synchronized(table.block(0, 1))  # the caller's stream may still be writing it

    def next_block() -> tuple[int, Array] | None:
        with lock:
            item = None if is_over.is_set() else next(blocks, None)
            return item and (item[0], _synchronized(item[1]))

    with ThreadPoolExecutor(len(devices), "gpuforest GPU") as threads:
        try:
            consumers = [threads.submit(consume, backend, iter(next_block, None)) for backend in devices]
            wait(consumers, return_when=FIRST_EXCEPTION)
        finally:
            is_over.set()
    for consumer in consumers:
        consumer.result()


def by_block(
    table: Table, backend: Backend, width: int, dtype: type, compute: Callable[[Backend, Array], Array]
) -> Array:
    """Return `compute(device, block)`, which has `width` columns, for all blocks, on the table's device."""
    cells = backend.block_cells * len(table.n_levels) // max(len(table.n_levels), width)
    devices = devices_for(table, backend)
    stays = len(devices) == 1 and table.gpu == backend.gpu

    def fill(device: Backend, blocks: Blocks) -> None:
        with device.stage("predict"):
            for start, block in blocks:
                part = compute(device, block)
                result[start : start + len(block)] = part if stays else device.to_host(part)

    with backend.stage("predict"):
        if len(devices) == 1 and 0 < table.n_rows * len(table.n_levels) <= cells:
            return backend.to_input_device(compute(backend, table.block(0, table.n_rows)), table.gpu)
        result = (backend.xp if stays else np).empty((table.n_rows, width), dtype)
        share_blocks(table, devices, cells, 1, fill)
        return backend.to_input_device(result, table.gpu)


def predict(forest: Forest, table: Table, backend: Backend, hard: bool = False) -> Array:
    """Return (rows, width) class probabilities (shares of the vote, if `hard`), or predicted values."""
    voting = voting_of(forest, hard)

    def compute(device: Backend, block: Array) -> Array:
        return average(voting, device.vote(forest, voting, block, None), forest.n_trees)

    return by_block(table, backend, forest.width, np.float64, compute)


def apply(forest: Forest, table: Table, backend: Backend) -> Array:
    """Return (rows, trees): the leaf that each row reaches in each tree."""
    return by_block(
        table, backend, forest.n_trees, np.int64, lambda device, block: device.leaves(forest, block)
    )
