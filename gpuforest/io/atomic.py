"""Reading and writing whole files, locally or in an object store. A failed write changes nothing."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuforest.io.urls import Location, is_url, resolve_location

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

TEMPORARY_PREFIX = ".gpuforest-"
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def join_path(folder: Location, name: str) -> str:
    """Return the path or URL of `name` in a folder. A URL's query stays at its end."""
    if not is_url(folder):
        return os.path.join(folder, name)
    path, mark, query = os.fspath(folder).partition("?")
    return f"{path.rstrip('/')}/{name}{mark}{query}"


def read_bytes(path: Location) -> bytes:
    """Return the contents of a local file or URL."""
    if not is_url(path):
        return Path(path).read_bytes()
    filesystem, inner_path = resolve_location(path)
    with filesystem.open_input_file(inner_path) as file:
        return bytes(file.read())


def check_writable(path: Location) -> None:
    """Raise now any OSError that writing `path` would foreseeably raise after the work is done."""
    filesystem, path = _split_filesystem(path)
    if filesystem is None:
        with _temporary_for(path, _checked_target(path).parent) as temporary:
            temporary.touch()
        return
    from pyarrow.fs import FileType

    bucket, types = os.fspath(path).partition("/")[0], [None, None]
    with suppress(OSError):  # a job may have permission to write there, but not to list
        types = [item.type for item in filesystem.get_file_info([bucket, path])]
    if types[0] == FileType.NotFound:
        raise FileNotFoundError(f"Cannot write {path}: there is no bucket {bucket}.")
    if types[1] == FileType.Directory:
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")


def atomic_write(path: Location) -> AbstractContextManager[Path]:
    """Yield a temporary local path, with the same file name, which replaces `path` if the block succeeds."""
    filesystem, path = _split_filesystem(path)
    return _renaming(path) if filesystem is None else _uploading(filesystem, os.fspath(path))


def _split_filesystem(path: Location) -> tuple["FileSystem | None", Location]:
    """Return a remote file system and the path within it, or None and a local path."""
    if not is_url(path):
        return None, path
    filesystem, inner_path = resolve_location(path)
    return None if filesystem.type_name == "local" else filesystem, inner_path


@contextmanager
def _uploading(filesystem: "FileSystem", path: str) -> Iterator[Path]:
    """Yield a temporary file, then upload it. An object store shows an object only once it is complete."""
    from pyarrow import fs

    with _temporary_for(path, None) as temporary:
        yield temporary
        # One native call. Ctrl-C in a Python loop would close the stream, and so publish a partial file.
        fs.copy_files(str(temporary), path, fs.LocalFileSystem(), filesystem)


@contextmanager
def _renaming(path: Location) -> Iterator[Path]:
    """Yield a temporary file, then rename it to `path`.

    As with a plain write, a link is followed, a replaced file keeps its permissions and a new one obeys the
    umask. A process that has the old file open or mapped goes on seeing the old contents.
    """
    target = _checked_target(path)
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
    """Yield a path with the same file name as `path`, in a new temporary folder under `parent`.

    The system's errors name the temporary file, or none, so they are reworded to name `path`.
    """
    try:
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=parent) as folder:
            yield Path(folder, Path(path).name)
    except OSError as error:
        if not error.errno or not (error.errno in _NO_SPACE_ERRNOS or TEMPORARY_PREFIX in str(error)):
            raise
        via = "" if parent else f" by way of {tempfile.gettempdir()}"
        message = f"Cannot write {os.fspath(path)}{via}: {os.strerror(error.errno)}"
        raise OSError(error.errno, message) from error


def _checked_target(path: Location) -> Path:
    """Return `path` with links resolved. Raise unless a regular file can be put there."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {os.fspath(path)}: it is a folder.")
    # Renaming over a device or a pipe would destroy it.
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot write {os.fspath(path)}: it is not a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(path)}: there is no folder {target.parent}.")
    return target
