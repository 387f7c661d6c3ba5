"""Matrices of uint16, in memory or in a scratch file, whose rows any thread may write and read in ranges."""

import errno
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

import numpy as np

from gpuforest._core.types import Array
from gpuforest._core.units import format_bytes
from gpuforest.backends.interface import aligned_rows


class MemoryStore:
    """Rows in one NumPy or CuPy array. `read` returns a view."""

    def __init__(self, xp: ModuleType, n_rows: int, width: int) -> None:
        self.rows = aligned_rows(xp.zeros, n_rows, width)

    @contextmanager
    def writing(self, start: int, n_rows: int) -> Iterator[Array]:
        """Yield a matrix of zeros for the caller to fill, which becomes the rows from `start` on."""
        yield self.rows[start : start + n_rows]

    def write(self, start: int, rows: Array) -> None:
        self.rows[start : start + len(rows)] = rows

    def read(self, start: int, stop: int) -> Array:
        return self.rows[start:stop]

    def close(self) -> None:
        pass


@contextmanager
def _naming_scratch_folder(folder: str | None) -> Iterator[None]:
    """Re-raise any OSError with the scratch folder's name, and advice."""
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"The scratch folder {folder or tempfile.gettempdir()} cannot be used: {error.strerror}. "
            "Set scratch_dir to a folder on a disk with room, or allow more memory.",
        ) from error


def check_scratch(folder: str | None, n_bytes: int) -> None:
    """Raise OSError unless the folder is writable and has `n_bytes` free, so that a fit fails early."""
    with _naming_scratch_folder(folder), tempfile.TemporaryFile(dir=folder):
        if (free := shutil.disk_usage(folder or tempfile.gettempdir()).free) < n_bytes:
            message = f"the job needs {format_bytes(n_bytes)} there, and {format_bytes(free)} is free"
            raise OSError(errno.ENOSPC, message)


class ScratchStore:
    """Rows in a temporary file, with the methods of `MemoryStore`.

    The file has no name, so it vanishes however the process ends. It is never memory-mapped: mapped pages
    would count as the process's memory, and a full disk would kill the process.
    """

    def __init__(self, folder: str | None, width: int) -> None:
        self._folder, self._width, self._lock = folder, width, threading.Lock()
        self.rows = np.empty((0, width), np.uint16)  # none is in memory
        with _naming_scratch_folder(folder):
            self._file = tempfile.TemporaryFile(buffering=0, prefix="gpuforest-", dir=folder)  # noqa: SIM115
        self._finalizer = weakref.finalize(self, self._file.close)

    @contextmanager
    def writing(self, start: int, n_rows: int) -> Iterator[Array]:
        rows = aligned_rows(np.zeros, n_rows, self._width)
        yield rows
        self.write(start, rows)

    def _transfer(self, read_or_write: Callable, start: int, rows: np.ndarray) -> None:
        """Move all bytes of `rows`, since an unbuffered file may move only some in one call."""
        rest = rows.reshape(-1).view(np.uint8).data
        with self._lock, _naming_scratch_folder(self._folder):
            self._file.seek(start * 2 * self._width)
            while len(rest):
                if not (n_done := read_or_write(rest)):
                    raise OSError(errno.EIO, "its file is shorter than what was written to it")
                rest = rest[n_done:]

    def write(self, start: int, rows: Array) -> None:
        self._transfer(self._file.write, start, rows)

    def read(self, start: int, stop: int) -> Array:
        rows = aligned_rows(np.empty, stop - start, self._width)
        self._transfer(self._file.readinto, start, rows)
        return rows

    def close(self) -> None:
        with self._lock:
            self._finalizer()


Store = MemoryStore | ScratchStore
