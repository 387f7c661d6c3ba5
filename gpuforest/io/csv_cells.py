"""Parsing the text cells of a CSV column. Where that fails, the error names the option that may help."""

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

Cells: TypeAlias = pa.ChunkedArray  # of strings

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


class CellOrigin(NamedTuple):
    """Where a batch of cells comes from, for messages."""

    first_row: int | None  # None if the cell is the value in a KEY=VALUE folder's name
    file: str | None = None  # if the table has several

    def describe(self, index: int) -> str:
        """Return the position of the batch's cell `index` in words, such as "data row 12 of a.csv"."""
        if self.first_row is None:
            return f"the path of {self.file}"
        return f"data row {self.first_row + index + 1:,}" + (f" of {self.file}" if self.file else "")


class CellParser(NamedTuple):
    """One way to parse cells. `parse` raises ArrowInvalid unless it can parse them all."""

    kind: str
    parse: Callable[[Cells, Files], Cells]


class ParsedCells(NamedTuple):
    """A batch of cells, the first parser that accepted them all, and the values that it gave."""

    parser: CellParser
    cells: Cells  # as the parser was given them, with null for missing
    values: Cells


def _parse_numbers(type_: pa.DataType, cells: Cells, options: Files) -> Cells:
    if options.thousands:
        separator = r"\pZ" if options.thousands.isspace() else re.escape(options.thousands)
        cells = pc.replace_substring_regex(cells, separator + r"(\d\d\d)", r"\1")
    if options.decimal_point != ".":
        # A full stop must then fail to parse.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), options.decimal_point, ".")
    return cells.cast(type_)


def _parse_standard(type_: pa.DataType, cells: Cells, options: Files) -> Cells:
    return cells.cast(type_)


def _parse_formatted_dates(cells: Cells, options: Files) -> Cells:
    if not options.date_format:
        raise pa.ArrowInvalid
    return pc.strptime(cells, options.date_format, "s")


def _parse_times(cells: Cells, options: Files) -> Cells:
    """Parse times of day, as durations since midnight."""
    if not pc.all(pc.match_substring(cells, ":"), min_count=0).as_py():
        raise pa.ArrowInvalid
    # Arrow casts text to a time of day only as part of a date.
    timestamps = pc.utf8_replace_slice(cells, 0, 0, "1970-01-01 ").cast(pa.timestamp("ns"))
    return timestamps.cast(pa.int64()).cast(pa.duration("ns"))


_NUMBER_TYPES = pa.int64(), pa.uint64(), pa.float64()
# In order of preference: a column takes the first that accepts all of its cells.
PARSERS = (
    *(CellParser(NUMBERS, partial(_parse_numbers, type_)) for type_ in _NUMBER_TYPES),
    CellParser(NUMBERS, partial(_parse_standard, pa.bool_())),
    CellParser(DATES, _parse_formatted_dates),
    *(CellParser(DATES, partial(_parse_standard, pa.timestamp(unit))) for unit in ("us", "ns")),
    CellParser(ZONED_DATES, _parse_formatted_dates),
    *(CellParser(ZONED_DATES, partial(_parse_standard, pa.timestamp(unit, "UTC"))) for unit in ("us", "ns")),
    CellParser(DURATIONS, _parse_times),
)


def parsers_for(*kinds: str) -> list[CellParser]:
    """Return the parsers that give these kinds of value, in order of preference."""
    return [parser for parser in PARSERS if parser.kind in kinds]


def parse_cells(cells: Cells, parsers: Sequence[CellParser], options: Files) -> ParsedCells | None:
    """Parse the cells with the first parser that accepts them all. Return None if there is none."""
    # Most columns are clean, and need no trimming.
    parsed = _try_parsers(_nullify(cells, options.missing), parsers, options)
    if parsed is None or (parsed.values.type == pa.float64() and pc.any(parsed.values.is_nan()).as_py()):
        return _try_parsers(cleaned(cells, options), parsers, options)
    return parsed


def cleaned(cells: Cells, options: Files) -> Cells:
    """Return the cells trimmed, with null for each word that means missing among numbers or dates."""
    return _nullify(_trim(cells, options), USUAL_MISSING)


def missing_word(cells: Cells, options: Files) -> str | None:
    """Return the first cell that is one of the usual words for a missing value, or None."""
    trimmed = _trim(cells, options)
    words = trimmed.filter(pc.is_in(trimmed, pa.array(USUAL_MISSING)))
    return words[0].as_py() if len(words) else None


def as_raw_text(options: Files, cells: Cells, origin: CellOrigin) -> Cells:
    """Convert a column listed under `text`: only the words listed under `missing` change, to null."""
    return _nullify(cells, options.missing)


def as_text(options: Files, cells: Cells, origin: CellOrigin) -> Cells:
    """Convert a column that was inferred to be text: cells that are blank or mean missing become null.

    Other cells keep their spaces, as they would in Parquet, so that one model serves both formats.
    """
    trimmed = _trim(cells, options)
    return cells if trimmed.null_count == cells.null_count else pc.if_else(trimmed.is_null(), None, cells)


def as_values(
    name: str, parsers: Sequence[CellParser], reason: str, options: Files, cells: Cells, origin: CellOrigin
) -> Cells:
    """Convert a column with one of these parsers. `reason` tells, in the error, why it must parse."""
    if parsed := parse_cells(cells, parsers, options):
        return parsed.values
    value, fix = find_bad_cell(cells, parsers, options, origin)
    raise OptionError(f"Column {name!r} holds {value}, but {reason}. ", *fix)


def as_trained(name: str, encoder: ColumnEncoder, options: Files, cells: Cells, origin: CellOrigin) -> Cells:
    """Convert a column for prediction, to the kind of value that the model was trained on."""
    if encoder.kind == NOTHING:
        return cells
    if isinstance(encoder, Levels) and encoder.kind in (TEXT, BYTES):
        return _match_levels(cells, encoder.values.cast(pa.string()), options).cast(encoder.values.type)
    reason = f"the model was trained on {encoder.kind} there"
    return as_values(name, parsers_for(encoder.kind), reason, options, cells, origin)


def find_bad_cell(
    cells: Cells, parsers: Sequence[CellParser], options: Files, origin: CellOrigin
) -> tuple[str, Message]:
    """Return the first cell that these parsers reject, described with its position, and advice on it."""
    cells = cleaned(cells, options)
    # Bisect for the longest prefix that parses.
    good, bad = 0, len(cells)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if _try_parsers(cells[:middle], parsers, options) else (good, middle)
    cell, is_number = cells[good : good + 1], parsers[0].kind == NUMBERS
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
    return f"{value!r} in {origin.describe(good)}", fix


def _try_parsers(cells: Cells, parsers: Sequence[CellParser], options: Files) -> ParsedCells | None:
    for parser in parsers:
        try:
            if len(cells) > _PROBED_CELLS:
                # Try a few cells first: after a failure, Arrow goes on slowly to the end of the chunk.
                parser.parse(cells[:_PROBED_CELLS], options)
            return ParsedCells(parser, cells, parser.parse(cells, options))
        except pa.ArrowInvalid:
            continue
    return None


def _match_levels(cells: Cells, levels: pa.Array, options: Files) -> Cells:
    """Replace each cell by the level that it spells, even "NA", or else by one that looks the same.

    Such a level differs only in outer spaces, or in how its accents are encoded.
    """
    cells = _nullify(cells, options.missing)
    indices = pc.index_in(cells, levels)
    if indices.null_count == cells.null_count:
        return cells
    trimmed = _trim(pc.if_else(indices.is_null(), cells, None), options)
    normalized = (pc.utf8_normalize(text, "NFD") for text in (trimmed, pc.utf8_trim_whitespace(levels)))
    indices = pc.coalesce(indices, pc.index_in(*normalized))
    return pc.coalesce(levels.take(indices), _nullify(trimmed, USUAL_MISSING))


def _trim(cells: Cells, options: Files) -> Cells:
    """Return the cells without outer spaces, and null where they are empty or listed under `missing`."""
    return _nullify(pc.utf8_trim_whitespace(_nullify(cells, options.missing)), ["", *options.missing])


def _nullify(cells: Cells, words: Sequence[str]) -> Cells:
    """Return the cells, with null in place of each of these words."""
    if not words:
        return cells
    is_listed = pc.is_in(cells, pa.array(words, cells.type))
    return pc.if_else(is_listed, None, cells) if pc.any(is_listed).as_py() else cells
