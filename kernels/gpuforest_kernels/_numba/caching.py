"""Caches compiled kernels on disk, through a hook into Numba's cache."""

import hashlib
import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

logger = logging.getLogger("gpuforest")

# Marks the name of a class whose methods call a user's functions. No hash of our sources covers those, so a
# signature that names such a class is never cached.
USERS_CODE = "UsersCriterion"


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


@cache
def _sources_hash() -> str:
    return _short_hash([path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))])


class _FilePerSignature:
    """Stores each signature of a kernel in a file named `<kernel>.<hash of sources>.<hash of key>.nbc`.

    This replaces Numba's index of numbered files, which can return the wrong code in two ways. It watches
    only the file that defines a kernel, not the device functions that it calls. And two processes that add
    to it at once, as joblib's workers do, may give different signatures the same number.
    """

    def __init__(self, index: Any, prefix: str) -> None:
        # All are read here, so that a missing one shows before any kernel compiles.
        self._read, self._write = index._load_data, index._save_data
        self._folder, self._stamp, self._prefix = index._cache_path, index._source_stamp, prefix

    def _current_prefix(self) -> str:
        return f"{self._prefix}.{_short_hash((self._stamp, _sources_hash()))}"

    def _name(self, key: Any) -> str:
        return f"{self._current_prefix()}.{_short_hash((key, numba.__version__))}.nbc"

    def load(self, key: Any) -> Any:
        """Return the cached code for `key`, or None."""
        with suppress(OSError):
            return self._read(self._name(key))
        return None

    def save(self, key: Any, data: Any) -> None:
        """Write the code for `key`, and delete this kernel's files from other versions of the sources."""
        if USERS_CODE in repr(key):
            return
        # A full disk costs the next run some time, and should not stop this one.
        with suppress(OSError):
            for path in Path(self._folder).glob(f"{self._prefix}.*.nbc"):
                if not path.name.startswith(self._current_prefix()):
                    path.unlink(missing_ok=True)
            self._write(self._name(key), data)


@cache
def _warn_once() -> None:
    logger.warning("gpuforest is compiling for this kind of job. Later runs use the cached code.")


def _warn_on_miss(store: Any) -> Any:
    """Make a dispatcher's cache log the first miss of this process, and return that cache."""
    load = store.load_overload
    store.load_overload = lambda *arguments: load(*arguments) or _warn_once()
    return store


def cache_on_disk(dispatcher: Any) -> Any:
    """Make a CPU or CUDA dispatcher cache its code on disk, and return it.

    It stays uncached, so that each process compiles, if no folder can be written (RuntimeError) or if Numba
    lacks any part of the hook (AttributeError). It is never left with Numba's own index.
    """
    with suppress(AttributeError):
        no_cache = _warn_on_miss(dispatcher._cache)
        try:
            dispatcher.enable_caching()
            store = _warn_on_miss(dispatcher._cache)
            store._cache_file = _FilePerSignature(store._cache_file, store._impl.filename_base)
        except (AttributeError, RuntimeError):
            dispatcher._cache = no_cache
    return dispatcher
