"""Finds how much more memory this process can take before it swaps or is killed."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Keyed by cgroup controller ("" in cgroup v2): the hierarchy's folder, the file with the limit, the file with
# the usage, and the prefix of the keys in memory.stat.
_CGROUPS = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _cgroup_free_bytes(root: Path) -> Iterator[int]:
    """Yield the bytes left under the limit of each cgroup around this process. Page cache counts as free."""
    for membership in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = membership.split(":", 2)
        for controller in _CGROUPS.keys() & controllers.split(","):
            hierarchy, limit, usage, prefix = _CGROUPS[controller]
            innermost = Path(name.lstrip("/"))
            for group in (innermost, *innermost.parents):
                folder = root / "sys/fs/cgroup" / hierarchy / group
                # The folder may be missing, since a container sees its own group as the root.
                with suppress(OSError, ValueError):  # ValueError: the limit is "max"
                    free = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    statistics = (folder / "memory.stat").read_text()
                    cached = re.findall(rf"(?m)^{prefix}(?:in)?active_file (\d+)", statistics)
                    yield free + sum(map(int, cached))


def available_bytes(root: Path = Path("/")) -> int:
    """Return the host memory that is still available, read from the file system at `root`.

    Only Linux reports what is in use. Elsewhere this is all physical memory, or unlimited if that is unknown.
    """
    bounds = [sys.maxsize]
    with suppress(AttributeError, ValueError):
        bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        found = re.findall(r"MemAvailable:\s*(\d+)", (root / "proc/meminfo").read_text())
        bounds += [1024 * int(kilobytes) for kilobytes in found]
        bounds += _cgroup_free_bytes(root)
    return max(min(bounds), 0)
