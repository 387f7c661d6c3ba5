"""Inferring the type of a CSV column from all of its cells, a batch at a time."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.columns import DATES, DURATIONS, NUMBERS, ZONED_DATES
from gpuforest.data.scales import FLOAT64_MAX_EXACT, max_abs
from gpuforest.io import csv_cells
from gpuforest.io.csv_cells import CellOrigin, CellParser, Cells, ParsedCells, parse_cells, parsers_for
from gpuforest.io.errors import Message, Option, OptionError
from gpuforest.io.options import Files

# Converts one batch of a column to the type of the whole column.
Converter = Callable[[pa.ChunkedArray, CellOrigin], pa.ChunkedArray]
# Reads the column's cells again, a batch at a time.
Reread = Callable[[], Iterator[tuple[Cells, CellOrigin]]]

_PATTERNS = {DATES: csv_cells.DATE_LIKE, NUMBERS: csv_cells.NUMBER_LIKE}
# Distinct values are counted only up to this, which is far more than a few stray words would give.
_MAX_DISTINCT = 256


class _CellCounts:
    """A count of cells, and up to `_MAX_DISTINCT` of their distinct values."""

    def __init__(self) -> None:
        self.n_cells = 0
        self.distinct = pa.array([], pa.string())

    @property
    def is_full(self) -> bool:
        return len(self.distinct) == _MAX_DISTINCT

    def add(self, n_cells: int, distinct: pa.Array) -> None:
        self.n_cells += n_cells
        if n_cells and not self.is_full:
            joined = pa.concat_arrays([self.distinct, distinct[:_MAX_DISTINCT]]).unique()
            self.distinct = joined[:_MAX_DISTINCT]


class TypeInference:
    """Infers one column's type: `add` every batch of its cells, then ask for its `converter`."""

    def __init__(self, name: str, options: Files) -> None:
        self._name, self._options = name, options
        # The parsers that accept every cell so far. If none is left, the column is text.
        self._parsers = parsers_for(NUMBERS) if name in options.numeric else list(csv_cells.PARSERS)
        self._type = pa.null()  # the type that the first of them gives
        self._max_abs = 0  # the largest absolute value of any integer
        self._has_ids = False  # numbers with leading zeros
        self._missing_word: str | None = None
        # For dates and for numbers: counts of the cells that do not look like them, and of those that do.
        self._counters = {kind: (_CellCounts(), _CellCounts()) for kind in _PATTERNS}

    def add(self, cells: Cells) -> None:
        """Take in a batch of cells, and rule out the parsers that reject it."""
        parsed = parse_cells(cells, self._parsers, self._options) if self._parsers else None
        present = csv_cells.cleaned(cells, self._options) if parsed is None else parsed.cells
        if self._missing_word is None and present.null_count > cells.null_count:
            self._missing_word = csv_cells.missing_word(cells, self._options)
        if parsed is None:
            self._parsers = []
            self._count_text(present)
        elif parsed.values.null_count < len(cells):
            self._parsers = _remaining_parsers(self._parsers, parsed, self._options)
            self._type = parsed.values.type
            if pa.types.is_integer(self._type):
                self._max_abs = max(self._max_abs, max_abs(parsed.values))
            if self._is_number and self._name not in self._options.numeric:
                self._has_ids = self._has_ids or _has_leading_zeros(parsed.cells)
            self._count_values(parsed)

    @property
    def is_plain(self) -> bool:
        """True if the column is known to hold numbers that need no encoder."""
        is_exact = self._type == pa.float64() or self._max_abs <= FLOAT64_MAX_EXACT
        return bool(self._parsers) and self._is_number and is_exact and not self._has_ids

    def converter(self, is_categorical: bool, reread: Reread) -> Converter:
        """Return the converter to the inferred type. Raise if the column is nearly numbers or dates.

        Numbers are read as text if any has leading zeros, or if they are categories that parsing would merge.
        """
        name, options = self._name, self._options
        if name in options.numeric and not self._parsers:
            value, fix = self._find_bad_cell(parsers_for(NUMBERS), reread)
            raise OptionError(f"Column {name!r} holds {value}, but ", Option("numeric"), " lists it. ", *fix)
        if not self._parsers:
            if not is_categorical:
                self._check_really_text(reread)
        elif not (self._is_number and (self._has_ids or (is_categorical and self._merges_levels(reread)))):
            reason = "its other rows are of another type"
            return partial(csv_cells.as_values, name, self._parsers[:1], reason, options)
        if word := self._missing_word:
            warnings.warn(
                f"Column {name!r} is text, so {word!r} is one of its values. If that marks a missing value, "
                f"pass --missing={word!r}; if not, --text {name!r} (options of gpuforest.Files too).",
                stacklevel=1,
            )
        return partial(csv_cells.as_text, options)

    @property
    def _is_number(self) -> bool:
        return pa.types.is_integer(self._type) or pa.types.is_floating(self._type)

    def _count_values(self, parsed: ParsedCells) -> None:
        looks_like = NUMBERS if self._is_number else DATES if parsed.parser.kind != NUMBERS else None
        counters = [pair[kind == looks_like] for kind, pair in self._counters.items()]
        distinct = None if all(counter.is_full for counter in counters) else parsed.cells.unique().drop_null()
        for counter in counters:
            counter.add(len(parsed.cells) - parsed.cells.null_count, distinct)

    def _count_text(self, cells: Cells) -> None:
        values, counts = cells.drop_null().value_counts().flatten()
        for kind, pattern in _PATTERNS.items():
            is_alike = pc.match_substring_regex(values, pattern)
            for counter, chosen in zip(self._counters[kind], (pc.invert(is_alike), is_alike), strict=True):
                counter.add(int(counts.filter(chosen).to_numpy().sum()), values.filter(chosen))

    def _merges_levels(self, reread: Reread) -> bool:
        """True if parsing would merge two levels, such as 1.1 and 1.10."""
        options = self._options
        if self._name in options.numeric or not (self._type == pa.float64() or options.thousands):
            return False
        batches = [csv_cells.cleaned(cells, options).unique() for cells, _ in reread()]
        spellings = pa.chunked_array([pa.chunked_array(batches).unique()])
        return len(self._parsers[0].parse(spellings, options).unique()) < len(spellings)

    def _check_really_text(self, reread: Reread) -> None:
        """Raise if a text column is mostly dates or numbers, by cells or by distinct values."""
        for kind, (unlike, alike) in self._counters.items():
            if alike.n_cells > unlike.n_cells or len(alike.distinct) > len(unlike.distinct):
                kinds = [NUMBERS] if kind == NUMBERS else [DATES, ZONED_DATES, DURATIONS]
                value, fix = self._find_bad_cell(parsers_for(*kinds), reread)
                fix += " If the column holds categories, pass ", Option("text", [self._name]), "."
                raise OptionError(f"Column {self._name!r} looks like {kind}, but holds {value}. ", *fix)

    def _find_bad_cell(self, parsers: list[CellParser], reread: Reread) -> tuple[str, Message]:
        """Read the column again, and return its first cell that these parsers reject, with advice."""
        for cells, origin in reread():
            if (parsed := parse_cells(cells, parsers, self._options)) is None:
                return csv_cells.find_bad_cell(cells, parsers, self._options, origin)
            if parsed.values.null_count < len(cells):
                parsers = _remaining_parsers(parsers, parsed, self._options)
        name = self._name
        raise OptionError(f"Column {name!r} has cells of several types. Pass ", Option("text", [name]), ".")


def _remaining_parsers(parsers: list[CellParser], parsed: ParsedCells, options: Files) -> list[CellParser]:
    """Return the parser that was used, and the later ones that accept the same cells.

    Floats accept what integers do, for example. It is enough to try the lowest and highest values.
    """
    values = parsed.values
    if not (pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type)):
        return [parsed.parser]
    rows = [pc.index(values, bound).as_py() for bound in pc.min_max(values).values()]
    extremes = parsed.cells.take(rows)
    later = parsers[parsers.index(parsed.parser) + 1 :]
    return [parsed.parser, *(parser for parser in later if parse_cells(extremes, [parser], options))]


def _has_leading_zeros(cells: Cells) -> bool:
    """True if any cell is an identifier such as 007 or 0x1F, and not a quantity."""
    zero_led = cells.filter(pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1)))
    return pc.any(pc.match_substring_regex(zero_led, r"^0(\d+|[xX]\w+)$"), min_count=0).as_py()
