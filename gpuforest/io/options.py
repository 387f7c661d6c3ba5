"""`Files`: where a table's files are, and how to read them.

The command line's help imports this module, so it must not import NumPy or Arrow.
"""

import codecs
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from gpuforest.io.errors import Option, OptionError
from gpuforest.io.urls import Location, redacted

FORMATS = ("parquet", "csv", "npy")


# The first paragraph on each parameter is also the help of its command-line option.


@dataclass(frozen=True, repr=False)
class Files:
    """A table in Parquet, CSV or .npy files, with options for reading it.

    Pass it as `X` to `fit`, `predict` and the other methods. They read a batch of rows at a time, so the
    table need not fit in memory, and give the same results as for the same table in memory. A path that
    needs no options can be passed as it is. A model does not remember these options, so give `predict`
    those that its own files need.

    A column name matches that column, or else the only one that differs just in letter case, outer spaces,
    or underscores for spaces. The columns of a .npy matrix are called "0", "1" and so on. The parameters
    from `delimiter` on are for CSV files, which must have a header and may be compressed (.gz, .bz2, .zst).

    Parameters
    ----------
    path : str, path-like, or list of them
        One or more Parquet, CSV or .npy files, folders, globs or object-store URLs.

        A list keeps its order. The files of a folder or glob are read in natural order, so `part.10` follows
        `part.9`, and names that start with `.` or `_` are skipped. All must have one format. Folders named
        `KEY=VALUE` add a column.
    columns : list of str, default=None
        The features, in this order.

        By default they are all columns except those that `fit` takes by name (such as `y`), unnamed CSV
        columns and an index saved by pandas. A column of weights or groups stays a feature if it is listed.
    drop : list of str, default=()
        Columns that are not features, such as ids.
    format : {"parquet", "csv", "npy"}, default=None
        The format of the files. By default their suffix decides, and an unknown suffix means CSV.
    absent_as_missing : bool, default=False
        Treat a column that only some files have as missing in the others, and not as an error.
    delimiter : str, default=None
        The character between cells, such as ';'. The default is a comma, or a tab for .tsv files.
    encoding : str, default="utf-8"
        The text encoding, such as cp1252 or utf-16, if it is not UTF-8.

        Each pass over such files copies one at a time to the temporary folder.
    skip_rows : int, default=0
        The number of lines above the header, if any.
    skip_blank_rows : bool, default=False
        Drop rows in which every cell is empty, which otherwise each get a prediction.

        Training always skips them if `y` names a column.
    decimal_point : str, default="."
        The decimal separator, if it is not a full stop: ',' for numbers such as 1200,5.
    thousands : str, default=None
        The thousands separator, if any: ',' for numbers such as 1,200.
    date_format : str, default=None
        The strptime format of dates that are not ISO 8601, such as %d/%m/%Y.
    missing : list of str, default=()
        Words that mark a missing value in any column, such as '?'.

        Empty cells are always missing. Among numbers, booleans and dates, so are NA, null and the like.
    text : list of str, default=()
        Columns to read as text in training, exactly as written, whatever they look like.
    numeric : list of str, default=()
        Columns to read as numbers in training, even with leading zeros such as 007.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpuforest import DecisionTreeClassifier, Files
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "customers.csv")
    ...     _ = path.write_text("id;age;plan\\n1;25;basic\\n2;31;basic\\n3;58;gold\\n4;64;gold\\n")
    ...     X = Files(path, delimiter=";", drop=["id"])
    ...     model = DecisionTreeClassifier(random_state=0).fit(X, "plan")
    ...     model.predict(X).tolist()
    ['basic', 'basic', 'gold', 'gold']
    """

    __module__ = "gpuforest"  # pickles store it, so it must not be an internal one

    path: Location | Sequence[Location]
    _: KW_ONLY
    columns: Sequence[str] | None = None
    drop: Sequence[str] = ()
    format: str | None = None
    absent_as_missing: bool = False
    delimiter: str | None = None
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
                raise OptionError(Option(name), f" must be one ASCII character, not {mark!r}.")
        if self.thousands == self.decimal_point:
            both = Option("thousands"), " and ", Option("decimal_point")
            raise OptionError(*both, f" must differ, but both are {self.thousands!r}.")
        if self.format not in (None, *FORMATS):
            raise ValueError(f"format must be None or one of {FORMATS}, not {self.format!r}.")
        if self.skip_rows < 0:
            raise ValueError(f"skip_rows must be at least 0, not {self.skip_rows}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise OptionError(Option("encoding", self.encoding), " is not a known text encoding.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)

    def __repr__(self) -> str:
        given = (field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default)
        options = "".join(f", {name}={getattr(self, name)!r}" for name in given)
        shown = list(map(redacted, self.locations))
        return f"Files({shown[0] if len(shown) == 1 else shown!r}{options})"

    @property
    def locations(self) -> list[str]:
        """The paths, globs and URLs of `path`, as a list of strings."""
        return list(map(os.fspath, [self.path] if is_location(self.path) else self.path))  # type: ignore[arg-type]


def is_location(value: Any) -> bool:
    """True if `value` is a path or a URL."""
    return isinstance(value, str | os.PathLike)
