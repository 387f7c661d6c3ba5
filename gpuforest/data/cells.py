"""What the text cells of a CSV column mean. In doubt, the error names the option that settles it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuforest.data.columns import BYTES, DATES, DURATIONS, NOTHING, NUMBERS, TEXT, ZONED_DATES
from gpuforest.data.levels import Levels
from gpuforest.data.tables import Coder

Cells: TypeAlias = pa.ChunkedArray

# NA, null, #N/A and the like. Among numbers or dates they can only mean missing; NA is also Namibia.
USUAL_MISSING = tuple(csv.ConvertOptions().null_values)

# Numbers and dates in any local style, such as "$1,200", "(3.5)", "12 %", "31/12/24 9:30" and "5 Jan 2024".
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_LIKE = (
    rf"(?i)^(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
    r"([ T].*)?$"
    r"|^(-?\d+ days? \+?)?\d\d?:\d\d"
)
_NUMBER_LIKE = r"^[-+−('\p{Sc}\pZ]*[.,]?\d[\d.,'\x{2019}\pZ]*([eE][-+]?\d+)?[-)%\p{Sc}\pZ]*$"
_PROBED_CELLS = 200


@dataclass(frozen=True)
class CsvOptions:
    delimiter: str | None = None  # a tab for .tsv files, else a comma
    encoding: str = "utf-8"
    skip_rows: int = 0
    decimal_point: str = "."
    thousands: str | None = None
    date_format: str | None = None
    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    numeric: Sequence[str] = ()


def infer_column(cells: Cells, name: str, options: CsvOptions, is_categorical: bool = False) -> Cells:
    """A training column, typed by what all of its cells look like."""
    if name in options.text:
        return cells
    if name in options.numeric:
        return _parse_or_refuse(cells, name, NUMBERS, options, "--numeric lists it")
    # Most numeric columns are clean, and need no trimming.
    text = values = cells
    typed = _parse_numbers(cells, options)
    if typed is None:
        trimmed = _trim(cells, options.missing)
        # Text keeps its spaces, as it would in Parquet, so that a model serves both formats.
        text = pc.if_else(trimmed.is_null(), None, cells)
        values = _blank(trimmed, USUAL_MISSING)
        typed = _first_parsed(values, options, [parse for parsers in _PARSERS.values() for parse in parsers])
    if typed is None:
        if not is_categorical:
            _refuse_near_misses(values, name, options)
        return text
    is_number = pa.types.is_integer(typed.type) or pa.types.is_floating(typed.type)
    return text if is_number and _holds_codes(values, typed, is_categorical) else typed


def parse_column(cells: Cells, name: str, options: CsvOptions, coder: Coder) -> Cells:
    """A column for prediction, typed as the model learnt it."""
    if coder.kind == NOTHING:
        return cells
    if isinstance(coder, Levels) and coder.kind in (TEXT, BYTES):
        return _match_levels(cells, coder.values.cast(pa.string()), options).cast(coder.values.type)
    return _parse_or_refuse(cells, name, coder.kind, options, f"the model was trained on {coder.kind} there")


def _match_levels(cells: Cells, levels: pa.Array, options: CsvOptions) -> Cells:
    """A cell is the level that it spells, even "NA"; or else one that differs only in outer spaces."""
    trimmed = _trim(cells, options.missing)
    places = pc.coalesce(pc.index_in(cells, levels), pc.index_in(trimmed, pc.utf8_trim_whitespace(levels)))
    return pc.coalesce(levels.take(places), _blank(trimmed, USUAL_MISSING))


def _trim(cells: Cells, missing: Sequence[str]) -> Cells:
    return _blank(pc.utf8_trim_whitespace(cells), ["", *missing])


def _blank(cells: Cells, words: Sequence[str]) -> Cells:
    is_listed = pc.is_in(cells, pa.array(words, cells.type))
    return pc.if_else(is_listed, None, cells) if pc.any(is_listed).as_py() else cells


def _cast(cells: Cells, *types: pa.DataType) -> Cells | None:
    for type_ in types:
        try:
            cells[:_PROBED_CELLS].cast(type_)  # Arrow goes on to the end of a chunk after a failure, slowly
            return cells.cast(type_)
        except pa.ArrowInvalid:
            continue
    return None


def _parse_numbers(cells: Cells, options: CsvOptions) -> Cells | None:
    if options.thousands:
        separator = r"\pZ" if options.thousands.isspace() else re.escape(options.thousands)
        cells = pc.replace_substring_regex(cells, separator + r"(\d\d\d)", r"\1")
    if options.decimal_point != ".":
        # A full stop is then no part of a number.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), options.decimal_point, ".")
    return _cast(cells, pa.int64(), pa.uint64(), pa.float64())


def _parse_flags(cells: Cells, options: CsvOptions) -> Cells | None:
    return _cast(cells, pa.bool_())


def _parse_dates(cells: Cells, options: CsvOptions) -> Cells | None:
    return _cast(cells, pa.timestamp("us"), pa.timestamp("ns"))


def _parse_zoned_dates(cells: Cells, options: CsvOptions) -> Cells | None:
    return _cast(cells, pa.timestamp("us", "UTC"), pa.timestamp("ns", "UTC"))


def _parse_formatted_dates(cells: Cells, options: CsvOptions) -> Cells | None:
    if not options.date_format:
        return None
    dates = pc.strptime(cells, options.date_format, "s", error_is_null=True)
    return dates if dates.null_count == cells.null_count else None


def _parse_times(cells: Cells, options: CsvOptions) -> Cells | None:
    if not pc.all(pc.match_substring(cells, ":"), min_count=0).as_py():
        return None
    # Arrow casts text to a time of day only as part of a date.
    moments = _cast(pc.utf8_replace_slice(cells, 0, 0, "1970-01-01 "), pa.timestamp("ns"))
    return None if moments is None else moments.cast(pa.int64()).cast(pa.duration("ns"))


Parser = Callable[[Cells, CsvOptions], Cells | None]

_PARSERS: dict[str, list[Parser]] = {
    NUMBERS: [_parse_numbers, _parse_flags],
    DATES: [_parse_formatted_dates, _parse_dates],
    ZONED_DATES: [_parse_formatted_dates, _parse_zoned_dates],
    DURATIONS: [_parse_times],
}


def _first_parsed(cells: Cells, options: CsvOptions, parsers: Sequence[Parser]) -> Cells | None:
    return next((typed for parse in parsers if (typed := parse(cells, options)) is not None), None)


def _holds_codes(cells: Cells, numbers: Cells, is_categorical: bool) -> bool:
    """Whether digits are names: 007 is no number, and as categories 1.1 and 1.10 differ."""
    if is_categorical and pc.count_distinct(numbers).as_py() < pc.count_distinct(cells).as_py():
        return True
    zero_led = cells.filter(pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1)))
    return pc.any(pc.match_substring_regex(zero_led, r"^0(\d+|[xX]\w+)$"), min_count=0).as_py()


def _parse_or_refuse(cells: Cells, name: str, kind: str, options: CsvOptions, reason: str) -> Cells:
    typed = _first_parsed(cells, options, _PARSERS[kind])
    if typed is None:
        cells = _blank(_trim(cells, options.missing), USUAL_MISSING)
        typed = _first_parsed(cells, options, _PARSERS[kind])
    if typed is None:
        value, fix = _find_stray(cells, kind, options)
        raise ValueError(f"Column {name!r} holds {value}, but {reason}. {fix}.")
    return typed


def _refuse_near_misses(cells: Cells, name: str, options: CsvOptions) -> None:
    """Stop if a column of text is mostly dates or numbers, by cells or by distinct values."""
    values, counts = cells.drop_null().value_counts().flatten()
    for kind, pattern in ((DATES, _DATE_LIKE), (NUMBERS, _NUMBER_LIKE)):
        alike = counts.filter(pc.match_substring_regex(values, pattern)).to_numpy()
        if 2 * len(alike) > len(values) or 2 * alike.sum() > counts.to_numpy().sum():
            value, fix = _find_stray(cells, kind, options)
            raise ValueError(
                f"Column {name!r} looks like {kind}, but holds {value}. {fix}. "
                f"If the column holds categories, pass --text {name!r}."
            )


def _find_stray(cells: Cells, kind: str, options: CsvOptions) -> tuple[str, str]:
    """The first cell that keeps a column from being of this kind, with its row, and what to do about it."""
    parsers = _PARSERS[kind] + (_PARSERS[ZONED_DATES] + _PARSERS[DURATIONS] if kind == DATES else [])
    if _first_parsed(cells, options, parsers) is not None:
        parsers = _PARSERS[kind]
    good, bad = 0, len(cells)
    while bad - good > 1:
        middle = (good + bad) // 2
        is_good = _first_parsed(cells[:middle], options, parsers) is not None
        good, bad = (middle, bad) if is_good else (good, middle)
    cell = cells[good : good + 1]
    value = cell[0].as_py()
    if kind != NUMBERS and pc.match_substring_regex(cell, _DATE_LIKE)[0].as_py():
        fix = "Write its dates in one ISO 8601 form, or give their layout, as in --date-format '%d/%m/%Y'"
    elif pc.match_substring_regex(cell, _NUMBER_LIKE)[0].as_py() and kind == NUMBERS:
        fix = "Set --decimal-point and --thousands as the file uses them, and remove any other symbols"
    else:
        fix = f"If that marks a missing value, pass --missing={value!r}"
    return f"{value!r} in data row {good + 1:,}", fix
