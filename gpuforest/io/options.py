"""What a user says about the files of a table: where they are, and how to read them."""

import codecs
import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from gpuforest.data.columns import is_from
from gpuforest.io.urls import Location, redacted

FORMATS = ("parquet", "csv", "npy")


@dataclass(frozen=True, repr=False)
class Files:
    """A table in Parquet, CSV or .npy files, for `fit` and `predict`, which read it a part at a time.

    `path` is a file, folder, glob or object-store URL, or a list of them. Without options it can be passed as
    it is. docs/files.md describes the options.
    """

    path: Location | Sequence[Location]
    _: KW_ONLY
    columns: Sequence[str] | None = None
    drop: Sequence[str] = ()
    format: str | None = None  # by default, each file's suffix decides
    absent_as_missing: bool = False
    # The rest are for CSV.
    delimiter: str | None = None  # a tab for .tsv files, else a comma
    encoding: str = "utf-8"
    skip_rows: int = 0
    skip_blank_rows: bool = False
    decimal_point: str = "."
    thousands: str | None = None
    date_format: str | None = None
    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    numeric: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("columns", "drop", "missing", "text", "numeric"):
            if (words := getattr(self, name)) is not None:
                object.__setattr__(self, name, (words,) if isinstance(words, str) else tuple(map(str, words)))
        for name in ("delimiter", "decimal_point", "thousands"):
            if (mark := getattr(self, name)) is not None and (len(mark) != 1 or not mark.isascii()):
                raise ValueError(f"{name} must be one ASCII character, not {mark!r}.")
        if self.thousands == self.decimal_point:
            raise OptionNeeded(
                f"--thousands and --decimal-point must differ, but both are {self.thousands!r}."
            )
        if self.format not in (None, *FORMATS):
            raise ValueError(f"format must be None or one of {FORMATS}, not {self.format!r}.")
        if self.skip_rows < 0:
            raise ValueError(f"skip_rows must be at least 0, not {self.skip_rows}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"{self.encoding!r} is not a known text encoding.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)

    def __repr__(self) -> str:
        given = (field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default)
        options = "".join(f", {name}={getattr(self, name)!r}" for name in given)
        shown = list(map(redacted, self.locations))
        return f"Files({shown[0] if len(shown) == 1 else shown!r}{options})"

    @property
    def locations(self) -> list[str]:
        return list(map(os.fspath, [self.path] if is_location(self.path) else self.path))  # type: ignore[arg-type]


class OptionNeeded(ValueError):
    """Its message names options of the command line. A note gives their names in Python."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        named = (word.replace("-", "_") for word in re.findall(r" --([a-z-]+)", f" {message}"))
        known = {"ignore": "drop"} | {field.name: field.name for field in fields(Files)}
        if options := list(dict.fromkeys(f"{known[name]}=..." for name in named if name in known)):
            self.add_note(f"In Python, pass X as gpuforest.Files(path, {', '.join(options)}).")


def is_location(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_on_file(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return len(X) > 0 and all(map(is_location, X))
    return isinstance(X, Files) or is_location(X) or is_from("gpuforest.io.dataset", "FileDataset", X)
