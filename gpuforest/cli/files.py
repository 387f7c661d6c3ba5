"""The options and checks of commands that read a table and write a file."""

import argparse
import codecs
import os
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from gpuforest.cli.parsing import at_least, column_names
from gpuforest.io.urls import Location, redacted

if TYPE_CHECKING:
    from gpuforest.io.dataset import FileDataset

COLUMN_LIST: dict[str, Any] = {"type": column_names, "action": "extend", "default": [], "metavar": "COLS"}
DATA_HELP = "Parquet, CSV or .npy files, folders, globs or object-store URLs"


def add_reading_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """The options of `gpuforest.Files`. Returns the group of those for CSV."""
    add = parser.add_argument_group("input files", argument_default=argparse.SUPPRESS).add_argument
    add("--ignore", help="columns that are not features, separated by commas", **COLUMN_LIST)
    add("--format", choices=["parquet", "csv", "npy"], help="(default: by suffix, or else csv)")
    add("--absent-as-missing", action="store_true", help="a column that some files lack is missing in them")
    group = parser.add_argument_group("CSV input", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add(
        "--delimiter", type=_character, metavar="CHAR", help="such as ';' or tab (default: ',', tab for .tsv)"
    )
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--skip-rows", type=at_least(0), metavar="N", help="lines above the header (default: 0)")
    add("--skip-blank-rows", action="store_true", help="rows with every cell empty get no result")
    add("--decimal-point", type=_character, metavar="CHAR", help="(default: '.')")
    add("--thousands", type=_character, metavar="CHAR", help="the separator in numbers such as 1,200")
    add("--date-format", metavar="FORMAT", help="for dates that are not ISO 8601, such as %%d/%%m/%%Y")
    add("--missing", action="append", metavar="WORD", help="marks a missing value in any column; repeatable")
    return group


def open_data(arguments: argparse.Namespace) -> "FileDataset":
    from gpuforest.io.dataset import open_dataset
    from gpuforest.io.options import Files

    # A command may have a --columns of its own.
    given = ({field.name for field in fields(Files)} - {"columns"}) & vars(arguments).keys()
    options = {name: getattr(arguments, name) for name in given}
    return open_dataset(Files(arguments.data, drop=arguments.ignore, **options))


def check_output(out: Location, *inputs: Location | Sequence[Location]) -> None:
    """Refuse now, rather than after the work, a file that cannot or must not be written."""
    from gpuforest.io.atomic import check_writable
    from gpuforest.io.discovery import includes

    if os.path.exists(out) and not os.path.isfile(out):
        raise ValueError(f"Cannot write {out}: it is not a regular file.")
    for given in inputs:
        for path in [given] if isinstance(given, str | os.PathLike) else given:
            is_link = os.path.exists(out) and os.path.exists(path) and os.path.samefile(out, path)
            if is_link or includes(os.fspath(path), os.fspath(out)):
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
