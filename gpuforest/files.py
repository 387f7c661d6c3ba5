"""Writing a file so that a failure never leaves half of one, or harms the one that it replaces."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, with the same file name, which replaces `path` if the block succeeds.

    As with a plain write, a link is followed, a replaced file keeps its permissions and a new one obeys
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
    with tempfile.TemporaryDirectory(prefix=".gpuforest-", dir=target.parent) as folder:
        temporary = Path(folder, Path(path).name)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
