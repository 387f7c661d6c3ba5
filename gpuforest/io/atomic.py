"""Whole files, on a disk or in an object store. A failed write leaves no half, and harms no old file."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuforest.io.urls import Location, is_url, locate

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

TEMPORARY_PREFIX = ".gpuforest-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def inside(folder: Location, name: str) -> str:
    if not is_url(folder):
        return os.path.join(folder, name)
    path, mark, query = os.fspath(folder).partition("?")
    return f"{path.rstrip('/')}/{name}{mark}{query}"


def read_bytes(path: Location) -> bytes:
    if not is_url(path):
        return Path(path).read_bytes()
    filesystem, located = locate(path)
    with filesystem.open_input_file(located) as file:
        return bytes(file.read())


def check_writable(path: Location) -> None:
    """Raise now the OSError that a write would raise after the work, as far as that can be foreseen."""
    filesystem, path = _resolved(path)
    if filesystem is None:
        with _temporary_for(path, _replaceable(path).parent) as temporary:
            temporary.touch()
        return
    from pyarrow.fs import FileType

    bucket, types = os.fspath(path).partition("/")[0], [None, None]
    with suppress(OSError):  # a job may have the right to write there, but not to look
        types = [item.type for item in filesystem.get_file_info([bucket, path])]
    if types[0] == FileType.NotFound:
        raise FileNotFoundError(f"Cannot write {path}: there is no bucket {bucket}.")
    if types[1] == FileType.Directory:
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")


def atomic_write(path: Location) -> AbstractContextManager[Path]:
    """Yield a temporary local path, with the same file name, which replaces `path` if the block succeeds."""
    filesystem, path = _resolved(path)
    return _renaming(path) if filesystem is None else _uploading(filesystem, os.fspath(path))


def _resolved(path: Location) -> tuple["FileSystem | None", Location]:
    """A remote file system and the path in it, or None and a local path."""
    if not is_url(path):
        return None, path
    filesystem, located = locate(path)
    return None if filesystem.type_name == "local" else filesystem, located


@contextmanager
def _uploading(filesystem: "FileSystem", path: str) -> Iterator[Path]:
    """An object store shows an object only when it is whole."""
    from pyarrow import fs

    with _temporary_for(path, None) as temporary:
        yield temporary
        # One call of compiled code. Ctrl-C in a Python loop would close the stream, and so publish a part.
        fs.copy_files(str(temporary), path, fs.LocalFileSystem(), filesystem)


@contextmanager
def _renaming(path: Location) -> Iterator[Path]:
    """As with a plain write, a link is followed, a replaced file keeps its permissions and a new one obeys
    the umask. A process that has the old file open or mapped goes on seeing the old contents.
    """
    target = _replaceable(path)
    # Beside the target, because a rename is atomic only within one file system.
    with _temporary_for(path, target.parent) as temporary:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


@contextmanager
def _temporary_for(path: Location, parent: Path | None) -> Iterator[Path]:
    """The system's errors name the temporary file, or none, so these name the one that was wanted."""
    try:
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=parent) as folder:
            yield Path(folder, Path(path).name)
    except OSError as error:
        if not error.errno or not (error.errno in _NO_ROOM or TEMPORARY_PREFIX in str(error)):
            raise
        by_way_of = "" if parent else f" by way of {tempfile.gettempdir()}"
        message = f"Cannot write {os.fspath(path)}{by_way_of}: {os.strerror(error.errno)}"
        raise OSError(error.errno, message) from error


def _replaceable(path: Location) -> Path:
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {os.fspath(path)}: it is a folder.")
    # Renaming over a device or a pipe would destroy it.
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot write {os.fspath(path)}: it is not a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(path)}: there is no folder {target.parent}.")
    return target
