"""Tables in files, read by a cluster's workers. The client reads only headers, targets and weights."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
from distributed import Client, Future

from gpuforest.data import summaries
from gpuforest.data.schema import Schema
from gpuforest.distributed import client_for_files
from gpuforest.distributed.client import send
from gpuforest.distributed.lazy import Call, is_vector, portable
from gpuforest.distributed.table import ClusterTable, reduced
from gpuforest.io.dataset import FileDataset, FileSegment, open_dataset
from gpuforest.io.file_table import learn_file_schema

# A longer segment, such as a large CSV file, is divided. Each task must read past the earlier rows.
_MAX_CELLS = 1 << 26
_TASKS_PER_THREAD = 2


class _RowRange(NamedTuple):
    """The rows `start:stop` of a file segment, which one task reads."""

    segment: FileSegment
    start: int
    stop: int

    def batches(self) -> Iterator[pa.Table]:
        row = 0
        for batch in self.segment():
            first = max(self.start - row, 0)
            if first < len(batch):
                yield batch.slice(first, self.stop - row - first)
            row += len(batch)
            # A file is checked at its end, so the last range reads on.
            if self.stop <= row and self.stop < self.segment.n_rows:
                return


def _row_ranges(dataset: FileDataset) -> list[_RowRange]:
    step = max(_MAX_CELLS // len(dataset.names), 1)
    return [
        _RowRange(segment, start, min(start + step, segment.n_rows))
        for segment in dataset.segments()
        for start in range(0, segment.n_rows, step)
    ]


def _submit(client: Client, function: Callable, rows: _RowRange, *more: Any) -> Future:
    # In a partial, so that Dask does not search the range, nor write it to a log.
    return client.submit(partial(function, rows), *more, key=f"{function.__name__[1:]}-{uuid4().hex}")


def _summarise(rows: _RowRange, visit: Callable) -> summaries.Summary:
    return summaries.merge(map(visit, rows.batches()))


def _read(rows: _RowRange, schema: Schema) -> np.ndarray:
    tables = map(schema.encode_batch, rows.batches())
    return np.concatenate([table.block(0, table.n_rows) for table in tables])


def learn_on_workers(
    client: Client, dataset: FileDataset, categorical_features: Any
) -> tuple[Schema, ClusterTable]:
    """Return the schema of a training table in files, and the table on the cluster."""

    def over_batches(dataset: FileDataset, visit: Callable) -> summaries.Summary:
        visits = [_submit(client, _summarise, rows, visit) for rows in _row_ranges(dataset)]
        return reduced(client, summaries.merge, visits).result()

    schema, dataset = learn_file_schema(dataset, categorical_features, over_batches)
    sent = send(client, schema)
    values = [_submit(client, _read, rows, sent) for rows in _row_ranges(dataset)]
    return schema, ClusterTable(client, schema.n_levels, values)


def _convert(rows: _RowRange, function: Callable, *more: Any) -> list:
    return list(function(rows.batches(), *more))


def convert_on_workers(
    client: Client, dataset: FileDataset, function: Callable[..., Iterator], vector: np.ndarray | None = None
) -> Iterator:
    """Run `function(batches)` on the workers, and yield in order what it yields.

    It is also given the matching rows of any `vector`. Workers stay only a little ahead of the caller, so
    that results do not pile up.
    """
    n_rows, sent = dataset.n_rows, send(client, function)
    if vector is not None and vector.shape != (n_rows,):
        raise ValueError(f"exposure.shape == {vector.shape}, expected {(n_rows,)}: one for each row.")
    max_tasks, tasks = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1), deque[Future]()
    for rows in _row_ranges(dataset):
        more = [] if vector is None else [vector[rows.segment.first_row :][rows.start : rows.stop]]
        tasks.append(_submit(client, _convert, rows, sent, *more))
        if len(tasks) > max_tasks:
            yield from tasks.popleft().result()
    while tasks:
        yield from tasks.popleft().result()


def _results(call: Call, model: Any, batches: Iterator[pa.Table], exposure: Any = None) -> Iterator:
    row = 0
    for batch in batches:
        yield call.on(model, batch, None if exposure is None else exposure[row : row + len(batch)])
        row += len(batch)


def call_on_files(method: Callable, model: Any, X: Any, arguments: dict) -> np.ndarray:
    """Return `method(model, X, **arguments)` for a table in files, computed on the workers."""
    exposure = np.asarray(arguments.pop("exposure")) if is_vector(arguments.get("exposure")) else None
    function = partial(_results, Call(method, arguments), portable(model))
    dataset = open_dataset(X).for_model(model.schema_)
    return np.concatenate(list(convert_on_workers(client_for_files(), dataset, function, exposure)))
