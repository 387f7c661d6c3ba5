"""The options and checks of commands that read a table and write a file."""

import argparse
import codecs
import os
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

from gpuforest.cli.parsing import at_least
from gpuforest.storage import Location, redacted

if TYPE_CHECKING:
    from gpuforest.data.reading import TableFile


def add_csv_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("CSV input", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add(
        "--delimiter", type=_character, metavar="CHAR", help="such as ';' or tab (default: ',', tab for .tsv)"
    )
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--skip-rows", type=at_least(0), metavar="N", help="lines above the header (default: 0)")
    add("--decimal-point", type=_character, metavar="CHAR", help="(default: '.')")
    add("--thousands", type=_character, metavar="CHAR", help="the separator in numbers such as 1,200")
    add("--date-format", metavar="FORMAT", help="for dates that are not ISO 8601, such as %%d/%%m/%%Y")
    add("--missing", action="append", metavar="WORD", help="marks a missing value in any column; repeatable")
    return group


def open_data(arguments: argparse.Namespace) -> "TableFile":
    from gpuforest.data.cells import CsvOptions
    from gpuforest.data.reading import open_table

    given = {field.name for field in fields(CsvOptions)} & vars(arguments).keys()
    options = CsvOptions(**{name: getattr(arguments, name) for name in given})
    if options.thousands == options.decimal_point:
        raise ValueError(f"--thousands and --decimal-point must differ, but both are {options.thousands!r}.")
    return open_table(arguments.data, options)


def check_output(out: Location, *inputs: Location | Sequence[Location]) -> None:
    """Refuse now, rather than after the work, a file that cannot or must not be written."""
    from gpuforest.data.finding import includes
    from gpuforest.files import check_writable

    if os.path.exists(out) and not os.path.isfile(out):
        raise ValueError(f"Cannot write {out}: it is not a regular file.")
    for given in inputs:
        for path in map(os.fspath, [given] if isinstance(given, str | os.PathLike) else given):
            is_link = os.path.exists(out) and os.path.exists(path) and os.path.samefile(out, path)
            if is_link or includes(path, os.fspath(out)):
                raise ValueError(
                    f"--out would overwrite the input {redacted(path)}, or add to it. Choose another name."
                )
    check_writable(out)


def _character(text: str) -> str:
    character = "\t" if text in ("tab", r"\t") else text
    if len(character) != 1 or not character.isascii():
        raise argparse.ArgumentTypeError(f"must be one ASCII character, not {text!r}")
    return character


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a known text encoding") from None
    return codecs.lookup(name).name
