"""How much more memory this process can take before it swaps or is killed."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# By a cgroup's controllers (none in version 2): its tree's folder, the files of its limit and of its use,
# and the prefix of its statistics.
_CGROUPS = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _cgroup_rooms(root: Path) -> Iterator[int]:
    """Under the limit of each group that holds the process. Cached files give way, so they do not count."""
    for membership in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = membership.split(":", 2)
        for controller in _CGROUPS.keys() & controllers.split(","):
            tree, limit, use, prefix = _CGROUPS[controller]
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents):
                folder = root / "sys/fs/cgroup" / tree / group
                # A container sees only its own group, as the root; and a limit may be "max".
                with suppress(OSError, ValueError):
                    room = int((folder / limit).read_text()) - int((folder / use).read_text())
                    statistics = (folder / "memory.stat").read_text()
                    yield room + sum(
                        map(int, re.findall(rf"(?m)^{prefix}(?:in)?active_file (\d+)", statistics))
                    )


def available_bytes(root: Path = Path("/")) -> int:
    """Only Linux says what is in use. Elsewhere this is all the memory, if the system tells."""
    rooms = [sys.maxsize]
    with suppress(AttributeError, ValueError):
        rooms.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        found = re.findall(r"MemAvailable:\s*(\d+)", (root / "proc/meminfo").read_text())
        rooms += [1024 * int(kilobytes) for kilobytes in found]
        rooms += _cgroup_rooms(root)
    return max(min(rooms), 0)
