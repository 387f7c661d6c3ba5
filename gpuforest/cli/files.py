"""The options and checks of commands that read a table and write a file."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from gpuforest._core.docstrings import section_entries
from gpuforest.cli.parsing import at_least, column_names
from gpuforest.io.errors import Option
from gpuforest.io.options import FORMATS, Files
from gpuforest.io.urls import Location, redacted

if TYPE_CHECKING:
    from gpuforest.io.dataset import FileDataset

COLUMN_LIST: dict[str, Any] = {"type": column_names, "action": "extend", "default": [], "metavar": "COLS"}
_FILES_DOCS = section_entries(Files.__doc__)


def option_help(name: str) -> str:
    """Return the help for a parameter of `gpuforest.Files`: the first paragraph of its docstring entry."""
    _, description = _FILES_DOCS.get(name, ("", ""))  # `python -OO` strips docstrings
    text = description.partition("\n\n")[0].removesuffix(".").replace("%", "%%")
    return text[:1].lower() + text[1:]


DATA_HELP = option_help("path")


def add_reading_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options of `gpuforest.Files`, and return the group of those for CSV."""
    files = parser.add_argument_group("input files", argument_default=argparse.SUPPRESS)
    csv = parser.add_argument_group("CSV input", argument_default=argparse.SUPPRESS)

    def add(group: argparse._ArgumentGroup, name: str, syntax: str = "", **settings: Any) -> None:
        text = option_help(name) + (syntax and f" ({syntax})")
        group.add_argument(Option(name).for_command_line(), help=text, **settings)

    add(files, "drop", "separated by commas", **COLUMN_LIST)
    add(files, "format", choices=FORMATS)
    add(files, "absent_as_missing", action="store_true")
    add(csv, "delimiter", "write a tab as 'tab'", type=_character, metavar="CHAR")
    add(csv, "encoding", metavar="NAME")
    add(csv, "skip_rows", type=at_least(0), metavar="N")
    add(csv, "skip_blank_rows", action="store_true")
    add(csv, "decimal_point", type=_character, metavar="CHAR")
    add(csv, "thousands", type=_character, metavar="CHAR")
    add(csv, "date_format", metavar="FORMAT")
    add(csv, "missing", "one word; repeatable", action="append", metavar="WORD")
    return csv


def open_data(arguments: argparse.Namespace) -> "FileDataset":
    """Open the files of the DATA argument, with the reading options that were given."""
    from gpuforest.io.dataset import open_dataset

    # A command may have a --columns of its own.
    given = ({field.name for field in fields(Files)} - {"columns"}) & vars(arguments).keys()
    options = {name: getattr(arguments, name) for name in given}
    return open_dataset(Files(arguments.data, drop=arguments.ignore, **options))


def check_output(out: Location, *inputs: Location | Sequence[Location]) -> None:
    """Raise before the work starts if `out` cannot be written, or would change one of the inputs."""
    from gpuforest.io.atomic import check_writable
    from gpuforest.io.discovery import would_include

    if os.path.exists(out) and not os.path.isfile(out):
        raise ValueError(f"Cannot write {out}: it is not a regular file.")
    for path in (path for given in inputs for path in Files(given).locations):
        is_link = os.path.exists(out) and os.path.exists(path) and os.path.samefile(out, path)
        if is_link or would_include(path, os.fspath(out)):
            raise ValueError(
                f"--out would overwrite the input {redacted(path)}, or add to it. Choose another name."
            )
    check_writable(out)


def _character(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text
