"""Column names as people spell them in files."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_NAMES_SHOWN = 8


def match_names(wanted: Sequence[str], present: Sequence[str]) -> dict[str, str]:
    """The present name for each wanted one that has any.

    That is the same name, or else the only one that differs just in letter case, spaces and underscores.
    """
    exact = set(wanted) & set(present)
    left_over = {name: _folded(name) for name in wanted if name not in exact}
    matches = {name: name for name in exact}
    if left_over:
        spare = [(_folded(name), name) for name in present if name not in exact]
        uses, spelling = Counter([*left_over.values(), *(key for key, _ in spare)]), dict(spare)
        matches |= {
            name: spelling[key] for name, key in left_over.items() if key in spelling and uses[key] == 2
        }
    return matches


def listing(names: Sequence[object]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFD", name.strip())).casefold()
