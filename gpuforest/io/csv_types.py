"""The type of a CSV column, found from all of its cells, a batch at a time."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gpuforest.data.columns import DATES, DURATIONS, NUMBERS, ZONED_DATES
from gpuforest.data.scales import FLOAT64_WHOLE
from gpuforest.data.tables import largest_size
from gpuforest.io.csv_cells import (
    DATE_LIKE,
    NUMBER_LIKE,
    READERS,
    Cells,
    Place,
    Reader,
    Reading,
    as_text,
    as_values,
    cleaned,
    find_stray,
    missing_word,
    read_cells,
    readers_of,
)
from gpuforest.io.errors import Message, Option, OptionError
from gpuforest.io.options import Files

# Gives a batch of a column the type that the whole column has.
Converter = Callable[[pa.ChunkedArray, Place], pa.ChunkedArray]
# Reads the column again.
Rereading = Callable[[], Iterator[tuple[Cells, Place]]]

_LOOKS = {DATES: DATE_LIKE, NUMBERS: NUMBER_LIKE}
# Distinct values are counted up to here, which is far more than a few stray words.
_MAX_DISTINCT = 256


class _Tally:
    """How many cells, and how many distinct ones."""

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


class Survey:
    def __init__(self, name: str, options: Files) -> None:
        self._name, self._options = name, options
        self._readers: Sequence[Reader] = readers_of(NUMBERS) if name in options.numeric else READERS
        self._type = pa.null()  # that the first of those gives
        self._largest = 0
        self._has_codes = False
        self._missing_word: str | None = None
        # By kind: the cells that do not look like it, and those that do.
        self._tallies = {kind: (_Tally(), _Tally()) for kind in _LOOKS}

    def add(self, cells: Cells) -> None:
        reading = read_cells(cells, self._readers, self._options) if self._readers else None
        present = cleaned(cells, self._options) if reading is None else reading.cells
        if self._missing_word is None and present.null_count > cells.null_count:
            self._missing_word = missing_word(cells, self._options)
        if reading is None:
            self._readers = ()
            self._tally_text(present)
        elif reading.values.null_count < len(cells):
            self._readers = _still_suiting(self._readers, reading, self._options)
            self._type = reading.values.type
            if pa.types.is_integer(self._type):
                self._largest = max(self._largest, largest_size(reading.values))
            if self._is_number and self._name not in self._options.numeric:
                self._has_codes = self._has_codes or _has_leading_zeros(reading.cells)
            self._tally_values(reading)

    @property
    def is_plain(self) -> bool:
        """Whether the column is known to hold numbers that need no coder."""
        is_exact = self._type == pa.float64() or self._largest <= FLOAT64_WHOLE
        return bool(self._readers) and self._is_number and is_exact and not self._has_codes

    def converter(self, is_categorical: bool, reread: Rereading) -> Converter:
        name, options = self._name, self._options
        if name in options.numeric and not self._readers:
            value, fix = self._find_stray(readers_of(NUMBERS), reread)
            raise OptionError(f"Column {name!r} holds {value}, but ", Option("numeric"), " lists it. ", *fix)
        if not self._readers:
            if not is_categorical:
                self._refuse_near_misses(reread)
        elif not (self._is_number and (self._has_codes or (is_categorical and self._loses_levels(reread)))):
            return partial(as_values, name, self._readers[:1], "its other rows are of another type", options)
        if word := self._missing_word:
            warnings.warn(
                f"Column {name!r} is text, so {word!r} is one of its values. If that marks a missing value, "
                f"pass --missing={word!r}; if not, --text {name!r} (options of gpuforest.Files too).",
                stacklevel=1,
            )
        return partial(as_text, options)

    @property
    def _is_number(self) -> bool:
        return pa.types.is_integer(self._type) or pa.types.is_floating(self._type)

    def _tally_values(self, reading: Reading) -> None:
        looks_like = NUMBERS if self._is_number else DATES if reading.reader.kind != NUMBERS else None
        tallies = [pair[kind == looks_like] for kind, pair in self._tallies.items()]
        distinct = None if all(tally.is_full for tally in tallies) else reading.cells.unique().drop_null()
        for tally in tallies:
            tally.add(len(reading.cells) - reading.cells.null_count, distinct)

    def _tally_text(self, cells: Cells) -> None:
        values, counts = cells.drop_null().value_counts().flatten()
        for kind, pattern in _LOOKS.items():
            is_alike = pc.match_substring_regex(values, pattern)
            for tally, chosen in zip(self._tallies[kind], (pc.invert(is_alike), is_alike), strict=True):
                tally.add(int(counts.filter(chosen).to_numpy().sum()), values.filter(chosen))

    def _loses_levels(self, reread: Rereading) -> bool:
        """As categories, 1.1 and 1.10 differ."""
        options = self._options
        if self._name in options.numeric or not (self._type == pa.float64() or options.thousands):
            return False
        batches = [cleaned(cells, options).unique() for cells, _ in reread()]
        spellings = pa.chunked_array([pa.chunked_array(batches).unique()])
        return len(self._readers[0].parse(spellings, options).unique()) < len(spellings)

    def _refuse_near_misses(self, reread: Rereading) -> None:
        """Stop if a column of text is mostly dates or numbers, by cells or by distinct values."""
        for kind, (unlike, alike) in self._tallies.items():
            if alike.n_cells > unlike.n_cells or len(alike.distinct) > len(unlike.distinct):
                kinds = [NUMBERS] if kind == NUMBERS else [DATES, ZONED_DATES, DURATIONS]
                value, fix = self._find_stray(readers_of(*kinds), reread)
                fix += " If the column holds categories, pass ", Option("text", [self._name]), "."
                raise OptionError(f"Column {self._name!r} looks like {kind}, but holds {value}. ", *fix)

    def _find_stray(self, readers: Sequence[Reader], reread: Rereading) -> tuple[str, Message]:
        for cells, place in reread():
            if (reading := read_cells(cells, readers, self._options)) is None:
                return find_stray(cells, readers, self._options, place)
            if reading.values.null_count < len(cells):
                readers = _still_suiting(readers, reading, self._options)
        name = self._name
        raise OptionError(f"Column {name!r} has cells of several types. Pass ", Option("text", [name]), ".")


def _still_suiting(readers: Sequence[Reader], reading: Reading, options: Files) -> list[Reader]:
    """The reading's reader, and the later ones that would suit its cells too, as floats suit integers."""
    values = reading.values
    if not (pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type)):
        return [reading.reader]
    rows = [pc.index(values, bound).as_py() for bound in pc.min_max(values).values()]
    extremes = reading.cells.take(rows)
    later = readers[readers.index(reading.reader) + 1 :]
    return [reading.reader, *(reader for reader in later if read_cells(extremes, [reader], options))]


def _has_leading_zeros(cells: Cells) -> bool:
    """007 is a name, and no number."""
    zero_led = cells.filter(pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1)))
    return pc.any(pc.match_substring_regex(zero_led, r"^0(\d+|[xX]\w+)$"), min_count=0).as_py()
