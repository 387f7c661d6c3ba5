"""Keeps compiled code between runs."""

import hashlib
import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

logger = logging.getLogger("gpuforest")

# In the name of a class whose methods call a user's functions. No hash of our sources covers those.
USERS_CODE = "UsersCriterion"


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


@cache
def _sources_hash() -> str:
    return _short_hash([path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))])


class _FilePerSignature:
    """Replaces Numba's index of numbered files, which can hand out the wrong code in two ways.

    It watches only the file that defines a function, not the rules that it calls. And two processes that
    add to it at once, as joblib's workers do, may give different signatures the same number.
    """

    def __init__(self, index: Any, prefix: str) -> None:
        self._index, self._prefix = index, prefix

    def _edition(self) -> str:
        return f"{self._prefix}.{_short_hash((self._index._source_stamp, _sources_hash()))}"

    def _name(self, key: Any) -> str:
        return f"{self._edition()}.{_short_hash((key, numba.__version__))}.nbc"

    def load(self, key: Any) -> Any:
        if USERS_CODE in repr(key):
            return None
        with suppress(OSError):
            return self._index._load_data(self._name(key))
        return None

    def save(self, key: Any, data: Any) -> None:
        if USERS_CODE in repr(key):
            return
        # A full disk costs the next run some time, and should not stop this one.
        with suppress(OSError):
            for path in Path(self._index._cache_path).glob(f"{self._prefix}.*.nbc"):
                if not path.name.startswith(self._edition()):
                    path.unlink(missing_ok=True)
            self._index._save_data(self._name(key), data)


@cache
def _say_compiling() -> None:
    logger.warning("gpuforest is compiling for this kind of job. Later runs use the cached code.")


def cache_on_disk(dispatcher: Any) -> Any:
    # This fails if no folder can be written, and then each process compiles.
    with suppress(RuntimeError):
        dispatcher.enable_caching()
        store = dispatcher._cache
        store._cache_file = _FilePerSignature(store._cache_file, store._impl.filename_base)
    load = dispatcher._cache.load_overload
    dispatcher._cache.load_overload = lambda *arguments: load(*arguments) or _say_compiling()
    return dispatcher
