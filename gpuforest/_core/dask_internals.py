"""Every use of Dask's undocumented attributes. Importing this module does not import Dask."""

import sys
from contextlib import suppress
from typing import Any


def is_dask(value: Any) -> bool:
    """True if `value` is a Dask collection."""
    return "dask" in sys.modules and hasattr(type(value), "__dask_graph__")


def empty_index(frame: Any) -> Any:
    """Return a pandas index with no rows, of the same type as a Dask DataFrame's."""
    return frame._meta.index


def worker_threads() -> int | None:
    """Return the thread count of the Dask worker that runs this code, or None outside a worker."""
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):
            return get_worker().state.nthreads
    return None


def worker_memory_limit(worker: Any) -> int | None:
    """Return the bytes that a worker may use. None or 0 means no limit."""
    return worker.memory_manager.memory_limit


def holds_task(worker: Any, key: str) -> bool:
    """True while the worker is running and the scheduler wants it to keep the task `key`."""
    return key in worker.state.tasks and worker.status.name != "closed"
