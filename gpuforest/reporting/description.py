"""A model's description, and its layout as text."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent, wrap
from typing import Any

from gpuforest._core.checks import check_count
from gpuforest.estimators.access import state_of
from gpuforest.io.atomic import atomic_write
from gpuforest.io.urls import Location
from gpuforest.reporting import html
from gpuforest.reporting.sections import Section, sections_of

_BAR_LENGTH, _FACT_WIDTH = 20, 90


class Description:
    """Prints as text, shows as tables in a notebook, and saves as a page that needs no other file."""

    def __init__(self, title: str, sections: list[Section]) -> None:
        self._title, self._sections = title, sections

    def __repr__(self) -> str:
        parts = (
            f"{section.title}\n" + indent("\n".join(_lines(section)), "  ") for section in self._sections
        )
        return "\n\n".join([self._title, *parts])

    def _repr_html_(self) -> str:
        return html.fragment(self._title, self._sections)

    def to_html(self) -> str:
        """A whole page, with no script, and nothing to fetch."""
        return html.document(self._title, self._sections)

    def save(self, path: Location) -> None:
        """Write the page; or the text, if the name ends in .txt. A failure leaves any old file whole."""
        with atomic_write(path) as temporary:
            is_text = Path(temporary).suffix.lower() == ".txt"
            temporary.write_text(f"{self}\n" if is_text else self.to_html(), encoding="utf-8")


def describe(
    model: Any, *, importance: Any = None, curve: Any = None, max_columns: int | None = 30
) -> Description:
    """What `model.describe` returns."""
    check_count("max_columns", max_columns, 1, optional=True)
    return Description(
        type(model).__name__, sections_of(model, state_of(model), importance, curve, max_columns)
    )


def _width(text: str) -> int:
    """In a terminal's cells."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _lines(section: Section) -> Iterator[str]:
    rows, alignment = [list(row) for row in (section.header, *section.rows) if row], list(section.alignment)
    if not section.header:
        rows = [
            [label * (not at), line]
            for label, fact in rows
            for at, line in enumerate(wrap(fact, _FACT_WIDTH))
        ]
    if section.bars:
        alignment.insert(2, "<")
        for row, bar in zip(rows, [0.0, *section.bars], strict=True):
            row.insert(2, "#" * round(bar * _BAR_LENGTH))
    widths = [max(map(_width, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = (
            cell + gap if side == "<" else gap + cell
            for cell, gap, side in zip(row, gaps, alignment, strict=True)
        )
        yield "  ".join(cells).rstrip()
    yield from filter(None, (section.listing, section.note))
