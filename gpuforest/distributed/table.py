"""A table whose rows stay on a cluster's workers, as a matrix of numbers for each partition."""

import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate, compress
from typing import Any
from uuid import uuid4

import numpy as np
from distributed import Client, Future

from gpuforest.data import summaries
from gpuforest.data.arrays import to_host
from gpuforest.data.schema import Schema, learn_schema_in_batches
from gpuforest.distributed.client import send

_MERGED_AT_ONCE = 8
_SIGNATURE_ROWS = 256


def reduced(client: Client, merge: Callable, items: list[Future], *first: Any) -> Future:
    """Merge the results of tasks on the workers, a few at a time, by calling `merge(*first, results)`."""
    while len(items) > 1:
        runs = (items[at : at + _MERGED_AT_ONCE] for at in range(0, len(items), _MERGED_AT_ONCE))
        items = [client.submit(merge, *first, run, pure=False) for run in runs]
    return items[0]


def _encode(partition: Any, schema: Schema) -> np.ndarray:
    table = schema.encode(partition)
    return to_host(table.block(0, table.n_rows))


def _signature(values: np.ndarray) -> tuple[int, int]:
    """Return a partition's length and a checksum of some of its rows, to detect that it has changed."""
    sample = values[:: max(len(values) // _SIGNATURE_ROWS, 1)]
    return len(values), zlib.crc32(sample.tobytes())


def _visit(
    function: Callable, start: int, values: np.ndarray, signature: tuple[int, int], *common: Any
) -> Any:
    if _signature(values) != signature:
        raise RuntimeError(
            f"The partition of X that starts at row {start:,} was lost with a worker, and came back with "
            "other rows or in another order, as it can after a shuffle. Save X to files, and read those."
        )
    return function(start, values, *common)


def _rows(start: int, values: np.ndarray, first: int, stop: int) -> np.ndarray:
    return values[max(first - start, 0) : stop - start]


class ClusterTable:
    """A `Table` on a cluster. Dask spills its partitions when memory is short, and recomputes lost ones."""

    gpu = None

    def __init__(self, client: Client, n_levels: np.ndarray, values: list[Future]) -> None:
        """`values` has a block for each partition, and none is empty."""
        self.client, self.n_levels, self._values = client, n_levels, values
        self._signatures = client.gather(client.map(_signature, self._values, pure=False))
        *self.starts, self.n_rows = accumulate((n_rows for n_rows, _ in self._signatures), initial=0)

    def map(self, function: Callable, *common: Any, indices: Iterable[int] | None = None) -> list[Future]:
        """Submit `function(first_row, values, *common)` for each partition, or for those at `indices`."""
        return [
            self.client.submit(
                *(
                    _visit,
                    function,
                    self.starts[index],
                    self._values[index],
                    self._signatures[index],
                    *common,
                ),
                key=f"{function.__name__.strip('_')}-{uuid4().hex}",
            )
            for index in (range(len(self.starts)) if indices is None else indices)
        ]

    def block(self, start: int, stop: int) -> np.ndarray:
        indices = range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, stop - 1))
        return np.concatenate(self.client.gather(self.map(_rows, start, stop, indices=indices)))

    def close(self) -> None:
        for values in self._values:
            values.release()


def learn_partitions(
    client: Client, partitions: list[Future], categorical_features: Any
) -> tuple[Schema, ClusterTable]:
    """Return the schema of a table whose partitions are in workers' memory, and the encoded table."""

    def over_batches(visit: Callable) -> summaries.Summary:
        visits = [client.submit(visit, partition, pure=False) for partition in partitions]
        return reduced(client, summaries.merge, visits).result()

    lengths = client.map(len, partitions, pure=False)
    schema = learn_schema_in_batches(over_batches, categorical_features)
    sent, filled = send(client, schema), compress(partitions, client.gather(lengths))
    values = [client.submit(_encode, partition, sent, pure=False) for partition in filled]
    return schema, ClusterTable(client, schema.n_levels, values)
