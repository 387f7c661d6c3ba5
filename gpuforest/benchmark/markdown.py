"""Formats tables that read well both in a terminal and as Markdown."""

from collections.abc import Mapping, Sequence
from typing import Any


def figure(value: Any) -> str:
    """Format a cell. A float gets three significant digits, or all its whole digits if it has more."""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else str(value)


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format `rows` as a table with a column for each key that any of them has."""
    headings = list(dict.fromkeys(key for row in rows for key in row))
    lines = [headings, *([figure(row.get(key)) for key in headings] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def side_by_side(columns: Mapping[str, Mapping[str, Any]]) -> str:
    """Format named results as a table with a column for each, and a row for each of their keys."""
    names = dict.fromkeys(name for row in columns.values() for name in row if row[name] is not None)
    rows = [{"": name} | {key: row.get(name) for key, row in columns.items()} for name in names]
    return markdown_table(rows)
