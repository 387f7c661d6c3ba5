"""Rows of uint16 that any thread writes and reads a run at a time: in memory, or in a scratch file."""

import errno
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import numpy as np

from gpuforest._core.types import Array
from gpuforest._core.units import format_bytes
from gpuforest.engine.binned_rows import aligned_rows


class MemoryStore:
    def __init__(self, xp: ModuleType, n_rows: int, width: int) -> None:
        self.rows = aligned_rows(xp.zeros, n_rows, width)

    @contextmanager
    def filling(self, start: int, n_rows: int) -> Iterator[Array]:
        """Zeros, to be changed into the rows from `start` on."""
        yield self.rows[start : start + n_rows]

    def write(self, start: int, rows: Array) -> None:
        self.rows[start : start + len(rows)] = rows

    def read(self, start: int, stop: int) -> Array:
        return self.rows[start:stop]

    def close(self) -> None:
        pass


@contextmanager
def _explained(folder: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"The scratch folder {folder or tempfile.gettempdir()} cannot be used: {error.strerror}. "
            "Set scratch_dir to a folder on a disk with room, or allow more memory.",
        ) from error


def check_scratch(folder: str | None, n_bytes: int) -> None:
    """So that a job fails before it reads the table."""
    with _explained(folder), tempfile.TemporaryFile(dir=folder):
        free = shutil.disk_usage(folder or tempfile.gettempdir()).free
        if free < n_bytes:
            raise OSError(
                errno.ENOSPC, f"the job needs {format_bytes(n_bytes)} there, and {format_bytes(free)} is free"
            )


class ScratchStore:
    """The file has no name, so it vanishes however the process ends. It is read and never mapped, since
    mapped pages would count as the process's memory, and a full disk would kill it."""

    def __init__(self, folder: str | None, width: int) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self.rows = np.empty((0, width), np.uint16)  # those in memory
        with _explained(folder):
            self._file = tempfile.TemporaryFile(buffering=0, prefix="gpuforest-", dir=folder)  # noqa: SIM115
        self._finalizer = weakref.finalize(self, self._file.close)

    @contextmanager
    def filling(self, start: int, n_rows: int) -> Iterator[Array]:
        rows = aligned_rows(np.zeros, n_rows, self.rows.shape[1])
        yield rows
        self.write(start, rows)

    def _transfer(self, method: str, start: int, rows: np.ndarray) -> None:
        rest = rows.reshape(-1).view(np.uint8).data
        with self._lock, _explained(self._folder):
            self._file.seek(start * 2 * self.rows.shape[1])
            while len(rest):
                if not (n_done := getattr(self._file, method)(rest)):
                    raise OSError(errno.EIO, "its file is shorter than what was written to it")
                rest = rest[n_done:]

    def write(self, start: int, rows: Array) -> None:
        self._transfer("write", start, rows)

    def read(self, start: int, stop: int) -> Array:
        rows = aligned_rows(np.empty, stop - start, self.rows.shape[1])
        self._transfer("readinto", start, rows)
        return rows

    def close(self) -> None:
        with self._lock:
            self._finalizer()


Store = MemoryStore | ScratchStore
