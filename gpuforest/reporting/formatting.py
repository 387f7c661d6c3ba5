"""Formats names, levels, numbers and dates for display, with no terminal control characters."""

import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest.data.columns import DURATIONS, NUMBERS, ZONED_DATES
from gpuforest.data.levels import Levels
from gpuforest.data.scales import PLAIN, Scale
from gpuforest.data.schema import Schema

# Matches levels that need quotes, since they could be misread as several levels or as part of a rule.
_AMBIGUOUS = re.compile(r"""[,{}]|^(['"]|not |\.\.\.|missing$|<rare levels>$)""")
_HALF_DAY = 43_200
_DECIMALS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def as_name(text: str) -> str:
    """Return `text`, quoted as in Python if it is empty or has unprintable characters or outer spaces."""
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def as_label(value: Any) -> str:
    """Format a class label or an output's name."""
    text = np.datetime_as_string(value, "auto") if isinstance(value, np.datetime64) else value
    return as_name(str(text))


def shorten(text: str, width: int | None) -> str:
    """Shorten `text` to `width` by cutting its middle, since long names often differ only at the end."""
    if width is None or len(text) <= width:
        return text
    tail = (width - 3) // 3
    return f"{text[: width - 3 - tail]}...{text[-tail:]}"


def number(value: float, digits: int) -> str:
    """Format `value` with `digits` significant digits, but always at least to the first decimal."""
    if 10 ** (digits - 1) <= abs(value) < 1e16 and digits < 17:
        return f"{value:.1f}".removesuffix(".0")
    return f"{value + 0.0:.{digits}g}"


def percent(share: float) -> str:
    """Format a share as a percentage, which reads 0% or 100% only if that is exact."""
    if share in (0, 1):
        return f"{share:.0%}"
    if not 0.001 <= share <= 0.999:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def count(n: int, noun: str, plural: str | None = None) -> str:
    """Format a count with its noun, as in "1 leaf" or "1,200 leaves"."""
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def listing(shown: Sequence[str], total: int) -> str:
    """Join the items `shown` with commas, and say how many of the `total` were left out."""
    return ", ".join([*shown, f"... {total - len(shown):,} more"] if total > len(shown) else shown)


def _format_time(ticks: int, decimals: int, kind: str) -> str:
    """Format a date or a duration of `ticks / 10**decimals` seconds."""
    seconds, rest = divmod(abs(ticks) if kind == DURATIONS else ticks, 10**decimals)
    fraction = f".{rest:0{decimals}}".rstrip("0") if rest else ""
    if kind == DURATIONS:
        days, seconds = divmod(seconds, 86400)
        clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"
        text = f"{count(days, 'day')} {clock}".removesuffix(" 0:00:00") if days else clock
        return "-" * (ticks < 0) + text
    text = str(np.datetime64(seconds, "s")).replace("T", " ") + fraction
    return f"{text} UTC" if kind == ZONED_DATES else text.removesuffix(" 00:00:00")


class ColumnFormatter:
    """Formats a model's column names, levels and thresholds as they were in the user's table.

    With a `width`, names and levels are shortened to it, and dates near noon or midnight are rounded to that.
    """

    def __init__(self, schema: Schema, names: Sequence[Any] | None = None, width: int | None = None) -> None:
        n_columns = schema.n_columns
        if names is not None and (isinstance(names, str) or len(names) != n_columns):
            raise ValueError(f"feature_names must have one name for each of the {n_columns:,} columns.")
        self._encoders, self._width = schema.encoders, width
        self._names = schema.names if names is None else list(names)

    def name(self, column: int) -> str:
        return shorten(as_name(str(self._names[column])), self._width) if self._names else f"x{column}"

    def scale(self, column: int) -> Scale:
        """Return how the column's values, such as dates, were converted to numbers."""
        encoder = self._encoders.get(column)
        return encoder if isinstance(encoder, Scale) else PLAIN

    def level(self, column: int, code: int) -> str:
        """Format the level with this code. Codes start at 1, since 0 is missing."""
        levels = self._encoders[column]
        assert isinstance(levels, Levels)
        if code == levels.other_code:
            return "<rare levels>"
        value = levels.values[code - 1]
        if pa.types.is_temporal(value.type):
            return _format_time(value.value, _DECIMALS[value.type.unit], levels.kind)
        text = str(value.as_py())
        return shorten(repr(text) if _AMBIGUOUS.search(text) else as_name(text), self._width)

    def threshold(self, column: int, value: float, digits: int) -> tuple[str, bool]:
        """Return an encoded threshold as text in the column's own units, and whether that rounded it up."""
        scale = self.scale(column)
        if scale == PLAIN or np.isinf(value):
            text = number(value, digits)
            return text, float(text) > value
        exact = Fraction(value) + scale.offset
        half_days = round(exact / _HALF_DAY) * _HALF_DAY
        if self._width and scale.kind != NUMBERS and float(np.float32(half_days - scale.offset)) == value:
            # Between whole days, a threshold is the float32 nearest to a noon or a midnight.
            exact = Fraction(half_days)
        # Without an offset, float64 holds today's dates to about a microsecond.
        decimals = 1 if scale.kind == NUMBERS else 9 if scale.offset else 6
        ticks = round(exact * 10**decimals)
        is_rounded_up = float(Fraction(ticks, 10**decimals) - scale.offset) > value
        if scale.kind == NUMBERS:
            return f"{Decimal(ticks).scaleb(-decimals):f}".removesuffix(".0"), is_rounded_up
        return _format_time(ticks, decimals, scale.kind), is_rounded_up

    def regressor(self, column: int) -> str:
        """Format the term that a leaf model's coefficient multiplies, with any unit and offset."""
        scale, name = self.scale(column), self.name(column)
        name = name if scale.kind == NUMBERS else f"seconds({name})"
        return f"({name} {'-' if scale.offset > 0 else '+'} {abs(scale.offset)})" if scale.offset else name
