"""Names, levels and numbers as users know them, in text that a terminal cannot take for commands."""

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

# What would make a level read as several, or as part of the rule around it.
_CONFUSING = re.compile(r"""[,{}]|^(['"]|not |\.\.\.|missing$|<rare levels>$)""")
_HALF_DAY = 43_200
_DECIMALS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def as_name(text: str) -> str:
    """The text itself, or a quoted form of it that shows what cannot be seen."""
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def as_label(value: Any) -> str:
    text = np.datetime_as_string(value, "auto") if isinstance(value, np.datetime64) else value
    return as_name(str(text))


def shorten(text: str, width: int | None) -> str:
    """Cut from the middle, since long names often differ only at their ends."""
    if width is None or len(text) <= width:
        return text
    tail = (width - 3) // 3
    return f"{text[: width - 3 - tail]}...{text[-tail:]}"


def number(value: float, digits: int) -> str:
    """With `digits` significant digits, or more where it takes more to reach the first decimal."""
    if 10 ** (digits - 1) <= abs(value) < 1e16 and digits < 17:
        return f"{value:.1f}".removesuffix(".0")
    return f"{value + 0.0:.{digits}g}"


def percent(share: float) -> str:
    """Never 0% or 100% unless exactly so."""
    if share in (0, 1):
        return f"{share:.0%}"
    if not 0.001 <= share <= 0.999:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def count(n: int, noun: str, plural: str | None = None) -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def listing(shown: Sequence[str], total: int) -> str:
    return ", ".join([*shown, f"... {total - len(shown):,} more"] if total > len(shown) else shown)


def _time(ticks: int, decimals: int, kind: str) -> str:
    """A date or a duration, of `ticks / 10**decimals` seconds."""
    seconds, rest = divmod(abs(ticks) if kind == DURATIONS else ticks, 10**decimals)
    fraction = f".{rest:0{decimals}}".rstrip("0") if rest else ""
    if kind == DURATIONS:
        days, seconds = divmod(seconds, 86400)
        clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"
        return "-" * (ticks < 0) + (
            f"{count(days, 'day')} {clock}".removesuffix(" 0:00:00") if days else clock
        )
    text = str(np.datetime64(seconds, "s")).replace("T", " ") + fraction
    return f"{text} UTC" if kind == ZONED_DATES else text.removesuffix(" 00:00:00")


class Columns:
    """The words for a model's columns. With a `width`, they are cut to it, and dates are rounded."""

    def __init__(self, schema: Schema, names: Sequence[Any] | None = None, width: int | None = None) -> None:
        if names is not None and (isinstance(names, str) or len(names) != schema.n_columns):
            raise ValueError(
                f"feature_names must have one name for each of the {schema.n_columns:,} columns."
            )
        self._encoders, self._width = schema.encoders, width
        self._names = schema.names if names is None else list(names)

    def name(self, column: int) -> str:
        return shorten(as_name(str(self._names[column])), self._width) if self._names else f"x{column}"

    def scale(self, column: int) -> Scale:
        encoder = self._encoders.get(column)
        return encoder if isinstance(encoder, Scale) else PLAIN

    def level(self, column: int, code: int) -> str:
        levels = self._encoders[column]
        assert isinstance(levels, Levels)
        if code == levels.other_code:
            return "<rare levels>"
        value = levels.values[code - 1]
        if pa.types.is_temporal(value.type):
            return _time(value.value, _DECIMALS[value.type.unit], levels.kind)
        text = str(value.as_py())
        return shorten(repr(text) if _CONFUSING.search(text) else as_name(text), self._width)

    def threshold(self, column: int, value: float, digits: int) -> tuple[str, bool]:
        """A threshold of encoded values in the column's own terms, and whether it was rounded up."""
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
        is_above = float(Fraction(ticks, 10**decimals) - scale.offset) > value
        if scale.kind == NUMBERS:
            return f"{Decimal(ticks).scaleb(-decimals):f}".removesuffix(".0"), is_above
        return _time(ticks, decimals, scale.kind), is_above

    def regressor(self, column: int) -> str:
        """What a leaf's coefficient multiplies."""
        scale, name = self.scale(column), self.name(column)
        name = name if scale.kind == NUMBERS else f"seconds({name})"
        return f"({name} {'-' if scale.offset > 0 else '+'} {abs(scale.offset)})" if scale.offset else name
