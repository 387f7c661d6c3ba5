"""What the text cells of a CSV column mean. In doubt, the error names the option that settles it."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuforest.data.columns import BYTES, DATES, DURATIONS, NOTHING, NUMBERS, TEXT, ZONED_DATES
from gpuforest.data.levels import Levels
from gpuforest.data.tables import ColumnEncoder
from gpuforest.io.errors import Message, Option, OptionError
from gpuforest.io.options import Files

Cells: TypeAlias = pa.ChunkedArray

# NA, null, #N/A and the like. Among numbers or dates they can only mean missing; NA is also Namibia.
USUAL_MISSING = tuple(csv.ConvertOptions().null_values)

# Numbers and dates in any local style, such as "$1,200", "(3.5)", "12 %", "31/12/24 9:30" and "5 Jan 2024".
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_LIKE = (
    rf"(?i)^(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
    r"([ T].*)?$"
    r"|^(-?\d+ days? \+?)?\d\d?:\d\d"
)
NUMBER_LIKE = r"^[-+−('\p{Sc}\pZ]*[.,]?\d[\d.,'\x{2019}\pZ]*([eE][-+]?\d+)?[-)%\p{Sc}\pZ]*$"
_PROBED_CELLS = 200


class Place(NamedTuple):
    """Where some cells come from, for messages."""

    first_row: int | None  # None for a folder's name
    file: str | None = None  # if the table has several

    def of(self, index: int) -> str:
        if self.first_row is None:
            return f"the path of {self.file}"
        return f"data row {self.first_row + index + 1:,}" + (f" of {self.file}" if self.file else "")


class Reader(NamedTuple):
    """One way to read cells. `parse` raises ArrowInvalid unless it suits them all."""

    kind: str
    parse: Callable[[Cells, Files], Cells]


class Reading(NamedTuple):
    reader: Reader
    cells: Cells  # as the reader got them
    values: Cells


def _parse_numbers(type_: pa.DataType, cells: Cells, options: Files) -> Cells:
    if options.thousands:
        separator = r"\pZ" if options.thousands.isspace() else re.escape(options.thousands)
        cells = pc.replace_substring_regex(cells, separator + r"(\d\d\d)", r"\1")
    if options.decimal_point != ".":
        # A full stop is then no part of a number.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), options.decimal_point, ".")
    return cells.cast(type_)


def _parse_standard(type_: pa.DataType, cells: Cells, options: Files) -> Cells:
    return cells.cast(type_)


def _parse_formatted_dates(cells: Cells, options: Files) -> Cells:
    if not options.date_format:
        raise pa.ArrowInvalid
    return pc.strptime(cells, options.date_format, "s")


def _parse_times(cells: Cells, options: Files) -> Cells:
    if not pc.all(pc.match_substring(cells, ":"), min_count=0).as_py():
        raise pa.ArrowInvalid
    # Arrow casts text to a time of day only as part of a date.
    moments = pc.utf8_replace_slice(cells, 0, 0, "1970-01-01 ").cast(pa.timestamp("ns"))
    return moments.cast(pa.int64()).cast(pa.duration("ns"))


# A column takes the first that suits all of its cells.
READERS = (
    *(Reader(NUMBERS, partial(_parse_numbers, type_)) for type_ in (pa.int64(), pa.uint64(), pa.float64())),
    Reader(NUMBERS, partial(_parse_standard, pa.bool_())),
    Reader(DATES, _parse_formatted_dates),
    *(Reader(DATES, partial(_parse_standard, pa.timestamp(unit))) for unit in ("us", "ns")),
    Reader(ZONED_DATES, _parse_formatted_dates),
    *(Reader(ZONED_DATES, partial(_parse_standard, pa.timestamp(unit, "UTC"))) for unit in ("us", "ns")),
    Reader(DURATIONS, _parse_times),
)


def readers_of(*kinds: str) -> list[Reader]:
    return [reader for reader in READERS if reader.kind in kinds]


def read_cells(cells: Cells, readers: Sequence[Reader], options: Files) -> Reading | None:
    """The cells as the first reader that suits them gives them."""
    # Most columns are clean, and need no trimming.
    reading = _first_reading(_blank(cells, options.missing), readers, options)
    if reading is None or (reading.values.type == pa.float64() and pc.any(reading.values.is_nan()).as_py()):
        return _first_reading(cleaned(cells, options), readers, options)
    return reading


def cleaned(cells: Cells, options: Files) -> Cells:
    """Trimmed, and without the words that mean missing among numbers or dates."""
    return _blank(_trim(cells, options), USUAL_MISSING)


def missing_word(cells: Cells, options: Files) -> str | None:
    """The first cell that spells one of the usual words for a missing value."""
    trimmed = _trim(cells, options)
    words = trimmed.filter(pc.is_in(trimmed, pa.array(USUAL_MISSING)))
    return words[0].as_py() if len(words) else None


def as_written(options: Files, cells: Cells, place: Place) -> Cells:
    return _blank(cells, options.missing)


def as_text(options: Files, cells: Cells, place: Place) -> Cells:
    """Text keeps its spaces, as it would in Parquet, so that a model serves both formats."""
    trimmed = _trim(cells, options)
    return cells if trimmed.null_count == cells.null_count else pc.if_else(trimmed.is_null(), None, cells)


def as_values(
    name: str, readers: Sequence[Reader], reason: str, options: Files, cells: Cells, place: Place
) -> Cells:
    if reading := read_cells(cells, readers, options):
        return reading.values
    value, fix = find_stray(cells, readers, options, place)
    raise OptionError(f"Column {name!r} holds {value}, but {reason}. ", *fix)


def as_learnt(name: str, encoder: ColumnEncoder, options: Files, cells: Cells, place: Place) -> Cells:
    """A column for prediction, typed as the model learnt it."""
    if encoder.kind == NOTHING:
        return cells
    if isinstance(encoder, Levels) and encoder.kind in (TEXT, BYTES):
        return _match_levels(cells, encoder.values.cast(pa.string()), options).cast(encoder.values.type)
    reason = f"the model was trained on {encoder.kind} there"
    return as_values(name, readers_of(encoder.kind), reason, options, cells, place)


def find_stray(cells: Cells, readers: Sequence[Reader], options: Files, place: Place) -> tuple[str, Message]:
    """The first cell that keeps these readers from suiting, with its place, and what to do about it."""
    cells = cleaned(cells, options)
    good, bad = 0, len(cells)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if _first_reading(cells[:middle], readers, options) else (good, middle)
    cell, is_number = cells[good : good + 1], readers[0].kind == NUMBERS
    value = cell[0].as_py()
    pattern = NUMBER_LIKE if is_number else f"{NUMBER_LIKE}|{DATE_LIKE}"
    if not pc.match_substring_regex(cell, pattern)[0].as_py():
        fix: Message = "If that marks a missing value, pass ", Option("missing", [value]), "."
    elif is_number:
        separators = Option("decimal_point"), " and ", Option("thousands")
        fix = "Set ", *separators, " as the file uses them, and remove any other symbols."
    else:
        example = Option("date_format", "%d/%m/%Y")
        fix = "Write its dates in one ISO 8601 form, or give their layout, as in ", example, "."
    return f"{value!r} in {place.of(good)}", fix


def _first_reading(cells: Cells, readers: Sequence[Reader], options: Files) -> Reading | None:
    for reader in readers:
        try:
            if len(cells) > _PROBED_CELLS:
                # Arrow goes on to the end of a chunk after a failure, slowly.
                reader.parse(cells[:_PROBED_CELLS], options)
            return Reading(reader, cells, reader.parse(cells, options))
        except pa.ArrowInvalid:
            continue
    return None


def _match_levels(cells: Cells, levels: pa.Array, options: Files) -> Cells:
    """A cell is the level that it spells, even "NA"; or else one that looks the same.

    That one differs only in outer spaces, or in how accents are encoded.
    """
    cells = _blank(cells, options.missing)
    places = pc.index_in(cells, levels)
    if places.null_count == cells.null_count:
        return cells
    trimmed = _trim(pc.if_else(places.is_null(), cells, None), options)
    alike = (pc.utf8_normalize(text, "NFD") for text in (trimmed, pc.utf8_trim_whitespace(levels)))
    places = pc.coalesce(places, pc.index_in(*alike))
    return pc.coalesce(levels.take(places), _blank(trimmed, USUAL_MISSING))


def _trim(cells: Cells, options: Files) -> Cells:
    return _blank(pc.utf8_trim_whitespace(_blank(cells, options.missing)), ["", *options.missing])


def _blank(cells: Cells, words: Sequence[str]) -> Cells:
    if not words:
        return cells
    is_listed = pc.is_in(cells, pa.array(words, cells.type))
    return pc.if_else(is_listed, None, cells) if pc.any(is_listed).as_py() else cells
