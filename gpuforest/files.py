"""Writing a file so that a failure never leaves half of one, or harms the one that it replaces."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from gpuforest.storage import Location, is_url, locate

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

TEMPORARY_PREFIX = ".gpuforest-"


def atomic_write(path: Location) -> AbstractContextManager[Path]:
    """Yield a temporary local path, with the same file name, which replaces `path` if the block succeeds."""
    return atomic_write_on(*locate(path)) if is_url(path) else _renaming(path)


def atomic_write_on(filesystem: "FileSystem", path: str) -> AbstractContextManager[Path]:
    """The same, for a path that is already located."""
    return _renaming(path) if filesystem.type_name == "local" else _uploading(filesystem, path)


@contextmanager
def _uploading(filesystem: "FileSystem", path: str) -> Iterator[Path]:
    """An object store shows an object only when it is whole."""
    from pyarrow import fs

    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as folder:
        temporary = Path(folder, Path(path).name)
        yield temporary
        # One call of compiled code. Ctrl-C in a Python loop would close the stream, and so publish a part.
        fs.copy_files(str(temporary), path, fs.LocalFileSystem(), filesystem)


@contextmanager
def _renaming(path: Location) -> Iterator[Path]:
    """As with a plain write, a link is followed, a replaced file keeps its permissions and a new one obeys
    the umask. A process that has the old file open or mapped goes on seeing the old contents.
    """
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {os.fspath(path)}: it is a folder.")
    # Renaming over a device or a pipe would destroy it.
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {os.fspath(path)}: it is not a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(path)}: there is no folder {target.parent}.")

    # Beside the target, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=target.parent) as folder:
        temporary = Path(folder, Path(path).name)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
