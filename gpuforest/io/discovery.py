"""The files that paths, folders, globs and URLs stand for, in the order of their rows."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType

from gpuforest.io.urls import is_url, locate, redacted

_WILDCARD = re.compile(r"[*?\[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Beside these logs lie files whose rows have been deleted or replaced.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class Found(NamedTuple):
    filesystem: FileSystem
    path: str
    shown: str  # for messages
    size: int
    modified: int | None
    # From folders named KEY=VALUE. Those that hold the whole table are `outer`, and no features by default.
    keys: dict[str, str | None]
    outer: frozenset[str]

    def has_changed(self) -> bool:
        now = self.filesystem.get_file_info(self.path)
        # A store's listing may give times more finely than its answer about one object.
        coarseness = 1 if self.filesystem.type_name == "local" else 10**9
        return now.size != self.size or abs((now.mtime_ns or 0) - (self.modified or 0)) >= coarseness


def find_files(locations: Sequence[str]) -> list[Found]:
    """Locations keep their order, and the files of each are in natural order: part.10 follows part.9."""
    listed = list(map(_expand, locations))
    if not listed:
        raise ValueError("The list of files is empty.")
    shared = posixpath.commonpath([root.lstrip("/") for _, root, _ in listed])
    found = []
    for filesystem, _, files in listed:
        for shown, info in sorted(files.items(), key=lambda file: _natural(file[1].path)):
            keys = _keys(posixpath.dirname(info.path))
            outer = frozenset(keys) - frozenset(
                _keys(posixpath.dirname(info.path.lstrip("/")[len(shared) :]))
            )
            found.append(Found(filesystem, info.path, shown, info.size, info.mtime_ns, keys, outer))
    return found


def includes(location: str, file: str) -> bool:
    """Whether a file, which need not exist yet, would be among those of a location."""
    (filesystem, path), (other, file_path) = (
        locate(text if is_url(text) else os.path.realpath(text)) for text in (location, file)
    )
    if filesystem.type_name != other.type_name:
        return False
    return _matches(path.rstrip("/").split("/"), file_path.split("/"))


def _matches(pattern: list[str], parts: list[str]) -> bool:
    if not pattern:
        return not any(map(_is_hidden, parts))
    if not parts:
        return False
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or (not _is_hidden(parts[0]) and _matches(pattern, parts[1:]))
    return _name_matches(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])


def _name_matches(name: str, pattern: str) -> bool:
    return name == pattern or (fnmatchcase(name, pattern) and (not _is_hidden(name) or name[0] == pattern[0]))


def _expand(location: str) -> tuple[FileSystem, str, dict[str, FileInfo]]:
    """The file system, the folder that the location starts from, and the files by what messages call them."""
    filesystem, path = locate(location)
    path = path.rstrip("/") or path
    info = filesystem.get_file_info(path)
    if info.is_file:
        return filesystem, posixpath.dirname(path), {redacted(location): info}
    if info.type == FileType.Unknown:
        raise ValueError(f"Cannot read {redacted(location)}: it is not a regular file.")
    parts = path.split("/")
    n_plain = len(parts)
    while info.type == FileType.NotFound and any(map(_WILDCARD.search, parts[:n_plain])):
        n_plain = max(at for at, part in enumerate(parts[:n_plain]) if _WILDCARD.search(part))
        info = filesystem.get_file_info("/".join(parts[:n_plain]) or "/")
    is_folder = info.type == FileType.Directory
    files = {file.path: file for file in _walk(filesystem, info, parts[n_plain:])} if is_folder else {}
    if not files:
        reason = "no file matches" if n_plain < len(parts) else "it is empty" if is_folder else "no such file"
        raise FileNotFoundError(f"Cannot read {redacted(location)}: {reason}.")
    return filesystem, info.path.rstrip("/"), files


def _walk(filesystem: FileSystem, place: FileInfo, pattern: list[str]) -> Iterator[FileInfo]:
    """The files in a place that match the rest of a glob. A folder that matches stands for all in it."""
    if place.type != FileType.Directory:
        if not pattern or pattern == ["**"]:
            if not place.is_file:
                raise ValueError(f"Cannot read {place.path}: it is not a regular file.")
            yield place
        return
    if pattern[:1] == ["**"] and pattern[1:]:
        yield from _walk(filesystem, place, pattern[1:])
    for child in filesystem.get_file_info(FileSelector(place.path)):
        if not pattern and child.base_name in _TABLE_LOGS:
            raise ValueError(
                f"{place.path} is a {_TABLE_LOGS[child.base_name]} table, whose folder also holds old "
                "versions of its rows. Pass the list of its current files."
            )
        if pattern and pattern[0] != "**":
            if _name_matches(child.base_name, pattern[0]):
                yield from _walk(filesystem, child, pattern[1:])
        elif not _is_hidden(child.base_name):
            yield from _walk(filesystem, child, pattern)


def _is_hidden(name: str) -> bool:
    """Such as _SUCCESS, _metadata and .part-0.crc."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _keys(folders: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in folders.split("/"))
    return {
        unquote(key): None if value in ("", _HIVE_NULL) else unquote(value)
        for key, is_pair, value in pairs
        if key and is_pair
    }


def _natural(path: str) -> list[tuple[list[str | int], str]]:
    return [
        ([int(run) if at % 2 else run for at, run in enumerate(re.split(r"([0-9]+)", part))], part)
        for part in path.split("/")
    ]
