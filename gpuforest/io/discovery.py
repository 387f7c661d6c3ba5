"""Expanding paths, folders, globs and URLs into the list of a table's files, in row order."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType

from gpuforest.io.urls import is_url, redacted, resolve_location

_WILDCARD = re.compile(r"[*?\[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# A folder with one of these logs also holds files whose rows have been deleted or replaced.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class FileEntry(NamedTuple):
    """One file of a table, as it was when it was listed."""

    filesystem: FileSystem
    path: str
    shown: str  # the name in messages, without credentials
    size: int
    modified: int | None  # in nanoseconds
    partitions: dict[str, str | None]  # from folders named KEY=VALUE
    outer_keys: set[str]  # the keys of folders that hold the whole table; by default, not features

    def has_changed(self) -> bool:
        """True if the file's size or modification time differs from when it was listed."""
        now = self.filesystem.get_file_info(self.path)
        # A store's listing may give times more finely than its answer about one object.
        resolution = 1 if self.filesystem.type_name == "local" else 10**9
        return now.size != self.size or abs((now.mtime_ns or 0) - (self.modified or 0)) >= resolution


def find_files(locations: Sequence[str]) -> list[FileEntry]:
    """Return the files of all locations, in order. Within each, part.10 follows part.9."""
    listed = list(map(_expand, locations))
    if not listed:
        raise ValueError("The list of files is empty.")
    common_root = posixpath.commonpath([root.lstrip("/") for _, root, _ in listed])
    entries = []
    for filesystem, _, files in listed:
        for name, info in sorted(files.items(), key=lambda file: _natural_sort_key(file[1].path)):
            keys = _partitions(posixpath.dirname(info.path))
            outer = keys.keys() - _partitions(posixpath.dirname(info.path.lstrip("/")[len(common_root) :]))
            entries.append(FileEntry(filesystem, info.path, name, info.size, info.mtime_ns, keys, outer))
    return entries


def would_include(location: str, file: str) -> bool:
    """True if `file`, which need not exist yet, would be among the files that `location` expands to."""
    filesystem, path = resolve_location(location if is_url(location) else os.path.realpath(location))
    other, file_path = resolve_location(file if is_url(file) else os.path.realpath(file))
    is_same_store = filesystem.type_name == other.type_name
    return is_same_store and _matches(path.rstrip("/").split("/"), file_path.split("/"))


def _matches(pattern: list[str], parts: list[str]) -> bool:
    """True if a path matches a glob, or lies in a folder that does. Both are given split at slashes."""
    if not pattern:
        return not any(map(_is_hidden, parts))
    if not parts:
        return False
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or (not _is_hidden(parts[0]) and _matches(pattern, parts[1:]))
    return _name_matches(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])


def _name_matches(name: str, pattern: str) -> bool:
    """True if a name matches one part of a glob. As in a shell, a wildcard skips hidden names."""
    return name == pattern or (fnmatchcase(name, pattern) and (not _is_hidden(name) or name[0] == pattern[0]))


def _expand(location: str) -> tuple[FileSystem, str, dict[str, FileInfo]]:
    """Return a location's file system, its root folder, and its files by their names in messages."""
    filesystem, path = resolve_location(location)
    path = path.rstrip("/") or path
    info = filesystem.get_file_info(path)
    if info.is_file:
        return filesystem, posixpath.dirname(path), {redacted(location): info}
    if info.type == FileType.Unknown:
        raise ValueError(f"Cannot read {redacted(location)}: it is not a regular file.")
    parts = path.split("/")
    n_literal = len(parts)
    while info.type == FileType.NotFound and any(map(_WILDCARD.search, parts[:n_literal])):
        n_literal = max(index for index, part in enumerate(parts[:n_literal]) if _WILDCARD.search(part))
        info = filesystem.get_file_info("/".join(parts[:n_literal]) or "/")
    is_folder = info.type == FileType.Directory
    files = {file.path: file for file in _walk(filesystem, info, parts[n_literal:])} if is_folder else {}
    if not files:
        reason = "no file matches" if parts[n_literal:] else "it is empty" if is_folder else "no such file"
        raise FileNotFoundError(f"Cannot read {redacted(location)}: {reason}.")
    return filesystem, info.path.rstrip("/"), files


def _walk(filesystem: FileSystem, entry: FileInfo, pattern: list[str]) -> Iterator[FileInfo]:
    """Yield the files under `entry` that match the rest of a glob. A matching folder yields all its files."""
    if entry.type != FileType.Directory:
        if pattern in ([], ["**"]):
            if not entry.is_file:
                raise ValueError(f"Cannot read {entry.path}: it is not a regular file.")
            yield entry
        return
    if pattern[:1] == ["**"] and pattern[1:]:
        yield from _walk(filesystem, entry, pattern[1:])
    for child in filesystem.get_file_info(FileSelector(entry.path)):
        if not pattern and child.base_name in _TABLE_LOGS:
            raise ValueError(
                f"{entry.path} is a {_TABLE_LOGS[child.base_name]} table, whose folder also holds old "
                "versions of its rows. Pass the list of its current files."
            )
        if pattern and pattern[0] != "**":
            if _name_matches(child.base_name, pattern[0]):
                yield from _walk(filesystem, child, pattern[1:])
        elif not _is_hidden(child.base_name):
            yield from _walk(filesystem, child, pattern)


def _is_hidden(name: str) -> bool:
    """True for names that hold no data, such as _SUCCESS, _metadata and .part-0.crc."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _partitions(folders: str) -> dict[str, str | None]:
    """Return the Hive partition keys and values of a path's KEY=VALUE folders."""
    pairs = (folder.partition("=") for folder in folders.split("/"))
    return {
        unquote(key): None if value in ("", _HIVE_NULL) else unquote(value)
        for key, is_pair, value in pairs
        if key and is_pair
    }


def _natural_sort_key(path: str) -> list[tuple[list[str | int], str]]:
    """Return a sort key that compares runs of digits as numbers."""
    return [
        ([int(text) if index % 2 else text for index, text in enumerate(re.split(r"([0-9]+)", part))], part)
        for part in path.split("/")
    ]
