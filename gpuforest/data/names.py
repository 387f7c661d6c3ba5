"""Matching column names that are spelled slightly differently, and listing names in messages."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_NAMES_SHOWN = 8


def match_names(wanted: Sequence[str], present: Sequence[str]) -> dict[str, str]:
    """Return {wanted name: present name}, leaving out wanted names that match nothing.

    A name matches itself, or else the only name that differs just in letter case, spaces and underscores.
    """
    exact = set(wanted) & set(present)
    unmatched = {name: _normalized(name) for name in wanted if name not in exact}
    matches = {name: name for name in exact}
    if unmatched:
        candidates = [(_normalized(name), name) for name in present if name not in exact]
        uses, spelling = Counter([*unmatched.values(), *(key for key, _ in candidates)]), dict(candidates)
        for name, key in unmatched.items():
            if key in spelling and uses[key] == 2:  # once wanted and once present, so not ambiguous
                matches[name] = spelling[key]
    return matches


def format_names(names: Sequence[object]) -> str:
    """Return the first few names, quoted and separated by commas, and how many more there are."""
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


def _normalized(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFD", name.strip())).casefold()
