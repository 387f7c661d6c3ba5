"""Tables in files, read by the workers. The client reads headers, and the vectors that `fit` takes."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
from distributed import Client, Future

from gpuforest.data import summaries
from gpuforest.data.schema import Schema, learn_files
from gpuforest.distributed.client import send
from gpuforest.distributed.lazy import Call, is_vector, portable
from gpuforest.distributed.table import ClusterTable, reduced
from gpuforest.io.dataset import FileDataset, FileSegment, open_dataset

# A longer piece, such as a large CSV file, is divided. Each share then has to read through those before it.
_MAX_CELLS = 1 << 26
_TASKS_PER_THREAD = 2


class _Share(NamedTuple):
    """Rows `start:stop` of a piece."""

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
            # A file is checked at its end, so the last share reads on.
            if self.stop <= row and self.stop < self.segment.n_rows:
                return


def _shares_of(dataset: FileDataset) -> list[_Share]:
    step = max(_MAX_CELLS // len(dataset.names), 1)
    return [
        _Share(segment, start, min(start + step, segment.n_rows))
        for segment in dataset.segments()
        for start in range(0, segment.n_rows, step)
    ]


def _submit(client: Client, function: Callable, share: _Share, *more: Any) -> Future:
    # In a partial, so that Dask does not search the share, nor write it to a log.
    return client.submit(partial(function, share), *more, key=f"{function.__name__[1:]}-{uuid4().hex}")


def _summarise(share: _Share, visit: Callable) -> summaries.Summary:
    return summaries.merge(map(visit, share.batches()))


def _read(share: _Share, schema: Schema) -> np.ndarray:
    tables = map(schema.encode_batch, share.batches())
    return np.concatenate([table.block(0, table.n_rows) for table in tables])


def learn_on_workers(client: Client, X: Any, categorical_features: Any) -> tuple[Schema, ClusterTable]:
    def over_batches(dataset: FileDataset, visit: Callable) -> summaries.Summary:
        visits = [_submit(client, _summarise, share, visit) for share in _shares_of(dataset)]
        return reduced(client, summaries.merge, visits).result()

    schema, dataset = learn_files(X, categorical_features, over_batches)
    sent = send(client, schema)
    values = [_submit(client, _read, share, sent) for share in _shares_of(dataset)]
    return schema, ClusterTable(client, schema.n_levels, values)


def _convert(share: _Share, function: Callable, *more: Any) -> list:
    return list(function(share.batches(), *more))


def convert_on_workers(
    client: Client, dataset: FileDataset, function: Callable[..., Iterator], vector: np.ndarray | None = None
) -> Iterator:
    """What `function(batches)` yields, in order. It is also given those rows of any `vector`.

    It is sent once. Workers stay only a little ahead of the caller, so results do not pile up.
    """
    n_rows, sent = dataset.n_rows, send(client, function)
    if vector is not None and vector.shape != (n_rows,):
        raise ValueError(f"exposure.shape == {vector.shape}, expected {(n_rows,)}: one for each row.")
    max_tasks, tasks = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1), deque[Future]()
    for share in _shares_of(dataset):
        more = [] if vector is None else [vector[share.segment.first_row :][share.start : share.stop]]
        tasks.append(_submit(client, _convert, share, sent, *more))
        if len(tasks) > max_tasks:
            yield from tasks.popleft().result()
    while tasks:
        yield from tasks.popleft().result()


def _results(call: Call, model: Any, batches: Iterator[pa.Table], exposure: Any = None) -> Iterator:
    row = 0
    for batch in batches:
        yield call.on(model, batch, None if exposure is None else exposure[row : row + len(batch)])
        row += len(batch)


def call_on_files(client: Client, method: Callable, model: Any, X: Any, arguments: dict) -> np.ndarray:
    exposure = np.asarray(arguments.pop("exposure")) if is_vector(arguments.get("exposure")) else None
    function = partial(_results, Call(method, arguments), portable(model))
    dataset = open_dataset(X).for_model(model.schema_)
    return np.concatenate(list(convert_on_workers(client, dataset, function, exposure)))
